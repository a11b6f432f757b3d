//! The clock, the lease and the network that connect the followers with the source and the cluster.

use std::fmt;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::cluster::{ALIAS, Cluster, TOMBSTONE_LIFETIME, build_error};
use super::follower::Follower;
use super::lease::{LEASE_TIMEOUT, Lease};
use super::source::Source;
use crate::machine::{Action, CallId, Config, Event, LeaseTerm};
use crate::progress::Owner;
use crate::request::Request;

#[derive(Clone, Copy, Debug)]
pub enum NetworkFault {
    /// The sender gets a timeout, and the cluster gets the request at any later time.
    Delayed,
    ResponseLost,
    /// The request succeeds, and the cluster gets a copy of it later.
    Repeated,
    Throttled,
    ItemThrottled,
}

impl NetworkFault {
    pub const ALL: [Self; 5] =
        [Self::Delayed, Self::ResponseLost, Self::Repeated, Self::Throttled, Self::ItemThrottled];
}

pub struct Simulation {
    pub random: SmallRng,
    pub source: Source,
    pub cluster: Cluster,
    pub followers: Vec<Follower>,
    pub can_change_mapping: bool,
    seed: u64,
    is_traced: bool,
    start_time: Instant,
    now: Instant,
    lease: Lease,
    /// With the index of the follower that awaits the response.
    requests: Vec<(usize, CallId, Request)>,
    /// Requests that nobody awaits, with the time after which they can no longer arrive.
    late_requests: Vec<(Request, Option<Instant>)>,
}

impl Simulation {
    pub fn new(seed: u64, follower_count: usize, is_traced: bool) -> Simulation {
        let (mut random, now, is_pair) =
            (SmallRng::seed_from_u64(seed), Instant::now(), follower_count > 1);
        let config = Config {
            index_name: ALIAS.into(),
            worker_count: random.random_range(1..4),
            max_queue_bytes: if random.random_bool(0.1) { 200 } else { u64::MAX },
            handover_timeout: is_pair.then_some(LEASE_TIMEOUT),
        };
        let delay = Duration::from_secs(random.random_bool(0.2).into());
        let (memory_bytes, request_bytes) =
            ([1, 1 << 20][random.random_range(0..2)], [1, 1000][random.random_range(0..2)]);
        let create_follower = |index: usize| {
            let (system_id, database, group) =
                (String::new(), String::new(), is_pair.then(String::new));
            let owner =
                Owner { system_id, database, group, follower: index.to_string(), instance: None };
            let mut follower = Follower::new(config.clone(), owner, delay, now);
            (follower.input.memory_bytes, follower.input.request_bytes) =
                (memory_bytes, request_bytes);
            follower
        };
        let mut simulation = Simulation {
            followers: (0..follower_count).map(create_follower).collect(),
            random,
            source: Source::default(),
            cluster: Cluster::default(),
            // See the limit in docs/pair.md on a backlog that is too large to coalesce.
            can_change_mapping: !is_pair || memory_bytes > 1,
            seed,
            is_traced,
            start_time: now,
            now,
            lease: Lease::new(now),
            requests: Vec::new(),
            late_requests: Vec::new(),
        };
        simulation.cluster.is_strict = true;
        (0..3).for_each(|_| simulation.source.commit_random_write(&mut simulation.random));
        (0..follower_count).for_each(|index| simulation.crash_follower(index, false));
        simulation
    }

    pub fn trace(&self, message: fmt::Arguments<'_>) {
        if self.is_traced {
            println!(
                "{:9.3?} {}: {message}",
                self.now - self.start_time,
                self.source.table.get_lsn().0
            );
        }
    }

    fn step_follower(&mut self, index: usize, event: Event) {
        let follower = &mut self.followers[index];
        let input = &mut follower.input;
        (input.now, input.unix_time, input.is_stopping) =
            (self.now, self.now - self.start_time, follower.is_stopping);
        let output = follower.machine.step(event, input, &follower.store).unwrap();
        (follower.report, follower.wake_time) =
            (follower.machine.build_report(input), output.wake_time);
        for action in output.actions {
            match action {
                Action::Send(id, request) => self.requests.push((index, id, request)),
                Action::Cancel(id) => {
                    self.abandon_requests(|sender, call_id| (sender, call_id) == (index, id))
                }
                Action::ShareProgress(progress) => {
                    self.followers[index].input.shared_progress = progress
                }
                Action::FinishQuarantineRetry => {}
            }
        }
        if output.is_finished {
            self.renew_lease(index, Duration::ZERO);
            self.followers[index].is_paused = true;
            self.followers[index].input.term = None;
        }
    }

