//! Recovers from a failure of the store by executing this program again, under the same process id.
//!
//! RocksDB rejects writes after an I/O error until it is reopened, and clients, delivery and the
//! follower all hold references to the open store. A new process image holds none. While the disk
//! keeps failing, the listeners stay closed and only the control socket responds, with `blocked`.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use outrigger_follower::FollowError;
use outrigger_store::{Failure, FailureKind, StoreError};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::control::ControlState;
use crate::data_dir::DataDir;

/// Passes the count of consecutive reopens to the next process image, for the backoff.
const REOPEN_COUNT_VARIABLE: &str = "_OUTRIGGER_REOPEN_COUNT";

const MIN_REOPEN_DELAY: Duration = Duration::from_millis(50);
const MAX_REOPEN_DELAY: Duration = Duration::from_secs(5);
/// A failure after this uptime resets the backoff.
const STABLE_UPTIME: Duration = Duration::from_secs(5);
/// How long the tasks may take to exit after a store failure.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub fn is_reopening() -> bool {
    get_reopen_count() > 0
}

fn get_reopen_count() -> u32 {
    env::var(REOPEN_COUNT_VARIABLE)
        .ok()
        .and_then(|reopen_count| reopen_count.parse().ok())
        .unwrap_or(0)
}

/// Returns the result of `services_future`, unless the store failed. In that case it re-executes
/// the process, and returns only if `stop_token` is cancelled or `exec` fails.
pub async fn supervise_store(
    services_future: impl Future<Output = anyhow::Result<()>>,
    directory: &DataDir,
    control: &ControlState,
    stop_token: &CancellationToken,
) -> anyhow::Result<()> {
    let failure = tokio::select! {
        result = services_future => {
            let Err(error) = result else { return Ok(()) };
            let failure = get_recorded_failure(control).or_else(|| get_open_failure(&error));
            failure.filter(|_| !stop_token.is_cancelled()).ok_or(error)?
        }
        failure = wait_for_shutdown_timeout(control) => failure,
    };
    let diagnostic = control.store_diagnostic.get_or_init(|| failure.to_diagnostic());
    tracing::error!(remedy = diagnostic.remedy, "reopening the store: {}", diagnostic.reason);

    let reopen_count =
        if control.start_time.elapsed() < STABLE_UPTIME { get_reopen_count() } else { 0 };
    let delay = (MIN_REOPEN_DELAY * (1 << reopen_count.min(16))).min(MAX_REOPEN_DELAY);
    stop_token.run_until_cancelled(sleep(delay)).await;
    let (path, cancel_token) = (directory.get_store_path(), stop_token.clone());
    let wait =
        move || outrigger_store::wait_for_disk(&path, &failure, || cancel_token.is_cancelled());
    tokio::task::spawn_blocking(wait).await?;
    if stop_token.is_cancelled() {
        return Ok(());
    }
    Err(reexecute_process(reopen_count.saturating_add(1)))
        .context("cannot restart to reopen the store")
}

fn get_recorded_failure(control: &ControlState) -> Option<Failure> {
    control.service_handles.get()?.follower.get_store_failure()
}

fn get_open_failure(error: &anyhow::Error) -> Option<Failure> {
    match error.downcast_ref::<FollowError>() {
        Some(error) => error.to_store_failure(),
        None => error.downcast_ref::<StoreError>()?.to_failure(),
    }
}

/// Resolves if a task is still blocked in the failed store after `SHUTDOWN_TIMEOUT`.
async fn wait_for_shutdown_timeout(control: &ControlState) -> Failure {
    loop {
        let failure = get_recorded_failure(control).filter(|it| it.kind != FailureKind::DiskFull);
        sleep(SHUTDOWN_TIMEOUT).await;
        if let Some(failure) = failure {
            return failure;
        }
    }
}

/// Replaces the process image, with the same arguments. Returns only if `exec` fails.
fn reexecute_process(reopen_count: u32) -> std::io::Error {
    // If an upgrade has replaced the executable, only `/proc/self/exe` refers to the running one.
    let program = env::current_exe().ok().filter(|path| path.exists());
    let mut command = Command::new(program.unwrap_or_else(|| "/proc/self/exe".into()));
    let mut arguments = env::args_os();
    command.arg0(arguments.next().unwrap_or_default()).args(arguments);
    command.env(REOPEN_COUNT_VARIABLE, reopen_count.to_string()).exec()
}
