//! The catalog objects that the fingerprint covers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use outrigger_pg::names::TableName;
use serde::Deserialize;

/// The oids and names that a catalog read found, so that a probe need not search for them again.
///
/// No object can be added to these lists without a change to a row that they already cover: a new
/// partition is a row in `pg_inherits` under its parent, a new type changes its column's row, and
/// the tables and the publication are also looked up by name. The default value watches no table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct WatchedObjects {
    pub(crate) publication_name: String,
    pub(crate) table_names: Vec<String>,
    /// The result of `names_digest.sql`.
    pub(crate) names_digest: String,
    pub(crate) database: u32,
    pub(crate) publication: Option<u32>,
    /// The tables and their partitions.
    pub(crate) relations: Vec<u32>,
    /// The tables, without their partitions.
    pub(crate) roots: Vec<u32>,
    /// `relations`, and the relations of composite types.
    pub(crate) relations_with_columns: Vec<u32>,
    pub(crate) schemas: Vec<u32>,
    /// User-defined types only. `collations` also omits the built-in ones.
    pub(crate) types: Vec<u32>,
    pub(crate) collations: Vec<u32>,
    #[serde(skip)]
    pub(crate) baseline: Arc<FingerprintBaseline>,
}

/// The sum of the hashes of each object's catalog rows, by its oid. Objects of different catalogs
/// can share an oid, in which case DDL on one counts as DDL on both.
pub(crate) type CatalogHashSums = BTreeMap<u32, i128>;

/// The hashes at the time of a catalog read. A probe that finds an equal total reuses `sums`, and
/// needs no second query.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FingerprintBaseline {
    pub total: String,
    pub sums: CatalogHashSums,
    /// For each table, the oids of the objects that its description depends on.
    pub table_keys: BTreeMap<TableName, BTreeSet<u32>>,
}
