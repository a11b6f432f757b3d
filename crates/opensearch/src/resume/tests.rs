use outrigger_apply::instance::Instance;
use outrigger_index::ids::{GenerationId, InstanceId, KeyspaceId};
use outrigger_pg::position::TimelineId;

use super::*;
use crate::delivery_state::BuildState;

const FIRST_TIMELINE: Timeline = Timeline { id: TimelineId(1), start: Lsn(0) };
const START_TIME: Option<PostmasterStartTime> = Some(PostmasterStartTime(1));

fn build_owner(follower: &str, group: Option<&str>) -> Owner {
    let (system_id, database) = ("7".to_owned(), "app".to_owned());
    Owner {
        system_id,
        database,
        group: group.map(Into::into),
        follower: follower.into(),
        instance: None,
    }
}

/// Follower `b`, complete from 300 and now at 900, finds what `a` delivered up to 500.
struct TakeoverFixture {
    meta: IndexMeta,
    shared_progress: Option<Progress>,
    delivery_state: DeliveryState,
}

fn decide_takeover(change: impl FnOnce(&mut TakeoverFixture)) -> ResumeDecision {
    let progress = Progress {
        physical_index: "p".into(),
        index_uuid: Some("uuid".into()),
        writer_id: "a's queue".into(),
        timeline: FIRST_TIMELINE,
        postmaster_start_time: START_TIME,
        catalog_digest: "c".into(),
        delivered_lsn: Lsn(500),
        build_count: 1,
        quarantined_count: 0,
        rejected_ids: Vec::new(),
    };
    let (index, definition) = ("s".into(), String::new());
    let meta = IndexMeta {
        index,
        definition,
        owner: build_owner("a", Some("g")),
        epoch: 1,
        id_format: None,
        progress,
    };
    let delivery_state = DeliveryState {
        complete_since: Lsn(300),
        newest_generation_id: Some(GenerationId(2)),
        ..DeliveryState::new(KeyspaceId(1), "b's queue".into(), 0)
    };
    let mut fixture = TakeoverFixture { meta, shared_progress: None, delivery_state };
    change(&mut fixture);
    let (owner, delivery_state) = (&build_owner("b", Some("g")), &fixture.delivery_state);
    let follower_state = FollowerState {
        owner,
        delivery_state,
        timeline: FIRST_TIMELINE,
        postmaster_start_time: START_TIME,
        position: Lsn(900),
        catalog_digest: "c",
    };
    decide_resume(&fixture.meta, "uuid", fixture.shared_progress.as_ref(), &follower_state)
}

#[test]
fn standby_resumes_from_latest_progress_of_last_writer() {
    let get_start_lsn = |decision| match decision {
        ResumeDecision::TakeOver(progress) => progress.delivered_lsn.0,
        other => panic!("{other:?}"),
    };
    let share_progress = |writer: &'static str| {
        move |fixture: &mut TakeoverFixture| {
            let (writer, delivered) = (writer.into(), Lsn(800));
            fixture.shared_progress = Some(Progress {
                writer_id: writer,
                delivered_lsn: delivered,
                ..fixture.meta.progress.clone()
            });
        }
    };
    assert_eq!(get_start_lsn(decide_takeover(|_| {})), 500);
    assert_eq!(get_start_lsn(decide_takeover(share_progress("a's queue"))), 800);
    assert_eq!(get_start_lsn(decide_takeover(share_progress("an earlier holder's queue"))), 500);
}

#[test]
fn unverifiable_takeover_causes_reindex() {
    let mismatches: [fn(&mut TakeoverFixture); 11] = [
        |fixture| fixture.meta.progress.postmaster_start_time = Some(PostmasterStartTime(2)),
        |fixture| fixture.meta.progress.mark_retired("retired"),
        |fixture| fixture.meta.progress.index_uuid = Some("uuid before a restore".into()),
        |fixture| fixture.delivery_state.complete_since = Lsn(501),
        |fixture| fixture.delivery_state.newest_generation_id = None,
        |fixture| fixture.meta.progress.timeline.id = TimelineId(2),
        |fixture| fixture.meta.progress.delivered_lsn = Lsn(901),
        |fixture| fixture.meta.progress.catalog_digest = "other".into(),
        |fixture| fixture.meta.progress.quarantined_count = 1,
        |fixture| fixture.meta.owner = build_owner("b", Some("g")),
        |fixture| fixture.meta.owner = build_owner("a", None),
    ];
    for (number, mismatch) in mismatches.into_iter().enumerate() {
        assert!(
            matches!(decide_takeover(mismatch), ResumeDecision::Reindex(_)),
            "mismatch {number}"
        );
    }
}

#[test]
fn own_index_continues_unless_delivered_lsn_regressed() {
    let recorded = |recorded| {
        decide_takeover(|fixture| {
            let progress = fixture.meta.progress.clone();
            fixture.delivery_state.build = Some(BuildState {
                progress,
                recorded_lsn: recorded,
                sent_leaves: Default::default(),
            });
        })
    };
    assert_eq!(recorded(Lsn(500)), ResumeDecision::Continue);
    assert!(matches!(recorded(Lsn(501)), ResumeDecision::Reindex(_)));
}

#[test]
fn only_the_same_follower_or_group_of_the_same_database_replaces_an_index() {
    assert!(build_owner("a", Some("g")).can_replace(&build_owner("a", None)));
    assert!(build_owner("a", Some("g")).can_replace(&build_owner("b", Some("g"))));
    assert!(!build_owner("a", None).can_replace(&build_owner("b", None)));
    let other_database = Owner { database: "staging".into(), ..build_owner("a", None) };
    assert!(!build_owner("a", None).can_replace(&other_database));
}

pub fn create_instance(id: &str) -> Instance {
    Instance { id: InstanceId(id.into()), location: format!("host:/data/{id}") }
}

#[test]
fn delivery_state_older_than_meta_continues_only_under_the_same_postmaster() {
    let decide_with = |postmaster_start_time| {
        decide_takeover(|fixture| {
            fixture.meta.progress.postmaster_start_time = postmaster_start_time;
            let progress = fixture.meta.progress.clone();
            fixture.delivery_state.build =
                Some(BuildState { progress, recorded_lsn: Lsn(400), sent_leaves: [].into() });
        })
    };
    assert_eq!(decide_with(START_TIME), ResumeDecision::Continue);
    assert!(matches!(decide_with(Some(PostmasterStartTime(2))), ResumeDecision::Reindex(_)));
}

#[test]
fn other_instance_replaces_an_index_only_within_a_lease_group() {
    let create_owner =
        |id: &str, group| Owner { instance: Some(create_instance(id)), ..build_owner("a", group) };
    assert!(create_owner("1", None).can_replace(&create_owner("1", None)));
    assert!(create_owner("1", None).can_replace(&build_owner("a", None)));
    assert!(!create_owner("1", None).can_replace(&create_owner("2", None)));
    assert!(create_owner("1", Some("g")).can_replace(&create_owner("2", Some("g"))));
}
