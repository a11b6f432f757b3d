//! Converts rows that a load has read to sorted writes. It needs no access to the store.

use std::ops::Range;

use outrigger_index::entry::push_row_key;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::indexer::Indexer;
use outrigger_index::row::{self, CorruptionError};
use outrigger_index::row_limits::{OversizedRow, RowLimits};
use outrigger_index::schema::Table;
use outrigger_index::writes::Writes;
use outrigger_pg::position::PgSnapshot;

pub struct LoadedChunk {
    pub generation_id: GenerationId,
    /// The table's row and index keyspaces when the chunk was created.
    pub(super) keyspaces: Vec<KeyspaceId>,
    /// The range of tuple ids that was read. Empty for rows read by key.
    pub(super) tuple_id_range: Range<u64>,
    pub(super) snapshot: PgSnapshot,
    pub(super) writes: Writes,
    /// The chunk is one row whose entries exceed the chunk's size limit, and are not in `writes`.
    pub(super) has_deferred_entries: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ChunkError {
    #[error("the writes of the chunk exceed `max_bytes`")]
    TooLarge,
    #[error("a row of the chunk exceeds a limit")]
    OversizedRow(OversizedRow),
    #[error(transparent)]
    Corruption(#[from] CorruptionError),
}

impl LoadedChunk {
    /// `rows` are concatenated, each with the columns of `table` that are not dropped. If there are
    /// several rows, their writes are limited to `max_bytes`.
    pub fn new(
        table: &Table,
        generation_id: GenerationId,
        tuple_id_range: Range<u64>,
        mut rows: &[u8],
        snapshot: PgSnapshot,
        (max_bytes, row_limits): (usize, RowLimits),
    ) -> Result<Self, ChunkError> {
        let mut indexer = Indexer::new(table, &table.indexes);
        let (mut writes, mut key, mut padded_row) = (Writes::default(), Vec::new(), Vec::new());
        let (mut datums, mut has_deferred_entries) = (Vec::new(), false);
        let has_dropped_columns = table.columns.iter().any(|column| column.is_dropped);
        let check_size = |writes: &mut Writes| {
            if writes.get_size_bytes() > max_bytes { Err(ChunkError::TooLarge) } else { Ok(()) }
        };
        while let input @ [_, ..] = rows {
            datums.clear();
            for column in &table.columns {
                datums.push(if column.is_dropped { None } else { row::take_datum(&mut rows)? });
            }
            let mut stored_row = &input[..input.len() - rows.len()];
            if has_dropped_columns {
                padded_row.clear();
                datums.iter().for_each(|&datum| row::push_datum(&mut padded_row, datum));
                stored_row = &padded_row;
            }
            if let Some(row) = row_limits.check_row(table, &table.indexes, stored_row)? {
                return Err(ChunkError::OversizedRow(row));
            }
            key.clear();
            push_row_key(table, &datums, generation_id, &mut key);
            let is_only_row = writes.is_empty() && rows.is_empty();
            has_deferred_entries =
                is_only_row && stored_row.len() * (table.indexes.len() + 1) > max_bytes / 2;
            writes.put(&key, stored_row);
            if !has_deferred_entries {
                let flush = |writes: &mut _| if is_only_row { Ok(()) } else { check_size(writes) };
                flush(&mut writes)?;
                indexer.write_datums(&key, None, Some(&datums), &mut writes, flush)?;
            }
        }
        writes.sort();
        let keyspaces = list_data_keyspaces(table);
        Ok(LoadedChunk {
            generation_id,
            keyspaces,
            tuple_id_range,
            snapshot,
            writes,
            has_deferred_entries,
        })
    }

    /// The sorted writes of the chunk's rows, and of all index entries that are not deferred.
    pub fn get_writes(&self) -> &Writes {
        &self.writes
    }

    /// Writes the deferred entries, if any, to `out`, and calls `flush` after each index.
    pub fn write_deferred_entries<E: From<CorruptionError>>(
        &self,
        table: &Table,
        out: &mut Writes,
        flush: impl FnMut(&mut Writes) -> Result<(), E>,
    ) -> Result<(), E> {
        let Some((key, row)) = self.writes.iter().next().filter(|_| self.has_deferred_entries)
        else {
            return Ok(());
        };
        Indexer::new(table, &table.indexes).write_entries(key, None, row, out, flush)
    }
}

pub(super) fn list_data_keyspaces(table: &Table) -> Vec<KeyspaceId> {
    table.indexes.iter().map(|index| index.keyspace).chain([table.row_keyspace]).collect()
}
