//! Adds streamed changes to the batch, and converts the batch to writes.

use std::mem;

use outrigger_index::entry::push_row_key;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::indexer::Indexer;
use outrigger_index::row::{self, Datums};
use outrigger_index::search::queue::{CommitInfo, QueueWriter};
use outrigger_index::source_state::{LeafGeneration, TableState};
use outrigger_pg::Oid;
use outrigger_pg::position::{Lsn, Xid};

use super::batch::{NetChange, RowState};
use super::{Applier, dirty_rows, oversized_rows};
use crate::storage::{Result, Storage};

/// The table and leaf generation that receive a relation's changes. Valid until the metadata is
/// edited.
#[derive(Clone, Copy, Debug)]
pub struct ChangeTarget {
    /// An index into the schema's `tables`.
    pub table_index: usize,
    generation_id: GenerationId,
    start_lsn: Lsn,
}

impl ChangeTarget {
    pub fn new(table_index: usize, generation: &LeafGeneration) -> Self {
        ChangeTarget { table_index, generation_id: generation.id, start_lsn: generation.start_lsn }
    }
}

/// `new_row` and `old_row` have the format of [`row`], with all stored columns of the table. Only
/// the row key of `old_row` is read. Each call applies the change last passed to `admit_change`.
impl<S: Storage> Applier<S> {
    pub fn apply_truncate(&mut self, relations: &[Oid]) {
        let lsn = self.change_lsn;
        self.edit_schema(|draft| draft.truncate_relations(relations, lsn));
    }

    pub fn apply_insert(&mut self, target: ChangeTarget, new_row: &[u8]) -> Result<()> {
        if self.change_lsn < target.start_lsn {
            return Ok(());
        }
        let (key, _) = self.build_row_key(target, new_row)?;
        self.set_row(target, &key, RowState::Complete(new_row), true)?;
        self.key_buffer = key;
        Ok(())
    }

    pub fn apply_delete(&mut self, target: ChangeTarget, old_row: &[u8]) -> Result<()> {
        if self.change_lsn < target.start_lsn {
            return Ok(());
        }
        let (key, _) = self.build_row_key(target, old_row)?;
        self.batch.set(&key, RowState::Absent, false);
        self.key_buffer = key;
        Ok(())
    }

    pub fn apply_update(
        &mut self,
        target: ChangeTarget,
        old_row: Option<&[u8]>,
        new_row: &[u8],
    ) -> Result<()> {
        if self.change_lsn < target.start_lsn {
            return Ok(());
        }
        let (key, is_complete) = self.build_row_key(target, new_row)?;
        let old_key = old_row.map(|old_row| self.build_row_key(target, old_row)).transpose()?;
        let previous_key = old_key.map(|(old_key, _)| old_key).filter(|old_key| *old_key != key);
        if is_complete {
            self.set_row(target, &key, RowState::Complete(new_row), false)?;
        } else {
            let state =
                self.resolve_unchanged_cells(target, &key, previous_key.as_deref(), new_row)?;
            self.set_row(target, &key, state.map(Vec::as_slice), false)?;
        }
        if let Some(old_key) = previous_key {
            self.batch.set(&old_key, RowState::Absent, false);
        }
        self.key_buffer = key;
        Ok(())
    }

    /// Applies an insert or an update that has a value which the stream reader discarded.
    pub fn apply_discarded_row(
        &mut self,
        target: ChangeTarget,
        old_row: Option<&[u8]>,
        new_row: &[u8],
    ) -> Result<()> {
        if self.change_lsn < target.start_lsn {
            return Ok(());
        }
        old_row.map_or(Ok(()), |old_row| self.apply_delete(target, old_row))?;
        let (key, _) = self.build_row_key(target, new_row)?;
        self.defer_row_to_load(target, &key, new_row)
    }

    #[inline]
    fn set_row(
        &mut self,
        target: ChangeTarget,
        key: &[u8],
        state: RowState<&[u8]>,
        is_insert: bool,
    ) -> Result<()> {
        let (table, limits) = (&self.metadata.schema.tables[target.table_index], self.row_limits);
        match state {
            RowState::Complete(row) if limits.check_row(table, &table.indexes, row)?.is_some() => {
                self.defer_row_to_load(target, key, row)?
            }
            RowState::Incomplete { row, .. } if row.len() > limits.max_row_bytes => {
                self.defer_row_to_load(target, key, row)?
            }
            _ => self.batch.set(key, state, is_insert),
        }
        Ok(())
    }

