//! The source's open transactions, from `pg_locks`.

use outrigger_pg::Oid;
use outrigger_pg::position::Xid;
use tokio_postgres::Row;

use super::SqlConnection;
use crate::error::SourceError;

/// A transaction also locks the ids of its subtransactions. The oldest id is its own.
const OPEN_WRITERS_QUERY: &str = "
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
    SELECT DISTINCT ON (virtualtransaction) transactionid::text::int8
    FROM locks
    WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN (
        SELECT virtualtransaction FROM locks
        WHERE locktype = 'relation' AND relation = ANY($1)
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND mode NOT IN ('AccessShareLock', 'RowShareLock', 'SIReadLock'))
    ORDER BY virtualtransaction, age(transactionid) DESC";

const OPEN_TRANSACTIONS_QUERY: &str = "
    SELECT transactionid::text::int8 FROM pg_locks
    WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted
      AND transactionid::text::int8 = ANY($1)";

impl SqlConnection {
    /// The transactions that have written, and may have written to one of `leaves`.
    pub async fn list_open_writers(&self, leaves: &[Oid]) -> Result<Vec<Xid>, SourceError> {
        let leaves: Vec<u32> = leaves.iter().map(|oid| oid.0).collect();
        parse_xids(self.query_rows(OPEN_WRITERS_QUERY, &[&leaves]).await?)
    }

    /// Those of `transactions` that a new snapshot might not see as ended.
    pub async fn filter_open_transactions(
        &self,
        transactions: &[Xid],
    ) -> Result<Vec<Xid>, SourceError> {
        let ids: Vec<i64> = transactions.iter().map(|xid| xid.0.into()).collect();
        parse_xids(self.query_rows(OPEN_TRANSACTIONS_QUERY, &[&ids]).await?)
    }
}

fn parse_xids(rows: Vec<Row>) -> Result<Vec<Xid>, SourceError> {
    rows.iter().map(|row| Ok(Xid(row.try_get::<_, i64>(0)? as u32))).collect()
}
