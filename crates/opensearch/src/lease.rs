//! The lease: a row on the source that says which follower of a group delivers.
//!
//! It expires by the source's clock. The holder counts the timeout from before it sent its last
//! renewal, so it stops sending before another follower can begin. If it is paused between that
//! check and a request, the request fails, because the next holder removes its write alias.
//!
//! Renewals have their own thread and connection, so that neither the cluster nor the store can
//! delay them.
//!
//! A follower that is not ready leaves the lease to one that is. If none is ready, it may hold the
//! lease, since some of its indexes may be deliverable.

mod readiness;
mod row;
pub mod schema;

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_source::SqlConnection;
use tokio::runtime;
use tokio::time::{sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::readiness::Readiness;
pub use self::row::LeaseRow;
use crate::delivery_context::DeliveryContext;
use crate::error::{DeliverError, Result};
use crate::machine::LeaseTerm;
use crate::options::LeaseOptions;

/// The interval at which a standby reads the lease, and at which a failure is retried.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// After a restart of the source, a standby leaves an expired lease to its last holder for this
/// long. Only that follower can show that the source still has all that was delivered.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(5);
/// A release at shutdown may need a new connection, which can outlast a short `lease_renewal`.
const MIN_RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

struct LeaseManager<'a> {
    context: &'a DeliveryContext,
    options: &'a LeaseOptions,
    connection: Option<SqlConnection>,
    /// When the follower was last seen streaming.
    last_streaming_time: Option<Instant>,
    /// Whether the schema has passed its check once. After that, no failure ends the process.
    is_schema_verified: bool,
    readiness: Readiness,
    /// Whether `connection` holds the advisory lock that announces readiness.
    is_readiness_announced: bool,
    /// Since when the lease has been seen to have no holder.
    vacant_since: Option<Instant>,
}

/// Acquires and renews the lease, until `release_token` is cancelled.
pub async fn run(context: Arc<DeliveryContext>, release_token: CancellationToken) -> Result<()> {
    let Some(options) = context.options.lease.clone() else {
        release_token.cancelled().await;
        return Ok(());
    };
    let build_thread_error = |error: &dyn std::error::Error| {
        DeliverError::new_unavailable(
            format!("the lease's thread failed: {error}"),
            "start the follower again",
        )
    };
    let thread = tokio::task::spawn_blocking(move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| build_thread_error(&error))?;
        let (context, options) = (&*context, &options);
        let manager = LeaseManager {
            context,
            options,
            connection: None,
            last_streaming_time: None,
            is_schema_verified: false,
            readiness: Readiness::new(),
            is_readiness_announced: false,
            vacant_since: None,
        };
        let result = runtime.block_on(manager.run(&release_token));
        runtime.shutdown_background();
        result
    });
    thread.await.map_err(|error| build_thread_error(&error))?
}

