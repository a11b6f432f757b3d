//! Reads the queue entries that are due, and coalesces the entries of each row into one delivery.
//!
//! To find a row's latest entry, it reads ahead of the cursor as far as its memory allows. Rows
//! beyond that are only delivered more often. It skips the oldest position, where a row has at most
//! one entry, which replaces no other. So a backlog from a single batch needs no reading ahead.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_index::row::CorruptionError;
use outrigger_index::search::queue::{self, QueueEntry};
use outrigger_pg::position::Lsn;

use super::bulk_writer::BulkWriter;
use super::context::Context;
use super::search_index::SearchIndex;
use super::target_index::TargetIndex;
use crate::error::Result;
use crate::storage::TableView;

/// The memory of a row besides its id: an allocation, and a slot in a half-empty hash table.
const ROW_OVERHEAD_BYTES: usize = 96;

#[derive(Default)]
pub struct QueueReader {
    /// The rows that have a relevant entry after the cursor's position and before `end_key`.
    pending_rows: HashMap<Box<[u8]>, PendingRow>,
    memory_bytes: usize,
    end_key: Vec<u8>,
    /// The position of the last entry that the cursor has passed.
    last_consumed_lsn: Lsn,
    /// The entries before this key have been forwarded while a new leaf was loading.
    forward_cursor: Vec<u8>,
}

struct PendingRow {
    latest_lsn: Lsn,
    sent_lsn: Lsn,
}

/// One pass over the due entries of a view. Its `cursor` and `delivered_lsn` take effect once the
/// cluster or the quarantine has every item.
pub struct Round {
    view: Arc<dyn TableView>,
    pub cursor: Vec<u8>,
    pub delivered_lsn: Lsn,
    /// Whether entries that are due may remain.
    pub has_more: bool,
    /// The workers become idle at the end of a round, so it continues until other work is due.
    deadline: Instant,
    delay: Duration,
    is_fully_read_ahead: bool,
    is_synced: bool,
}

impl QueueReader {
    pub fn start_round(
        &mut self,
        context: &Context<'_>,
        view: &Arc<dyn TableView>,
        cursor: &[u8],
        delay: Duration,
        deadline: Instant,
    ) -> Result<Round> {
        Ok(Round {
            is_fully_read_ahead: self.read_ahead(context, &**view, cursor)?,
            view: Arc::clone(view),
            cursor: cursor.to_vec(),
            delivered_lsn: Lsn(0),
            has_more: false,
            deadline,
            delay,
            is_synced: false,
        })
    }

    /// Adds due entries to `writer` until it is full. Returns whether the round has been read.
    pub fn read_entries(
        &mut self,
        context: &mut Context<'_>,
        round: &mut Round,
        writer: &mut BulkWriter,
    ) -> Result<bool> {
        let (view, end_key, old_item_count) =
            (&round.view, self.end_key.clone(), writer.item_count);
        let mut is_delayed = false;
        let is_finished = view.scan_entries(&mut round.cursor, Some(&end_key), |_, entry| {
            if entry.position > self.last_consumed_lsn {
                round.delivered_lsn = self.last_consumed_lsn;
            }
            if is_relevant(context, &entry) {
                if let Some(latest_lsn) = self.get_unsent_lsn(&entry) {
                    is_delayed = !poll_delay(context, &entry, round.delay);
                    if is_delayed {
                        return Ok(ControlFlow::Break(()));
                    }
                    let (latest_key, latest_value);
                    let mut body = entry.body;
                    if latest_lsn != entry.position {
                        latest_key = queue::build_key(view.get_info().queue, latest_lsn, entry.id);
                        latest_value =
                            view.get_value(&latest_key)?.ok_or(CorruptionError::Framing)?;
                        body = QueueEntry::decode(&latest_key, &latest_value)?.body;
                    }
                    let version = match round.is_fully_read_ahead && !body.is_empty() {
                        true => context.input.get_document_version(view.get_info(), latest_lsn),
                        false => latest_lsn,
                    };
                    if writer.try_add_item(entry.id, version, body).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                self.mark_sent(&entry);
            }
            self.last_consumed_lsn = entry.position;
            Ok(ControlFlow::Continue(()))
        })?;
        // The cluster must not get a change that a crash could remove from the store.
        if writer.item_count > old_item_count && !std::mem::replace(&mut round.is_synced, true) {
            context.storage.sync_writes()?;
        }
        let is_drained = is_finished && round.is_fully_read_ahead;
        if is_drained {
            round.delivered_lsn = view.get_info().position;
        }
        round.has_more = !is_drained && !is_delayed;
        Ok(is_finished
            || is_delayed
            || context.input.now >= round.deadline
            || context.input.is_stopping)
    }

    /// While a new leaf loads, the cursor cannot advance, but changed rows must not stay outdated.
    /// Sends one batch of entries for each worker, and returns whether those are finished.
    pub fn forward_during_load(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        target: &mut TargetIndex,
    ) -> Result<bool> {
        target.send_items(context, index, |writer, context, index| {
            let Some(view) = &context.input.reconciled_view else { return Ok(true) };
            // The rows that were sent ahead of the cursor may get older versions now.
            let forward_cursor =
                std::mem::take(&mut self.forward_cursor).max(index.state.cursor.clone());
            *self = QueueReader { forward_cursor, ..QueueReader::default() };
            // A row of the new leaf is queued as a delete if its TOAST values are not loaded yet.
            // That delete must not outrank the stored row, which is sent after the load.
            let get_version = |entry: &QueueEntry<'_>| {
                Lsn(entry.position.0.saturating_sub(entry.body.is_empty().into()))
            };
            let (old_item_count, delay) = (writer.item_count, index.spec.options.delay);
            forward_entries(
                context,
                &**view,
                &mut self.forward_cursor,
                delay,
                writer,
                get_version,
            )?;
            if writer.item_count > old_item_count {
                context.storage.sync_writes()?;
            }
            Ok(true)
        })
    }

