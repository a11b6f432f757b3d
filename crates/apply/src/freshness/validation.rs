//! Holds a table at an earlier view until a probe has validated a later one.
//!
//! A probe *validates* a view for a table if it began after the view was published, sees the view's
//! transactions, and matches the view's fingerprint of that table. A table is read from the latest
//! view without waiting for validation, except:
//!
//! - after a Relation message for it, which precedes the first row after most DDL;
//! - after a transaction that may have run DDL, since its rows can precede that DDL;
//! - while it is being loaded, or if its DDL can come with no Relation message;
//! - while the source has synchronous standbys, since a commit is streamed when it is flushed and
//!   becomes visible only when they have confirmed it.

use outrigger_pg::names::TableName;
use outrigger_pg::position::{Lsn, PgSnapshot, Xid};

use super::watermarks::TrackedView;
use super::{FreshnessTracker, ProbeSample, ViewChanges, ViewMetadata};

impl<V: ViewMetadata> FreshnessTracker<V> {
    /// Whether a view that differs from the latest by `changes` needs a probe before it may be
    /// read.
    pub fn needs_validation(&self, changes: &ViewChanges) -> bool {
        changes.has_unsignaled_ddl_rows
            || !changes.unvalidated_tables.is_empty()
            || self.must_hold_all_tables(changes)
    }

    /// The transactions, published or in `changes`, that may be waiting for a synchronous standby.
    pub fn get_invisible_xids(&self, changes: &ViewChanges) -> Vec<Xid> {
        let snapshot = self.probe_snapshot.as_ref();
        if snapshot.is_some() && !self.has_synchronous_standbys {
            return Vec::new();
        }
        let xids = self.unseen_xids.iter().chain(&changes.xids).copied();
        xids.filter(|&xid| snapshot.is_none_or(|snapshot| !snapshot.is_visible(xid))).collect()
    }

    fn must_hold_all_tables(&self, changes: &ViewChanges) -> bool {
        changes.may_have_ddl || (self.has_synchronous_standbys && !changes.xids.is_empty())
    }

    /// Holds each table for which `changes` requires validation at `previous_view`, which precedes
    /// the view that is being published.
    pub(super) fn hold_tables(
        &mut self,
        changes: &ViewChanges,
        previous_view: Option<&TrackedView<V>>,
    ) {
        if self.needs_validation(changes) {
            self.pending_validation_sequence = self.sequence;
        }
        if self.must_hold_all_tables(changes) {
            self.tables
                .values_mut()
                .for_each(|table_state| table_state.hold_view(previous_view, self.sequence));
        }
        for name in &changes.unvalidated_tables {
            if let Some(table_state) = self.tables.get_mut(name) {
                table_state.hold_view(previous_view, self.sequence);
            }
        }
    }

    /// Selects the view to validate. Call this before each probe is sent.
    pub fn begin_probe(&mut self) {
        if self.validation_candidate.is_none() {
            self.validation_candidate =
                self.latest_view.clone().map(|latest_view| (latest_view, self.unseen_xids.len()));
        }
    }

    /// Returns whether the probe validated a view for all tables.
    pub fn end_probe(&mut self, sample: ProbeSample, snapshot: &PgSnapshot) -> bool {
        let fingerprint = sample.fingerprint.clone();
        let had_synchronous_standbys =
            std::mem::replace(&mut self.has_synchronous_standbys, sample.has_synchronous_standbys);
        self.samples.push(sample);
        self.probe_snapshot = Some(snapshot.clone());
        let candidate = self.validation_candidate.take().map(|(mut candidate, xid_count)| {
            self.samples.update_watermarks(&mut candidate);
            let xids = self.unseen_xids[..xid_count].iter();
            (candidate, xids.filter(|&&xid| !snapshot.is_visible(xid)).count())
        });
        self.unseen_xids.retain(|&xid| !snapshot.is_visible(xid));
        if let Some(latest_view) = &mut self.latest_view {
            self.samples.update_watermarks(latest_view);
            self.samples.remove_reached(latest_view);
        }
        let mut is_validated = false;
        if let Some((candidate, invisible_count)) = candidate
            && let Some(version) = candidate.view.get_catalog_version().cloned()
        {
            if invisible_count > 0 {
                self.validation_candidate = Some((candidate, invisible_count));
            } else {
                if version.is_complete && version.fingerprint.catalog == fingerprint.catalog {
                    self.validated_position = candidate.view.get_position();
                }
                let tables =
                    candidate.view.get_metadata().schema.tables.iter().map(|table| &table.name);
                let changed_tables = tables
                    .filter(|table| !version.fingerprint.has_same_table(&fingerprint, table))
                    .cloned();
                let changed_tables = Vec::from_iter(changed_tables);
                is_validated = changed_tables.is_empty() && version.is_complete;
                self.accept_validated_view(candidate, changed_tables);
            }
        }
        if self.has_synchronous_standbys
            && !had_synchronous_standbys
            && !self.unseen_xids.is_empty()
        {
            self.return_to_validated_view();
        }
        is_validated
    }

    /// Serves `validated_view` for all of its tables except `changed_tables`, which is sorted.
    pub(super) fn accept_validated_view(
        &mut self,
        validated_view: TrackedView<V>,
        changed_tables: Vec<TableName>,
    ) {
        let Some(latest_view) = &self.latest_view else { return };
        for (name, table_state) in &mut self.tables {
            if changed_tables.binary_search(name).is_err() {
                table_state.accept_validated_view(name, &validated_view, &latest_view.view);
            }
        }
        // Only the view of a stopped follower has no catalog version.
        let is_complete = validated_view.view.get_catalog_version().is_none_or(|it| it.is_complete);
        if is_complete && changed_tables.is_empty() {
            (self.validated_view, self.partially_validated_view) = (Some(validated_view), None);
        } else {
            self.partially_validated_view = Some((validated_view, changed_tables));
        }
    }

    /// Holds every table at the last validated view. Synchronous standbys have been configured
    /// since the last probe, so the latest view may have a commit that waits for them.
    fn return_to_validated_view(&mut self) {
        for (name, table_state) in &mut self.tables {
            let validated_view = self.validated_view.as_ref().filter(|validated_view| {
                validated_view.view.get_metadata().get_loaded_table(name).is_some()
            });
            table_state.hold_view(validated_view, self.sequence);
        }
        self.pending_validation_sequence = self.sequence;
    }

    pub(super) fn clear_validated_views(&mut self) {
        (self.validated_view, self.partially_validated_view, self.validation_candidate) =
            (None, None, None);
        self.validated_position = Lsn(0);
    }

    /// Whether some table is waiting for a probe to validate its latest rows.
    pub fn has_pending_validation(&self) -> bool {
        self.pending_validation_sequence
            > self.validated_view.as_ref().map_or(0, |validated_view| validated_view.sequence)
    }
}