impl LeaseManager<'_> {
    async fn run(mut self, release_token: &CancellationToken) -> Result<()> {
        // An unresponsive connection times out early enough to try another before the lease expires.
        let step_timeout = (self.options.timeout - self.options.renewal_interval) / 2;
        let build_timeout_error = || {
            DeliverError::new_unavailable(
                "the source does not respond in time",
                "check the network and the source's load, and that no session locks outrigger.leases",
            )
        };
        while !release_token.is_cancelled() {
            let start_time = Instant::now();
            let Some(step_result) = release_token
                .run_until_cancelled(timeout(step_timeout, self.renew_or_acquire_lease()))
                .await
            else {
                break;
            };
            let failure = step_result.unwrap_or_else(|_| Err(build_timeout_error())).err();
            let interval = match failure {
                None if !self.context.is_standby() => self.options.renewal_interval,
                _ => self.options.renewal_interval.min(POLL_INTERVAL),
            };
            match failure {
                Some(error @ DeliverError::Blocked(_)) if !self.is_schema_verified => {
                    return Err(error);
                }
                failure => self.record_error(failure),
            }
            release_token.run_until_cancelled(sleep_until((start_time + interval).into())).await;
        }
        let release_timeout = self.options.renewal_interval.max(MIN_RELEASE_TIMEOUT);
        if !matches!(timeout(release_timeout, self.release_lease()).await, Ok(Ok(()))) {
            warn!("the lease could not be released, so it is taken over when it expires");
        }
        Ok(())
    }

    async fn renew_or_acquire_lease(&mut self) -> Result<()> {
        let (context, options) = (self.context, self.options);
        let is_streaming = context.view_registry.read_views(|views| views.is_connected());
        if is_streaming {
            self.last_streaming_time = Some(Instant::now());
        }
        // Before the first stream, the source may not be the store's, and must not be written to.
        let Some(last_streaming_time) = self.last_streaming_time else { return Ok(()) };
        if last_streaming_time.elapsed() > options.timeout && !context.is_standby() {
            warn!("releasing the lease, because this follower has lost its stream");
            return self.release_lease().await;
        }
        if self.needs_handover().await? {
            warn!("releasing the lease, because this follower cannot deliver and another can");
            return self.release_lease().await;
        }
        let (term, is_ready) = (context.lease.borrow().term, self.readiness.is_ready);
        let vacant_since = self.vacant_since.take();
        let row = LeaseRow::new(self.connect().await?, options, &context.options.follower_name);
        let expires_at = Some(Instant::now() + options.timeout);
        if let Some(term) = term {
            let progress = context.lease.borrow().progress.clone();
            if row.renew_lease(term.epoch, options.timeout, &progress).await? {
                context
                    .lease
                    .send_modify(|state| state.term = Some(LeaseTerm { expires_at, ..term }));
                return Ok(());
            }
            warn!("the lease has passed to another follower");
            context.lease.send_modify(|state| state.term = None);
        }
        let mut lease = row.read_lease().await?;
        // An earlier process with this name has lost the slot, since this one streams from it.
        let is_own_lease =
            lease.as_ref().is_some_and(|it| it.holder == context.options.follower_name);
        let is_vacant = lease.as_ref().is_none_or(|it| it.is_expired);
        let vacant_since = is_vacant.then(|| vacant_since.unwrap_or_else(Instant::now));
        let is_unclaimed = vacant_since.is_some_and(|since| since.elapsed() > options.timeout);
        let is_reserved = lease.as_ref().is_some_and(|it| it.is_expired_before_restart)
            && vacant_since.is_some_and(|since| since.elapsed() < RECLAIM_TIMEOUT);
        let may_take = if is_ready {
            is_own_lease || (is_vacant && !is_reserved)
        } else {
            is_streaming && is_unclaimed
        };
        let taken = if may_take { row.acquire_lease().await? } else { None };
        self.vacant_since = vacant_since.filter(|_| taken.is_none());
        let term = taken.map(|(taken, start_lsn)| LeaseTerm {
            epoch: lease.insert(taken).epoch,
            start_lsn,
            expires_at,
        });
        context.lease.send_modify(|state| {
            if let Some(status) = &mut state.status {
                status.epoch = lease.as_ref().map(|lease| lease.epoch);
                status.holder =
                    lease.as_ref().filter(|it| !it.is_expired).map(|it| it.holder.clone());
            }
            (state.term, state.progress) =
                (term, lease.map(|lease| lease.progress).unwrap_or_default());
        });
        if let Some(term) = term {
            info!(
                "this follower now holds the lease of {}, in epoch {}",
                options.group, term.epoch
            );
        }
        Ok(())
    }

    /// Announces this follower's readiness, and returns whether another should take over.
    async fn needs_handover(&mut self) -> Result<bool> {
        let (context, options) = (self.context, self.options);
        self.readiness.update_from_views(context, options.timeout);
        let Readiness { is_ready, last_healthy_time, .. } = self.readiness;
        let mut is_announced = self.is_readiness_announced && self.connection.is_some();
        let row = LeaseRow::new(self.connect().await?, options, &context.options.follower_name);
        if is_announced != is_ready {
            is_announced = row.announce_readiness(is_ready).await?;
        }
        let is_failing = !context.is_standby() && last_healthy_time.elapsed() > options.timeout;
        let should_release = is_failing && row.is_other_follower_ready().await?;
        self.is_readiness_announced = is_announced;
        Ok(should_release)
    }

    async fn connect(&mut self) -> Result<&SqlConnection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let (_, connection) = self.context.options.source.connect_to_primary().await?;
                if connection.read_source_id().await?
                    != self.context.store.get_auxiliary_view().read_checkpoint()?.source_id
                {
                    let reason = "the source is another cluster or database than the store's";
                    return Err(DeliverError::new_unavailable(
                        reason,
                        "list only servers of one cluster in `source`",
                    ));
                }
                // An unavailable synchronous standby must not block a renewal, and a paused
                // process must not keep a lock.
                let timeout = self.options.timeout.as_millis().min(i32::MAX as u128);
                let settings = format!(
                    "SET synchronous_commit = local; SET statement_timeout = {timeout}; \
                     SET idle_in_transaction_session_timeout = {timeout}"
                );
                connection.get_client().batch_execute(&settings).await?;
                schema::apply_migrations(&connection).await?;
                (self.is_schema_verified, self.is_readiness_announced) = (true, false);
                connection
            }
        };
        Ok(self.connection.insert(connection))
    }

    async fn release_lease(&mut self) -> Result<()> {
        let (context, options) = (self.context, self.options);
        let Some(term) = context.lease.borrow().term else { return Ok(()) };
        context.lease.send_modify(|state| state.term = None);
        let (row, progress) = (self.connect().await?, context.lease.borrow().progress.clone());
        LeaseRow::new(row, options, &context.options.follower_name)
            .renew_lease(term.epoch, Duration::ZERO, &progress)
            .await?;
        info!("released the lease of {}", options.group);
        Ok(())
    }

    fn record_error(&mut self, failure: Option<DeliverError>) {
        let diagnostic = failure.map(|error| error.to_diagnostic());
        if diagnostic.is_some() {
            self.connection = None;
        }
        self.context.lease.send_if_modified(|state| {
            let Some(status) = &mut state.status else { return false };
            if let (Some(diagnostic), None) = (&diagnostic, &status.reason) {
                warn!(
                    remedy = diagnostic.remedy,
                    "the lease cannot be reached: {}", diagnostic.reason
                );
            }
            (status.reason, status.remedy) = diagnostic.map(|it| (it.reason, it.remedy)).unzip();
            false
        });
    }
}
