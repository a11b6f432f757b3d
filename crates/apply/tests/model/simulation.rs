//! Histories of writes, loads and faults in any order. The oracle checks each of their commits.

use std::assert_matches;

use outrigger_apply::resume::{
    RebuildCause, ResumeDecision, ServerState, decide_resume, select_primary,
};
use outrigger_pg::position::Lsn;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use crate::disk::MockDisk;
use crate::follower::{EventCounts, Session, discard_store};
use crate::for_each_seed;
use crate::schema::Indexes;
use crate::source::MockSource;

const STEP_COUNT: usize = 160;

struct Simulation<'a> {
    rng: &'a mut SmallRng,
    events: &'a mut EventCounts,
    source: MockSource,
    disk: MockDisk,
    indexes: Indexes,
    session: Option<Session>,
    /// Whether a fault since the last connect can justify a rebuild.
    may_rebuild: bool,
    /// The LSN at which the source's history forked, if it did since the last connect.
    fork_lsn: Option<Lsn>,
    /// Whether the history ever forked with no new timeline. Only the slot can show such a fork, so
    /// the simulation then neither recreates the slot after a further restart nor restores an older
    /// store.
    was_rolled_back: bool,
    /// The primary before the last failover, which may accept connections again at any time.
    former_primary: Option<ServerState>,
}

#[test]
fn every_commit_matches_source_through_crashes_replays_gaps_and_forks() {
    let mut events = EventCounts::new();
    let ran_all_seeds = for_each_seed(2000, |rng| {
        let (source, indexes) = (MockSource::new(rng), Indexes::generate_random(rng));
        let (disk, events) = (MockDisk::default(), &mut events);
        let (session, may_rebuild, fork_lsn, was_rolled_back) = (None, false, None, false);
        Simulation {
            rng,
            events,
            source,
            disk,
            indexes,
            session,
            may_rebuild,
            fork_lsn,
            was_rolled_back,
            former_primary: None,
        }
        .run();
    });
    println!("{events:#?}");
    let rare_events: Vec<_> = events.iter().filter(|(_, count)| **count < 20).collect();
    assert!(
        !ran_all_seeds || (events.len() == 17 && rare_events.is_empty()),
        "expected 17 kinds of event, each at least 20 times"
    );
}

