//! Updates the metadata to match the indexes file and a catalog snapshot.
//!
//! This runs only once the stream has passed the position of the catalog snapshot. All DDL that the
//! snapshot shows then precedes the checkpoint, so a leaf generation that starts now applies no
//! change from before that DDL. Later DDL shows in the next snapshot, as a difference from the *DDL
//! markers* that are recorded here: each leaf's `relfilenode`, and the `xmin` of catalog rows.
//!
//! Where a changed marker may or may not mean changed values, the values are loaded again.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_index::catalog::{Attribute, Leaf};
use outrigger_index::draft::{MetadataDraft, TableDraft};
use outrigger_index::ids::IdAllocator;
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::{Index, StoredColumn, Table};
use outrigger_index::source_state::{LoadState, TableState};
use outrigger_pg::position::Lsn;

mod columns;
mod target;

pub use columns::apply_compatible_type_changes;
pub use target::{TargetSchema, TargetTable};

/// `start_lsn` is the stream's position, at which each new leaf generation starts.
pub fn reconcile_schema(draft: &mut MetadataDraft, target: &TargetSchema, start_lsn: Lsn) {
    draft.defaults = Arc::new(target.defaults.clone());
    let previous_indexes =
        std::mem::replace(&mut draft.declared_indexes, target.declared_indexes.clone());
    let definitions: HashMap<_, _> =
        target.declared_indexes.iter().map(|it| (&it.definition.name, &it.definition)).collect();
    for definition in previous_indexes.iter().map(|it| &it.definition) {
        if let Some(history) = draft.build_histories.get_mut(definition.name.as_str()) {
            history.is_built &= definitions.get(&definition.name) == Some(&definition);
        }
    }
    let targets: HashMap<_, _> = target.tables.iter().map(|it| (&it.source.name, it)).collect();
    for (name, copies) in &mut draft.tables {
        copies.retain_mut(|copy| {
            let target = targets.get(name);
            target.is_some_and(|it| reconcile_table(copy, it, start_lsn, &mut draft.id_allocator))
        });
    }
    // An index that was removed above and is added again below must count as a new build.
    draft.promote_builds();
    for target in &target.tables {
        let copies = draft.tables.entry(target.source.name.clone()).or_default();
        add_missing_builds(copies, target, start_lsn, &mut draft.id_allocator);
    }
    draft.promote_builds();
}

/// Whether reconciling would change a stored table, or its state.
pub fn would_change_tables(metadata: &Metadata, target: &TargetSchema) -> bool {
    let mut draft = metadata.to_draft();
    reconcile_schema(&mut draft, target, Lsn(0));
    let tables = draft.tables.values().flatten().map(|copy| (&copy.table, &copy.state));
    tables.ne(metadata.iter_tables())
}

/// Removes the columns, indexes and generations of `copy` that are outdated, and adds new leaves.
/// Returns false if the whole copy is outdated.
fn reconcile_table(
    copy: &mut TableDraft,
    target: &TargetTable,
    start_lsn: Lsn,
    id_allocator: &mut IdAllocator,
) -> bool {
    let TableDraft { table, state } = copy;
    if state.oid != target.source.oid || state.membership != target.membership {
        return false;
    }
    apply_compatible_type_changes(table, target, |_, _| true);
    columns::drop_changed_columns(table, state, target);
    let row_key = target.row_key.iter().map(|&index| target.find_stored_column(table, index));
    if row_key.ne(table.row_key.iter().copied().map(Some)) {
        return false;
    }
    table.source_columns = target.source.columns.clone();
    table.indexes.retain(|index| {
        // A finished build is served until the build of its changed definition replaces it.
        target.indexes.iter().any(|(definition, _)| {
            *definition == index.definition
                || (definition.name == index.definition.name && index.is_backfilled)
        })
    });
    columns::drop_unused_columns(table, target);
    reconcile_generations(copy, target, start_lsn, id_allocator);
    true
}

