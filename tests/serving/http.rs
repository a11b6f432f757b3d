//! The HTTP front end.

use serde_json::json;

use super::*;

#[tokio::test]
async fn json_loses_no_precision() {
    let schema = r#"CREATE TABLE t (id bigint PRIMARY KEY, n numeric, v text, at timestamptz, ok bool);
        INSERT INTO t VALUES (9007199254740993, 0.10000000000000000000001, 'a"\', '2026-01-01Z', true),
                             (9007199254740992, NULL, 'b', NULL, false)"#;
    let fixture = FollowerFixture::start(schema, "CREATE INDEX ON t (v) INCLUDE (n, at, ok)").await;
    let body = r#"{"sql": "SELECT * FROM t WHERE v = ANY($1) AND id = $2 AND n = $3",
                   "params": [["a\"\\", "b"], 9007199254740993, 0.10000000000000000000001],
                   "consistency": "strong", "timezone": "Asia/Tokyo"}"#;
    let text = build_query_request(&fixture, body).send().await.unwrap().text().await.unwrap();
    let response: Value = serde_json::from_str(&text).unwrap();
    let row = json!({"id": "9007199254740993", "n": "0.10000000000000000000001", "v": "a\"\\",
                     "at": "2026-01-01T09:00:00+09:00", "ok": true});
    assert_eq!(response["rows"], json!([row]), "{text}");
    assert!(parse_lsn(response["position"].as_str().unwrap()) > 0);
}

#[tokio::test]
async fn errors_map_to_http_status_codes() {
    let fixture = start_items_fixture(10, &[]).await;
    for (body, sqlstate) in [
        (json!({"sql": "SELECT id FROM items WHERE label = 'x' GROUP BY id"}), "0A000"),
        (json!({"sql": "BEGIN"}), "0A000"),
        (json!({"sql": "SELECT id, shelf AS id FROM items WHERE id = 1"}), "42701"),
        (json!({"sql": "SELECT id FROM items WHERE id = $1"}), "08P01"),
        (json!({"sql": "SELECT id FROM items WHERE id = $1", "params": ["1 OR true"]}), "22P02"),
        (json!({"sql": SHELF_LOOKUP, "consistancy": "strong"}), "08P01"),
        (json!({"sql": SHELF_LOOKUP, "consistency": "eventual"}), "22023"),
        (json!("no request"), "08P01"),
    ] {
        assert_eq!(
            get_http_error(build_query_request(&fixture, &body)).await,
            (400, false, sqlstate.into()),
            "{body}"
        );
    }
    assert_eq!(send_get_request(&fixture, "/v1/query").await.status(), 405);
    let build_unauthenticated_request =
        || create_http_client().post(fixture.outrigger.get_http_url("/v1/query"));
    for request in [
        build_unauthenticated_request(),
        build_unauthenticated_request().bearer_auth("lookup-secre"),
    ] {
        assert_eq!(
            get_http_error(request.json(&json!({"sql": SHELF_LOOKUP}))).await,
            (401, false, "28P01".into())
        );
    }
    let wrong_password_url =
        fixture.outrigger.get_url().replace(Outrigger::PASSWORD, Postgres::PASSWORD);
    let error = Client::connect(&wrong_password_url.parse().unwrap()).await.err().unwrap();
    assert_eq!(error.code().unwrap().code(), "28P01");
    assert_eq!(get_metric(&fixture, "failed_logins_total").await, 3.0);
}

#[tokio::test]
async fn readiness_and_metrics_follow_the_source() {
    let mut fixture = start_items_fixture(10, &[("max_staleness", "3s")]).await;
    let get_status_code = async |fixture: &FollowerFixture, path| {
        send_get_request(fixture, path).await.status().as_u16()
    };
    wait_until("readiness", async || get_status_code(&fixture, "/readyz").await == 200).await;
    fixture.assert_matches("SELECT id FROM items WHERE shelf = 1").await;
    assert_eq!(
        get_metric(&fixture, "lookup_duration_seconds_count{index=\"by_shelf\"}").await,
        1.0
    );
    assert_eq!(get_metric(&fixture, "index_state{index=\"by_price\",state=\"ready\"}").await, 1.0);

    fixture.postgres.stop().await;
    wait_until("staleness to grow", async || get_metric(&fixture, "staleness_seconds").await > 3.0)
        .await;
    assert_eq!(
        (get_status_code(&fixture, "/healthz").await, get_status_code(&fixture, "/readyz").await),
        (200, 503)
    );
    assert_eq!(
        get_http_error(build_query_request(&fixture, json!({"sql": SHELF_LOOKUP}))).await,
        (503, true, "55000".into())
    );
    let unbounded_staleness_request =
        build_query_request(&fixture, json!({"sql": SHELF_LOOKUP, "max_staleness": "off"}));
    assert_eq!(unbounded_staleness_request.send().await.unwrap().status(), 200);

    fixture.postgres.start_process().await;
    wait_until("readiness again", async || get_status_code(&fixture, "/readyz").await == 200).await;
}
