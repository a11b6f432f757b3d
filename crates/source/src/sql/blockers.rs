//! The transactions that block the follower, and how an operator ends each.
//!
//! A description has no elapsed time, so it is constant during the wait. It omits the statement,
//! which may contain the application's data.

use outrigger_pg::Oid;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::position::Xid;
use serde::Deserialize;

use super::{Parameters, SqlConnection, from_json};
use crate::error::SourceError;

/// Describes the row of `pg_stat_activity` for the backend `$pid`.
macro_rules! backend_description {
    ($pid:literal) => {
        concat!(
            "'backend ' || ",
            $pid,
            " || coalesce((
                SELECT ' (' || nullif(concat_ws(', ', 'user ' || usename,
                    'application ' || nullif(application_name, ''), 'from ' || host(client_addr),
                    state, 'begun at ' || to_char(xact_start, 'YYYY-MM-DD HH24:MI:SS TZ')), '') || ')'
                FROM pg_stat_activity WHERE pid = ",
            $pid,
            "), '')"
        )
    };
}

/// One [`Blocker`] for each granted lock that meets `$condition`. A prepared transaction's locks
/// have no pid, and it has no backend to terminate.
macro_rules! blockers_query {
    ($condition:literal) => {
        concat!(
            "WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
            SELECT json_build_object(
                'relation', relation::int8,
                'description', coalesce('prepared transaction ' || quote_literal(gid), ",
            backend_description!("held.pid"),
            "),
                'remedy', CASE WHEN gid IS NULL
                    THEN format('let it finish, or end it with SELECT pg_terminate_backend(%s);', pid)
                    ELSE format(
                        E'have its transaction manager finish it, or connect to the database %I as '
                        'the role %I and run one of:\\nCOMMIT PREPARED %3$L;\\nROLLBACK PREPARED %3$L;',
                        prepared.database, owner, gid) END)::text
            FROM locks held LEFT JOIN LATERAL (
                SELECT p.* FROM locks own JOIN pg_prepared_xacts p ON transaction = transactionid
                WHERE held.pid IS NULL AND own.pid IS NULL
                  AND own.virtualtransaction = held.virtualtransaction) prepared ON true
            WHERE granted AND (pid IS NOT NULL OR gid IS NOT NULL) AND ",
            $condition,
            " ORDER BY pid, gid"
        )
    };
}

const BACKEND_DESCRIPTION_QUERY: &str = concat!("SELECT ", backend_description!("$1::int"));

const BACKEND_BLOCKERS_QUERY: &str = blockers_query!(
    "mode = 'ExclusiveLock'
     AND transactionid IN (SELECT transactionid FROM locks WHERE pid = $1 AND NOT granted)"
);

const TRANSACTION_BY_XID_QUERY: &str =
    blockers_query!("mode = 'ExclusiveLock' AND transactionid::text::int8 = $1");

const TABLE_LOCK_HOLDERS_QUERY: &str = blockers_query!(
    "locktype = 'relation' AND relation = ANY ($1) AND mode = ANY ($2)
     AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())"
);

/// A backend or a prepared transaction.
#[derive(Clone, Debug, Deserialize)]
pub struct Blocker {
    /// The table that it has locked, if the wait is for a table lock.
    pub relation: Option<Oid>,
    pub description: String,
    pub remedy: String,
}

/// The operation that needs a lock on a table.
#[derive(Clone, Copy)]
pub enum TableLock {
    Read,
    Publish,
}

impl TableLock {
    fn list_conflicting_modes(self) -> &'static [&'static str] {
        match self {
            TableLock::Read => &["AccessExclusiveLock"],
            TableLock::Publish => &[
                "ShareUpdateExclusiveLock",
                "ShareLock",
                "ShareRowExclusiveLock",
                "ExclusiveLock",
                "AccessExclusiveLock",
            ],
        }
    }
}

/// Builds a diagnostic from `reason` and, if it is known, `blocker`.
pub fn describe_wait(reason: String, blocker: Option<&Blocker>) -> Diagnostic {
    match blocker {
        Some(blocker) => {
            Diagnostic::new(format!("{reason}: {}", blocker.description), &blocker.remedy)
        }
        None => Diagnostic::new(reason, "none is needed: the follower tries again"),
    }
}

impl SqlConnection {
    /// The transactions whose end the backend `pid` is waiting for.
    pub async fn list_blockers(&self, pid: i32) -> Result<Vec<Blocker>, SourceError> {
        self.query_blockers(BACKEND_BLOCKERS_QUERY, &[&pid]).await
    }

    /// `None` if the transaction `xid` has ended.
    pub async fn find_transaction(&self, xid: Xid) -> Result<Option<Blocker>, SourceError> {
        Ok(self.query_blockers(TRANSACTION_BY_XID_QUERY, &[&i64::from(xid.0)]).await?.pop())
    }

    /// The transactions whose locks on `tables` conflict with `lock`.
    pub async fn list_lock_holders(
        &self,
        tables: &[Oid],
        lock: TableLock,
    ) -> Result<Vec<Blocker>, SourceError> {
        let oids = Vec::from_iter(tables.iter().map(|oid| oid.0));
        self.query_blockers(TABLE_LOCK_HOLDERS_QUERY, &[&oids, &lock.list_conflicting_modes()])
            .await
    }

    pub(super) async fn describe_backend(&self, pid: i32) -> Result<String, SourceError> {
        Ok(self.query_row(BACKEND_DESCRIPTION_QUERY, &[&pid]).await?.try_get(0)?)
    }

    async fn query_blockers(
        &self,
        query: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Blocker>, SourceError> {
        self.query_rows(query, parameters)
            .await?
            .iter()
            .map(|row| from_json(row.try_get(0)?))
            .collect()
    }
}
