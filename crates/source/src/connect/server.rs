//! One server among the hosts of a [`Source`].

use std::{fmt, io};

use super::settings::{ConnectionSettings, Host};
use super::socket::{self, Address};
use super::source::Source;
use crate::error::SourceError;

/// One address of one host.
#[derive(Clone, Debug)]
pub struct Server {
    pub(super) source: Source,
    pub(super) host: Host,
    pub(super) address: Address,
}

impl Source {
    /// Returns one server for each address of `host`.
    pub(crate) async fn resolve_servers(&self, host: &Host) -> Result<Vec<Server>, SourceError> {
        let settings = self.load_settings()?;
        let addresses =
            run_with_connect_timeout(host, &settings, socket::resolve_host(host)).await?;
        let create_server = |address| Server { source: self.clone(), host: host.clone(), address };
        Ok(addresses.into_iter().map(create_server).collect())
    }
}

/// Runs `step` within `connect_timeout`, and adds `host` to its error.
pub(super) async fn run_with_connect_timeout<T>(
    host: &Host,
    settings: &ConnectionSettings,
    step: impl Future<Output = Result<T, SourceError>>,
) -> Result<T, SourceError> {
    let timeout = settings.connect_timeout;
    let result = tokio::time::timeout(timeout, step).await.unwrap_or_else(|_| {
        Err(io::Error::new(io::ErrorKind::TimedOut, format!("no response within {timeout:?}"))
            .into())
    });
    result.map_err(|cause| SourceError::Connect { host: host.to_string(), cause: cause.into() })
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)
    }
}
