//! The report that `status` prints: the follower's status, and information about its process.

use std::net::SocketAddr;

use outrigger_apply::status::{IndexState, State, Status};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StatusReport {
    #[serde(flatten)]
    pub status: Status,
    /// `None` if no follower is running.
    pub process: Option<ProcessInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: u32,
    pub version: String,
    pub uptime_seconds: f64,
    pub listen: SocketAddr,
    pub http: SocketAddr,
    pub max_staleness_seconds: Option<f64>,
}

impl StatusReport {
    /// Returns whether the staleness exceeds `max_staleness`, so that lookups are rejected.
    pub fn is_too_stale(&self) -> bool {
        let max_staleness = self.process.as_ref().and_then(|process| process.max_staleness_seconds);
        self.status
            .staleness_seconds
            .zip(max_staleness)
            .is_some_and(|(staleness, max_staleness)| staleness > max_staleness)
    }

    pub fn count_indexes(&self, state: IndexState) -> usize {
        self.status.indexes.iter().filter(|index| index.state == state).count()
    }

    /// Returns whether the follower is running, connected, within `max_staleness` and not blocked
    /// on any index. Starting and building count as healthy.
    pub fn is_healthy(&self) -> bool {
        !matches!(self.status.state, State::Reconnecting | State::Blocked | State::Stopped)
            && !self.is_too_stale()
            && self.count_indexes(IndexState::Blocked) == 0
    }

    /// Returns whether every index serves lookups.
    pub fn is_ready(&self) -> bool {
        self.is_healthy()
            && self.status.state == State::Following
            && self.status.staleness_seconds.is_some()
            && self.count_indexes(IndexState::Building) == 0
    }
}
