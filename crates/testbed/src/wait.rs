//! Polls conditions with a timeout, so that tests need no fixed sleeps.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// The default timeout. It is long, since only a failing test reaches it.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(90);

const INITIAL_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(150);

/// Waits until `condition` holds.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    wait_until_ok(description, async || {
        condition().await.then_some(()).ok_or("the condition is false")
    })
    .await
}

/// Retries `attempt` until it succeeds. Panics with its last error after [`WAIT_TIMEOUT`].
pub async fn wait_until_ok<T, E: Display>(
    description: &str,
    attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    wait_until_ok_with_timeout(WAIT_TIMEOUT, description, attempt).await
}

/// Like [`wait_until_ok`], with an explicit `timeout`.
pub async fn wait_until_ok_with_timeout<T, E: Display>(
    timeout: Duration,
    description: &str,
    mut attempt: impl AsyncFnMut() -> Result<T, E>,
) -> T {
    let started_at = Instant::now();
    let mut poll_interval = INITIAL_POLL_INTERVAL;
    loop {
        match tokio::time::timeout(timeout, attempt()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(_)) if started_at.elapsed() < timeout => {}
            Ok(Err(error)) => panic!("waited {timeout:?} for {description}: {error:#}"),
            Err(_) => panic!("waited {timeout:?} for {description}: the attempt did not return"),
        }
        tokio::time::sleep(poll_interval).await;
        poll_interval = (poll_interval * 3 / 2).min(MAX_POLL_INTERVAL);
    }
}
