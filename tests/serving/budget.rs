//! The budget: no statement outlasts a cancel, stalls other clients or exceeds the memory setting.

use futures_util::future::join_all;
use serde_json::json;
use tokio_postgres::NoTls;
use tokio_postgres::types::{ToSql, Type};

use super::raw_client::{RawClient, encode_message, encode_query};
use super::*;

/// `body` has `body_bytes` in row 1, and one byte in the other 5,000 rows.
async fn start_body_fixture(body_bytes: usize, settings: &[(&str, &str)]) -> FollowerFixture {
    let schema = format!(
        "CREATE TABLE t (id int PRIMARY KEY, v int, body text COLLATE \"C\");
         INSERT INTO t SELECT i, i, repeat('a', CASE i WHEN 1 THEN {body_bytes} ELSE 1 END)
         FROM generate_series(1, 5001) AS i"
    );
    let indexes = "CREATE INDEX by_v ON t (v) INCLUDE (body)";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, &schema, indexes).await;
    for (setting, value) in
        [("processing_timeout", "0"), ("ingress_deadline", "0")].iter().chain(settings)
    {
        fixture.outrigger.set_option(setting, value);
    }
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture
}

fn repeat_item(item: &str, count: usize) -> String {
    vec![item; count].join(",")
}

async fn get_reserved_bytes(fixture: &FollowerFixture) -> f64 {
    get_metric(fixture, "client_memory_bytes").await
}

#[tokio::test]
async fn long_expression_ends_at_a_timeout_or_cancel_and_stalls_no_other_client() {
    let fixture = start_body_fixture(1_000_000, &[]).await;
    let (client, other_client) =
        (fixture.outrigger.connect_client().await, fixture.outrigger.connect_client().await);
    // Each takes over 10^10 steps: in a filter, while binding, and while planning.
    let slow_like =
        |text: &str| vec![format!("{text} LIKE '%{}b%'", "a_".repeat(2000)); 10].join(" OR ");
    let (long_text, long_literal) = ("a".repeat(1_000_000), format!("'{}'", "a".repeat(90_000)));
    let statements: [(String, &[&(dyn ToSql + Sync)]); 3] = [
        (format!("SELECT id FROM t WHERE id = 1 AND ({})", slow_like("body")), &[]),
        (format!("SELECT id FROM t WHERE id = 2 AND ({})", slow_like("$1::text")), &[&long_text]),
        (format!("SELECT {}", slow_like(&long_literal)), &[]),
    ];
    for (sql, parameters) in &statements {
        client.run("SET statement_timeout = '100ms'").await;
        let error = client.query(sql, parameters).await.unwrap_err();
        assert_eq!(error.code().unwrap().code(), "57014");

        client.run("SET statement_timeout = 0").await;
        let cancel_repeatedly = async {
            // A cancel request has no effect until the statement has arrived.
            loop {
                // This lookup needs a scan thread too.
                let count_query = "SELECT count(*) FROM t WHERE v > 1";
                assert_eq!(other_client.query_value(count_query).await, "5000");
                client.cancel_token().cancel_query(NoTls).await.unwrap();
            }
        };
        tokio::select! {
            result = client.query(sql, parameters) => {
                assert_eq!(result.unwrap_err().code().unwrap().code(), "57014");
            }
            () = cancel_repeatedly => {}
        }
    }
}

#[tokio::test]
async fn large_value_and_long_key_list_are_answered() {
    let fixture = start_body_fixture(20_000_000, &[]).await;
    let client = fixture.outrigger.connect_client().await;
    let sql = "SELECT body, id FROM t WHERE v = 1 AND body LIKE '%aa'";
    assert_eq!(client.query_rows(sql).await[0][0].as_ref().unwrap().len(), 20_000_000);
    let response = build_query_request(&fixture, json!({"sql": sql})).send().await.unwrap();
    let response: Value = response.json().await.unwrap();
    assert_eq!(response["rows"][0]["body"].as_str().unwrap().len(), 20_000_000);

    let ids: Vec<i32> = (5000..105_000).rev().collect();
    let sql = "SELECT id FROM t WHERE id = ANY($1)";
    assert_eq!(client.query(sql, &[&ids]).await.unwrap().len(), 2);
    let response = build_query_request(&fixture, json!({"sql": sql, "params": [ids]})).send().await;
    let response: Value = response.unwrap().json().await.unwrap();
    assert_eq!(response["rows"], json!([{"id": 5000}, {"id": 5001}]));
    let id_list = Vec::from_iter(ids.iter().map(i32::to_string)).join(",");
    assert_eq!(
        client.query_rows(&format!("SELECT id FROM t WHERE id IN ({id_list})")).await.len(),
        2
    );
}

