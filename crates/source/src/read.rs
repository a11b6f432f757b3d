//! Reads some rows of a leaf, in a short transaction.
//!
//! The whole transaction, from the lock to its release, is sent in one pipeline. So the lock is
//! released even if this process freezes, and a dropped future leaves no transaction open.
//!
//! A read waits only for its first lock. If it would wait for a second one, as on a partition or an
//! index, it fails, so that it cannot cause a deadlock.

mod copy;
mod query;
mod request;
mod row_limit;
mod snapshot;

use std::time::{Duration, SystemTime};

use futures_util::future::join4;
use outrigger_index::catalog::Leaf;
use outrigger_pg::position::SnapshotPosition;

pub use self::request::{LeafReadRequest, ReadError, Selection};
pub use self::row_limit::RowLimit;
use crate::connect::{Server, SessionKind};
use crate::error::SourceError;
use crate::sql::{Parameters, SqlConnection, snapshot_position_columns};

#[derive(Clone, Debug)]
pub struct Chunk {
    /// Concatenated rows of canonical datums.
    pub rows: Vec<u8>,
    pub row_count: usize,
    pub snapshot_position: SnapshotPosition,
    pub slot_active_pid: Option<i32>,
    /// How long the source held the lock to read and send the rows, by its own clock. It includes
    /// waits on a full socket buffer, but no other network delay.
    pub source_duration: Duration,
}

/// Checks that the leaf is as the request describes it. In particular, after a rewrite that the
/// snapshot does not see, the new relation file would appear empty.
const LEAF_CHECK_QUERY: &str = concat!(
    "SELECT ",
    snapshot_position_columns!(),
    ", (SELECT active_pid FROM pg_get_replication_slots() WHERE slot_name::text = $1),
    (CASE WHEN $3::text IS NULL THEN to_regclass($2) = $4::oid
          ELSE to_regclass($2) IN (SELECT pg_partition_ancestors($4::oid))
              AND coalesce(pg_get_partition_constraintdef($4::oid), 'true') = $3 END
     AND pg_relation_filenode($4::oid) = $5
     AND (SELECT relfilenode FROM pg_class WHERE oid = $4::oid) = $5
     AND $6::text[] <@ ARRAY(
         SELECT attname::text COLLATE \"default\" FROM pg_attribute
         WHERE attrelid = $4::oid AND attnum = ANY ($7))
    ) IS TRUE,
    clock_timestamp()"
);

const CLOCK_QUERY: &str = "SELECT clock_timestamp()";

impl SqlConnection {
    pub async fn read_leaf(&mut self, request: &LeafReadRequest<'_>) -> Result<Chunk, ReadError> {
        let query = self.build_read_statements(request).await?;
        let (check_statement, clock_statement, copy_statement) = tokio::try_join!(
            self.prepare_cached(LEAF_CHECK_QUERY),
            self.prepare_cached(CLOCK_QUERY),
            async { Ok(self.get_client().prepare(&query.copy_sql).await?) }
        )?;

        let Leaf { oid, filenode, attributes, .. } = request.leaf;
        let column_names: Vec<_> =
            request.columns.iter().map(|column| column.name.as_str()).collect();
        let attribute_numbers: Vec<_> =
            attributes.iter().map(|attribute| attribute.number).collect();
        let parameters: Parameters<'_> = &[
            &request.slot,
            &query.relation,
            &query.partition_constraint,
            &oid.0,
            &filenode.0,
            &column_names,
            &attribute_numbers,
        ];
        let steps = join4(
            self.get_client().query_one(&check_statement, parameters),
            self.get_client().batch_execute(&query.settings_sql),
            self.copy_rows(&copy_statement, request),
            self.get_client().query_one(&clock_statement, &[]),
        );
        let (check_result, settings_result, copy_result, end_time) =
            self.run_in_transaction(&query.lock_sql, steps).await?;

        let row = check_result?;
        if !row.try_get::<_, bool>(4)? {
            return Err(ReadError::SchemaChanged);
        }
        settings_result?;
        let (rows, row_count) = copy_result?;
        let end_time: SystemTime = end_time?.try_get(0)?;
        Ok(Chunk {
            rows,
            row_count,
            snapshot_position: self.parse_snapshot_position(&row)?,
            slot_active_pid: row.try_get(3)?,
            source_duration: end_time.duration_since(row.try_get(5)?).unwrap_or_default(),
        })
    }
}

impl Server {
    /// [`Server::connect_sql`] for [`SqlConnection::read_leaf`], which then returns
    /// [`ReadError::RowTooLarge`] for a row over `row_limit`.
    pub async fn connect_with_row_limit(
        &self,
        row_limit: &RowLimit,
    ) -> Result<SqlConnection, SourceError> {
        let mut session = self.start_session(SessionKind::Sql).await?;
        session.connection = row_limit.wrap_connection(session.connection);
        SqlConnection::new(session).await
    }
}
