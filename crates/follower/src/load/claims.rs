//! Distributes the unread ranges of all loads among the workers, within `load_rate`.

use std::collections::HashMap;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::metadata::Metadata;
use outrigger_index::source_state::LoadState;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::channels::SessionChannels;
use crate::chunks::{BLOCK_BYTES, ChunkSize, TUPLE_IDS_PER_BLOCK};

/// A throttled load reads this often, so that its rate is steady.
const THROTTLED_READS_PER_SECOND: u64 = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum LoadTask {
    Read(Range<u64>),
    Finish,
}

pub struct LoadScheduler {
    bytes_per_second: Option<u64>,
    state: Mutex<SchedulerState>,
    claim_released: Notify,
}

struct SchedulerState {
    claimed_tasks: Vec<(GenerationId, LoadTask)>,
    /// By the row keyspace of the table.
    chunk_sizes: HashMap<KeyspaceId, ChunkSize>,
    next_read_at: Instant,
}

/// A task that no other worker gets until this is dropped.
pub struct Claim<'a> {
    scheduler: &'a LoadScheduler,
    table_keyspace: KeyspaceId,
    pub metadata: Arc<Metadata>,
    pub generation_id: GenerationId,
    pub task: LoadTask,
    /// How long to wait before reading, to stay within `load_rate`.
    pub delay: Duration,
}

impl LoadScheduler {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        let state = SchedulerState {
            claimed_tasks: Vec::new(),
            chunk_sizes: HashMap::new(),
            next_read_at: Instant::now(),
        };
        LoadScheduler { bytes_per_second, state: Mutex::new(state), claim_released: Notify::new() }
    }

    pub async fn claim_next_task(&self, channels: &SessionChannels) -> Claim<'_> {
        let mut metadata_versions = channels.metadata.subscribe();
        loop {
            let claim_released = pin!(self.claim_released.notified());
            {
                // The metadata is read under the lock, so it has the effects of all released claims.
                let mut state = self.state.lock();
                let metadata = Arc::clone(&metadata_versions.borrow_and_update());
                if let Some((table_keyspace, generation_id, task)) =
                    self.select_task(&state, &metadata)
                {
                    state.claimed_tasks.push((generation_id, task.clone()));
                    let delay = self.reserve_read_time(&mut state, task.get_heap_bytes());
                    return Claim {
                        scheduler: self,
                        table_keyspace,
                        metadata,
                        generation_id,
                        task,
                        delay,
                    };
                }
            }
            tokio::select! {
                () = claim_released => {}
                _ = metadata_versions.changed() => {}
            }
        }
    }

    /// Selects the generation with the fewest unread tuple ids, so that a new partition never waits
    /// for a large table.
    fn select_task(
        &self,
        state: &SchedulerState,
        metadata: &Metadata,
    ) -> Option<(KeyspaceId, GenerationId, LoadTask)> {
        let generations = metadata.iter_tables().flat_map(|(table, state)| {
            state.generations.iter().map(move |generation| (table, generation))
        });
        let candidates = generations.filter_map(|(table, generation)| {
            let LoadState::Reading { remaining_ranges: remaining, .. } = &generation.load_state
            else {
                return None;
            };
            let task = match remaining
                .iter()
                .find_map(|range| state.find_unclaimed_range(generation.id, range))
            {
                Some(range) => LoadTask::Read(
                    self.get_chunk_size(state, table.row_keyspace).limit_range(&range),
                ),
                None if remaining.is_empty() => LoadTask::Finish,
                None => return None,
            };
            let is_free = !state.claimed_tasks.contains(&(generation.id, task.clone()));
            is_free.then_some((
                generation.load_state.get_unread_count(),
                (table.row_keyspace, generation.id, task),
            ))
        });
        candidates.min_by_key(|(unread_count, _)| *unread_count).map(|(_, choice)| choice)
    }

    fn get_chunk_size(&self, state: &SchedulerState, table_keyspace: KeyspaceId) -> ChunkSize {
        let chunk_size = state.chunk_sizes.get(&table_keyspace).copied().unwrap_or_default();
        let limit =
            |rate| chunk_size.limit_to_blocks(rate / THROTTLED_READS_PER_SECOND / BLOCK_BYTES);
        self.bytes_per_second.map_or(chunk_size, limit)
    }

    /// Charges `bytes` against `load_rate`, and returns how long the read must wait.
    fn reserve_read_time(&self, state: &mut SchedulerState, bytes: u64) -> Duration {
        let Some(rate) = self.bytes_per_second.filter(|_| bytes > 0) else { return Duration::ZERO };
        let now = Instant::now();
        let start = state.next_read_at.max(now);
        state.next_read_at = start + Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
        start - now
    }
}

impl LoadTask {
    fn get_heap_bytes(&self) -> u64 {
        let LoadTask::Read(range) = self else { return 0 };
        ((range.end - range.start) / (TUPLE_IDS_PER_BLOCK / BLOCK_BYTES)).max(1)
    }
}

impl SchedulerState {
    /// The first subrange of `range` that no worker has claimed.
    fn find_unclaimed_range(
        &self,
        generation_id: GenerationId,
        range: &Range<u64>,
    ) -> Option<Range<u64>> {
        let claimed = || {
            self.claimed_tasks.iter().filter_map(|(id, task)| match task {
                LoadTask::Read(claimed) if *id == generation_id => Some(claimed),
                _ => None,
            })
        };
        let mut start = range.start;
        while let Some(covering_range) = claimed().find(|claimed| claimed.contains(&start)) {
            start = covering_range.end;
        }
        let end = claimed()
            .map(|claimed| claimed.start)
            .filter(|&claimed_start| claimed_start > start)
            .fold(range.end, u64::min);
        (start < end).then_some(start..end)
    }
}

impl Claim<'_> {
    /// Charges the TOAST values of a read: `bytes` beyond the heap blocks, which are already charged.
    pub fn record_bytes_read(&self, bytes: u64) {
        let toast_bytes = bytes.saturating_sub(self.task.get_heap_bytes());
        self.scheduler.reserve_read_time(&mut self.scheduler.state.lock(), toast_bytes);
    }

    /// Changes how much of this table is read at a time.
    pub fn update_chunk_size(&self, resize: impl FnOnce(ChunkSize) -> ChunkSize) {
        let mut state = self.scheduler.state.lock();
        let chunk_size = state.chunk_sizes.entry(self.table_keyspace).or_default();
        *chunk_size = resize(*chunk_size);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let own_claim = (self.generation_id, self.task.clone());
        self.scheduler.state.lock().claimed_tasks.retain(|other_claim| *other_claim != own_claim);
        self.scheduler.claim_released.notify_waiters();
    }
}
