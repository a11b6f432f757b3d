//! Estimates the remaining time of each build from its average speed.

use std::collections::HashMap;
use std::time::Instant;

use outrigger_index::ids::KeyspaceId;

/// By the keyspace of the index: when its build was first observed, and its progress at that time.
#[derive(Default)]
pub struct BuildEstimates(HashMap<KeyspaceId, (Instant, f64)>);

impl BuildEstimates {
    pub fn estimate_remaining_seconds(&mut self, build: KeyspaceId, progress: f64) -> Option<f64> {
        let (first_seen_at, initial_progress) =
            *self.0.entry(build).or_insert((Instant::now(), progress));
        (progress > initial_progress).then(|| {
            first_seen_at.elapsed().as_secs_f64() * (1.0 - progress) / (progress - initial_progress)
        })
    }
}
