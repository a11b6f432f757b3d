//! Loads the leaf generations that are not loaded yet, on several connections at once.
//!
//! All progress is in the stored metadata, so a load resumes after a crash. The load module of
//! `outrigger_apply::applier` argues why a load from many snapshots is exact.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use outrigger_pg::position::Lsn;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::channels::SessionChannels;
use crate::chunks::{Chunk, ChunkReader, ChunkSelection, ReadOutcome};
use crate::commands::WriterCommand;
use crate::context::FollowerContext;
use crate::disk_space::is_load_paused;
use crate::error::{FollowError, Result};

mod claims;
mod errors;
mod measure;

use claims::{Claim, LoadScheduler, LoadTask};
use errors::{ERROR_RETRY_DELAY, record_load_error};

/// The delay after a lock timeout, or after a read found that the table has changed.
const RETRY_DELAY: Duration = Duration::from_millis(100);
/// A connection with nothing to read for this long is closed.
const CONNECTION_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
/// The delays before an unreadable or oversized row is read again, which is costly for the source.
const DEFERRED_CLAIM_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(ERROR_RETRY_DELAY)
    .with_max_delay(Duration::from_secs(15))
    .without_max_times();

pub async fn run(context: Arc<FollowerContext>, channels: Arc<SessionChannels>) -> Result<!> {
    context.health.lock().load_error = None;
    context.paused_builds.blocked_reads.lock().clear();
    let scheduler = Arc::new(LoadScheduler::new(context.options.load_rate));
    let mut tasks = JoinSet::new();
    tasks.spawn(measure::run(Arc::clone(&context), Arc::clone(&channels)));
    for _ in 0..context.options.load_workers.max(1) {
        let worker = LoadWorker { context: Arc::clone(&context), channels: Arc::clone(&channels) };
        tasks.spawn(worker.run(Arc::clone(&scheduler)));
    }
    tasks.join_next().await.ok_or(FollowError::NotConnected)??
}

struct LoadWorker {
    context: Arc<FollowerContext>,
    channels: Arc<SessionChannels>,
}

impl LoadWorker {
    async fn run(self, scheduler: Arc<LoadScheduler>) -> Result<!> {
        // Claims that failed on one row. They are released only while there is no other task.
        let mut deferred_claims = Vec::new();
        let (mut backoff, mut deferral) = (DEFERRED_CLAIM_BACKOFF.build(), ERROR_RETRY_DELAY);
        loop {
            let first_claim = tokio::select! {
                claim = scheduler.claim_next_task(&self.channels) => claim,
                () = sleep(deferral), if !deferred_claims.is_empty() => {
                    deferred_claims.clear();
                    deferral = backoff.next().unwrap_or(deferral);
                    continue;
                }
            };
            if is_load_paused(&self.context, &first_claim.metadata, first_claim.generation_id) {
                drop(first_claim);
                sleep(ERROR_RETRY_DELAY).await;
            } else if let Err(error) =
                self.process_claims(first_claim, &scheduler, &mut deferred_claims).await
            {
                record_load_error(&self.context, error).await?;
            } else if deferred_claims.is_empty() {
                (backoff, deferral) = (DEFERRED_CLAIM_BACKOFF.build(), ERROR_RETRY_DELAY);
            }
        }
    }

