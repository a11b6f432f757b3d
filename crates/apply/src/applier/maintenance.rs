//! Work that the writer does in steps between batches: backfilling indexes, and purging the keys of
//! dropped generations.
//!
//! A backfill reads the current rows. From an older snapshot, it would restore entries that the
//! stream has since deleted.

use std::ops::ControlFlow;
use std::sync::Arc;

use outrigger_index::ids::KeyspaceId;
use outrigger_index::indexer::Indexer;
use outrigger_index::row_limits::{OversizedRow, RowLimits};
use outrigger_index::schema::Index;
use outrigger_index::writes::Writes;
use outrigger_pg::names::TableName;

use super::Applier;
use crate::storage::{Result, Storage};

/// A backfill that is blocked at `row` until that row changes, because an index key is too long.
pub struct BlockedBackfill {
    pub table: TableName,
    pub index_keyspaces: Vec<KeyspaceId>,
    pub row: OversizedRow,
}

/// The number of keys and bytes that the current step may still process.
struct StepBudget {
    key_count: usize,
    bytes: usize,
}

impl<S: Storage> Applier<S> {
    /// Runs one step of the backfills, or of a purge if no backfill can progress. Each scans at
    /// most `max_key_count` keys. Requires an empty batch, and must be followed by a commit.
    pub fn run_maintenance_step(&mut self, max_key_count: usize) -> Result<Vec<BlockedBackfill>> {
        let mut budget = StepBudget { key_count: max_key_count, bytes: self.max_batch_bytes };
        let schema = Arc::clone(&self.metadata.schema);
        let (mut finished_keyspaces, mut backfill_count, mut blocked) = (Vec::new(), 0, Vec::new());
        // Many small tables share a step, because each finished step rewrites the schema.
        for (table_index, table) in schema.tables.iter().enumerate() {
            if table.indexes.iter().any(|index| !index.is_backfilled) && budget.key_count > 0 {
                backfill_count += 1;
                finished_keyspaces.extend(self.backfill_indexes(
                    table_index,
                    &mut budget,
                    &mut blocked,
                )?);
            }
        }
        if !finished_keyspaces.is_empty() {
            finished_keyspaces.sort_unstable();
            self.edit_schema(|draft| {
                for index in draft.iter_tables_mut().flat_map(|copy| &mut copy.table.indexes) {
                    index.is_backfilled |=
                        finished_keyspaces.binary_search(&index.keyspace).is_ok();
                }
            });
        }
        // A purge deletes only keys that are not live, so it writes no key of a backfill.
        if backfill_count == blocked.len() {
            self.purge_keys(max_key_count)?;
        }
        Ok(blocked)
    }

    /// Continues the table's first backfill, and those that have the same cursor, in one pass over
    /// the rows. Returns their keyspaces if it reached the last row.
    fn backfill_indexes(
        &mut self,
        table_index: usize,
        budget: &mut StepBudget,
        blocked: &mut Vec<BlockedBackfill>,
    ) -> Result<Vec<KeyspaceId>> {
        let table = &self.metadata.schema.tables[table_index];
        let state = self.metadata.get_state(table);
        let get_cursor = |index: &Index| state.get_backfill_cursor(index.keyspace);
        let mut indexes = Vec::from_iter(table.indexes.iter().filter(|index| !index.is_backfilled));
        let cursor = indexes.first().map_or(&[][..], |index| get_cursor(index));
        indexes.retain(|index| get_cursor(index) == cursor);
        let keyspaces = Vec::from_iter(indexes.iter().map(|index| index.keyspace));
        let mut indexer = Indexer::new(table, indexes.iter().copied());
        let limits = RowLimits { max_row_bytes: usize::MAX, ..self.row_limits };
        let start_key = [&table.row_keyspace.to_prefix(), cursor].concat();
        let next_key =
            self.scan_step(table.row_keyspace, &start_key, budget, |key, row, writes, budget| {
                if !state.is_live_key(key) {
                    return Ok(ControlFlow::Continue(()));
                }
                if let Some(row) = limits.check_row(table, indexes.iter().copied(), row)? {
                    let (table, index_keyspaces) = (table.name.clone(), keyspaces.clone());
                    blocked.push(BlockedBackfill { table, index_keyspaces, row });
                    return Ok(ControlFlow::Break(()));
                }
                let flush = |writes: &mut Writes| {
                    let had_writes = !writes.is_empty();
                    self.storage.stage_if_full(writes, self.max_batch_bytes)?;
                    if had_writes && writes.is_empty() {
                        budget.key_count = 0;
                    }
                    Ok(())
                };
                indexer
                    .write_entries(key, None, Some(row), writes, flush)
                    .map(ControlFlow::Continue)
            })?;
        let Some(next_key) = next_key else { return Ok(keyspaces) };
        if next_key == start_key {
            return Ok(Vec::new());
        }
        let cursors = keyspaces.iter().map(|&it| (it, next_key[KeyspaceId::PREFIX_LEN..].to_vec()));
        self.update_table_state(table_index, |state| state.backfill_cursors.extend(cursors));
        Ok(Vec::new())
    }

