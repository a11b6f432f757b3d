//! Decides whether a follower's queue may continue the live index.

use outrigger_apply::source_history::PostmasterStartTime;
use outrigger_pg::position::{Lsn, Timeline};

use crate::delivery_state::DeliveryState;
use crate::progress::{IndexMeta, Owner, Progress};

pub const QUEUE_GAP_CAUSE: &str = "the queue does not continue the index on the cluster";

/// The state of this follower, once it has every change that an earlier holder can have sent.
pub struct FollowerState<'a> {
    pub owner: &'a Owner,
    pub delivery_state: &'a DeliveryState,
    pub timeline: Timeline,
    pub postmaster_start_time: Option<PostmasterStartTime>,
    pub position: Lsn,
    pub catalog_digest: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum ResumeDecision {
    /// This follower was the index's last writer, and its queue has had no gap since.
    Continue,
    /// The queue continues the index from another follower's progress.
    TakeOver(Progress),
    Reindex(&'static str),
}

/// `meta` and `index_uuid` are those of the live index. `shared_progress` is from the lease.
pub fn decide_resume(
    meta: &IndexMeta,
    index_uuid: &str,
    shared_progress: Option<&Progress>,
    follower: &FollowerState<'_>,
) -> ResumeDecision {
    use ResumeDecision::Reindex;
    let (recorded, build) = (&meta.progress, follower.delivery_state.build.as_ref());
    if recorded.is_retired() {
        return Reindex("the index on the cluster is closed, or was being replaced");
    }
    // A snapshot reads the documents before `_meta`, so positions do not reveal every restore.
    let known_progress = [Some(recorded), shared_progress, build.map(|build| &build.progress)];
    if known_progress.into_iter().flatten().any(|progress| {
        progress.physical_index == recorded.physical_index
            && progress.index_uuid.as_ref().is_some_and(|uuid| uuid != index_uuid)
    }) {
        return Reindex("the index on the cluster was restored from a snapshot");
    }
    let may_have_forked = recorded.is_from_other_postmaster(follower.postmaster_start_time);
    if let Some(build) = build.filter(|build| recorded.has_same_writer(&build.progress)) {
        // For example, the data directory was restored together with the source.
        let is_state_older = recorded.delivered_lsn > build.recorded_lsn
            || recorded.postmaster_start_time != build.progress.postmaster_start_time;
        return if recorded.delivered_lsn < build.recorded_lsn {
            Reindex("the cluster has reverted to an earlier state")
        } else if is_state_older && may_have_forked {
            Reindex("the cluster may have changes that the source and the store have lost")
        } else {
            ResumeDecision::Continue
        };
    }
    if !follower.owner.is_lease_peer_of(&meta.owner) {
        return Reindex(QUEUE_GAP_CAUSE);
    }
    let is_newer = |progress: &&Progress| {
        recorded.has_same_writer(progress)
            && progress.timeline == recorded.timeline
            && progress.delivered_lsn >= recorded.delivered_lsn
    };
    let progress = shared_progress.filter(is_newer).unwrap_or(recorded);
    if may_have_forked
        || progress.timeline != follower.timeline
        || progress.delivered_lsn > follower.position
    {
        Reindex("the last holder may have delivered what the source has lost")
    } else if progress.catalog_digest != follower.catalog_digest {
        Reindex("the last holder had another definition or schema")
    } else if !follower.delivery_state.is_complete_since(progress.delivered_lsn) {
        Reindex("the queue starts after the position that the last holder delivered")
    } else if progress.quarantined_count > progress.rejected_ids.len() as u64 {
        Reindex("the last holder had too many quarantined documents to list in the lease")
    } else {
        ResumeDecision::TakeOver(progress.clone())
    }
}

#[cfg(test)]
mod golden_tests;
#[cfg(test)]
mod tests;
