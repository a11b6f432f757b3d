//! The server side of the control socket.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Context;
use outrigger_apply::status::{IndexState, SourceStatus, State, Status};
use outrigger_pg::diagnostic::Diagnostic;
use serde_json::{Value, to_value};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{SetOnce, watch};
use tokio::task::JoinSet;

use super::{Endpoint, Reply, Request, ServiceHandles, send_message};
use crate::data_dir::{DataDir, DataDirLock, ignore_not_found};
use crate::exit;
use crate::report::{ProcessInfo, StatusReport};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// The delay after `accept` fails, for example because no file descriptor is free.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The process state that control requests are served from.
pub struct ControlState {
    pub start_time: Instant,
    pub process: ProcessInfo,
    pub endpoint: Endpoint,
    pub slot_name: String,
    /// Set once the store is open.
    pub service_handles: SetOnce<ServiceHandles>,
    /// Set once the store has failed, until the process restarts to reopen it.
    pub store_diagnostic: OnceLock<Diagnostic>,
}

impl ControlState {
    pub fn build_report(&self) -> StatusReport {
        let build_starting_status = || Status {
            source: SourceStatus { slot: self.slot_name.clone(), ..SourceStatus::default() },
            ..Status::default()
        };
        let uptime_seconds = self.start_time.elapsed().as_secs_f64();
        let mut status = self
            .service_handles
            .get()
            .map_or_else(build_starting_status, ServiceHandles::get_status);
        if let Some(Diagnostic { reason, remedy }) = self.store_diagnostic.get().cloned() {
            (status.state, status.reason, status.remedy) =
                (State::Blocked, Some(reason), Some(remedy));
            status.indexes.iter_mut().for_each(|index| index.state = IndexState::Blocked);
        }
        StatusReport {
            status,
            process: Some(ProcessInfo { uptime_seconds, ..self.process.clone() }),
        }
    }

    async fn execute_request(
        &self,
        line: &str,
        progress: watch::Sender<f64>,
    ) -> anyhow::Result<Value> {
        Ok(match serde_json::from_str(line).context("the follower runs another version")? {
            Request::Status => to_value(self.build_report())?,
            _ if let Some(diagnostic) = self.store_diagnostic.get() => {
                anyhow::bail!(diagnostic.clone())
            }
            Request::Endpoint => to_value(&self.endpoint)?,
            Request::Reload => {
                to_value(self.service_handles.wait().await.follower.reload_indexes().await?)?
            }
            Request::Verify(request) => {
                let progress = move |fraction| _ = progress.send(fraction);
                to_value(
                    self.service_handles.wait().await.verify_indexes(request, progress).await?,
                )?
            }
            Request::Quarantine(request) => {
                to_value(self.service_handles.wait().await.query_quarantine(request).await?)?
            }
        })
    }

    async fn handle_connection(self: Arc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let (reader, mut writer) = stream.split();
        let mut lines = BufReader::new(reader.take(MAX_REQUEST_BYTES)).lines();
        let Some(line) = lines.next_line().await? else { return Ok(()) };
        let (progress, mut progress_receiver) = watch::channel(0.0);
        let mut request_future = std::pin::pin!(self.execute_request(&line, progress));
        let result = loop {
            tokio::select! {
                result = &mut request_future => break result,
                Ok(()) = progress_receiver.changed() => {
                    let fraction = *progress_receiver.borrow_and_update();
                    send_message(&mut writer, Reply::<()>::Progress(fraction)).await?;
                }
                _disconnected = lines.next_line() => return Ok(()),
            }
        };
        let to_failure_reply = |error| Reply::Failed {
            message: exit::format_error(&error),
            is_usage_error: exit::is_usage_error(&error),
        };
        send_message(&mut writer, result.map_or_else(to_failure_reply, Reply::Done)).await
    }
}

pub struct Listener(UnixListener);

impl Listener {
    /// Binds the control socket. The caller holds the lock, so an existing socket file is stale and
    /// is removed.
    pub fn bind(directory: &DataDir, _: &DataDirLock) -> anyhow::Result<Listener> {
        let listener = directory.with_socket(|path| {
            ignore_not_found(std::fs::remove_file(path))?;
            UnixListener::bind(path)
        });
        let path = directory.get_path().display();
        Ok(Listener(listener.with_context(|| format!("cannot open a control socket in {path}"))?))
    }

    /// Serves control connections. Dropping the future cancels the requests in progress.
    pub async fn accept_connections(self, control: Arc<ControlState>) -> ! {
        let mut connection_tasks = JoinSet::new();
        loop {
            match self.0.accept().await {
                Ok((stream, _)) => {
                    _ = connection_tasks.spawn(control.clone().handle_connection(stream))
                }
                Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
            }
            while connection_tasks.try_join_next().is_some() {}
        }
    }
}
