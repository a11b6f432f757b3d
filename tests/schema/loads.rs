//! Writes, DDL and crashes during the load of a table.

use std::time::{Duration, Instant};

use super::*;

const ROW_COUNT: u64 = 40_000;
const SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, v int, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
    INSERT INTO t SELECT i, i % 7, CASE WHEN i % 200 = 0 THEN repeat(i::text, 3000) END
    FROM generate_series(1, 40000) i";
const INDEXES: &str = "CREATE INDEX t_v ON t (v) INCLUDE (big);";
const ALL_ROWS: &str = "SELECT id, v, big FROM t WHERE v >= 0";

/// Starts a load at `load_rate`, and returns when its progress reaches the fraction `min_progress`.
/// The table has about 1.7 MB, excluding TOAST.
async fn start_throttled_load(
    version: Version,
    load_rate: &str,
    min_progress: f64,
) -> FollowerFixture {
    let postgres = Postgres::builder().with_version(version).start().await;
    let mut fixture = FollowerFixture::prepare(postgres, SCHEMA, INDEXES).await;
    fixture.outrigger.set_option("load_rate", load_rate).start();
    let has_min_progress =
        |status: &Status| status.get_index("t_v")["progress"].as_f64() >= Some(min_progress);
    fixture.outrigger.wait_for_status("progress of the load", has_min_progress).await;
    fixture
}

#[tokio::test]
async fn killed_load_resumes_and_retains_no_deleted_row() {
    for version in VERSIONS {
        let mut fixture = start_throttled_load(version, "100kB", 0.2).await;
        fixture.outrigger.kill().await;
        fixture
            .run("DELETE FROM t WHERE id % 10 = 1; UPDATE t SET v = 9 WHERE id % 1000 = 2")
            .await;
        fixture.outrigger.unset_option("load_rate").start();
        fixture.assert_matches(ALL_ROWS).await;
        // A restarted load would read 90% of the rows. A resumed load reads at most 72%.
        let reloaded_row_count = fixture.get_loaded_row_count().await;
        assert!(
            (1..ROW_COUNT * 8 / 10).contains(&reloaded_row_count),
            "{reloaded_row_count} rows were read again"
        );
        fixture.assert_verify_succeeds().await;
    }
}

#[tokio::test]
async fn status_reports_remaining_time_and_lookups_are_refused_during_a_load() {
    let fixture = start_throttled_load(Version::V18, "20kB", 0.01).await;
    assert_eq!(
        fixture.outrigger.connect_client().await.expect_error(ALL_ROWS).await.code().code(),
        "55000"
    );
    let has_estimate =
        |status: &Status| status.get_index("t_v")["seconds_left"].as_f64() > Some(0.0);
    assert_eq!(
        fixture.outrigger.wait_for_status("an estimate", has_estimate).await.get_state(),
        "building"
    );
}

#[tokio::test]
async fn toast_values_survive_updates_and_key_changes_of_rows_not_yet_read() {
    for version in VERSIONS {
        let fixture = start_throttled_load(version, "300kB", 0.1).await;
        for change in [
            "UPDATE t SET v = v + 1 WHERE id % 400 = 0",
            "UPDATE t SET id = -id WHERE id % 600 = 0",
            "INSERT INTO t SELECT -id, 1, repeat('new', 3000) FROM t WHERE id < 0",
            "UPDATE t SET id = id - 1, v = 3 WHERE id < 0",
        ] {
            fixture.run(change).await;
        }
        fixture.assert_matches(ALL_ROWS).await;
        fixture.assert_build_count(1).await;
    }
}

#[tokio::test]
async fn a_table_that_is_rewritten_or_truncated_during_its_load_matches() {
    for version in VERSIONS {
        for changes in [
            &["DELETE FROM t WHERE id < 20000", "VACUUM FULL t"][..],
            &["TRUNCATE t; INSERT INTO t VALUES (1, 1)"],
        ] {
            let mut fixture = start_throttled_load(version, "300kB", 0.1).await;
            fixture.run_migration(FollowerState::Running, changes).await;
            fixture.assert_matches(ALL_ROWS).await;
            fixture.assert_verify_succeeds().await;
        }
    }
}

#[tokio::test]
async fn load_blocks_ddl_for_less_than_two_seconds() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, INDEXES).await;
    // The load would take over 30 s, so it outlasts the test.
    fixture.outrigger.set_option("load_rate", "50kB").start();
    let migration_client = fixture.postgres.connect_client().await;
    migration_client.run("SET lock_timeout = '2s'").await;
    let get_progress = |status: &Status| status.get_index("t_v")["progress"].as_f64();
    let mut progress = Some(0.0);
    for number in 0..5 {
        let has_advanced = |status: &Status| get_progress(status) > progress;
        progress =
            get_progress(&fixture.outrigger.wait_for_status("another chunk", has_advanced).await);
        // ALTER TABLE takes ACCESS EXCLUSIVE, the only lock mode that conflicts with a read.
        migration_client.run(&format!("ALTER TABLE t ADD added_{number} int")).await;
    }
    fixture.outrigger.unset_option("load_rate").restart().await;
    fixture.assert_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn rows_of_a_transaction_open_during_publication_are_loaded() {
    for version in VERSIONS {
        let schema = format!("{TABLE} CREATE TABLE u (LIKE t INCLUDING ALL)");
        let fixture = start_fixture(version, &schema, INDEX).await;
        let writer = fixture.postgres.connect_client().await;
        writer.run("BEGIN; INSERT INTO u VALUES (1, 'a')").await;
        fixture.outrigger.reload_indexes(&format!("{INDEX} CREATE INDEX u_v ON u (v);")).await;
        fixture.wait_until_load_waits_for_writer().await;
        writer.run("INSERT INTO u VALUES (2, 'a'); COMMIT").await;
        assert_eq!(fixture.assert_matches("SELECT id FROM u WHERE v = 'a'").await.len(), 2);
    }
}

#[tokio::test]
async fn wide_rows_count_against_the_throttle_and_are_read_about_once() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v int, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
        INSERT INTO t SELECT i, i, repeat('x', 40000) FROM generate_series(1, 400) i";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, schema, INDEXES).await;
    let start_time = Instant::now();
    fixture
        .outrigger
        .set_option("load_rate", "4MB")
        .set_option("memory", "64MB")
        .start_and_wait_until_ready()
        .await;
    assert!(start_time.elapsed() > Duration::from_secs(3), "16 MB took {:?}", start_time.elapsed());
    fixture.outrigger.terminate().await;
    let toast_fetches_query = "SELECT idx_scan FROM pg_stat_all_tables
                   WHERE relid = (SELECT reltoastrelid FROM pg_class WHERE relname = 't')";
    fixture.postgres.wait_until_true(&format!("SELECT ({toast_fetches_query}) >= 400")).await;
    let fetch_count: u32 = fixture
        .postgres
        .query_value(toast_fetches_query)
        .await
        .parse()
        .expect("the query returns a number");
    assert!(fetch_count < 2000, "{fetch_count} TOAST fetches");
}
