//! The form in which DDL edits the metadata: each table together with its state, grouped by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use outrigger_pg::Oid;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Lsn;

use crate::catalog::{Leaf, SessionDefaults};
use crate::definition::IndexDefinition;
use crate::ids::{GenerationId, IdAllocator, TableId};
use crate::schema::{DeclaredIndex, Table};
use crate::source_state::{BuildHistory, LeafGeneration, LoadState, TableState};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MetadataDraft {
    pub id_allocator: IdAllocator,
    pub defaults: Arc<SessionDefaults>,
    pub declared_indexes: Vec<DeclaredIndex>,
    pub build_histories: BTreeMap<Arc<str>, BuildHistory>,
    /// For each name: the table that lookups read, and then its shadow table, if it has one.
    pub tables: BTreeMap<TableName, Vec<TableDraft>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableDraft {
    pub table: Table,
    pub state: TableState,
}

impl MetadataDraft {
    pub fn add_table(&mut self, table: Table, state: TableState) {
        self.tables.entry(table.name.clone()).or_default().push(TableDraft { table, state });
    }

    pub fn iter_tables_mut(&mut self) -> impl Iterator<Item = &mut TableDraft> {
        self.tables.values_mut().flatten()
    }

    pub fn get_table_mut(&mut self, id: TableId) -> Option<&mut TableDraft> {
        self.iter_tables_mut().find(|draft| draft.table.id == id)
    }

    /// Replaces each generation of `relations` that began at or before `lsn` with an empty one.
    pub fn truncate_relations(&mut self, relations: &[Oid], lsn: Lsn) {
        for draft in self.tables.values_mut().flatten() {
            let truncated_generations = draft.state.generations.iter().filter(|generation| {
                relations.contains(&generation.leaf.oid) && generation.start_lsn <= lsn
            });
            let (ids, leaves): (Vec<_>, Vec<_>) = truncated_generations
                .map(|generation| (generation.id, generation.leaf.clone()))
                .unzip();
            draft.drop_generations(&ids, &mut self.id_allocator);
            for leaf in leaves {
                draft.add_generation(leaf, LoadState::Done { end: 0 }, lsn, &mut self.id_allocator);
            }
        }
    }

    /// Adds the definitions whose names are new. This precedes the first read of the catalog, so
    /// that a lookup is refused as not ready, and not as unsupported.
    pub fn declare_indexes<'a>(
        &mut self,
        definitions: impl IntoIterator<Item = &'a IndexDefinition>,
    ) {
        for definition in definitions {
            if !self.build_histories.contains_key(definition.name.as_str()) {
                self.build_histories.insert(definition.name.as_str().into(), Default::default());
                let definition = definition.clone();
                self.declared_indexes.push(DeclaredIndex { definition, blocking_diagnostic: None });
            }
        }
    }

    /// Removes each table and index whose replacement has finished building, and each table that
    /// has a dropped row key column. Then updates the build history of each declared index.
    pub fn promote_builds(&mut self) {
        self.tables.retain(|_, copies| {
            copies.retain(TableDraft::has_row_key);
            copies.drain(..copies.iter().rposition(|copy| copy.state.is_loaded()).unwrap_or(0));
            copies.iter_mut().for_each(TableDraft::promote_builds);
            !copies.is_empty()
        });
        let previous_histories = std::mem::take(&mut self.build_histories);
        for DeclaredIndex { definition, .. } in &self.declared_indexes {
            let name = definition.name.as_str();
            let active_table = self.tables.get(&definition.table).map(|copies| &copies[0]);
            let history = update_build_history(
                previous_histories.get(name).copied().unwrap_or_default(),
                definition,
                active_table.map(|draft| (&draft.table, &draft.state)),
            );
            self.build_histories.insert(name.into(), history);
        }
    }
}

/// Counts a build of `definition` that has just finished in `active_table`.
pub(crate) fn update_build_history(
    history: BuildHistory,
    definition: &IndexDefinition,
    active_table: Option<(&Table, &TableState)>,
) -> BuildHistory {
    let is_built = active_table.is_some_and(|(table, state)| {
        table.find_index(definition).is_some_and(|index| index.is_backfilled)
            // Loading an added leaf does not count as a new build.
            && (history.is_built || state.is_loaded())
    });
    let build_count = history.build_count + u32::from(is_built && !history.is_built);
    BuildHistory { build_count, is_built }
}

impl TableDraft {
    fn has_row_key(&self) -> bool {
        self.table.row_key.iter().all(|&column| !self.table.columns[column].is_dropped)
    }

    fn promote_builds(&mut self) {
        let TableDraft { table: Table { indexes, .. }, state } = self;
        if state.is_loaded() {
            state.dirty_row_keyspace = None;
        }
        for list_index in (0..indexes.len()).rev() {
            let name = &indexes[list_index].definition.name;
            let mut later_indexes = indexes[list_index + 1..].iter();
            if later_indexes.any(|index| index.is_backfilled && index.definition.name == *name) {
                indexes.remove(list_index);
            }
        }
        state.backfill_cursors.retain(|&keyspace, _| {
            indexes.iter().any(|index| index.keyspace == keyspace && !index.is_backfilled)
        });
    }

    pub fn add_generation(
        &mut self,
        leaf: Leaf,
        load_state: LoadState,
        start_lsn: Lsn,
        id_allocator: &mut IdAllocator,
    ) {
        if !load_state.is_done() {
            self.state.dirty_row_keyspace.get_or_insert_with(|| id_allocator.allocate_keyspace());
        }
        self.state.generations.push(Arc::new(LeafGeneration {
            id: id_allocator.allocate_generation(),
            leaf,
            load_state,
            start_lsn,
            has_wide_replica_identity: false,
        }));
    }

    /// Removes generations, whose rows and index entries are then invisible until they are purged.
    /// `dropped_ids` is sorted.
    pub fn drop_generations(
        &mut self,
        dropped_ids: &[GenerationId],
        id_allocator: &mut IdAllocator,
    ) {
        if dropped_ids.is_empty() {
            return;
        }
        let TableDraft { table, state } = self;
        state.generations.retain(|generation| dropped_ids.binary_search(&generation.id).is_err());
        if state.generations.is_empty() {
            // Dropping whole keyspaces is far cheaper than a purge.
            table.row_keyspace = id_allocator.allocate_keyspace();
            (state.dirty_row_keyspace, state.purge_cursor) = (None, None);
            for index in &mut table.indexes {
                (index.keyspace, index.is_backfilled) = (id_allocator.allocate_keyspace(), true);
            }
        } else {
            state.purge_cursor = Some(Vec::new());
            // A queue has no entries for the dropped rows, so its search index must be reindexed.
            for index in table.indexes.iter_mut().filter(|it| it.bound_index.kind.has_queue()) {
                index.keyspace = id_allocator.allocate_keyspace();
            }
        }
    }
}
