//! An SQL connection to the source.
//!
//! Every method sends whole transactions, so dropping its future never leaves one open.

mod authenticated_socket;
mod blockers;
mod check;
mod instance;
mod postmaster;
mod publication;
mod resume_token;
mod slot;
mod snapshot_position;
mod writers;

use std::collections::HashMap;

use outrigger_pg::names::TableName;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, NoTls, Row, Statement};
use tokio_util::task::AbortOnDropHandle;

use self::authenticated_socket::AuthenticatedSocket;
pub use self::blockers::{Blocker, TableLock, describe_wait};
pub use self::check::ServerRequirements;
pub(crate) use self::check::is_synchronous_standby;
pub use self::resume_token::ResumeTokenCommit;
pub use self::slot::{Slot, SlotHolder};
pub use self::snapshot_position::WalBlockSize;
pub(crate) use self::snapshot_position::snapshot_position_columns;
use crate::catalog_cache::CatalogCache;
use crate::connect::{Canceller, Session, SessionInfo};
use crate::error::SourceError;

pub(crate) type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Sets the shortest `lock_timeout`, since 0 would disable it. A transaction that already holds a
/// lock needs this: waiting for another could make an application transaction the victim of a
/// deadlock.
pub(crate) const SET_MIN_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '1ms';";

pub struct SqlConnection {
    client: Client,
    statements: Mutex<HashMap<&'static str, Statement>>,
    pub(crate) session_info: SessionInfo,
    pub(crate) canceller: Canceller,
    pub(crate) catalog_cache: CatalogCache,
    pub(crate) has_open_snapshot: bool,
    /// Its sender is dropped when the connection closes.
    close_receiver: watch::Receiver<()>,
    _driver: AbortOnDropHandle<()>,
}

impl SqlConnection {
    pub(crate) async fn new(
        Session { connection: wire_connection, canceller, session_info }: Session,
    ) -> Result<SqlConnection, SourceError> {
        let mut config = Config::new();
        config.user("logged in").ssl_mode(tokio_postgres::config::SslMode::Disable);
        let (client, connection) =
            config.connect_raw(AuthenticatedSocket::new(wire_connection), NoTls).await?;
        let (close_sender, close_receiver) = watch::channel(());
        let driver = tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(error = %SourceError::from(error), "a source connection ended");
            }
            drop(close_sender);
        });
        Ok(SqlConnection {
            client,
            statements: Mutex::default(),
            session_info,
            canceller,
            catalog_cache: CatalogCache::default(),
            has_open_snapshot: false,
            close_receiver,
            _driver: AbortOnDropHandle::new(driver),
        })
    }

    pub fn get_client(&self) -> &Client {
        &self.client
    }

    /// Resolves when the connection has ended.
    pub async fn wait_until_closed(&self) {
        _ = self.close_receiver.clone().changed().await;
    }

    pub(crate) async fn prepare_cached(
        &self,
        text: &'static str,
    ) -> Result<Statement, SourceError> {
        if let Some(statement) = self.statements.lock().get(text) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(text).await?;
        self.statements.lock().insert(text, statement.clone());
        Ok(statement)
    }

    pub(crate) async fn query_rows(
        &self,
        text: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Vec<Row>, SourceError> {
        Ok(self.client.query(&self.prepare_cached(text).await?, parameters).await?)
    }

    pub(crate) async fn query_row(
        &self,
        text: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<Row, SourceError> {
        Ok(self.client.query_one(&self.prepare_cached(text).await?, parameters).await?)
    }

    /// Runs a query whose one value is JSON text.
    pub(crate) async fn query_json<T: serde::de::DeserializeOwned>(
        &self,
        text: &'static str,
        parameters: Parameters<'_>,
    ) -> Result<T, SourceError> {
        from_json(self.query_row(text, parameters).await?.try_get(0)?)
    }

    /// Runs statements as one transaction that does not wait for a synchronous standby.
    pub(crate) async fn execute_write(&self, statements: &str) -> Result<(), SourceError> {
        let batch = format!("SET LOCAL synchronous_commit = local; {statements}");
        Ok(self.client.batch_execute(&batch).await?)
    }
}

pub(crate) fn from_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, SourceError> {
    serde_json::from_str(text).map_err(SourceError::new_protocol_error)
}

/// Returns the schemas and the names of `tables`, for two array parameters.
pub(crate) fn split_table_names<'a>(
    tables: impl IntoIterator<Item = &'a TableName>,
) -> (Vec<&'a str>, Vec<&'a str>) {
    tables.into_iter().map(|table| (table.schema.as_str(), table.name.as_str())).unzip()
}
