//! The `CREATE INDEX` statement that a refusal suggests.

use outrigger_index::catalog::Column;
use outrigger_index::definition::KeyPart;
use outrigger_index::schema::Table;

use super::explain::ExprFormatter;
use super::scope::list_columns_by_position;
use crate::definition::format_table_name;
use crate::parse_indexes;
use crate::syntax::{join_items, quote_identifier};

/// A statement that declares an index on `keys` and stores `missing_columns`. `None` unless the
/// indexes file would accept it, and bind it to the same keys.
pub fn format_create_index(
    table: &Table,
    keys: &[KeyPart],
    missing_columns: &[&Column],
) -> Option<String> {
    let column_names = Vec::from_iter(list_columns_by_position(table).map(|column| &column.name));
    let key_columns = keys.iter().flat_map(|key| key.expr.list_columns());
    let key_column_names = Vec::from_iter(key_columns.map(|index| column_names[index]));
    let included_columns =
        missing_columns.iter().filter(|column| !key_column_names.contains(&&column.name));
    let included_columns =
        join_items(included_columns.map(|column| quote_identifier(&column.name)), ", ");
    let include_clause = if included_columns.is_empty() {
        included_columns
    } else {
        format!(" INCLUDE ({included_columns})")
    };

    let formatter = ExprFormatter::new_for_definition(table);
    let key_list = join_items(keys.iter().map(|key| formatter.format_key(key)), ", ");
    let statement =
        format!("CREATE INDEX ON {} ({key_list}){include_clause};", format_table_name(&table.name));

    let bound_index = parse_indexes(&statement).ok()?.pop()?.bind(&table.source_columns).ok()?;
    let to_source_index = |index: usize| {
        let mut source_columns = table.source_columns.iter();
        source_columns.position(|column| column.name == *column_names[index]).unwrap_or(usize::MAX)
    };
    let mut pairs = keys.iter().zip(&bound_index.kind.as_btree()?.keys);
    pairs
        .all(|(key, bound_key)| {
            key.expr.map_columns(&to_source_index).is_equivalent(&bound_key.expr)
        })
        .then_some(statement)
}
