//! Read-your-writes consistency, and snapshots.

use std::cell::Cell;

use futures_util::future::join_all;

use super::*;

const SELECT_PRICE: &str = "SELECT price FROM items WHERE id = 1";

/// Runs concurrent writers that each look up their own write immediately after its commit.
async fn assert_read_your_writes(writer_count: u32, round_count: u32) {
    let fixture = start_items_fixture(2000, &[("ingress_deadline", "60s")]).await;
    let is_finished = Cell::new(false);
    let background_load = async {
        let (source, reader) =
            (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
        while !is_finished.get() {
            source.run("UPDATE items SET price = price + 1 WHERE id BETWEEN 1000 AND 1020").await;
            assert_eq!(
                reader.query_value("SELECT count(*) FROM items WHERE shelf = 3").await,
                "200"
            );
        }
    };
    let run_writer = async |id: u32| {
        let (source, reader) = (
            fixture.postgres.connect_client().await,
            fixture.outrigger.connect_strong_client().await,
        );
        if id.is_multiple_of(2) {
            source.run("SET synchronous_commit = off").await;
        }
        for round in 1..=round_count {
            let price = -i64::from(round * writer_count + id);
            source.run(&format!("UPDATE items SET price = {price} WHERE id = {id}")).await;
            let actual_rows =
                reader.query_rows(&format!("SELECT id FROM items WHERE price = {price}")).await;
            assert_eq!(actual_rows, create_rows(&[&[&id.to_string()]]), "stale in round {round}");
        }
    };
    tokio::join!(background_load, async {
        join_all((1..=writer_count).map(run_writer)).await;
        is_finished.set(true);
    });
}

#[tokio::test]
async fn strong_reads_see_every_earlier_commit() {
    assert_read_your_writes(4, 100).await;
}

#[tokio::test]
#[ignore = "10,000 rounds"]
async fn ten_thousand_strong_reads_are_never_stale() {
    assert_read_your_writes(8, 1250).await;
}

#[tokio::test]
async fn a_strong_read_sees_an_unflushed_commit_on_an_idle_source() {
    let postgres = Postgres::builder().with_setting("wal_writer_delay", "10s").start().await;
    let fixture = FollowerFixture::start_on(postgres, TABLE, INDEX).await;
    let (source, reader) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_strong_client().await);
    source.run("SET synchronous_commit = off").await;
    for id in 1..=20 {
        source.run(&format!("INSERT INTO t VALUES ({id}, 'a')")).await;
        assert_eq!(
            reader.query_value("SELECT count(*) FROM t WHERE v = 'a'").await,
            id.to_string()
        );
    }
}

#[tokio::test]
async fn min_lsn_waits_for_its_position() {
    let fixture = start_items_fixture(10, &[("ingress_deadline", "60s")]).await;
    let (source, reader) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    for price in 0..50 {
        source.run(&format!("UPDATE items SET price = {price} WHERE id = 1")).await;
        let lsn = source.query_value("SELECT pg_current_wal_insert_lsn()").await;
        let actual_price =
            reader.query_value(&format!("SET outrigger.min_lsn = '{lsn}'; {SELECT_PRICE}")).await;
        assert_eq!(actual_price, price.to_string());
    }
    let position = reader.query_value("SHOW outrigger.position").await;
    assert_eq!(
        reader.query_value(&format!("SET outrigger.min_lsn = '{position}'; {SELECT_PRICE}")).await,
        "49"
    );
}

#[tokio::test]
async fn a_prepared_statement_follows_the_schema_or_fails_as_in_postgres() {
    let schema = "CREATE TYPE mood AS ENUM ('calm');
                  CREATE TABLE t (id int PRIMARY KEY, v varchar(5), m mood);
                  INSERT INTO t VALUES (1, 'a', 'calm')";
    let fixture = FollowerFixture::start(schema, "CREATE INDEX t_m ON t (m) INCLUDE (v)").await;
    let reader = fixture.outrigger.connect_strong_client().await;
    let id_statement = reader.prepare("SELECT id FROM t WHERE m = 'calm'").await.unwrap();
    let v_statement = reader.prepare("SELECT v FROM t WHERE m = 'calm'").await.unwrap();
    fixture.run("ALTER TABLE t ALTER v TYPE text; ALTER TYPE mood ADD VALUE 'tense'").await;
    fixture.assert_matches("SELECT v FROM t WHERE m IN ('calm', 'tense')").await;
    assert_eq!(reader.query(&id_statement, &[]).await.unwrap().len(), 1);
    let error = reader.query(&v_statement, &[]).await.unwrap_err();
    assert_eq!(error.as_db_error().unwrap().message(), "cached plan must not change result type");
}

#[tokio::test]
async fn repeatable_read_and_cursors_keep_one_snapshot() {
    let fixture = start_items_fixture(10, &[]).await;
    let (repeatable_read_client, read_committed_client) =
        (fixture.outrigger.connect_client().await, fixture.outrigger.connect_strong_client().await);
    let initial_price = repeatable_read_client
        .query_value(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {SELECT_PRICE}"))
        .await;
    read_committed_client.run(&format!("BEGIN; DECLARE c CURSOR FOR {SELECT_PRICE}")).await;
    fixture.run("UPDATE items SET price = -1 WHERE id = 1").await;
    assert_eq!(read_committed_client.query_value(SELECT_PRICE).await, "-1");
    assert_eq!(read_committed_client.query_value("FETCH c").await, initial_price);
    assert_eq!(repeatable_read_client.query_value(SELECT_PRICE).await, initial_price);
    assert_eq!(
        repeatable_read_client.query_value(&format!("COMMIT AND CHAIN; {SELECT_PRICE}")).await,
        "-1"
    );
}

#[tokio::test]
async fn a_snapshot_is_kept_for_a_bounded_time() {
    let fixture = start_items_fixture(10_000, &[("snapshot_timeout", "300ms")]).await;
    let client = fixture.outrigger.connect_client().await;
    client.run(&format!("DECLARE c CURSOR WITH HOLD FOR {ALL_ITEMS}")).await;
    client.run("BEGIN ISOLATION LEVEL REPEATABLE READ").await;
    let error = wait_until_ok("the snapshot to expire", async || {
        client.try_query_rows(SELECT_PRICE).await.err().ok_or("held")
    })
    .await;
    assert_eq!(error.code().unwrap().code(), "72000");
    client.run("ROLLBACK").await;
    assert_eq!(get_sqlstate(&client, "FETCH c").await, "72000");
    assert_eq!(client.query_rows(SELECT_PRICE).await.len(), 1);
}