    /// Returns whether it has reached the end of the queue.
    fn read_ahead(
        &mut self,
        context: &Context<'_>,
        view: &dyn TableView,
        cursor: &[u8],
    ) -> Result<bool> {
        let QueueReader { pending_rows, memory_bytes, end_key, .. } = self;
        let mut start_key = cursor.to_vec();
        view.scan_entries(&mut cursor.to_vec(), None, |_, oldest_entry| {
            start_key = queue::build_key_after(view.get_info().queue, oldest_entry.position);
            Ok(ControlFlow::Break(()))
        })?;
        *end_key = start_key.max(std::mem::take(end_key));
        let mut is_full = false;
        loop {
            let is_finished = view.scan_entries(end_key, None, |_, entry| {
                match pending_rows.get_mut(entry.id) {
                    _ if !is_relevant(context, &entry) => {}
                    Some(row) => row.latest_lsn = entry.position,
                    None if *memory_bytes > context.input.memory_bytes / 4 => is_full = true,
                    None => {
                        *memory_bytes += ROW_OVERHEAD_BYTES + entry.id.len();
                        pending_rows.insert(
                            entry.id.into(),
                            PendingRow { latest_lsn: entry.position, sent_lsn: Lsn(0) },
                        );
                    }
                }
                Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
            if is_finished || is_full {
                return Ok(is_finished);
            }
        }
    }

    /// The position of the entry to send in place of `entry`, unless that has been sent.
    fn get_unsent_lsn(&self, entry: &QueueEntry<'_>) -> Option<Lsn> {
        match self.pending_rows.get(entry.id) {
            Some(row) => (row.sent_lsn < entry.position).then_some(row.latest_lsn),
            None => Some(entry.position),
        }
    }

    /// Records that `entry`, or a later entry of its row, has been sent.
    fn mark_sent(&mut self, entry: &QueueEntry<'_>) {
        match self.pending_rows.get_mut(entry.id) {
            Some(row) if row.latest_lsn == entry.position => {
                self.pending_rows.remove(entry.id);
                self.memory_bytes -= ROW_OVERHEAD_BYTES + entry.id.len();
            }
            Some(row) if row.sent_lsn < entry.position => row.sent_lsn = row.latest_lsn,
            _ => {}
        }
    }
}

/// An unchanged entry matters only in a lease group, where another follower may have delivered an
/// intermediate state of its row.
fn is_relevant(context: &Context<'_>, entry: &QueueEntry<'_>) -> bool {
    !entry.is_unchanged || context.config.handover_timeout.is_some()
}

/// Returns whether `entry` is older than `delay`, and otherwise requests a step for then. An entry
/// from the future shows that the clock was set back, and is due.
fn poll_delay(context: &mut Context<'_>, entry: &QueueEntry<'_>, delay: Duration) -> bool {
    let age = context.input.unix_time.checked_sub(Duration::from_millis(entry.enqueued_ms));
    context.poll_timer(context.input.now + delay.saturating_sub(age.unwrap_or(delay)))
}

/// Adds the due entries of `view` from `cursor` on to `writer`, one by one and until it is full.
/// The view's table may be loading.
pub fn forward_entries(
    context: &mut Context<'_>,
    view: &dyn TableView,
    cursor: &mut Vec<u8>,
    delay: Duration,
    writer: &mut BulkWriter,
    get_version: impl Fn(&QueueEntry<'_>) -> Lsn,
) -> Result<()> {
    let mut is_delayed = false;
    let is_finished = view.scan_entries(cursor, None, |_, entry| {
        // The delete of a row that is not loaded yet is marked as unchanged too.
        if !is_relevant(context, &entry) && !entry.body.is_empty() {
            return Ok(ControlFlow::Continue(()));
        }
        is_delayed = !poll_delay(context, &entry, delay);
        Ok(match is_delayed {
            true => ControlFlow::Break(()),
            false => writer.try_add_item(entry.id, get_version(&entry), entry.body),
        })
    })?;
    if !is_finished && !is_delayed {
        context.wake_now();
    }
    Ok(())
}
