//! Commits that are streamed before they are visible to SQL snapshots, and continuous DDL.

use tokio::time::{Duration, sleep};

use super::*;

const SCHEMA: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v varchar(10)); INSERT INTO t VALUES (1, 'a')";
const LOOKUP: &str = "SELECT id FROM t WHERE v = 'a' ORDER BY id";
const WAITING_BACKENDS: &str = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";

/// Starts a source whose synchronous standby never connects. Only a transaction that sets
/// `synchronous_commit = on` waits for the standby.
async fn start_with_absent_standby() -> FollowerFixture {
    let postgres = Postgres::builder()
        .with_setting("synchronous_standby_names", "absent")
        .with_setting("synchronous_commit", "local");
    let fixture = FollowerFixture::start_on(postgres.start().await, SCHEMA, INDEX).await;
    // The stream's first change is preceded by a Relation message, which by itself delays the
    // table's read view until validation. Consume that message before the test begins.
    fixture.run("UPDATE t SET v = 'a'").await;
    fixture.assert_matches(LOOKUP).await;
    fixture
}

/// Runs `check` while the commit of `sql` has been received by the follower and is not yet visible.
async fn run_while_commit_is_invisible(
    fixture: &FollowerFixture,
    sql: &str,
    check: impl AsyncFnOnce(),
) {
    let statements = format!("SET LOCAL synchronous_commit = on; {sql}");
    tokio::join!(fixture.run(&statements), async {
        fixture.postgres.wait_until_true(&format!("SELECT count(*) > 0 {WAITING_BACKENDS}")).await;
        let position = fixture.postgres.get_flush_lsn().await;
        let is_received = |status: &Status| status.get_position("received") >= position;
        fixture.outrigger.wait_for_status("the commit", is_received).await;
        check().await;
        // Cancel the wait for the standby. The transaction stays committed.
        fixture.run(&format!("SELECT pg_cancel_backend(pid) {WAITING_BACKENDS}")).await;
    });
}

#[tokio::test]
async fn a_commit_is_not_served_while_it_waits_for_a_synchronous_standby() {
    let fixture = start_with_absent_standby().await;
    run_while_commit_is_invisible(&fixture, "INSERT INTO t VALUES (2, 'a')", async || {
        let position = fixture.outrigger.get_status().await.get_position("received");
        fixture
            .outrigger
            .wait_for_status("the row", |status| status.get_position("applied") >= position)
            .await;
        assert_eq!(
            fixture.outrigger.connect_client().await.query_rows(LOOKUP).await,
            create_rows(&[&["1"]])
        );
    })
    .await;
    assert_eq!(fixture.assert_matches(LOOKUP).await.len(), 2);
}

#[tokio::test]
async fn a_restart_does_not_reveal_a_commit_that_waits_for_a_synchronous_standby() {
    let mut fixture = start_with_absent_standby().await;
    let (writer, postgres) = (fixture.postgres.connect_client().await, &fixture.postgres);
    let outrigger = &mut fixture.outrigger;
    tokio::join!(
        writer.run("SET LOCAL synchronous_commit = on; INSERT INTO t VALUES (2, 'a')"),
        async {
            postgres.wait_until_true(&format!("SELECT count(*) > 0 {WAITING_BACKENDS}")).await;
            let position = postgres.get_flush_lsn().await;
            outrigger
                .wait_for_status("the row", |status| status.get_position("durable") >= position)
                .await;
            outrigger.terminate().await;
            outrigger.set_option("ingress_deadline", "1s").start();
            outrigger
                .wait_for_status("a probe", |status| status.get_position("source") >= position)
                .await;
            assert!(outrigger.connect_strong_client().await.try_query_rows(LOOKUP).await.is_err());
            postgres.run(&format!("SELECT pg_cancel_backend(pid) {WAITING_BACKENDS}")).await;
        }
    );
    assert_eq!(fixture.assert_matches(LOOKUP).await.len(), 2);
}

#[tokio::test]
async fn compatible_ddl_streamed_before_it_is_visible_causes_no_rebuild() {
    let fixture = start_with_absent_standby().await;
    let migration = "ALTER TABLE t ALTER v TYPE text; INSERT INTO t VALUES (2, 'a')";
    run_while_commit_is_invisible(&fixture, migration, async || {
        sleep(Duration::from_millis(500)).await;
        // The writer is waiting for the migration to become visible, and the stream is still read.
        fixture.run("CREATE TABLE unrelated ()").await;
        let position = fixture.postgres.get_flush_lsn().await;
        let is_received = |status: &Status| status.get_position("received") >= position;
        fixture.outrigger.wait_for_status("a later commit", is_received).await;
    })
    .await;
    assert_eq!(fixture.assert_matches(LOOKUP).await.len(), 2);
    fixture.assert_build_count(1).await;
}

/// No Relation message precedes the rows, because the backend has not yet sent its cache
/// invalidations.
#[tokio::test]
async fn rows_are_not_served_without_the_ddl_that_follows_them_in_their_transaction() {
    let fixture = start_with_absent_standby().await;
    let migration = "CREATE TABLE replacement (LIKE t INCLUDING ALL);
        WITH moved AS (DELETE FROM t RETURNING *) INSERT INTO replacement SELECT * FROM moved;
        DROP TABLE t; ALTER TABLE replacement RENAME TO t";
    run_while_commit_is_invisible(&fixture, migration, async || {
        let position = fixture.outrigger.get_status().await.get_position("received");
        fixture
            .outrigger
            .wait_for_status("the rows", |status| status.get_position("applied") >= position)
            .await;
        assert_eq!(
            fixture.outrigger.connect_client().await.query_rows(LOOKUP).await,
            create_rows(&[&["1"]])
        );
    })
    .await;
    assert_eq!(fixture.assert_matches(LOOKUP).await.len(), 1);
}

#[tokio::test]
async fn continuous_ddl_on_other_tables_refuses_no_strong_read() {
    let schema = "CREATE TYPE state AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, v state);
        INSERT INTO t VALUES (1, 'a'); CREATE TABLE staging (id int PRIMARY KEY, v int)";
    let fixture =
        start_fixture(Version::default(), schema, &format!("{INDEX} CREATE INDEX ON staging (v);"))
            .await;
    let (migrator, writer) =
        (fixture.postgres.connect_client().await, fixture.postgres.connect_client().await);
    let run_ddl = async {
        for tenant in 0..=u32::MAX {
            migrator.run("TRUNCATE staging; INSERT INTO staging VALUES (1, 1)").await;
            migrator.run(&format!("CREATE SCHEMA tenant{tenant} CREATE TABLE t (n int)")).await;
        }
    };
    let run_lookups = async {
        let client = fixture.outrigger.connect_strong_client().await;
        for id in 2..8 {
            writer.run(&format!("INSERT INTO t VALUES ({id}, 'a')")).await;
            let is_snapshot = id % 2 == 0;
            client
                .run(if is_snapshot { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" })
                .await;
            assert_eq!(client.query_rows(LOOKUP).await.len(), id);
            client.run("COMMIT").await;
        }
    };
    tokio::select! {
        () = run_ddl => unreachable!(),
        () = run_lookups => {}
    }
}
