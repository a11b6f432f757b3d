//! The transaction of a read: a short one of its own, or a long one that several reads share.

use futures_util::future::join3;
use outrigger_index::catalog::Leaf;
use outrigger_pg::position::SnapshotPosition;

use super::request::ReadError;
use crate::error::SourceError;
use crate::sql::{SqlConnection, snapshot_position_columns};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;";
/// Waiting for ACCESS SHARE blocks no read or write on the source, but it does block the caller.
const SET_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '100ms';";

/// Returns NULL for an exclusively locked leaf, so that its lock timeout does not fail the query.
const LEAF_ENDS_QUERY: &str = "
    SELECT CASE WHEN oid <> ALL (ARRAY(
                    SELECT relation FROM pg_locks
                    WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock' AND database =
                        (SELECT oid FROM pg_database WHERE datname = current_database())))
                THEN pg_relation_size(oid) / current_setting('block_size')::int END,
           pg_relation_filenode(oid)
    FROM unnest($1::oid[]) WITH ORDINALITY leaf (oid, position) ORDER BY position";

impl SqlConnection {
    /// Until [`SqlConnection::end_snapshot`], all reads use one snapshot, which is taken now. Each
    /// read still releases its locks.
    pub async fn begin_snapshot(&mut self) -> Result<SnapshotPosition, SourceError> {
        self.end_snapshot().await?;
        let snapshot_position =
            self.prepare_cached(concat!("SELECT ", snapshot_position_columns!())).await?;
        self.has_open_snapshot = true;
        let client = self.get_client();
        let (begin_result, row, savepoint_result) = join3(
            client.batch_execute(BEGIN),
            client.query_one(&snapshot_position, &[]),
            client.batch_execute("SAVEPOINT unlocked"),
        )
        .await;
        let row = begin_result.and(row)?;
        savepoint_result?;
        self.parse_snapshot_position(&row)
    }

    pub async fn end_snapshot(&mut self) -> Result<(), SourceError> {
        if std::mem::take(&mut self.has_open_snapshot) {
            self.get_client().batch_execute("ROLLBACK").await?;
        }
        Ok(())
    }

    /// The tuple id past each leaf's last block; `None` if the leaf is dropped, rewritten or
    /// locked.
    pub async fn read_leaf_ends(
        &mut self,
        leaves: &[Leaf],
    ) -> Result<Vec<Option<u64>>, SourceError> {
        let oids: Vec<_> = leaves.iter().map(|leaf| leaf.oid.0).collect();
        let statement = self.prepare_cached(LEAF_ENDS_QUERY).await?;
        let rows =
            self.run_in_transaction("", self.get_client().query(&statement, &[&oids])).await?;
        let rows = match rows.map_err(ReadError::from) {
            Ok(rows) => rows,
            Err(ReadError::Source(error)) => return Err(error),
            Err(_) => return Ok(vec![None; leaves.len()]),
        };
        let parse_leaf_end = |(row, leaf): (&tokio_postgres::Row, &Leaf)| {
            let has_same_filenode = row.try_get::<_, Option<u32>>(1)? == Some(leaf.filenode.0);
            let block_count = row.try_get::<_, Option<i64>>(0)?.filter(|_| has_same_filenode);
            Ok(block_count.map(|block_count| (block_count as u64) << 16))
        };
        rows.iter().zip(leaves).map(parse_leaf_end).collect()
    }

    /// Runs `statements` and `body` in a transaction, then releases their locks and resets
    /// settings.
    ///
    /// `body` must send all of its requests when it is first polled.
    pub(super) async fn run_in_transaction<T>(
        &self,
        statements: &str,
        body: impl Future<Output = T>,
    ) -> Result<T, SourceError> {
        let (begin, end) = match self.has_open_snapshot {
            true => ("", "ROLLBACK TO unlocked"),
            // In a failed transaction this rolls back.
            false => (BEGIN, "COMMIT"),
        };
        let begin = format!("{begin}{SET_LOCK_TIMEOUT}{statements}");
        let client = self.get_client();
        let (begin_result, result, end_result) =
            join3(client.batch_execute(&begin), body, client.batch_execute(end)).await;
        if end_result.is_err() {
            // A cancel request for `body` arrived late and cancelled `end`.
            client.batch_execute(end).await?;
        }
        begin_result?;
        Ok(result)
    }
}