    fn abandon_requests(&mut self, is_abandoned: impl Fn(usize, CallId) -> bool) {
        let requests = self.requests.extract_if(.., |(sender, id, _)| is_abandoned(*sender, *id));
        self.late_requests.extend(requests.map(|(_, _, request)| (request, None)));
    }

    fn renew_lease(&mut self, index: usize, timeout: Duration) {
        let (is_pair, input) = (self.followers.len() > 1, &mut self.followers[index].input);
        input.now = self.now;
        match is_pair {
            true => self.lease.update_follower(index, input, self.source.table.get_lsn(), timeout),
            false => input.term = Some(LeaseTerm::WITHOUT_LEASE),
        }
    }

    /// Each running follower applies some of the commits, so that their batches end differently.
    pub fn replicate_randomly(&mut self) {
        for index in 0..self.followers.len() {
            let (max_count, finishes_load) =
                (self.random.random_range(0..6), self.random.random_bool(0.3));
            let follower = &mut self.followers[index];
            if !follower.is_paused
                && follower.apply_commits(
                    &self.source,
                    max_count,
                    finishes_load,
                    self.now - self.start_time,
                )
            {
                self.step_follower(index, Event::InputChanged);
            }
        }
    }

    pub fn advance_time(&mut self, duration: Duration) {
        self.now += duration;
        let first_index = self.random.random_range(0..self.followers.len());
        for index in (first_index..self.followers.len()).chain(0..first_index) {
            if !self.followers[index].is_paused {
                self.renew_lease(index, LEASE_TIMEOUT);
                self.step_follower(index, Event::InputChanged);
            }
        }
    }

    /// In a pair, the holder is paused until the other follower has the lease.
    pub fn force_takeover(&mut self) {
        let holder_index = self.lease.holder_index;
        if self.followers.len() > 1 && !self.followers[holder_index].is_paused {
            self.followers[holder_index].is_paused = true;
            self.advance_time(self.lease.expires_at.saturating_duration_since(self.now));
            self.followers[holder_index].is_paused = false;
        }
    }

    pub fn crash_follower(&mut self, index: usize, loses_unsynced_writes: bool) {
        self.abandon_requests(|sender, _| sender == index);
        self.followers[index].restart_process(
            &self.source,
            self.random.random(),
            loses_unsynced_writes,
        );
    }

    pub fn restart_source(&mut self, loses_commits: bool) {
        self.source.restart_server(if loses_commits { self.random.random_range(1..6) } else { 0 });
        self.lease.expires_at = self.now;
        (0..self.followers.len()).for_each(|index| self.crash_follower(index, loses_commits));
    }

    pub fn request_reindex(&mut self, index: usize) {
        if !self.followers[index].is_paused && self.followers[index].input.term.is_some() {
            self.step_follower(index, Event::Reindex);
        }
    }

    /// Completes a random request. The requests of a paused follower wait.
    pub fn deliver_request(&mut self, fault: Option<NetworkFault>) {
        let candidates = Vec::from_iter(
            (0..self.requests.len()).filter(|&it| !self.followers[self.requests[it].0].is_paused),
        );
        if candidates.is_empty() {
            return self.advance_time(Duration::from_millis(30));
        }
        let (sender, id, request) =
            self.requests.remove(candidates[self.random.random_range(0..candidates.len())]);
        let result = match fault {
            Some(NetworkFault::Delayed) => Err(build_error(504)),
            Some(NetworkFault::Throttled) => Err(build_error(429)),
            Some(NetworkFault::ResponseLost) => {
                self.cluster.execute_request(&request, self.now, false).and(Err(build_error(504)))
            }
            _ => self.cluster.execute_request(
                &request,
                self.now,
                matches!(fault, Some(NetworkFault::ItemThrottled)),
            ),
        };
        self.trace(format_args!(
            "follower {sender}, {fault:?}: {request:?} -> {:?}",
            result.as_ref().err()
        ));
        match (fault, &request) {
            // Nothing reveals the copy of a request that has succeeded, so only tombstones stop it.
            (Some(NetworkFault::Repeated), Request::Bulk { .. }) => {
                self.late_requests.push((request, Some(self.now + TOMBSTONE_LIFETIME)))
            }
            (Some(NetworkFault::Repeated | NetworkFault::Delayed), _)
            | (None, Request::Fence { .. }) => self.late_requests.push((request, None)),
            _ => {}
        }
        self.step_follower(sender, Event::Response(id, result));
    }

