//! Counts a queue, deletes its delivered entries, and detects that it exceeds `max_queue`.
//!
//! It is independent of the session, so it also works during an outage and on a standby.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use outrigger_index::ids::KeyspaceId;
use outrigger_index::search::queue::{self, QueueEntry};
use outrigger_index::writes::Writes;
use outrigger_pg::position::Lsn;

use super::context::Context;
use super::search_index::SearchIndex;
use crate::delivery_state::DeliveryState;
use crate::error::Result;
use crate::storage::TableView;

const TRIM_INTERVAL: Duration = Duration::from_millis(100);

/// A range delete slows all reads until the memtable is flushed, so fewer keys than this are
/// deleted individually.
const MAX_POINT_DELETES: usize = 4096;

pub struct QueueTrimmer {
    /// `SearchIndexStats` counts the entries from `trimmed_key` to `counted_key`.
    trimmed_key: Vec<u8>,
    counted_key: Vec<u8>,
    last_counted_lsn: Lsn,
    next_trim_time: Option<Instant>,
}

impl QueueTrimmer {
    pub fn new(queue: KeyspaceId) -> QueueTrimmer {
        let start_key = queue.to_prefix().to_vec();
        QueueTrimmer {
            trimmed_key: start_key.clone(),
            counted_key: start_key,
            last_counted_lsn: Lsn(0),
            next_trim_time: None,
        }
    }

    pub fn discard_counted_entries(&self, state: &mut DeliveryState) {
        state.discard_entries(&self.counted_key, self.last_counted_lsn);
    }

    /// Keeps the entries from `outgoing_cursor` on. Returns whether the queue is too large.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        outgoing_cursor: Option<&[u8]>,
    ) -> Result<bool> {
        let input = context.input;
        let Some(view) = &input.latest_view else { return Ok(false) };
        if !input.is_stopping && self.next_trim_time.is_some_and(|time| !context.poll_timer(time)) {
            return Ok(false);
        }
        self.next_trim_time = Some(input.now + TRIM_INTERVAL);
        let is_counted = view.scan_entries(&mut self.counted_key, None, |key, entry| {
            index.stats.queue_entry_count += 1;
            index.stats.queue_bytes += get_entry_bytes(key, &entry);
            self.last_counted_lsn = entry.position;
            Ok(ControlFlow::Continue(()))
        })?;
        if input.is_trim_paused {
            context.wake_at(input.now + TRIM_INTERVAL);
            return Ok(false);
        }
        let mut end_key = index.state.cursor.clone();
        if let (None, Some(progress)) = (input.term, &input.shared_progress)
            && input.has_same_history(view.get_info(), progress)
        {
            end_key = end_key.max(queue::build_key_after(index.spec.queue, progress.delivered_lsn));
        }
        let end_key = end_key.as_slice().min(&self.counted_key);
        let end_key = outgoing_cursor.map_or(end_key, |cursor| cursor.min(end_key)).to_vec();
        let is_trimmed = self.delete_entries(context, index, &**view, &end_key)?;
        if !is_counted || !is_trimmed {
            self.next_trim_time = None;
            context.wake_now();
        }
        Ok(is_trimmed && index.stats.queue_bytes > context.config.max_queue_bytes)
    }

    /// Returns whether no entry before `end_key` remains.
    fn delete_entries(
        &mut self,
        context: &Context<'_>,
        index: &mut SearchIndex,
        view: &dyn TableView,
        end_key: &[u8],
    ) -> Result<bool> {
        let (mut next_key, mut writes) = (self.trimmed_key.clone(), Writes::default());
        let (mut entry_count, mut byte_count, mut last_lsn) = (0, 0, Lsn(0));
        let is_finished = view.scan_entries(&mut next_key, Some(end_key), |key, entry| {
            if writes.len() < MAX_POINT_DELETES {
                writes.delete(key);
            }
            (entry_count, byte_count, last_lsn) =
                (entry_count + 1, byte_count + get_entry_bytes(key, &entry), entry.position);
            Ok(ControlFlow::Continue(()))
        })?;
        if entry_count == 0 {
            return Ok(true);
        }
        let mut deleted_range = None;
        if writes.len() == MAX_POINT_DELETES {
            (deleted_range, writes) =
                (Some(self.trimmed_key.clone()..next_key.clone()), Writes::default());
        }
        index.state.discard_entries(&next_key, last_lsn);
        index.state.add_to_writes(&context.config.index_name, &mut writes);
        context.storage.apply_writes(deleted_range.as_slice(), &writes)?;
        self.trimmed_key = next_key;
        index.stats.queue_entry_count -= entry_count;
        index.stats.queue_bytes -= byte_count;
        Ok(is_finished)
    }
}

fn get_entry_bytes(key: &[u8], entry: &QueueEntry<'_>) -> u64 {
    (key.len() + entry.body.len()) as u64
}
