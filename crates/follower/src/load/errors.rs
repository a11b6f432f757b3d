//! Errors of the source delay a load, and do not end the session.

use std::time::Duration;

use crate::context::FollowerContext;
use crate::error::{FollowError, Result};

pub const ERROR_RETRY_DELAY: Duration = Duration::from_secs(1);

/// Records `error` for the status and waits for [`ERROR_RETRY_DELAY`], or returns it if it is fatal.
pub async fn record_load_error(context: &FollowerContext, error: FollowError) -> Result<()> {
    match error {
        FollowError::Source(error) => {
            let mut health = context.health.lock();
            health.load_error = Some(error.to_diagnostic());
            health.is_load_blocked = error.is_unreadable_value();
        }
        // The session is ending, and reports the error that ended it.
        FollowError::NotConnected => {}
        // It is reported for its table only, and its claim has its own delay.
        FollowError::OversizedRow(_) => return Ok(()),
        other => return Err(other),
    }
    tokio::time::sleep(ERROR_RETRY_DELAY).await;
    Ok(())
}