    /// [`Self::run_maintenance_step`] with no backfill, so that it only frees space. It purges one
    /// keyspace after another.
    pub fn purge_keys(&mut self, max_key_count: usize) -> Result<()> {
        let mut tables = self.metadata.iter_tables().enumerate();
        let Some((table_index, table, state, cursor)) =
            tables.find_map(|(index, (table, state))| {
                Some((index, table, state, state.purge_cursor.as_ref()?))
            })
        else {
            return Ok(());
        };
        drop(tables);
        let indexes = table.indexes.iter().filter(|index| !index.bound_index.kind.has_queue());
        let keyspaces = indexes.map(|index| index.keyspace).chain([table.row_keyspace]);
        let mut next_cursor = None;
        if let Some(keyspace) = keyspaces.filter(|it| it.to_end_key()[..] > cursor[..]).min() {
            let start_key = cursor.clone().max(keyspace.to_prefix().to_vec());
            let mut budget = StepBudget { key_count: max_key_count, bytes: self.max_batch_bytes };
            let next_key =
                self.scan_step(keyspace, &start_key, &mut budget, |key, _, writes, _| {
                    if !state.is_live_key(key) {
                        writes.delete(key);
                    }
                    Ok(ControlFlow::Continue(()))
                })?;
            next_cursor = Some(next_key.unwrap_or_else(|| keyspace.to_end_key().to_vec()));
        }
        self.update_table_state(table_index, |state| state.purge_cursor = next_cursor);
        Ok(())
    }

    /// Scans `keyspace` from `start_key`, and stages the writes of `visit`. Returns the key to
    /// continue from, or `None` at the end. If `budget` is exhausted first, its `key_count` becomes
    /// 0. If `visit` breaks, the returned key is the one that it was called with.
    fn scan_step(
        &self,
        keyspace: KeyspaceId,
        start_key: &[u8],
        budget: &mut StepBudget,
        mut visit: impl FnMut(&[u8], &[u8], &mut Writes, &mut StepBudget) -> Result<ControlFlow<()>>,
    ) -> Result<Option<Vec<u8>>> {
        let (mut writes, mut next_key) = (Writes::default(), None);
        self.storage.scan_each(start_key..&keyspace.to_end_key(), |key, value| {
            if budget.key_count == 0 || writes.get_size_bytes() >= budget.bytes {
                (next_key, budget.key_count) = (Some(key.to_vec()), 0);
                return Ok(ControlFlow::Break(()));
            }
            budget.key_count -= 1;
            budget.bytes = budget.bytes.saturating_sub(value.len());
            let flow = visit(key, value, &mut writes, budget)?;
            next_key = flow.is_break().then(|| key.to_vec());
            Ok(flow)
        })?;
        budget.bytes = budget.bytes.saturating_sub(writes.get_size_bytes());
        self.storage.stage_writes(&mut writes)?;
        Ok(next_key)
    }
}
