//! Runs long steps off the connections' threads.
//!
//! A step needs a permit to run. There are fewer permits than cores, which leaves one core for the
//! follower. A step that overdraws its time slice, even inside one expression, releases its permit
//! and queues for it again, so it delays other steps by about a slice.

use std::ops::ControlFlow;
use std::sync::Arc;

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::budget::{Budget, Quota};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::panics::catch_panic;
use crate::refusal::Result;
use crate::workers::get_core_count;

/// About 8,000 index entries.
const SLICE_WORK: u32 = 1 << 20;

pub struct ScanThreads(Arc<Semaphore>);

pub fn get_scan_thread_count() -> usize {
    get_core_count().saturating_sub(1).max(1)
}

pub async fn acquire_permit(semaphore: &Arc<Semaphore>) -> OwnedSemaphorePermit {
    semaphore.clone().acquire_owned().await.expect("the semaphore is never closed")
}

impl ScanThreads {
    pub fn new(thread_count: usize) -> ScanThreads {
        ScanThreads(Arc::new(Semaphore::new(thread_count)))
    }

    /// Runs `step` under a budget on `memory_quota`. Dropping the future cancels the step at its next
    /// yield. A panic in `step` is resumed in the caller.
    pub async fn run_step<T: Send + 'static>(
        &self,
        memory_quota: &Arc<Quota>,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let mut permit = Some(acquire_permit(&self.0).await);
        let (semaphore, cancel_token) = (self.0.clone(), CancellationToken::new());
        let _cancel_guard = cancel_token.clone().drop_guard();
        let yield_permit = move || {
            drop(permit.take());
            let next_permit = cancel_token.run_until_cancelled(acquire_permit(&semaphore));
            permit = Handle::current().block_on(next_permit);
            if permit.is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let memory_quota = memory_quota.clone();
        let task = tokio::task::spawn_blocking(move || {
            let budget = Budget::new(SLICE_WORK, &memory_quota).with_yield_callback(yield_permit);
            catch_panic(|| budget.run(step))
        });
        match task.await {
            Ok(Ok(result)) => Ok(result?),
            Ok(Err(panic_payload)) => std::panic::resume_unwind(panic_payload),
            Err(error) => Err(ClientError::new(SqlState::INTERNAL_ERROR, error.to_string())),
        }
    }
}

#[cfg(test)]
mod tests {
    use outrigger_value::budget::{BudgetError, charge_work};
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn endless_step_shares_the_only_thread_and_ends_when_its_future_is_dropped() {
        let (threads, quota) = (ScanThreads::new(1), Quota::new(0));
        let ((start_sender, start_receiver), (end_sender, end_receiver)) =
            (oneshot::channel(), oneshot::channel());
        let endless_step = threads.run_step(&quota, move || {
            start_sender.send(()).unwrap();
            end_sender.send(std::iter::repeat(1000).try_for_each(charge_work)).unwrap();
        });
        let short_step = async {
            start_receiver.await.unwrap();
            threads.run_step(&quota, || 7).await
        };
        tokio::select! {
            result = endless_step => panic!("the endless step returned {result:?}"),
            result = short_step => assert_eq!(result, Ok(7)),
        }
        assert_eq!(end_receiver.await.unwrap(), Err(BudgetError::Canceled));
    }
}
