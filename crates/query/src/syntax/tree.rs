//! The syntax tree of a query, before its names and types are resolved.

use outrigger_value::{Comparison, JsonStep, Type};

#[derive(Clone, Debug, PartialEq)]
pub struct Select {
    pub items: Vec<SelectItem>,
    pub from: Option<FromClause>,
    pub filter: Option<Node>,
    pub order: Vec<OrderItem>,
    pub offset: Option<Node>,
    pub limit: Option<Node>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SelectItem {
    Wildcard { qualifier: Vec<String> },
    Value { node: Node, alias: Option<String> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct FromClause {
    pub relation: Relation,
    pub alias: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    /// The parts of the table's name: an optional database and schema, and the name.
    Table(Vec<String>),
    Subquery(Box<Select>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct OrderItem {
    pub node: Node,
    pub descending: bool,
    pub nulls_first: bool,
}

/// An expression. Negated forms, BETWEEN and `<> ALL` are represented with `Not` and `And`.
#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Column {
        qualifier: Vec<String>,
        name: String,
    },
    Null,
    Boolean(bool),
    /// The literal as it was written, with its sign.
    Number(String),
    String(String),
    /// The index of a parameter: 0 for `$1`.
    Parameter(usize),
    Cast(Box<Node>, TypeName),
    Collate(Box<Node>, String),
    Call(String, Vec<Node>),
    Json(Box<Node>, JsonStep, Box<Node>),
    Concat(Box<Node>, Box<Node>),
    Array(Vec<Node>),
    Row(Vec<Node>),
    Compare(Box<Node>, Comparison, Box<Node>),
    /// `= ANY (array)`
    Any(Box<Node>, Box<Node>),
    In(Box<Node>, Vec<Node>),
    Like {
        text: Box<Node>,
        pattern: Box<Node>,
        escape: Option<char>,
        ignore_case: bool,
    },
    IsDistinct(Box<Node>, Box<Node>),
    IsNull(Box<Node>),
    /// `IS TRUE`, `IS FALSE` or `IS UNKNOWN`.
    Is(Box<Node>, Option<bool>),
    Not(Box<Node>),
    And(Vec<Node>),
    Or(Vec<Node>),
    CountRows,
    Exists(Box<Select>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeName {
    pub schema: Option<String>,
    /// As in `pg_type`, so `int8` for `bigint`.
    pub name: String,
    /// The type modifiers with their parentheses, such as `(10,2)`, or an empty string.
    pub modifiers: String,
    pub is_array: bool,
    /// The built-in type of this name, if there is one. For an array, the element type.
    pub builtin: Option<Type>,
}

impl Select {
    /// For `SELECT constants WHERE EXISTS (query)`: the query.
    pub fn get_where_exists_subquery(&self) -> Option<&Select> {
        match (&self.from, &self.filter) {
            (None, Some(Node::Exists(query))) => Some(query),
            _ => None,
        }
    }

    /// For `SELECT [NOT] EXISTS (query)`: the query, and whether it is negated.
    pub fn get_exists_subquery(&self) -> Option<(&Select, bool)> {
        let ([SelectItem::Value { node, .. }], None) = (self.items.as_slice(), &self.from) else {
            return None;
        };
        match node {
            Node::Exists(query) => Some((query, false)),
            Node::Not(inner) if let Node::Exists(query) = &**inner => Some((query, true)),
            _ => None,
        }
    }
}

impl Node {
    /// The name that Postgres gives a result column or an index's column, if not `?column?`.
    pub fn get_column_label(&self) -> Option<&str> {
        self.get_inner_label().or_else(|| match self {
            Node::Cast(_, ty) => Some(&ty.name),
            Node::Collate(inner, _) => inner.get_column_label(),
            _ => None,
        })
    }

    /// Whether the node contains no condition. `BETWEEN` and row comparisons copy only such
    /// operands, since nested copies would double the size of the tree at each level.
    pub fn is_plain_value(&self) -> bool {
        match self {
            Node::Cast(inner, _) | Node::Collate(inner, _) => inner.is_plain_value(),
            Node::Json(a, _, b) | Node::Concat(a, b) => a.is_plain_value() && b.is_plain_value(),
            Node::Call(_, nodes) | Node::Row(nodes) => nodes.iter().all(Node::is_plain_value),
            Node::Column { .. } | Node::Parameter(_) => true,
            Node::Null | Node::Boolean(_) | Node::Number(_) | Node::String(_) => true,
            _ => false,
        }
    }

    /// The label of a column or call, which takes precedence over that of an enclosing cast.
    fn get_inner_label(&self) -> Option<&str> {
        match self {
            Node::Column { name, .. } | Node::Call(name, _) => Some(name),
            Node::Cast(inner, _) | Node::Collate(inner, _) => inner.get_inner_label(),
            Node::CountRows => Some("count"),
            Node::Exists(_) => Some("exists"),
            Node::Array(_) => Some("array"),
            _ => None,
        }
    }
}
