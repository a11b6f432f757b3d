//! The settings that the follower reads.

use std::path::PathBuf;

use outrigger_apply::instance::Instance;
use outrigger_index::row_limits::RowLimits;
use outrigger_pg::names::TableName;
use outrigger_source::Source;

/// `memory` is divided by these for the limits on a stored row and on an index key.
pub const ROW_LIMIT_DIVISOR: usize = 16;
pub const KEY_LIMIT_DIVISOR: usize = 256;

#[derive(Clone)]
pub struct Options {
    pub source: Source,
    pub indexes: PathBuf,
    /// The name of the slot and of the publication.
    pub slot: String,
    pub instance: Instance,
    /// The whole `memory` setting, of which the follower takes three eighths.
    pub memory: usize,
    pub all_columns: Vec<TableName>,
    pub allow_row_security: Vec<TableName>,
    pub allow_unbounded_wal: bool,
    pub failover_slot: bool,
    pub load_workers: usize,
    /// How many bytes of the source's tables a load may read per second.
    pub load_rate: Option<u64>,
    /// Whether there is a cluster for search indexes.
    pub has_opensearch: bool,
    /// Whether this process replaced one that followed the source, in order to reopen the store.
    pub is_reopening: bool,
}

impl Options {
    /// A batch addresses its rows with 32 bits.
    pub(crate) const MAX_ROW_BYTES: usize = 1 << 30;

    pub(crate) fn get_row_limits(&self) -> RowLimits {
        RowLimits {
            max_row_bytes: (self.memory / ROW_LIMIT_DIVISOR).min(Self::MAX_ROW_BYTES),
            max_key_bytes: self.memory / KEY_LIMIT_DIVISOR,
        }
    }

    /// The limit for frames that are received and not yet decoded.
    pub(crate) fn get_queue_bytes(&self) -> usize {
        (self.memory / 16).min(1 << 30)
    }

    pub(crate) fn get_batch_bytes(&self) -> usize {
        (self.memory / 8).min(1 << 30)
    }

    /// The limit for one chunk of a load, with its index entries.
    pub(crate) fn get_chunk_bytes(&self) -> usize {
        self.memory / 16 * 3 / self.load_workers.max(1)
    }
}
