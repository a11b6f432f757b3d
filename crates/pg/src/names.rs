//! Table names, and the quoting of identifiers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::keywords::{is_column_name_keyword, is_reserved};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        TableName { schema: schema.into(), name: name.into() }
    }

    /// The name as it is written into a statement.
    pub fn to_quoted(&self) -> String {
        format!("{}.{}", quote_identifier(&self.schema), quote_identifier(&self.name))
    }
}

/// Valid SQL, quoted as by [`display_identifier`].
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", display_identifier(&self.schema), display_identifier(&self.name))
    }
}

pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes `name` only where Postgres's `quote_ident` does, so the result is valid in any statement.
pub fn display_identifier(name: &str) -> String {
    if is_column_name_keyword(name) { quote_identifier(name) } else { display_column_name(name) }
}

/// Quotes `name` only where a column or table name requires it: `time` stays, `order` is quoted.
pub fn display_column_name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_');
    if is_plain && !is_reserved(name) { name.to_owned() } else { quote_identifier(name) }
}
