//! Loads a leaf generation while its streamed changes are being applied.
//!
//! Once a generation is in the metadata, each row that the stream changes is stored and marked as
//! dirty. The source is read in chunks, each from its own snapshot, and a chunk is applied only
//! once the stream has passed that snapshot. A row of the chunk that is not dirty has then not
//! changed from the start of the load until the checkpoint, so it is exact, and is written without
//! reading the stored row. A dirty row is skipped, because the stream has supplied it. A row that
//! never changes keeps its tuple id, so exactly one chunk contains it.
//!
//! The stream omits unchanged TOAST values, so a dirty row can be incomplete. Those values have not
//! changed since the dirty row's `since_xid`, so any snapshot that sees that transaction supplies
//! them.

use std::ops::{ControlFlow, Range};

use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::indexer::Indexer;
use outrigger_index::metadata::Metadata;
use outrigger_index::row::{self, Datums};
use outrigger_index::schema::Table;
use outrigger_index::source_state::{LeafGeneration, LoadState};
use outrigger_index::writes::Writes;

use super::chunk::{LoadedChunk, list_data_keyspaces};
use super::{Applier, dirty_rows};
use crate::storage::{Result, Storage, StorageError};

/// The datums of a row key.
pub type RowKeyValues = Vec<Vec<u8>>;

/// The maximum number of incomplete rows that one call of `finish_load` returns.
const INCOMPLETE_ROW_BATCH_SIZE: usize = 1000;

/// Each of these methods requires an empty batch, and must be followed by a commit.
impl<S: Storage> Applier<S> {
    /// Sets each unmeasured generation's range to read, from tuple id 0 to its entry in
    /// `end_tuple_ids`. All transactions that wrote to the leaf before its load must have ended.
    /// The stream must have passed the LSN of the measurement: a leaf can shrink, in commits that
    /// follow the checkpoint or that a failover loses.
    pub fn set_load_ranges(&mut self, end_tuple_ids: &[(GenerationId, u64)]) {
        for &(generation_id, end) in end_tuple_ids {
            self.update_generation(generation_id, |generation| {
                if generation.load_state == LoadState::Unmeasured {
                    let remaining_ranges = Vec::from_iter((end > 0).then_some(0..end));
                    generation.load_state = LoadState::Reading { remaining_ranges, end };
                }
            });
        }
    }

    /// Applies a chunk whose snapshot the stream has passed. Returns false, and writes nothing, if
    /// a metadata change has made the chunk obsolete. Its range must then be read again if still
    /// unread.
    pub fn apply_chunk(&mut self, mut chunk: LoadedChunk) -> Result<bool> {
        let Some((table, dirty_row_keyspace, remaining_ranges)) =
            find_loading_generation(&self.metadata, chunk.generation_id)
        else {
            return Ok(false);
        };
        let range = chunk.tuple_id_range.clone();
        let is_unread = remaining_ranges
            .iter()
            .any(|unread_range| unread_range.start <= range.start && range.end <= unread_range.end);
        if !(is_unread || range.is_empty()) || list_data_keyspaces(table) != chunk.keyspaces {
            return Ok(false);
        }
        let (skipped_writes, mut completion_writes) =
            self.compare_with_dirty_rows(table, dirty_row_keyspace, &chunk)?;
        chunk.writes.subtract(skipped_writes);
        let flush = |writes: &mut _| self.storage.stage_if_full(writes, self.max_batch_bytes);
        chunk.write_deferred_entries(table, &mut completion_writes, flush)?;
        self.storage.stage_writes(&mut chunk.writes)?;
        self.storage.stage_writes(&mut completion_writes)?;
        self.update_generation(chunk.generation_id, |generation| {
            if let LoadState::Reading { remaining_ranges, .. } = &mut generation.load_state {
                *remaining_ranges = subtract_range(remaining_ranges, &range);
            }
        });
        Ok(true)
    }

