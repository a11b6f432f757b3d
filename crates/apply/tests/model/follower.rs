//! Drives the apply rules as the real follower does, one step at a time, and checks every commit.

use std::collections::BTreeMap;

use outrigger_apply::applier::{Applier, ChangeTarget, LoadedChunk};
use outrigger_apply::reconcile::TargetSchema;
use outrigger_index::ids::GenerationId;
use outrigger_pg::Oid;
use outrigger_pg::position::Lsn;

use crate::disk::MockDisk;
use crate::oracle::assert_matches_source;
use crate::schema::{Row, encode_row};
use crate::source::{Change, MockSource, StreamedChange};

mod connect;
mod load;
mod writer_steps;

pub use connect::discard_store;

/// How often each kind of event has happened.
pub type EventCounts = BTreeMap<&'static str, u64>;

pub struct Session {
    applier: Applier<MockDisk>,
    /// The index of the next commit to receive and, once it has begun, its count of received
    /// changes.
    cursor: (usize, Option<usize>),
    /// Each pending item is applied once the stream has reached its `Lsn`.
    pending_chunks: Vec<(Lsn, LoadedChunk)>,
    pending_schema: Option<(Lsn, TargetSchema)>,
    pending_load_range: Option<(Lsn, (GenerationId, u64))>,
    /// The position that the last commit returned.
    pub written_lsn: Lsn,
    pub events: Vec<&'static str>,
}

impl Session {
    pub fn commit(&mut self, source: &MockSource) {
        let memberships = Vec::from_iter(
            self.applier.get_metadata().iter_tables().map(|(_, state)| state.membership),
        );
        let commit = self.applier.commit(false).unwrap();
        let contents = self.applier.get_storage().get_contents();
        let heap =
            source.get_heap_at(contents.checkpoint.as_ref().expect("the store has a checkpoint"));
        let is_outdated =
            memberships.iter().all(|membership| membership.entry_oid.0 != heap.membership_count);
        assert!(commit.corrupt_tables.is_empty() || is_outdated);
        self.written_lsn = commit.position;
        assert_matches_source(&contents, source);
    }

    /// Makes a commit fail. The session must be dropped afterwards.
    pub fn fail_commit(&mut self, is_stored: bool) {
        self.applier.get_storage().fail_next_commit(is_stored);
        assert!(self.applier.commit(false).is_err());
        self.events.push("failed a commit");
    }

    /// Receives one message of the stream.
    pub fn receive_message(&mut self, source: &MockSource) {
        let (commit_index, received_count) = self.cursor;
        let Some(commit) = source.commits.get(commit_index) else {
            return self.applier.advance_position(source.end_of_wal);
        };
        // A keepalive can arrive at any point, also with an old position.
        self.applier.advance_position(commit.id.lsn);
        self.cursor.1 = Some(received_count.map_or(0, |received_count| received_count + 1));
        match received_count.map(|received_count| commit.changes.get(received_count)) {
            None => self.applier.begin_transaction(commit.id),
            Some(Some(change)) if self.applier.admit_change(change.lsn).unwrap() => {
                self.apply_change(change);
                if self.applier.is_batch_over_limit() {
                    self.commit(source);
                }
            }
            Some(Some(_)) => self.events.push("skipped a replayed change"),
            Some(None) => {
                if commit.is_resume_token {
                    self.applier.admit_resume_token();
                }
                self.applier.end_transaction(commit.end_lsn).unwrap();
                self.cursor = (commit_index + 1, None);
            }
        }
    }

    fn apply_change(&mut self, StreamedChange { lsn, leaf, change, .. }: &StreamedChange) {
        let leaf = Oid(*leaf);
        if let Change::Truncate = change {
            return self.applier.apply_truncate(&[leaf]);
        }
        let metadata = self.applier.get_metadata().clone();
        for (table_index, (table, state)) in metadata.iter_tables().enumerate() {
            let generation = state
                .generations
                .iter()
                .find(|generation| generation.leaf.oid == leaf)
                .expect("the leaf has a generation");
            let target = ChangeTarget::new(table_index, generation);
            self.events.extend(
                (*lsn < generation.start_lsn).then_some("skipped a change of an open writer"),
            );
            let encode_complete = |row: &Row| encode_row(table, row, &[]);
            match change {
                Change::Insert(new) => {
                    self.applier.apply_insert(target, &encode_complete(new)).unwrap()
                }
                Change::Delete(old) => {
                    self.applier.apply_delete(target, &encode_complete(old)).unwrap()
                }
                Change::Update { old, new, omitted_columns } => {
                    let (old, new) = (
                        old.as_ref().map(encode_complete),
                        encode_row(table, new, omitted_columns),
                    );
                    self.applier.apply_update(target, old.as_deref(), &new).unwrap();
                }
                Change::Truncate => {}
            }
        }
    }
}