#[tokio::test]
async fn what_clients_retain_is_limited_by_the_memory_setting_and_released() {
    const CLIENT_COUNT: usize = 20;
    const QUOTA_BYTES: f64 = (8 << 20) as f64;
    let fixture = start_body_fixture(400_000, &[("memory", "64MB")]).await;
    let encode_parse =
        |name: &str, sql: &str| encode_message(b'P', format!("{name}\0{sql}\0\0\0").as_bytes());
    let encode_bind = |portal: usize, value: &str| {
        let length = (value.len() as u32).to_be_bytes();
        let header = format!("p{portal}\0\0\0\0\0\x01");
        encode_message(b'B', &[header.as_bytes(), &length, value.as_bytes(), b"\0\0"].concat())
    };
    let encode_execute =
        |portal: usize| encode_message(b'E', format!("p{portal}\0\0\0\0\x01").as_bytes());
    let id_array =
        format!("{{{}}}", Vec::from_iter((2..10_000).map(|id| id.to_string())).join(","));
    let parse_any = encode_parse("", "SELECT id FROM t WHERE id = ANY($1)");
    let wide_select = format!("SELECT {}", repeat_item("1", 100));
    let settings: String =
        (0..20).map(|n| format!("SET app.s{n} = '{}';", "x".repeat(900))).collect();
    let encode_many =
        |count, encode: &dyn Fn(usize) -> Vec<u8>| (0..count).flat_map(encode).collect::<Vec<u8>>();
    // One client's messages fit in the quota, and those of all clients do not.
    let cases = [
        (
            "bound parameters",
            [parse_any.clone(), encode_many(20, &|n| encode_bind(n, &id_array))].concat(),
        ),
        (
            "key ranges",
            [
                parse_any,
                encode_many(3, &|n| [encode_bind(n, &id_array), encode_execute(n)].concat()),
            ]
            .concat(),
        ),
        ("prepared statements", encode_many(80, &|n| encode_parse(&format!("s{n}"), &wide_select))),
        ("savepoints", encode_query(&(settings + &"SAVEPOINT s;".repeat(20)))),
        (
            "sorts",
            encode_query(
                "DECLARE c CURSOR FOR SELECT id FROM t WHERE id > 1 ORDER BY body, v; FETCH 1 FROM c",
            ),
        ),
        (
            "computed rows",
            encode_query(&format!(
                "DECLARE c CURSOR FOR SELECT {}",
                repeat_item("'a'::char(2000)", 200)
            )),
        ),
    ];
    for (description, messages) in cases {
        let mut clients =
            join_all((0..CLIENT_COUNT).map(|_| RawClient::connect_to_follower(&fixture))).await;
        let mut replies = Vec::new();
        for client in &mut clients {
            client.send(&encode_query("BEGIN")).await;
            client.read_reply_tags().await;
            client.send(&[&messages[..], &encode_message(b'S', b"")].concat()).await;
            replies.push(client.read_reply_tags().await);
        }
        assert!(!replies[0].contains('E'), "{description}: {}", replies[0]);
        assert!(replies[CLIENT_COUNT - 1].contains("E(53200)"), "{description}: {replies:?}");
        assert!(get_reserved_bytes(&fixture).await < 1.05 * QUOTA_BYTES, "{description}");
        let rows = fixture.outrigger.query_rows("SELECT v FROM t WHERE id = 2").await;
        assert_eq!(rows, create_rows(&[&["2"]]), "a new client is served beside {description}");
        drop(clients);
        wait_until(&format!("the memory of {description} to be released"), async || {
            get_reserved_bytes(&fixture).await < QUOTA_BYTES / 16.0
        })
        .await;
    }
}

