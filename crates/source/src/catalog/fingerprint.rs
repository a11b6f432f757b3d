//! Computes a [`Fingerprint`] from the hashes that `fingerprint.sql` gives for catalog rows.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use outrigger_index::catalog::Fingerprint;
use outrigger_pg::names::TableName;

use super::rows::CatalogRows;
use super::server::ServerSettings;
use crate::error::SourceError;
use crate::watched_objects::{CatalogHashSums, FingerprintBaseline, WatchedObjects};

/// The key in [`CatalogHashSums`] of the catalog rows that define the session defaults.
const SESSION_KEY: u32 = 0;

impl FingerprintBaseline {
    /// `tables` is the list that `rows` was read for.
    pub(super) fn new(rows: &CatalogRows, tables: &[TableName]) -> FingerprintBaseline {
        let types: HashMap<_, _> = rows.types.iter().map(|row| (row.metadata.oid, row)).collect();
        let table_keys = rows.relations.chunk_by(|a, b| a.index == b.index).map(|members| {
            let columns = &members[0].attributes;
            let mut keys = Vec::from_iter(rows.publication.as_ref().map(|row| row.oid));
            keys.extend(members.iter().flat_map(|member| [member.oid, member.schema_oid]));
            keys.extend(columns.iter().map(|column| column.collation));
            let mut pending_types = Vec::from_iter(columns.iter().map(|column| column.type_oid));
            while let Some(oid) = pending_types.pop() {
                let Some(row) = types.get(&oid) else { continue };
                keys.extend([oid, row.relation]);
                pending_types.extend(row.base.iter().chain(&row.components).map(|(oid, _)| *oid));
                pending_types.extend(row.element);
            }
            let keys = keys.into_iter().map(|oid| oid.0).filter(|&key| key != SESSION_KEY);
            (tables[members[0].index].clone(), keys.collect())
        });
        let (total, sums) = (rows.fingerprint.clone(), rows.hash_sums.clone());
        FingerprintBaseline { total, sums, table_keys: table_keys.collect() }
    }
}

impl WatchedObjects {
    /// `total` and `sums` are the results of `fingerprint.sql` for these objects.
    pub(super) fn compute_fingerprint(
        &self,
        settings: &ServerSettings,
        total: &str,
        sums: &CatalogHashSums,
    ) -> Result<Fingerprint, SourceError> {
        let total: i128 = total.parse().map_err(SourceError::new_protocol_error)?;
        let get_sum = |key: &u32| (*key, sums.get(key));
        let session_sums = Vec::from_iter([SESSION_KEY].iter().chain(&self.schemas).map(get_sum));
        let tables = self.baseline.table_keys.iter().map(|(table, keys)| {
            (table.clone(), compute_hash(Vec::from_iter(keys.iter().map(get_sum))))
        });
        Ok(Fingerprint {
            // Totals over different objects are not comparable, so the objects are hashed too.
            catalog: total as u128 ^ u128::from(compute_hash((&settings.0, self))),
            session: compute_hash((&settings.0, session_sums)),
            tables: Arc::new(tables.collect()),
        })
    }
}

fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
