//! The checkpoint advances with all WAL, and a restart from it loses nothing.

use super::{ALL_BY_ID, ALL_BY_V};
use crate::resume::{DISABLE_MAX_STALENESS, wait_for_acknowledgement};
use crate::support::*;

#[tokio::test]
async fn positions_follow_writes_to_other_tables_and_databases() {
    let mut fixture = FollowerFixture::start(TABLE, INDEX).await;
    for writer in [
        fixture.postgres.connect_client().await,
        fixture.postgres.connect("postgres", "postgres").await,
    ] {
        writer.run("CREATE TABLE other AS SELECT generate_series(1, 1000) n").await;
        let written_lsn = fixture.postgres.get_flush_lsn().await;
        wait_for_acknowledgement(&fixture.postgres).await;
        let has_reached_lsn = |status: &Status| {
            status.get_position("durable").min(status.get_position("acknowledged")) >= written_lsn
        };
        fixture.outrigger.wait_for_status("the positions to advance", has_reached_lsn).await;
    }

    let acknowledged_lsn = fixture.outrigger.get_status().await.get_position("acknowledged");
    fixture.outrigger.kill().await;
    assert!(fixture.outrigger.get_status().await.get_position("durable") >= acknowledged_lsn);
    let status = fixture.outrigger.start_and_wait_until_ready().await;
    assert_eq!(
        (&status["counters"]["changes"], &status["counters"]["loaded_rows"]),
        (&0.into(), &0.into())
    );
    fixture.assert_build_count(1).await;
}

#[tokio::test]
async fn copy_is_complete_after_a_kill_during_its_transaction() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let proxy = Proxy::start(fixture.postgres.get_port()).await;
    fixture.outrigger.set_option("source", Postgres::format_url(&[proxy.get_port()]));
    fixture.outrigger.start_and_wait_until_ready().await;

    // COPY logs a page of rows as one record, so they share an LSN. The stream has 600 kB.
    proxy.stall_after_bytes(300_000);
    let copy = "COPY t FROM PROGRAM $$seq 5000 | awk '{ printf \"%d\\t%080d\\n\", $1, $1 }'$$";
    fixture.postgres.connect_admin().await.run(copy).await;
    proxy.wait_until_stalled().await;
    let reader = fixture.outrigger.connect_client().await;
    reader.run(DISABLE_MAX_STALENESS).await;
    assert_eq!(reader.query_rows(ALL_BY_ID).await, Rows::new(), "half a transaction is visible");
    fixture.outrigger.kill().await;
    proxy.close_connections();
    proxy.resume_traffic();

    fixture.outrigger.start();
    assert_eq!(fixture.assert_matches(ALL_BY_V).await.len(), 5000);
    fixture.assert_build_count(1).await;
}

#[tokio::test]
async fn a_transaction_that_began_before_the_checkpoint_is_not_lost() {
    let mut fixture = FollowerFixture::start(TABLE, INDEX).await;
    let slow_writer = fixture.postgres.connect_client().await;
    slow_writer.run("BEGIN; INSERT INTO t VALUES (1, 'first to begin')").await;
    fixture.run("INSERT INTO t VALUES (2, 'first to commit')").await;
    assert_eq!(fixture.assert_matches(ALL_BY_V).await.len(), 1);
    fixture.outrigger.restart().await;
    slow_writer.run("COMMIT").await;
    assert_eq!(fixture.assert_matches(ALL_BY_V).await.len(), 2);
    fixture.assert_build_count(1).await;
}

#[tokio::test]
async fn sigterm_and_sigint_exit_cleanly_with_everything_durable() {
    let mut fixture = FollowerFixture::start(TABLE, INDEX).await;
    for (id, signal) in [(1, Signal::SIGTERM), (2, Signal::SIGINT)] {
        let insert =
            format!("INSERT INTO t VALUES ({id}, 'a') RETURNING pg_current_wal_insert_lsn()");
        let insert_lsn = fixture.postgres.query_value(&insert).await;
        assert_eq!(fixture.assert_matches(ALL_BY_V).await.len(), id);
        fixture.outrigger.send_signal(signal);
        assert_eq!(fixture.outrigger.wait_for_exit().await, Some(0));

        let output = fixture.outrigger.run_cli(&["status", "--json"]).await;
        assert_eq!((output.code, &output.parse_json()["state"]), (Some(3), &"stopped".into()));
        assert!(
            fixture.outrigger.get_status().await.get_position("durable") > parse_lsn(&insert_lsn)
        );
        fixture.outrigger.start_and_wait_until_ready().await;
    }
    fixture.assert_build_count(1).await;
}
