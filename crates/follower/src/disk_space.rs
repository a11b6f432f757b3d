//! Pauses builds before they fill the disk, and drops indexes from a disk that is full.
//!
//! A paused build keeps its progress, and continues when there is space. The stream is not paused.

use std::collections::HashSet;

use outrigger_apply::applier::LoadedChunk;
use outrigger_apply::storage::Storage;
use outrigger_index::definition::IndexDefinition;
use outrigger_index::draft::TableDraft;
use outrigger_index::ids::GenerationId;
use outrigger_index::metadata::Metadata;
use outrigger_query::IndexStatement;
use outrigger_store::{CommittedState, Store};
use tracing::info;

use crate::context::FollowerContext;
use crate::error::Result;
use crate::indexes_file::are_all_declared;

/// Whether `chunk` fits on the disk. If not, the load of its table is paused.
pub fn admit_chunk(context: &FollowerContext, metadata: &Metadata, chunk: &LoadedChunk) -> bool {
    let Some((table, _)) = metadata.get_generation(chunk.generation_id) else { return true };
    let chunk_bytes = chunk.get_writes().get_size_bytes();
    let check = context
        .store
        .check_build_space(&Vec::from_iter(metadata.iter_keyspaces(table)), chunk_bytes as u64);
    // A small chunk that fits must not end the pause that a larger one began.
    check.is_ok() || context.paused_builds.record_space_check(table.row_keyspace, check)
}

/// Whether the load of `generation_id` is paused. The pause ends here once there is space.
pub fn is_load_paused(
    context: &FollowerContext,
    metadata: &Metadata,
    generation_id: GenerationId,
) -> bool {
    let Some((table, _)) = metadata.get_generation(generation_id) else { return false };
    let required_bytes =
        context.paused_builds.required_bytes.lock().get(&table.row_keyspace).copied();
    required_bytes.is_some_and(|required_bytes| {
        let has_space = context.store.get_free_bytes() >= required_bytes;
        !context
            .paused_builds
            .record_space_check(table.row_keyspace, has_space.then_some(()).ok_or(required_bytes))
    })
}

/// Whether the next step of a backfill fits, or there is no backfill. If not, they are paused.
pub fn admit_backfill(context: &FollowerContext, metadata: &Metadata) -> bool {
    let mut check = None;
    for table in &metadata.schema.tables {
        let backfills = table.indexes.iter().filter(|index| !index.is_backfilled);
        let keyspaces = Vec::from_iter(backfills.map(|index| index.keyspace));
        for &keyspace in &keyspaces {
            // The writer backfills the first table first, so the others wait with it.
            let check = *check.get_or_insert_with(|| {
                let max_step_bytes = context.options.get_batch_bytes() as u64;
                let step_bytes =
                    context.store.estimate_keyspace_bytes(table.row_keyspace).min(max_step_bytes);
                context.store.check_build_space(&keyspaces, step_bytes)
            });
            context.paused_builds.record_space_check(keyspace, check);
        }
    }
    check.is_none_or(|check| check.is_ok())
}

/// Whether the store has an index that the accepted indexes file no longer declares.
pub fn has_dropped_indexes(context: &FollowerContext) -> Result<bool> {
    let mut metadata = context.store.read_committed_state()?.metadata;
    Ok(!remove_dropped_indexes(&mut metadata, &context.get_statements()).is_empty())
}

/// Must be called before any view exists. Normally the first session drops the indexes that are not
/// in `statements`, but it cannot start on a full disk. So this drops them, using the space of the
/// reserve file.
pub fn prepare_store(
    store: &Store,
    statements: &[IndexStatement],
    is_reopening: bool,
) -> Result<()> {
    if !is_reopening && !store.is_disk_full() {
        return Ok(());
    }
    let CommittedState { checkpoint, mut metadata } = store.read_committed_state()?;
    // New definitions are not validated yet, and a file with an error must change nothing.
    let dropped_names = match are_all_declared(&metadata, statements) {
        true => remove_dropped_indexes(&mut metadata, statements),
        false => Vec::new(),
    };
    let Some(checkpoint) = checkpoint.filter(|_| !dropped_names.is_empty()) else {
        store.allocate_reserve_file();
        return Ok(());
    };
    info!("dropping {} before connecting, to free disk space", dropped_names.join(", "));
    store.release_reserve_file();
    store.create_writer()?.commit(&checkpoint, Some(&metadata))?;
    Ok(store.sync()?)
}

/// Returns the names of the stored indexes that it removed.
fn remove_dropped_indexes(metadata: &mut Metadata, statements: &[IndexStatement]) -> Vec<String> {
    let declared_names = HashSet::<_>::from_iter(statements.iter().map(|it| &it.definition.name));
    let is_dropped = |definition: &IndexDefinition| !declared_names.contains(&definition.name);
    let mut dropped_names = Vec::new();
    metadata.edit_schema(|draft| {
        for copies in draft.tables.values_mut() {
            let mut has_kept_copy = false;
            copies.retain_mut(|TableDraft { table, .. }| {
                let count_before = dropped_names.len();
                let dropped_indexes =
                    table.indexes.extract_if(.., |index| is_dropped(&index.definition));
                dropped_names.extend(dropped_indexes.map(|index| index.definition.name));
                // A shadow table may be loading only for a dropped index. If not, it is started again.
                let is_needed = !table.indexes.is_empty() && !has_kept_copy;
                let is_kept = is_needed || dropped_names.len() == count_before;
                has_kept_copy |= is_kept;
                is_kept
            });
        }
        draft.declared_indexes.retain(|declared_index| !is_dropped(&declared_index.definition));
    });
    dropped_names.sort();
    dropped_names.dedup();
    dropped_names
}