    /// Returns the writes of `chunk` to skip because their rows are dirty, and the writes that
    /// complete incomplete dirty rows.
    fn compare_with_dirty_rows(
        &self,
        table: &Table,
        keyspace: KeyspaceId,
        chunk: &LoadedChunk,
    ) -> Result<(Writes, Writes)> {
        let (mut skipped_writes, mut completion_writes) = (Writes::default(), Writes::default());
        let rows = chunk.writes.find_index_range(
            &table.row_keyspace.to_prefix()[..]..&table.row_keyspace.to_end_key()[..],
        );
        let get_dirty_row_key = |row_index| {
            dirty_rows::build_key(keyspace, chunk.generation_id, chunk.writes.get(row_index).0)
        };
        let mut has_dirty_rows = false;
        if !rows.is_empty() {
            let end_key = [get_dirty_row_key(rows.end - 1), vec![0]].concat();
            self.storage.scan_each(&get_dirty_row_key(rows.start)[..]..&end_key[..], |_, _| {
                has_dirty_rows = true;
                Ok(ControlFlow::Break(()))
            })?;
        }
        if !has_dirty_rows {
            return Ok((skipped_writes, completion_writes));
        }
        let mut indexer = Indexer::new(table, &table.indexes);
        let keys: Vec<Vec<u8>> = rows.clone().map(get_dirty_row_key).collect();
        let keys: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
        self.storage.get_each(&keys, |row_index, dirty_row| {
            let (key, loaded_row) = chunk.writes.get(rows.start + row_index);
            let (Some(dirty_row), Some(loaded_row)) = (dirty_row, loaded_row) else {
                return Ok(());
            };
            skipped_writes.delete(key);
            if !chunk.has_deferred_entries {
                let no_flush = |_: &mut _| Ok::<_, StorageError>(());
                indexer.write_entries(
                    key,
                    None,
                    Some(loaded_row),
                    &mut skipped_writes,
                    no_flush,
                )?;
            }
            if let Some((incomplete_row, since_xid)) = dirty_rows::decode_incomplete_row(dirty_row)?
                && chunk.snapshot.is_visible(since_xid)
            {
                let mut complete_row = Vec::new();
                row::merge_cells(incomplete_row, loaded_row, &mut complete_row)?;
                let flush =
                    |writes: &mut _| self.storage.stage_if_full(writes, self.max_batch_bytes);
                indexer.write_row(key, None, Some(&complete_row), &mut completion_writes, flush)?;
                completion_writes.put(keys[row_index], &[]);
            }
            Ok(())
        })?;
        Ok((skipped_writes, completion_writes))
    }

    /// Runs one step of the last phase of a load, after all ranges are read. Returns the keys of
    /// incomplete rows, which the caller must read by key. Marks the load as done once none remain.
    pub fn finish_load(&mut self, generation_id: GenerationId) -> Result<Vec<RowKeyValues>> {
        let mut keys = Vec::new();
        let Some((table, keyspace, [])) = find_loading_generation(&self.metadata, generation_id)
        else {
            return Ok(keys);
        };
        let (flag_range, mut outdated_flags) =
            (dirty_rows::get_flag_range(keyspace, generation_id), Writes::default());
        self.storage.scan_each(&flag_range.start[..]..&flag_range.end[..], |flag, _| {
            let dirty_row =
                self.storage.get_one(&dirty_rows::get_key_from_flag(flag))?.unwrap_or_default();
            if let Some((row, _)) = dirty_rows::decode_incomplete_row(&dirty_row)? {
                let mut datums = Datums::new();
                row::split_known_datums(row, &mut datums)?;
                let get_datum = |&column: &usize| datums[column].unwrap_or_default().to_vec();
                keys.push(table.row_key.iter().map(get_datum).collect());
            } else {
                outdated_flags.delete(flag);
            }
            let is_below_limit = keys.len().max(outdated_flags.len()) < INCOMPLETE_ROW_BATCH_SIZE;
            Ok(if is_below_limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let is_done = keys.is_empty() && outdated_flags.len() < INCOMPLETE_ROW_BATCH_SIZE;
        if is_done || !outdated_flags.is_empty() {
            if !is_done {
                self.storage.stage_writes(&mut outdated_flags)?;
            }
            self.update_generation(generation_id, |LeafGeneration { load_state, .. }| {
                if is_done {
                    *load_state = LoadState::Done { end: load_state.get_tuple_id_count() };
                }
            });
        }
        Ok(keys)
    }
}

/// Returns the generation's table, dirty row keyspace and unread ranges, if its state is
/// [`LoadState::Reading`].
fn find_loading_generation(
    metadata: &Metadata,
    generation_id: GenerationId,
) -> Option<(&Table, KeyspaceId, &[Range<u64>])> {
    let (table, generation) = metadata.get_generation(generation_id)?;
    let LoadState::Reading { remaining_ranges, .. } = &generation.load_state else { return None };
    Some((table, metadata.get_state(table).dirty_row_keyspace?, remaining_ranges))
}

fn subtract_range(ranges: &[Range<u64>], removed_range: &Range<u64>) -> Vec<Range<u64>> {
    (ranges.iter())
        .flat_map(|range| {
            [
                range.start..range.end.min(removed_range.start),
                range.start.max(removed_range.end)..range.end,
            ]
        })
        .filter(|range| !range.is_empty())
        .collect()
}
