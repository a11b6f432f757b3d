//! Facts about the source's history that delivery needs in addition to the timeline.

use serde::{Deserialize, Serialize};

/// `pg_postmaster_start_time()`, in microseconds since 1970.
///
/// One postmaster writes one history. A restore, or a promotion of another server, changes this
/// value even if it starts no new timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PostmasterStartTime(pub i64);

#[derive(Clone, Copy, Debug, Default)]
pub struct SourceHistory {
    /// The start time of the last server whose history was verified to contain the checkpoint.
    pub postmaster_start_time: Option<PostmasterStartTime>,
    /// How many times this process has found that the source's history diverged from the store's.
    pub divergence_count: u64,
}
