//! The status of a follower: the one record behind `outrigger status`, its JSON and the metrics.

use std::fmt;

use outrigger_pg::position::{Lsn, TimelineId};
use serde::{Deserialize, Serialize};

mod delivery;

pub use delivery::{DeliveryStatus, LeaseStatus};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    /// The maximum age of an answer from the stalest table. `None` until a view is known to be
    /// fresh.
    pub staleness_seconds: Option<f64>,
    /// WAL that the source has flushed and the follower has not applied.
    pub lag_bytes: Option<u64>,
    /// The time since the applied position last advanced, or was found to equal the source's.
    pub progress_age_seconds: Option<f64>,
    pub source: SourceStatus,
    pub positions: Positions,
    pub counters: Counters,
    pub indexes: Vec<IndexStatus>,
    /// Set only in a lease group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    #[default]
    Starting,
    Building,
    CatchingUp,
    Following,
    Reconnecting,
    Blocked,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceStatus {
    /// A string, because JSON readers round numbers of this size.
    pub system_id: Option<String>,
    pub timeline: Option<TimelineId>,
    pub slot: String,
    pub retained_wal_bytes: Option<u64>,
    /// How much more WAL may be written before the slot is invalidated. `None` when unlimited.
    pub wal_headroom_bytes: Option<u64>,
    /// Whether a failover now would need no rebuild.
    pub failover_ready: bool,
    /// Why a failover now would need a rebuild.
    pub failover_reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Positions {
    pub source: Option<Lsn>,
    pub received: Option<Lsn>,
    pub applied: Option<Lsn>,
    pub durable: Option<Lsn>,
    pub acknowledged: Option<Lsn>,
}

/// Totals since the process started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub changes: u64,
    pub batches: u64,
    pub loaded_rows: u64,
    pub reconnects: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IndexStatus {
    pub name: String,
    pub table: String,
    pub state: IndexState,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    pub builds: u32,
    /// While building: the completed fraction, from 0 to 1.
    pub progress: Option<f64>,
    pub seconds_left: Option<f64>,
    pub bytes: u64,
    /// Set only for a search index.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexState {
    Building,
    Ready,
    Blocked,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            State::Starting => "starting",
            State::Building => "building",
            State::CatchingUp => "catching up",
            State::Following => "following",
            State::Reconnecting => "reconnecting",
            State::Blocked => "blocked",
            State::Stopped => "stopped",
        })
    }
}

impl fmt::Display for IndexState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            IndexState::Building => "building",
            IndexState::Ready => "ready",
            IndexState::Blocked => "blocked",
        })
    }
}
