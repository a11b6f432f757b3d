//! Runs one session after another, and decides after each whether to retry, rebuild or exit.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use outrigger_apply::resume::{self, RebuildCause};
use outrigger_apply::status::State;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_store::{CommittedState, ReadView, Store};
use parking_lot::Mutex;
use tokio::runtime;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::connect::{ConnectAttempt, connect_to_source};
use crate::context::FollowerContext;
use crate::error::{FollowError, Result};
use crate::health::Health;
use crate::replication_runtime::ReplicationRuntime;
use crate::{
    FollowerHandle, Options, disk_space, indexes_file, session, status_monitor, store_monitor,
};

const RETRY_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(BLOCKED_RETRY_DELAY)
    .without_max_times();
/// Short enough for lookups to be fresh again within two seconds of a promotion.
const MAX_TRANSIENT_RETRY_DELAY: Duration = Duration::from_millis(500);
const BLOCKED_RETRY_DELAY: Duration = Duration::from_secs(2);
/// Long enough for the source to detect that the previous follower process has died.
const SLOT_RELEASE_TIMEOUT: Duration = Duration::from_secs(10);
const REBUILD_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_mins(10))
    .without_max_times();
/// A rebuild this long after the previous one is not delayed.
const REBUILD_BACKOFF_WINDOW: Duration = Duration::from_hours(1);

pub struct Follower {
    context: Arc<FollowerContext>,
}

impl Follower {
    pub fn new(options: Options, store: Store) -> Result<Follower> {
        let statements = match options.is_reopening {
            true => indexes_file::read_statements_for_reopen(
                &options,
                &store.read_committed_state()?.metadata,
            )?,
            false => indexes_file::read_statements(&options)?,
        };
        disk_space::prepare_store(&store, &statements, options.is_reopening)?;
        let CommittedState { checkpoint, mut metadata } = store.read_committed_state()?;
        metadata.edit_schema(|draft| {
            draft.declare_indexes(statements.iter().map(|statement| &statement.definition))
        });
        let metadata = Arc::new(metadata);
        let mut health = Health::default();
        health.source.slot = options.slot.clone();
        health.rebuild_cause = store.get_discard_cause().map(|cause| {
            let remedy = "wait for the build; if this recurs, replace the data directory's disk";
            Diagnostic::new(format!("rebuilding: {cause}"), remedy)
        });
        let context = FollowerContext {
            options,
            store,
            view_registry: Arc::default(),
            statements: Mutex::new(statements.into()),
            channels: Mutex::default(),
            health: Mutex::new(health),
            build_estimates: Mutex::default(),
            paused_builds: Default::default(),
            large_row_lock: Arc::default(),
            restarted_tables: Mutex::default(),
        };
        context.store.load_time_zones(context.view_registry.time_zones.get_registry())?;
        context.view_registry.update_views(|views| views.set_metadata(Arc::clone(&metadata)));
        if let Some(checkpoint) = checkpoint {
            context.health.lock().reset_positions(&checkpoint);
            if checkpoint.partial_transaction.is_none() && !checkpoint.is_unvalidated {
                let view =
                    ReadView::new(context.store.take_snapshot(), metadata, checkpoint.lsn, None);
                context.view_registry.update_views(|views| views.restore_view(view.into()));
            }
        }
        Ok(Follower { context: Arc::new(context) })
    }

    pub fn get_handle(&self) -> FollowerHandle {
        FollowerHandle::new(Arc::clone(&self.context))
    }

    /// Follows the source until `cancel`, until a fatal error, or until the store must
    /// be reopened.
    pub async fn run(self, cancel: CancellationToken) -> Result<()> {
        let context = self.context;
        let load_runtime = runtime::Handle::current();
        // Feedback and probes get a thread that no lookup or load can keep busy.
        tokio::task::spawn_blocking(move || {
            let to_internal_error = |error: io::Error| FollowError::Internal(error.to_string());
            let runtime = runtime::Builder::new_current_thread().enable_all().build();
            let (runtime, replication_runtime) = (runtime.map_err(to_internal_error)?, ReplicationRuntime::start().map_err(to_internal_error)?);
            let cancel = cancel.child_token();
            let result = runtime.block_on(async {
                tokio::select! {
                    result = supervise_sessions(&context, &replication_runtime, &load_runtime, &cancel) => result,
                    never = status_monitor::run(&context) => never,
                    never = store_monitor::run(&context, &cancel) => never,
                }
            });
            runtime.shutdown_background();
            if let Some(error) = store_monitor::get_fatal_error(&context) {
                return Err(error);
            }
            context.health.lock().state = State::Stopped;
            result.and_then(|()| Ok(context.store.flush(true)?))
        })
        .await?
    }
}

