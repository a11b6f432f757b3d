//! Confines a panic in a client's work to that client's connection.
//!
//! Unwinding drops the connection's socket, read views, permits and reservations. A client's work
//! never writes to the store, so no other task depends on its completion.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::task::Poll;
use std::thread;

thread_local! {
    static IS_ISOLATED: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread would now end only one connection. The process's panic hook
/// calls this to decide whether to abort.
pub fn is_panic_isolated() -> bool {
    IS_ISOLATED.get()
}

pub fn catch_panic<T>(work: impl FnOnce() -> T) -> thread::Result<T> {
    let was_isolated = IS_ISOLATED.replace(true);
    let result = catch_unwind(AssertUnwindSafe(work));
    IS_ISOLATED.set(was_isolated);
    result
}

/// Returns `None` if `task` panics.
pub async fn catch_task_panic<T>(task: impl Future<Output = T>) -> Option<T> {
    let mut task = pin!(task);
    poll_fn(|cx| catch_panic(|| task.as_mut().poll(cx).map(Some)).unwrap_or(Poll::Ready(None)))
        .await
}
