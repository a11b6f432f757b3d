//! Tracks the read views that are in use, and which of them each table is served from.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use outrigger_index::metadata::Metadata;
use outrigger_index::schema::Index;
use outrigger_index::source_state::TableState;
use outrigger_pg::names::TableName;
use outrigger_pg::position::{Lsn, PgSnapshot, Xid};

use super::table_state::{TableReadState, ViewSelection};
use super::view::{ViewMetadata, ViewSequence};
use super::watermarks::{ProbeSamples, TrackedView};

pub struct FreshnessTracker<V> {
    /// The metadata of the last published view, even after that view may no longer be read.
    pub(super) metadata: Arc<Metadata>,
    pub(super) latest_view: Option<TrackedView<V>>,
    /// The last view that a probe validated for all tables.
    pub(super) validated_view: Option<TrackedView<V>>,
    /// A later view that a probe validated for all tables except the listed ones.
    pub(super) partially_validated_view: Option<(TrackedView<V>, Vec<TableName>)>,
    /// The position of the last validated view whose full catalog fingerprint matched the probe's.
    pub(super) validated_position: Lsn,
    /// Whether the last probe found `synchronous_standby_names` set.
    pub(super) has_synchronous_standbys: bool,
    /// The Postgres snapshot of the last probe on this connection.
    pub(super) probe_snapshot: Option<PgSnapshot>,
    /// The view that probes are trying to validate, and how many of `unseen_xids` it contains. It
    /// is kept until a probe sees all of those, since otherwise a steady flow of commits that are
    /// not yet visible would starve validation.
    pub(super) validation_candidate: Option<(TrackedView<V>, usize)>,
    /// Applied transactions that no probe has seen yet.
    pub(super) unseen_xids: Vec<Xid>,
    pub(super) tables: HashMap<TableName, TableReadState<V>>,
    /// Whether `tables` may lack a table of the latest view.
    pub(super) has_revoked_tables: bool,
    pub(super) samples: ProbeSamples,
    pub(super) sequence: ViewSequence,
    /// The last view whose contents differ from those of the previous view.
    pub(super) last_change_sequence: ViewSequence,
    /// The last view that some table cannot read until a probe validates it.
    pub(super) pending_validation_sequence: ViewSequence,
    pub(super) is_connected: bool,
}

impl<V> Default for FreshnessTracker<V> {
    fn default() -> Self {
        FreshnessTracker {
            metadata: Arc::default(),
            latest_view: None,
            validated_view: None,
            partially_validated_view: None,
            validated_position: Lsn(0),
            has_synchronous_standbys: false,
            probe_snapshot: None,
            validation_candidate: None,
            unseen_xids: Vec::new(),
            tables: HashMap::new(),
            has_revoked_tables: false,
            samples: ProbeSamples::default(),
            sequence: 0,
            last_change_sequence: 0,
            pending_validation_sequence: 0,
            is_connected: false,
        }
    }
}

impl<V: ViewMetadata> FreshnessTracker<V> {
    pub fn set_connected(&mut self, is_connected: bool) {
        // Samples are invalid on the next connection, which may be to another server.
        self.samples = ProbeSamples::default();
        self.validation_candidate = None;
        self.probe_snapshot = None;
        self.is_connected = is_connected;
    }

    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    /// The published transactions that a snapshot on the source might not see yet.
    pub fn get_unseen_xids(&self) -> &[Xid] {
        &self.unseen_xids
    }

    pub fn get_metadata(&self) -> Arc<Metadata> {
        Arc::clone(&self.metadata)
    }

    /// The metadata of each superseded view that is kept for a table that is being rebuilt.
    pub fn list_superseded_metadata(&self) -> Vec<Arc<Metadata>> {
        let metadata_versions =
            self.tables.values().filter_map(|table_state| match &table_state.selection {
                ViewSelection::Superseded(view) => Some(Arc::clone(view.get_metadata())),
                _ => None,
            });
        metadata_versions.collect()
    }

    pub fn get_latest_view(&self) -> Option<&Arc<V>> {
        self.latest_view.as_ref().map(|latest_view| &latest_view.view)
    }

    /// The latest view, unless it has yet to be reconciled with the catalog.
    pub fn get_reconciled_view(&self) -> Option<&Arc<V>> {
        self.get_latest_view().filter(|view| view.is_reconciled())
    }

    /// The view that lookups of `table` read now, and the instant as of which it is fresh.
    pub fn get_served_view(&self, table: &TableName) -> Option<(&Arc<V>, Option<Instant>)> {
        let tracked_view = self.get_tracked_view(self.tables.get(table)?)?;
        Some((
            &tracked_view.view,
            self.samples.get_table_watermarks(tracked_view, table).fresh_as_of,
        ))
    }

    /// Whether lookups read a view in which `index` is backfilled, and whose newest leaf generation
    /// is that of `state`.
    pub fn is_index_served(&self, state: &TableState, index: &Index) -> bool {
        let get_last_id = |state: &TableState| state.generations.last().map(|it| it.id);
        let name = &index.definition.table;
        let Some((view, _)) = self.get_served_view(name) else { return false };
        view.get_metadata().schema.get_table(name).is_some_and(|table| {
            get_last_id(view.get_metadata().get_state(table)) == get_last_id(state)
                && table.find_index(&index.definition).is_some_and(|index| index.is_backfilled)
        })
    }

    pub(super) fn get_tracked_view<'a>(
        &'a self,
        table_state: &'a TableReadState<V>,
    ) -> Option<&'a TrackedView<V>> {
        match &table_state.selection {
            ViewSelection::Latest => self.latest_view.as_ref(),
            ViewSelection::Held(held_view) => Some(held_view),
            ViewSelection::Superseded(_) | ViewSelection::Unavailable => None,
        }
    }
}
