//! One session: the tasks that follow the source for as long as its connections last.
//!
//! ```text
//! source ─► receive_frames ─► writer thread ─► view registry ◄─ probe
//!   ▲                          ▲    ▲   └─► run_sync_loop ─┐
//!   │                        load  catalog_reader          │
//!   └────────────────────── send_feedback ◄────────────────┘
//! ```
//!
//! The first task that fails ends all others. The connections close without waiting long for the
//! writer, so a stalled store never blocks the shutdown of the source.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use outrigger_pg::position::Lsn;
use outrigger_source::StreamWriter;
use tokio::runtime;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use crate::channels::SessionChannels;
use crate::connect::SourceConnections;
use crate::context::FollowerContext;
use crate::error::{FollowError, Result};
use crate::load;
use crate::replication_runtime::{ReplicationRuntime, RuntimeDriver};
use crate::writer::Writer;

mod catalog_reader;
mod history_check;
mod name_monitor;
mod probe;
mod stream;
mod stream_restart;
mod time_zones;

/// Commits within this time share one fsync, as asynchronous commits do in Postgres.
const SYNC_INTERVAL: Duration = Duration::from_millis(200);

/// How long a shutdown keeps the stream open in order to acknowledge the last commit.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns `Ok` only after a clean shutdown, which `cancel` requests.
pub async fn run(
    context: &Arc<FollowerContext>,
    connections: SourceConnections,
    replication_runtime: &ReplicationRuntime,
    load_runtime: &runtime::Handle,
    cancel: &CancellationToken,
) -> Result<()> {
    let SourceConnections {
        server,
        probe_sql,
        catalog_sql,
        stream,
        history_check,
        sender_pid,
        checkpoint,
        metadata,
    } = connections;
    debug!("streaming from {server} at {}", checkpoint.lsn);
    let (channels, inputs, catalog_requests) =
        SessionChannels::new(server, sender_pid, probe_sql.get_wal_block_size(), checkpoint.lsn);
    let (mut reader, mut feedback) = stream.split();
    reader.set_max_change_bytes(context.options.get_row_limits().max_row_bytes);
    let durable_lsn = watch::Sender::new(checkpoint.lsn);
    context.health.lock().reset_positions(&checkpoint);
    let checked_stream =
        history_check::run(context, &channels, &probe_sql, history_check, reader, &mut feedback);
    let Some(reader) = cancel.run_until_cancelled(checked_stream).await.transpose()? else {
        return Ok(());
    };
    context.view_registry.source_history.lock().postmaster_start_time =
        checkpoint.postmaster_start_time;
    let writer = Writer::new(
        Arc::clone(context),
        Arc::clone(&channels),
        (checkpoint, metadata),
        inputs,
        replication_runtime.clone(),
    )?;
    context.view_registry.update_views(|views| views.set_connected(true));
    *context.channels.lock() = Some(Arc::clone(&channels));
    context.health.lock().last_error = None;

    let receiver = replication_runtime.spawn_task(stream::receive_frames(
        Arc::clone(context),
        Arc::clone(&channels),
        reader,
    ));
    let mut writer = tokio::task::spawn_blocking(move || writer.run());
    let loader = load_runtime.spawn(load::run(Arc::clone(context), Arc::clone(&channels)));
    let probes = async {
        let sql = probe_sql;
        tokio::try_join!(probe::run(context, &channels, &sql), name_monitor::run(&channels, &sql))
    };
    let mut has_writer_ended = false;
    let failure = tokio::select! {
        () = cancel.cancelled() => None,
        ended = receiver => Some(extract_task_error(ended)),
        Err(error) = stream::send_feedback(context, &channels, &mut feedback, durable_lsn.subscribe()) => Some(error),
        Err(error) = run_sync_loop(context, &channels, &durable_lsn) => Some(error),
        Err(error) = probes => Some(error),
        Err(error) = catalog_reader::run(context, &channels, catalog_sql, catalog_requests) => Some(error),
        Err(error) = stream_restart::run(context, &channels) => Some(error),
        error = time_zones::run(context, &channels, load_runtime) => Some(error),
        ended = AbortOnDropHandle::new(loader) => Some(extract_task_error(ended)),
        ended = &mut writer => {
            has_writer_ended = true;
            Some(extract_task_error(ended))
        }
    };

    let feedback = failure.is_none().then_some(feedback);
    *context.channels.lock() = None;
    context.view_registry.update_views(|views| views.set_connected(false));
    if let Some(error) = &failure {
        context.health.lock().record_error(error);
    }
    channels.stop_writer();
    // The stream closes only when its task is next run, which must not depend on the writer.
    replication_runtime.set_driver(|| RuntimeDriver::DedicatedThread);
    let final_sync = async {
        if !has_writer_ended {
            writer.await??;
        }
        sync_store(context, &channels).await
    };
    let final_sync = acknowledge_final_lsn(final_sync, feedback).await;
    failure.map_or(final_sync, Err)
}

/// The next start does not depend on this acknowledgement. It only lets the source free WAL sooner.
async fn acknowledge_final_lsn(
    durable_lsn: impl Future<Output = Result<Lsn>>,
    feedback: Option<StreamWriter>,
) -> Result<()> {
    let mut durable_lsn = pin!(durable_lsn);
    let Ok(position) = timeout(FINAL_COMMIT_TIMEOUT, &mut durable_lsn).await else {
        drop(feedback);
        return durable_lsn.await.map(drop);
    };
    let position = position?;
    if let Some(mut feedback) = feedback {
        let _ =
            timeout(SYNC_INTERVAL, feedback.send_status_update(position, position, false)).await;
    }
    Ok(())
}

fn extract_task_error<T>(task_result: Result<Result<T>, tokio::task::JoinError>) -> FollowError {
    match task_result {
        Ok(Ok(_)) => FollowError::Internal("a task returned before the end of its session".into()),
        Ok(Err(error)) => error,
        Err(error) => error.into(),
    }
}

/// Fsyncs the writer's commits. Only a position that this sends to `durable_lsn` is acknowledged.
async fn run_sync_loop(
    context: &FollowerContext,
    channels: &SessionChannels,
    durable_lsn: &watch::Sender<Lsn>,
) -> Result<()> {
    let mut commits = channels.written_lsn.subscribe();
    commits.mark_changed();
    while commits.changed().await.is_ok() {
        durable_lsn.send_replace(sync_store(context, channels).await?);
        tokio::time::sleep(SYNC_INTERVAL).await;
    }
    Ok(())
}

/// Returns the position that is now durable.
async fn sync_store(context: &FollowerContext, channels: &SessionChannels) -> Result<Lsn> {
    let (store, written_lsn) = (context.store.clone(), *channels.written_lsn.borrow());
    tokio::task::spawn_blocking(move || store.sync()).await??;
    context.health.lock().positions.durable = Some(written_lsn);
    Ok(written_lsn)
}
