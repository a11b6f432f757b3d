//! Values that the source holds although it rejects them as input, or cannot convert them to UTF8.

use crate::support::*;

const BY_V: &str = "SELECT id, v FROM t WHERE v >= 0";

async fn prepare_win1252(schema: &str, indexes: &str) -> (FollowerFixture, Client) {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, "", indexes).await;
    let create = "CREATE DATABASE western TEMPLATE template0 OWNER app
                  LOCALE_PROVIDER libc LOCALE 'C' ENCODING 'WIN1252'";
    fixture.postgres.connect_admin().await.run(create).await;
    fixture
        .outrigger
        .set_option("source", format!("{}?dbname=western", fixture.postgres.get_url()));
    let client = fixture.postgres.connect(Postgres::USER, "western").await;
    client.run(schema).await;
    (fixture, client)
}

#[tokio::test]
async fn times_beyond_the_input_range_are_loaded_and_streamed() {
    const MAX_TIMESTAMP: &str = "'294276-12-31 23:59:59.999999'";
    let format_insert = |id: u32| {
        format!(
            "INSERT INTO t VALUES ({id}, {MAX_TIMESTAMP}, ARRAY[{MAX_TIMESTAMP}::timestamptz],
                                   '12:00+00'::timetz AT TIME ZONE INTERVAL '1000:00:01')"
        )
    };
    // The array of aclitem has no binary form, so with it the stream is in text.
    for extra_column in ["", ", acl aclitem[]"] {
        let schema = format!(
            "CREATE TABLE t (id int PRIMARY KEY, at timestamp(0), instants timestamptz(0)[],
                             clock timetz{extra_column}); {}",
            format_insert(1)
        );
        let fixture =
            FollowerFixture::start(&schema, "CREATE INDEX i ON t (at) INCLUDE (instants, clock);")
                .await;
        fixture.run(&format_insert(2)).await;
        let lookup = format!("SELECT id, at, instants, clock FROM t WHERE at > {MAX_TIMESTAMP}");
        assert_eq!(fixture.assert_matches(&lookup).await.len(), 2);
        fixture.assert_build_count(1).await;
    }
}

#[tokio::test]
async fn stream_continues_after_a_row_that_the_source_cannot_convert() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v int, note text)";
    let (mut fixture, source) = prepare_win1252(schema, INDEX).await;
    fixture.outrigger.start_and_wait_until_ready().await;
    source.run(r"INSERT INTO t VALUES (1, 1, E'\x9d')").await;
    fixture.outrigger.wait_for_log("0x9d").await;
    source.run("INSERT INTO t VALUES (2, 2, 'a')").await;
    assert_eq!(fixture.outrigger.query_rows(BY_V).await, create_rows(&[&["1", "1"], &["2", "2"]]));
}

#[tokio::test]
async fn load_names_a_value_that_it_cannot_read_and_lets_other_tables_load() {
    let schema = r"CREATE TABLE t (id int PRIMARY KEY, v int, note text);
        INSERT INTO t VALUES (1, 1, E'\x9d');
        CREATE TABLE larger (id int PRIMARY KEY, v int);
        INSERT INTO larger SELECT i, i FROM generate_series(1, 1000) i";
    let indexes = "CREATE INDEX t_v ON t (v) INCLUDE (note); CREATE INDEX larger_v ON larger (v);";
    let (mut fixture, source) = prepare_win1252(schema, indexes).await;
    fixture.outrigger.set_option("load_workers", "1").start();
    assert_eq!(
        fixture.outrigger.query_rows("SELECT id FROM larger WHERE v = 7").await,
        create_rows(&[&["7"]])
    );
    let is_blocked = |status: &Status| status.get_state() == "blocked";
    let status = fixture.outrigger.wait_for_status("a blocked load", is_blocked).await.to_string();
    for expected in ["a row of public.t", "0x9d", "correct that value"] {
        assert!(status.contains(expected), "{status}");
    }
    source.run("UPDATE t SET note = 'a'").await;
    assert_eq!(fixture.outrigger.query_rows(BY_V).await, create_rows(&[&["1", "1"]]));
    fixture.outrigger.wait_until_ready().await;
}