    /// Processes claims on one connection, until there is none for [`CONNECTION_IDLE_TIMEOUT`].
    async fn process_claims<'a>(
        &self,
        mut claim: Claim<'a>,
        scheduler: &'a LoadScheduler,
        deferred_claims: &mut Vec<Claim<'a>>,
    ) -> Result<()> {
        let mut reader = ChunkReader::connect(&self.context, &self.channels).await?;
        while !is_load_paused(&self.context, &claim.metadata, claim.generation_id) {
            sleep(claim.delay).await;
            let result = self.process_claim(&mut reader, &claim).await;
            self.update_blocked_reads(&claim, &result);
            match &result {
                Err(FollowError::OversizedRow(_)) => deferred_claims.push(claim),
                Err(FollowError::Source(error)) if error.is_unreadable_value() => {
                    deferred_claims.push(claim)
                }
                _ => drop(claim),
            }
            result?;
            reader.release_large_row_lock().await?;
            let next_claim = scheduler.claim_next_task(&self.channels);
            let Ok(next_claim) = timeout(CONNECTION_IDLE_TIMEOUT, next_claim).await else { break };
            claim = next_claim;
        }
        Ok(())
    }

    async fn process_claim(&self, reader: &mut ChunkReader<'_>, claim: &Claim<'_>) -> Result<()> {
        let LoadTask::Read(range) = &claim.task else {
            return self.finish_load(reader, claim).await;
        };
        let selection = ChunkSelection::Range(range.clone());
        let outcome = reader.read_chunk(&claim.metadata, claim.generation_id, selection).await?;
        claim.update_chunk_size(|chunk_size| outcome.get_next_chunk_size(chunk_size, range));
        claim.record_bytes_read(outcome.get_byte_count());
        self.apply_outcome(reader, outcome).await
    }

    /// Records for the status whether the claim's read is blocked by an oversized row.
    fn update_blocked_reads(&self, claim: &Claim<'_>, result: &Result<()>) {
        let read_id = match &claim.task {
            LoadTask::Read(range) => (claim.generation_id, Some(range.start)),
            LoadTask::Finish => (claim.generation_id, None),
        };
        let FollowerContext { paused_builds, view_registry, .. } = &*self.context;
        match result {
            Ok(()) => _ = paused_builds.blocked_reads.lock().remove(&read_id),
            Err(FollowError::OversizedRow(diagnostic)) => {
                paused_builds.blocked_reads.lock().insert(read_id, diagnostic.clone());
                // Lookups may be held at a view from before the row. It would become stale, and
                // keep RocksDB from freeing the overwritten data of all tables.
                if let Some((table, _)) = claim.metadata.get_generation(claim.generation_id)
                    && claim.metadata.schema.get_table(&table.name).map(|it| it.id)
                        == Some(table.id)
                    && view_registry
                        .read_views(|views| views.get_served_view(&table.name).is_some())
                {
                    view_registry.update_views(|views| views.revoke_tables(|it| *it == table.name));
                }
            }
            Err(_) => {}
        }
    }

    async fn apply_outcome(&self, reader: &ChunkReader<'_>, outcome: ReadOutcome) -> Result<()> {
        match outcome {
            ReadOutcome::Read(chunk) => {
                let Chunk { writes, row_count, snapshot_position, .. } = *chunk;
                let (slot, snapshot) = (&self.context.options.slot, &snapshot_position.snapshot);
                let min_lsn =
                    self.channels.ensure_resume_token(&reader.sql, slot, snapshot).await?;
                let command = |reply| WriterCommand::ApplyChunk { chunk: Box::new(writes), reply };
                let is_applied = self.channels.request_from_writer(min_lsn, command).await?;
                let mut health = self.context.health.lock();
                health.counters.loaded_rows += if is_applied { row_count as u64 } else { 0 };
                health.load_error = None;
            }
            ReadOutcome::LimitExceeded { .. } => {}
            ReadOutcome::Locked => sleep(RETRY_DELAY).await,
            ReadOutcome::TableChanged => {
                self.channels.request_catalog_read();
                sleep(RETRY_DELAY).await;
            }
        }
        Ok(())
    }

    /// Ends the load of a generation, or reads by key some of the rows that are still incomplete.
    async fn finish_load(&self, reader: &mut ChunkReader<'_>, claim: &Claim<'_>) -> Result<()> {
        let generation_id = claim.generation_id;
        let command = |reply| WriterCommand::FinishLoad { generation_id, reply };
        let keys = self.channels.request_from_writer(Lsn(0), command).await?;
        let (mut remaining_keys, mut batch_size) = (&keys[..], keys.len());
        while !remaining_keys.is_empty() {
            let (keys, following_keys) =
                remaining_keys.split_at(batch_size.min(remaining_keys.len()));
            let selection = ChunkSelection::Keys(keys);
            match reader.read_chunk(&claim.metadata, generation_id, selection).await? {
                ReadOutcome::LimitExceeded { .. } => batch_size = keys.len().div_ceil(2),
                outcome => {
                    self.apply_outcome(reader, outcome).await?;
                    remaining_keys = following_keys;
                }
            }
        }
        Ok(())
    }
}
