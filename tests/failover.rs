//! Promotions of real standbys.

use crate::resume::*;
use crate::support::*;

on_15_and_18!(
    a_promotion_without_the_slot_rebuilds,
    a_slot_that_an_ha_tool_recreated_rebuilds,
    row_missing_from_new_primary_is_never_served,
    data_retained_during_rebuild_is_not_served_after_timeline_diverges,
);

/// A primary, its standby, and a ready follower that lists both.
async fn start_pair(version: Version, sync: SlotSync) -> (FollowerFixture, Postgres) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    let standby = fixture.postgres.start_standby(sync).await;
    // The standby is listed first, so the follower must find the primary.
    fixture.outrigger.set_option(
        "source",
        Postgres::format_url(&[standby.get_port(), fixture.postgres.get_port()]),
    );
    fixture.outrigger.start_and_wait_until_ready().await;
    if sync != SlotSync::Off {
        standby.wait_for_synced_slot(&fixture.postgres, SLOT).await;
    }
    (fixture, standby)
}

#[tokio::test]
async fn switchover_and_switchback_cause_no_rebuild_or_timeout() {
    let (FollowerFixture { outrigger, postgres: mut primary }, mut standby) =
        start_pair(Version::V18, SlotSync::On).await;
    for timeline in [2, 3] {
        standby.wait_for_synced_slot(&primary, SLOT).await;
        outrigger
            .wait_for_status("readiness", |status| status["source"]["failover_ready"] == true)
            .await;
        primary.run(INSERT).await;
        primary.switch_over_to(&standby, SlotSync::On).await;
        std::mem::swap(&mut primary, &mut standby);
        assert_follows(&outrigger, &primary, 1).await;
        assert_eq!(outrigger.get_status().await["source"]["timeline"], timeline);
    }
    // The messages for the timeouts of a query and of a connection attempt.
    let log = outrigger.read_log();
    assert!(!log.contains("has not answered") && !log.contains("no answer in"), "{log}");
}

#[tokio::test]
async fn primary_crash_while_follower_is_stopped_causes_no_rebuild() {
    let (mut fixture, standby) = start_pair(Version::V18, SlotSync::On).await;
    fixture.assert_matches(LOOKUP).await;
    standby.stop_wal_receiver().await;
    // `synchronized_standby_slots` keeps this row out of the stream, since the standby lacks it.
    fixture.run("INSERT INTO t VALUES (100, 'a')").await;
    let get_failover_reason = |status: &Status| status["source"]["failover_reason"].to_string();
    fixture
        .outrigger
        .wait_for_status("the reason", |status| {
            get_failover_reason(status).contains("not connected")
        })
        .await;
    fixture.outrigger.kill().await;
    fixture.postgres.crash().await;
    standby.promote().await;
    standby.run(INSERT).await;
    fixture.outrigger.start();
    assert_follows(&fixture.outrigger, &standby, 1).await;
}

#[tokio::test]
async fn second_promoted_standby_with_identical_timeline_history_causes_rebuild() {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(Version::V18)).await;
    let first_standby = fixture.postgres.start_standby(SlotSync::Asynchronous).await;
    let second_standby = fixture.postgres.start_standby(SlotSync::Asynchronous).await;
    let proxy = start_behind_proxy(&mut fixture).await;
    for standby in [&first_standby, &second_standby] {
        standby.wait_for_synced_slot(&fixture.postgres, SLOT).await;
    }
    fixture.postgres.stop().await;
    let mut histories = Vec::new();
    for standby in [&first_standby, &second_standby] {
        standby.promote().await;
        histories.push(standby.query_value("SELECT pg_read_file('pg_wal/00000002.history')").await);
    }
    assert_eq!(histories[0], histories[1]);
    proxy.set_target_port(first_standby.get_port());
    assert_follows(&fixture.outrigger, &first_standby, 1).await;

    second_standby.run("INSERT INTO t SELECT -g, 'b' FROM generate_series(1, 50000) g").await;
    proxy.set_target_port(second_standby.get_port());
    proxy.close_connections();
    assert_follows(&fixture.outrigger, &second_standby, 2).await;
}

