//! Whether enum labels have been renamed, which `pg_enum` does not record.
//!
//! A rename leaves a dead version of the label's row. The slot's `catalog_xmin` retains that
//! version while decoding may need it, and so at least until the current transaction is
//! acknowledged. No query can see it, but `currtid2` follows the update chain from any tuple id to
//! the live version.

use std::collections::BTreeSet;

use outrigger_pg::Oid;

use crate::error::SourceError;
use crate::sql::SqlConnection;

/// A heap tuple takes at least 28 bytes of its block.
const HAS_EARLIER_VERSION_QUERY: &str = "
    WITH updated AS MATERIALIZED (
        SELECT latest FROM (SELECT current_setting('block_size')::int) settings (block_size),
            generate_series(0, pg_relation_size('pg_enum') / block_size - 1) block,
            generate_series(1, block_size / 28) item,
            LATERAL (SELECT format('(%s,%s)', block, item)::tid) tuples (earlier),
            currtid2('pg_catalog.pg_enum', earlier) latest
        WHERE latest <> earlier)
    SELECT EXISTS (SELECT FROM pg_enum WHERE oid = ANY ($1) AND ctid IN (TABLE updated))";

impl SqlConnection {
    /// False only if none of `labels` has had another name in any change that the slot has not
    /// confirmed.
    pub async fn has_renamed_labels(&self, labels: &BTreeSet<Oid>) -> Result<bool, SourceError> {
        let oids = Vec::from_iter(labels.iter().map(|oid| oid.0));
        Ok(self.query_row(HAS_EARLIER_VERSION_QUERY, &[&oids]).await?.try_get(0)?)
    }
}
