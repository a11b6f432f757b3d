//! The latest observations of all tasks, which only the status reads.

use std::time::Instant;

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::status::{Counters, Positions, SourceStatus, State};
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::position::Lsn;

use crate::error::FollowError;

#[derive(Clone, Default)]
pub struct Health {
    /// The state while there is no session.
    pub state: State,
    /// The error that prevents a session from starting.
    pub last_error: Option<Diagnostic>,
    /// The error or the wait that delays a load.
    pub load_error: Option<Diagnostic>,
    /// Whether `load_error` is about a value that stays unreadable until an operator corrects it.
    pub is_load_blocked: bool,
    /// Why every index is being rebuilt.
    pub rebuild_cause: Option<Diagnostic>,
    pub source: SourceStatus,
    pub positions: Positions,
    pub counters: Counters,
    pub progressed_at: Option<Instant>,
}

impl Health {
    pub fn reset_positions(&mut self, checkpoint: &Checkpoint) {
        self.source.system_id = Some(checkpoint.source_id.system_id.0.to_string());
        self.source.timeline = Some(checkpoint.timeline.id);
        let lsn = Some(checkpoint.lsn);
        self.positions =
            Positions { received: lsn, applied: lsn, durable: lsn, ..Positions::default() };
    }

    pub fn set_received_lsn(&mut self, lsn: Lsn) {
        self.positions.received = self.positions.received.max(Some(lsn));
    }

    pub fn set_applied_lsn(&mut self, lsn: Lsn) {
        if self.positions.applied.replace(lsn) != Some(lsn) {
            self.progressed_at = Some(Instant::now());
        }
    }

    pub fn set_source_flush_lsn(&mut self, flush_lsn: Lsn) {
        self.positions.source = Some(flush_lsn);
        if self.positions.applied >= Some(flush_lsn) {
            self.progressed_at = Some(Instant::now());
        }
    }

    pub fn record_error(&mut self, error: &FollowError) {
        self.state = match error {
            FollowError::RebuildRequired(_) => State::Building,
            _ if error.is_transient() => State::Reconnecting,
            _ => State::Blocked,
        };
        self.last_error = (self.state != State::Building).then(|| error.to_diagnostic());
        self.source.failover_ready = false;
        self.source.failover_reason = None;
    }
}
