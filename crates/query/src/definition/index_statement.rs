//! A parsed `CREATE INDEX` statement, and its normalized text, which is the index's identity.

use outrigger_index::definition::IndexDefinition;
use outrigger_pg::names::TableName;

use super::search::SearchOptions;
use crate::syntax::{Node, OrderItem, join_items, quote_identifier, quote_literal};

/// The schema of a table whose name is unqualified.
pub const DEFAULT_SCHEMA: &str = "public";

/// One index, before it is bound to the columns of its table.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexStatement {
    pub definition: IndexDefinition,
    /// The line on which the statement starts, counted from 1.
    pub line: u64,
    pub method: IndexMethod,
    pub(super) keys: Vec<OrderItem>,
    pub(super) include: Vec<String>,
    /// The `WITH` options that are part of the identity, as written, sorted by name.
    pub(super) options: Vec<(String, String)>,
    pub(super) predicate: Option<Node>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IndexMethod {
    Btree,
    /// Its bound index has no keys, and includes the listed columns.
    OpenSearch {
        options: SearchOptions,
    },
}

impl IndexStatement {
    /// Sets the name and the normalized text of `definition`.
    pub(super) fn set_name_and_normalize(&mut self, name: String) {
        let table = format_table_name(&self.definition.table);
        let mut text = format!("CREATE INDEX {} ON {table}", quote_identifier(&name));
        if self.method != IndexMethod::Btree {
            text += " USING opensearch";
        }
        text += &format!(" ({})", join_items(self.keys.iter().map(format_key), ", "));
        if !self.include.is_empty() {
            let columns = self.include.iter().map(|column| quote_identifier(column));
            text += &format!(" INCLUDE ({})", join_items(columns, ", "));
        }
        if !self.options.is_empty() {
            let format_option =
                |(name, value): &(String, String)| format!("{name} = {}", quote_literal(value));
            text +=
                &format!(" WITH ({})", join_items(self.options.iter().map(format_option), ", "));
        }
        if let Some(predicate) = &self.predicate {
            text += &format!(" WHERE {predicate}");
        }
        self.definition.name = name;
        self.definition.text = text;
    }
}

pub fn format_table_name(table: &TableName) -> String {
    format!("{}.{}", quote_identifier(&table.schema), quote_identifier(&table.name))
}

/// Formats `key` as an element of `CREATE INDEX`.
pub fn format_key(key: &OrderItem) -> String {
    let value = match &key.node {
        Node::Column { .. } | Node::Call(..) => key.node.to_string(),
        Node::Collate(inner, _) if matches!(**inner, Node::Column { .. }) => key.node.to_string(),
        other => format!("({other})"),
    };
    value + format_order(key.descending, key.nulls_first)
}

pub fn format_order(descending: bool, nulls_first: bool) -> &'static str {
    match (descending, nulls_first) {
        (false, false) => "",
        (false, true) => " NULLS FIRST",
        (true, true) => " DESC",
        (true, false) => " DESC NULLS LAST",
    }
}
