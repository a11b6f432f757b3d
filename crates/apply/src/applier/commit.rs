//! Ends a batch with one atomic write.

use std::collections::BTreeSet;

use outrigger_index::search::queue::CommitInfo;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Lsn;

use super::Applier;
use crate::checkpoint::ResumeToken;
use crate::storage::{Result, Storage};

pub struct CommitResult {
    pub position: Lsn,
    /// Tables that the commit removed from the metadata, because an update omitted a TOAST value
    /// and the previous row was missing from the store.
    pub corrupt_tables: BTreeSet<TableName>,
}

impl<S: Storage> Applier<S> {
    /// Writes the batch, the checkpoint and, if it changed, the metadata. After an error the
    /// applier must be dropped.
    pub fn commit(&mut self, is_unvalidated: bool) -> Result<CommitResult> {
        if let Some(transaction) = self
            .transaction
            .as_ref()
            .filter(|transaction| transaction.received_count > transaction.previously_applied_count)
        {
            self.checkpoint.resume_token = ResumeToken::Commit(transaction.commit);
            self.checkpoint.partial_transaction = Some(transaction.to_partial());
        }
        let is_step = self.checkpoint.partial_transaction.is_some() || self.last_step_lsn.is_some();
        let position = self.last_step_lsn.take().unwrap_or(self.checkpoint.get_end_lsn());
        self.stage_batch(CommitInfo { position, now_ms: self.now_ms, is_step })?;
        let corrupt_tables = std::mem::take(&mut self.corrupt_tables);
        if !corrupt_tables.is_empty() {
            self.edit_schema(|draft| draft.tables.retain(|name, _| !corrupt_tables.contains(name)));
        }
        self.checkpoint.is_unvalidated = is_unvalidated;
        self.checkpoint.record_position();
        let metadata = std::mem::take(&mut self.metadata_changed).then_some(&*self.metadata);
        self.storage.commit(&self.checkpoint, metadata)?;
        Ok(CommitResult { position: self.checkpoint.lsn, corrupt_tables })
    }
}
