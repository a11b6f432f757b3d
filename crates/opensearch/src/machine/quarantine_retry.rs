//! Sends the quarantined documents again: at start-up, on request, and periodically.
//!
//! The cluster reports some faults of an index, such as a missing ingest pipeline, as rejections of
//! its documents. The periodic retry delivers them once the fault is corrected.

use std::time::{Duration, Instant};

use super::context::{Action, Context};
use super::search_index::SearchIndex;
use super::target_index::TargetIndex;
use crate::error::Result;

const MIN_RETRY_INTERVAL: Duration = Duration::from_secs(20);
const MAX_RETRY_INTERVAL: Duration = Duration::from_secs(600);
/// Within those limits, the interval is this many times the duration of the last pass.
const RETRY_INTERVAL_FACTOR: u32 = 10;

#[derive(Default)]
pub struct QuarantineRetry {
    next_pass_time: Option<Instant>,
    pass: Option<Pass>,
}

struct Pass {
    start_time: Instant,
    next_key: Vec<u8>,
    is_read: bool,
}

impl QuarantineRetry {
    /// Sends one batch for each worker, so that a large quarantine does not delay the queue.
    /// Returns whether those batches are finished. `target` must have no other items in flight,
    /// since one of them could replace a record that has been read.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        target: &mut TargetIndex,
    ) -> Result<bool> {
        let now = context.input.now;
        let pass_time = self.next_pass_time.unwrap_or(now + MIN_RETRY_INTERVAL);
        self.next_pass_time = (index.quarantine.document_count > 0).then_some(pass_time);
        let is_due =
            self.pass.is_none() && self.next_pass_time.is_some_and(|time| context.poll_timer(time));
        if std::mem::take(&mut index.is_quarantine_retry_requested) || is_due {
            self.pass = Some(Pass {
                start_time: now,
                next_key: index.quarantine.key_range.start.clone(),
                is_read: false,
            });
        }
        let Some(pass) = &mut self.pass else { return Ok(true) };
        target.writer.is_quarantine_retry = true;
        let is_complete = target.send_items(context, index, |writer, context, index| {
            pass.is_read =
                index.quarantine.scan_records(context.storage, &mut pass.next_key, |record| {
                    writer.try_add_item(record.item.id, record.item.version, record.item.body)
                })?;
            Ok(true)
        })?;
        if is_complete {
            target.writer.is_quarantine_retry = false;
            if let Some(pass) = self.pass.take_if(|pass| pass.is_read) {
                let interval = (now - pass.start_time) * RETRY_INTERVAL_FACTOR;
                self.next_pass_time =
                    Some(now + interval.clamp(MIN_RETRY_INTERVAL, MAX_RETRY_INTERVAL));
                context.outbox.push_action(Action::FinishQuarantineRetry);
            }
            context.wake_now();
        }
        Ok(is_complete)
    }
}
