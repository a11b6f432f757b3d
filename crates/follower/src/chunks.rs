//! Reads a leaf in chunks that fit in memory and that hold the table's lock only briefly.
//!
//! Receiving and converting a row takes several times its size. So a connection normally accepts
//! only rows that are a small part of a chunk. For larger rows it must hold `large_row_lock`.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use outrigger_apply::applier::{ChunkError, LoadedChunk, RowKeyValues};
use outrigger_index::catalog::Column;
use outrigger_index::ids::GenerationId;
use outrigger_index::metadata::Metadata;
use outrigger_index::row;
use outrigger_index::row_limits::{OversizedRow, format_row_key};
use outrigger_index::schema::Table;
use outrigger_source::{LeafReadRequest, ReadError, RowLimit, Selection, SqlConnection};
use tokio::sync::OwnedMutexGuard;

use crate::channels::SessionChannels;
use crate::context::FollowerContext;
use crate::error::{FollowError, Result};
use crate::paused_builds::describe_oversized_row;

mod outcome;
mod size;

pub use outcome::{Chunk, ReadOutcome};
pub use size::{ChunkSize, TUPLE_IDS_PER_BLOCK};

pub const BLOCK_BYTES: u64 = 8192;

/// The longest time that DDL on the source can wait for the lock of a read.
const READ_TIMEOUT: Duration = Duration::from_millis(900);
/// Measured by the source's clock, since the round trip time does not depend on the chunk's size.
const TARGET_READ_DURATION: Duration = Duration::from_millis(350);
/// The fraction of its memory limit that a chunk is sized to use.
const TARGET_MEMORY_FRACTION: f64 = 0.8;
/// The most that COPY's field headers add to the size of a row.
const MAX_COPY_OVERHEAD_BYTES: usize = 8 << 10;
/// After a chunk with more rows than this, large rows are no longer expected.
const MAX_LARGE_ROW_COUNT: usize = 64;

pub enum ChunkSelection<'a> {
    Range(Range<u64>),
    Keys(&'a [RowKeyValues]),
}

/// A connection to the source that reads chunks.
pub struct ChunkReader<'a> {
    pub sql: SqlConnection,
    context: &'a FollowerContext,
    channels: &'a SessionChannels,
    row_limit: RowLimit,
    /// Held until the connection is closed, because its buffer never shrinks.
    large_row_guard: Option<OwnedMutexGuard<()>>,
    /// The generation whose last chunk had a large row.
    large_row_generation: Option<GenerationId>,
}

