//! The local data that delivery reads and writes. RocksDB implements these traits in production,
//! and maps do in the model test.

use std::any::Any;
use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use outrigger_apply::storage::Result;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::row::CorruptionError;
use outrigger_index::search::queue::{self, QueueEntry};
use outrigger_index::writes::Writes;
use outrigger_pg::Oid;
use outrigger_pg::position::{Lsn, Timeline};
use serde_json::{Map, Value};

/// One call of a resumable scan visits at most this many keys, which bounds a step's duration.
const SCAN_BATCH_SIZE: usize = 50_000;

/// Takes a key and its value.
pub type KeyVisitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>;
/// Takes the index of a requested key, and its value.
pub type ValueVisitor<'a> = &'a mut dyn FnMut(usize, Option<&[u8]>) -> Result<()>;
/// Takes a row's leaf, document id and document body.
pub type RowVisitor<'a> = &'a mut dyn FnMut(Oid, &[u8], &[u8]) -> ControlFlow<()>;

pub trait KeyValueRead {
    /// `keys` must be sorted.
    fn get_values(&self, keys: &[&[u8]], visit: ValueVisitor<'_>) -> Result<()>;

    fn scan_range(&self, keys: Range<&[u8]>, visit: KeyVisitor<'_>) -> Result<()>;

    fn get_value(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut result = None;
        self.get_values(&[key], &mut |_, value| {
            result = value.map(<[u8]>::to_vec);
            Ok(())
        })?;
        Ok(result)
    }

    /// A resumable scan of `next_key..end_key`. It moves `next_key` past each key at which `visit`
    /// continues, and returns whether no key remains.
    fn scan_batch(
        &self,
        next_key: &mut Vec<u8>,
        end_key: &[u8],
        visit: KeyVisitor<'_>,
    ) -> Result<bool> {
        if **next_key >= *end_key {
            return Ok(true);
        }
        let (start_key, mut key_count, mut is_finished) = (next_key.clone(), 0, true);
        self.scan_range(&start_key[..]..end_key, &mut |key, value| {
            if key_count == SCAN_BATCH_SIZE || visit(key, value)?.is_break() {
                is_finished = false;
                return Ok(ControlFlow::Break(()));
            }
            key_count += 1;
            next_key.clear();
            next_key.extend(key.iter().chain(&[0]));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(is_finished)
    }
}

/// The current contents of the store.
pub trait Storage: KeyValueRead {
    /// The write is atomic. A crash may lose it, and every later one, until `sync_writes`.
    fn apply_writes(&self, deleted_ranges: &[Range<Vec<u8>>], writes: &Writes) -> Result<()>;

    /// Makes everything in the store durable, including the follower's commits.
    fn sync_writes(&self) -> Result<()>;

    fn report_corruption(&self, cause: &CorruptionError);
}

/// The queue and the stored rows of one search index, at one commit boundary.
pub trait TableView: KeyValueRead + Send + Sync {
    fn get_info(&self) -> &ViewInfo;

    /// Computes the schema, which takes time in proportion to the number of leaves.
    fn compute_schema(&self) -> DocumentSchema;

    /// A resumable scan, like `scan_batch`, of the rows that have a document. An empty `next_key`
    /// starts it.
    fn scan_rows(&self, next_key: &mut Vec<u8>, visit: RowVisitor<'_>) -> Result<bool>;

    /// The fraction of the stored rows that lies before `next_key`.
    fn estimate_scanned_fraction(&self, next_key: &[u8]) -> f64;
}

pub struct ViewInfo {
    pub queue: KeyspaceId,
    pub timeline: Timeline,
    /// No queue entry of the view has a later position.
    pub checkpoint_lsn: Lsn,
    /// The view has every change before this position, which may be later than `checkpoint_lsn`.
    pub position: Lsn,
    /// Whether the copy of the table that feeds the queue is loaded.
    pub is_loaded: bool,
    /// Whether lookups have a loaded copy of the table, which they do while a shadow table loads.
    pub has_loaded_copy: bool,
    pub newest_generation_id: GenerationId,
    /// Views with the same pointer have the same `DocumentSchema`.
    pub schema_token: Arc<dyn Any + Send + Sync>,
}

#[derive(Clone, Default)]
pub struct DocumentSchema {
    /// Equal on every follower, and different after any DDL that can change a document.
    pub catalog_digest: String,
    /// Equal for two tables only if a row has the same document id in both.
    pub id_format: String,
    pub leaves: BTreeSet<Oid>,
    /// The leaves that had rows when they were added. No queue entry describes those rows.
    pub preloaded_leaves: BTreeSet<Oid>,
    /// The default mapping of each field.
    pub properties: Map<String, Value>,
}

impl dyn TableView + '_ {
    /// A resumable scan of the queue, up to `end_key` or to the end of the queue.
    pub fn scan_entries(
        &self,
        next_key: &mut Vec<u8>,
        end_key: Option<&[u8]>,
        mut visit: impl FnMut(&[u8], QueueEntry<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<bool> {
        // Without this bound, RocksDB would step over every entry that is newer than the view.
        let end_key = end_key.map_or_else(|| self.get_info().get_queue_end_key(), <[u8]>::to_vec);
        self.scan_batch(next_key, &end_key, &mut |key, value| {
            visit(key, QueueEntry::decode(key, value)?)
        })
    }
}

impl ViewInfo {
    pub fn get_queue_end_key(&self) -> Vec<u8> {
        queue::build_key_after(self.queue, self.checkpoint_lsn)
    }
}
