//! Formats expressions as SQL, with one spelling for each tree.
//!
//! This text is part of an index's stored identity, so a change to it rebuilds users' indexes.

use std::fmt::{self, Display, Formatter};

use outrigger_pg::names::display_column_name;
use outrigger_value::JsonStep;

use super::tree::{Node, TypeName};

/// Quotes `name` if Postgres requires that for the name of a column.
pub fn quote_identifier(name: &str) -> String {
    display_column_name(name)
}

pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn join_items(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// Formats a node in parentheses, unless it binds tighter than any operator.
struct Operand<'a>(&'a Node);

impl Display for Operand<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Node::Number(digits) if digits.starts_with('-') => write!(f, "({digits})"),
            Node::Null | Node::Boolean(_) | Node::Number(_) | Node::String(_) => self.0.fmt(f),
            Node::Column { .. } | Node::Parameter(_) | Node::Cast(..) => self.0.fmt(f),
            Node::Call(..) | Node::Array(_) | Node::Row(_) | Node::CountRows => self.0.fmt(f),
            _ => write!(f, "({})", self.0),
        }
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Node::Column { qualifier: _, name } => f.write_str(&quote_identifier(name)),
            Node::Null => f.write_str("NULL"),
            Node::Boolean(value) => write!(f, "{value}"),
            Node::Number(digits) => f.write_str(digits),
            Node::String(text) => f.write_str(&quote_literal(text)),
            Node::Parameter(index) => write!(f, "${}", index + 1),
            Node::Cast(value, ty) => write!(f, "{}::{ty}", Operand(value)),
            Node::Collate(value, name) => {
                write!(f, "{} COLLATE {}", Operand(value), quote_identifier(name))
            }
            Node::Call(name, arguments) => write!(f, "{name}({})", join_items(arguments, ", ")),
            Node::Json(json, op, key) => {
                write!(f, "{} {} {}", Operand(json), get_json_operator(*op), Operand(key))
            }
            Node::Concat(a, b) => write!(f, "{} || {}", Operand(a), Operand(b)),
            Node::Array(items) => write!(f, "ARRAY[{}]", join_items(items, ", ")),
            Node::Row(fields) => write!(f, "ROW({})", join_items(fields, ", ")),
            Node::Compare(a, op, b) => {
                write!(f, "{} {} {}", Operand(a), op.get_symbol(), Operand(b))
            }
            Node::Any(value, array) => write!(f, "{} = ANY ({array})", Operand(value)),
            Node::In(value, items) => {
                write!(f, "{} IN ({})", Operand(value), join_items(items, ", "))
            }
            Node::Like { text, pattern, escape, ignore_case } => {
                let like = if *ignore_case { "ILIKE" } else { "LIKE" };
                write!(f, "{} {like} {}", Operand(text), Operand(pattern))?;
                match escape {
                    Some('\\') => Ok(()),
                    _ => write!(f, " ESCAPE {}", quote_literal(&String::from_iter(*escape))),
                }
            }
            Node::IsDistinct(a, b) => write!(f, "{} IS DISTINCT FROM {}", Operand(a), Operand(b)),
            Node::IsNull(value) => write!(f, "{} IS NULL", Operand(value)),
            Node::Is(value, Some(truth_value)) => write!(f, "{} IS {truth_value}", Operand(value)),
            Node::Is(value, None) => write!(f, "{} IS UNKNOWN", Operand(value)),
            Node::Not(inner) => match &**inner {
                Node::IsNull(value) => write!(f, "{} IS NOT NULL", Operand(value)),
                _ => write!(f, "NOT {}", Operand(inner)),
            },
            Node::And(operands) => f.write_str(&join_items(operands.iter().map(Operand), " AND ")),
            Node::Or(operands) => f.write_str(&join_items(operands.iter().map(Operand), " OR ")),
            Node::CountRows => f.write_str("count(*)"),
            Node::Exists(_) => f.write_str("EXISTS (…)"),
        }
    }
}

pub fn get_json_operator(step: JsonStep) -> &'static str {
    match step {
        JsonStep::Field => "->",
        JsonStep::FieldText => "->>",
        JsonStep::Path => "#>",
        JsonStep::PathText => "#>>",
    }
}

impl Display for TypeName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", quote_identifier(schema)))?;
        let brackets = if self.is_array { "[]" } else { "" };
        write!(f, "{}{}{brackets}", quote_identifier(&self.name), self.modifiers)
    }
}
