//! Writes that bypass the writer's commit: trimming delivery queues, and storing delivery state.
//!
//! They need no coordination with the writer, because they touch only keys that it will not write.

use std::ops::Range;

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_index::writes::Writes;
use rocksdb::WriteBatch;

use crate::record::CHECKPOINT;
use crate::{ReadView, Store, StoreError, metadata};

/// The prefix of the keys in the metadata keyspace that delivery owns. The writer never writes
/// them.
pub const AUXILIARY_PREFIX: &[u8] = b"\0\0\0\0s";

impl Store {
    /// Atomically deletes `deleted_ranges` and then applies `writes`. The write need not be durable
    /// yet.
    pub fn write_auxiliary(
        &self,
        deleted_ranges: &[Range<Vec<u8>>],
        writes: &Writes,
    ) -> Result<(), StoreError> {
        let mut batch = WriteBatch::with_capacity_bytes(writes.get_size_bytes());
        deleted_ranges.iter().for_each(|keys| batch.delete_range(&keys.start, &keys.end));
        crate::database::add_to_batch(&mut batch, writes);
        self.0.db.write_chained(batch)
    }

    /// A view of the current contents, for the keys under [`AUXILIARY_PREFIX`]. Other keys may
    /// reflect a partially applied transaction.
    pub fn get_auxiliary_view(&self) -> ReadView {
        ReadView::new(self.take_snapshot(), Default::default(), Default::default(), None)
    }
}

impl ReadView {
    /// The checkpoint that was committed with these contents. The view's own position can be later.
    pub fn read_checkpoint(&self) -> Result<Checkpoint, StoreError> {
        let key = CHECKPOINT.build_key(&[]);
        let bytes = self.get(&key)?;
        metadata::decode_checkpoint(&bytes.ok_or_else(|| CHECKPOINT.create_error("it is missing"))?)
    }
}
