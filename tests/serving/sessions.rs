//! Transactions, settings, cursors and portals behave as they do in Postgres.

use super::raw_client::{RawClient, encode_message, encode_query};
use super::*;

/// Run in order on one connection. Some are expected to fail.
const SCRIPT: &[&str] = &[
    "SET TIME ZONE 'Asia/Tokyo'; SHOW timezone",
    "BEGIN; SET timezone = 'Europe/Paris'; SET LOCAL extra_float_digits = 0; SAVEPOINT a",
    "SET timezone = -3; SHOW timezone; SELECT absent FROM items WHERE id = 1",
    "SHOW timezone",
    "ROLLBACK TO b",
    "ROLLBACK TO a; SHOW timezone; SHOW extra_float_digits",
    "COMMIT; SHOW timezone; SHOW extra_float_digits",
    "SET timezone = 'UTC'; SET timezone = 'Nowhere/Land'",
    "SHOW timezone",
    "BEGIN; SELECT set_config('timezone', 'Asia/Kabul', false); ROLLBACK; SHOW timezone",
    "RESET timezone; SHOW timezone; SET app.tenant = 'x'; SELECT current_setting('app.tenant')",
    "SET statement_timeout = 'soon'",
    "SET no_such_thing = 1",
    "SET server_version = '1'",
    "SAVEPOINT a",
    "BEGIN ISOLATION LEVEL REPEATABLE READ; SHOW transaction_isolation; SELECT 1",
    "COMMIT AND CHAIN; SHOW transaction_isolation; SELECT id FROM items WHERE id = 1",
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
    "COMMIT; SHOW transaction_isolation",
    "DECLARE c CURSOR FOR SELECT id FROM items WHERE shelf = 1 ORDER BY id",
    "BEGIN; DECLARE c CURSOR FOR SELECT id FROM items WHERE shelf = 1 ORDER BY id DESC",
    "DECLARE h CURSOR WITH HOLD FOR SELECT id FROM items WHERE price > 5 ORDER BY price, id",
    "FETCH 2 FROM c; MOVE 3 IN c; FETCH NEXT FROM c; FETCH ALL FROM c; FETCH 1 FROM c",
    "FETCH 2 FROM h; COMMIT; FETCH 2 FROM h",
    "FETCH 1 FROM c",
    "BEGIN; DECLARE h CURSOR FOR SELECT 1",
    "ROLLBACK; FETCH 2 FROM h; CLOSE h",
    "BEGIN; DECLARE h CURSOR WITH HOLD FOR SELECT 1; ROLLBACK; CLOSE h",
    "BEGIN; DISCARD ALL",
    "ROLLBACK; SET bytea_output = 'escape'; DEALLOCATE absent",
    "SET bytea_output = 'escape'",
    "DISCARD ALL",
    "SET application_name = a, b",
    "SET app.tenant = 1, 2",
    "SET DateStyle = ISO, MDY; SHOW DateStyle",
    "SHOW bytea_output; ; SET search_path = \"public\", other; SELECT id FROM items WHERE id = 2",
];

#[tokio::test]
async fn session_statements_behave_as_in_postgres() {
    let fixture = start_items_fixture(100, &[]).await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    for sql in SCRIPT {
        let run =
            async |client: &Client| client.try_query_rows(sql).await.map_err(|e| e.code().cloned());
        assert_eq!(run(&follower).await, run(&source).await, "{sql}");
    }
}

