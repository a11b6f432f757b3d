//! Format 1. It is released: no field or variant here may be added, removed or moved.

use std::collections::BTreeMap;
use std::ops::Range;

use outrigger_apply::checkpoint::{Checkpoint, PartialTransaction, ResumeToken};
use outrigger_index::catalog::{
    Attribute, Column, Leaf, PublicationMembership, SessionDefaults, SettingOverride,
};
use outrigger_index::definition::{IndexDefinition, KeyPart};
use outrigger_index::schema::StoredColumn;
use outrigger_index::source_state::{LeafGeneration, LoadState};
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;
use outrigger_pg::position::{CommitId, Lsn, SourceId, Timeline};
use outrigger_value::record::v1::{ExprRecord, OrderRecord, TypeRecord};
use outrigger_value::{Expr, Type};
use serde::{Deserialize, Serialize};

use super::convert::{FromLive, IntoLive, define_record};

define_record!(CheckpointRecord for Checkpoint {
    source_id: SourceIdRecord,
    timeline: TimelineRecord,
    lsn: u64,
    resume_token: ResumeTokenRecord,
    partial_transaction: Option<PartialTransactionRecord>,
    is_unvalidated: bool,
    is_invalidated: bool,
} with { postmaster_start_time: None, written_positions: Vec::new(), invisible_xids: Vec::new() });

define_record!(SourceIdRecord for SourceId { system_id: u64, database: String });
define_record!(TimelineRecord for Timeline { id: u32, start: u64 });
define_record!(CommitIdRecord for CommitId { lsn: u64, time: i64, xid: u32 });
define_record!(PartialTransactionRecord for PartialTransaction {
    commit_lsn: u64,
    change_count: u64,
    lsn_sum: u64,
});

#[derive(Serialize, Deserialize)]
pub enum ResumeTokenRecord {
    /// Tag 0.
    SlotCreated(u64),
    /// Tag 1.
    Commit(CommitIdRecord),
}

#[derive(Deserialize)]
pub struct LayoutRecord {
    pub last_id: u32,
    pub defaults: SessionDefaultsRecord,
    pub declared_indexes: Vec<DeclaredIndexRecord>,
    pub tables: Vec<TableRecord>,
}

define_record!(SessionDefaultsRecord for SessionDefaults {
    server_version: String,
    database: String,
    login_role: String,
    server_settings: BTreeMap<String, String>,
    setting_overrides: Vec<SettingOverrideRecord>,
    same_name_relations: Vec<TableNameRecord>,
    type_schemas: Vec<(u32, String)>,
} with { names: Default::default() });

define_record!(SettingOverrideRecord for SettingOverride {
    role: Option<String>,
    name: String,
    value: String,
});
define_record!(TableNameRecord for TableName { schema: String, name: String });
define_record!(DiagnosticRecord for Diagnostic { reason: String, remedy: String });

#[derive(Deserialize)]
pub struct DeclaredIndexRecord {
    pub definition: IndexDefinitionRecord,
    pub blocking_diagnostic: Option<DiagnosticRecord>,
    pub build_count: u32,
    pub is_built: bool,
}

define_record!(IndexDefinitionRecord for IndexDefinition {
    name: String,
    table: TableNameRecord,
    text: String,
});

#[derive(Deserialize)]
pub struct TableRecord {
    pub name: TableNameRecord,
    pub oid: u32,
    pub membership: MembershipRecord,
    pub is_partitioned: bool,
    pub row_keyspace: u32,
    pub dirty_row_keyspace: Option<u32>,
    pub source_columns: Vec<ColumnRecord<TypeRecord>>,
    pub columns: Vec<StoredColumnRecord<TypeRecord>>,
    pub row_key: Vec<usize>,
    pub generations: Vec<LeafGenerationRecord>,
    pub indexes: Vec<IndexRecord>,
    pub purge_cursor: Option<Vec<u8>>,
}

define_record!(MembershipRecord for PublicationMembership {
    publication_oid: u32,
    publication_xmin: u32,
    entry_oid: u32,
    is_listed: bool,
});

define_record!(ColumnRecord<T: Type> for Column {
    name: String,
    ty: T,
    not_null: bool,
    is_streamed: bool,
});

define_record!(StoredColumnRecord<T: Type> for StoredColumn {
    column: ColumnRecord<T>,
    is_dropped: bool,
});

define_record!(LeafGenerationRecord for LeafGeneration {
    id: u32,
    leaf: LeafRecord,
    load_state: LoadStateRecord,
    has_wide_replica_identity: bool,
} with { start_lsn: Lsn(0) });

define_record!(LeafRecord for Leaf {
    oid: u32,
    name: TableNameRecord,
    filenode: u32,
    key_index_oid: Option<u32>,
    attachment_xmins: Vec<u32>,
    attributes: Vec<AttributeRecord>,
});

define_record!(AttributeRecord for Attribute { number: i16, ordinal: usize, xmin: u32 });

#[derive(Serialize, Deserialize)]
pub enum LoadStateRecord {
    /// Tag 0.
    Unmeasured,
    /// Tag 1.
    Reading { remaining_ranges: Vec<Range<u64>>, end: u64 },
    /// Tag 2.
    Done { end: u64 },
}

#[derive(Deserialize)]
pub struct IndexRecord {
    pub definition: IndexDefinitionRecord,
    pub keyspace: u32,
    pub keys: Vec<KeyPartRecord<ExprRecord>>,
    pub include: Vec<usize>,
    pub predicate: Option<ExprRecord>,
    pub backfill_cursor: Option<Vec<u8>>,
}

define_record!(KeyPartRecord<E: Expr> for KeyPart { expr: E, order: OrderRecord });

impl IntoLive<ResumeToken> for ResumeTokenRecord {
    fn into_live(self) -> ResumeToken {
        match self {
            Self::SlotCreated(lsn) => ResumeToken::SlotCreated(Lsn(lsn)),
            Self::Commit(commit) => ResumeToken::Commit(commit.into_live()),
        }
    }
}

impl FromLive<ResumeToken> for ResumeTokenRecord {
    fn from_live(live: &ResumeToken) -> Self {
        match live {
            ResumeToken::SlotCreated(lsn) => Self::SlotCreated(lsn.0),
            ResumeToken::Commit(commit) => Self::Commit(FromLive::from_live(commit)),
        }
    }
}

impl IntoLive<LoadState> for LoadStateRecord {
    fn into_live(self) -> LoadState {
        match self {
            Self::Unmeasured => LoadState::Unmeasured,
            Self::Reading { remaining_ranges, end } => LoadState::Reading { remaining_ranges, end },
            Self::Done { end } => LoadState::Done { end },
        }
    }
}

impl FromLive<LoadState> for LoadStateRecord {
    fn from_live(live: &LoadState) -> Self {
        match live.clone() {
            LoadState::Unmeasured => Self::Unmeasured,
            LoadState::Reading { remaining_ranges, end } => Self::Reading { remaining_ranges, end },
            LoadState::Done { end } => Self::Done { end },
        }
    }
}
