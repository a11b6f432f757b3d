//! Derives the freshness watermarks of a view from probe samples.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use outrigger_index::catalog::Fingerprint;
use outrigger_pg::names::TableName;
use outrigger_pg::position::{Lsn, PgSnapshot, SnapshotPosition};

use super::view::{ViewMetadata, ViewSequence};

/// The result of one probe.
#[derive(Clone, Debug)]
pub struct ProbeSample {
    pub started_at: Instant,
    pub ended_at: Instant,
    pub fingerprint: Fingerprint,
    pub flush_lsn: Lsn,
    /// Every commit that was visible to the probe precedes this position. See
    /// [`VisibilityBarrier`].
    pub visible_lsn: Lsn,
    /// The end of the WAL, which may have commits that were not visible yet.
    pub insert_lsn: Lsn,
    pub reported_insert_lsn: Lsn,
    /// Whether `synchronous_standby_names` is set, so that a flushed commit can stay invisible.
    pub has_synchronous_standbys: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Watermarks {
    /// The view contains every commit that was flushed by this instant.
    pub fresh_as_of: Option<Instant>,
    /// The view contains every commit that had returned by this instant, flushed or not.
    pub complete_as_of: Option<Instant>,
    /// The view contains every commit before this insert position.
    pub covered_lsn: Lsn,
    /// The source's insert position as of `complete_as_of`.
    pub reported_insert_lsn: Lsn,
}

impl Watermarks {
    /// Advances the watermarks of a view at `position` that has all the DDL that `sample` saw.
    fn add_sample(&mut self, sample: &ProbeSample, position: Lsn) {
        if position >= sample.flush_lsn.min(sample.visible_lsn) {
            self.fresh_as_of = self.fresh_as_of.max(Some(sample.started_at));
        }
        if position >= sample.visible_lsn {
            self.complete_as_of = self.complete_as_of.max(Some(sample.started_at));
            self.reported_insert_lsn = self.reported_insert_lsn.max(sample.reported_insert_lsn);
        }
        if position >= sample.insert_lsn {
            self.covered_lsn = self.covered_lsn.max(sample.reported_insert_lsn);
        }
    }
}

pub(super) struct TrackedView<V> {
    pub view: Arc<V>,
    pub sequence: ViewSequence,
    pub watermarks: Watermarks,
}

impl<V> Clone for TrackedView<V> {
    fn clone(&self) -> Self {
        TrackedView { view: Arc::clone(&self.view), ..*self }
    }
}

/// The samples that the latest view has not reached yet, oldest first.
#[derive(Default)]
pub(super) struct ProbeSamples(VecDeque<ProbeSample>);

impl ProbeSamples {
    const MAX_SAMPLES: usize = 256;

    pub fn push(&mut self, sample: ProbeSample) {
        if self.0.len() == Self::MAX_SAMPLES {
            // Dropping every second sample keeps the rest spread over a lag of any length.
            let mut should_keep = false;
            self.0.retain(|_| {
                should_keep = !should_keep;
                should_keep
            });
        }
        self.0.push_back(sample);
    }

    /// Adds the samples that apply to all of the view's tables: those that match its fingerprint,
    /// and those that ended before its catalog snapshot was read.
    pub fn update_watermarks<V: ViewMetadata>(&self, tracked_view: &mut TrackedView<V>) {
        let Some(version) = tracked_view.view.get_catalog_version().filter(|it| it.is_complete)
        else {
            return;
        };
        for sample in &self.0 {
            if sample.fingerprint.catalog == version.fingerprint.catalog
                || sample.ended_at <= version.read_at
            {
                tracked_view.watermarks.add_sample(sample, tracked_view.view.get_position());
            }
        }
    }

    /// The watermarks of `tracked_view` for `table`. They include the samples whose fingerprint
    /// differs from the view's only by DDL on other tables.
    pub fn get_table_watermarks<V: ViewMetadata>(
        &self,
        tracked_view: &TrackedView<V>,
        table: &TableName,
    ) -> Watermarks {
        let mut watermarks = tracked_view.watermarks;
        let Some(version) = tracked_view.view.get_catalog_version() else { return watermarks };
        for sample in &self.0 {
            if sample.fingerprint.session == version.fingerprint.session
                && sample.fingerprint.has_same_table(&version.fingerprint, table)
            {
                watermarks.add_sample(sample, tracked_view.view.get_position());
            }
        }
        watermarks
    }

    pub fn remove_reached<V>(&mut self, latest_view: &TrackedView<V>) {
        self.0.retain(|sample| Some(sample.started_at) > latest_view.watermarks.complete_as_of);
    }
}

/// Computes the position that the stream must reach to contain every commit that a snapshot saw.
///
/// The insert position always suffices, but it can be in WAL that no process is going to flush. If
/// no transaction has ended since an earlier snapshot, that snapshot's position suffices too.
#[derive(Debug, Default)]
pub struct VisibilityBarrier {
    last_snapshot: Option<(PgSnapshot, Lsn)>,
}

impl VisibilityBarrier {
    pub fn compute_position(&mut self, snapshot_position: &SnapshotPosition) -> Lsn {
        match &self.last_snapshot {
            Some((last_snapshot, position)) if *last_snapshot == snapshot_position.snapshot => {
                snapshot_position.insert_lsn.min(*position)
            }
            _ => {
                self.last_snapshot =
                    Some((snapshot_position.snapshot.clone(), snapshot_position.insert_lsn));
                snapshot_position.insert_lsn
            }
        }
    }
}
