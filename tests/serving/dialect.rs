//! Statements that ORMs send, and similar ones that Postgres rejects.

use tokio_postgres::error::SqlState;

use super::raw_client::{RawClient, encode_message};
use super::*;

#[tokio::test]
async fn orm_queries_match_postgres_or_are_refused() {
    let schema =
        "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, v text, m mood);
                  INSERT INTO t VALUES (1, 'abc', 'ok'), (2, 'Abd', 'ok'), (-1, 'b', NULL)";
    let fixture = FollowerFixture::start(schema, "CREATE INDEX ON t (v) INCLUDE (m)").await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    for sql in [
        "SELECT 'a' || 'b'::varchar || 'c '::char(3), 'a' || NULL",
        "SELECT true WHERE EXISTS (SELECT 1 FROM t WHERE id > 0)",
        "SELECT 1 AS one, 'a' WHERE EXISTS (SELECT * FROM t WHERE v = 'absent')",
        "SELECT 1 WHERE EXISTS (SELECT FROM t WHERE id > 0 OFFSET 2)",
        "SELECT 1 WHERE EXISTS (SELECT FROM t WHERE id > 0) OFFSET 1",
        "SELECT 1 WHERE EXISTS (SELECT absent FROM t WHERE id > 0)",
        "SELECT id WHERE EXISTS (SELECT FROM t WHERE id > 0)",
        "SELECT pg_is_in_recovery(), current_setting('app.absent', true)",
        "SELECT id FROM t WHERE id = 1 AND m = 'ok'::public.mood",
        "SELECT -2147483648::int",
        "SELECT -32768::int2",
        "SELECT -2147483647::int, (-2147483648)::int",
        "SELECT id FROM t WHERE v = 'b' AND id!=-1",
        "SELECT id FROM t WHERE v = 'abc' AND id!= -1 AND id<>-2",
    ] {
        let run =
            async |client: &Client| client.try_query_rows(sql).await.map_err(|e| e.code().cloned());
        assert_eq!(run(&follower).await, run(&source).await, "{sql}");
    }
    for (condition, value, expected_count) in [
        ("v LIKE $1::VARCHAR || '%' ESCAPE '/'", "ab", 1),
        ("id > 0 AND v LIKE '%' || $1 || '%'", "b", 2),
        ("id > 0 AND v ILIKE $1 || '%'", "AB", 2),
        ("id > 0 AND lower(v) LIKE '%' || lower($1::VARCHAR) || '%'", "AB", 2),
    ] {
        for client in [&source, &follower] {
            let rows =
                client.query(&format!("SELECT id FROM t WHERE {condition}"), &[&value]).await;
            assert_eq!(rows.unwrap().len(), expected_count, "{condition}");
        }
    }
    for sql in [
        "SELECT v || 'a' FROM t WHERE id = 1",
        "SELECT app.public.t.id FROM t WHERE id = 1",
        "SELECT id FROM t WHERE id = 1 AND m = 'ok'::other.mood",
        "SHOW shared_buffers",
        "SELECT current_setting('shared_buffers', true)",
    ] {
        assert_eq!(get_sqlstate(&follower, sql).await, "0A000", "{sql}");
    }
}

#[tokio::test]
async fn rare_forms_get_the_rows_column_names_and_sqlstate_of_postgres() {
    let postgres = Postgres::start().await;
    postgres.connect_admin().await.run("CREATE EXTENSION citext").await;
    let schema = "CREATE TABLE t (id int PRIMARY KEY, name citext, o oid, at timestamp, z timestamptz);
        INSERT INTO t VALUES (1, 'Ann', 1, 'epoch', 'epoch'), (2, 'ann', 4294967295, 'infinity', 'infinity')";
    let fixture =
        FollowerFixture::start_on(postgres, schema, "CREATE INDEX ON t (at) INCLUDE (name, o, z)")
            .await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    for expression in [
        "name IN ('SS'::name, 'ann', 'x'::text)",
        "coalesce(name, 'a'::name, 'x'::text) = 'ann'",
        "-1::bigint",
        "(-1::bigint)",
        "(-1)::bigint",
        "o <= -1",
        "o IN (-1, -2::int2)",
        "at < '5874897-12-31'::date",
        "z >= '5874897-12-31'::date",
        "at = ANY ('{5874897-12-31, 1970-01-01}'::date[])",
        "at IS DISTINCT FROM '5874897-12-31'::date",
        "name = 'an'\n'n'",
        "name = 'a' -- comment\n'n'\n'n'",
        "name = 'an' /* comment */\n'n'",
        "id = double precision 1",
    ] {
        let sql = format!("SELECT {expression} FROM t WHERE id > 0 AND ({expression}) IS NOT NULL");
        let run = async |client: &Client| {
            let statement = client.prepare(&sql).await.map_err(|error| error.code().cloned())?;
            Ok::<_, Option<SqlState>>((
                statement.columns()[0].name().to_owned(),
                client.query_rows(&sql).await,
            ))
        };
        assert_eq!(run(&follower).await, run(&source).await, "{sql}");
    }
}

#[tokio::test]
async fn the_literals_of_an_unnamed_statement_are_read_when_it_is_parsed() {
    let schema =
        "CREATE TABLE t (at timestamptz PRIMARY KEY); INSERT INTO t VALUES ('2024-01-01Z')";
    let fixture = FollowerFixture::start(schema, "CREATE INDEX ON t (at)").await;
    let parse =
        |name: &str, sql: &str| encode_message(b'P', format!("{name}\0{sql}\0\0\0").as_bytes());
    let run = |name: &str| {
        let bind = encode_message(b'B', format!("\0{name}\0\0\0\0\0\0\0").as_bytes());
        [bind, encode_message(b'E', b"\0\0\0\0\0")].concat()
    };
    let set_zone =
        |name, zone| [parse(name, &format!("SET TimeZone = '{zone}'")), run(name)].concat();
    let lookup = |timestamp| parse("", &format!("SELECT at FROM t WHERE at = '{timestamp}'"));
    let sync = || encode_message(b'S', b"");
    let mut raw_client = RawClient::connect_to_follower(&fixture).await;
    raw_client.send(&[lookup("2024-13-01"), sync()].concat()).await;
    assert_eq!(raw_client.read_reply_tags().await, "E(22008)Z");
    let invalid_bind = encode_message(b'B', b"\0\0\0\0\0\x01\0\0\0\x01x\0\0");
    raw_client.send(&[parse("", "SELECT at FROM t LIMIT $1"), invalid_bind, sync()].concat()).await;
    assert_eq!(raw_client.read_reply_tags().await, "1E(22P02)Z");
    let (tokyo, lima) = (set_zone("a", "Asia/Tokyo"), set_zone("b", "America/Lima"));
    raw_client.send(&[tokyo, lookup("2024-01-01 09:00"), lima, run(""), sync()].concat()).await;
    assert_eq!(raw_client.read_reply_tags().await, "12C112C2DCSZ");
}
