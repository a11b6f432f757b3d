//! Finds the primary among the addresses of the listed hosts.

use std::time::Duration;

use futures_util::stream::{self, FuturesUnordered, Stream};
use futures_util::{FutureExt, StreamExt};

use crate::connect::{Host, Server, SessionKind, Source};
use crate::error::SourceError;
use crate::replication::ReplicationConnection;
use crate::sql::SqlConnection;

/// The delay after which the next address is tried concurrently with an unfinished attempt.
const ATTEMPT_DELAY: Duration = Duration::from_millis(200);

impl Source {
    /// Connects to the first listed host that responds and is an eligible primary: it is not in
    /// recovery, and it satisfies `target_session_attrs`.
    pub async fn connect_to_primary(&self) -> Result<(Server, SqlConnection), SourceError> {
        let hosts = self.list_hosts()?;
        race_attempts(hosts.iter().map(|host| self.try_host(host)).collect()).await
    }

    /// Connects to every address of every listed host concurrently. Yields, in order of completion,
    /// each eligible primary, and an error for each other address and each unresolved host.
    ///
    /// A server with several addresses is yielded once for each. Dropping the stream cancels the
    /// unfinished attempts. [`SourceError::combine`] reduces the errors to one.
    pub fn connect_to_primaries(
        &self,
    ) -> impl Stream<Item = Result<(Server, SqlConnection), SourceError>> + Send + Unpin + use<>
    {
        let hosts = match self.list_hosts() {
            Ok(hosts) => hosts,
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let connect_to_host = |host: Host| {
            let source = self.clone();
            let attempts = async move {
                match source.resolve_servers(&host).await {
                    Ok(servers) => FuturesUnordered::from_iter(
                        servers.into_iter().map(Server::into_sql_connection),
                    )
                    .boxed(),
                    Err(error) => stream::iter([Err(error)]).boxed(),
                }
            };
            attempts.flatten_stream().boxed()
        };
        stream::select_all(hosts.into_iter().map(connect_to_host)).boxed()
    }

    async fn try_host(&self, host: &Host) -> Result<(Server, SqlConnection), SourceError> {
        let servers = self.resolve_servers(host).await?;
        race_attempts(servers.into_iter().map(Server::into_sql_connection).collect()).await
    }
}

impl Server {
    pub async fn connect_sql(&self) -> Result<SqlConnection, SourceError> {
        SqlConnection::new(self.start_session(SessionKind::Sql).await?).await
    }

    pub async fn connect_replication(&self) -> Result<ReplicationConnection, SourceError> {
        Ok(ReplicationConnection::new(self.start_session(SessionKind::Replication).await?))
    }

    async fn into_sql_connection(self) -> Result<(Server, SqlConnection), SourceError> {
        let sql = self.connect_sql().await?;
        Ok((self, sql))
    }
}

impl SourceError {
    /// Reduces the errors of several connection attempts to one. A permanent error, such as a wrong
    /// password, takes precedence over unreachable hosts and standbys.
    pub fn combine(mut errors: Vec<SourceError>) -> SourceError {
        match errors.iter().position(|error| !error.is_transient()) {
            Some(index) => errors.swap_remove(index),
            None if errors.len() == 1 => errors.swap_remove(0),
            None => SourceError::NoPrimary(errors),
        }
    }
}

/// Starts each attempt when the previous one has failed, or after [`ATTEMPT_DELAY`].
async fn race_attempts<T>(
    attempts: Vec<impl Future<Output = Result<T, SourceError>>>,
) -> Result<T, SourceError> {
    let mut pending_attempts = attempts.into_iter();
    let mut running_attempts = FuturesUnordered::new();
    let mut errors = Vec::new();
    loop {
        running_attempts.extend(pending_attempts.next());
        match tokio::time::timeout(ATTEMPT_DELAY, running_attempts.next()).await {
            Ok(Some(Ok(value))) => return Ok(value),
            Ok(Some(Err(error))) => errors.push(error),
            Ok(None) => return Err(SourceError::combine(errors)),
            Err(_) => {}
        }
    }
}
