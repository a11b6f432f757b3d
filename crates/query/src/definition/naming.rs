//! The name that Postgres gives an index that has none: `table_columns_idx`, within 63 bytes.

use std::collections::{HashMap, HashSet};

use super::index_statement::IndexStatement;

/// Postgres truncates an identifier to this length.
const MAX_NAME_BYTES: usize = 63;

pub struct IndexNameGenerator {
    used_names: HashSet<String>,
    /// For each name without a number, the last number that was appended to make it unique.
    last_suffix_numbers: HashMap<String, usize>,
}

impl IndexNameGenerator {
    pub fn new(used_names: impl IntoIterator<Item = String>) -> Self {
        IndexNameGenerator {
            used_names: used_names.into_iter().collect(),
            last_suffix_numbers: HashMap::new(),
        }
    }

    pub fn generate_name(&mut self, index_statement: &IndexStatement) -> String {
        let table = &index_statement.definition.table.name;
        let columns = list_column_names(index_statement).join("_");
        let mut name = build_truncated_name(table, &columns, "idx");
        let number = self.last_suffix_numbers.entry(name.clone()).or_default();
        while !self.used_names.insert(name.clone()) {
            *number += 1;
            name = build_truncated_name(table, &columns, &format!("idx{number}"));
        }
        name
    }
}

/// The labels of the keys and included columns. A repeated label gets a number.
fn list_column_names(index_statement: &IndexStatement) -> Vec<String> {
    let keys = index_statement.keys.iter().map(|key| key.node.get_column_label().unwrap_or("expr"));
    let mut names = Vec::new();
    for label in keys.chain(index_statement.include.iter().map(String::as_str)) {
        let numbered_names = (1..).map(|number| format!("{label}{number}"));
        let mut candidates = [label.to_owned()].into_iter().chain(numbered_names);
        names.extend(candidates.find(|name| !names.contains(name)));
    }
    names
}

/// Truncates the longer of `table` and `columns` until the name fits in [`MAX_NAME_BYTES`].
fn build_truncated_name(table: &str, columns: &str, suffix: &str) -> String {
    let available_bytes = MAX_NAME_BYTES - suffix.len() - 2;
    let (mut table_len, mut columns_len) = (table.len(), columns.len());
    while table_len + columns_len > available_bytes {
        *if table_len > columns_len { &mut table_len } else { &mut columns_len } -= 1;
    }
    let table = &table[..table.floor_char_boundary(table_len)];
    format!("{table}_{}_{suffix}", &columns[..columns.floor_char_boundary(columns_len)])
}