    pub fn has_late_requests(&self) -> bool {
        !self.late_requests.is_empty()
    }

    pub fn execute_late_request(&mut self) {
        if self.has_late_requests() {
            let (request, deadline) = self
                .late_requests
                .swap_remove(self.random.random_range(0..self.late_requests.len()));
            if deadline.is_none_or(|deadline| self.now < deadline) {
                let error = self.cluster.execute_request(&request, self.now, false).err();
                self.trace(format_args!("late: {request:?} -> {error:?}"));
            }
        }
    }

    /// Resumes the followers. In a pair, one of them may stay paused for ever.
    pub fn end_faults(&mut self) {
        for index in 0..self.followers.len() {
            if self.followers[index].is_stopping {
                self.crash_follower(index, false);
            }
            self.followers[index].is_paused = false;
        }
        let paused_index = self.random.random_range(0..4);
        if self.followers.len() > 1 && paused_index < 2 {
            self.followers[paused_index].is_paused = true;
        }
    }

    pub fn has_only_current_documents(&self) -> bool {
        self.cluster
            .search_documents()
            .into_iter()
            .all(|(id, body)| self.source.table.rows.get(&id) == Some(body))
    }

    /// Whether the holder reports that everything is delivered, and that is true.
    pub fn is_converged(&self) -> bool {
        let holder = &self.followers[self.lease.holder_index];
        let is_reported = holder.report.as_ref().is_some_and(|report| {
            report.stats.is_delivering
                && report
                    .progress
                    .as_ref()
                    .is_some_and(|it| it.delivered_lsn >= self.source.table.get_lsn())
        });
        is_reported && !holder.is_paused && self.cluster.has_exactly(&self.source.table.rows)
    }

    /// Runs with no faults, until `condition` holds and no request is in flight.
    pub fn run_until(
        &mut self,
        description: &str,
        timeout: Duration,
        condition: impl Fn(&Simulation) -> bool,
    ) {
        self.trace(format_args!("waiting for {description}"));
        let (deadline, unix_time) = (self.now + timeout, self.now - self.start_time);
        for follower in self.followers.iter_mut().filter(|follower| !follower.is_paused) {
            follower.apply_commits(&self.source, usize::MAX, true, unix_time);
        }
        self.advance_time(Duration::ZERO);
        for _ in 0..100_000 {
            if self.requests.iter().any(|(sender, ..)| !self.followers[*sender].is_paused) {
                self.deliver_request(None);
                continue;
            } else if condition(self) {
                return;
            } else if self.now > deadline {
                break;
            }
            let running_followers = self.followers.iter().filter(|follower| !follower.is_paused);
            let mut reports = running_followers.clone().flat_map(|follower| &follower.report);
            // The remedy that `status` gives for a blocked swap.
            if reports.any(|report| report.stats.swap_diagnostic.is_some())
                && self.has_only_current_documents()
            {
                self.cluster.close_live_index();
            }
            // A single follower gets only the steps that it requests. A pair also polls the lease.
            let get_wake_time = |it: &Follower| {
                it.wake_time.or(it.input.term.is_none().then_some(self.now + LEASE_TIMEOUT))
            };
            let wake_time =
                running_followers.filter_map(get_wake_time).min().unwrap_or(deadline + timeout);
            let max_duration =
                if self.followers.len() > 1 { LEASE_TIMEOUT * 3 / 4 } else { Duration::MAX };
            self.advance_time(wake_time.saturating_duration_since(self.now).min(max_duration));
        }
        let (documents, rows) = (self.cluster.search_documents(), &self.source.table.rows);
        panic!(
            "seed {}: timeout while waiting for {description}: the cluster has {documents:?}, and the source {rows:?}",
            self.seed
        );
    }
}