async fn a_promotion_without_the_slot_rebuilds(version: Version) {
    let (mut fixture, standby) = start_pair(version, SlotSync::Off).await;
    let expected_reason =
        if version == Version::V15 { "17 and later" } else { "synchronized_standby_slots" };
    let has_warning =
        |status: &Status| status["source"]["failover_reason"].to_string().contains(expected_reason);
    let status = fixture.outrigger.wait_for_status("a warning", has_warning).await;
    assert_eq!(status["source"]["failover_ready"], false);

    fixture.run(INSERT).await;
    fixture.postgres.switch_over_to(&standby, SlotSync::Off).await;
    assert_follows(&fixture.outrigger, &standby, 2).await;
}

async fn a_slot_that_an_ha_tool_recreated_rebuilds(version: Version) {
    let (mut fixture, standby) = start_pair(version, SlotSync::Off).await;
    fixture.outrigger.pause();
    fixture.run(INSERT).await;
    standby.wait_for_replay(&fixture.postgres).await;
    fixture.postgres.crash().await;
    standby.promote().await;
    standby.run(INSERT).await;
    create_slot(&standby).await;
    fixture.outrigger.resume();
    assert_follows(&fixture.outrigger, &standby, 2).await;
}

/// Inserts a row that the follower stores and that the standby never receives.
async fn index_unreplicated_row(standby: &Postgres, fixture: &FollowerFixture) {
    standby.wait_for_replay(&fixture.postgres).await;
    standby.stop_wal_receiver().await;
    fixture.run("INSERT INTO t VALUES (100, 'a')").await;
    assert_eq!(fixture.assert_matches(LOOKUP).await.len(), 2);
    let written_lsn = fixture.postgres.get_flush_lsn().await;
    fixture
        .outrigger
        .wait_for_status("the row", |status| status.get_position("durable") >= written_lsn)
        .await;
}

/// Fails over, and asserts that the lost row is not served once the follower has reconnected.
async fn assert_lost_row_not_served_after_failover(
    mut fixture: FollowerFixture,
    standby: &Postgres,
) {
    fixture.outrigger.pause();
    fixture.postgres.crash().await;
    standby.promote().await;
    // The new timeline gets more WAL than the old, so LSNs alone do not show the divergence.
    standby.run("INSERT INTO t SELECT -g, 'b' FROM generate_series(1, 5000) g").await;
    let blocking_transaction = open_transaction(standby).await;
    let backend_pid = blocking_transaction.query_value("SELECT pg_backend_pid()").await;
    fixture.outrigger.resume();
    wait_for_reason(&fixture.outrigger, &format!("backend {backend_pid}")).await;

    let client = fixture.outrigger.connect_client().await;
    assert_refused(&client).await;
    client.run(DISABLE_MAX_STALENESS).await;
    assert_refused(&client).await;
    drop(blocking_transaction);
    assert_follows(&fixture.outrigger, standby, 2).await;
}

async fn row_missing_from_new_primary_is_never_served(version: Version) {
    // On Postgres 18 the new primary has a synchronized slot that appears usable.
    let sync = if version == Version::V15 { SlotSync::Off } else { SlotSync::Asynchronous };
    let (fixture, standby) = start_pair(version, sync).await;
    index_unreplicated_row(&standby, &fixture).await;
    assert_lost_row_not_served_after_failover(fixture, &standby).await;
}

async fn data_retained_during_rebuild_is_not_served_after_timeline_diverges(version: Version) {
    let (fixture, standby) = start_pair(version, SlotSync::Off).await;
    index_unreplicated_row(&standby, &fixture).await;
    fixture.outrigger.pause();
    fixture
        .postgres
        .query_rows(&format_slot_query("pg_terminate_backend(active_pid, 60000)"))
        .await;
    fixture.run(&format_slot_query("pg_drop_replication_slot(slot_name)")).await;
    let _blocking_transaction = open_transaction(&fixture.postgres).await;
    fixture.outrigger.resume();
    wait_for_reason(&fixture.outrigger, "creating the replication slot waits").await;
    assert_lost_row_not_served_after_failover(fixture, &standby).await;
}
