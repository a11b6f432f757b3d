//! Keeps removed and outdated rows out of the live index, until a reindex replaces it.
//!
//! The queue does not continue that index, so it is updated in two ways. New queue entries are
//! forwarded to it, also while the table loads. Once the table is loaded, a `Resync` corrects the
//! changes that no entry describes. Where that is impossible or takes too long, it is closed.

use std::time::{Duration, Instant};

use outrigger_index::search::queue::{self, QueueEntry};
use tracing::warn;

use super::bulk_writer::BulkWriter;
use super::context::{Backoff, Call, Context, INDEX_CHECK_INTERVAL};
use super::index_closer::start_closing;
use super::queue_reader::forward_entries;
use super::resync::{Resync, to_outgoing_version};
use super::search_index::SearchIndex;
use crate::error::{DeliverError, Result};
use crate::index_listing::PhysicalIndex;
use crate::request::Request;
use crate::storage::TableView;

/// Rows that were deleted during a gap in the stream are unknown until the table is reloaded. They
/// stay searchable for at most this long before the index is closed.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(30);

pub struct OutgoingIndex {
    pub name: String,
    /// The entries before this key have been forwarded.
    cursor: Vec<u8>,
    close_cause: Option<&'static str>,
    reload_start_time: Option<Instant>,
    /// A periodic listing, which finds that the index was restored, closed or reopened.
    listing_call: Call,
    /// The requests that close the index, or that retire it for `updater`.
    change_call: Option<Call>,
    updater: Option<IndexUpdater>,
    /// Whether the last listing showed the index as deleted or closed.
    is_unsearchable: bool,
    backoff: Backoff,
    has_warned: bool,
}

struct IndexUpdater {
    index_uuid: String,
    writer: BulkWriter,
    resync: Resync,
    /// The value of `cursor` once the writer has finished.
    next_cursor: Vec<u8>,
}

impl OutgoingIndex {
    /// `view` has the queue whose reindex will replace `live_index`.
    pub fn new(
        context: &mut Context<'_>,
        index: &SearchIndex,
        live_index: &PhysicalIndex,
        view: &dyn TableView,
    ) -> OutgoingIndex {
        let (info, meta) = (view.get_info(), &live_index.meta);
        let delivered_lsn = meta.progress.delivered_lsn;
        // Forwarding older entries would bring deleted rows back for a moment.
        let start_lsn = if info.is_loaded {
            info.checkpoint_lsn
        } else {
            delivered_lsn.min(info.checkpoint_lsn)
        };
        // `_meta` does not record how far a retired index has been updated.
        let is_past = |lsn| delivered_lsn > lsn || meta.progress.is_retired();
        let start_time = context.input.source_history.postmaster_start_time;
        let is_past_fork = (meta.progress.timeline != info.timeline
            && is_past(info.timeline.start))
            || (meta.progress.is_from_other_postmaster(start_time) && is_past(info.position));
        let has_other_ids = meta
            .id_format
            .as_ref()
            .is_some_and(|format| *format != view.compute_schema().id_format);
        context.share_progress(None);
        OutgoingIndex {
            name: live_index.name.clone(),
            cursor: queue::build_key_after(info.queue, start_lsn).max(index.state.cursor.clone()),
            close_cause: (is_past_fork || has_other_ids)
                .then_some("it has documents of an abandoned history, or ids of another row key"),
            reload_start_time: None,
            listing_call: context.request_listing_at(context.input.now),
            change_call: None,
            updater: None,
            is_unsearchable: false,
            backoff: Backoff::default(),
            has_warned: false,
        }
    }

    pub fn get_cursor(&self) -> Option<&[u8]> {
        (!self.is_unsearchable).then_some(&self.cursor)
    }

    pub fn delete_hashes(self, context: &Context<'_>) -> Result<()> {
        self.updater.map_or(Ok(()), |updater| updater.resync.delete_hashes(context))
    }

