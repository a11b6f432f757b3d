//! Decides on every connect whether to resume, rebuild or stop.
//!
//! The server accepts any start position with no error, and silently skips what it cannot send. So
//! resuming requires a proof: the store's history must be a prefix of the server's, and the slot
//! must still retain everything after the checkpoint. Only durable positions are acknowledged, so a
//! slot ahead of the checkpoint always means a gap. If the slot is behind the checkpoint, a
//! [`HistoryCheck`] completes the proof.
//!
//! That proof assumes that only the follower's acknowledgements have moved the slot. After a
//! restore with no new timeline, someone may have created or advanced it manually. So if the
//! postmaster has changed and the timeline has not, a slot past the last applied transaction must
//! be at a position that the follower acknowledged before that postmaster started.

use outrigger_index::metadata::Metadata;
use outrigger_pg::position::{Lsn, SourceId, TimelineHistory, TimelineId};

use crate::checkpoint::{Checkpoint, ResumeToken};
use crate::source_history::PostmasterStartTime;
use crate::storage::{self, Storage};

mod history_check;
#[cfg(test)]
mod tests;

pub use history_check::HistoryCheck;

/// The state that a server reports on connect.
#[derive(Clone, Debug)]
pub struct ServerState {
    pub source_id: SourceId,
    pub history: TimelineHistory,
    pub end_of_wal: Lsn,
    pub slot: SlotState,
    pub postmaster_start_time: PostmasterStartTime,
    /// The position at which this postmaster began to write WAL, if the server still reports it.
    pub postmaster_start_lsn: Option<Lsn>,
}

impl ServerState {
    /// Whether a store at `checkpoint` may contain commits that are not in this server's history.
    pub fn has_diverged_from(&self, checkpoint: &Checkpoint) -> bool {
        let end_lsn = checkpoint.get_end_lsn();
        !self.history.contains(checkpoint.timeline, end_lsn) || end_lsn > self.end_of_wal
    }

    /// Whether the server may have been restored since `checkpoint` without starting a new
    /// timeline.
    pub fn may_be_restored(&self, checkpoint: &Checkpoint) -> bool {
        self.history.current == checkpoint.timeline
            && checkpoint.postmaster_start_time.is_some_and(|it| it != self.postmaster_start_time)
    }

    /// Whether this server runs the postmaster that `checkpoint` records, or was promoted after it.
    pub fn is_expected_primary(&self, checkpoint: &Checkpoint) -> bool {
        checkpoint.postmaster_start_time == Some(self.postmaster_start_time)
            || self.history.current.id > checkpoint.timeline.id
    }

    /// Whether a slot at `confirmed_lsn` may have been created or advanced manually, past the LSN
    /// at which a restored source diverged from the store.
    fn may_hide_fork(&self, checkpoint: &Checkpoint, confirmed_lsn: Lsn) -> bool {
        let is_replayed = matches!(
            checkpoint.resume_token,
            ResumeToken::Commit(commit) if confirmed_lsn <= commit.lsn
        );
        if is_replayed || !self.may_be_restored(checkpoint) {
            return false;
        }
        let written_positions = &checkpoint.written_positions;
        let is_in_recorded_range =
            written_positions.first().is_some_and(|&first| first <= confirmed_lsn);
        (is_in_recorded_range && !written_positions.contains(&confirmed_lsn))
            || self
                .postmaster_start_lsn
                .map_or(!is_in_recorded_range, |start_lsn| start_lsn < confirmed_lsn)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SlotState {
    Missing,
    Invalidated { reason: String },
    Usable { confirmed_lsn: Lsn },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResumeDecision {
    /// There is no valid checkpoint to resume from.
    Begin,
    Resume,
    Rebuild(RebuildCause),
    Stop(SourceMismatch),
    /// The store is left unchanged, and the follower keeps looking for another server.
    Reject(FormerPrimary),
}

/// Why the stream cannot continue from the checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RebuildCause {
    #[error("the replication slot does not exist")]
    SlotMissing,
    #[error("the replication slot was invalidated: {0}")]
    SlotInvalidated(String),
    #[error("the slot is at {confirmed_lsn}, ahead of the store at {checkpoint}")]
    Gap { checkpoint: Lsn, confirmed_lsn: Lsn },
    #[error("the store is at {0}, on a history that the source has abandoned")]
    Forked(Lsn),
    #[error(
        "the source has restarted and the slot is at {0}, where this follower did not leave it, so \
         the source may have been restored from a backup"
    )]
    SlotMoved(Lsn),
    #[error("the publication was missing while the source was written")]
    PublicationMissing,
    #[error("the partially applied transaction was replayed with different changes")]
    ReplayMismatch,
    #[error("the source cannot send a value of a changed row: {0}")]
    UnreadableValue(String),
}

