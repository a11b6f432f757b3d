//! The schema, the source state and the session defaults, which describe the store's keys as of one
//! commit.
//!
//! They are written in the same atomic write as the keys. A keyspace that they do not name is
//! empty.
//!
//! There are two ways to change them. [`Metadata::edit_schema`] is for DDL, and takes time in
//! proportion to the whole schema. [`Metadata::update_table_state`] is for the progress of a build,
//! copies only the leaf that it changes, and keeps the schema's version.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use outrigger_pg::names::TableName;

use crate::catalog::SessionDefaults;
use crate::draft::{MetadataDraft, TableDraft, update_build_history};
use crate::ids::{GenerationId, KeyspaceId};
use crate::schema::{Schema, SchemaVersion, Table};
use crate::source_state::{LeafGeneration, SourceState, TableState};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub schema: Arc<Schema>,
    pub source_state: SourceState,
    pub defaults: Arc<SessionDefaults>,
    /// For each generation, the index of its table in `schema.tables`.
    table_indexes: Arc<HashMap<GenerationId, usize>>,
}

impl From<MetadataDraft> for Metadata {
    fn from(mut draft: MetadataDraft) -> Self {
        draft.promote_builds();
        let MetadataDraft { id_allocator, defaults, declared_indexes, build_histories, tables } =
            draft;
        let version = SchemaVersion::allocate();
        let mut schema = Schema { version, id_allocator, declared_indexes, tables: Vec::new() };
        let mut source_state =
            SourceState { build_histories: Arc::new(build_histories), ..SourceState::default() };
        let mut table_indexes = HashMap::new();
        for (table_index, TableDraft { table, state }) in tables.into_values().flatten().enumerate()
        {
            table_indexes.extend(state.generations.iter().map(|it| (it.id, table_index)));
            source_state.tables.insert(table.id, Arc::new(state));
            schema.tables.push(table);
        }
        let (schema, table_indexes) = (Arc::new(schema), Arc::new(table_indexes));
        Metadata { schema, source_state, defaults, table_indexes }
    }
}

impl Metadata {
    pub fn to_draft(&self) -> MetadataDraft {
        let mut draft = MetadataDraft {
            id_allocator: self.schema.id_allocator.clone(),
            defaults: Arc::clone(&self.defaults),
            declared_indexes: self.schema.declared_indexes.clone(),
            build_histories: (*self.source_state.build_histories).clone(),
            tables: Default::default(),
        };
        self.iter_tables().for_each(|(table, state)| draft.add_table(table.clone(), state.clone()));
        draft
    }

    /// Applies `edit`, and promotes finished builds. The version changes if anything else does.
    pub fn edit_schema<T>(&mut self, edit: impl FnOnce(&mut MetadataDraft) -> T) -> T {
        let mut draft = self.to_draft();
        let result = edit(&mut draft);
        if draft != self.to_draft() {
            *self = draft.into();
        }
        result
    }

    /// Applies `update` to the state of `schema.tables[table_index]`. `update` must not add or
    /// remove generations.
    pub fn update_table_state(&mut self, table_index: usize, update: impl FnOnce(&mut TableState)) {
        let table = &self.schema.tables[table_index];
        let SourceState { tables: states, build_histories } = &mut self.source_state;
        let Some(state) = states.get_mut(&table.id).map(Arc::make_mut) else { return };
        update(state);
        if state.dirty_row_keyspace.is_none() || !state.is_loaded() {
            return;
        }
        state.dirty_row_keyspace = None;
        let is_shadow_table = self.schema.find_table_index(&table.name) != Some(table_index);
        if is_shadow_table {
            *self = self.to_draft().into();
            return;
        }
        for definition in self.schema.iter_definitions().filter(|it| it.table == table.name) {
            if let Some(history) = Arc::make_mut(build_histories).get_mut(definition.name.as_str())
            {
                *history = update_build_history(*history, definition, Some((table, state)));
            }
        }
    }

    /// Applies `update` to generation `id`. Does nothing if that generation has been dropped.
    pub fn update_generation(
        &mut self,
        id: GenerationId,
        update: impl FnOnce(&mut LeafGeneration),
    ) {
        if let Some(&table_index) = self.table_indexes.get(&id) {
            self.update_table_state(table_index, |state| {
                _ = state.get_generation_mut(id).map(update)
            });
        }
    }

    /// `table` must be one of `schema.tables`.
    pub fn get_state(&self, table: &Table) -> &TableState {
        &self.source_state.tables[&table.id]
    }

    pub fn is_loaded(&self, table: &Table) -> bool {
        self.get_state(table).is_loaded()
    }

    /// The table that lookups read, if its load is complete.
    pub fn get_loaded_table(&self, name: &TableName) -> Option<&Table> {
        self.schema.get_table(name).filter(|table| self.is_loaded(table))
    }

    /// Iterates over the tables and their states, in the order of `schema.tables`.
    pub fn iter_tables(&self) -> impl Iterator<Item = (&Table, &TableState)> {
        self.schema.tables.iter().map(|table| (table, self.get_state(table)))
    }

    pub fn get_generation(&self, id: GenerationId) -> Option<(&Table, &LeafGeneration)> {
        let table = &self.schema.tables[*self.table_indexes.get(&id)?];
        Some((table, self.get_state(table).get_generation(id)?))
    }

    /// The keyspaces of the table's rows, of its dirty rows, and of its indexes.
    pub fn iter_keyspaces<'a>(
        &self,
        table: &'a Table,
    ) -> impl Iterator<Item = KeyspaceId> + use<'a> {
        let index_keyspaces = table.indexes.iter().map(|index| index.keyspace);
        let dirty_row_keyspace = self.get_state(table).dirty_row_keyspace;
        [table.row_keyspace].into_iter().chain(dirty_row_keyspace).chain(index_keyspaces)
    }

    pub fn get_keyspaces(&self) -> BTreeSet<KeyspaceId> {
        self.schema.tables.iter().flat_map(|table| self.iter_keyspaces(table)).collect()
    }

    /// The tables whose state differs from `previous`. `None` if the schema's version differs.
    pub fn list_updated_tables(&self, previous: &Metadata) -> Option<Vec<&Table>> {
        (self.schema.version == previous.schema.version).then(|| {
            let states = self.source_state.tables.iter().zip(previous.source_state.tables.values());
            let updated_states = states.filter(|((_, new), old)| !Arc::ptr_eq(new, old));
            let updated_ids = Vec::from_iter(updated_states.map(|((id, _), _)| *id));
            let tables = self.schema.tables.iter();
            tables.filter(|table| updated_ids.binary_search(&table.id).is_ok()).collect()
        })
    }
}
