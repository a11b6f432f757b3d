//! The delivery of one search index, as a state machine with no I/O, clock or lock.
//!
//! Each call of [`DeliveryMachine::step`] takes an [`Event`] and an [`Input`], which has the time,
//! the read views and the lease. It returns [`Action`]s, and the time of the next step. Local data
//! is accessed through the traits in `storage`, as in `outrigger_apply`.
//!
//! ```text
//! DeliveryMachine ─┬─ IndexCloser     closes or deletes an index that must not be searched
//!                  ├─ QueueTrimmer    counts and trims the queue, also on a standby
//!                  └─ Session         exists while this follower holds the lease
//!                       ├─ IndexOpener     continues, takes over, or creates and fills an index
//!                       ├─ QueueSender     then delivers the queue, and swaps the alias
//!                       └─ OutgoingIndex   updates the live index until that swap
//! ```
//!
//! Every component has a `poll` method, which advances it as far as the responses so far allow.
//! Dropping a component cancels its requests.

mod alias_swap;
mod batch_transfer;
mod bulk_writer;
mod context;
mod index_check;
mod index_closer;
mod index_opener;
mod input;
#[cfg(test)]
mod model_tests;
mod outgoing_index;
mod quarantine_retry;
mod queue_reader;
mod queue_sender;
mod queue_trimmer;
mod resync;
mod search_index;
mod session;
mod target_index;

use tracing::warn;

pub use self::context::{Action, CallId, Output};
use self::context::{Context, Outbox};
use self::index_closer::IndexCloser;
pub use self::input::{Config, Declaration, IndexSpec, Input, LeaseTerm};
use self::queue_trimmer::QueueTrimmer;
pub use self::search_index::IndexReport;
use self::search_index::SearchIndex;
use self::session::Session;
use crate::error::Result;
use crate::request::Response;
use crate::storage::Storage;

pub enum Event {
    /// The time or another part of the `Input` has changed.
    InputChanged,
    Response(CallId, Result<Response>),
    RetryQuarantine,
    /// `verify --repair` has found differences.
    Reindex,
}

pub struct DeliveryMachine {
    config: Config,
    outbox: Outbox,
    closer: IndexCloser,
    /// `None` while the index has no queue.
    queue: Option<QueueDelivery>,
}

struct QueueDelivery {
    index: SearchIndex,
    trimmer: QueueTrimmer,
    session: Option<Session>,
}

impl DeliveryMachine {
    /// `seed` determines the names of new indexes and aliases, so it must be unique.
    pub fn new(config: Config, seed: u64) -> DeliveryMachine {
        DeliveryMachine {
            config,
            outbox: Outbox::new(seed),
            closer: IndexCloser::default(),
            queue: None,
        }
    }

    pub fn build_report(&self, input: &Input) -> Option<IndexReport> {
        self.queue.as_ref().map(|queue| queue.index.build_report(input))
    }

    /// The queue's entries before this key are delivered.
    pub fn get_cursor(&self) -> Option<&[u8]> {
        self.queue.as_ref().map(|queue| &*queue.index.state.cursor)
    }

    /// Fails only if the index's stored state cannot be read or written. All other errors are
    /// recorded for `status`, and retried.
    pub fn step(&mut self, event: Event, input: &Input, storage: &dyn Storage) -> Result<Output> {
        let context =
            &mut Context { config: &self.config, input, storage, outbox: &mut self.outbox };
        match &input.declaration {
            Declaration::Active(spec)
                if self.queue.as_ref().is_some_and(|it| it.index.spec.queue == spec.queue) => {}
            Declaration::Active(spec) => {
                let (index, trimmer) =
                    (SearchIndex::load(context, spec)?, QueueTrimmer::new(spec.queue));
                self.queue = Some(QueueDelivery { index, trimmer, session: None });
            }
            _ => self.queue = None,
        }
        match (event, &mut self.queue) {
            (Event::Response(id, result), _) => context.outbox.record_response(id, result),
            (Event::RetryQuarantine, Some(queue)) => {
                queue.index.is_quarantine_retry_requested = true
            }
            (Event::Reindex, Some(queue)) => {
                queue.discard_queue(context, "verify has found differences")
            }
            _ => {}
        }
        let is_removed = self.closer.poll(context)?;
        let is_stopped = match &mut self.queue {
            Some(queue) => queue.poll(context)?,
            None => input.is_stopping,
        };
        Ok(self.outbox.take_output(input, is_removed || is_stopped))
    }
}

impl QueueDelivery {
    /// Returns true once a shutdown is complete.
    fn poll(&mut self, context: &mut Context<'_>) -> Result<bool> {
        let input = context.input;
        for view in [&input.served_view, &input.latest_view].into_iter().flatten() {
            self.index.state.record_loaded_generation(view.get_info());
        }
        if self
            .session
            .take_if(|it| !input.term.is_some_and(|term| term.is_same_term(&it.term)))
            .is_some()
        {
            self.index.reset_session_status();
        }
        if let Some(term) = input.term {
            let session = self.session.get_or_insert_with(|| Session::new(context, term));
            session.poll(context, &mut self.index);
        }
        let outgoing_cursor = self.session.as_ref().and_then(Session::get_outgoing_cursor);
        match self.trimmer.poll(context, &mut self.index, outgoing_cursor) {
            Ok(false) => {}
            Ok(true) => self.discard_queue(context, "the queue has outgrown max_queue"),
            Err(error) => self.index.record_error(context, &error),
        }
        let is_stopped =
            input.is_stopping && !self.session.as_ref().is_some_and(Session::is_sending);
        if is_stopped {
            self.index.save_state(context)?;
        }
        Ok(is_stopped)
    }

    /// The lease holder then reindexes.
    fn discard_queue(&mut self, context: &mut Context<'_>, cause: &str) {
        warn!("index {} discards its queue, because {cause}", context.config.index_name);
        self.session = None;
        self.index.reset_session_status();
        (self.index.state.build, self.index.state.writer_id) = (None, context.generate_token());
        self.trimmer.discard_counted_entries(&mut self.index.state);
        context.share_progress(None);
        context.wake_now();
    }
}
