//! Tracks which view the lookups of one table read.

use std::sync::Arc;

use outrigger_index::schema::Table;
use outrigger_pg::names::TableName;

use super::view::{ViewMetadata, ViewSequence};
use super::watermarks::TrackedView;

pub(super) enum ViewSelection<V> {
    Latest,
    Held(TrackedView<V>),
    /// A view from before a rebuild, which is known to be outdated.
    Superseded(Arc<V>),
    Unavailable,
}

pub(super) struct TableReadState<V> {
    pub selection: ViewSelection<V>,
    /// The view that a probe must validate before the latest view may be read.
    unvalidated_sequence: ViewSequence,
    /// Whether the table is fully loaded in the latest view.
    pub is_loaded: bool,
}

impl<V: ViewMetadata> TableReadState<V> {
    pub fn new(unvalidated_sequence: ViewSequence) -> Self {
        TableReadState {
            selection: ViewSelection::Unavailable,
            unvalidated_sequence,
            is_loaded: false,
        }
    }

    /// Handles the changed metadata of `table` in view number `sequence`, which follows
    /// `previous_view`.
    pub fn apply_table_change(
        &mut self,
        table: &Table,
        is_loaded: bool,
        previous_view: Option<&TrackedView<V>>,
        sequence: ViewSequence,
    ) {
        self.is_loaded = is_loaded;
        if !self.is_loaded || table.can_have_unsignaled_ddl() {
            self.hold_view(previous_view, sequence);
        }
        // A new row keyspace means that the table is being rebuilt, rather than gaining a leaf.
        if let ViewSelection::Held(held_view) = &self.selection
            && !self.is_loaded
            && !has_same_row_keyspace(&*held_view.view, table)
        {
            self.supersede_view(previous_view);
        }
    }

    /// Serves table `name` from `validated_view`, or from the latest view if that needs no further
    /// validation.
    pub fn accept_validated_view(
        &mut self,
        name: &TableName,
        validated_view: &TrackedView<V>,
        latest_view: &V,
    ) {
        if matches!(self.selection, ViewSelection::Latest) {
            return;
        }
        let Some(table) = validated_view.view.get_metadata().get_loaded_table(name) else { return };
        let is_validated = self.is_loaded && self.unvalidated_sequence <= validated_view.sequence;
        if is_validated && !table.can_have_unsignaled_ddl() {
            self.selection = ViewSelection::Latest;
        } else if self.is_loaded || has_same_row_keyspace(latest_view, table) {
            self.selection = ViewSelection::Held(validated_view.clone());
        }
    }

    pub fn needs_validation(&self) -> bool {
        self.is_loaded && !matches!(self.selection, ViewSelection::Latest)
    }

    pub fn hold_view(
        &mut self,
        latest_view: Option<&TrackedView<V>>,
        unvalidated_sequence: ViewSequence,
    ) {
        self.unvalidated_sequence = unvalidated_sequence;
        if matches!(self.selection, ViewSelection::Latest) {
            self.selection =
                latest_view.cloned().map_or(ViewSelection::Unavailable, ViewSelection::Held);
        }
    }

    pub fn supersede_view(&mut self, latest_view: Option<&TrackedView<V>>) {
        self.hold_view(latest_view, self.unvalidated_sequence);
        self.is_loaded = false;
        if let ViewSelection::Held(held_view) = &self.selection {
            self.selection = ViewSelection::Superseded(held_view.view.clone());
        }
    }
}

/// Whether `view` has the same stored copy of `table`.
fn has_same_row_keyspace(view: &impl ViewMetadata, table: &Table) -> bool {
    view.get_metadata()
        .schema
        .get_table(&table.name)
        .is_some_and(|stored_table| stored_table.row_keyspace == table.row_keyspace)
}
