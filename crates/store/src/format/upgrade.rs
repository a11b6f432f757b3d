//! Converts format 1's single record of tables, indexes and builds to the live metadata.

use std::sync::Arc;

use outrigger_index::definition::{BoundIndex, Btree, IndexKind};
use outrigger_index::draft::MetadataDraft;
use outrigger_index::ids::{KeyspaceId, TableId};
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::{DeclaredIndex, Index, Table};
use outrigger_index::source_state::{BuildHistory, TableState};
use outrigger_pg::Oid;

use super::convert::IntoLive;
use super::v1::{IndexRecord, LayoutRecord, TableRecord};

impl IntoLive<Metadata> for LayoutRecord {
    fn into_live(self) -> Metadata {
        let mut draft = MetadataDraft {
            id_allocator: self.last_id.into_live(),
            defaults: Arc::new(self.defaults.into_live()),
            ..MetadataDraft::default()
        };
        for record in self.declared_indexes {
            let declared_index = DeclaredIndex {
                definition: record.definition.into_live(),
                blocking_diagnostic: record.blocking_diagnostic.into_live(),
            };
            let history =
                BuildHistory { build_count: record.build_count, is_built: record.is_built };
            draft.build_histories.insert(declared_index.definition.name.as_str().into(), history);
            draft.declared_indexes.push(declared_index);
        }
        for record in self.tables {
            let (table, state) = convert_table(record, draft.id_allocator.allocate_table());
            draft.add_table(table, state);
        }
        draft.into()
    }
}

fn convert_table(record: TableRecord, id: TableId) -> (Table, TableState) {
    let backfill_cursors = (record.indexes.iter())
        .filter_map(|index| Some((KeyspaceId(index.keyspace), index.backfill_cursor.clone()?)));
    let state = TableState {
        oid: Oid(record.oid),
        membership: record.membership.into_live(),
        dirty_row_keyspace: record.dirty_row_keyspace.into_live(),
        generations: record.generations.into_iter().map(|it| Arc::new(it.into_live())).collect(),
        backfill_cursors: backfill_cursors.collect(),
        purge_cursor: record.purge_cursor,
    };
    let table = Table {
        id,
        name: record.name.into_live(),
        is_partitioned: record.is_partitioned,
        row_keyspace: KeyspaceId(record.row_keyspace),
        source_columns: record.source_columns.into_live(),
        columns: record.columns.into_live(),
        row_key: record.row_key,
        indexes: record.indexes.into_iter().map(convert_index).collect(),
    };
    (table, state)
}

fn convert_index(record: IndexRecord) -> Index {
    // Format 1 stores a search index as an index with no keys.
    let kind = match record.keys.is_empty() {
        true => IndexKind::Search { columns: record.include },
        false => IndexKind::Btree(Btree { keys: record.keys.into_live(), include: record.include }),
    };
    Index {
        definition: record.definition.into_live(),
        keyspace: KeyspaceId(record.keyspace),
        bound_index: BoundIndex { kind, predicate: record.predicate.into_live() },
        is_backfilled: record.backfill_cursor.is_none(),
    }
}