impl Simulation<'_> {
    fn run(mut self) {
        for _ in 0..STEP_COUNT {
            match self.rng.random_range(0..100) {
                0..4 => self.inject_fault(),
                4..13 => self.source.commit(self.rng),
                13..17 => self.source.begin_open_writer(),
                17 => self.source.republish_table(self.rng),
                18..20 => self.source.end_of_wal.0 += 3,
                20..32 => self.source.make_commits_visible(),
                _ => self.run_follower_step(),
            }
        }
        let mut session = self.session.take().unwrap_or_else(|| self.connect());
        session.run_until_built(&mut self.source, &self.indexes, self.rng);
        self.session = Some(session);
        self.disconnect();
    }

    fn run_follower_step(&mut self) {
        let Some(session) = &mut self.session else {
            self.session = Some(self.connect());
            return;
        };
        match self.rng.random_range(0..100) {
            0..36 => (0..self.rng.random_range(1..12))
                .for_each(|_| session.receive_message(&self.source)),
            36..41 => session.commit(&self.source),
            41..48 => {
                self.disk.sync();
                // An acknowledgement can be lost in transit.
                if self.rng.random_bool(0.7) {
                    self.source.slot_positions.push(session.written_lsn);
                }
            }
            48..52 => {
                if self.rng.random_bool(0.6) {
                    self.indexes = Indexes::generate_random(self.rng);
                }
                session.read_catalog(&mut self.source, &self.indexes, self.rng);
            }
            _ => session.run_writer_step(&mut self.source, self.rng),
        }
    }

    fn inject_fault(&mut self) {
        if let Some(session) = self.session.as_mut().filter(|_| self.rng.random_bool(0.2)) {
            session.fail_commit(self.rng.random_bool(0.5));
        }
        self.disconnect();
        let (durable_count, total_count) = self.disk.get_commit_counts();
        match self.rng.random_range(0..19) {
            0..6 => self.disk.roll_back(self.rng.random_range(durable_count..=total_count)),
            6..8 => self.source.crash(),
            8..10 => _ = self.source.fail_over(0),
            10..12 => {
                self.former_primary = Some(self.source.get_server_state());
                let fork = self.source.fail_over(self.rng.random_range(1..4));
                self.write_after_fork(fork);
            }
            12 => {
                self.source.slot_positions.clear();
                if !self.was_rolled_back && self.rng.random_bool(0.7) {
                    self.source.create_slot();
                }
                self.may_rebuild = true;
            }
            13 if !self.was_rolled_back => {
                // The log loses synced commits, or an older copy of the data directory is restored.
                self.disk.roll_back(self.rng.random_range(total_count / 2..=total_count));
                self.may_rebuild = true;
            }
            14..17 => {
                let fork = match self.rng.random_range(0..4) {
                    0 => self.source.roll_back_idle_wal(),
                    lost_count => self.source.roll_back(lost_count),
                };
                let is_first_fork = !self.was_rolled_back && self.fork_lsn.is_none();
                self.was_rolled_back = true;
                self.write_after_fork(fork);
                if is_first_fork && self.rng.random_bool(0.8) {
                    self.source.create_slot();
                    self.may_rebuild = true;
                    self.write_after_fork(fork);
                    self.session = Some(self.connect());
                }
            }
            _ => {}
        }
    }

    /// Writes a random amount of WAL, so that the new history sometimes passes the end of the old
    /// one before the follower connects.
    fn write_after_fork(&mut self, fork: Lsn) {
        self.fork_lsn = Some(self.fork_lsn.map_or(fork, |earlier_fork| earlier_fork.min(fork)));
        for _ in 0..self.rng.random_range(0..5) {
            match self.rng.random_range(0..10) {
                0..4 => self.source.commit(self.rng),
                4..6 => self.source.republish_table(self.rng),
                _ => self.source.end_of_wal.0 += 3,
            }
        }
    }

    fn connect(&mut self) -> Session {
        let batch_bytes = *[1, 500, 1 << 20].choose(self.rng).unwrap();
        let end_lsn =
            self.disk.get_contents().checkpoint.as_ref().map(|checkpoint| checkpoint.get_end_lsn());
        let (may_rebuild, fork) = (std::mem::take(&mut self.may_rebuild), self.fork_lsn.take());
        self.check_former_primary();
        let mut session = loop {
            let should_replay = self.rng.random_bool(0.3);
            let stored_checkpoint = self.disk.get_contents().checkpoint.clone();
            let is_divergence_visible = stored_checkpoint.is_some_and(|stored_checkpoint| {
                self.source.get_server_state().has_diverged_from(&stored_checkpoint)
            });
            match Session::connect(&self.disk, &mut self.source, batch_bytes, should_replay) {
                Ok(session) => break session,
                Err(cause) if cause.is_history_diverged() => {
                    assert!(
                        may_rebuild || fork.is_some_and(|fork| Some(fork) < end_lsn),
                        "unexpected rebuild: {cause}"
                    );
                    self.count_event(match cause {
                        RebuildCause::SlotMoved(_) => "found a slot that was moved manually",
                        _ if is_divergence_visible => "rebuilt after a fork",
                        _ => "found a hidden fork",
                    });
                }
                // Without such a fault, this means that a position was acknowledged before it was
                // durable.
                Err(cause) => {
                    assert!(may_rebuild, "unexpected rebuild: {cause}");
                    self.count_event("rebuilt after a gap");
                }
            }
            discard_store(&self.disk);
        };
        if fork.is_some()
            && end_lsn <= fork
            && !self.disk.get_contents().metadata.schema.tables.is_empty()
        {
            self.count_event("resumed behind a fork");
        }
        session.read_catalog(&mut self.source, &self.indexes, self.rng);
        session
    }

    fn check_former_primary(&mut self) {
        let Some(former_primary) = self.former_primary.clone() else { return };
        let Some(checkpoint) = self.disk.get_contents().checkpoint.clone() else { return };
        if checkpoint.timeline.id > former_primary.history.current.id {
            assert_matches!(
                decide_resume(Some(&checkpoint), &former_primary),
                ResumeDecision::Reject(_)
            );
            self.count_event("rejected a former primary");
        }
        assert_ne!(
            select_primary(Some(&checkpoint), &[former_primary, self.source.get_server_state()]),
            Ok(0)
        );
    }

    fn disconnect(&mut self) {
        let events = self.session.take().map(|session| session.events);
        events.into_iter().flatten().for_each(|event| self.count_event(event));
    }

    fn count_event(&mut self, event: &'static str) {
        *self.events.entry(event).or_default() += 1;
    }
}