#[tokio::test]
async fn extended_protocol_replies_match_postgres() {
    let fixture = start_items_fixture(100, &[]).await;
    let parse = |name, sql| encode_message(b'P', format!("{name}\0{sql}\0\0\0").as_bytes());
    let bind =
        |portal, name| encode_message(b'B', format!("{portal}\0{name}\0\0\0\0\0\0\0").as_bytes());
    let execute = |portal, max_rows: u8| {
        encode_message(b'E', &[format!("{portal}\0\0\0\0").as_bytes(), &[max_rows]].concat())
    };
    let encode_named_message =
        |tag, name: &str| encode_message(tag, format!("{name}\0").as_bytes());
    let four_row_query = "SELECT id FROM items WHERE id < 5";
    let rounds = [
        vec![parse("", ""), bind("", ""), encode_named_message(b'D', "P"), execute("", 0)],
        vec![
            parse("s", four_row_query),
            encode_named_message(b'D', "Ss"),
            bind("p", "s"),
            execute("p", 2),
            execute("p", 2),
            execute("p", 2),
        ],
        vec![execute("p", 1)],
        vec![parse("s", four_row_query), bind("", "s"), execute("", 0)],
        vec![parse("", "SELECT 1; SELECT 2")],
        vec![bind("", "")],
        vec![parse("", "SELECT id FROM items WHERE id = $1"), bind("", "")],
        vec![bind("", "absent"), encode_named_message(b'C', "Ss")],
        vec![bind("p", "s"), bind("p", "s")],
        vec![parse("", "BEGIN"), bind("", ""), execute("", 0), bind("p", "s"), execute("p", 1)],
        vec![
            parse("", "FETCH 2 FROM p"),
            bind("", ""),
            encode_named_message(b'D', "P"),
            execute("", 1),
            execute("", 0),
        ],
        vec![
            execute("p", 0),
            encode_named_message(b'C', "Pp"),
            encode_named_message(b'C', "Pp"),
            encode_named_message(b'D', "Pp"),
        ],
        vec![bind("", "s")],
        vec![
            parse("", "COMMIT"),
            bind("", ""),
            execute("", 0),
            encode_named_message(b'C', "Ss"),
            encode_named_message(b'D', "Ss"),
        ],
    ];
    let mut source = RawClient::log_in(fixture.postgres.get_port(), Postgres::PASSWORD).await;
    let mut follower = RawClient::connect_to_follower(&fixture).await;
    let batches = rounds.map(|round| [round.concat(), encode_message(b'S', b"")].concat());
    for batch in
        batches.into_iter().chain([encode_query("SET TIME ZONE 3; COMMIT"), encode_query(" ")])
    {
        source.send(&batch).await;
        follower.send(&batch).await;
        assert_eq!(
            follower.read_reply_tags().await,
            source.read_reply_tags().await,
            "{}",
            batch.escape_ascii()
        );
    }
}

#[tokio::test]
async fn setting_that_affects_results_is_applied_or_refused() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, at timestamptz, span interval, f float8);
                  INSERT INTO t VALUES (1, '2026-06-01 00:30Z', '1 day', 1 / 3.0);
                  ALTER DATABASE app SET timezone = 'America/Lima'";
    let fixture = FollowerFixture::start(schema, "CREATE INDEX ON t (at) INCLUDE (span, f)").await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    for setting in ["application_name = x", "timezone = 'Asia/Tokyo'", "extra_float_digits = -3"] {
        let sql = format!("SET {setting}; SELECT at, span, f FROM t WHERE at > '2026-05-31 19:00'");
        assert_eq!(assert_same_result(&source, &follower, &sql).await.len(), 1);
    }
    for sql in [
        "SET datestyle = 'German'",
        "SET client_encoding = 'LATIN1'",
        "SET standard_conforming_strings = off",
        "SET transform_null_equals = on",
        "SET ROLE other",
        "BEGIN ISOLATION LEVEL SERIALIZABLE",
        "SET intervalstyle = iso_8601; SELECT span FROM t WHERE id = 1",
    ] {
        assert_eq!(get_sqlstate(&follower, sql).await, "0A000", "{sql}");
    }
    assert_eq!(get_sqlstate(&follower, "SET outrigger.consistancy = 'strong'").await, "42704");
    assert_eq!(get_sqlstate(&follower, "SET outrigger.max_staleness = 0").await, "22023");
}

#[tokio::test]
async fn a_cancel_request_stops_only_a_running_lookup() {
    let fixture = start_items_fixture(100, &[("ingress_deadline", "0")]).await;
    let client = fixture.outrigger.connect_client().await;
    client.run(SET_UNREACHABLE_MIN_LSN).await;
    let cancel = async {
        wait_for_pending(&fixture, "by_shelf", 1).await;
        client.cancel_token().cancel_query(tokio_postgres::NoTls).await.unwrap();
    };
    assert_eq!(tokio::join!(get_sqlstate(&client, SHELF_LOOKUP), cancel).0, "57014");
    wait_for_pending(&fixture, "by_shelf", 0).await;
    client.run("SET statement_timeout = '20ms'").await;
    assert!(client.expect_error(SHELF_LOOKUP).await.message().contains("statement timeout"));
    client.run("RESET ALL; SET outrigger.consistency = strong").await;
    assert_eq!(client.query_rows(SHELF_LOOKUP).await.len(), 1);
}
