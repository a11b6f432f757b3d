//! Delivers the queue to an opened index, in a cycle of phases:
//!
//! ```text
//! Idle ─► source changes ─► queue entries ─► quarantine ─► alias swap or index check ─► Idle
//! ```
//!
//! Each phase ends only when the cluster or the quarantine has all its items.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_pg::position::Lsn;
use tracing::info;

use super::alias_swap::{AliasSwap, PendingSwap};
use super::context::{Call, Context, INDEX_CHECK_INTERVAL};
use super::index_check::IndexCheck;
use super::quarantine_retry::QuarantineRetry;
use super::queue_reader::{QueueReader, Round};
use super::search_index::SearchIndex;
use super::target_index::{RowFilter, RowScan, TargetIndex};
use crate::error::{DeliverError, Result};
use crate::storage::DocumentSchema;

/// The commits within this time share one round.
const MIN_ROUND_INTERVAL: Duration = Duration::from_millis(10);
/// Each change of `_meta` goes to every node. Standbys get the position sooner from the lease.
const META_WRITE_INTERVAL: Duration = Duration::from_secs(30);

pub struct QueueSender {
    pub target: TargetIndex,
    /// `None` once the alias points at `target`.
    pending_swap: Option<PendingSwap>,
    phase: Phase,
    reader: QueueReader,
    /// Of the view whose leaves and catalog digest `target` has.
    schema_token: Option<Arc<dyn Any + Send + Sync>>,
    quarantine_retry: QuarantineRetry,
    /// The time and the writer's item count, at the last check and at the last write of `_meta`.
    last_check: (Instant, u64),
    last_meta_write: (Instant, u64),
}

enum Phase {
    Idle,
    WritingMeta(Call),
    SendingNewLeaves(RowScan, DocumentSchema),
    SendingEntries(Round),
    ForwardingEntries,
    RetryingQuarantine,
    Swapping(AliasSwap),
    CheckingIndex(IndexCheck),
}

impl QueueSender {
    pub fn new(
        target: TargetIndex,
        is_reindex: bool,
        has_live_index: bool,
        now: Instant,
    ) -> QueueSender {
        let start = (now, target.writer.item_count);
        QueueSender {
            target,
            pending_swap: is_reindex.then(|| PendingSwap::new(has_live_index)),
            phase: Phase::Idle,
            reader: QueueReader::default(),
            schema_token: None,
            quarantine_retry: QuarantineRetry::default(),
            last_check: start,
            last_meta_write: start,
        }
    }

    /// Whether the alias points at `target`.
    pub fn is_live(&self) -> bool {
        self.pending_swap.is_none()
    }

    /// Runs at most one cycle. A shutdown ends in `DeliverError::Stopped`.
    pub fn poll(&mut self, context: &mut Context<'_>, index: &mut SearchIndex) -> Result<()> {
        let was_idle = matches!(self.phase, Phase::Idle);
        while let Some(phase) = self.poll_phase(context, index)? {
            self.phase = phase;
            if matches!(self.phase, Phase::Idle) {
                if !was_idle {
                    context.wake_at(context.input.now + MIN_ROUND_INTERVAL);
                }
                break;
            }
        }
        let is_slow =
            self.target.writer.is_retrying() || matches!(self.phase, Phase::SendingNewLeaves(..));
        if context.input.is_stopping && (is_slow || !self.is_live()) {
            return Err(DeliverError::Stopped);
        }
        Ok(())
    }

    /// Returns the next phase, if the current one has ended.
    fn poll_phase(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
    ) -> Result<Option<Phase>> {
        let (target, input) = (&mut self.target, context.input);
        Ok(Some(match &mut self.phase {
            Phase::Idle => self.start_cycle(context, index)?,
            Phase::WritingMeta(call) => {
                let Some(_) = context.take_response(call)? else { return Ok(None) };
                self.record_meta_write(context, index)?;
                if input.is_stopping {
                    return Err(DeliverError::Stopped);
                }
                Phase::Idle
            }
            Phase::SendingNewLeaves(scan, schema) => {
                if !target.send_rows(context, index, scan)? {
                    return Ok(None);
                }
                let schema = std::mem::take(schema);
                (target.sent_leaves, target.meta.progress.catalog_digest) =
                    (schema.leaves, schema.catalog_digest);
                self.start_cycle(context, index)?
            }
            Phase::SendingEntries(round) => {
                if !target.send_items(context, index, |writer, context, _| {
                    self.reader.read_entries(context, round, writer)
                })? {
                    return Ok(None);
                }
                let delivered_lsn = &mut target.meta.progress.delivered_lsn;
                *delivered_lsn = round.delivered_lsn.max(*delivered_lsn);
                index.state.discard_entries(&round.cursor, Lsn(0));
                if round.has_more {
                    context.wake_now();
                    if let Some(swap) = &mut self.pending_swap
                        && *delivered_lsn
                            < *swap.backlog_end_lsn.get_or_insert(input.checkpoint_lsn)
                    {
                        return Ok(Some(Phase::Idle));
                    }
                }
                Phase::RetryingQuarantine
            }
            Phase::ForwardingEntries => {
                if !self.reader.forward_during_load(context, index, target)? {
                    return Ok(None);
                }
                Phase::RetryingQuarantine
            }
            Phase::RetryingQuarantine => {
                if !self.quarantine_retry.poll(context, index, target)? {
                    return Ok(None);
                }
                self.finish_cycle(context, index)?
            }
            Phase::Swapping(swap) => {
                let Some(result) = swap.poll(context, index, target).transpose() else {
                    return Ok(None);
                };
                if let Some(pending_swap) = &mut self.pending_swap
                    && pending_swap.record_result(context, index, result)?
                {
                    info!(
                        "index {} is filled, and its alias points at {}",
                        target.meta.index,
                        target.get_name()
                    );
                    (self.pending_swap, self.last_check.0) = (None, input.now);
                    self.record_meta_write(context, index)?;
                }
                Phase::Idle
            }
            Phase::CheckingIndex(check) => {
                if !check.poll(context, index, target)? {
                    return Ok(None);
                }
                self.finish_check(context, index)
            }
        }))
    }

