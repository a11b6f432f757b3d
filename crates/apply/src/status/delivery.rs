//! The status of search indexes, and of the lease to deliver them.

use serde::{Deserialize, Serialize};

use outrigger_pg::position::Lsn;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeliveryStatus {
    /// The number of entries in this follower's queue. Several may belong to one row.
    pub queue_depth: u64,
    pub queue_bytes: u64,
    /// The cluster has every change before this position, apart from those in quarantine.
    pub delivered: Option<Lsn>,
    pub quarantined: u64,
    /// Documents and deletes that the cluster has accepted from this process.
    pub sent: u64,
    /// The index that the alias points at.
    pub physical_index: Option<String>,
    /// On a standby: whether its queue has every change after the delivered position.
    pub takeover_ready: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LeaseStatus {
    pub group: String,
    /// Whether this follower is the holder.
    pub held: bool,
    /// The `name` of the follower that holds it.
    pub holder: Option<String>,
    pub epoch: Option<u64>,
    /// Why the lease cannot be read or renewed.
    pub reason: Option<String>,
    pub remedy: Option<String>,
}
