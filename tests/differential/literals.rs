//! Lookups that differ only in their literals share a plan, with no effect on their results.

use serde_json::{Value, json};
use tokio_postgres::Error;

use crate::support::*;

const SCHEMA: &str = r"
    CREATE TABLE t (id bigint PRIMARY KEY, a int, s text COLLATE ucs_basic, at timestamptz, d date, live bool);
    INSERT INTO t
    SELECT i, i % 7 - 3, (ARRAY['x', 'it''s', 'a\', '-- /*', 'é', 'xy'])[i % 7],
           timestamptz '2024-01-01Z' + i * interval '1 hour', date '2024-01-01' + i, i % 2 = 0
    FROM generate_series(1, 60) i";

const INDEXES: &str = "CREATE INDEX ON t (a); CREATE INDEX ON t (lower(s)); CREATE INDEX ON t (at);
                       CREATE INDEX ON t (s); CREATE INDEX ON t (d) INCLUDE (live) WHERE a > 0";

const NUMBERS: &str = "1|2|-1|-0|007|1.0|2.5|-.5|1e0|- 1|-1::int|-2147483648|-2147483648::int|2147483648|\
                       9223372036854775808|-99999999999999999999|'1'|' 2 '|'x'|'3000000000'|1x|1 /* 2 */|NULL";
const STRINGS: &str =
    r"'x'|'it''s'|'a\'|E'a\\'|'-- /*'|'é'|''|'x%'|'%y'|$$x$$|'x'::char(1)|'X' -- '|1|'open";
const DATETIMES: &str = "'2024-01-02'|'2024-01-02 05:00'|'2024-01-02 05:00+01'|'2024-01-05'::date|\
                       '2024-01-02 05:00'::timestamp|date '2024-01-03'|'2024-13-01'|'infinity'";

/// Conditions, and the literals to substitute for `@`.
const CASES: &[(&str, &str)] = &[
    ("a = @", NUMBERS),
    ("id>=@", NUMBERS),
    ("a IN (1, @)", NUMBERS),
    ("a BETWEEN @ AND 2", NUMBERS),
    ("a = @ AND d > '2024-02-01'", NUMBERS),
    ("a < 0 AND NOT (id = @ AND live)", NUMBERS),
    ("(a, id) > (@, 30)", NUMBERS),
    ("s = @", STRINGS),
    ("s LIKE @", STRINGS),
    ("lower(s) = lower(@)", STRINGS),
    ("s = ANY (ARRAY['xy', @])", STRINGS),
    ("at < @", DATETIMES),
    ("a = 1 AND d >= @", DATETIMES),
];

type LookupResult = Result<Vec<i64>, (String, String)>;

fn get_sqlstate_and_message(error: Error) -> (String, String) {
    let error = error.as_db_error().unwrap_or_else(|| panic!("{error:?}"));
    (error.code().code().to_owned(), error.message().to_owned())
}

async fn run_simple_query(client: &Client, sql: &str) -> LookupResult {
    let rows = client.try_query_rows(sql).await.map_err(get_sqlstate_and_message)?;
    Ok(rows.concat().into_iter().map(|id| id.unwrap().parse().unwrap()).collect())
}

fn extract_ids(rows: Result<Vec<tokio_postgres::Row>, Error>) -> LookupResult {
    Ok(rows.map_err(get_sqlstate_and_message)?.iter().map(|row| row.get("id")).collect())
}

async fn run_http_query(
    fixture: &FollowerFixture,
    http: &reqwest::Client,
    sql: &str,
    zone: &str,
) -> LookupResult {
    let request =
        http.post(fixture.outrigger.get_http_url("/v1/query")).bearer_auth(Outrigger::PASSWORD);
    let response = request.json(&json!({"sql": sql, "timezone": zone})).send().await.unwrap();
    let body: Value = response.json().await.unwrap();
    let get_error_field = |name| body["error"][name].as_str().unwrap().to_owned();
    let rows = body["rows"]
        .as_array()
        .ok_or_else(|| (get_error_field("code"), get_error_field("message")))?;
    Ok(rows.iter().map(|row| row["id"].as_i64().unwrap()).collect())
}

#[tokio::test]
async fn every_protocol_returns_the_result_of_a_named_statement() {
    let fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    let (source, outrigger_client) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    let (http, mut success_count) = (create_http_client(), 0);
    for zone in ["UTC", "Asia/Tokyo"] {
        let set_zone_sql = format!("SET TimeZone = '{zone}'");
        tokio::join!(source.run(&set_zone_sql), outrigger_client.run(&set_zone_sql));
        for (condition, values) in CASES {
            for value in values.split('|') {
                let condition = condition.replace('@', value);
                let sql = format!("SELECT id FROM t WHERE {condition}\nORDER BY 1 LIMIT 40");
                // A named statement is planned without parameterizing its literals.
                let expected = extract_ids(outrigger_client.query(&sql, &[]).await);
                assert_eq!(run_simple_query(&outrigger_client, &sql).await, expected, "{sql}");
                assert_eq!(
                    extract_ids(outrigger_client.query_typed(&sql, &[]).await),
                    expected,
                    "{sql}"
                );
                assert_eq!(run_http_query(&fixture, &http, &sql, zone).await, expected, "{sql}");
                if expected.is_ok() {
                    assert_eq!(expected, run_simple_query(&source, &sql).await, "{sql}");
                    success_count += 1;
                }
            }
        }
    }
    assert!(success_count > 300, "{success_count}");
}

#[tokio::test]
async fn shared_plan_is_invalidated_by_ddl_and_uses_no_memory_per_literal() {
    let fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    let outrigger_client = fixture.outrigger.connect_strong_client().await;
    let format_lookup =
        |value: &str| format!("SELECT id FROM t WHERE a = {value} AND id < 9 ORDER BY id");
    let read_memory_metric = async || {
        let metrics = create_http_client()
            .get(fixture.outrigger.get_http_url("/metrics"))
            .send()
            .await
            .unwrap();
        let metrics = metrics.text().await.unwrap();
        let line = metrics.lines().find(|line| line.starts_with("outrigger_client_memory_bytes"));
        line.unwrap().to_owned()
    };
    assert_eq!(
        extract_ids(outrigger_client.query_typed(&format_lookup("'1'"), &[]).await),
        Ok(vec![4])
    );
    let initial_memory = read_memory_metric().await;
    for value in (1..10).rev() {
        outrigger_client.query_typed(&format_lookup(&format!("'{value}'")), &[]).await.unwrap();
    }
    assert_eq!(read_memory_metric().await, initial_memory);
    assert_eq!(
        run_simple_query(&outrigger_client, &format_lookup("'1.5'")).await.unwrap_err().0,
        "22P02"
    );

    fixture.run("ALTER TABLE t ALTER a TYPE numeric USING a + 0.5").await;
    wait_until("the rebuild", async || {
        run_simple_query(&outrigger_client, &format_lookup("'1.5'")).await == Ok(vec![4])
    })
    .await;
    assert_eq!(run_simple_query(&outrigger_client, &format_lookup("'1'")).await, Ok(vec![]));
}
