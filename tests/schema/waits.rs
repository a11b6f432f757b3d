//! The output of `status` and the log while the follower waits for a transaction or loads.

use std::time::Duration;

use super::*;

const SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, v int);
    CREATE TABLE u (LIKE t INCLUDING ALL) WITH (fillfactor = 10)";
const BOTH_INDEXES: &str = "CREATE INDEX t_v ON t (v); CREATE INDEX u_v ON u (v);";

/// Waits until the status's `reason` contains `expected_reason`, and returns its `remedy`.
async fn wait_for_remedy(fixture: &FollowerFixture, expected_reason: &str) -> String {
    let has_reason = |status: &Status| status["reason"].to_string().contains(expected_reason);
    let status = fixture.outrigger.wait_for_status(expected_reason, has_reason).await;
    status["remedy"].as_str().expect("the status has a `remedy`").to_owned()
}

#[tokio::test]
async fn the_remedy_for_a_prepared_transaction_ends_the_wait() {
    for version in VERSIONS {
        let builder = Postgres::builder()
            .with_version(version)
            .with_setting("max_prepared_transactions", "2");
        let mut fixture = FollowerFixture::prepare(builder.start().await, SCHEMA, INDEX).await;
        let writer = fixture.postgres.connect_client().await;
        let apply_remedy = async |fixture: &FollowerFixture, wait_reason: &str| {
            wait_for_remedy(fixture, wait_reason).await;
            let remedy = wait_for_remedy(fixture, "prepared transaction 'it''s'").await;
            fixture.run(remedy.lines().nth(1).expect("the remedy contains a statement")).await;
        };
        writer.run("BEGIN; INSERT INTO t VALUES (1, 1); PREPARE TRANSACTION 'it''s'").await;
        fixture.outrigger.start();
        apply_remedy(&fixture, "creating the replication slot").await;
        assert_eq!(fixture.assert_matches("SELECT id FROM t WHERE v = 1").await.len(), 1);

        writer.run("BEGIN; INSERT INTO u VALUES (1, 1); PREPARE TRANSACTION 'it''s'").await;
        fixture.outrigger.reload_indexes(BOTH_INDEXES).await.expect_success();
        apply_remedy(&fixture, "the load of public.u").await;
        assert_eq!(fixture.assert_matches("SELECT id FROM u WHERE v = 1").await.len(), 1);
    }
}

#[tokio::test]
async fn a_wait_for_one_transaction_is_logged_once() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, INDEX).await;
    let writer = fixture.postgres.connect_client().await;
    writer.run("BEGIN; INSERT INTO t VALUES (1, 1)").await;
    fixture.outrigger.start();
    let remedy = wait_for_remedy(&fixture, "creating the replication slot").await;
    let get_uptime = |status: &Status| status["process"]["uptime_seconds"].as_f64().unwrap();
    let end_uptime = get_uptime(&fixture.outrigger.get_status().await) + 3.0;
    fixture
        .outrigger
        .wait_for_status("3 s of waiting", |status| get_uptime(status) > end_uptime)
        .await;
    let log = fixture.outrigger.read_log();
    assert_eq!(log.matches("creating the replication slot").count(), 1, "{log}");

    fixture.run(&remedy[remedy.find("SELECT").expect("the remedy contains a statement")..]).await;
    fixture.outrigger.wait_until_ready().await;
}

#[tokio::test]
async fn a_table_that_loads_a_new_column_is_not_reported_as_ready() {
    const ALL_COLUMNS: &str = "SELECT * FROM t WHERE v = 1";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, INDEX).await;
    fixture.run("INSERT INTO t SELECT i, i FROM generate_series(1, 15000) i").await;
    fixture.outrigger.set_option("all_columns", "t").start_and_wait_until_ready().await;
    // Suspend the follower until a write transaction is open. That transaction delays the load.
    fixture.outrigger.pause();
    fixture.run("ALTER TABLE t ADD added int DEFAULT 7").await;
    let open_writer = fixture.postgres.connect_client().await;
    open_writer.run("BEGIN; INSERT INTO t VALUES (0, 0)").await;
    fixture.outrigger.resume();

    fixture.wait_until_load_waits_for_writer().await;
    let status = fixture.outrigger.get_status().await;
    assert_eq!(status.get_state(), "building");
    assert!(status.get_index("t_v")["reason"].to_string().contains("read added"), "{status}");
    let client = fixture.outrigger.connect_client().await;
    assert_eq!(client.query_value("SELECT id FROM t WHERE v = 1").await, "1");
    fixture.outrigger.wait_for_log("lookups that read added are refused").await;
    assert_eq!(fixture.outrigger.run_cli(&["status", "--wait", "300ms"]).await.code, Some(1));

    open_writer.run("ROLLBACK").await;
    fixture.outrigger.run_cli(&["status", "--wait"]).await.expect_success();
    assert_eq!(
        client.query_rows(ALL_COLUMNS).await,
        fixture.postgres.query_rows(ALL_COLUMNS).await
    );
}

#[tokio::test]
async fn load_keeps_large_chunks_under_high_latency() {
    let postgres = Postgres::builder().with_setting("log_statement", "all").start().await;
    let mut fixture = FollowerFixture::prepare(postgres, SCHEMA, INDEX).await;
    // These rows occupy about 1,400 blocks.
    fixture.run("INSERT INTO u SELECT i, i FROM generate_series(1, 30000) i").await;
    let proxy = DelayProxy::start(fixture.postgres.get_port()).await;
    fixture
        .outrigger
        .set_option("source", Postgres::format_url(&[proxy.get_port()]))
        .start_and_wait_until_ready()
        .await;

    // The open write transaction delays the load, so that few other queries run after the
    // round-trip time is raised.
    let writer = fixture.postgres.connect_client().await;
    writer.run("BEGIN; INSERT INTO u VALUES (0, 0)").await;
    fixture.outrigger.reload_indexes(BOTH_INDEXES).await.expect_success();
    wait_for_remedy(&fixture, "waits for transaction").await;
    proxy.set_round_trip_time(Duration::from_millis(400));
    writer.run("COMMIT").await;
    fixture
        .outrigger
        .wait_for_status("the load", |status| status.get_index("u_v")["state"] == "ready")
        .await;

    let read_count = fixture.postgres.read_log().matches("COPY (SELECT").count();
    assert!((2..20).contains(&read_count), "{read_count} reads");
    proxy.set_round_trip_time(Duration::ZERO);
    fixture.assert_matches("SELECT count(*) FROM u WHERE v >= 0").await;
}
