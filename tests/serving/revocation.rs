//! After a failover that loses commits, nothing that was opened before it returns more rows.

use serde_json::json;
use tokio_postgres::error::SqlState;

use super::*;

const SCHEMA: &str = "CREATE TABLE items (id int PRIMARY KEY, shelf int NOT NULL, label text);
    INSERT INTO items SELECT i, i % 10, rpad(md5(i::text), 200, '.') FROM generate_series(1, 5000) i";
const LOST_ROW: &str = "SELECT id FROM items WHERE id = -1";

#[tokio::test]
async fn transactions_cursors_portals_and_responses_fail_once_their_history_is_abandoned() {
    let indexes = "CREATE INDEX ON items (shelf) INCLUDE (label)";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, indexes).await;
    let standby = fixture.postgres.start_standby(SlotSync::Off).await;
    fixture.outrigger.set_option(
        "source",
        Postgres::format_url(&[fixture.postgres.get_port(), standby.get_port()]),
    );
    fixture.outrigger.set_option("processing_timeout", "0").start_and_wait_until_ready().await;
    standby.wait_for_replay(&fixture.postgres).await;
    standby.stop_wal_receiver().await;
    fixture.run("INSERT INTO items VALUES (-1, 9, 'lost')").await;
    assert_eq!(fixture.assert_matches(LOST_ROW).await.len(), 1);
    let position = fixture.postgres.get_flush_lsn().await;
    fixture
        .outrigger
        .wait_for_status("a durable row", |status| status.get_position("durable") >= position)
        .await;

    let declare = "DECLARE c CURSOR WITH HOLD FOR SELECT id FROM items WHERE shelf = 9";
    let mut readers = Vec::new();
    for (setup_sql, read_sql) in [
        ("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1", LOST_ROW),
        ("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1", declare),
        (declare, "FETCH ALL FROM c"),
        // The first FETCH reads every row into the sorter.
        (&format!("{declare} ORDER BY label COLLATE \"C\"; FETCH 1 FROM c"), "FETCH ALL FROM c"),
    ] {
        let client = fixture.outrigger.connect_client().await;
        client.run(setup_sql).await;
        readers.push((client, read_sql));
    }
    let mut portal_client = fixture.outrigger.connect_client().await;
    let transaction = portal_client.transaction().await.unwrap();
    let portal = transaction.bind(ALL_ITEMS, &[]).await.unwrap();
    assert_eq!(transaction.query_portal(&portal, 1).await.unwrap().len(), 1);
    // The body of 100 MB is not read yet, so the scan is blocked on the socket.
    let response =
        build_query_request(&fixture, json!({"sql": format_wide_query(100)})).send().await.unwrap();
    assert!(response.status().is_success());

    fixture.postgres.crash().await;
    standby.promote().await;
    assert!(fixture.outrigger.assert_matches_source(&standby, LOST_ROW).await.is_empty());

    for (client, sql) in readers {
        assert_eq!(get_sqlstate(&client, sql).await, "40001", "{sql}");
    }
    let error = transaction.query_portal(&portal, 1).await.unwrap_err();
    assert_eq!(error.code(), Some(&SqlState::T_R_SERIALIZATION_FAILURE));
    assert!(response.bytes().await.is_err(), "the body must be cut off");
}
