//! The result of reading one chunk.

use std::ops::Range;

use outrigger_apply::applier::LoadedChunk;
use outrigger_pg::position::SnapshotPosition;

use super::size::ChunkSize;

pub struct Chunk {
    pub writes: LoadedChunk,
    pub row_count: usize,
    pub byte_count: u64,
    pub snapshot_position: SnapshotPosition,
    /// The fraction of the target time or of the target memory that it took, whichever is greater.
    pub budget_fraction: f64,
}

pub enum ReadOutcome {
    Read(Box<Chunk>),
    LimitExceeded {
        bytes: u64,
    },
    /// Another transaction holds a conflicting lock, or waits for one.
    Locked,
    /// The source's table no longer matches the metadata.
    TableChanged,
}

impl ReadOutcome {
    /// The size of the next chunk, after `range` was read with `chunk_size`.
    pub fn get_next_chunk_size(&self, chunk_size: ChunkSize, range: &Range<u64>) -> ChunkSize {
        match self {
            ReadOutcome::Read(chunk) => chunk_size.resize_after_read(range, chunk.budget_fraction),
            ReadOutcome::LimitExceeded { .. } => chunk_size.resize_after_failure(range),
            ReadOutcome::Locked | ReadOutcome::TableChanged => chunk_size,
        }
    }

    /// How many bytes the source sent, including TOAST values.
    pub fn get_byte_count(&self) -> u64 {
        match self {
            ReadOutcome::Read(chunk) => chunk.byte_count,
            ReadOutcome::LimitExceeded { bytes } => *bytes,
            ReadOutcome::Locked | ReadOutcome::TableChanged => 0,
        }
    }
}