    fn start_cycle(&mut self, context: &mut Context<'_>, index: &SearchIndex) -> Result<Phase> {
        let (input, progress) = (context.input, &mut self.target.meta.progress);
        let loading_view = input.reconciled_view.as_ref().filter(|view| !view.get_info().is_loaded);
        // While a new leaf loads, the served view stays at a position before that load.
        let view = loading_view.or(index.get_deliverable_view(input));
        let is_needed = self.pending_swap.as_ref().is_none_or(|swap| swap.has_live_index);
        let Some(view) = view.filter(|_| is_needed) else { return Ok(Phase::RetryingQuarantine) };
        // `_meta` names a new timeline or postmaster before any change from it is sent.
        let (info, start_time) = (view.get_info(), input.source_history.postmaster_start_time);
        if (progress.timeline, progress.postmaster_start_time) != (info.timeline, start_time) {
            if progress.timeline != info.timeline {
                progress.delivered_lsn = progress.delivered_lsn.min(info.timeline.start);
            }
            (progress.timeline, progress.postmaster_start_time) = (info.timeline, start_time);
            return Ok(self.start_meta_write(context, index));
        }
        if !info.is_loaded {
            return Ok(Phase::ForwardingEntries);
        }
        if !self.schema_token.as_ref().is_some_and(|token| Arc::ptr_eq(token, &info.schema_token)) {
            self.schema_token = Some(Arc::clone(&info.schema_token));
            let schema = view.compute_schema();
            let new_leaves = &schema.preloaded_leaves - &self.target.sent_leaves;
            if !new_leaves.is_empty() {
                return Ok(Phase::SendingNewLeaves(
                    RowScan::new(view, RowFilter::Leaves(new_leaves)),
                    schema,
                ));
            }
            (self.target.sent_leaves, progress.catalog_digest) =
                (schema.leaves, schema.catalog_digest);
        }
        let deadline =
            if self.is_live() { self.last_check.0 } else { input.now } + INDEX_CHECK_INTERVAL;
        let (cursor, delay) = (&index.state.cursor, index.spec.options.delay);
        Ok(Phase::SendingEntries(self.reader.start_round(context, view, cursor, delay, deadline)?))
    }

    fn finish_cycle(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
    ) -> Result<Phase> {
        self.target.update_quarantine_progress(context, index)?;
        if let Some(swap) = &self.pending_swap {
            let is_due = swap.retry_time.is_none_or(|time| context.poll_timer(time));
            return Ok(if is_due {
                Phase::Swapping(AliasSwap::start(context))
            } else {
                Phase::Idle
            });
        }
        self.target.publish_progress(context, index);
        Ok(if context.input.is_stopping {
            self.start_meta_write(context, index)
        } else if context.poll_timer(self.last_check.0 + INDEX_CHECK_INTERVAL) {
            Phase::CheckingIndex(IndexCheck::start(
                context,
                self.last_check.1 == self.target.writer.item_count,
            ))
        } else {
            Phase::Idle
        })
    }

    /// `_meta` is written after a check, since the write would hide that the cluster has reverted.
    fn finish_check(&mut self, context: &mut Context<'_>, index: &SearchIndex) -> Phase {
        let (now, item_count) = (context.input.now, self.target.writer.item_count);
        self.last_check = (now, item_count);
        let is_due = now >= self.last_meta_write.0 + META_WRITE_INTERVAL
            && item_count != self.last_meta_write.1;
        if is_due { self.start_meta_write(context, index) } else { Phase::Idle }
    }

    fn start_meta_write(&self, context: &mut Context<'_>, index: &SearchIndex) -> Phase {
        Phase::WritingMeta(context.send_requests([self.target.build_meta_request(index)]))
    }

    fn record_meta_write(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
    ) -> Result<()> {
        self.last_meta_write = (context.input.now, self.target.writer.item_count);
        if self.is_live() {
            self.target.save_build_state(context, index)?;
            self.target.publish_progress(context, index);
        }
        Ok(())
    }
}
