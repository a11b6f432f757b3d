//! The follower's disk hangs or is full.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::volume::Volume;
use super::*;

on_15_and_18!(
    nothing_is_acknowledged_before_its_fsync,
    stalled_store_keeps_connection_and_bounds_memory,
    read_ahead_is_bounded_while_writer_is_stalled,
    fast_shutdown_of_source_does_not_wait_for_follower,
    sigterm_releases_slot_while_store_is_stalled,
    follower_resumes_after_full_disk_is_freed,
);

async fn start_with_disk_faults(postgres: PostgresBuilder) -> FollowerFixture {
    let mut fixture = prepare_fixture(postgres).await;
    fixture
        .outrigger
        .enable_disk_faults()
        .await
        .set_option("memory", "64MB")
        .start_and_wait_until_ready()
        .await;
    fixture
}

/// Stalls the store's `writes` or `syncs`, until the returned file is removed.
fn stall_syscalls(fixture: &FollowerFixture, syscalls: &str) -> PathBuf {
    fixture.outrigger.get_directory().write_file(&format!("stall-{syscalls}"), "")
}

/// Asserts for `seconds` that the follower does not acknowledge `position`.
async fn assert_unacknowledged(fixture: &FollowerFixture, position: u64, seconds: u64) {
    let start_time = Instant::now();
    while start_time.elapsed().as_secs() < seconds {
        assert!(get_confirmed_flush_lsn(&fixture.postgres).await < position);
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn nothing_is_acknowledged_before_its_fsync(version: Version) {
    let fixture = start_with_disk_faults(Postgres::builder().with_version(version)).await;
    let stall_file = stall_syscalls(&fixture, "syncs");
    fixture.run(INSERT).await;
    let written_lsn = fixture.postgres.get_flush_lsn().await;
    assert_unacknowledged(&fixture, written_lsn, 3).await;
    fs::remove_file(stall_file).unwrap();
    wait_for_acknowledgement(&fixture.postgres).await;
    fixture.assert_follows(1).await;
}

async fn stalled_store_keeps_connection_and_bounds_memory(version: Version) {
    // The stall also outlasts the timeout that the follower sets for its own connection.
    let postgres =
        Postgres::builder().with_version(version).with_setting("wal_sender_timeout", "3s");
    let fixture = start_with_disk_faults(postgres).await;
    fixture.run("ALTER TABLE t ADD unused text, ALTER unused SET STORAGE PLAIN").await;
    fixture.assert_follows(1).await;
    let walsender_pid = fixture.postgres.query_value(&format_slot_query("active_pid")).await;
    let idle_bytes = read_peak_resident_bytes(fixture.outrigger.get_pid());

    let stall_file = stall_syscalls(&fixture, "writes");
    fixture.run(INSERT).await;
    let written_lsn = fixture.postgres.get_flush_lsn().await;
    let backlog_sql =
        "INSERT INTO t SELECT g, 'b', repeat('x', 4000) FROM generate_series(9, 30000) g";
    tokio::join!(fixture.run(backlog_sql), assert_unacknowledged(&fixture, written_lsn, 15));
    let growth_bytes = read_peak_resident_bytes(fixture.outrigger.get_pid()) - idle_bytes;
    assert!(growth_bytes < 64e6, "RSS grew by {growth_bytes} bytes for a backlog of 120 MB");
    assert!(fixture.outrigger.get_status().await["staleness_seconds"].as_f64() > Some(10.0));

    fs::remove_file(stall_file).unwrap();
    fixture.assert_follows(1).await;
    fixture.assert_matches("SELECT count(*) FROM t WHERE v = 'b'").await;
    assert_eq!(fixture.postgres.query_value(&format_slot_query("active_pid")).await, walsender_pid);
}

/// The writer hangs in the first step of a large transaction, while another thread reads ahead.
async fn read_ahead_is_bounded_while_writer_is_stalled(version: Version) {
    let fixture = start_with_disk_faults(Postgres::builder().with_version(version)).await;
    let idle_bytes = read_peak_resident_bytes(fixture.outrigger.get_pid());
    let stall_file = stall_syscalls(&fixture, "syncs");
    fixture.run("INSERT INTO t SELECT g, repeat('x', 4000) FROM generate_series(9, 30000) g").await;
    assert_unacknowledged(&fixture, fixture.postgres.get_flush_lsn().await, 4).await;
    let growth_bytes = read_peak_resident_bytes(fixture.outrigger.get_pid()) - idle_bytes;
    assert!(growth_bytes < 64e6, "RSS grew by {growth_bytes} bytes for a backlog of 120 MB");
    fs::remove_file(stall_file).unwrap();
    fixture.assert_follows(1).await;
}

async fn fast_shutdown_of_source_does_not_wait_for_follower(version: Version) {
    let mut fixture = start_with_disk_faults(Postgres::builder().with_version(version)).await;
    for syscalls in ["nothing", "syncs", "writes"] {
        let stall_file = stall_syscalls(&fixture, syscalls);
        fixture.run(INSERT).await;
        let written_lsn = fixture.postgres.get_flush_lsn().await;
        let sent_lsn_sql = "SELECT sent_lsn - '0/0' FROM pg_stat_replication";
        fixture
            .postgres
            .wait_until_true(&format!("SELECT ({sent_lsn_sql}) >= {written_lsn}"))
            .await;
        // A walsender that stayed connected would block this until the stall ends.
        fixture.postgres.stop().await;
        fs::remove_file(stall_file).unwrap();
        fixture.postgres.start_process().await;
        fixture.assert_follows(1).await;
    }
}

async fn sigterm_releases_slot_while_store_is_stalled(version: Version) {
    let mut fixture = start_with_disk_faults(Postgres::builder().with_version(version)).await;
    for syscalls in ["syncs", "writes"] {
        let stall_file = stall_syscalls(&fixture, syscalls);
        fixture.run(INSERT).await;
        fixture.outrigger.send_signal(Signal::SIGTERM);
        fixture.postgres.wait_until_true(&format_slot_query("NOT active")).await;
        // The follower closed the connection, and not `wal_sender_timeout`.
        assert!(!fixture.postgres.read_log().contains("replication timeout"), "{syscalls}");
        fs::remove_file(stall_file).unwrap();
        assert_eq!(fixture.outrigger.wait_for_exit().await, Some(0));
        fixture.outrigger.start_and_wait_until_ready().await;
        fixture.assert_follows(1).await;
    }
}

async fn follower_resumes_after_full_disk_is_freed(version: Version) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    let volume = Volume::mount(&mut fixture.outrigger, 96).await;
    volume.start_follower(fixture.outrigger.set_option("memory", "64MB"));
    fixture.outrigger.wait_until_ready().await;

    // A large commit fails in the files that it would ingest, and small ones in RocksDB's log. In
    // this order, each needs more space than a flush or a compaction of earlier data can free.
    for (commit_count, row_count) in [(1, 20_000), (60, 100)] {
        volume.fill_free_space(0);
        fixture.run(&format!(
            "DO $$ DECLARE last int; BEGIN FOR n IN 1..{commit_count} LOOP
                SELECT max(id) INTO last FROM t;
                INSERT INTO t SELECT last + g, repeat('x', 1000) FROM generate_series(1, {row_count}) g;
                COMMIT;
            END LOOP; END $$"
        ))
        .await;
        let written_lsn = fixture.postgres.get_flush_lsn().await;
        let status = wait_for_reason(&fixture.outrigger, "No space left").await;
        assert_eq!(status.get_state(), "blocked");
        assert_unacknowledged(&fixture, written_lsn, 2).await;

        volume.remove_padding_file();
        fixture.assert_follows(1).await;
        fixture.outrigger.run_cli(&["verify"]).await.expect_success();
    }
}
