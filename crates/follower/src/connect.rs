//! Opens the connections of a session: the checks, the resume decision, the publication and the slot.

use tokio_util::sync::CancellationToken;

use crate::context::FollowerContext;
use crate::error::{Result, run_with_timeout};
use crate::replication_runtime::ReplicationRuntime;

mod new_slot;
mod prepared_source;
mod primary;

use prepared_source::{CONNECT_TIMEOUT, PreparedSource};
pub use prepared_source::{ConnectAttempt, SourceConnections};

/// Returns `None` if it was cancelled.
pub async fn connect_to_source(
    context: &FollowerContext,
    replication_runtime: &ReplicationRuntime,
    attempt: &mut ConnectAttempt,
    cancel: &CancellationToken,
) -> Result<Option<SourceConnections>> {
    let prepared_source = run_with_timeout(
        CONNECT_TIMEOUT,
        PreparedSource::new(context, replication_runtime, attempt),
    );
    let Some(prepared_source) = cancel.run_until_cancelled(prepared_source).await else {
        return Ok(None);
    };
    let mut prepared_source = prepared_source?;
    if prepared_source.checkpoint.is_invalidated
        && !new_slot::start_from_new_slot(&mut prepared_source, context, cancel).await?
    {
        return Ok(None);
    }
    attempt.is_first = false;
    cancel
        .run_until_cancelled(run_with_timeout(
            CONNECT_TIMEOUT,
            prepared_source.start_stream(context),
        ))
        .await
        .transpose()
}
