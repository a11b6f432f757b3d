//! Identifies the catalog snapshot that a view was reconciled with.

use std::sync::Arc;
use std::time::Instant;

use outrigger_index::catalog::Fingerprint;
use outrigger_pg::names::TableName;

#[derive(Clone, Debug)]
pub struct CatalogVersion {
    pub fingerprint: Fingerprint,
    /// The catalog was read in a snapshot that was taken after this instant.
    pub read_at: Instant,
    /// False once the metadata has had an edit that does not derive from that catalog snapshot.
    pub is_complete: bool,
}

impl CatalogVersion {
    pub fn new(fingerprint: Fingerprint, read_at: Instant) -> Self {
        CatalogVersion { fingerprint, read_at, is_complete: true }
    }

    /// Removes the tables for which `is_edited` is true from `fingerprint`, so that no probe
    /// matches them.
    pub fn invalidate_tables(&mut self, is_edited: impl Fn(&TableName) -> bool) {
        Arc::make_mut(&mut self.fingerprint.tables).retain(|table, _| !is_edited(table));
        self.is_complete = false;
    }
}
