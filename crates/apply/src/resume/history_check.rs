//! Verifies that the source's WAL before the checkpoint is the WAL that the store has applied.
//!
//! A server that is restored from a disk snapshot starts no timeline, and two standbys that are
//! promoted at one position can start the same timeline. But such a server's slot has not moved
//! since the histories diverged, so every difference is between the slot and the checkpoint, and
//! can be replayed. The histories are equal if the replay has the last applied transaction, which
//! identifies all before it, and no change after that. Until then nothing may be acknowledged: that
//! would move the slot past the WAL that the check needs.
//!
//! DDL and loaded rows reach the store through SQL, with no transaction in the stream. So before
//! the store applies either, the follower commits a *resume token*: a logical message, whose
//! transaction then becomes the last applied one.

use outrigger_pg::position::{CommitId, Lsn};

use super::RebuildCause;
use crate::checkpoint::{Checkpoint, ResumeToken};

#[derive(Debug)]
pub struct HistoryCheck {
    /// The last transaction that the store applied. `None` once it has been replayed, or if the
    /// slot is past it.
    expected_commit: Option<CommitId>,
    /// Whether the open transaction precedes the checkpoint and is not `expected_commit`.
    is_in_unknown_transaction: bool,
    reached_lsn: Lsn,
    checkpoint_lsn: Lsn,
}

impl HistoryCheck {
    /// The position at which to start streaming from a slot that is at `confirmed_lsn`.
    pub fn get_start_lsn(checkpoint: &Checkpoint, confirmed_lsn: Lsn) -> Lsn {
        checkpoint.resume_token.get_lsn().max(confirmed_lsn).min(checkpoint.lsn)
    }

    pub fn new(checkpoint: &Checkpoint, confirmed_lsn: Lsn) -> Result<HistoryCheck, RebuildCause> {
        if confirmed_lsn > checkpoint.lsn {
            return Err(RebuildCause::Gap { checkpoint: checkpoint.lsn, confirmed_lsn });
        }
        let expected_commit = match checkpoint.resume_token {
            // A slot never moves back to before its creation, so this is a slot that the follower
            // has since replaced.
            ResumeToken::SlotCreated(lsn) if confirmed_lsn < lsn => {
                return Err(RebuildCause::Forked(checkpoint.lsn));
            }
            ResumeToken::Commit(commit) if confirmed_lsn <= commit.lsn => Some(commit),
            _ => None,
        };
        Ok(HistoryCheck {
            expected_commit,
            is_in_unknown_transaction: false,
            reached_lsn: confirmed_lsn,
            checkpoint_lsn: checkpoint.lsn,
        })
    }

    /// Whether the check has passed. True from the start if the slot has every acknowledgement.
    pub fn is_done(&self) -> bool {
        self.expected_commit.is_none() && self.reached_lsn >= self.checkpoint_lsn
    }

    /// Handles the Begin message of the transaction `commit`.
    pub fn begin_transaction(&mut self, commit: CommitId) -> Result<(), RebuildCause> {
        self.is_in_unknown_transaction =
            self.expected_commit.take_if(|expected_commit| *expected_commit == commit).is_none();
        self.advance_position(commit.lsn)
    }

    /// Handles a change in the open transaction. A transaction with only logical messages does not
    /// show a fork.
    pub fn check_change(&self) -> Result<(), RebuildCause> {
        if self.is_in_unknown_transaction {
            Err(RebuildCause::Forked(self.checkpoint_lsn))
        } else {
            Ok(())
        }
    }

    /// Records that the source has sent every transaction that committed before `lsn`.
    pub fn advance_position(&mut self, lsn: Lsn) -> Result<(), RebuildCause> {
        if self.expected_commit.is_some_and(|expected_commit| expected_commit.lsn < lsn) {
            return Err(RebuildCause::Forked(self.checkpoint_lsn));
        }
        self.reached_lsn = self.reached_lsn.max(lsn);
        Ok(())
    }
}