    /// Marks the row as incomplete, so that a load reads it by key. See [`oversized_rows`].
    #[cold]
    fn defer_row_to_load(&mut self, target: ChangeTarget, key: &[u8], row: &[u8]) -> Result<()> {
        let table = &self.metadata.schema.tables[target.table_index];
        let row = &oversized_rows::strip_to_row_key(table, row)?[..];
        if get_dirty_row_keyspace(self.metadata.get_state(table), target.generation_id).is_none() {
            self.edit_schema(|draft| oversized_rows::reopen_load(draft, target.generation_id));
        }
        let since_xid = self.get_open_xid().unwrap_or(Xid(0));
        self.batch.set(key, RowState::Incomplete { row, since_xid }, false);
        Ok(())
    }

    /// Returns the row's state after an update whose `new_row` omits unchanged TOAST values.
    /// `previous_key` is set if the update changed the row key.
    fn resolve_unchanged_cells(
        &mut self,
        target: ChangeTarget,
        key: &[u8],
        previous_key: Option<&[u8]>,
        new_row: &[u8],
    ) -> Result<RowState<Vec<u8>>> {
        let table = &self.metadata.schema.tables[target.table_index];
        let dirty_row_keyspace =
            get_dirty_row_keyspace(self.metadata.get_state(table), target.generation_id);
        // A large `new_row` may make the merged row exceed a limit, so it is merged immediately.
        let can_patch = previous_key.is_none() && self.row_limits.is_small(new_row);
        let previous_state = match self.batch.get(previous_key.unwrap_or(key)) {
            None if can_patch && dirty_row_keyspace.is_none() => {
                self.batch.patched_bytes += self.storage.get_large_value_bound(key).unwrap_or(0);
                return Ok(RowState::Patched(new_row.to_vec()));
            }
            None => self.read_stored_row(
                dirty_row_keyspace,
                target.generation_id,
                previous_key.unwrap_or(key),
            )?,
            Some(RowState::Patched(cells)) if !can_patch => {
                let mut row = Vec::new();
                let stored_row = self.storage.get_one(previous_key.unwrap_or(key))?;
                patch_row(cells, stored_row.as_deref(), &mut row)?.map(|row| row.to_vec())
            }
            Some(state) => state.map(|row| row.to_vec()),
        };
        let (xid, mut row) = (self.get_open_xid().unwrap_or(Xid(0)), Vec::new());
        Ok(match previous_state {
            RowState::Complete(ref base)
            | RowState::Patched(ref base)
            | RowState::Incomplete { row: ref base, .. }
                if row::merge_cells(new_row, base, &mut row)? =>
            {
                RowState::Complete(row)
            }
            RowState::Patched(_) => RowState::Patched(row),
            RowState::Incomplete { since_xid, .. } if previous_key.is_none() => {
                RowState::Incomplete { row, since_xid }
            }
            RowState::Incomplete { .. } => RowState::Incomplete { row, since_xid: xid },
            _ if dirty_row_keyspace.is_some() => {
                RowState::Incomplete { row: new_row.to_vec(), since_xid: xid }
            }
            // The previous row is missing. Record that now, since a later change in this batch
            // could hide it.
            _ => {
                self.corrupt_tables.insert(table.name.clone());
                RowState::Absent
            }
        })
    }

    /// Returns the storage key of `row`, and whether all its cells are known.
    fn build_row_key(&mut self, target: ChangeTarget, row: &[u8]) -> Result<(Vec<u8>, bool)> {
        let mut datums = Datums::new();
        let is_complete = row::split_known_datums(row, &mut datums)?;
        let mut key = mem::take(&mut self.key_buffer);
        key.clear();
        push_row_key(
            &self.metadata.schema.tables[target.table_index],
            &datums,
            target.generation_id,
            &mut key,
        );
        Ok((key, is_complete))
    }

    /// Reads the committed state of the row under `key`, which may be an incomplete dirty row.
    fn read_stored_row(
        &self,
        dirty_row_keyspace: Option<KeyspaceId>,
        generation_id: GenerationId,
        key: &[u8],
    ) -> Result<RowState<Vec<u8>>> {
        if let Some(row) = self.storage.get_one(key)? {
            return Ok(RowState::Complete(row));
        }
        if let Some(keyspace) = dirty_row_keyspace
            && let Some(dirty_row) =
                self.storage.get_one(&dirty_rows::build_key(keyspace, generation_id, key))?
            && let Some((row, since_xid)) = dirty_rows::decode_incomplete_row(&dirty_row)?
        {
            return Ok(RowState::Incomplete { row: row.to_vec(), since_xid });
        }
        Ok(RowState::Absent)
    }

