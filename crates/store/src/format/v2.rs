//! Format 2, which this release writes. It reuses the records of format 1 that have not changed.

use std::collections::BTreeMap;

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_index::catalog::SessionDefaults;
use outrigger_index::catalog_names::{CatalogNames, CatalogType, Overload};
use outrigger_index::definition::{BoundIndex, Btree, IndexKind};
use outrigger_index::schema::{DeclaredIndex, Index, Schema, SchemaVersion, Table};
use outrigger_index::source_state::{BuildHistory, LeafGeneration, TableState};
use outrigger_value::record::v2::{ExprRecord, TypeRecord};
use serde::{Deserialize, Serialize};

use super::convert::{FromLive, IntoLive, define_record};
use super::v1;

define_record!(CheckpointRecord for Checkpoint {
    source_id: v1::SourceIdRecord,
    timeline: v1::TimelineRecord,
    lsn: u64,
    resume_token: v1::ResumeTokenRecord,
    partial_transaction: Option<v1::PartialTransactionRecord>,
    is_unvalidated: bool,
    is_invalidated: bool,
    postmaster_start_time: Option<i64>,
    written_positions: Vec<u64>,
    invisible_xids: Vec<u32>,
});

define_record!(SchemaRecord for Schema {
    id_allocator: u32,
    declared_indexes: Vec<DeclaredIndexRecord>,
    tables: Vec<TableRecord>,
} without { version: SchemaVersion::default() });

define_record!(DeclaredIndexRecord for DeclaredIndex {
    definition: v1::IndexDefinitionRecord,
    blocking_diagnostic: Option<v1::DiagnosticRecord>,
});

define_record!(TableRecord for Table {
    id: u32,
    name: v1::TableNameRecord,
    is_partitioned: bool,
    row_keyspace: u32,
    source_columns: Vec<v1::ColumnRecord<TypeRecord>>,
    columns: Vec<v1::StoredColumnRecord<TypeRecord>>,
    row_key: Vec<usize>,
    indexes: Vec<IndexRecord>,
});

define_record!(IndexRecord for Index {
    definition: v1::IndexDefinitionRecord,
    keyspace: u32,
    bound_index: BoundIndexRecord,
    is_backfilled: bool,
});

define_record!(BoundIndexRecord for BoundIndex {
    kind: IndexKindRecord,
    predicate: Option<ExprRecord>,
});

#[derive(Serialize, Deserialize)]
pub enum IndexKindRecord {
    /// Tag 0.
    Btree(BtreeRecord),
    /// Tag 1.
    Search { columns: Vec<usize> },
}

define_record!(BtreeRecord for Btree {
    keys: Vec<v1::KeyPartRecord<ExprRecord>>,
    include: Vec<usize>,
});

// `generations` is omitted, because each generation is stored as a separate record.
define_record!(TableStateRecord for TableState {
    oid: u32,
    membership: v1::MembershipRecord,
    dirty_row_keyspace: Option<u32>,
    backfill_cursors: Vec<(u32, Vec<u8>)>,
    purge_cursor: Option<Vec<u8>>,
} without { generations: Vec::new() });

define_record!(LeafGenerationRecord for LeafGeneration {
    id: u32,
    leaf: v1::LeafRecord,
    load_state: v1::LoadStateRecord,
    has_wide_replica_identity: bool,
    start_lsn: u64,
});

define_record!(BuildHistoryRecord for BuildHistory { build_count: u32, is_built: bool });

define_record!(SessionDefaultsRecord for SessionDefaults {
    server_version: String,
    database: String,
    login_role: String,
    server_settings: BTreeMap<String, String>,
    setting_overrides: Vec<v1::SettingOverrideRecord>,
    same_name_relations: Vec<v1::TableNameRecord>,
    type_schemas: Vec<(u32, String)>,
    names: Box<CatalogNamesRecord>,
});

define_record!(CatalogNamesRecord for CatalogNames {
    types: Vec<CatalogTypeRecord>,
    type_names: Vec<String>,
    overloads: Vec<OverloadRecord>,
    text_type: Option<TypeRecord>,
});

define_record!(CatalogTypeRecord for CatalogType {
    oid: u32,
    schema: String,
    name: String,
    sql_name: String,
    class: char,
    delimiter: char,
    is_array: bool,
    array_oid: u32,
    element_oid: u32,
    base_oid: u32,
    subtype_oid: u32,
    relation_oid: u32,
    is_used: bool,
    attributes: Vec<(u32, String)>,
    labels: Vec<String>,
});

define_record!(OverloadRecord for Overload {
    schema: String,
    name: String,
    argument_oids: Vec<u32>,
    has_builtin_signature: bool,
});

impl IntoLive<IndexKind> for IndexKindRecord {
    fn into_live(self) -> IndexKind {
        match self {
            Self::Btree(btree) => IndexKind::Btree(btree.into_live()),
            Self::Search { columns } => IndexKind::Search { columns },
        }
    }
}

impl FromLive<IndexKind> for IndexKindRecord {
    fn from_live(live: &IndexKind) -> Self {
        match live {
            IndexKind::Btree(btree) => Self::Btree(FromLive::from_live(btree)),
            IndexKind::Search { columns } => Self::Search { columns: columns.clone() },
        }
    }
}
