//! The input and output of one step, as the machine's components see them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::input::{Config, Input};
use crate::error::Result;
use crate::index_listing::IndexListing;
use crate::progress::Progress;
use crate::request::{Request, Response};
use crate::storage::Storage;

/// Jitter adds up to 100% to each delay, so that workers do not retry at the same time.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(Duration::from_secs(2))
    .without_max_times()
    .with_jitter();

/// The interval at which an index's presence and aliases are checked.
pub const INDEX_CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(u64);

pub enum Action {
    /// The result, which may be a timeout, must come back as `Event::Response`.
    Send(CallId, Request),
    /// The response is no longer needed.
    Cancel(CallId),
    /// Replaces the index's progress in the lease.
    ShareProgress(Option<Progress>),
    /// Every document that was quarantined at the last `Event::RetryQuarantine` has been retried.
    FinishQuarantineRetry,
}

pub struct Output {
    pub actions: Vec<Action>,
    /// The next step is due at this time, or at the next event.
    pub wake_time: Option<Instant>,
    /// The follower has stopped, or the index is dropped and all its state is deleted.
    pub is_finished: bool,
}

/// Requests that are sent one after another, until one fails. Dropping it cancels the rest.
pub struct Call(Arc<CallId>);

/// The delays between retries. The default is the state after a success.
#[derive(Default)]
pub struct Backoff(Option<ExponentialBackoff>);

struct PendingCall {
    handle: Weak<CallId>,
    requests: VecDeque<Request>,
    start_time: Instant,
    is_in_flight: bool,
    /// Of the last request that has finished.
    result: Result<Response>,
}

pub struct Outbox {
    calls: BTreeMap<CallId, PendingCall>,
    call_count: u64,
    actions: Vec<Action>,
    wake_time: Option<Instant>,
    random: SmallRng,
}

pub struct Context<'a> {
    pub config: &'a Config,
    pub input: &'a Input,
    pub storage: &'a dyn Storage,
    pub outbox: &'a mut Outbox,
}

impl Outbox {
    pub fn new(seed: u64) -> Outbox {
        let random = SmallRng::seed_from_u64(seed);
        Outbox {
            calls: BTreeMap::new(),
            call_count: 0,
            actions: Vec::new(),
            wake_time: None,
            random,
        }
    }

    pub fn push_action(&mut self, action: Action) {
        self.actions.push(action);
    }

    pub fn record_response(&mut self, id: CallId, result: Result<Response>) {
        if let Some(call) = self.calls.get_mut(&id) {
            if result.is_err() {
                call.requests.clear();
            }
            (call.is_in_flight, call.result) = (false, result);
        }
    }

    /// Ends a step. Requests are sent only while the lease is certain to be this follower's.
    pub fn take_output(&mut self, input: &Input, is_finished: bool) -> Output {
        let (mut actions, mut wake_time) =
            (std::mem::take(&mut self.actions), self.wake_time.take());
        let is_lease_valid = input.term.is_some_and(|term| term.is_valid_at(input.now));
        self.calls.retain(|&id, call| {
            if call.handle.strong_count() == 0 {
                actions.extend(call.is_in_flight.then_some(Action::Cancel(id)));
                return false;
            }
            if call.start_time > input.now {
                wake_time =
                    Some(wake_time.map_or(call.start_time, |time| time.min(call.start_time)));
            } else if is_lease_valid
                && !call.is_in_flight
                && let Some(request) = call.requests.pop_front()
            {
                call.is_in_flight = true;
                actions.push(Action::Send(id, request));
            }
            true
        });
        Output { actions, wake_time, is_finished }
    }
}

impl Context<'_> {
    pub fn send_requests(&mut self, requests: impl IntoIterator<Item = Request>) -> Call {
        self.send_requests_at(self.input.now, requests)
    }

    pub fn send_requests_at(
        &mut self,
        start_time: Instant,
        requests: impl IntoIterator<Item = Request>,
    ) -> Call {
        self.outbox.call_count += 1;
        let id = Arc::new(CallId(self.outbox.call_count));
        let call = PendingCall {
            handle: Arc::downgrade(&id),
            requests: requests.into_iter().collect(),
            start_time,
            is_in_flight: false,
            result: Ok(Response::Done),
        };
        self.outbox.calls.insert(*id, call);
        Call(id)
    }

    /// Once `call` has finished, returns its first error or its last response.
    pub fn take_response(&mut self, call: &Call) -> Result<Option<Response>> {
        let calls = &mut self.outbox.calls;
        if calls.get(&call.0).is_some_and(|call| call.is_in_flight || !call.requests.is_empty()) {
            return Ok(None);
        }
        calls.remove(&call.0).map(|call| call.result).transpose()
    }

    pub fn build_list_request(&self) -> Request {
        Request::ListIndexes { alias: self.config.index_name.clone() }
    }

    pub fn request_listing_at(&mut self, start_time: Instant) -> Call {
        self.send_requests_at(start_time, [self.build_list_request()])
    }

    /// `take_response`, for a call whose last request is `ListIndexes`.
    pub fn take_listing(&mut self, call: &Call) -> Result<Option<IndexListing>> {
        let indexes = self.take_response(call)?.map(Response::into_indexes).transpose()?;
        Ok(indexes
            .map(|indexes| IndexListing::new(indexes, &self.config.index_name, &self.input.owner)))
    }

    /// Has no effect on a standby.
    pub fn share_progress(&mut self, progress: Option<&Progress>) {
        if self.input.term.is_some() {
            self.outbox.push_action(Action::ShareProgress(progress.cloned()));
        }
    }

    /// Requests a step at `time`. Each step must request its timers again.
    pub fn wake_at(&mut self, time: Instant) {
        self.outbox.wake_time =
            Some(self.outbox.wake_time.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn wake_now(&mut self) {
        self.wake_at(self.input.now);
    }

    /// Returns whether `time` has come, and otherwise requests a step for then.
    pub fn poll_timer(&mut self, time: Instant) -> bool {
        if time > self.input.now {
            self.wake_at(time);
        }
        time <= self.input.now
    }

    pub fn compute_retry_time(&mut self, backoff: &mut Backoff) -> Instant {
        let delays = backoff
            .0
            .get_or_insert_with(|| BACKOFF.with_jitter_seed(self.outbox.random.next_u64()).build());
        self.input.now + delays.next().unwrap_or_default()
    }

    /// 48 random bits, in hexadecimal.
    pub fn generate_token(&mut self) -> String {
        format!("{:012x}", self.outbox.random.next_u64() >> 16)
    }

    pub fn generate_write_alias(&mut self, physical_index: &str) -> String {
        format!("{physical_index}-W{}", self.generate_token())
    }
}
