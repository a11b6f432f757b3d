//! The errors for a lookup that no index serves, with hints that name an index that would.

use outrigger_index::catalog::Column;
use outrigger_index::definition::KeyPart;
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::Table;
use outrigger_pg::names::TableName;
use outrigger_value::{Expr, Order};

use super::explain::ExprFormatter;
use super::field::{KeyMatchKind, classify_key_match, get_conjuncts};
use super::implication::{get_tested_expr, is_implication};
use super::query::TypedQuery;
use super::suggestion::format_create_index;
use crate::definition::{format_table_name, make_unstreamed_column_error};
use crate::syntax::{join_items, quote_identifier};
use outrigger_pg::{ClientError, SqlState};

const RELOAD_HINT_SUFFIX: &str = "to the indexes file, then run outrigger reload.";

/// The columns that `query` reads and `table` does not store.
pub fn find_unstored_columns<'a>(table: &'a Table, query: &TypedQuery) -> Vec<&'a Column> {
    let read_columns = query.list_expressions().flat_map(Expr::list_columns);
    let mut missing_columns: Vec<usize> =
        read_columns.filter_map(|index| index.checked_sub(table.columns.len())).collect();
    missing_columns.sort_unstable();
    missing_columns.dedup();
    missing_columns.into_iter().map(|index| &table.source_columns[index]).collect()
}

/// `written_name` holds the parts of the name in FROM, which resolved to `table`.
pub fn make_undeclared_table_error(
    metadata: &Metadata,
    table: &TableName,
    written_name: &[String],
) -> ClientError {
    let is_catalog = match written_name {
        [name] => name.starts_with("pg_"),
        _ => matches!(&*table.schema, "pg_catalog" | "information_schema"),
    };
    if is_catalog {
        let name = join_items(written_name.iter().map(|part| quote_identifier(part)), ".");
        return ClientError::new(
            SqlState::FEATURE_NOT_SUPPORTED,
            format!("reading {name} is not supported"),
        )
        .with_hint("Send queries on the system catalogs to Postgres.");
    }
    let get_distance =
        |name: &str| strsim::damerau_levenshtein(&name.to_lowercase(), &table.name.to_lowercase());
    let declared_tables = metadata.schema.iter_definitions().map(|definition| &definition.table);
    let suggestion = (declared_tables
        .map(|declared_table| (get_distance(&declared_table.name), declared_table))
        .min())
    .filter(|(distance, _)| *distance <= table.name.len() / 4)
    .map(|(_, similar_table)| format!("Did you mean {}? ", format_table_name(similar_table)));
    let name = format_table_name(table);
    ClientError::new(
        SqlState::FEATURE_NOT_SUPPORTED,
        format!("no index is declared on table {name}"),
    )
    .with_hint(format!(
        "{}If the source has a table {name} that is not a view, add CREATE INDEX ON {name} (…); \
             {RELOAD_HINT_SUFFIX}",
        suggestion.unwrap_or_default()
    ))
}

pub fn make_building_error(message: String) -> ClientError {
    ClientError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
        .with_hint("Try again later. outrigger status shows the progress.")
}

/// The error for a blocked or unbuilt index on `table`, which might have served the lookup.
pub fn find_pending_index_error(metadata: &Metadata, table: &TableName) -> Option<ClientError> {
    let declared_indexes =
        metadata.schema.declared_indexes.iter().filter(|index| index.definition.table == *table);
    let blocked_index = declared_indexes
        .clone()
        .find_map(|index| Some((&index.definition.name, index.blocking_diagnostic.as_ref()?)));
    if let Some((name, diagnostic)) = blocked_index {
        let message = format!("index {} is blocked: {}", quote_identifier(name), diagnostic.reason);
        return Some(
            ClientError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint(&diagnostic.remedy),
        );
    }
    let unbuilt_name = declared_indexes
        .map(|index| &index.definition.name)
        .find(|name| !metadata.source_state.get_build_history(name).is_built)?;
    Some(make_building_error(format!(
        "index {} is still being built",
        quote_identifier(unbuilt_name)
    )))
}

