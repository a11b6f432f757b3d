//! Signal handling for `run`. SIGTERM and SIGINT stop after the current batch, and a SIGINT during
//! shutdown exits immediately. SIGHUP reloads the indexes file.

use std::io;

use nix::sys::signal::SIGINT;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::systemd::send_notification;
use crate::commands::reload::format_reload_summary;
use crate::control::ControlState;
use crate::exit::exit_on_signal;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    /// After this call, signals are queued for [`Signals::handle_signals`] instead of terminating
    /// the process.
    pub fn install_handlers() -> io::Result<Signals> {
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    pub async fn handle_signals(self, control: &ControlState, stop_token: &CancellationToken) -> ! {
        let Signals { terminate, interrupt, hangup } = self;
        tokio::select! {
            never = handle_stop_signals(terminate, interrupt, stop_token) => never,
            never = handle_reload_signal(hangup, control) => never,
        }
    }
}

async fn handle_stop_signals(
    mut terminate: Signal,
    mut interrupt: Signal,
    stop_token: &CancellationToken,
) -> ! {
    loop {
        let is_forced_exit = tokio::select! {
            // A repeated SIGTERM forces no exit, since supervisors and wrappers may forward it
            // twice.
            _ = terminate.recv() => false,
            _ = interrupt.recv() => stop_token.is_cancelled(),
        };
        if is_forced_exit {
            tracing::warn!("stopping at once; the next run repeats the unfinished batch");
            exit_on_signal(SIGINT);
        }
        if !stop_token.is_cancelled() {
            tracing::info!("stopping after the current batch");
            send_notification("STOPPING=1");
            stop_token.cancel();
        }
    }
}

async fn handle_reload_signal(mut hangup: Signal, control: &ControlState) -> ! {
    loop {
        hangup.recv().await;
        match control.service_handles.wait().await.follower.reload_indexes().await {
            Ok(reload_result) => {
                tracing::info!("reloaded on SIGHUP: {}", format_reload_summary(&reload_result))
            }
            Err(error) => tracing::error!("SIGHUP changed nothing: {error}"),
        }
    }
}
