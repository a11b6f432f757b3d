//! JSON as the first release stores it. Each record must decode, and encode to the same value.

use outrigger_index::ids::{GenerationId, KeyspaceId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::tests::create_instance;
use super::*;
use crate::progress::SharedProgress;

const DELIVERY_STATE_JSON: &str = r#"{"queue":4,"writer":"0a1b2c3d4e5f","cursor":[0,0,0,4,0,0,0,0,1,107,55,73],
    "since":"0/16B3748","newest_part":3,"builds":2,"build":{"progress":{
    "physical":"outrigger-s-3fa9c1d07e52","writer":"0a1b2c3d4e5f",
    "timeline":{"id":2,"start":"0/1000000"},"catalog":"9f86d0","delivered":"0/16B3800","builds":2,
    "quarantined":1,"rejected":["42"]},"recorded":"0/16B3748","leaves":[16385,16390]}}"#;

const NEW_DELIVERY_STATE_JSON: &str = r#"{"queue":4,"writer":"0a1b2c3d4e5f","cursor":[0,0,0,4],"since":"0/0",
    "newest_part":null,"builds":0,"build":null}"#;

const META_JSON: &str = r#"{"index":"s","definition":"CREATE INDEX s ON public.t USING opensearch (v)",
    "owner":{"system_id":"7000000000000000001","database":"app","group":"g","follower":"a"},
    "epoch":3,"physical":"outrigger-s-3fa9c1d07e52","writer":"0a1b2c3d4e5f",
    "timeline":{"id":2,"start":"0/1000000"},"catalog":"9f86d0","delivered":"0/16B3748","builds":2,
    "quarantined":0,"rejected":[]}"#;

const LEASE_PROGRESS_JSON: &str = r#"{"s":{"physical":"outrigger-s-3fa9c1d07e52",
    "writer":"0a1b2c3d4e5f","timeline":{"id":2,"start":"0/1000000"},"catalog":"9f86d0",
    "delivered":"0/16B3800","builds":2,"quarantined":1,"rejected":["42"]}}"#;

fn assert_round_trip<T: Serialize + DeserializeOwned>(json: &str) -> T {
    let record: T = serde_json::from_str(json).unwrap();
    let expected: Value = serde_json::from_str(json).unwrap();
    assert_eq!(serde_json::to_value(&record).unwrap(), expected);
    record
}

fn decide_for_follower(follower: &str, delivery_state: &DeliveryState) -> ResumeDecision {
    let (meta, shared_progress) = (
        assert_round_trip::<IndexMeta>(META_JSON),
        assert_round_trip::<SharedProgress>(LEASE_PROGRESS_JSON),
    );
    let owner = Owner {
        follower: follower.into(),
        instance: Some(create_instance("1")),
        ..meta.owner.clone()
    };
    assert!(owner.can_replace(&meta.owner));
    let follower_state = FollowerState {
        owner: &owner,
        delivery_state,
        timeline: meta.progress.timeline,
        postmaster_start_time: Some(PostmasterStartTime(1)),
        position: Lsn(0x200_0000),
        catalog_digest: "9f86d0",
    };
    decide_resume(&meta, "uuid", shared_progress.get("s"), &follower_state)
}

#[test]
fn released_delivery_state_decodes_under_its_key() {
    assert_eq!(DeliveryState::build_key("s"), b"\0\0\0\0sls");
    let delivery_state: DeliveryState = assert_round_trip(DELIVERY_STATE_JSON);
    assert_eq!(
        (delivery_state.queue, delivery_state.newest_generation_id),
        (KeyspaceId(4), Some(GenerationId(3)))
    );
    assert_eq!(
        delivery_state.cursor,
        outrigger_index::search::queue::build_key_after(
            delivery_state.queue,
            delivery_state.complete_since
        )
    );
    assert!(assert_round_trip::<DeliveryState>(NEW_DELIVERY_STATE_JSON).build.is_none());
}

#[test]
fn released_delivery_state_continues_released_index() {
    assert_eq!(
        decide_for_follower("a", &assert_round_trip(DELIVERY_STATE_JSON)),
        ResumeDecision::Continue
    );
}

#[test]
fn standby_inherits_lease_progress_of_released_holder() {
    let delivery_state = DeliveryState { build: None, ..assert_round_trip(DELIVERY_STATE_JSON) };
    let expected = assert_round_trip::<SharedProgress>(LEASE_PROGRESS_JSON).remove("s").unwrap();
    assert_eq!(decide_for_follower("b", &delivery_state), ResumeDecision::TakeOver(expected));
}
