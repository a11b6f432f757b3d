//! The schema that the store should have, according to the indexes file and a catalog snapshot.

use std::collections::HashMap;

use outrigger_index::catalog::{PublicationMembership, SessionDefaults, SourceTable};
use outrigger_index::definition::{BoundIndex, IndexDefinition};
use outrigger_index::schema::{DeclaredIndex, StoredColumn, Table};

#[derive(Clone, Debug, Default)]
pub struct TargetSchema {
    pub defaults: SessionDefaults,
    pub declared_indexes: Vec<DeclaredIndex>,
    pub tables: Vec<TargetTable>,
}

/// A table to store. All of its column indexes refer to `source.columns`.
#[derive(Clone, Debug)]
pub struct TargetTable {
    pub source: SourceTable,
    pub membership: PublicationMembership,
    pub row_key: Vec<usize>,
    /// The columns to store: at least those of the row key and the indexes.
    pub columns: Vec<usize>,
    pub indexes: Vec<(IndexDefinition, BoundIndex)>,
}

impl TargetTable {
    /// The index in `source.columns` of a stored column that is not dropped.
    pub(super) fn find_source_column(&self, stored: &StoredColumn) -> Option<usize> {
        let mut columns = self.source.columns.iter();
        columns.position(|column| !stored.is_dropped && column.name == stored.column.name)
    }

    /// The index in `table.columns` of a source column, if it is stored with its present type.
    pub(super) fn find_stored_column(&self, table: &Table, source_index: usize) -> Option<usize> {
        let column = &self.source.columns[source_index];
        table.find_column(&column.name).filter(|&index| table.columns[index].column.ty == column.ty)
    }

    /// Maps `bound_index` to the stored columns of `table`. `None` if `table` lacks one of them.
    pub(super) fn rebind_index(
        &self,
        table: &Table,
        bound_index: &BoundIndex,
    ) -> Option<BoundIndex> {
        let stored_indexes: HashMap<usize, usize> = (bound_index.get_columns().into_iter())
            .map(|source_index| Some((source_index, self.find_stored_column(table, source_index)?)))
            .collect::<Option<_>>()?;
        Some(bound_index.map_columns(&|source_index| stored_indexes[&source_index]))
    }
}
