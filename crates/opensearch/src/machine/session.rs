//! What the machine does with one queue during one lease term.
//!
//! An attempt begins from the `DeliveryState` and a listing of the cluster. So any error is handled
//! by ending the attempt, and beginning another.

use std::time::Instant;

use super::context::{Backoff, Call, Context, INDEX_CHECK_INTERVAL};
use super::index_opener::IndexOpener;
use super::input::{Input, LeaseTerm};
use super::outgoing_index::OutgoingIndex;
use super::queue_sender::QueueSender;
use super::search_index::SearchIndex;
use crate::error::{DeliverError, Result};
use crate::index_listing::IndexListing;
use crate::storage::TableView;

pub struct Session {
    pub term: LeaseTerm,
    state: SessionState,
    /// Outlasts failed attempts to reindex.
    outgoing: Option<OutgoingIndex>,
    backoff: Backoff,
    retry_time: Instant,
    /// When to look for a live index that needs updates while the table loads.
    load_check_time: Instant,
}

enum SessionState {
    Waiting,
    Listing(Call),
    Opening(Box<IndexOpener>),
    Sending(Box<QueueSender>),
}

impl Session {
    pub fn new(context: &Context<'_>, term: LeaseTerm) -> Session {
        let now = context.input.now;
        Session {
            term,
            state: SessionState::Waiting,
            outgoing: None,
            backoff: Backoff::default(),
            retry_time: now,
            // A ready standby takes the lease within this time, and can continue an unmodified index.
            load_check_time: now + context.config.handover_timeout.unwrap_or_default(),
        }
    }

    pub fn is_sending(&self) -> bool {
        matches!(self.state, SessionState::Sending(_))
    }

    /// The outgoing index still needs the queue's entries from this key on.
    pub fn get_outgoing_cursor(&self) -> Option<&[u8]> {
        self.outgoing.as_ref()?.get_cursor()
    }

    pub fn poll(&mut self, context: &mut Context<'_>, index: &mut SearchIndex) {
        if let Err(error) = self.poll_attempt(context, index) {
            if std::mem::take(&mut index.stats.is_delivering) {
                self.backoff = Backoff::default();
            }
            index.stats.swap_diagnostic = None;
            if !matches!(error, DeliverError::Stopped) {
                index.record_error(context, &error);
            }
            (self.state, self.retry_time) =
                (SessionState::Waiting, context.compute_retry_time(&mut self.backoff));
            context.wake_at(self.retry_time);
        }
        if let Some(outgoing) = &mut self.outgoing {
            outgoing.poll(context, index);
        }
    }

    fn poll_attempt(&mut self, context: &mut Context<'_>, index: &mut SearchIndex) -> Result<()> {
        match &mut self.state {
            SessionState::Waiting => {
                let needs_outgoing = self.outgoing.is_none()
                    && self.get_reloading_view(context.input, index).is_some()
                    && context.poll_timer(self.load_check_time);
                if context.poll_timer(self.retry_time)
                    && (needs_outgoing || self.is_caught_up(context.input, index))
                {
                    self.state =
                        SessionState::Listing(context.request_listing_at(context.input.now));
                }
            }
            SessionState::Listing(call) => {
                if let Some(listing) = context.take_listing(call)? {
                    self.state = self.open_index(context, index, &listing.require_ownership()?)?;
                }
            }
            SessionState::Opening(opener) => {
                if opener.poll(context, index)?
                    && let SessionState::Opening(opener) =
                        std::mem::replace(&mut self.state, SessionState::Waiting)
                {
                    let IndexOpener { target, is_reindex, has_live_index, .. } = *opener;
                    let sender =
                        QueueSender::new(target, is_reindex, has_live_index, context.input.now);
                    self.state = SessionState::Sending(Box::new(sender));
                    return self.poll_attempt(context, index);
                }
            }
            SessionState::Sending(sender) => {
                sender.poll(context, index)?;
                if sender.is_live() && !index.stats.is_delivering {
                    index.clear_error(context);
                    index.reset_session_status();
                    index.stats.is_delivering = true;
                    if let Some(outgoing) = self.outgoing.take() {
                        outgoing.delete_hashes(context)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the store has every change that an earlier holder can have sent. Until the follower
    /// streams, the source has not confirmed that the store belongs to its history.
    fn is_caught_up(&self, input: &Input, index: &SearchIndex) -> bool {
        let has_position = |view: &dyn TableView| view.get_info().position >= self.term.start_lsn;
        input.is_connected
            && input.checkpoint_lsn >= self.term.start_lsn
            && index.get_deliverable_view(input).is_some_and(|view| has_position(&**view))
    }

    /// The view of a table that is being reloaded. The load will end in a reindex.
    fn get_reloading_view<'a>(
        &self,
        input: &'a Input,
        index: &SearchIndex,
    ) -> Option<&'a dyn TableView> {
        let view = input.reconciled_view.as_deref()?;
        let is_reloading = !view.get_info().is_loaded && index.state.build.is_none();
        (is_reloading && view.get_info().position >= self.term.start_lsn).then_some(view)
    }

    fn open_index(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        listing: &IndexListing,
    ) -> Result<SessionState> {
        let (input, live_index) = (context.input, listing.live_index.as_ref());
        self.outgoing.take_if(|outgoing| live_index.is_none_or(|live| live.name != outgoing.name));
        let (state, outgoing_view) = match index.get_deliverable_view(input) {
            Some(view) if self.is_caught_up(input, index) => {
                let opener =
                    IndexOpener::start(context, index, view, listing, self.outgoing.is_some())?;
                let outgoing_view = opener.is_reindex.then_some(&**view);
                (SessionState::Opening(Box::new(opener)), outgoing_view)
            }
            _ => {
                self.load_check_time = input.now + INDEX_CHECK_INTERVAL;
                index.clear_error(context);
                context.wake_now();
                (SessionState::Waiting, self.get_reloading_view(input, index))
            }
        };
        if let (None, Some(live), Some(view)) = (&self.outgoing, live_index, outgoing_view) {
            self.outgoing = Some(OutgoingIndex::new(context, index, live, view));
        }
        Ok(state)
    }
}