impl RebuildCause {
    /// Whether the store may contain commits that the source has lost, rather than only lack some.
    pub fn is_history_diverged(&self) -> bool {
        matches!(self, RebuildCause::Forked(_) | RebuildCause::SlotMoved(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the source is another cluster or database: the store was built from database {:?} of system \
     {}, and the source is database {:?} of system {}",
    stored.database, stored.system_id.0, actual.database, actual.system_id.0
)]
pub struct SourceMismatch {
    pub stored: SourceId,
    pub actual: SourceId,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "it is on timeline {}, and the store has followed timeline {}, so it is a former primary",
    actual.0, stored.0
)]
pub struct FormerPrimary {
    pub stored: TimelineId,
    pub actual: TimelineId,
}

/// The error of [`select_primary`] when two servers accept writes. Each field is an index into its
/// `servers`.
#[derive(Debug, PartialEq, Eq)]
pub struct SplitBrain {
    /// The server with the highest timeline. Following it would discard the store.
    pub newest_index: usize,
    /// A server from which the store could resume.
    pub resumable_index: usize,
}

/// Chooses among servers that are all out of recovery, and returns an index into `servers`.
///
/// Selects the most recently promoted server, unless that would discard a store that can resume
/// from another: a mistaken promotion is indistinguishable from an unfenced former primary.
pub fn select_primary(
    checkpoint: Option<&Checkpoint>,
    servers: &[ServerState],
) -> Result<usize, SplitBrain> {
    let is_resumable =
        |server: &ServerState| decide_resume(checkpoint, server) == ResumeDecision::Resume;
    let get_rank = |server: &ServerState| {
        (
            checkpoint.is_none_or(|it| it.source_id == server.source_id),
            server.history.current.id,
            is_resumable(server),
            checkpoint.and_then(|it| it.postmaster_start_time)
                == Some(server.postmaster_start_time),
        )
    };
    let newest_index = (0..servers.len()).rev().max_by_key(|&index| get_rank(&servers[index]));
    let newest_index = newest_index.unwrap_or_default();
    match servers.iter().position(is_resumable) {
        Some(resumable_index) if !is_resumable(&servers[newest_index]) => {
            Err(SplitBrain { newest_index, resumable_index })
        }
        _ => Ok(newest_index),
    }
}

pub fn decide_resume(checkpoint: Option<&Checkpoint>, server: &ServerState) -> ResumeDecision {
    let Some(checkpoint) = checkpoint else { return ResumeDecision::Begin };
    if checkpoint.source_id != server.source_id {
        let (stored, actual) = (checkpoint.source_id.clone(), server.source_id.clone());
        return ResumeDecision::Stop(SourceMismatch { stored, actual });
    }
    let (stored, actual) = (checkpoint.timeline.id, server.history.current.id);
    if actual < stored {
        return ResumeDecision::Reject(FormerPrimary { stored, actual });
    }
    if checkpoint.is_invalidated {
        return ResumeDecision::Begin;
    }
    if server.has_diverged_from(checkpoint) {
        return ResumeDecision::Rebuild(RebuildCause::Forked(checkpoint.get_end_lsn()));
    }
    match &server.slot {
        SlotState::Missing => ResumeDecision::Rebuild(RebuildCause::SlotMissing),
        SlotState::Invalidated { reason } => {
            ResumeDecision::Rebuild(RebuildCause::SlotInvalidated(reason.clone()))
        }
        &SlotState::Usable { confirmed_lsn } if confirmed_lsn > checkpoint.lsn => {
            ResumeDecision::Rebuild(RebuildCause::Gap { checkpoint: checkpoint.lsn, confirmed_lsn })
        }
        &SlotState::Usable { confirmed_lsn } if server.may_hide_fork(checkpoint, confirmed_lsn) => {
            ResumeDecision::Rebuild(RebuildCause::SlotMoved(confirmed_lsn))
        }
        SlotState::Usable { .. } => ResumeDecision::Resume,
    }
}

/// Drops all stored tables, and commits `checkpoint` as invalidated, so that nothing resumes from
/// it.
pub fn discard_tables(
    storage: &impl Storage,
    checkpoint: Checkpoint,
    mut metadata: Metadata,
) -> storage::Result<()> {
    metadata.edit_schema(|draft| draft.tables.clear());
    storage.commit(
        &Checkpoint { partial_transaction: None, is_invalidated: true, ..checkpoint },
        Some(&metadata),
    )
}
