//! The logical tables and indexes of the store.
//!
//! Only DDL changes the schema: on the source, in the indexes file, or the promotion of a finished
//! build. The progress of builds is in [`crate::source_state`].

use std::sync::atomic::{AtomicU64, Ordering};

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;

use crate::catalog::Column;
use crate::definition::{BoundIndex, IndexDefinition};
use crate::ids::{IdAllocator, KeyspaceId, TableId};

/// Identifies one state of the schema, of the session defaults and of the set of leaf generations.
///
/// It is not stored. It is unique within the process, so that an edit that is never committed
/// cannot share its version with a later one. A later schema has a greater version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SchemaVersion(u64);

impl SchemaVersion {
    pub(crate) fn allocate() -> Self {
        static NEXT_VERSION: AtomicU64 = AtomicU64::new(1);
        SchemaVersion(NEXT_VERSION.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema {
    pub version: SchemaVersion,
    pub id_allocator: IdAllocator,
    /// The indexes file as it was last accepted.
    pub declared_indexes: Vec<DeclaredIndex>,
    /// Sorted by name. A *shadow table*, which is loading to replace a table, follows that table.
    pub tables: Vec<Table>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeclaredIndex {
    pub definition: IndexDefinition,
    /// Why the index cannot be built, if it cannot.
    pub blocking_diagnostic: Option<Diagnostic>,
}

/// A copy of a source table, which has the columns that its indexes need, for every row.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub id: TableId,
    pub name: TableName,
    pub is_partitioned: bool,
    pub row_keyspace: KeyspaceId,
    /// Every column of the source's table, stored or not.
    pub source_columns: Vec<Column>,
    /// The columns of a stored row. `row_key` and the indexes refer to them by index.
    pub columns: Vec<StoredColumn>,
    pub row_key: Vec<usize>,
    /// A name occurs twice while a changed definition is being built to replace the previous one.
    pub indexes: Vec<Index>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredColumn {
    pub column: Column,
    /// The source dropped or rewrote the column. Rows still have a datum for it, which is not read.
    pub is_dropped: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    pub definition: IndexDefinition,
    pub keyspace: KeyspaceId,
    pub bound_index: BoundIndex,
    /// Whether the index has the entries of all stored rows. Lookups use it only then.
    pub is_backfilled: bool,
}

impl Schema {
    /// The index in `tables` of the table that lookups read.
    pub fn find_table_index(&self, name: &TableName) -> Option<usize> {
        let table_index = self.tables.partition_point(|table| table.name < *name);
        (self.tables.get(table_index)?.name == *name).then_some(table_index)
    }

    /// The table that lookups read.
    pub fn get_table(&self, name: &TableName) -> Option<&Table> {
        self.find_table_index(name).map(|table_index| &self.tables[table_index])
    }

    /// The table that lookups read, and then its shadow table, if it has one.
    pub fn iter_copies(&self, name: &TableName) -> impl Iterator<Item = &Table> {
        let start_index = self.find_table_index(name).unwrap_or(self.tables.len());
        let tables = &self.tables[start_index..];
        tables.iter().take_while(|table| table.name == tables[0].name)
    }

    pub fn iter_definitions(&self) -> impl Iterator<Item = &IndexDefinition> {
        self.declared_indexes.iter().map(|declared_index| &declared_index.definition)
    }

    /// The table that writes to a delivery queue, and the search index that the queue belongs to.
    pub fn find_queue_owner(&self, queue: KeyspaceId) -> Option<(&Table, &Index)> {
        self.tables.iter().find_map(|table| {
            Some((table, table.iter_search_indexes().find(|index| index.keyspace == queue)?))
        })
    }

    /// The delivery queue of a search index. A shadow table inherits it, so that storing a column
    /// for another index causes no reindex.
    pub fn find_queue(&self, definition: &IndexDefinition) -> Option<KeyspaceId> {
        self.iter_copies(&definition.table).find_map(|table| table.find_queue(definition))
    }
}

impl Table {
    /// The index in `columns` of a column that is not dropped.
    pub fn find_column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|stored| !stored.is_dropped && stored.column.name == name)
    }

    pub fn find_index(&self, definition: &IndexDefinition) -> Option<&Index> {
        self.indexes.iter().find(|index| index.definition == *definition)
    }

    pub fn iter_search_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.bound_index.kind.has_queue())
    }

    pub fn find_queue(&self, definition: &IndexDefinition) -> Option<KeyspaceId> {
        let index = self.iter_search_indexes().find(|index| index.definition == *definition)?;
        Some(index.keyspace)
    }

    /// Marks a column as dropped, and removes the indexes that read it.
    pub fn drop_column(&mut self, column_index: usize) {
        self.columns[column_index].is_dropped = true;
        self.indexes.retain(|index| !index.bound_index.get_columns().contains(&column_index));
    }

    /// Whether DDL can change this table's rows with no Relation message before the next row.
    pub fn can_have_unsignaled_ddl(&self) -> bool {
        let mut columns = self.columns.iter();
        self.is_partitioned
            || columns.any(|stored| !stored.is_dropped && stored.column.ty.is_alterable())
    }
}
