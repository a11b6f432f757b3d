//! A store belongs to one cluster and one process, and a slot to one store.

use super::*;

on_15_and_18!(
    different_system_id_at_the_same_address_is_fatal,
    second_process_reports_the_slot_or_lock_holder_and_changes_nothing,
    blocking_transaction_is_reported_and_sigterm_leaves_no_slot,
    status_with_no_follower_shows_the_position_and_the_retained_wal,
);

async fn different_system_id_at_the_same_address_is_fatal(version: Version) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    let proxy = start_behind_proxy(&mut fixture).await;
    let other_cluster =
        prepare_fixture(Postgres::builder().with_version(version).with_unique_system_id()).await;
    proxy.set_target_port(other_cluster.postgres.get_port());
    proxy.close_connections();
    assert_eq!(fixture.outrigger.wait_for_exit().await, Some(1));
    assert!(fixture.outrigger.read_log().contains("another cluster"));
    let (code, process_output) = fixture.outrigger.run_to_exit().await;
    assert!(
        code == Some(1) && process_output.contains("another cluster"),
        "{code:?} {process_output}"
    );
    other_cluster.assert_no_slot_or_publication().await;

    proxy.set_target_port(fixture.postgres.get_port());
    fixture.outrigger.start();
    fixture.assert_follows(1).await;
}

async fn second_process_reports_the_slot_or_lock_holder_and_changes_nothing(version: Version) {
    let fixture = start_fixture(version).await;
    let walsender_pid = fixture.postgres.query_value(&format_slot_query("active_pid")).await;
    let mut second_follower = Outrigger::new(BINARY, &fixture.postgres.get_url(), INDEX);
    let (code, process_output) = second_follower.run_to_exit().await;
    assert!(
        code == Some(1) && process_output.contains(&format!("backend {walsender_pid}")),
        "{process_output}"
    );

    let (code, process_output) = second_follower
        .set_option("data_dir", fixture.outrigger.get_data_dir())
        .run_to_exit()
        .await;
    let first_process = format!("process {}", fixture.outrigger.get_pid());
    assert!(
        code == Some(1) && process_output.contains(&first_process),
        "{code:?} {process_output}"
    );

    fixture.assert_follows(1).await;
    assert_eq!(fixture.postgres.query_value(&format_slot_query("active_pid")).await, walsender_pid);
}

async fn blocking_transaction_is_reported_and_sigterm_leaves_no_slot(version: Version) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    let blocker = open_transaction(&fixture.postgres).await;
    let backend_pid = blocker.query_value("SELECT pg_backend_pid()").await;
    fixture.outrigger.start();
    wait_for_reason(&fixture.outrigger, &format!("backend {backend_pid}")).await;
    fixture.outrigger.terminate().await;
    fixture.postgres.wait_until_true("SELECT NOT EXISTS (SELECT FROM pg_replication_slots)").await;
    fixture.assert_no_slot_or_publication().await;
}

async fn status_with_no_follower_shows_the_position_and_the_retained_wal(version: Version) {
    let mut fixture = start_fixture(version).await;
    fixture.run(INSERT).await;
    let written_lsn = fixture.postgres.get_flush_lsn().await;
    fixture
        .outrigger
        .wait_for_status("the row", |status| status.get_position("durable") >= written_lsn)
        .await;
    fixture.outrigger.kill().await;
    fixture.run("INSERT INTO t SELECT g, 'b' FROM generate_series(10, 10000) g").await;
    let source_lsn = fixture.postgres.get_flush_lsn().await;

    assert_eq!(fixture.outrigger.run_cli(&["status"]).await.code, Some(3));
    let status = fixture.outrigger.get_status().await;
    assert_eq!(status.get_state(), "stopped");
    assert!((written_lsn..source_lsn).contains(&status.get_position("durable")), "{status}");
    assert!(status["source"]["retained_wal_bytes"].as_u64() > Some(1_000_000), "{status}");

    fixture.postgres.stop().await;
    assert_eq!(
        fixture.outrigger.get_status().await.get_position("durable"),
        status.get_position("durable")
    );
}

#[tokio::test]
async fn another_data_directory_takes_an_idle_slot_only_after_teardown() {
    let mut fixture = start_fixture(Version::default()).await;
    fixture.outrigger.terminate().await;
    fixture.postgres.wait_until_true(&format_slot_query("NOT active")).await;
    let mut second_follower = Outrigger::new(BINARY, &fixture.postgres.get_url(), INDEX);
    let (code, log) = second_follower.run_to_exit().await;
    let first_directory = fixture.outrigger.get_data_dir().display().to_string();
    assert!(code == Some(1) && log.contains(&first_directory), "{code:?} {log}");
    fixture.outrigger.start();
    fixture.assert_follows(1).await;

    fixture.outrigger.terminate().await;
    fixture.postgres.wait_until_true(&format_slot_query("NOT active")).await;
    second_follower.run_cli(&["teardown", "--yes"]).await.expect_success();
    second_follower.start_and_wait_until_ready().await;
    second_follower.terminate().await;
    fixture.postgres.wait_until_true(&format_slot_query("NOT active")).await;
    let (code, log) = fixture.outrigger.run_to_exit().await;
    assert!(
        code == Some(1) && log.contains(&second_follower.get_data_dir().display().to_string()),
        "{log}"
    );
    second_follower.start();
    assert_follows(&second_follower, &fixture.postgres, 1).await;
}
