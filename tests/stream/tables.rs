//! Tables and roles that are unusual but can be followed.

use super::ALL_BY_V;
use crate::support::*;

#[tokio::test]
async fn every_replica_identity_with_a_key_is_supported() {
    for identity in ["FULL", "USING INDEX t_code"] {
        let schema = format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text, code text NOT NULL, doc json);
             CREATE UNIQUE INDEX t_code ON t (code);
             ALTER TABLE t REPLICA IDENTITY {identity};
             INSERT INTO t SELECT n, 'v' || n, 'c' || n, '{{}}' FROM generate_series(1, 5) AS n;"
        );
        let fixture =
            FollowerFixture::start(&schema, "CREATE INDEX t_v ON t (v) INCLUDE (id, code);").await;
        fixture.run("UPDATE t SET id = 10 WHERE id = 1").await;
        fixture.run("UPDATE t SET code = 'other' WHERE id = 2").await;
        fixture.run("UPDATE t SET v = 'changed' WHERE id = 3").await;
        fixture.run("DELETE FROM t WHERE id = 4").await;
        let all_rows_query = "SELECT id, v, code FROM t WHERE v IS NOT NULL";
        assert_eq!(fixture.assert_matches(all_rows_query).await.len(), 4, "under {identity}");
    }
}

#[tokio::test]
async fn role_settings_do_not_affect_stored_values() {
    let postgres = Postgres::builder().with_version(Version::V18).start().await;
    let settings = [
        "DateStyle = 'SQL, DMY'",
        "bytea_output = escape",
        "extra_float_digits = 0",
        "client_encoding = LATIN1",
        "search_path = nowhere",
        "standard_conforming_strings = off",
        "default_transaction_isolation = serializable",
    ];
    let timeouts =
        ["statement", "lock", "transaction", "idle_session", "idle_in_transaction_session"];
    let schema =
        "CREATE TABLE t (id int PRIMARY KEY, v text, d date, at timestamptz, b bytea, f float8)";
    let indexes = "CREATE INDEX t_v ON t (v) INCLUDE (d, at, b, f);";
    let mut fixture = FollowerFixture::prepare(postgres, schema, indexes).await;
    let admin = fixture.postgres.connect_admin().await;
    for setting in settings {
        admin.run(&format!("ALTER ROLE app SET {setting}")).await;
    }
    for timeout in timeouts {
        admin.run(&format!("ALTER ROLE app SET {timeout}_timeout = '3s'")).await;
    }
    let format_insert = |id| {
        format!(
            r"INSERT INTO t VALUES ({id}, 'é€\', '2026-03-04', '2026-03-04 05:06:07.8Z', '\x005cff', 0.1::float8 + 0.2)"
        )
    };
    admin.run(&format_insert(1)).await;
    fixture.outrigger.start_and_wait_until_ready().await;
    // Every timeout would expire on the follower's open connections. The clients below need none.
    admin.run("SELECT pg_sleep(3.5)").await;
    for timeout in timeouts {
        admin.run(&format!("ALTER ROLE app RESET {timeout}_timeout")).await;
    }
    admin.run(&format_insert(2)).await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_strong_client().await);
    for client in [&source, &follower] {
        client.run("SET statement_timeout = 0").await;
        client.run("SET DateStyle = ISO; SET standard_conforming_strings = on").await;
        client.run("SET default_transaction_isolation = 'read committed'").await;
    }
    let all_rows_query = "SELECT id, v, d, at, b, f FROM public.t WHERE v IS NOT NULL";
    assert_eq!(assert_same_result(&source, &follower, all_rows_query).await.len(), 2);
    assert_eq!(fixture.outrigger.get_status().await["counters"]["reconnects"], 0);
}

#[tokio::test]
async fn names_that_need_quotes_work_on_every_start() {
    const QUOTED_TABLES: [&str; 2] = [r#""Sales-EU"."Order.Line""#, r#""Sales-EU"."order.line""#];
    let (mut schema, mut indexes) = (r#"CREATE SCHEMA "Sales-EU";"#.to_owned(), String::new());
    for (table_index, table) in QUOTED_TABLES.iter().enumerate() {
        schema += &format!(
            r#"CREATE TABLE {table} ("select" int PRIMARY KEY, "a""b" text, "A""B" text);
               INSERT INTO {table} VALUES (0, 'x', 'loaded into {table_index}');"#
        );
        indexes += &format!(
            r#"CREATE INDEX "By 'a""b' {table_index}" ON {table} ("a""b") INCLUDE ("A""B");"#
        );
    }
    let mut fixture = FollowerFixture::start(&schema, &indexes).await;
    for start_count in 1..=2 {
        for (table_index, table) in QUOTED_TABLES.iter().enumerate() {
            fixture
                .run(&format!(
                    "INSERT INTO {table} VALUES ({start_count}, 'x', 'streamed into {table_index}')"
                ))
                .await;
            let lookup =
                format!(r#"SELECT "select", "a""b", "A""B" FROM {table} WHERE "a""b" = 'x'"#);
            assert_eq!(fixture.assert_matches(&lookup).await.len(), start_count + 1);
        }
        fixture.outrigger.restart().await;
    }
    fixture.assert_build_count(1).await;
}

async fn start_latin1_postgres() -> Postgres {
    let postgres = Postgres::start().await;
    let admin = postgres.connect("postgres", "postgres").await;
    admin.run("DROP DATABASE app").await;
    admin.run("CREATE DATABASE app OWNER app TEMPLATE template0 ENCODING LATIN1 LOCALE_PROVIDER libc LOCALE 'C'").await;
    postgres
}

#[tokio::test]
async fn name_length_is_measured_in_the_database_encoding() {
    let format_insert = |id, length| {
        let name = format!("repeat('é', {length})::name");
        format!("INSERT INTO t VALUES ({id}, {name}, ARRAY[{name}]);")
    };
    let table = "CREATE TABLE t (id int PRIMARY KEY, v name, list name[]);";
    let schema = format!("{table} {} {}", format_insert(1, 31), format_insert(2, 40));
    let index = "CREATE INDEX ON t (v) INCLUDE (list);";
    let fixture = FollowerFixture::start_on(start_latin1_postgres().await, &schema, index).await;
    fixture.run(&format_insert(3, 63)).await;
    for (id, length) in [("1", 31), ("2", 40), ("3", 63), ("3", 70)] {
        let name = "é".repeat(length);
        for condition in
            [format!("= '{name}'"), format!("IN ('{name}', 'x')"), format!("= ANY ('{{{name}}}')")]
        {
            let actual_rows =
                fixture.assert_matches(&format!("SELECT id FROM t WHERE v {condition}")).await;
            assert_eq!(actual_rows, create_rows(&[&[id]]));
        }
    }
    fixture.assert_matches("SELECT list FROM t ORDER BY v").await;
}

#[tokio::test]
async fn a_latin1_database_is_served_as_utf8() {
    let postgres = start_latin1_postgres().await;
    let fixture = FollowerFixture::start_on(
        postgres,
        &format!("{TABLE} INSERT INTO t VALUES (1, 'café')"),
        INDEX,
    )
    .await;
    fixture.run("INSERT INTO t VALUES (2, 'naïve')").await;
    assert_eq!(
        fixture.assert_matches(ALL_BY_V).await,
        create_rows(&[&["1", "café"], &["2", "naïve"]])
    );
    assert_eq!(
        fixture.assert_matches("SELECT id FROM t WHERE v = 'café'").await,
        create_rows(&[&["1"]])
    );
}
