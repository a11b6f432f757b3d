//! The rules of the single writer: how streamed changes, loads and maintenance modify the store.
//!
//! Invariant: at every commit, each stored row is the source's row as of the checkpoint, and each
//! index entry is derived from a stored row. A leaf generation that is loading may only lack rows,
//! and an index that is backfilling may only lack entries.
//!
//! Each change is applied exactly once, because the checkpoint is written atomically with it: when
//! the source replays a transaction, the changes that were already applied are skipped. A replay
//! can differ from the original: if the transaction was open while a table joined or left the
//! publication, the walsender's cache determines which of its changes to that table are sent.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use outrigger_index::draft::MetadataDraft;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::indexer::Indexer;
use outrigger_index::metadata::Metadata;
use outrigger_index::row_limits::RowLimits;
use outrigger_index::source_state::{LeafGeneration, TableState};
use outrigger_index::writes::Writes;
use outrigger_pg::names::TableName;
use outrigger_pg::position::{CommitId, Lsn, Xid};

use crate::checkpoint::{Checkpoint, PartialTransaction, ResumeToken};
use crate::resume::RebuildCause;
use crate::storage::Storage;

mod batch;
mod changes;
mod chunk;
mod commit;
mod dirty_rows;
mod load;
mod maintenance;
mod oversized_rows;

use batch::Batch;
pub use changes::ChangeTarget;
pub use chunk::{ChunkError, LoadedChunk};
pub use commit::CommitResult;
pub use load::RowKeyValues;
pub use maintenance::BlockedBackfill;

pub struct Applier<S> {
    storage: S,
    /// The memory limit for a batch together with the writes derived from it.
    max_batch_bytes: usize,
    pub row_limits: RowLimits,
    metadata: Arc<Metadata>,
    metadata_changed: bool,
    /// Whether `metadata` has a backfill or a purge in progress.
    needs_maintenance: bool,
    /// For each row keyspace, the index of its table in the schema.
    table_indexes: HashMap<KeyspaceId, usize>,
    /// The indexer for each row keyspace. Created on demand, and dropped when the schema changes.
    indexers: HashMap<KeyspaceId, Indexer>,
    /// The checkpoint that the next commit will write.
    checkpoint: Checkpoint,
    transaction: Option<Transaction>,
    /// The WAL position of the change that was last admitted.
    change_lsn: Lsn,
    batch: Batch,
    /// Empty between commits. It is a field so that its buffers are reused.
    writes: Writes,
    corrupt_tables: BTreeSet<TableName>,
    /// The buffer of `build_row_key`, reused to avoid an allocation for each change.
    key_buffer: Vec<u8>,
    /// The LSN shared by all steps of a transaction larger than a batch. Set from the end of that
    /// transaction until the next commit.
    last_step_lsn: Option<Lsn>,
    now_ms: u64,
}

struct Transaction {
    commit: CommitId,
    received_count: u64,
    lsn_sum: u64,
    /// How many of this transaction's changes were already stored when its Begin message arrived.
    previously_applied_count: u64,
    has_resume_token: bool,
}

impl Transaction {
    fn to_partial(&self) -> PartialTransaction {
        PartialTransaction {
            commit_lsn: self.commit.lsn,
            change_count: self.received_count,
            lsn_sum: self.lsn_sum,
        }
    }
}

fn has_pending_maintenance(metadata: &Metadata) -> bool {
    metadata.iter_tables().any(|(table, state)| {
        state.purge_cursor.is_some() || table.indexes.iter().any(|index| !index.is_backfilled)
    })
}

fn map_table_indexes(metadata: &Metadata) -> HashMap<KeyspaceId, usize> {
    metadata.schema.tables.iter().map(|table| table.row_keyspace).zip(0..).collect()
}

impl<S: Storage> Applier<S> {
    /// `checkpoint` and `metadata` must be those that `storage` last committed.
    pub fn new(
        storage: S,
        checkpoint: Checkpoint,
        metadata: Metadata,
        max_batch_bytes: usize,
    ) -> Self {
        Applier {
            needs_maintenance: has_pending_maintenance(&metadata),
            table_indexes: map_table_indexes(&metadata),
            storage,
            max_batch_bytes,
            row_limits: RowLimits::UNLIMITED,
            metadata: Arc::new(metadata),
            metadata_changed: false,
            indexers: HashMap::new(),
            checkpoint,
            transaction: None,
            change_lsn: Lsn(0),
            batch: Batch::default(),
            writes: Writes::default(),
            corrupt_tables: BTreeSet::new(),
            key_buffer: Vec::new(),
            last_step_lsn: None,
            now_ms: 0,
        }
    }

    pub fn get_storage(&self) -> &S {
        &self.storage
    }

    pub fn get_metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    /// Applies DDL to the metadata, as of the next commit.
    pub fn edit_schema<T>(&mut self, edit: impl FnOnce(&mut MetadataDraft) -> T) -> T {
        self.change_metadata(|metadata| metadata.edit_schema(edit))
    }

    /// Changes one leaf generation, as of the next commit.
    pub fn update_generation(
        &mut self,
        id: GenerationId,
        update: impl FnOnce(&mut LeafGeneration),
    ) {
        self.change_metadata(|metadata| metadata.update_generation(id, update));
    }

