//! A snapshot of the source's catalog for the followed tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outrigger_pg::Oid;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Xid;
use outrigger_value::Type;
use serde::{Deserialize, Serialize};

use crate::catalog_names::CatalogNames;

/// Digests of the catalog rows that [`Catalog`] is read from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fingerprint {
    /// The digest of all of those rows.
    pub catalog: u128,
    /// The digest of the rows that define [`SessionDefaults`].
    pub session: u64,
    /// The digest of the rows that define each [`SourceTable`].
    pub tables: Arc<BTreeMap<TableName, u64>>,
}

impl Fingerprint {
    /// Whether `self` and `other` have equal digests for `table`, so that it had no DDL in between.
    pub fn has_same_table(&self, other: &Fingerprint, table: &TableName) -> bool {
        self.tables.get(table).is_some_and(|digest| other.tables.get(table) == Some(digest))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Catalog {
    pub fingerprint: Fingerprint,
    pub defaults: SessionDefaults,
    /// The requested tables, except those whose name does not resolve.
    pub tables: Vec<SourceTable>,
}

/// The names, in lower case, of the settings that can change the result of a lookup.
pub const RESULT_AFFECTING_SETTINGS: &[&str] = &[
    "array_nulls",
    "bytea_output",
    "datestyle",
    "default_transaction_isolation",
    "extra_float_digits",
    "intervalstyle",
    "search_path",
    "standard_conforming_strings",
    "timezone",
    "transform_null_equals",
];

/// The settings and names that a client of the source would start its session with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SessionDefaults {
    pub server_version: String,
    pub database: String,
    /// The follower's login role, which is the default for a client that has no role.
    #[serde(rename = "login")]
    pub login_role: String,
    /// The server's values of [`RESULT_AFFECTING_SETTINGS`]. A setting that is overridden for
    /// `login_role` is missing, since the follower cannot read its server value.
    #[serde(rename = "server")]
    pub server_settings: BTreeMap<String, String>,
    /// Overrides of [`RESULT_AFFECTING_SETTINGS`]. A later one takes precedence over an earlier
    /// one.
    #[serde(rename = "presets")]
    pub setting_overrides: Vec<SettingOverride>,
    /// Every relation, in any schema, that has the name of a requested table.
    #[serde(rename = "namesakes")]
    pub same_name_relations: BTreeSet<TableName>,
    /// The schema of each of the columns' types that is not built in.
    pub type_schemas: Vec<(Oid, String)>,
    pub names: Arc<CatalogNames>,
}

/// A value that `ALTER ROLE` or `ALTER DATABASE` has set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingOverride {
    /// `None` for every role.
    pub role: Option<String>,
    pub name: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceTable {
    pub name: TableName,
    pub oid: Oid,
    pub is_partitioned: bool,
    /// The columns, in the order of `SELECT *`.
    pub columns: Vec<Column>,
    /// The columns that identify a row within each leaf; or why the table cannot be followed.
    pub row_key: Result<Vec<String>, Diagnostic>,
    /// If `row_key` is an error: the other problems that would appear as each is fixed.
    pub additional_diagnostics: Vec<Diagnostic>,
    /// Whether the table or one of its leaves has row-level security enabled.
    pub has_row_security: bool,
    /// `None` unless the publication sends all of the table's changes, unfiltered and by leaf.
    pub membership: Option<PublicationMembership>,
    /// The table itself, or its leaf partitions.
    pub leaves: Vec<Leaf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    /// False for a generated column that the stream omits.
    pub is_streamed: bool,
}

/// Identifies one uninterrupted membership of a table in the publication. A change of any field may
/// mean a gap in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicationMembership {
    pub publication_oid: Oid,
    pub publication_xmin: Xid,
    /// The row of `pg_publication_rel`, or whatever else includes the table.
    pub entry_oid: Oid,
    /// Whether the publication names the table, which prevents `SET UNLOGGED` on a plain table.
    pub is_listed: bool,
}

impl PublicationMembership {
    /// Whether only `FOR TABLES IN SCHEMA` includes the table.
    pub fn is_by_schema(self) -> bool {
        !self.is_listed && self.entry_oid != self.publication_oid
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub oid: Oid,
    pub name: TableName,
    pub filenode: Oid,
    /// The index that makes the leaf's row key unique.
    pub key_index_oid: Option<Oid>,
    /// The `xmin` of each `pg_inherits` row between the leaf and the table.
    pub attachment_xmins: Vec<Xid>,
    /// One for each of the table's columns, in the table's order.
    pub attributes: Vec<Attribute>,
}

/// The DDL markers of one column, from one leaf's row in `pg_attribute`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attribute {
    pub number: i16,
    /// The column's index in a streamed row. Dropping other columns lowers it, and nothing raises
    /// it.
    pub ordinal: usize,
    pub xmin: Xid,
}

impl Attribute {
    /// The placeholder for a stored column that the source no longer has.
    pub const DROPPED: Attribute = Attribute { number: 0, ordinal: 0, xmin: Xid(0) };
}
