//! Creates a slot and writes its first checkpoint, for a store that cannot resume.

use std::time::Duration;

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::storage::Storage;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::position::Lsn;
use outrigger_source::SqlConnection;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::prepared_source::{CONNECT_TIMEOUT, PreparedSource};
use crate::context::FollowerContext;
use crate::error::{FollowError, Result, run_with_timeout};

/// Returns false if it was cancelled.
pub async fn start_from_new_slot(
    source: &mut PreparedSource,
    context: &FollowerContext,
    cancel: &CancellationToken,
) -> Result<bool> {
    let name = &context.options.slot;
    let canceller = source.replication.get_canceller();
    let creation_result = cancel.run_until_cancelled(create_slot(source, context)).await;
    if let Some(Ok(lsn)) = creation_result {
        info!("created the replication slot {name} at {lsn}");
        let Checkpoint { source_id, timeline, postmaster_start_time, .. } =
            source.checkpoint.clone();
        source.checkpoint =
            Checkpoint { postmaster_start_time, ..Checkpoint::new(source_id, timeline, lsn) };
        context.store.create_writer()?.commit(&source.checkpoint, Some(&source.metadata))?;
        return Ok(true);
    }
    let cleanup = async {
        canceller.cancel().await;
        if source.has_created_publication
            && let Err(error) = source.sql.drop_publication(name).await
        {
            warn!("the publication {name} is left on the source: {error}");
        }
    };
    // An unreachable source must not block the shutdown.
    let _ = tokio::time::timeout(Duration::from_secs(5), cleanup).await;
    creation_result.transpose().map(|_| false)
}

async fn create_slot(source: &mut PreparedSource, context: &FollowerContext) -> Result<Lsn> {
    let name = &context.options.slot;
    if source.slot.take().is_some() {
        info!("replacing the replication slot {name}, which the store cannot continue from");
        source.sql.drop_slot(name).await?;
    }
    let (is_failover_slot, pid) = (source.is_failover_slot, source.replication.get_backend_pid());
    tokio::select! {
        created = source.replication.create_slot(name, is_failover_slot) => Ok(created?),
        error = report_slot_blockers(context, &source.sql, pid) => Err(error),
    }
}

/// Creating a slot waits for every open transaction that has written. This reports the first one.
async fn report_slot_blockers(
    context: &FollowerContext,
    sql: &SqlConnection,
    pid: i32,
) -> FollowError {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let blockers = match run_with_timeout(CONNECT_TIMEOUT, sql.list_blockers(pid)).await {
            Ok(blockers) => blockers,
            Err(error) => return error,
        };
        let health = &mut *context.health.lock();
        health.last_error = blockers.first().map(|blocker| {
            let cause = health.rebuild_cause.as_ref().map(|cause| format!("{}; ", cause.reason));
            let (cause, description) = (cause.unwrap_or_default(), &blocker.description);
            let reason = format!("{cause}creating the replication slot waits for {description}");
            Diagnostic::new(reason, &blocker.remedy)
        });
    }
}
