//! Closes or deletes an index that would otherwise return rows that must not be found.
//!
//! A closed index fails searches until a reindex replaces it. It keeps its aliases for that swap.

use std::time::{Duration, Instant};

use outrigger_index::writes::Writes;
use tracing::{info, warn};

use super::context::{Call, Context, INDEX_CHECK_INTERVAL};
use super::input::{Declaration, Input, LeaseTerm};
use crate::delivery_state::{DeliveryState, build_abandonment_key};
use crate::error::Result;
use crate::index_listing::PhysicalIndex;
use crate::progress::Progress;
use crate::request::Request;

/// A migration may block a definition between two of its statements.
const BLOCKED_TIMEOUT: Duration = Duration::from_secs(3);
const DROPPED_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct IndexCloser {
    /// The last `SourceHistory::divergence_count` that has been handled.
    divergence_count: u64,
    /// Whether the abandonment key exists. `None` until it has been read.
    is_abandoned: Option<bool>,
    task: Option<CloserTask>,
    has_warned: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    DeleteDropped,
    CloseAbandoned,
    CloseBlocked,
}

struct CloserTask {
    goal: Goal,
    term: LeaseTerm,
    call: Call,
    /// Whether `call` closes or deletes. Otherwise it lists the indexes.
    is_changing: bool,
}

/// Returns `None` if `index` is already closed and retired.
pub fn start_closing(
    context: &mut Context<'_>,
    index: &PhysicalIndex,
    cause: &str,
) -> Option<Call> {
    if index.details.is_closed && index.meta.progress.is_retired() {
        return None;
    }
    warn!("closing index {} until it is refilled, because {cause}", index.meta.index);
    context.share_progress(None);
    let retirement = Request::build_retirement(index, context.generate_write_alias(&index.name));
    Some(context.send_requests(
        retirement.into_iter().chain([Request::Close { index: index.name.clone() }]),
    ))
}

/// Whether the index was last fed from the source's current history.
fn is_current(input: &Input, progress: &Progress) -> bool {
    input.is_connected
        && progress.postmaster_start_time == input.source_history.postmaster_start_time
}

impl IndexCloser {
    /// Returns true once the index is dropped, and gone from the cluster and from the store.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Result<bool> {
        let (input, name) = (context.input, &context.config.index_name);
        if self.divergence_count != input.source_history.divergence_count {
            (self.divergence_count, self.task) = (input.source_history.divergence_count, None);
            self.set_abandoned(context, true)?;
        } else if self.is_abandoned.is_none() {
            self.is_abandoned =
                Some(context.storage.get_value(&build_abandonment_key(name))?.is_some());
        }
        let (goal, delay) = match input.declaration {
            Declaration::Dropped => (Goal::DeleteDropped, DROPPED_TIMEOUT),
            _ if self.is_abandoned == Some(true) => (Goal::CloseAbandoned, Duration::ZERO),
            Declaration::Blocked => (Goal::CloseBlocked, BLOCKED_TIMEOUT),
            Declaration::Unknown | Declaration::Active(_) => {
                self.task = None;
                return Ok(false);
            }
        };
        self.task.take_if(|task| {
            task.goal != goal || !input.term.is_some_and(|term| term.is_same_term(&task.term))
        });
        let is_reached = match (input.term, &input.shared_progress) {
            (Some(term), _) => self.poll_task(context, goal, term, input.now + delay),
            // A standby waits until the lease shows that the holder has reached the goal.
            (None, Some(progress)) => goal == Goal::CloseAbandoned && is_current(input, progress),
            (None, None) => goal == Goal::DeleteDropped && input.is_lease_known,
        };
        match goal {
            Goal::DeleteDropped if is_reached => {
                info!("index {name} is dropped, and deleted from the cluster");
                context.share_progress(None);
                DeliveryState::delete_index_keys(context.storage, name)?;
                return Ok(true);
            }
            Goal::CloseAbandoned if is_reached => {
                self.set_abandoned(context, false)?;
                context.wake_now();
            }
            _ => {}
        }
        Ok(false)
    }

    /// Returns whether the cluster has reached `goal`. The task then repeats, in case the index is
    /// reopened or restored.
    fn poll_task(
        &mut self,
        context: &mut Context<'_>,
        goal: Goal,
        term: LeaseTerm,
        start_time: Instant,
    ) -> bool {
        let task = self.task.get_or_insert_with(|| CloserTask {
            goal,
            term,
            call: context.request_listing_at(start_time),
            is_changing: false,
        });
        let result = task.poll(context);
        let interval = match &result {
            Ok(false) => return false,
            Ok(true) => INDEX_CHECK_INTERVAL,
            Err(error) => {
                if !self.has_warned {
                    let (name, remedy) = (&context.config.index_name, error.to_diagnostic().remedy);
                    warn!(
                        remedy,
                        "index {name} must be deleted or closed, but is still searchable: {error}"
                    );
                }
                RETRY_INTERVAL
            }
        };
        (task.call, task.is_changing) =
            (context.request_listing_at(context.input.now + interval), false);
        self.has_warned = result.is_err();
        result.is_ok()
    }

    fn set_abandoned(&mut self, context: &Context<'_>, is_abandoned: bool) -> Result<()> {
        let (key, mut writes) =
            (build_abandonment_key(&context.config.index_name), Writes::default());
        if is_abandoned {
            writes.put(&key, b"1")
        } else {
            writes.delete(&key)
        }
        self.is_abandoned = Some(is_abandoned);
        Ok(context.storage.apply_writes(&[], &writes)?)
    }
}

impl CloserTask {
    fn poll(&mut self, context: &mut Context<'_>) -> Result<bool> {
        if !self.is_changing {
            let Some(listing) = context.take_listing(&self.call)? else { return Ok(false) };
            let delete = |index: &PhysicalIndex| Request::Delete { index: index.name.clone() };
            let call = match (self.goal, &listing.live_index) {
                (Goal::DeleteDropped, _) => {
                    Some(context.send_requests(listing.iter_owned_indexes().map(delete)))
                }
                (Goal::CloseBlocked, Some(live)) => {
                    start_closing(context, live, "its definition is blocked, so it gets no changes")
                }
                (Goal::CloseAbandoned, Some(live))
                    if !is_current(context.input, &live.meta.progress) =>
                {
                    start_closing(
                        context,
                        live,
                        "it may have documents of a history that the source has abandoned",
                    )
                }
                _ => None,
            };
            let Some(call) = call else { return Ok(true) };
            (self.call, self.is_changing) = (call, true);
        }
        Ok(context.take_response(&self.call)?.is_some())
    }
}
