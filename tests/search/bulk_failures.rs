//! Bulk requests that fail as a whole or in some of their items.

use axum::http::StatusCode;

use super::opensearch_proxy::OpenSearchProxy;
use super::*;

#[tokio::test]
async fn failed_bulk_items_are_retried_or_quarantined_individually() {
    let mappings = r#"(v) WITH (mappings = '{"properties": {"v": {"type": "integer"}}}')"#;
    let fixture = SearchFixture::new("items", TABLE, mappings).await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let mut outrigger = fixture.create_follower_via(search_proxy.get_port());
    outrigger.set_option("opensearch_workers", "1").start_and_wait_until_ready().await;
    search_proxy.update_rules(|rules| rules.throttled_document = Some(("2", 1)));
    fixture.run(
        "INSERT INTO t VALUES (1, '1'), (2, '2'), (3, 'three'), (4, '4'), (5, 'five'), (6, 'six')",
    )
    .await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["quarantined"], 3);
    fixture.wait_until_matches("SELECT id, v FROM t WHERE id IN (1, 2, 4)").await;
    assert_eq!(
        [1, 2, 4].map(|id| search_proxy.count_in_requests(&format!(r#""index":{{"_id":"{id}""#))),
        [1, 2, 1]
    );

    outrigger.restart().await;
    fixture.run("UPDATE t SET v = '5' WHERE id = 5; DELETE FROM t WHERE id = 6").await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["quarantined"], 1);
    let quarantine_output = outrigger.run_cli(&["quarantine", "--retry"]).await;
    assert_eq!(quarantine_output.code, Some(1));
    assert!(
        quarantine_output.stdout.contains("_id = 3")
            && quarantine_output.stdout.contains("[integer]"),
        "{quarantine_output:?}"
    );
    let lenient_mapping =
        json!({"properties": {"v": {"type": "integer", "ignore_malformed": true}}});
    fixture.cluster.send_request("PUT", "items/_mapping", lenient_mapping).await;
    outrigger.run_cli(&["quarantine", "items", "--retry"]).await.expect_success();
    fixture.wait_until_matches(ALL_ROWS).await;

    search_proxy
        .update_rules(|rules| rules.max_bulk_bytes = Some((1000, StatusCode::PAYLOAD_TOO_LARGE)));
    fixture.run("INSERT INTO t SELECT n, repeat('1', CASE n WHEN 50 THEN 2000 ELSE 1 END) FROM generate_series(10, 99) AS n").await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["quarantined"], 1);
    fixture.wait_until_matches("SELECT id, v FROM t WHERE id <> 50").await;
}

#[tokio::test]
async fn index_stays_blocked_while_a_document_gets_429() {
    let fixture = SearchFixture::new("stuck", TABLE, "(v)").await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let outrigger = fixture.start_follower_via(search_proxy.get_port()).await;
    search_proxy.update_rules(|rules| rules.throttled_document = Some(("1", usize::MAX)));
    // Enough rows for the other workers to finish requests after the first has failed.
    fixture
        .run("INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(1, 2000) AS n")
        .await;
    let status = outrigger
        .wait_for_status("a block", |status| status.get_index("stuck")["state"] == "blocked")
        .await;
    assert!(status.get_index("stuck")["reason"].to_string().contains("429"), "{status}");
    assert!(status.get_index("stuck")["delivery"]["queue_depth"].as_u64() > Some(0), "{status}");
    assert!(!outrigger.read_log().contains("delivered again"), "{}", outrigger.read_log());

    search_proxy.update_rules(|rules| rules.throttled_document = None);
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(outrigger.wait_until_ready().await.get_index("stuck")["delivery"]["quarantined"], 0);
}

#[tokio::test]
async fn repeatedly_rejected_bulk_request_is_split() {
    let fixture = SearchFixture::new("halved", TABLE, "(v)").await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let mut outrigger = fixture.create_follower_via(search_proxy.get_port());
    outrigger.set_option("opensearch_workers", "1").start_and_wait_until_ready().await;
    search_proxy
        .update_rules(|rules| rules.max_bulk_bytes = Some((3000, StatusCode::TOO_MANY_REQUESTS)));
    fixture.run("INSERT INTO t SELECT n, 'row' FROM generate_series(1, 100) AS n").await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["quarantined"], 0);
    fixture.wait_until_matches(ALL_ROWS).await;
    assert!(outrigger.read_log().contains("answered 429"), "{}", outrigger.read_log());
    assert_eq!(search_proxy.count_in_requests(r#""_id":"#), 100);
}