    /// Adds to `corrupt_tables` each table with a patched row that is not stored. A corrupt table
    /// must not be staged if its keyspaces may be new: no committed metadata would ever list them,
    /// so their keys would never be deleted.
    fn find_corrupt_tables(&mut self) -> Result<()> {
        for (keyspace, row_indexes) in self.batch.iter_keyspaces() {
            let Some(&table_index) = keyspace.and_then(|it| self.table_indexes.get(&it)) else {
                continue;
            };
            let table = &self.metadata.schema.tables[table_index];
            for row in row_indexes.map(|row_index| self.batch.get_row(row_index)) {
                if matches!(row.state, RowState::Patched(_))
                    && self.metadata.get_state(table).is_live_key(row.key)
                    && self.storage.get_one(row.key)?.is_none()
                {
                    self.corrupt_tables.insert(table.name.clone());
                }
            }
        }
        Ok(())
    }

    /// Compares the batch with the stored rows, and stages the writes of the differences.
    pub(super) fn stage_batch(&mut self, commit_info: CommitInfo) -> Result<()> {
        self.batch.sort();
        if self.metadata_changed {
            self.find_corrupt_tables()?;
        }
        let Applier {
            storage,
            metadata,
            table_indexes,
            indexers,
            batch,
            writes,
            max_batch_bytes,
            corrupt_tables,
            ..
        } = self;
        let mut patched_row = Vec::new();
        for (keyspace, row_indexes) in batch.iter_keyspaces() {
            // The table, or one of its leaves, may have been truncated later in the batch.
            let table_index = keyspace.and_then(|keyspace| table_indexes.get(&keyspace));
            let table = table_index.map(|&table_index| &metadata.schema.tables[table_index]);
            let Some(table) = table.filter(|table| !corrupt_tables.contains(&table.name)) else {
                continue;
            };
            let table_state = metadata.get_state(table);
            let indexer = indexers
                .entry(table.row_keyspace)
                .or_insert_with(|| Indexer::new(table, &table.indexes));
            let mut queues = QueueWriter::create_for_table(metadata, table, commit_info);
            let mut write_change = |change: NetChange<'_>, old_row: Option<&[u8]>| {
                let state = match change.state {
                    RowState::Patched(cells) => patch_row(cells, old_row, &mut patched_row)?,
                    state => state,
                };
                if matches!((change.state, state), (RowState::Patched(_), RowState::Absent)) {
                    corrupt_tables.insert(table.name.clone());
                }
                let flush = |writes: &mut _| storage.stage_if_full(writes, *max_batch_bytes);
                indexer.write_row(change.key, old_row, state.into_complete_row(), writes, flush)?;
                for queue in &mut queues {
                    queue.enqueue_change(change.key, old_row, state.into_complete_row(), writes)?;
                    flush(writes)?;
                }
                if let Some(generation_id) = GenerationId::from_key(change.key)
                    && let Some(keyspace) = get_dirty_row_keyspace(table_state, generation_id)
                {
                    dirty_rows::write_entry(
                        dirty_rows::build_key(keyspace, generation_id, change.key),
                        state,
                        writes,
                    );
                }
                flush(writes)
            };
            let live_rows = row_indexes
                .map(|row_index| batch.get_row(row_index))
                .filter(|row| table_state.is_live_key(row.key));
            let mut changed_rows = live_rows.clone().filter(|row| !row.is_insert);
            let keys: Vec<&[u8]> = changed_rows.clone().map(|row| row.key).collect();
            storage.get_each(&keys, |_, old_row| {
                changed_rows.next().map_or(Ok(()), |row| write_change(row, old_row))
            })?;
            live_rows.filter(|row| row.is_insert).try_for_each(|row| write_change(row, None))?;
        }
        batch.clear();
        storage.stage_writes(writes)
    }
}

/// The keyspace of the table's dirty rows, or `None` unless `generation_id` is loading.
fn get_dirty_row_keyspace(state: &TableState, generation_id: GenerationId) -> Option<KeyspaceId> {
    state.dirty_row_keyspace.filter(|_| {
        state
            .get_generation(generation_id)
            .is_some_and(|generation| !generation.load_state.is_done())
    })
}

fn patch_row<'a>(
    cells: &[u8],
    stored_row: Option<&[u8]>,
    row: &'a mut Vec<u8>,
) -> Result<RowState<&'a [u8]>> {
    let Some(stored_row) = stored_row else { return Ok(RowState::Absent) };
    row.clear();
    row::merge_cells(cells, stored_row, row)?;
    Ok(RowState::Complete(row))
}