#[tokio::test]
async fn prepared_statements_retain_no_plans_of_superseded_schemas() {
    let fixture = start_body_fixture(1, &[]).await;
    let client = fixture.outrigger.connect_strong_client().await;
    let mut statements = Vec::new();
    for bound in 0..50 {
        let condition = format!("coalesce({}) > {bound}", repeat_item("v", 100));
        let sql = format!("SELECT id FROM t WHERE id = $1 AND {condition}");
        statements.push(client.prepare(&sql).await.unwrap());
    }
    let initial_bytes = get_reserved_bytes(&fixture).await;
    for _ in 0..3 {
        // TRUNCATE changes the schema's version.
        fixture.run("TRUNCATE t; INSERT INTO t VALUES (1, 100, 'a')").await;
        fixture.assert_matches("SELECT v FROM t WHERE id = 1").await;
        for statement in &statements {
            assert_eq!(client.query(statement, &[&1]).await.unwrap().len(), 1);
        }
    }
    let final_bytes = get_reserved_bytes(&fixture).await;
    assert!(final_bytes < 1.3 * initial_bytes, "{initial_bytes} bytes grew to {final_bytes}");
}

#[tokio::test]
async fn short_unnamed_statement_is_answered_when_no_memory_is_left() {
    let fixture = start_body_fixture(1, &[("memory", "32MB")]).await;
    let (mut clients, mut statements) = (Vec::new(), Vec::new());
    // One connection's statements may take only half of the quota.
    for _ in 0..3 {
        let client = fixture.outrigger.connect_client().await;
        let format_sql = |number| format!("SELECT 1 /* {number} {} */", "x".repeat(1000));
        while let Ok(statement) = client.prepare(&format_sql(statements.len())).await {
            statements.push(statement);
        }
        clients.push(client);
    }
    // Logins take the reserved amount beyond the quota.
    clients.extend(join_all((0..20).map(|_| fixture.outrigger.connect_client())).await);
    let (client, sql) = (clients.last().unwrap(), "SELECT v FROM t WHERE id = $1");
    assert_eq!(client.query_typed(sql, &[(&2, Type::INT4)]).await.unwrap().len(), 1);
    assert_eq!(client.prepare(sql).await.unwrap_err().code().unwrap().code(), "53200");
}

#[tokio::test]
async fn statement_beyond_the_memory_of_one_connection_is_refused() {
    let fixture = start_body_fixture(1_000_000, &[("memory", "128MB")]).await;
    let client = fixture.outrigger.connect_client().await;
    let huge_numerics = repeat_item("1e131071", 1000);
    for sql in [
        format!("SELECT {huge_numerics}"),
        format!("SELECT '{{{huge_numerics}}}'::numeric[]"),
        format!("EXPLAIN SELECT id FROM t WHERE id = 1 AND coalesce(v, {huge_numerics}) > 0"),
        format!("SELECT {} FROM t WHERE id = 1", repeat_item("body", 600)),
        format!("SELECT {} FROM t WHERE id = 1", repeat_item("max(body)", 600)),
        format!("SELECT {} FROM t WHERE id < 3 ORDER BY body", repeat_item("lower(body)", 600)),
        format!("SELECT ARRAY[{}]", repeat_item("'a'::char(2000)", 10_000)),
    ] {
        let error = client.expect_error(&sql).await;
        assert_eq!(error.code().code(), "54000", "{}: {error}", &sql[..60]);
        assert!(error.hint().unwrap().contains("`memory`"), "{error}");
    }
    let request =
        json!({"sql": "SELECT id FROM t WHERE id = ANY($1)", "params": [vec![1; 2_000_000]]});
    assert_eq!(
        get_http_error(build_query_request(&fixture, request)).await,
        (400, false, "54000".into())
    );
    assert!(get_peak_megabytes(&fixture) <= 160, "{} MB", get_peak_megabytes(&fixture));
}

#[tokio::test]
async fn idle_connections_are_limited_by_the_memory_setting() {
    let fixture = start_body_fixture(1, &[("memory", "32MB")]).await;
    let mut clients = Vec::new();
    let error = loop {
        match fixture.outrigger.try_connect().await {
            Ok(client) => clients.push(client),
            Err(error) => break error,
        }
    };
    assert_eq!(error.code().unwrap().code(), "53300");
    assert!((100..=128).contains(&clients.len()), "{} connections", clients.len());
    assert_eq!(clients[0].query_value("SELECT count(*) FROM t WHERE v > 1").await, "5000");
    assert_eq!(send_get_request(&fixture, "/healthz").await.status(), 200);
}
