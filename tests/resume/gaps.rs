//! Gaps: the slot no longer retains all changes after the checkpoint.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use super::*;

on_15_and_18!(
    restart_of_source_or_follower_causes_no_rebuild,
    an_older_copy_of_the_data_directory_is_rebuilt,
    manually_advanced_or_dropped_slot_causes_a_rebuild,
    stale_data_is_served_only_when_max_staleness_is_off,
    an_invalidated_slot_names_the_setting_and_rebuilds_back_off,
    slot_invalidation_during_a_load_restarts_the_load,
);

async fn restart_of_source_or_follower_causes_no_rebuild(version: Version) {
    let mut fixture = start_fixture(version).await;
    fixture.outrigger.kill().await;
    fixture.run(INSERT).await;
    fixture.outrigger.start();
    fixture.assert_follows(1).await;
    fixture.postgres.restart().await;
    fixture.assert_follows(1).await;
    fixture.postgres.crash().await;
    fixture.postgres.start_process().await;
    fixture.assert_follows(1).await;

    fixture.outrigger.terminate().await;
    fixture.postgres.stop().await;
    fixture.outrigger.start();
    fixture
        .outrigger
        .wait_for_status("a reconnect", |status| status.get_state() == "reconnecting")
        .await;
    assert_refused(&fixture.outrigger.connect_client().await).await;
    fixture.postgres.start_process().await;
    fixture.assert_follows(1).await;
}

async fn an_older_copy_of_the_data_directory_is_rebuilt(version: Version) {
    let mut fixture = start_fixture(version).await;
    fixture.outrigger.terminate().await;
    let (data_directory, backup_directory) =
        (fixture.outrigger.get_data_dir(), fixture.outrigger.get_directory().join("copy"));
    let mut copy_command = Command::new("cp");
    copy_command.arg("-a").args([&data_directory, &backup_directory]);
    run_command(copy_command).await.expect_success();

    fixture.outrigger.start();
    fixture.assert_follows(1).await;
    wait_for_acknowledgement(&fixture.postgres).await;
    fixture.outrigger.terminate().await;
    fs::remove_dir_all(&data_directory).unwrap();
    fs::rename(&backup_directory, &data_directory).unwrap();
    fixture.outrigger.start();
    fixture.assert_follows(2).await;
    fixture.outrigger.wait_for_log("ahead of the store").await;
}

async fn advance_slot(postgres: &Postgres) {
    postgres.wait_until_true(&format_slot_query("NOT active")).await;
    postgres
        .run(&format_slot_query("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"))
        .await;
}

async fn manually_advanced_or_dropped_slot_causes_a_rebuild(version: Version) {
    let mut fixture = start_fixture(version).await;
    for (build_count, fault) in (2..).zip(["advanced", "recreated", "dropped"]) {
        fixture.outrigger.terminate().await;
        fixture.run(&format!("{INSERT}; DELETE FROM t WHERE id = (SELECT min(id) FROM t)")).await;
        advance_slot(&fixture.postgres).await;
        if fault != "advanced" {
            fixture.run(&format_slot_query("pg_drop_replication_slot(slot_name)")).await;
        }
        if fault == "recreated" {
            create_slot(&fixture.postgres).await;
        }
        fixture.outrigger.start();
        fixture.assert_follows(build_count).await;
    }
}

async fn stale_data_is_served_only_when_max_staleness_is_off(version: Version) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    let proxy = start_behind_proxy(&mut fixture).await;
    proxy.refuse_connections();
    fixture.run(INSERT).await;
    advance_slot(&fixture.postgres).await;
    let slot_blocker = open_transaction(&fixture.postgres).await;
    proxy.resume_traffic();
    wait_for_reason(&fixture.outrigger, "creating the replication slot waits").await;

    let client = fixture.outrigger.connect_client().await;
    client.run("SET outrigger.max_staleness = '1h'").await;
    assert_refused(&client).await;
    client.run(DISABLE_MAX_STALENESS).await;
    assert_eq!(client.query_rows(LOOKUP).await, create_rows(&[&["1"]]));

    // The switch is atomic: no lookup is refused, and none reads a partly built index.
    drop(slot_blocker);
    wait_until("the rebuilt index", async || {
        let actual_rows = client.query_rows(LOOKUP).await;
        assert!(!actual_rows.is_empty());
        actual_rows.len() == 2
    })
    .await;
    fixture.assert_follows(2).await;
}

fn configure_low_wal_retention(version: Version) -> PostgresBuilder {
    Postgres::builder().with_version(version).with_setting("max_slot_wal_keep_size", "16MB")
}

async fn invalidate_slot(postgres: &Postgres) {
    let admin = postgres.connect_admin().await;
    while admin.query_value(&format_slot_query("wal_status")).await != "lost" {
        admin.run(&format!("{INSERT}; SELECT pg_switch_wal()")).await;
        admin.run("CHECKPOINT").await;
    }
}

async fn an_invalidated_slot_names_the_setting_and_rebuilds_back_off(version: Version) {
    let mut fixture = prepare_fixture(configure_low_wal_retention(version)).await;
    let proxy = start_behind_proxy(&mut fixture).await;
    for (build_count, backoff_delay) in (2..).zip([0, 1, 2].map(Duration::from_secs)) {
        proxy.refuse_connections();
        invalidate_slot(&fixture.postgres).await;
        let slot_blocker = open_transaction(&fixture.postgres).await;
        let resume_time = Instant::now();
        proxy.resume_traffic();
        fixture.postgres.wait_until_true(&format_slot_query("wal_status <> 'lost'")).await;
        assert!(resume_time.elapsed() >= backoff_delay, "rebuild {build_count} was not delayed");
        wait_for_reason(&fixture.outrigger, "max_slot_wal_keep_size").await;
        drop(slot_blocker);
        fixture.assert_follows(build_count).await;
    }
}

async fn slot_invalidation_during_a_load_restarts_the_load(version: Version) {
    let mut fixture = prepare_fixture(configure_low_wal_retention(version)).await;
    fixture.run("INSERT INTO t SELECT g, 'a' FROM generate_series(2, 100000) g").await;
    // At this rate the load would take minutes.
    fixture.outrigger.set_option("load_rate", "16kB").start();
    let has_load_started = |status: &Status| status["counters"]["loaded_rows"].as_u64() > Some(0);
    fixture.outrigger.wait_for_status("the load to begin", has_load_started).await;
    fixture.outrigger.pause();
    fixture.run("DELETE FROM t WHERE id % 7 = 0").await;
    invalidate_slot(&fixture.postgres).await;
    fixture.outrigger.resume();
    fixture.outrigger.wait_for_log("max_slot_wal_keep_size").await;
    fixture.outrigger.unset_option("load_rate").restart().await;
    // The first build never finished.
    fixture.assert_follows(1).await;
}