async fn supervise_sessions(
    context: &Arc<FollowerContext>,
    replication_runtime: &ReplicationRuntime,
    load_runtime: &runtime::Handle,
    cancel: &CancellationToken,
) -> Result<()> {
    let started_at = Instant::now();
    let is_new = context.store.read_committed_state()?.checkpoint.is_none();
    // The settings have worked before, so failures are retried as they are after any session.
    let is_recovering = context.options.is_reopening || (is_new && context.store.has_discarded());
    let mut attempt = ConnectAttempt { is_first: !is_recovering, is_text_only: false };
    let (mut retry_delays, mut rebuild_backoff) =
        (RETRY_BACKOFF.build(), RebuildBackoff::default());
    loop {
        let session_result =
            match connect_to_source(context, replication_runtime, &mut attempt, cancel).await {
                Ok(None) => return Ok(()),
                Ok(Some(connections)) => {
                    let session_started_at = Instant::now();
                    let session_result = session::run(
                        context,
                        connections,
                        replication_runtime,
                        load_runtime,
                        cancel,
                    )
                    .await;
                    if session_started_at.elapsed() > BLOCKED_RETRY_DELAY {
                        retry_delays = RETRY_BACKOFF.build();
                    }
                    context.health.lock().counters.reconnects += 1;
                    session_result
                }
                Err(error) => Err(error),
            };
        let Err(error) = session_result else { return Ok(()) };
        store_monitor::handle_session_error(context, &error)?;
        // A new follower exits at its first error, which is probably in the settings. One that has
        // run before retries transient errors.
        let is_permanent = match error {
            FollowError::SlotHeld { .. } if is_new => started_at.elapsed() > BLOCKED_RETRY_DELAY,
            FollowError::SlotHeld { .. } => started_at.elapsed() > SLOT_RELEASE_TIMEOUT,
            _ if error.to_store_failure().is_some() => false,
            _ => is_new || !error.is_transient(),
        };
        if error.is_fatal() || (attempt.is_first && is_permanent) {
            return Err(error);
        }
        attempt.is_text_only |= matches!(error, FollowError::NeedsTextFormat);
        let (mut error, mut delay) = (error, retry_delays.next().unwrap_or(BLOCKED_RETRY_DELAY));
        if error.is_transient() {
            delay = delay.min(MAX_TRANSIENT_RETRY_DELAY);
        }
        if let FollowError::RebuildRequired(cause) = &error {
            delay = delay.max(rebuild_backoff.compute_delay(cause));
            error = discard_stored_data(context, cause).err().unwrap_or(error);
        }
        context.health.lock().record_error(&error);
        if cancel.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
            return Ok(());
        }
    }
}

/// Durably discards the stored tables, before a new slot can hide the gap. Open views keep the old
/// data for as long as it may be read.
fn discard_stored_data(context: &FollowerContext, cause: &RebuildCause) -> Result<()> {
    warn!("rebuilding every index, because {cause}");
    if cause.is_history_diverged() {
        context.abandon_history();
    }
    context.view_registry.update_views(|views| views.supersede_views());
    let remedy = match cause {
        RebuildCause::SlotInvalidated(_) => {
            "if this recurs, raise max_slot_wal_keep_size on the source"
        }
        RebuildCause::UnreadableValue(_) => {
            "keep such values out of every column of the indexed tables"
        }
        _ => "none is needed: wait for the build",
    };
    context.health.lock().rebuild_cause =
        Some(Diagnostic::new(format!("rebuilding: {cause}"), remedy));
    if let CommittedState { checkpoint: Some(checkpoint), metadata } =
        context.store.read_committed_state()?
    {
        resume::discard_tables(&context.store.create_writer()?, checkpoint, metadata)?;
    }
    Ok(context.store.sync()?)
}

/// Delays repeated rebuilds, so that a source that keeps invalidating the slot is not also scanned
/// continuously.
#[derive(Default)]
struct RebuildBackoff(Option<(Instant, ExponentialBackoff)>);

impl RebuildBackoff {
    fn compute_delay(&mut self, cause: &RebuildCause) -> Duration {
        if !matches!(cause, RebuildCause::SlotInvalidated(_) | RebuildCause::UnreadableValue(_)) {
            return Duration::ZERO;
        }
        let (delay, delays) = match self.0.take() {
            Some((rebuilt_at, mut delays)) if rebuilt_at.elapsed() < REBUILD_BACKOFF_WINDOW => {
                (delays.next(), delays)
            }
            _ => (None, REBUILD_BACKOFF.build()),
        };
        self.0 = Some((Instant::now(), delays));
        delay.unwrap_or_default()
    }
}
