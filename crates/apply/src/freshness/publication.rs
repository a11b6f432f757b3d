//! Adds the writer's read views to the tracker, and supersedes or revokes them.

use std::sync::Arc;

use outrigger_index::metadata::Metadata;
use outrigger_pg::names::TableName;

use super::table_state::TableReadState;
use super::tracker::FreshnessTracker;
use super::view::{ViewChanges, ViewMetadata};
use super::watermarks::TrackedView;

impl<V: ViewMetadata> FreshnessTracker<V> {
    pub fn publish_view(&mut self, view: Arc<V>, changes: ViewChanges) {
        self.sequence += 1;
        let previous_view = self.latest_view.take();
        let is_metadata_changed = previous_view.as_ref().is_none_or(|previous_view| {
            !Arc::ptr_eq(previous_view.view.get_metadata(), view.get_metadata())
                || !has_same_catalog_version(&*previous_view.view, &*view)
        });
        if is_metadata_changed || !changes.xids.is_empty() {
            self.last_change_sequence = self.sequence;
        }
        self.hold_tables(&changes, previous_view.as_ref());
        if is_metadata_changed {
            let updated_tables = previous_view
                .as_ref()
                .filter(|_| !self.has_revoked_tables)
                .and_then(|previous_view| {
                    let previous_view = &previous_view.view;
                    let updated_tables =
                        view.get_metadata().list_updated_tables(previous_view.get_metadata());
                    updated_tables.filter(|_| has_same_catalog_version(&**previous_view, &*view))
                });
            self.metadata = Arc::clone(view.get_metadata());
            match updated_tables {
                Some(tables) => tables
                    .iter()
                    .for_each(|table| self.track_table(&table.name, previous_view.as_ref())),
                None => self.track_all_tables(&view, previous_view.as_ref()),
            }
        }
        self.unseen_xids.extend(changes.xids);
        let watermarks =
            previous_view.map(|previous_view| previous_view.watermarks).unwrap_or_default();
        let mut latest_view = TrackedView { view, sequence: self.sequence, watermarks };
        self.samples.update_watermarks(&mut latest_view);
        self.latest_view = Some(latest_view);
    }

    fn track_all_tables(&mut self, view: &V, previous_view: Option<&TrackedView<V>>) {
        self.has_revoked_tables = false;
        let schema = &view.get_metadata().schema;
        schema.tables.iter().for_each(|table| self.track_table(&table.name, previous_view));
        // Until the catalog is read again, a table that is missing may be about to be rebuilt.
        self.tables.retain(|name, table_state| {
            let is_missing = schema.get_table(name).is_none();
            if is_missing {
                table_state.supersede_view(previous_view);
            }
            !(is_missing && view.is_reconciled())
        });
    }

    /// Updates the read state of table `name`, whose schema or load state may have changed in the
    /// view that is being published.
    fn track_table(&mut self, name: &TableName, previous_view: Option<&TrackedView<V>>) {
        let Some(table) = self.metadata.schema.get_table(name) else { return };
        let table_state =
            self.tables.entry(name.clone()).or_insert_with(|| TableReadState::new(self.sequence));
        table_state.apply_table_change(
            table,
            self.metadata.is_loaded(table),
            previous_view,
            self.sequence,
        );
        if table_state.needs_validation() {
            self.pending_validation_sequence = self.sequence;
        }
    }

    /// Sets the metadata without publishing a view, for a store that may not be read yet.
    pub fn set_metadata(&mut self, metadata: Arc<Metadata>) {
        self.metadata = metadata;
    }

    /// Publishes the view that a stopped follower left in the store. Its age is unknown.
    pub fn restore_view(&mut self, view: Arc<V>) {
        self.validated_position = view.get_position();
        self.publish_view(view, ViewChanges::default());
        if let Some(latest_view) = self.latest_view.clone() {
            self.accept_validated_view(latest_view, Vec::new());
        }
    }

    /// Marks all views as permanently outdated, after a gap in the stream.
    pub fn supersede_views(&mut self) {
        for table_state in self.tables.values_mut() {
            table_state.supersede_view(self.latest_view.as_ref());
        }
        self.latest_view = None;
        self.clear_validated_views();
        self.unseen_xids.clear();
    }

    /// Stops serving the tables for which `is_revoked` is true from all existing views, which may
    /// contain commits that the source has lost.
    pub fn revoke_tables(&mut self, is_revoked: impl Fn(&TableName) -> bool) {
        self.tables.retain(|name, _| !is_revoked(name));
        self.has_revoked_tables = true;
        self.clear_validated_views();
    }
}

fn has_same_catalog_version(left: &impl ViewMetadata, right: &impl ViewMetadata) -> bool {
    left.get_catalog_version().map(Arc::as_ptr) == right.get_catalog_version().map(Arc::as_ptr)
}
