//! Decides which stored columns still have the source's values after DDL.

use std::collections::HashMap;

use outrigger_index::catalog::{Column, Leaf};
use outrigger_index::schema::Table;
use outrigger_index::source_state::TableState;

use super::target::TargetTable;

/// Drops each column that the source has dropped, retyped or rewritten.
pub(super) fn drop_changed_columns(table: &mut Table, state: &TableState, target: &TargetTable) {
    let leaves: HashMap<_, _> = target.source.leaves.iter().map(|leaf| (leaf.oid, leaf)).collect();
    for column_index in 0..table.columns.len() {
        let stored = &table.columns[column_index];
        let is_unchanged = target.find_source_column(stored).is_some_and(|source_index| {
            let current = &target.source.columns[source_index];
            let mut old_leaves = state.generations.iter().map(|generation| &generation.leaf);
            current.is_streamed
                && current.ty == stored.column.ty
                && old_leaves.all(|old_leaf| {
                    leaves.get(&old_leaf.oid).is_none_or(|new_leaf| {
                        has_same_values(table, (old_leaf, column_index), (new_leaf, source_index))
                    })
                })
        });
        if !is_unchanged {
            table.drop_column(column_index);
        }
    }
}

/// Whether a column of a leaf still has the values that were stored. `old_index` and `new_index`
/// are the column's index in the `attributes` of each leaf.
fn has_same_values(
    table: &Table,
    (old_leaf, old_index): (&Leaf, usize),
    (new_leaf, new_index): (&Leaf, usize),
) -> bool {
    let (previous, current) = (old_leaf.attributes[old_index], new_leaf.attributes[new_index]);
    // A rewritten partition is reloaded by `reconcile_generations`, whichever statement rewrote it.
    let is_rewritten = !table.is_partitioned
        && old_leaf.filenode != new_leaf.filenode
        && previous.xmin != current.xmin;
    // Rows were streamed with this name at a lower ordinal, so another column had the name then.
    let is_name_reused = previous.ordinal < current.ordinal && previous.xmin != current.xmin;
    previous.number == current.number && !is_rewritten && !is_name_reused
}

/// Drops each column that neither the target nor a remaining index needs.
pub(super) fn drop_unused_columns(table: &mut Table, target: &TargetTable) {
    let target_columns =
        target.columns.iter().filter_map(|&index| target.find_stored_column(table, index));
    let index_columns = table.indexes.iter().flat_map(|index| index.bound_index.get_columns());
    let used_columns = Vec::from_iter(target_columns.chain(index_columns));
    for column_index in (0..table.columns.len()).filter(|index| !used_columns.contains(index)) {
        table.drop_column(column_index);
    }
}

/// Applies the changes of type that leave stored values valid, such as a new enum label.
/// `should_accept` gets the column as it is stored, and as it is on the source.
pub fn apply_compatible_type_changes(
    table: &mut Table,
    target: &TargetTable,
    should_accept: impl Fn(&Column, &Column) -> bool,
) {
    let mut retyped_columns = Vec::new();
    for (column_index, stored) in table.columns.iter_mut().enumerate() {
        let Some(source_index) = target.find_source_column(stored) else { continue };
        let current = &target.source.columns[source_index];
        if current.ty == stored.column.ty {
            stored.column.not_null = current.not_null;
        } else if current.ty.is_storage_compatible_with(&stored.column.ty)
            && should_accept(&stored.column, current)
        {
            stored.column = current.clone();
            retyped_columns.push(column_index);
        }
    }
    let mut indexes = std::mem::take(&mut table.indexes);
    indexes.retain_mut(|index| {
        if index.bound_index.get_columns().iter().all(|column| !retyped_columns.contains(column)) {
            return true;
        }
        let target_index = target.indexes.iter().find(|(it, _)| *it == index.definition);
        let bound_index = target_index.and_then(|(_, it)| target.rebind_index(table, it));
        bound_index.map(|bound_index| index.bound_index = bound_index).is_some()
    });
    table.indexes = indexes;
}
