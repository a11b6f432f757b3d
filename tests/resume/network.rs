//! Faults of the network between the source and the follower.

use super::*;

on_15_and_18!(
    stalled_connection_is_detected_and_lookups_are_refused,
    walsender_of_a_half_open_connection_does_not_keep_the_slot,
    stream_abort_is_ignored_and_unknown_message_is_fatal,
);

async fn stalled_connection_is_detected_and_lookups_are_refused(version: Version) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    fixture.outrigger.set_option("max_staleness", "3s");
    let proxy = start_behind_proxy(&mut fixture).await;
    proxy.stall_traffic();
    fixture.run(INSERT).await;
    let status = fixture
        .outrigger
        .wait_for_status("a reconnect", |status| status.get_state() == "reconnecting")
        .await;
    // The probe detects the stall, and not the stream's timeout of 60 s.
    fixture.outrigger.wait_for_log("has not answered for 5 s").await;
    assert!(status["staleness_seconds"].as_f64() > Some(3.0), "{status}");
    assert_eq!(fixture.outrigger.run_cli(&["status"]).await.code, Some(1));

    let client = fixture.outrigger.connect_client().await;
    assert_refused(&client).await;
    client.run(DISABLE_MAX_STALENESS).await;
    assert_eq!(client.query_rows(LOOKUP).await, create_rows(&[&["1"]]));
    proxy.resume_traffic();
    fixture.assert_follows(1).await;
}

async fn walsender_of_a_half_open_connection_does_not_keep_the_slot(version: Version) {
    let postgres =
        Postgres::builder().with_version(version).with_setting("wal_sender_timeout", "0");
    let mut fixture = prepare_fixture(postgres).await;
    let proxy = start_behind_proxy(&mut fixture).await;
    proxy.close_client_sockets();
    fixture.assert_follows(1).await;
}

/// Wraps a pgoutput message in a CopyData frame.
fn encode_frame(message: &[u8]) -> Vec<u8> {
    let length = (4 + 25 + message.len() as u32).to_be_bytes();
    [b"d", &length[..], b"w", &[0; 24], message].concat()
}

async fn stream_abort_is_ignored_and_unknown_message_is_fatal(version: Version) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    let proxy = start_behind_proxy(&mut fixture).await;
    proxy.inject_bytes(encode_frame(b"A\0\0\x03\0\0\0\x03\x01"));
    fixture.assert_follows(1).await;
    assert_eq!(fixture.outrigger.get_status().await["counters"]["reconnects"], 0);

    proxy.stall_traffic();
    proxy.inject_bytes(encode_frame(b"?"));
    fixture.run(INSERT).await;
    let written_lsn = fixture.postgres.get_flush_lsn().await;
    proxy.resume_traffic();
    assert_eq!(fixture.outrigger.wait_for_exit().await, Some(1));
    assert!(fixture.outrigger.read_log().contains("cannot follow"));
    assert!(get_confirmed_flush_lsn(&fixture.postgres).await < written_lsn);
    fixture.outrigger.start();
    fixture.assert_follows(1).await;
}

#[tokio::test]
async fn walsender_that_fails_within_one_round_trip_still_causes_its_rebuild() {
    let mut fixture = start_fixture(Version::V15).await;
    fixture.outrigger.terminate().await;
    fixture.run(&format!("DROP PUBLICATION {SLOT}; {INSERT}")).await;
    let proxy = DelayProxy::start(fixture.postgres.get_port()).await;
    proxy.set_round_trip_time(std::time::Duration::from_millis(40));
    fixture.outrigger.set_option("source", Postgres::format_url(&[proxy.get_port()])).start();
    fixture.assert_follows(2).await;
}
