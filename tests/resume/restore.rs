//! The source is restored with no new timeline, and the stream alone does not show it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::*;

on_15_and_18!(
    ddl_of_an_abandoned_history_is_not_kept,
    restore_is_detected_when_the_slot_is_past_the_divergence_point,
    abandoned_rows_are_refused_when_the_slot_is_missing,
);

async fn stop_follower(fixture: &mut FollowerFixture) {
    fixture.outrigger.terminate().await;
    fixture.postgres.wait_until_true(&format_slot_query("NOT active")).await;
}

/// Returns a stopped follower, and the path of a copy of its source's data directory.
async fn back_up_source(version: Version) -> (FollowerFixture, PathBuf) {
    let mut fixture = prepare_fixture(
        Postgres::builder().with_version(version).with_setting("autovacuum", "off"),
    )
    .await;
    fixture.run("CREATE TABLE other (n int)").await;
    fixture.outrigger.start_and_wait_until_ready().await;
    stop_follower(&mut fixture).await;
    fixture.postgres.stop().await;
    let backup_directory = fixture.postgres.get_data_dir().with_extension("backup");
    let mut copy_command = Command::new("cp");
    copy_command.arg("-a").args([&fixture.postgres.get_data_dir(), &backup_directory]);
    run_command(copy_command).await.expect_success();
    fixture.postgres.start_process().await;
    (fixture, backup_directory)
}

/// Follows `abandoned_sql`, and then restores the backup. Returns the store's position.
async fn restore_source(
    fixture: &mut FollowerFixture,
    backup_directory: PathBuf,
    abandoned_sql: &str,
) -> u64 {
    fixture.run(abandoned_sql).await;
    fixture.outrigger.start();
    fixture.assert_matches(LOOKUP).await;
    fixture.run(&format_unfollowed_insert(10_000)).await;
    fixture.assert_matches(LOOKUP).await;
    stop_follower(fixture).await;
    let position = fixture.outrigger.get_status().await.get_position("durable");
    fixture.postgres.stop().await;
    fs::remove_dir_all(fixture.postgres.get_data_dir()).unwrap();
    fs::rename(backup_directory, fixture.postgres.get_data_dir()).unwrap();
    fixture.postgres.start_process().await;
    position
}

/// Transaction ids and relfilenodes repeat, so both rewrites leave the same catalog rows.
async fn ddl_of_an_abandoned_history_is_not_kept(version: Version) {
    let format_rewrite = |value| format!("ALTER TABLE t ALTER v TYPE text USING '{value}'");
    let (mut fixture, backup_directory) = back_up_source(version).await;
    restore_source(&mut fixture, backup_directory, &format_rewrite("b")).await;
    fixture.run(&format_rewrite("a")).await;
    fixture.run(&format_unfollowed_insert(30_000)).await;
    fixture.outrigger.start();
    assert_eq!(fixture.assert_matches(LOOKUP).await.len(), 1);
}

async fn restore_is_detected_when_the_slot_is_past_the_divergence_point(version: Version) {
    for is_recreated in [true, false] {
        let (mut fixture, backup_directory) = back_up_source(version).await;
        let position = restore_source(&mut fixture, backup_directory, INSERT).await;
        fixture.run(&format_unfollowed_insert(5_000)).await;
        if is_recreated {
            fixture.run(&format!("SELECT pg_drop_replication_slot('{SLOT}')")).await;
            create_slot(&fixture.postgres).await;
            // After a later checkpoint, the server no longer reports the LSN at which it started.
            fixture.postgres.connect_admin().await.run("SELECT pg_sleep(1); CHECKPOINT").await;
        }
        fixture.run(&format_unfollowed_insert(30_000)).await;
        if !is_recreated {
            let advance_call =
                format!("pg_replication_slot_advance('{SLOT}', '0/0'::pg_lsn + {position})");
            fixture.run(&format!("SELECT {advance_call}")).await;
        }
        assert!(get_confirmed_flush_lsn(&fixture.postgres).await <= position);
        fixture.outrigger.start();
        assert_eq!(fixture.assert_matches(LOOKUP).await.len(), 1);
    }
}

async fn abandoned_rows_are_refused_when_the_slot_is_missing(version: Version) {
    let (mut fixture, backup_directory) = back_up_source(version).await;
    restore_source(&mut fixture, backup_directory, INSERT).await;
    fixture.run(&format!("SELECT pg_drop_replication_slot('{SLOT}')")).await;
    fixture.run(&format_unfollowed_insert(30_000)).await;
    let blocker = open_transaction(&fixture.postgres).await;
    fixture.outrigger.start();
    wait_for_reason(&fixture.outrigger, "creating the replication slot waits").await;
    let client = fixture.outrigger.connect_client().await;
    client.run(DISABLE_MAX_STALENESS).await;
    assert_refused(&client).await;
    drop(blocker);
    fixture.assert_follows(2).await;
}
