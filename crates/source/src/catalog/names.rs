//! Detects a change of the objects in `names_digest.sql`, which the fingerprint does not cover.

use crate::error::SourceError;
use crate::sql::SqlConnection;
use crate::watched_objects::WatchedObjects;

const NAMES_DIGEST_QUERY: &str = concat!(
    "WITH watched AS (SELECT $1::oid[] AS types),\n",
    include_str!("names_digest.sql"),
    "TABLE names_digest"
);

impl SqlConnection {
    /// Whether those objects have changed since the catalog read that returned `watched_objects`.
    pub async fn has_names_digest_changed(
        &self,
        watched_objects: &WatchedObjects,
    ) -> Result<bool, SourceError> {
        let row = self.query_row(NAMES_DIGEST_QUERY, &[&watched_objects.types]).await?;
        Ok(row.try_get::<_, &str>(0)? != watched_objects.names_digest)
    }
}
