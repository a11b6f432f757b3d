//! The client side of the control socket.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use outrigger_follower::{ReloadResult, VerifyRequest, VerifyResult};
use outrigger_opensearch::QuarantineListing;
use outrigger_pg::diagnostic::Diagnostic;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;

use super::{Endpoint, QuarantineRequest, Reply, Request, send_message};
use crate::data_dir::DataDir;
use crate::exit;
use crate::report::StatusReport;

/// The timeout of requests that the follower serves from memory.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to the control socket, which serves one request.
pub struct Client {
    stream: UnixStream,
    directory: DataDir,
}

impl Client {
    /// Returns `None` if no follower is running in `directory`.
    pub fn try_connect(directory: &DataDir) -> anyhow::Result<Option<Client>> {
        match directory.with_socket(|path| std::os::unix::net::UnixStream::connect(path)) {
            Ok(stream) => {
                stream.set_nonblocking(true)?;
                let stream = UnixStream::from_std(stream)?;
                Ok(Some(Client { stream, directory: directory.clone() }))
            }
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => Ok(None),
                ErrorKind::PermissionDenied => bail!(Diagnostic::new(
                    format!("{} belongs to another user", directory.get_path().display()),
                    "run this as the user that the follower runs as, such as with sudo -u",
                )),
                _ => bail!("cannot look into {}: {error}", directory.get_path().display()),
            },
        }
    }

    /// Connects to the follower in `directory`. If none is running, the error names `command`.
    pub fn connect(directory: &DataDir, command: &str) -> anyhow::Result<Client> {
        Client::try_connect(directory)?.ok_or_else(|| {
            let path = directory.get_path().display();
            anyhow!(Diagnostic::new(
                format!("{command} needs a running follower, and none runs in {path}"),
                "start one with `outrigger run`, or name its directory with --data-dir",
            ))
        })
    }

    pub async fn get_status(self) -> anyhow::Result<StatusReport> {
        self.send_request_with_timeout(Request::Status).await
    }

    pub async fn get_endpoint(self) -> anyhow::Result<Endpoint> {
        self.send_request_with_timeout(Request::Endpoint).await
    }

    pub async fn reload_indexes(self) -> anyhow::Result<ReloadResult> {
        self.send_request(Request::Reload, drop).await
    }

    pub async fn verify_indexes(
        self,
        request: VerifyRequest,
        on_progress: impl FnMut(f64),
    ) -> anyhow::Result<Vec<VerifyResult>> {
        self.send_request(Request::Verify(request), on_progress).await
    }

    pub async fn query_quarantine(
        self,
        request: QuarantineRequest,
    ) -> anyhow::Result<Vec<QuarantineListing>> {
        self.send_request(Request::Quarantine(request), drop).await
    }

    async fn send_request_with_timeout<T: DeserializeOwned>(
        self,
        request: Request,
    ) -> anyhow::Result<T> {
        let lock_holder = self.directory.describe_lock_holder();
        tokio::time::timeout(RESPONSE_TIMEOUT, self.send_request(request, drop)).await.map_err(
            |_| {
                Diagnostic::new(
                    format!("{lock_holder} has not answered for {} s", RESPONSE_TIMEOUT.as_secs()),
                    "if it is paused, continue it; else kill it and start it again, which loses \
                 nothing",
                )
            },
        )?
    }

    async fn send_request<T: DeserializeOwned>(
        mut self,
        request: Request,
        mut on_progress: impl FnMut(f64),
    ) -> anyhow::Result<T> {
        const FOLLOWER_STOPPED_MESSAGE: &str = "the follower stopped before it had answered";
        send_message(&mut self.stream, request).await.context(FOLLOWER_STOPPED_MESSAGE)?;
        let mut lines = BufReader::new(self.stream).lines();
        while let Some(line) = lines.next_line().await.context(FOLLOWER_STOPPED_MESSAGE)? {
            match serde_json::from_str(&line).context("the follower runs another version")? {
                Reply::Progress(fraction) => on_progress(fraction),
                Reply::Done(response) => return Ok(response),
                Reply::Failed { message, is_usage_error: true } => {
                    return Err(exit::new_usage_error(message));
                }
                Reply::Failed { message, is_usage_error: false } => bail!(message),
            }
        }
        bail!(FOLLOWER_STOPPED_MESSAGE)
    }
}
