//! Finds the significant keys of an ORDER BY, and the prefix of them that an index provides.

use outrigger_index::definition::KeyPart;
use outrigger_index::schema::Table;
use outrigger_value::budget::check_budget;
use outrigger_value::{Expr, Order};

use super::field::{KeyMatchKind, classify_key_match, get_conjuncts};
use super::implication::is_null_excluded;
use crate::error::Result;

/// The columns of the row key, as fields of a key.
pub fn list_row_key_parts(table: &Table) -> impl Iterator<Item = KeyPart> {
    table.row_key.iter().map(|&column| KeyPart {
        expr: Expr::new_column(column, table.columns[column].column.ty.clone()),
        order: Order::ASCENDING,
    })
}

/// Whether a conjunct of `filter` restricts `value` at least as narrowly as `widest_kind`.
pub fn is_constrained(value: &Expr, filter: &Expr, widest_kind: KeyMatchKind) -> bool {
    get_conjuncts(filter).iter().any(|condition| {
        classify_key_match(condition, true, value)
            .is_some_and(|match_kind| match_kind <= widest_kind)
    })
}

/// Whether the value is the same in all rows that pass the filter and tie on `preceding_keys`.
fn is_determined(value: &Expr, preceding_keys: &[KeyPart], filter: &Expr) -> bool {
    preceding_keys.iter().any(|key| key.expr.is_equivalent(value))
        || is_constrained(value, filter, KeyMatchKind::Point)
}

/// The keys that can distinguish two rows. Refuses a key whose order on the source is not reproducible.
pub fn remove_redundant_keys(
    order: Vec<KeyPart>,
    filter: &Expr,
    table: &Table,
) -> Result<Vec<KeyPart>> {
    let mut significant_keys = Vec::new();
    for key in order.into_iter().filter(|key| key.expr.has_column_reference()) {
        check_budget()?;
        // The row key is unique only within a partition.
        let is_unique = !table.is_partitioned
            && list_row_key_parts(table)
                .all(|key_part| is_determined(&key_part.expr, &significant_keys, filter));
        if is_unique || is_determined(&key.expr, &significant_keys, filter) {
            key.expr.get_result_type().require_equality()?;
        } else {
            key.expr.get_result_type().require_order()?;
            significant_keys.push(key);
        }
    }
    Ok(significant_keys)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PresortedPrefix {
    pub key_count: usize,
    pub is_backward: bool,
}

/// How many leading `sort_keys` a scan of `fields` is ordered by.
pub fn find_presorted_prefix(
    sort_keys: &[KeyPart],
    fields: &[KeyPart],
    filter: &Expr,
    table: &Table,
) -> PresortedPrefix {
    let varying_fields = (fields.iter().enumerate())
        .filter(|(index, field)| !is_determined(&field.expr, &fields[..*index], filter))
        .map(|(_, field)| field);
    let mut prefix = PresortedPrefix::default();
    for (key, field) in sort_keys.iter().zip(varying_fields) {
        let is_backward = key.order.is_descending != field.order.is_descending;
        let scan_order = if is_backward { field.order.to_reversed() } else { field.order };
        let is_never_null = || {
            key.expr.as_column().is_some_and(|column| table.row_key.contains(&column))
                || is_null_excluded(filter, &key.expr)
        };
        let is_match = key.expr.is_equivalent(&field.expr)
            && (prefix.key_count == 0 || is_backward == prefix.is_backward)
            && (scan_order == key.order || is_never_null());
        if !is_match {
            break;
        }
        prefix = PresortedPrefix { key_count: prefix.key_count + 1, is_backward };
    }
    prefix
}
