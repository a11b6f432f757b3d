//! The source is restored from a copy of its disk, which has the slot, with no new timeline.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::*;

on_15_and_18!(
    row_lost_in_a_source_rollback_is_never_served,
    row_written_before_the_checkpoint_lsn_is_not_missed,
    different_commit_at_the_same_lsn_causes_a_rebuild,
    rollback_that_changes_no_followed_table_causes_no_rebuild,
    regressed_confirmed_flush_lsn_causes_no_rebuild,
);

/// Follows `abandoned_sql`, restores the source, runs `replacement_sql` there, and writes WAL past
/// the checkpoint. The follower keeps running, and reconnects once the proxy resumes.
async fn roll_back_source(
    version: Version,
    abandoned_sql: &str,
    replacement_sql: &str,
) -> (FollowerFixture, Proxy) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    fixture.run("CREATE TABLE other (n int)").await;
    let proxy = start_behind_proxy(&mut fixture).await;
    fixture.assert_follows(1).await;
    fixture.postgres.stop().await;
    let (data_directory, backup_directory) =
        (fixture.postgres.get_data_dir(), fixture.postgres.get_data_dir().with_extension("copy"));
    let mut copy_command = Command::new("cp");
    copy_command.arg("-a").args([&data_directory, &backup_directory]);
    run_command(copy_command).await.expect_success();

    fixture.postgres.start_process().await;
    fixture.run(abandoned_sql).await;
    fixture.run(&format_unfollowed_insert(1000)).await;
    fixture.assert_matches(LOOKUP).await;
    wait_for_acknowledgement(&fixture.postgres).await;
    proxy.refuse_connections();
    fixture.postgres.crash().await;
    fs::remove_dir_all(&data_directory).unwrap();
    fs::rename(&backup_directory, &data_directory).unwrap();

    fixture.postgres.start_process().await;
    fixture.run(replacement_sql).await;
    fixture.run(&format_unfollowed_insert(20_000)).await;
    assert!(
        fixture.postgres.get_flush_lsn().await
            > fixture.outrigger.get_status().await.get_position("received")
    );
    (fixture, proxy)
}

async fn row_lost_in_a_source_rollback_is_never_served(version: Version) {
    let (fixture, proxy) =
        roll_back_source(version, "INSERT INTO t VALUES (100, 'a')", "SELECT").await;
    let slot_blocker = open_transaction(&fixture.postgres).await;
    proxy.resume_traffic();
    wait_for_reason(&fixture.outrigger, "creating the replication slot waits").await;
    let client = fixture.outrigger.connect_client().await;
    client.run(DISABLE_MAX_STALENESS).await;
    assert_refused(&client).await;
    drop(slot_blocker);
    fixture.assert_follows(2).await;
}

async fn row_written_before_the_checkpoint_lsn_is_not_missed(version: Version) {
    let (mut fixture, proxy) =
        roll_back_source(version, "SELECT", "INSERT INTO t VALUES (100, 'a')").await;
    fixture.outrigger.kill().await;
    proxy.resume_traffic();
    fixture.outrigger.start();
    fixture.assert_follows(2).await;
}

async fn different_commit_at_the_same_lsn_causes_a_rebuild(version: Version) {
    let format_insert = |id| format!("INSERT INTO t VALUES ({id}, 'a')");
    let (fixture, proxy) =
        roll_back_source(version, &format_insert(100), &format_insert(200)).await;
    proxy.resume_traffic();
    fixture.assert_follows(2).await;
}

async fn rollback_that_changes_no_followed_table_causes_no_rebuild(version: Version) {
    let (fixture, proxy) = roll_back_source(version, "SELECT", "SELECT").await;
    proxy.resume_traffic();
    fixture.assert_follows(1).await;
}

/// Returns the path and the contents of the slot's state file. Postgres saves it at times that a
/// test cannot control, so a test that needs the slot to regress in a crash restores the file.
fn read_slot_state(postgres: &Postgres) -> (PathBuf, Vec<u8>) {
    let path = postgres.get_data_dir().join(format!("pg_replslot/{SLOT}/state"));
    (path.clone(), fs::read(path).unwrap())
}

/// The last transaction is sent again, with the only Relation message for later rows.
async fn regressed_confirmed_flush_lsn_causes_no_rebuild(version: Version) {
    let mut fixture = start_fixture(version).await;
    fixture.run("CREATE TABLE other (n int)").await;
    for trailing_sql in ["SELECT".to_owned(), format_unfollowed_insert(1000)] {
        let (state_path, slot_state) = read_slot_state(&fixture.postgres);
        let initial_lsn = fixture.postgres.get_flush_lsn().await;
        fixture.run("INSERT INTO t SELECT max(id) + generate_series(1, 5000), 'b' FROM t").await;
        fixture.run(&trailing_sql).await;
        wait_for_acknowledgement(&fixture.postgres).await;
        fixture.outrigger.terminate().await;
        fixture.postgres.crash().await;
        fs::write(state_path, slot_state).unwrap();
        fixture.postgres.start_process().await;
        assert!(get_confirmed_flush_lsn(&fixture.postgres).await <= initial_lsn);
        fixture.outrigger.start();
        fixture.assert_follows(1).await;
    }
}

#[tokio::test]
async fn nothing_is_served_or_acknowledged_until_the_history_check_passes() {
    let mut fixture = start_fixture(Version::V18).await;
    fixture.run("SELECT pg_create_physical_replication_slot('absent', true)").await;
    let (state_path, slot_state) = read_slot_state(&fixture.postgres);
    fixture.run(INSERT).await;
    wait_for_acknowledgement(&fixture.postgres).await;
    fixture.outrigger.terminate().await;
    fixture.postgres.set_option("synchronized_standby_slots", "absent").await;
    fixture.postgres.crash().await;
    fs::write(state_path, slot_state).unwrap();
    fixture.postgres.start_process().await;
    let regressed_lsn = get_confirmed_flush_lsn(&fixture.postgres).await;

    fixture.outrigger.start();
    let has_reason =
        |status: &Status| status["source"]["failover_reason"].to_string().contains("absent");
    let status = fixture.outrigger.wait_for_status("the reason for the stall", has_reason).await;
    assert_eq!(status.get_state(), "catching_up");
    assert!(regressed_lsn < status.get_position("durable"));
    assert_eq!(get_confirmed_flush_lsn(&fixture.postgres).await, regressed_lsn);
    assert_refused(&fixture.outrigger.connect_client().await).await;
    fixture.postgres.set_option("synchronized_standby_slots", "").await;
    fixture.assert_follows(1).await;
}