    /// Errors are logged, but stay out of `status`, which describes the new index.
    pub fn poll(&mut self, context: &mut Context<'_>, index: &SearchIndex) {
        let view = context.input.reconciled_view.as_ref();
        let is_resynced = self.updater.as_ref().is_some_and(|updater| updater.resync.is_finished());
        let is_reloading =
            !is_resynced && view.is_some_and(|view| !view.get_info().has_loaded_copy);
        self.reload_start_time =
            is_reloading.then(|| self.reload_start_time.unwrap_or(context.input.now));
        if self.close_cause.is_none()
            && self.reload_start_time.is_some_and(|time| context.poll_timer(time + RELOAD_TIMEOUT))
        {
            self.close_cause = Some(
                "it may have rows that were deleted during a gap, and its table is still loading",
            );
            self.listing_call = context.request_listing_at(context.input.now);
        }
        let error = match self.poll_listing(context, index) {
            Ok(()) => self.poll_updater(context, index).unwrap_or_else(|error| {
                self.updater = None;
                self.schedule_retry(context);
                Some(error)
            }),
            Err(error) => {
                self.schedule_retry(context);
                Some(error)
            }
        };
        // The swap deletes the index, which makes requests in flight fail.
        if let Some(error) = error.filter(|error| !matches!(error, DeliverError::IndexLost))
            && !std::mem::replace(&mut self.has_warned, true)
        {
            let (alias, remedy) = (&context.config.index_name, error.to_diagnostic().remedy);
            warn!(remedy, "index {alias}: cannot delete removed rows from {}: {error}", self.name);
        }
    }

    fn schedule_retry(&mut self, context: &mut Context<'_>) {
        let retry_time = context.compute_retry_time(&mut self.backoff);
        self.listing_call = context.request_listing_at(retry_time);
    }

    fn poll_listing(&mut self, context: &mut Context<'_>, index: &SearchIndex) -> Result<()> {
        let Some(listing) = context.take_listing(&self.listing_call)? else { return Ok(()) };
        self.listing_call = context.request_listing_at(context.input.now + INDEX_CHECK_INTERVAL);
        let live_index = listing.live_index.filter(|live| live.name == self.name);
        self.is_unsearchable = live_index.as_ref().is_none_or(|live| live.details.is_closed);
        match (live_index, self.close_cause) {
            // On a slow cluster, restarting the requests at each listing would never reach `Close`.
            (Some(_), Some(_)) if self.updater.is_none() && self.change_call.is_some() => {}
            (Some(live), Some(cause)) => {
                (self.updater, self.change_call) = (None, start_closing(context, &live, cause))
            }
            (Some(live), None) if !live.details.is_closed => {
                if self
                    .updater
                    .as_ref()
                    .is_none_or(|updater| updater.index_uuid != live.details.uuid)
                {
                    let write_alias = context.generate_write_alias(&live.name);
                    self.updater = Some(IndexUpdater {
                        index_uuid: live.details.uuid.clone(),
                        writer: BulkWriter::new(&live.name, write_alias.clone(), 1),
                        resync: Resync::new(context, index, &live)?,
                        next_cursor: self.cursor.clone(),
                    });
                    self.change_call =
                        Some(context.send_requests(Request::build_retirement(&live, write_alias)));
                }
            }
            _ => self.updater = None,
        }
        Ok(())
    }

    /// Returns an error that the updater retries, or fails with one that ends it.
    fn poll_updater(
        &mut self,
        context: &mut Context<'_>,
        index: &SearchIndex,
    ) -> Result<Option<DeliverError>> {
        if let Some(call) = self.change_call.take()
            && context.take_response(&call)?.is_none()
        {
            self.change_call = Some(call);
            return Ok(None);
        }
        let Some(IndexUpdater { writer, resync, next_cursor, .. }) = &mut self.updater else {
            return Ok(None);
        };
        resync.poll_scroll(context, index)?;
        let outcome = writer.poll(context, |writer, context| {
            if let Some(view) = &context.input.reconciled_view {
                let get_version = |entry: &QueueEntry<'_>| to_outgoing_version(entry.position);
                forward_entries(
                    context,
                    &**view,
                    next_cursor,
                    index.spec.options.delay,
                    writer,
                    get_version,
                )?;
            }
            resync.read_corrections(context, index, next_cursor, writer).map(|()| true)
        })?;
        if outcome.is_complete {
            if self.cursor != *next_cursor || !outcome.finished_transfers.is_empty() {
                context.wake_now();
            }
            self.cursor.clone_from(next_cursor);
        }
        Ok(outcome.error)
    }
}