/// Names the columns to store, or the index to add. With `has_path`, only columns are missing.
pub fn make_no_index_error(table: &Table, query: &TypedQuery, has_path: bool) -> ClientError {
    let missing_columns = find_unstored_columns(table, query);
    if let Some(column) = missing_columns.iter().find(|column| !column.is_streamed) {
        return make_unstreamed_column_error(&column.name);
    }
    let name = format_table_name(&table.name);
    let column_list =
        join_items(missing_columns.iter().map(|column| quote_identifier(&column.name)), ", ");
    if has_path {
        let (noun, verb) =
            if missing_columns.len() == 1 { ("column", "is") } else { ("columns", "are") };
        let message = format!("{noun} {column_list} of table {} {verb} not stored", table.name);
        return ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(format!(
            "Add INCLUDE ({column_list}) to an index on {name}, or name the table in the all_columns setting."
        ));
    }
    let message = format!("no index on table {} serves this lookup", table.name);
    ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(format_index_hint(
        table,
        query,
        &missing_columns,
    ))
}

fn format_index_hint(table: &Table, query: &TypedQuery, missing_columns: &[&Column]) -> String {
    let formatter = ExprFormatter::new(table);
    let keys = suggest_keys(query);
    if keys.is_empty() {
        return "An index serves =, IN, IS NULL, ranges and LIKE 'prefix%' on its first key, \
                joined by AND. Add such a condition, or send the statement to Postgres."
            .to_owned();
    }
    let Some(statement) = format_create_index(table, &keys, missing_columns) else {
        return "Send the statement to Postgres, or add a condition on a column that is the first \
                key of an index."
            .to_owned();
    };
    let partial_index_note = table.indexes.iter().find_map(|index| {
        let predicate = index
            .bound_index
            .predicate
            .as_ref()
            .filter(|candidate| !is_implication(&query.filter, candidate))?;
        keys.iter().find(|key| {
            index
                .bound_index
                .kind
                .as_btree()
                .and_then(|btree| btree.keys.first())
                .is_some_and(|candidate| candidate.expr.is_equivalent(&key.expr))
        })?;
        let name = quote_identifier(&index.definition.name);
        Some(format!(
            " Index {name} serves only lookups that imply {}.",
            formatter.format_expression(predicate)
        ))
    });
    format!("Add {statement} {RELOAD_HINT_SUFFIX}{}", partial_index_note.unwrap_or_default())
}

/// The values that are tested for equality; then the order, or else one that is tested for a range.
fn suggest_keys(query: &TypedQuery) -> Vec<KeyPart> {
    let conditions = get_conjuncts(&query.filter);
    let mut tested_values: Vec<(KeyMatchKind, &Expr)> = (conditions.iter())
        .filter_map(|condition| {
            Some((
                classify_key_match(condition, true, get_tested_expr(condition))?,
                get_tested_expr(condition),
            ))
        })
        .filter(|(match_kind, _)| *match_kind != KeyMatchKind::Complement || conditions.len() == 1)
        .filter(|(_, value)| {
            value.has_column_reference()
                && value.is_bound()
                && value.get_result_type().is_indexable()
        })
        .collect();
    if tested_values.is_empty() && !conditions.is_empty() && !query.can_stop_early() {
        return Vec::new();
    }
    tested_values.sort_by_key(|(match_kind, _)| *match_kind);
    let key = |(_, value): &(KeyMatchKind, &Expr)| KeyPart {
        expr: Expr::clone(value),
        order: Order::ASCENDING,
    };
    let (point_values, range_values) = tested_values.split_at(
        tested_values.partition_point(|(match_kind, _)| *match_kind <= KeyMatchKind::PointList),
    );
    let trailing_keys = match range_values.first() {
        Some(range) if point_values.is_empty() || query.order.is_empty() => vec![key(range)],
        _ => query.order.clone(),
    };
    let mut keys: Vec<KeyPart> = Vec::new();
    for key in point_values.iter().map(key).chain(trailing_keys).take(8) {
        if !keys.iter().any(|existing_key| existing_key.expr.is_equivalent(&key.expr)) {
            keys.push(key);
        }
    }
    keys
}
