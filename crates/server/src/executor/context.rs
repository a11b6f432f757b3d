//! The session state that one statement runs with, and the events that can end it early.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::freshness::ReadConsistency;
use outrigger_pg::{ClientError, ErrorReason, SqlState};
use outrigger_store::ReadView;
use outrigger_value::budget::{Budget, BudgetError, Quota};

use crate::interrupt::Interrupt;
use crate::refusal::Result;
use crate::settings::Settings;
use crate::socket::Peer;

/// The time slice of a step on a connection's thread: about 1,000 index entries.
const INLINE_SLICE_WORK: u32 = 1 << 17;

pub struct StatementContext<'a> {
    pub arrival_time: Instant,
    pub consistency: ReadConsistency,
    /// The view of a REPEATABLE READ transaction, which is used regardless of `consistency`.
    pub snapshot: Option<&'a Arc<ReadView>>,
    pub settings: &'a Arc<Settings>,
    /// The connection's share of the memory.
    pub memory_quota: &'a Arc<Quota>,
    pub interrupt: &'a Interrupt,
    pub peer: &'a Peer,
}

/// A timeout of `None` is disabled.
#[derive(Clone, Copy)]
pub enum Deadline {
    /// Measured from arrival. The string names what the statement is waiting for.
    Ingress(Option<Duration>, &'static str),
    Processing(Option<Duration>, Instant),
}

impl StatementContext<'_> {
    /// Runs `step` on this thread. Returns `None` if it exhausted its work, so that it must be
    /// repeated or resumed on a scan thread.
    pub fn try_step_inline<T>(&self, step: impl FnOnce() -> T) -> Result<Option<T>> {
        match Budget::new(INLINE_SLICE_WORK, self.memory_quota).run(step) {
            Ok(output) => Ok(Some(output)),
            Err(BudgetError::WorkExhausted) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Checks `deadline` and cancel requests before work that needs no wait.
    pub fn check_deadline(&self, deadline: Deadline) -> Result<()> {
        if self.interrupt.is_raised() {
            return Err(build_cancellation_error("user request"));
        }
        match self.get_timeout_and_start(deadline) {
            (Some(timeout), start) if start.elapsed() >= timeout => {
                Err(deadline.to_timeout_error(timeout))
            }
            _ => Ok(()),
        }
    }

    /// Drops `work` at the deadline, at the session's `statement_timeout`, on a cancel request or
    /// once the client has disconnected. Every wait of a lookup goes through here.
    pub async fn run_with_deadline<T>(
        &self,
        deadline: Deadline,
        work: impl Future<Output = T>,
    ) -> Result<T> {
        let (timeout, start) = self.get_timeout_and_start(deadline);
        tokio::select! {
            biased;
            () = self.interrupt.wait_until_raised() => Err(build_cancellation_error("user request")),
            _ = wait_for_timeout(self.arrival_time, self.settings.statement_timeout) => Err(build_cancellation_error("statement timeout")),
            timeout = wait_for_timeout(start, timeout) => Err(deadline.to_timeout_error(timeout)),
            output = work => Ok(output),
            () = self.peer.wait_for_disconnect() => Err(ClientError::client_disconnected("it has closed the connection")),
        }
    }

    fn get_timeout_and_start(&self, deadline: Deadline) -> (Option<Duration>, Instant) {
        match deadline {
            Deadline::Ingress(timeout, _) => (timeout, self.arrival_time),
            Deadline::Processing(timeout, start) => (timeout, start),
        }
    }
}

impl Deadline {
    fn to_timeout_error(self, timeout: Duration) -> ClientError {
        match self {
            Deadline::Ingress(_, wait_description) => {
                let message = format!(
                    "the ingress deadline of {timeout:?} passed while waiting for {wait_description}"
                );
                ClientError::new(SqlState::INSUFFICIENT_RESOURCES, message)
                    .with_hint("Try again shortly, or raise the setting `ingress_deadline`.")
                    .with_reason(ErrorReason::IngressDeadline)
            }
            Deadline::Processing(..) => ClientError::new(
                SqlState::QUERY_CANCELED,
                format!("the processing timeout of {timeout:?} passed"),
            )
            .with_hint(
                "Narrow the lookup, or raise the setting `processing_timeout`. Each FETCH \
                         from a cursor has a timeout of its own.",
            )
            .with_reason(ErrorReason::ProcessingTimeout),
        }
    }
}

fn build_cancellation_error(cause: &str) -> ClientError {
    ClientError::new(SqlState::QUERY_CANCELED, format!("canceling statement due to {cause}"))
}

/// Resolves to `timeout` once it has elapsed since `start`.
async fn wait_for_timeout(start: Instant, timeout: Option<Duration>) -> Duration {
    let Some(timeout) = timeout else { return std::future::pending().await };
    // The runtime fires timers only between polls, so an elapsed timeout must not depend on one.
    if let Some(remaining_time) = timeout.checked_sub(start.elapsed()) {
        tokio::time::sleep(remaining_time).await;
    }
    timeout
}