impl<'a> ChunkReader<'a> {
    pub async fn connect(
        context: &'a FollowerContext,
        channels: &'a SessionChannels,
    ) -> Result<ChunkReader<'a>> {
        let row_limit = RowLimit::default();
        let sql = channels.server.connect_with_row_limit(&row_limit).await?;
        let (large_row_guard, large_row_generation) = (None, None);
        Ok(ChunkReader { sql, context, channels, row_limit, large_row_guard, large_row_generation })
    }

    /// Reconnects if this holds `large_row_lock`, so that another reader can take it.
    pub async fn release_large_row_lock(&mut self) -> Result<()> {
        if self.large_row_guard.is_some() {
            self.sql = self.channels.server.connect_with_row_limit(&self.row_limit).await?;
            self.large_row_guard = None;
        }
        Ok(())
    }

    pub async fn read_chunk(
        &mut self,
        metadata: &Arc<Metadata>,
        generation_id: GenerationId,
        chunk_selection: ChunkSelection<'_>,
    ) -> Result<ReadOutcome> {
        let Some((table, generation)) = metadata.get_generation(generation_id) else {
            return Ok(ReadOutcome::TableChanged);
        };
        let options = &self.context.options;
        let live_columns = table.columns.iter().filter(|stored| !stored.is_dropped);
        let columns = Vec::from_iter(live_columns.map(|stored| stored.column.clone()));
        let key_columns = list_key_columns(table);
        let (selection, range, is_divisible) = match chunk_selection {
            ChunkSelection::Range(range) => {
                (Selection::Range(range.clone()), range.clone(), range.end - range.start > 1)
            }
            ChunkSelection::Keys(keys) => {
                (Selection::Keys { columns: &key_columns, keys }, 0..0, keys.len() > 1)
            }
        };
        // This limits the rows as they are read. `LoadedChunk::new` limits their writes.
        let max_bytes = options.get_chunk_bytes() / (2 + table.indexes.len()).min(6);
        let max_burst_bytes = options.load_rate.and_then(|rate| usize::try_from(rate).ok());
        let max_bytes = max_bytes.min(max_burst_bytes.unwrap_or(usize::MAX));
        let request = LeafReadRequest {
            table: &table.name,
            leaf: &generation.leaf,
            columns: &columns,
            selection,
            max_bytes,
            timeout: is_divisible.then_some(READ_TIMEOUT),
            slot: &options.slot,
        };
        let limit_exceeded = ReadOutcome::LimitExceeded { bytes: max_bytes as u64 };
        let chunk = match self.read_leaf(generation_id, &request).await {
            Ok(chunk) => chunk,
            Err(ReadError::LimitExceeded) => return Ok(limit_exceeded),
            Err(ReadError::RowTooLarge { row_bytes, leading_datums }) => {
                let row_key = self.identify_row(table, request, &leading_datums).await;
                let row = OversizedRow { row_key, index_name: None, bytes: row_bytes };
                return Err(self.create_oversized_row_error(table, &row));
            }
            Err(ReadError::LockNotAvailable) => return Ok(ReadOutcome::Locked),
            Err(ReadError::SchemaChanged) => return Ok(ReadOutcome::TableChanged),
            Err(ReadError::Source(error)) => return Err(error.into()),
        };
        self.channels.check_sender(chunk.slot_active_pid)?;
        self.large_row_generation.take_if(|_| chunk.row_count > MAX_LARGE_ROW_COUNT);

        let limits @ (max_write_bytes, _) = (options.get_chunk_bytes(), options.get_row_limits());
        let (byte_count, snapshot) = (chunk.rows.len(), chunk.snapshot_position.snapshot.clone());
        let (rows, table_copy) = (chunk.rows, table.clone());
        let conversion = tokio::task::spawn_blocking(move || {
            LoadedChunk::new(&table_copy, generation_id, range, &rows, snapshot, limits)
        });
        let writes = match conversion.await? {
            Ok(writes) => writes,
            Err(ChunkError::TooLarge) => {
                return Ok(ReadOutcome::LimitExceeded { bytes: byte_count as u64 });
            }
            Err(ChunkError::OversizedRow(row)) => {
                return Err(self.create_oversized_row_error(table, &row));
            }
            Err(ChunkError::Corruption(error)) => return Err(error.into()),
        };
        let memory_fraction = (byte_count as f64 / max_bytes as f64)
            .max(writes.get_writes().get_size_bytes() as f64 / max_write_bytes as f64);
        let time_fraction = chunk.source_duration.div_duration_f64(TARGET_READ_DURATION);
        Ok(ReadOutcome::Read(Box::new(Chunk {
            writes,
            row_count: chunk.row_count,
            byte_count: byte_count as u64,
            snapshot_position: chunk.snapshot_position,
            budget_fraction: time_fraction.max(memory_fraction / TARGET_MEMORY_FRACTION),
        })))
    }

    /// Returns [`ReadError::RowTooLarge`] only for a row that exceeds the limit on stored rows.
    async fn read_leaf(
        &mut self,
        generation_id: GenerationId,
        request: &LeafReadRequest<'_>,
    ) -> Result<outrigger_source::Chunk, ReadError> {
        let options = &self.context.options;
        let max_row_bytes = options.get_row_limits().max_row_bytes + MAX_COPY_OVERHEAD_BYTES;
        if self.large_row_generation != Some(generation_id) {
            self.row_limit.set_max_bytes(max_row_bytes.min(options.get_chunk_bytes() / 8));
            match self.sql.read_leaf(request).await {
                Err(ReadError::RowTooLarge { row_bytes, .. }) if row_bytes <= max_row_bytes => {}
                result => return result,
            }
        }
        if self.large_row_guard.is_none() {
            let lock = Arc::clone(&self.context.large_row_lock);
            self.large_row_guard = Some(lock.lock_owned().await);
        }
        self.large_row_generation = Some(generation_id);
        self.row_limit.set_max_bytes(max_row_bytes);
        self.sql.read_leaf(request).await
    }

    /// Formats the key of the row that `request` failed on. If the key is not in `leading_datums`,
    /// this repeats the read with the key columns first.
    async fn identify_row(
        &mut self,
        table: &Table,
        request: LeafReadRequest<'_>,
        leading_datums: &[u8],
    ) -> Option<String> {
        let key_columns = list_key_columns(table);
        let format_key = |columns: &[Column], mut datums: &[u8]| {
            let datums = Vec::from_iter(std::iter::from_fn(|| row::take_datum(&mut datums).ok()));
            let find_datum =
                |key: &Column| *datums.get(columns.iter().position(|it| it == key)?)?;
            format_row_key(table, key_columns.iter().map(find_datum))
        };
        if let Some(row_key) = format_key(request.columns, leading_datums) {
            return Some(row_key);
        }
        let columns = &[&key_columns, request.columns].concat();
        match self.sql.read_leaf(&LeafReadRequest { columns, ..request }).await {
            Err(ReadError::RowTooLarge { leading_datums, .. }) => {
                format_key(columns, &leading_datums)
            }
            _ => None,
        }
    }

    fn create_oversized_row_error(&self, table: &Table, row: &OversizedRow) -> FollowError {
        FollowError::OversizedRow(describe_oversized_row(&self.context.options, &table.name, row))
    }
}

fn list_key_columns(table: &Table) -> Vec<Column> {
    table.row_key.iter().map(|&column_index| table.columns[column_index].column.clone()).collect()
}