    fn update_table_state(&mut self, table_index: usize, update: impl FnOnce(&mut TableState)) {
        self.change_metadata(|metadata| metadata.update_table_state(table_index, update));
        self.needs_maintenance = has_pending_maintenance(&self.metadata);
    }

    fn change_metadata<T>(&mut self, change: impl FnOnce(&mut Metadata) -> T) -> T {
        let previous_version = self.metadata.schema.version;
        let result = change(Arc::make_mut(&mut self.metadata));
        self.metadata_changed = true;
        if self.metadata.schema.version != previous_version {
            self.needs_maintenance = has_pending_maintenance(&self.metadata);
            self.table_indexes = map_table_indexes(&self.metadata);
            self.indexers.clear();
        }
        result
    }

    /// Whether [`Self::run_maintenance_step`] has work to do.
    pub fn needs_maintenance(&self) -> bool {
        self.needs_maintenance
    }

    pub fn get_position(&self) -> Lsn {
        self.checkpoint.lsn
    }

    pub fn get_open_xid(&self) -> Option<Xid> {
        self.transaction.as_ref().map(|transaction| transaction.commit.xid)
    }

    /// Whether a commit now would contain only complete transactions.
    pub fn is_at_transaction_boundary(&self) -> bool {
        self.transaction.is_none() && self.checkpoint.partial_transaction.is_none()
    }

    /// Whether a commit is required before a read view is published. After a transaction's last
    /// step this is true even with an empty batch, because the stored checkpoint still precedes
    /// that transaction.
    pub fn has_changes(&self) -> bool {
        self.metadata_changed || !self.batch.is_empty() || self.last_step_lsn.is_some()
    }

    /// Whether the batch should be committed when the open transaction ends.
    pub fn is_batch_full(&self) -> bool {
        self.batch.get_size_bytes() >= self.max_batch_bytes / 4 || self.last_step_lsn.is_some()
    }

    /// Whether the batch must be committed now, before the open transaction ends.
    pub fn is_batch_over_limit(&self) -> bool {
        self.batch.get_size_bytes() >= self.max_batch_bytes / 3
    }

    /// If the checkpoint has a partially applied transaction, `commit` must be that transaction.
    /// [`crate::resume::HistoryCheck`] verifies this.
    pub fn begin_transaction(&mut self, commit: CommitId) {
        let previously_applied_count = match self.checkpoint.partial_transaction {
            // The next commit record can start exactly at the checkpoint.
            _ if commit.lsn < self.checkpoint.lsn => u64::MAX,
            Some(partial) => partial.change_count,
            None => 0,
        };
        self.last_step_lsn = None;
        self.transaction = Some(Transaction {
            commit,
            received_count: 0,
            lsn_sum: 0,
            previously_applied_count,
            has_resume_token: false,
        });
    }

    /// Counts a change of the open transaction. Returns true if it has not been applied yet.
    pub fn admit_change(&mut self, lsn: Lsn) -> std::result::Result<bool, RebuildCause> {
        let Some(transaction) = &mut self.transaction else { return Ok(false) };
        self.change_lsn = lsn;
        transaction.received_count += 1;
        transaction.lsn_sum = transaction.lsn_sum.wrapping_add(lsn.0);
        if transaction.received_count == transaction.previously_applied_count
            && self.checkpoint.partial_transaction != Some(transaction.to_partial())
        {
            return Err(RebuildCause::ReplayMismatch);
        }
        Ok(transaction.received_count > transaction.previously_applied_count)
    }

    /// Makes the open transaction the checkpoint's resume token when it ends, even if it changes no
    /// row.
    pub fn admit_resume_token(&mut self) {
        if let Some(transaction) = &mut self.transaction {
            transaction.has_resume_token = true;
        }
    }

    /// Ends the open transaction. Returns its id, or `None` if it had no change.
    pub fn end_transaction(
        &mut self,
        end_lsn: Lsn,
    ) -> std::result::Result<Option<CommitId>, RebuildCause> {
        let Some(transaction) = self.transaction.take() else { return Ok(None) };
        if end_lsn > self.checkpoint.lsn {
            if transaction.received_count < transaction.previously_applied_count {
                return Err(RebuildCause::ReplayMismatch);
            }
            if transaction.received_count > 0 || transaction.has_resume_token {
                self.checkpoint.resume_token = ResumeToken::Commit(transaction.commit);
            }
            self.last_step_lsn =
                self.checkpoint.partial_transaction.map(|_| self.checkpoint.get_end_lsn());
            (self.checkpoint.lsn, self.checkpoint.partial_transaction) = (end_lsn, None);
        }
        Ok((transaction.received_count > 0).then_some(transaction.commit))
    }

    /// Records that the source has sent every published change before `wal_end`. Ignored inside a
    /// transaction.
    pub fn advance_position(&mut self, wal_end: Lsn) {
        if self.is_at_transaction_boundary() {
            self.checkpoint.lsn = self.checkpoint.lsn.max(wal_end);
        }
    }

    /// Sets the time from which the delay of new queue entries is measured, in Unix milliseconds.
    pub fn set_time(&mut self, now_ms: u64) {
        self.now_ms = now_ms;
    }

    pub fn set_invisible_xids(&mut self, xids: Vec<Xid>) {
        self.checkpoint.invisible_xids = xids;
    }
}
