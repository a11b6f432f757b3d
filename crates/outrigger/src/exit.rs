//! Exit codes, error reporting and exiting on signals.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use console::style;
use nix::sys::signal::Signal;
use outrigger_follower::FollowError;
use outrigger_opensearch::DeliverError;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_source::SourceError;
use tokio::signal::unix::{self, SignalKind};

use crate::logging;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Success = 0,
    /// The command failed, the follower is unhealthy, or `verify` found differences.
    Failure = 1,
    Usage = 2,
    NotRunning = 3,
}

impl ExitStatus {
    pub fn from_success(is_success: bool) -> ExitStatus {
        if is_success { ExitStatus::Success } else { ExitStatus::Failure }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(exit: ExitStatus) -> ExitCode {
        ExitCode::from(exit as u8)
    }
}

/// Exits immediately with the code `128 + signal`, as a shell reports a signal.
///
/// `process::exit` would run RocksDB's destructors while its background threads are running, and
/// the kernel ignores a SIGKILL that PID 1 of a container sends to itself.
pub fn exit_on_signal(signal: Signal) -> ! {
    #[expect(unsafe_code, reason = "std has no exit that skips the exit handlers")]
    // SAFETY: `_exit` has no precondition.
    unsafe {
        nix::libc::_exit(128 + signal as i32)
    }
}

/// Exits on SIGINT, SIGTERM and SIGHUP when running as PID 1, for which the kernel ignores signals
/// that have no handler.
pub fn handle_signals_as_init() -> io::Result<()> {
    if std::process::id() != 1 {
        return Ok(());
    }
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let mut signal_stream = unix::signal(SignalKind::from_raw(signal as i32))?;
        tokio::spawn(async move {
            if signal_stream.recv().await.is_some() {
                exit_on_signal(signal);
            }
        });
    }
    Ok(())
}

/// An error in the arguments, the settings or an input file. Retrying does not help.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct UsageError(String);

pub fn new_usage_error(message: impl Display) -> anyhow::Error {
    UsageError(message.to_string()).into()
}

pub fn is_usage_error(error: &anyhow::Error) -> bool {
    error.is::<UsageError>() || error.downcast_ref().is_some_and(FollowError::is_usage_error)
}

/// Formats `error`, the causes that its message does not already include, and its remedy.
pub fn format_error(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    match error.downcast_ref::<SourceError>() {
        Some(error) => Diagnostic::new(text, error.to_diagnostic().remedy).to_string(),
        None => text,
    }
}

/// Converts `error` to a diagnostic, so that its message includes the remedy.
pub fn convert_delivery_error(error: DeliverError) -> anyhow::Error {
    error.to_diagnostic().into()
}

/// Prints `error`, and returns the exit status for it.
pub fn report_error(error: &anyhow::Error) -> ExitStatus {
    if error.is::<StdoutClosed>() {
        return ExitStatus::Failure;
    }
    if logging::is_json() {
        tracing::error!("{}", format_error(error));
    } else {
        eprintln!("{} {}", style("error:").for_stderr().red().bold(), format_error(error));
    }
    if is_usage_error(error) { ExitStatus::Usage } else { ExitStatus::Failure }
}

/// Standard output was closed, for example by `head`. No message is printed for this error.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
struct StdoutClosed;

pub fn convert_output_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => StdoutClosed.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    }
}
