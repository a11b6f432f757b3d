//! Lists the tables and search indexes of the indexes file. Invalid statements are skipped, since
//! the follower reports them.

use std::path::Path;

use outrigger_follower::Options;
use outrigger_pg::names::TableName;
use outrigger_query::{IndexMethod, IndexStatement};

fn read_statements(path: &Path) -> impl Iterator<Item = IndexStatement> {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    outrigger_query::parse_indexes_with_errors(&text).0.into_iter()
}

pub fn list_tables(path: &Path) -> Vec<TableName> {
    read_statements(path).map(|statement| statement.definition.table).collect()
}

pub fn list_search_indexes(path: &Path) -> Vec<String> {
    let search_statements =
        read_statements(path).filter(|statement| statement.method != IndexMethod::Btree);
    search_statements.map(|statement| statement.definition.name).collect()
}

/// Returns a warning for each table in `all_columns` or `allow_row_security` that has no declared
/// index, for example because its name is misspelt.
pub fn describe_unused_tables(options: &Options) -> Vec<String> {
    let indexed_tables = list_tables(&options.indexes);
    let all_columns_tables = options.all_columns.iter().map(|table| ("all_columns", table));
    let row_security_tables =
        options.allow_row_security.iter().map(|table| ("allow_row_security", table));
    (all_columns_tables
        .chain(row_security_tables)
        .filter(|(_, table)| !indexed_tables.contains(table)))
    .map(|(setting, table)| format!("`{setting}` names {table}, which has no declared index"))
    .collect()
}
