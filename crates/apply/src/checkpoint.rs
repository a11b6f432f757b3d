//! The store's position in the source's WAL history. Every commit writes one checkpoint.

use outrigger_pg::position::{CommitId, Lsn, SourceId, Timeline, Xid};

use crate::source_history::PostmasterStartTime;

/// Covers about a minute of checkpoints on a source that writes only to unfollowed tables.
const MAX_WRITTEN_POSITIONS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub source_id: SourceId,
    pub timeline: Timeline,
    /// The start time of the server that was streaming. `None` in a store that has format 1 or no
    /// slot yet.
    pub postmaster_start_time: Option<PostmasterStartTime>,
    /// Every transaction that committed before this position is applied.
    pub lsn: Lsn,
    pub resume_token: ResumeToken,
    /// The most recent values of `lsn` that were written, in ascending order, and none before
    /// `resume_token`. Only written positions are acknowledged.
    pub written_positions: Vec<Lsn>,
    /// The next transaction, if it is partially applied. No view may be read until it is complete.
    pub partial_transaction: Option<PartialTransaction>,
    /// Whether stored rows may depend on DDL that no probe has seen yet.
    pub is_unvalidated: bool,
    /// Applied transactions that may still be waiting for a synchronous standby.
    pub invisible_xids: Vec<Xid>,
    /// Whether the stream cannot resume from this checkpoint, so that a new slot must be created.
    pub is_invalidated: bool,
}

/// The last WAL event that identifies the history which the store has followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResumeToken {
    /// The slot was created at this position, and no transaction has been applied since.
    SlotCreated(Lsn),
    /// The last fully or partially applied transaction that has a change or a resume token message.
    Commit(CommitId),
}

impl ResumeToken {
    pub fn get_lsn(self) -> Lsn {
        let (ResumeToken::SlotCreated(lsn) | ResumeToken::Commit(CommitId { lsn, .. })) = self;
        lsn
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartialTransaction {
    pub commit_lsn: Lsn,
    /// How many of its changes to skip when the source sends it again.
    pub change_count: u64,
    /// The wrapping sum of the LSNs of those changes, which detects a replay with other changes.
    pub lsn_sum: u64,
}

impl Checkpoint {
    /// Creates the checkpoint for a slot that was created at `lsn`.
    pub fn new(source_id: SourceId, timeline: Timeline, lsn: Lsn) -> Self {
        Checkpoint {
            source_id,
            timeline,
            postmaster_start_time: None,
            lsn,
            resume_token: ResumeToken::SlotCreated(lsn),
            written_positions: vec![lsn],
            partial_transaction: None,
            is_unvalidated: false,
            invisible_xids: Vec::new(),
            is_invalidated: false,
        }
    }

    /// Adds `lsn` to `written_positions`. Call this before the checkpoint is written.
    pub(crate) fn record_position(&mut self) {
        let positions = &mut self.written_positions;
        if positions.last() != Some(&self.lsn) {
            positions.push(self.lsn);
        }
        let outdated_count = positions.partition_point(|&lsn| lsn < self.resume_token.get_lsn());
        positions
            .drain(..outdated_count.max(positions.len().saturating_sub(MAX_WRITTEN_POSITIONS)));
    }

    /// The end of the WAL that the store has applied changes from, including a partial transaction.
    pub fn get_end_lsn(&self) -> Lsn {
        self.partial_transaction.map_or(self.lsn, |partial| Lsn(partial.commit_lsn.0 + 1))
    }
}
