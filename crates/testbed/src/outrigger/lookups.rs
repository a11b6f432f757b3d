//! Sends lookups to a running Outrigger.

use tokio_postgres::error::SqlState;
use tokio_postgres::{Config, Error};

use super::Outrigger;
use crate::client::{Client, Rows, assert_same_rows, describe_error};
use crate::postgres::Postgres;
use crate::wait::wait_until_ok;

const SET_STRONG_SQL: &str = "SET outrigger.consistency = 'strong'";

impl Outrigger {
    /// The URL for lookups, with the password.
    pub fn get_url(&self) -> String {
        let (user, password, database) = (Postgres::USER, Outrigger::PASSWORD, Postgres::DATABASE);
        format!("postgres://{user}:{password}@{}/{database}", self.listen_port.get_address())
    }

    /// The HTTP URL of a path such as `/v1/query`.
    pub fn get_http_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.http_port.get_address())
    }

    pub async fn try_connect(&self) -> Result<Client, Error> {
        Client::connect(&self.get_url().parse::<Config>()?).await
    }

    /// Connects with the default session settings, as soon as the process listens.
    pub async fn connect_client(&self) -> Client {
        wait_until_ok("outrigger to listen", async || {
            self.assert_running();
            self.try_connect().await.map_err(|error| describe_error(&error))
        })
        .await
    }

    /// Connects with strong consistency, so that lookups see every earlier commit.
    pub async fn connect_strong_client(&self) -> Client {
        let client = self.connect_client().await;
        client.run(SET_STRONG_SQL).await;
        client
    }

    /// Runs `sql` as a strong lookup, and retries while it fails with a transient SQLSTATE (index
    /// building, stale view, overload or timeout).
    pub async fn query_rows(&self, sql: &str) -> Rows {
        const TRANSIENT_SQLSTATES: [SqlState; 3] = [
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            SqlState::INSUFFICIENT_RESOURCES,
            SqlState::QUERY_CANCELED,
        ];
        let client = self.connect_strong_client().await;
        wait_until_ok(sql, async || {
            client.try_query_rows(sql).await.map_err(|error| {
                let is_transient =
                    error.code().is_some_and(|code| TRANSIENT_SQLSTATES.contains(code));
                assert!(is_transient, "{sql}\n{}", describe_error(&error));
                describe_error(&error)
            })
        })
        .await
    }

    /// Asserts that the first result of `sql` as a strong lookup equals the result on `source`, in
    /// the same order if it has an `ORDER BY`. There must be no concurrent writes. Returns the
    /// rows.
    pub async fn assert_matches_source(&self, source: &Postgres, sql: &str) -> Rows {
        assert_same_rows(sql, source.query_rows(sql).await, self.query_rows(sql).await)
    }
}
