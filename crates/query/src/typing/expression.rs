//! Types an expression, by recursion over its syntax tree.

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::{Comparison, Expr, Kind, Type};

use super::checker::TypeChecker;
use super::overloads::LIKE_OPERATORS;
use super::rows::{expand_row_comparison, expand_row_in_list};
use crate::error::{Result, make_unsupported_error};
use crate::syntax::{Node, TypeName, get_json_operator, quote_identifier};

/// Finds a column by its qualifier and its name.
pub type ColumnResolver<'a> = &'a dyn Fn(&[String], &str) -> Result<Expr>;

/// The resolver for an expression that cannot reference a column.
pub const NO_COLUMNS: ColumnResolver<'static> = &|_, name| Err(make_undefined_column_error(name));

pub fn make_undefined_column_error(name: &str) -> ClientError {
    ClientError::new(SqlState::UNDEFINED_COLUMN, format!("column \"{name}\" does not exist"))
}

impl TypeChecker<'_> {
    /// Types a result column, a key or an argument. An untyped literal or parameter becomes text.
    pub fn type_value(&mut self, node: &Node, scope: ColumnResolver<'_>) -> Result<Expr> {
        self.type_with_coercion(node, scope, |expr| Ok(expr.resolve_unknown_type()?))
    }

    pub fn type_condition(&mut self, node: &Node, scope: ColumnResolver<'_>) -> Result<Expr> {
        self.type_with_coercion(node, scope, |expr| Ok(expr.into_condition()?))
    }

    /// `coerce` decides the type of an untyped literal or parameter.
    pub fn type_with_coercion(
        &mut self,
        node: &Node,
        scope: ColumnResolver<'_>,
        coerce: impl FnOnce(Expr) -> Result<Expr>,
    ) -> Result<Expr> {
        let expr = coerce(self.type_expression(node, scope)?)?;
        self.inference.record_types(expr)
    }

    fn type_expression(&mut self, node: &Node, scope: ColumnResolver<'_>) -> Result<Expr> {
        // In an unoptimized build, the maximum nesting depth needs most of a thread's stack.
        stacker::maybe_grow(256 << 10, 2 << 20, || self.build_expression(node, scope))
    }

    fn build_expression(&mut self, node: &Node, scope: ColumnResolver<'_>) -> Result<Expr> {
        let mut type_node = |node: &Node| self.type_expression(node, scope);
        let expr = match node {
            Node::Column { qualifier, name } => return scope(qualifier, name),
            Node::Null => return Ok(Expr::new_null()),
            Node::Boolean(value) => return Ok(Expr::new_boolean(*value)),
            Node::Number(digits) => return Ok(Expr::parse_number(&normalize_number(digits))?),
            Node::String(text) => {
                if text.contains('\\') {
                    self.dependencies.settings.insert("standard_conforming_strings");
                }
                return Ok(Expr::new_string(text));
            }
            Node::Parameter(index) => return self.inference.type_parameter(*index),
            Node::Compare(left, comparison, right) => {
                let mut compare = |left: &Node, comparison, right: &Node| {
                    self.type_comparison(left, comparison, right, scope)
                };
                return match (&**left, &**right) {
                    (Node::Row(left), Node::Row(right)) => {
                        expand_row_comparison(left, *comparison, right, &mut compare)
                    }
                    _ => compare(left, *comparison, right),
                };
            }
            Node::In(value, items) if let Node::Row(fields) = &**value => {
                return expand_row_in_list(fields, items, &mut |left, comparison, right| {
                    self.type_comparison(left, comparison, right, scope)
                });
            }
            Node::In(value, items) => {
                let (value, items) = (type_node(value)?, self.type_list(items, scope)?);
                items.iter().try_for_each(|item| self.check_comparison(&value, item))?;
                value.build_in_list(items)?
            }
            Node::Cast(value, ty) => self.type_cast(value, ty, scope)?,
            Node::Collate(value, collation) => type_node(value)?.build_collate(collation)?,
            Node::Call(name, arguments) => self.type_call(name, arguments, scope)?,
            Node::Json(json, step, key) => {
                let (json, key) =
                    self.type_operands(&[get_json_operator(*step)], json, key, scope)?;
                json.build_json_extraction(*step, key)?
            }
            Node::Concat(left, right) => {
                let (left, right) = self.type_operands(&["||"], left, right, scope)?;
                left.build_concat(right)?
            }
            Node::Array(items) => Expr::build_array(self.type_list(items, scope)?)?,
            Node::Any(value, array) => {
                self.dependencies.settings.insert("array_nulls");
                let (value, array) = self.type_comparands(value, array, scope)?;
                value.build_any(array)?
            }
            Node::Like { text, pattern, escape, ignore_case } => {
                let (text, pattern) = self.type_operands(LIKE_OPERATORS, text, pattern, scope)?;
                if *ignore_case {
                    text.build_ilike(pattern, *escape)?
                } else {
                    let is_untyped = text.get_result_type().get_kind() == Kind::Unknown;
                    let operand = if is_untyped { &pattern } else { &text };
                    self.require_citext_operators(operand.get_result_type())?;
                    text.build_like(pattern, *escape)?
                }
            }
            Node::IsDistinct(left, right) => {
                let (left, right) = self.type_comparands(left, right, scope)?;
                Expr::build_not_distinct(left, right)?.build_not()?
            }
            Node::IsNull(value) => type_node(value)?.build_is_null()?,
            Node::Is(value, Some(truth_value)) => {
                type_node(value)?.build_boolean_test(*truth_value)?
            }
            Node::Is(value, None) => type_node(value)?.into_condition()?.build_is_null()?,
            Node::Not(value) => type_node(value)?.build_not()?,
            Node::And(operands) => Expr::build_and(self.type_conditions(operands, scope)?)?,
            Node::Or(operands) => Expr::build_or(self.type_conditions(operands, scope)?)?,
            Node::Row(_) => {
                return Err(make_unsupported_error("a row outside a comparison of two rows"));
            }
            Node::CountRows => {
                return Err(make_unsupported_error(
                    "an aggregate other than as a whole result column",
                ));
            }
            Node::Exists(_) => {
                return Err(make_unsupported_error("EXISTS other than as the whole result"));
            }
        };
        self.inference.record_types(expr)
    }

    fn type_comparands(
        &mut self,
        left: &Node,
        right: &Node,
        scope: ColumnResolver<'_>,
    ) -> Result<(Expr, Expr)> {
        let operands = (self.type_expression(left, scope)?, self.type_expression(right, scope)?);
        if [left, right].contains(&&Node::Null) {
            self.dependencies.settings.insert("transform_null_equals");
        } else {
            self.check_comparison(&operands.0, &operands.1)?;
        }
        Ok(operands)
    }

    fn type_operands(
        &mut self,
        operators: &[&str],
        left: &Node,
        right: &Node,
        scope: ColumnResolver<'_>,
    ) -> Result<(Expr, Expr)> {
        let (left, right) =
            (self.type_expression(left, scope)?, self.type_expression(right, scope)?);
        self.check_overloads(operators, &[left.get_result_type(), right.get_result_type()])?;
        Ok((left, right))
    }

    fn type_list(&mut self, nodes: &[Node], scope: ColumnResolver<'_>) -> Result<Vec<Expr>> {
        nodes.iter().map(|node| self.type_expression(node, scope)).collect()
    }

    fn type_conditions(&mut self, nodes: &[Node], scope: ColumnResolver<'_>) -> Result<Vec<Expr>> {
        nodes.iter().map(|node| self.type_condition(node, scope)).collect()
    }

    fn type_call(
        &mut self,
        name: &str,
        arguments: &[Node],
        scope: ColumnResolver<'_>,
    ) -> Result<Expr> {
        match (name, arguments) {
            ("lower" | "upper", [text]) => {
                let text = self.type_expression(text, scope)?;
                self.check_overloads(&[name], &[text.get_result_type()])?;
                Ok(if name == "lower" { text.build_lower()? } else { text.build_upper()? })
            }
            ("host", [address]) => {
                let address = self.type_expression(address, scope)?;
                self.check_overloads(&[name], &[address.get_result_type()])?;
                Ok(address.build_host(self.text_type.unwrap_or(&Type::text()))?)
            }
            ("coalesce", [_, ..]) => Ok(Expr::build_coalesce(self.type_list(arguments, scope)?)?),
            ("count" | "min" | "max", [_]) => {
                Err(make_unsupported_error("an aggregate other than as a whole result column"))
            }
            _ => Err(make_unsupported_error(format!("the function {}()", quote_identifier(name)))),
        }
    }

    fn type_cast(
        &mut self,
        value: &Node,
        name: &TypeName,
        scope: ColumnResolver<'_>,
    ) -> Result<Expr> {
        let scalar_type = self.resolve_type(name)?;
        if !name.is_array {
            let value = self.type_expression(value, scope)?;
            return self.cast_value(value, &scalar_type);
        }
        if !name.modifiers.is_empty() {
            return Err(make_unsupported_error(format!("a cast to {name}")));
        }
        let array = match value {
            Node::Array(items) if items.is_empty() => Expr::new_string("{}"),
            // Each item is cast by itself, so that an untyped one is not first resolved to text.
            Node::Array(items) => {
                let cast = |item| {
                    let item = self.type_expression(item, scope)?;
                    let item = self.cast_value(item, &scalar_type)?;
                    self.inference.record_types(item)
                };
                Expr::build_array(items.iter().map(cast).collect::<Result<_>>()?)?
            }
            _ => self.type_expression(value, scope)?,
        };
        self.cast_value(array, &scalar_type.to_array_type()?)
    }

    fn type_comparison(
        &mut self,
        left: &Node,
        comparison: Comparison,
        right: &Node,
        scope: ColumnResolver<'_>,
    ) -> Result<Expr> {
        let (left, right) = self.type_comparands(left, right, scope)?;
        self.inference.record_types(Expr::build_comparison(comparison, left, right)?)
    }
}

/// Removes the underscores of a numeric literal, and converts an integer to base 10.
pub fn normalize_number(literal: &str) -> String {
    let digits = literal.replace('_', "").to_ascii_lowercase();
    let integer = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find_map(|(prefix, radix)| {
        let (sign, magnitude) = digits.split_once(prefix)?;
        i64::from_str_radix(&format!("{sign}{magnitude}"), radix).ok()
    });
    integer.map_or(digits, |integer| integer.to_string())
}
