//! Samples the source's position and catalog fingerprint, from which the freshness of views follows.

use std::time::{Duration, Instant};

use outrigger_apply::freshness::ProbeSample;
use outrigger_source::{FreshnessProbe, SqlConnection};
use tokio::time::sleep_until;

use crate::channels::{CatalogSnapshot, SessionChannels};
use crate::context::FollowerContext;
use crate::error::{FollowError, Result, run_with_timeout};

const PROBE_INTERVAL: Duration = Duration::from_millis(250);
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Probes that follow writes take a twentieth of a core on the source, at most.
const IDLE_TIME_RATIO: u32 = 19;
/// Up to this much past idle time counts toward that ratio, so a single validation is not delayed.
const MAX_IDLE_CREDIT: Duration = Duration::from_secs(1);

/// How long a strong read waits for another session to flush the WAL that it needs.
const FLUSH_DELAY: Duration = Duration::from_millis(1);

pub async fn run(
    context: &FollowerContext,
    channels: &SessionChannels,
    sql: &SqlConnection,
) -> Result<()> {
    let mut catalog_snapshots = channels.catalog_snapshot.subscribe();
    let _ = catalog_snapshots.wait_for(Option::is_some).await;
    let (mut is_for_lookup, mut last_requested_state) = (false, None);
    let mut earliest_probe_at = None;
    loop {
        let Some(catalog_snapshot) = catalog_snapshots.borrow_and_update().clone() else {
            return Ok(());
        };
        let started_at = Instant::now();
        let probe = run_probe(context, channels, sql, &catalog_snapshot, is_for_lookup);
        let (probe, has_validated) = run_with_timeout(PROBE_TIMEOUT, probe).await?;
        let catalog_state = Some((catalog_snapshot.sequence_number, probe.fingerprint.catalog));
        if probe.fingerprint.catalog != catalog_snapshot.version.fingerprint.catalog
            && last_requested_state != catalog_state
        {
            last_requested_state = catalog_state;
            channels.request_catalog_read();
        }
        let elapsed = started_at.elapsed();
        if !has_validated {
            // Lookups request another probe at once, which would have the same result.
            tokio::time::sleep(elapsed).await;
        }
        let periodic_probe_at = started_at + PROBE_INTERVAL.max(elapsed * 4);
        let credit_start =
            earliest_probe_at.max(started_at.checked_sub(MAX_IDLE_CREDIT)).unwrap_or(started_at);
        let earliest_probe_at = *earliest_probe_at
            .insert(periodic_probe_at.min(credit_start + elapsed * (IDLE_TIME_RATIO + 1)));
        is_for_lookup = tokio::select! {
            () = context.view_registry.wait_for_probe_request() => true,
            () = wait_for_next_probe(context, channels, earliest_probe_at, periodic_probe_at) => false,
            _ = catalog_snapshots.changed() => false,
            () = sql.wait_until_closed() => return Err(outrigger_source::SourceError::Closed.into()),
        };
    }
}

/// Returns the probe, and whether it validated a view.
async fn run_probe(
    context: &FollowerContext,
    channels: &SessionChannels,
    sql: &SqlConnection,
    catalog_snapshot: &CatalogSnapshot,
    is_for_lookup: bool,
) -> Result<(FreshnessProbe, bool)> {
    let started_at = Instant::now();
    let overdue_flush =
        channels.pending_flush.lock().take_if(|pending_flush| pending_flush.deadline <= started_at);
    context.view_registry.begin_probe();
    let probe =
        sql.probe_freshness(&context.options.slot, &catalog_snapshot.watched_objects).await?;
    channels.check_sender(probe.slot_active_pid)?;
    // `synchronous_standby_names` now matches the replication connection. End the session, so that
    // `check_server` reports it on reconnect.
    if probe.is_synchronous_standby {
        return Err(FollowError::WalSenderLost);
    }
    let snapshot_position = &probe.snapshot_position;
    let visible_lsn = channels.get_visible_lsn(snapshot_position);
    let sample = ProbeSample {
        started_at,
        ended_at: Instant::now(),
        fingerprint: probe.fingerprint.clone(),
        flush_lsn: snapshot_position.flush_lsn,
        visible_lsn,
        insert_lsn: snapshot_position.insert_lsn,
        reported_insert_lsn: snapshot_position.reported_insert_lsn,
        has_synchronous_standbys: probe.has_synchronous_standbys,
    };
    let has_validated = context
        .view_registry
        .update_views(|views| views.end_probe(sample, &snapshot_position.snapshot));
    context.health.lock().set_source_flush_lsn(snapshot_position.flush_lsn);
    if overdue_flush.is_some_and(|pending_flush| pending_flush.lsn > snapshot_position.flush_lsn) {
        sql.flush_wal().await?;
    } else if is_for_lookup && visible_lsn > snapshot_position.flush_lsn {
        channels.schedule_flush(visible_lsn, FLUSH_DELAY);
    }
    Ok((probe, has_validated))
}

async fn wait_for_next_probe(
    context: &FollowerContext,
    channels: &SessionChannels,
    earliest_probe_at: Instant,
    periodic_probe_at: Instant,
) {
    loop {
        // A probe cannot validate a view that is not reconciled with a catalog snapshot.
        let needs_validation = context.view_registry.read_views(|views| {
            views.has_pending_validation() && views.get_reconciled_view().is_some()
        });
        let deadline = if needs_validation { earliest_probe_at } else { periodic_probe_at };
        let deadline = channels
            .pending_flush
            .lock()
            .map_or(deadline, |pending_flush| pending_flush.deadline.min(deadline));
        tokio::select! {
            () = sleep_until(deadline.into()) => return,
            () = channels.reschedule_probe.notified() => {}
        }
    }
}
