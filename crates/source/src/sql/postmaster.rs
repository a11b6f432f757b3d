//! Identifies the server process behind a connection.

use outrigger_apply::source_history::PostmasterStartTime;
use outrigger_pg::position::Lsn;
use tokio_postgres::types::PgLsn;

use super::SqlConnection;
use crate::error::SourceError;

/// A server that ran recovery began to write where its replay ended. Any other began after its
/// shutdown checkpoint, which `pg_control` has until the next checkpoint. That record takes 120
/// bytes, and at most 40 more for a page header.
const START_LSN_QUERY: &str = "
    SELECT coalesce(pg_last_wal_replay_lsn(), (
        SELECT checkpoint_lsn + 160 FROM pg_control_checkpoint()
        WHERE checkpoint_time <= pg_postmaster_start_time()))";

impl SqlConnection {
    /// An upper bound of the position where this postmaster began to write WAL, if it is known.
    pub async fn get_postmaster_start_lsn(&self) -> Result<Option<Lsn>, SourceError> {
        match self.query_row(START_LSN_QUERY, &[]).await {
            Ok(row) => Ok(row.try_get::<_, Option<PgLsn>>(0)?.map(|lsn| Lsn(lsn.into()))),
            Err(error) if error.is_transient() => Err(error),
            // A managed service may revoke EXECUTE on these functions.
            Err(_) => Ok(None),
        }
    }

    pub async fn get_postmaster_start_time(&self) -> Result<PostmasterStartTime, SourceError> {
        const QUERY: &str = "SELECT (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::int8";
        Ok(PostmasterStartTime(self.query_row(QUERY, &[]).await?.try_get(0)?))
    }
}
