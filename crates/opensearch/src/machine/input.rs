//! What the machine knows of its environment.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::source_history::SourceHistory;
use outrigger_index::ids::KeyspaceId;
use outrigger_pg::position::Lsn;
use outrigger_query::SearchOptions;

use crate::progress::{Owner, Progress};
use crate::storage::{TableView, ViewInfo};

#[derive(Clone)]
pub struct Config {
    pub index_name: String,
    pub worker_count: usize,
    pub max_queue_bytes: u64,
    /// In a lease group: the time within which a ready standby takes the lease from a holder that
    /// is not ready.
    pub handover_timeout: Option<Duration>,
}

/// The state of the index's definition.
#[derive(Clone)]
pub enum Declaration {
    /// The schema has not been reconciled with the catalog yet.
    Unknown,
    Active(Arc<IndexSpec>),
    /// The index is declared, but has no queue.
    Blocked,
    Dropped,
}

pub struct IndexSpec {
    pub definition_text: String,
    pub queue: KeyspaceId,
    pub options: Arc<SearchOptions>,
}

/// One period during which this follower holds the lease.
#[derive(Clone, Copy, Debug)]
pub struct LeaseTerm {
    pub epoch: u64,
    /// The source's position when the term began. No earlier holder has sent a later change.
    pub start_lsn: Lsn,
    /// Unless the lease is renewed, another follower may take it from this time on.
    pub expires_at: Option<Instant>,
}

pub struct Input {
    pub now: Instant,
    /// The time since 1970, to compare with that of queue entries.
    pub unix_time: Duration,
    pub declaration: Declaration,
    pub owner: Arc<Owner>,
    /// The position of the store's current checkpoint.
    pub checkpoint_lsn: Lsn,
    /// Whether the follower streams, which shows that the source's history contains the store.
    pub is_connected: bool,
    /// Read atomically with the views, so its postmaster's history contains them.
    pub source_history: SourceHistory,
    /// The newest view. It may contain changes on top of DDL that has not been seen.
    pub latest_view: Option<Arc<dyn TableView>>,
    /// The newest view whose schema is reconciled with the catalog. Its table may be loading.
    pub reconciled_view: Option<Arc<dyn TableView>>,
    /// The view that lookups read.
    pub served_view: Option<Arc<dyn TableView>>,
    /// `None` on a standby.
    pub term: Option<LeaseTerm>,
    /// Whether the lease has been read, so that `shared_progress` is meaningful.
    pub is_lease_known: bool,
    /// The index's progress in the lease.
    pub shared_progress: Option<Progress>,
    /// This index's share of the memory for delivery.
    pub memory_bytes: usize,
    /// The size at which a bulk request is sent.
    pub request_bytes: usize,
    /// Whether `verify` needs the queue's entries to stay.
    pub is_trim_paused: bool,
    pub is_stopping: bool,
}

impl LeaseTerm {
    /// The term of a follower with no lease group.
    pub const WITHOUT_LEASE: LeaseTerm =
        LeaseTerm { epoch: 0, start_lsn: Lsn(0), expires_at: None };

    pub fn is_valid_at(&self, now: Instant) -> bool {
        self.expires_at.is_none_or(|expires_at| now < expires_at)
    }

    /// A failover of the source can undo an epoch, which then begins again at another position.
    pub fn is_same_term(&self, other: &LeaseTerm) -> bool {
        (self.epoch, self.start_lsn) == (other.epoch, other.start_lsn)
    }
}

impl Input {
    /// Whether `progress` is from the same history as `view`, so that their positions compare.
    pub fn has_same_history(&self, view: &ViewInfo, progress: &Progress) -> bool {
        progress.timeline == view.timeline
            && !progress.is_from_other_postmaster(self.source_history.postmaster_start_time)
    }

    /// The version for a document that is current in `view`, and was last changed at `position`.
    ///
    /// It is at least the term's `start_lsn`. An earlier holder may have had the same document
    /// rejected at a later position than `position`, because followers end their batches at
    /// different commits. The delete that followed that rejection must not outrank this version.
    pub fn get_document_version(&self, view: &ViewInfo, position: Lsn) -> Lsn {
        position.max(self.term.map_or(Lsn(0), |term| term.start_lsn).min(view.position))
    }
}
