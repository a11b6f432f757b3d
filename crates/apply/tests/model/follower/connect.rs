//! Starts a session: decides whether to resume, and checks the source's history.

use outrigger_apply::applier::Applier;
use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::resume::{self, HistoryCheck, RebuildCause, ResumeDecision, decide_resume};
use outrigger_index::metadata::Metadata;
use outrigger_pg::position::Lsn;

use super::Session;
use crate::disk::MockDisk;
use crate::source::MockSource;

/// Drops the stored tables and invalidates the checkpoint.
pub fn discard_store(disk: &MockDisk) {
    let checkpoint = disk.get_contents().checkpoint.clone().expect("the store has a checkpoint");
    let metadata = Metadata::clone(&disk.get_contents().metadata);
    resume::discard_tables(disk, checkpoint, metadata).unwrap();
    disk.sync();
}

/// Runs a [`HistoryCheck`], and returns whether there was any WAL to check.
fn check_history(
    source: &MockSource,
    checkpoint: &Checkpoint,
    confirmed_lsn: Lsn,
) -> Result<bool, RebuildCause> {
    let mut history_check = HistoryCheck::new(checkpoint, confirmed_lsn)?;
    let is_needed = !history_check.is_done();
    let start = HistoryCheck::get_start_lsn(checkpoint, confirmed_lsn);
    for commit in &source.commits[source.count_commits_before(start)..] {
        history_check.begin_transaction(commit.id)?;
        if !commit.changes.is_empty() && !history_check.is_done() {
            history_check.check_change()?;
        }
        history_check.advance_position(commit.end_lsn)?;
    }
    history_check.advance_position(source.end_of_wal)?;
    assert!(history_check.is_done(), "{history_check:?} did not complete");
    Ok(is_needed)
}

impl Session {
    /// With `should_replay`, the source sends everything that the slot retains.
    pub fn connect(
        disk: &MockDisk,
        source: &mut MockSource,
        batch_bytes: usize,
        should_replay: bool,
    ) -> Result<Session, RebuildCause> {
        let server = source.get_server_state();
        let stored_checkpoint = disk.get_contents().checkpoint.clone();
        let metadata = Metadata::clone(&disk.get_contents().metadata);
        let timeline = server.history.current;
        let mut checkpoint =
            match (decide_resume(stored_checkpoint.as_ref(), &server), stored_checkpoint) {
                (ResumeDecision::Stop(mismatch), _) => panic!("{mismatch}"),
                (ResumeDecision::Reject(cause), _) => panic!("{cause}"),
                (ResumeDecision::Resume, Some(checkpoint)) => Checkpoint { timeline, ..checkpoint },
                (ResumeDecision::Rebuild(cause), _) => return Err(cause),
                _ => {
                    source.create_slot();
                    Checkpoint::new(server.source_id, timeline, source.end_of_wal)
                }
            };
        checkpoint.postmaster_start_time = Some(server.postmaster_start_time);
        let confirmed_lsn = *source.slot_positions.last().expect("the slot exists");
        let was_history_checked = check_history(source, &checkpoint, confirmed_lsn)?;
        let partial_resume_event =
            checkpoint.partial_transaction.map(|_| "resumed inside a transaction");
        let start_lsn =
            if should_replay { confirmed_lsn } else { confirmed_lsn.max(checkpoint.lsn) };
        let mut session = Session {
            cursor: (source.count_commits_before(start_lsn), None),
            pending_chunks: Vec::new(),
            pending_schema: None,
            pending_load_range: None,
            written_lsn: checkpoint.lsn,
            events: partial_resume_event
                .into_iter()
                .chain(was_history_checked.then_some("checked the history"))
                .collect(),
            applier: Applier::new(disk.clone(), checkpoint, metadata, batch_bytes),
        };
        session.commit(source);
        disk.sync();
        Ok(session)
    }
}
