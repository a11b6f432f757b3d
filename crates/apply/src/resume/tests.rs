use outrigger_pg::position::{CommitId, SystemId, Timeline, Xid};

use super::*;
use crate::checkpoint::PartialTransaction;

fn create_timeline(id: u32, start: u64) -> Timeline {
    Timeline { id: TimelineId(id), start: Lsn(start) }
}

fn create_source_id(system: u64, database: &str) -> SourceId {
    SourceId { system_id: SystemId(system), database: database.to_owned() }
}

fn create_checkpoint(timeline: Timeline, lsn: u64) -> Checkpoint {
    Checkpoint::new(create_source_id(7, "app"), timeline, Lsn(lsn))
}

/// A server that was promoted at LSN 500, and whose WAL ends at 900.
fn create_promoted_server(slot: SlotState) -> ServerState {
    let history = TimelineHistory {
        ancestors: vec![create_timeline(1, 0)],
        current: create_timeline(2, 500),
    };
    ServerState {
        source_id: create_source_id(7, "app"),
        history,
        end_of_wal: Lsn(900),
        slot,
        postmaster_start_time: PostmasterStartTime(2),
        postmaster_start_lsn: Some(Lsn(500)),
    }
}

fn create_usable_slot(lsn: u64) -> SlotState {
    SlotState::Usable { confirmed_lsn: Lsn(lsn) }
}

#[test]
fn resumes_up_to_the_fork_and_on_the_new_timeline() {
    for checkpoint in [
        create_checkpoint(create_timeline(1, 0), 500),
        create_checkpoint(create_timeline(2, 500), 900),
    ] {
        assert_eq!(
            decide_resume(Some(&checkpoint), &create_promoted_server(create_usable_slot(500))),
            ResumeDecision::Resume
        );
    }
}

#[test]
fn rebuilds_when_checkpoint_is_on_diverged_history() {
    let mut inside_a_lost_transaction = create_checkpoint(create_timeline(1, 0), 400);
    inside_a_lost_transaction.partial_transaction =
        Some(PartialTransaction { commit_lsn: Lsn(500), change_count: 9, lsn_sum: 0 });
    let past_the_fork = create_checkpoint(create_timeline(1, 0), 501);
    let on_duplicate_timeline_id = create_checkpoint(create_timeline(2, 450), 460);
    let past_the_end = create_checkpoint(create_timeline(2, 500), 901);
    for stored_checkpoint in
        [inside_a_lost_transaction, past_the_fork, on_duplicate_timeline_id, past_the_end]
    {
        let expected =
            ResumeDecision::Rebuild(RebuildCause::Forked(stored_checkpoint.get_end_lsn()));
        assert_eq!(
            decide_resume(
                Some(&stored_checkpoint),
                &create_promoted_server(create_usable_slot(300))
            ),
            expected
        );
        assert_eq!(
            decide_resume(Some(&stored_checkpoint), &create_promoted_server(SlotState::Missing)),
            expected
        );
    }
}

#[test]
fn rebuilds_when_slot_is_ahead_missing_or_invalidated() {
    let checkpoint = create_checkpoint(create_timeline(2, 500), 600);
    for (slot, expected) in [
        (
            create_usable_slot(601),
            RebuildCause::Gap { checkpoint: Lsn(600), confirmed_lsn: Lsn(601) },
        ),
        (SlotState::Missing, RebuildCause::SlotMissing),
        (
            SlotState::Invalidated { reason: "wal".into() },
            RebuildCause::SlotInvalidated("wal".into()),
        ),
    ] {
        assert_eq!(
            decide_resume(Some(&checkpoint), &create_promoted_server(slot)),
            ResumeDecision::Rebuild(expected)
        );
    }
}

#[test]
fn never_resumes_from_an_invalidated_checkpoint() {
    let checkpoint =
        Checkpoint { is_invalidated: true, ..create_checkpoint(create_timeline(2, 500), 600) };
    assert_eq!(
        decide_resume(Some(&checkpoint), &create_promoted_server(create_usable_slot(550))),
        ResumeDecision::Begin
    );
}

#[test]
fn stops_at_another_cluster_or_database() {
    for other_source_id in [create_source_id(8, "app"), create_source_id(7, "other")] {
        let server = ServerState {
            source_id: other_source_id,
            ..create_promoted_server(SlotState::Missing)
        };
        assert!(matches!(
            decide_resume(Some(&create_checkpoint(create_timeline(1, 0), 1)), &server),
            ResumeDecision::Stop(_)
        ));
    }
}

/// A checkpoint of an earlier postmaster, written at 620 and 700, with the last transaction at 600.
fn create_idle_checkpoint() -> Checkpoint {
    Checkpoint {
        postmaster_start_time: Some(PostmasterStartTime(1)),
        resume_token: ResumeToken::Commit(CommitId { lsn: Lsn(600), time: 0, xid: Xid(9) }),
        written_positions: vec![Lsn(620), Lsn(700)],
        ..create_checkpoint(create_timeline(2, 500), 700)
    }
}

#[test]
fn slot_must_be_at_an_acknowledged_position_after_source_restart() {
    for (confirmed_lsn, start_lsn, is_resumed) in [
        (700, Some(700), true),
        (620, Some(650), true),
        (620, None, true),
        (590, Some(580), true),
        (610, Some(700), true),
        (700, Some(650), false),
        (660, Some(800), false),
        (660, None, false),
        (610, None, false),
    ] {
        let postmaster_start_lsn = start_lsn.map(Lsn);
        let server = ServerState {
            postmaster_start_lsn,
            ..create_promoted_server(create_usable_slot(confirmed_lsn))
        };
        let expected = match is_resumed {
            true => ResumeDecision::Resume,
            false => ResumeDecision::Rebuild(RebuildCause::SlotMoved(Lsn(confirmed_lsn))),
        };
        let actual = decide_resume(Some(&create_idle_checkpoint()), &server);
        assert_eq!(actual, expected, "{confirmed_lsn} {start_lsn:?}");
    }
}

fn create_former_primary(slot: SlotState) -> ServerState {
    let history = TimelineHistory { ancestors: Vec::new(), current: create_timeline(1, 0) };
    ServerState { history, ..create_promoted_server(slot) }
}

#[test]
fn an_earlier_timeline_is_rejected_also_during_a_rebuild() {
    for is_invalidated in [false, true] {
        let checkpoint =
            Checkpoint { is_invalidated, ..create_checkpoint(create_timeline(2, 500), 600) };
        let expected = FormerPrimary { stored: TimelineId(2), actual: TimelineId(1) };
        let actual =
            decide_resume(Some(&checkpoint), &create_former_primary(create_usable_slot(400)));
        assert_eq!(actual, ResumeDecision::Reject(expected));
    }
}

#[test]
fn the_highest_timeline_is_selected_unless_only_another_server_can_resume() {
    let servers = [
        create_former_primary(create_usable_slot(400)),
        create_promoted_server(create_usable_slot(400)),
    ];
    for checkpoint in [
        None,
        Some(create_checkpoint(create_timeline(1, 0), 450)),
        Some(create_checkpoint(create_timeline(2, 500), 600)),
    ] {
        assert_eq!(select_primary(checkpoint.as_ref(), &servers), Ok(1));
    }
    let actual = select_primary(Some(&create_checkpoint(create_timeline(1, 0), 550)), &servers);
    assert_eq!(actual, Err(SplitBrain { newest_index: 1, resumable_index: 0 }));
}