/// Drops the generations of removed or rewritten leaves, and starts one for each new leaf.
fn reconcile_generations(
    copy: &mut TableDraft,
    target: &TargetTable,
    start_lsn: Lsn,
    id_allocator: &mut IdAllocator,
) {
    let source_indexes =
        Vec::from_iter(copy.table.columns.iter().map(|column| target.find_source_column(column)));
    let to_stored_leaf = |leaf: &Leaf| {
        let get_attribute =
            |index: &Option<usize>| index.map_or(Attribute::DROPPED, |it| leaf.attributes[it]);
        Leaf { attributes: source_indexes.iter().map(get_attribute).collect(), ..leaf.clone() }
    };
    let mut new_leaves: HashMap<_, _> =
        target.source.leaves.iter().map(|leaf| (leaf.oid, leaf)).collect();
    let mut dropped_ids = Vec::new();
    for generation in &mut copy.state.generations {
        // A rewrite changes the tuple ids that a load reads by. It can also mean that the table was
        // unlogged for a while, which Postgres prevents only for a table listed in a publication.
        let survives_rewrite = !copy.table.is_partitioned
            && copy.state.membership.is_listed
            && generation.load_state.is_done();
        let matching_leaf = new_leaves.get(&generation.leaf.oid).filter(|leaf| {
            leaf.attachment_xmins == generation.leaf.attachment_xmins
                && (!generation.has_wide_replica_identity
                    || leaf.key_index_oid == generation.leaf.key_index_oid)
                && (survives_rewrite || leaf.filenode == generation.leaf.filenode)
        });
        let Some(leaf) = matching_leaf.map(|leaf| to_stored_leaf(leaf)) else {
            dropped_ids.push(generation.id);
            continue;
        };
        new_leaves.remove(&leaf.oid);
        if leaf != generation.leaf {
            Arc::make_mut(generation).leaf = leaf;
        }
    }
    copy.drop_generations(&dropped_ids, id_allocator);
    for leaf in target.source.leaves.iter().filter(|leaf| new_leaves.contains_key(&leaf.oid)) {
        copy.add_generation(to_stored_leaf(leaf), LoadState::Unmeasured, start_lsn, id_allocator);
    }
}

/// Adds a copy of the table if none has all of the columns of `target`, and adds each missing
/// index.
fn add_missing_builds(
    copies: &mut Vec<TableDraft>,
    target: &TargetTable,
    start_lsn: Lsn,
    id_allocator: &mut IdAllocator,
) {
    let has_all_columns = |table: &Table| {
        target.columns.iter().all(|&index| target.find_stored_column(table, index).is_some())
    };
    let (mut has_complete_copy, mut is_first) = (false, true);
    copies.retain(|TableDraft { table, state }| {
        let is_in_use = std::mem::take(&mut is_first)
            && state.generations.iter().any(|generation| generation.load_state.is_done());
        let should_keep = !has_complete_copy && (has_all_columns(table) || is_in_use);
        has_complete_copy |= has_all_columns(table);
        should_keep
    });
    if !has_complete_copy {
        copies.push(create_table(target, start_lsn, id_allocator));
    }
    for (definition, bound_index) in &target.indexes {
        let queue = copies.iter().find_map(|copy| copy.table.find_queue(definition));
        for TableDraft { table, .. } in &mut *copies {
            if table.find_index(definition).is_none()
                && let Some(bound_index) = target.rebind_index(table, bound_index)
            {
                let is_new_table = !has_complete_copy && has_all_columns(table);
                table.indexes.push(Index {
                    definition: definition.clone(),
                    keyspace: queue.unwrap_or_else(|| id_allocator.allocate_keyspace()),
                    is_backfilled: is_new_table || bound_index.kind.has_queue(),
                    bound_index,
                });
            }
        }
    }
}

fn create_table(
    target: &TargetTable,
    start_lsn: Lsn,
    id_allocator: &mut IdAllocator,
) -> TableDraft {
    let source = &target.source;
    let create_column =
        |&index: &usize| StoredColumn { column: source.columns[index].clone(), is_dropped: false };
    let mut table = Table {
        id: id_allocator.allocate_table(),
        name: source.name.clone(),
        is_partitioned: source.is_partitioned,
        row_keyspace: id_allocator.allocate_keyspace(),
        source_columns: source.columns.clone(),
        columns: target.columns.iter().map(create_column).collect(),
        row_key: Vec::new(),
        indexes: Vec::new(),
    };
    table.row_key = target
        .row_key
        .iter()
        .filter_map(|&index| target.find_stored_column(&table, index))
        .collect();
    let mut copy = TableDraft { table, state: TableState::new(source.oid, target.membership) };
    reconcile_generations(&mut copy, target, start_lsn, id_allocator);
    copy
}
