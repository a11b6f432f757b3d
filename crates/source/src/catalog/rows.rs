//! The result of `catalog.sql`: catalog rows, not yet validated.

use outrigger_index::catalog::SessionDefaults;
use outrigger_pg::Oid;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Xid;
use outrigger_value::{CollationMetadata, TypeMetadata};
use serde::Deserialize;

use crate::watched_objects::{CatalogHashSums, WatchedObjects};

#[derive(Deserialize)]
pub(super) struct CatalogRows {
    pub fingerprint: String,
    pub hash_sums: CatalogHashSums,
    pub watched_objects: WatchedObjects,
    pub role: String,
    pub defaults: SessionDefaults,
    pub encoding: String,
    pub has_citus: bool,
    pub default_collation: CollationMetadata,
    pub collations: Vec<CollationRow>,
    pub types: Vec<TypeRow>,
    pub publication: Option<PublicationRow>,
    /// Each table, followed by the partitions below it.
    pub relations: Vec<RelationRow>,
}

#[derive(Deserialize)]
pub(super) struct CollationRow {
    pub oid: Oid,
    pub qualified_name: String,
    #[serde(flatten)]
    pub metadata: CollationMetadata,
}

/// Refers to other types by oid, with their modifier where they can have one.
#[derive(Deserialize)]
pub(super) struct TypeRow {
    pub metadata: TypeMetadata,
    /// The relation that has a composite type's attributes, or 0.
    pub relation: Oid,
    pub base: Option<(Oid, i32)>,
    pub element: Option<Oid>,
    pub components: Vec<(Oid, i32)>,
}

#[derive(Deserialize)]
pub(super) struct PublicationRow {
    pub oid: Oid,
    pub xmin: Xid,
    pub publishes_all_by_leaf: bool,
    pub publishes_generated_columns: bool,
    pub name: String,
    /// Whether it is `FOR ALL TABLES EXCEPT`.
    pub has_exceptions: bool,
}

#[derive(Deserialize)]
pub(super) struct RelationRow {
    /// The index in the requested tables of this relation, or of its root if it is a partition.
    pub index: usize,
    pub oid: Oid,
    pub name: TableName,
    pub schema_oid: Oid,
    pub kind: RelationKind,
    pub persistence: Persistence,
    pub identity: ReplicaIdentity,
    pub filenode: Oid,
    pub row_security: bool,
    pub attachments: Vec<Xid>,
    pub has_select_privilege: bool,
    /// USAGE on its schema.
    pub has_schema_usage: bool,
    /// Whether its row security policies apply to the follower's role.
    pub is_row_security_active: bool,
    pub has_inheritance_children: bool,
    /// `None` for heap, and for a relation with no storage.
    pub other_access_method: Option<String>,
    /// Whether Citus manages it.
    #[serde(skip)]
    pub is_distributed: bool,
    /// Whether it is published with a row filter or a column list.
    pub is_partially_published: bool,
    /// Identifies the catalog row that makes it a member of the publication.
    pub entry: Option<Oid>,
    pub is_listed: bool,
    pub attributes: Vec<AttributeRow>,
    pub keys: Vec<KeyRow>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) enum RelationKind {
    #[serde(rename = "r")]
    Table,
    #[serde(rename = "p")]
    Partitioned,
    #[serde(rename = "f")]
    Foreign,
    #[serde(rename = "v", alias = "m")]
    View,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) enum Persistence {
    #[serde(rename = "p")]
    Logged,
    #[serde(rename = "u")]
    Unlogged,
    #[serde(rename = "t")]
    Temporary,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) enum ReplicaIdentity {
    #[serde(rename = "d")]
    Default,
    #[serde(rename = "i")]
    Index,
    #[serde(rename = "f")]
    Full,
    #[serde(rename = "n")]
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
pub(super) enum Generated {
    #[serde(rename = "")]
    No,
    #[serde(rename = "s")]
    Stored,
    #[serde(rename = "v")]
    Virtual,
}

/// Sent as a JSON array in this field order, to keep the result small for a table with many leaves.
#[derive(Deserialize)]
pub(super) struct AttributeRow {
    pub name: String,
    pub number: i16,
    pub xmin: Xid,
    pub generated: Generated,
    pub type_oid: Oid,
    pub typmod: i32,
    pub collation: Oid,
    pub not_null: bool,
}

impl AttributeRow {
    /// A column of the type `type_oid`, with no modifier and the default collation.
    pub fn from_type_oid(type_oid: Oid) -> Self {
        AttributeRow {
            name: String::new(),
            number: 0,
            xmin: Xid(0),
            generated: Generated::No,
            type_oid,
            typmod: -1,
            collation: Oid(0),
            not_null: false,
        }
    }
}

/// A valid primary key or replica identity index.
#[derive(Deserialize)]
pub(super) struct KeyRow {
    pub oid: Oid,
    pub is_primary: bool,
    pub is_identity: bool,
    pub is_immediate: bool,
    pub attributes: Vec<i16>,
    pub collations: Vec<Oid>,
    pub has_default_classes: bool,
}
