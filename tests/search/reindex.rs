//! What searches find while an index is being replaced, or gets no changes.

use axum::http::StatusCode;

use super::opensearch_proxy::OpenSearchProxy;
use super::*;

const INTEGER_MAPPING: &str = r#"WITH (mappings = '{"properties": {"v": {"type": "integer"}}}')"#;

impl SearchFixture {
    pub async fn wait_until_closed(&self) {
        wait_until("searches to be refused", async || {
            let path = format!("{}/_search", self.name);
            let response = self.cluster.try_send_request("GET", &path, Value::Null).await;
            response.is_err_and(|error| error.contains("index_closed_exception"))
        })
        .await;
    }

    /// Returns the status of the index.
    pub async fn wait_until_blocked(&self, outrigger: &Outrigger, reason: &str) -> Value {
        let is_blocked = |status: &Status| {
            let index = status.get_index(self.name);
            index["state"] == "blocked" && index["reason"].to_string().contains(reason)
        };
        outrigger.wait_for_status(reason, is_blocked).await.get_index(self.name).clone()
    }
}

#[tokio::test]
async fn rejected_update_deletes_the_previous_version() {
    let schema = format!("{TABLE} INSERT INTO t VALUES (1, '1'), (2, '2'), (3, '3')");
    let fixture = SearchFixture::new("previous", &schema, &format!("(v) {INTEGER_MAPPING}")).await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let outrigger = fixture.start_follower_via(search_proxy.get_port()).await;
    search_proxy
        .update_rules(|rules| rules.max_bulk_bytes = Some((1000, StatusCode::PAYLOAD_TOO_LARGE)));
    fixture
        .run("UPDATE t SET v = 'one' WHERE id = 1; UPDATE t SET v = repeat('0', 2000) WHERE id = 2")
        .await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["quarantined"], 2);
    assert_eq!((fixture.get_document("1").await, fixture.get_document("2").await), (None, None));

    let metrics =
        create_http_client().get(outrigger.get_http_url("/metrics")).send().await.unwrap();
    let expected_sample = "outrigger_quarantined_documents{index=\"previous\"} 2";
    assert!(metrics.text().await.unwrap().contains(expected_sample));

    // The deletes must not outrank a retry of the same versions.
    search_proxy.update_rules(|rules| rules.max_bulk_bytes = None);
    let lenient_mapping =
        json!({"properties": {"v": {"type": "integer", "ignore_malformed": true}}});
    fixture.cluster.send_request("PUT", "previous/_mapping", lenient_mapping).await;
    outrigger.run_cli(&["quarantine", "--retry"]).await.expect_success();
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn swap_waits_while_rejections_would_lose_documents() {
    let fixture = SearchFixture::new("guarded", &format_table_with_rows(100), "(v)").await;
    fixture.run("UPDATE t SET v = id::text WHERE id <= 40").await;
    let (outrigger, old_index) =
        (fixture.start_follower().await, fixture.get_physical_index().await);
    outrigger.reload_indexes(&fixture.indexes.replace(';', INTEGER_MAPPING)).await.expect_success();
    fixture.wait_until_blocked(&outrigger, "has 40 documents and has rejected 60").await;
    fixture.run("DELETE FROM t WHERE id IN (1, 100); UPDATE t SET v = '7' WHERE id = 2").await;
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(fixture.get_physical_index().await, old_index);

    fixture.run("UPDATE t SET v = id::text WHERE id <> 99").await;
    assert_eq!(
        outrigger.wait_until_ready().await.get_index(fixture.name)["delivery"]["quarantined"],
        1
    );
    fixture.wait_until_matches("SELECT id, v FROM t WHERE id <> 99").await;
    assert_ne!(fixture.get_physical_index().await, old_index);
}

#[tokio::test]
async fn remedy_of_a_blocked_swap_completes_it() {
    let fixture = SearchFixture::new("forced", &format_table_with_rows(10), "(v)").await;
    let (outrigger, old_index) =
        (fixture.start_follower().await, fixture.get_physical_index().await);
    outrigger.reload_indexes(&fixture.indexes.replace(';', INTEGER_MAPPING)).await.expect_success();
    let status = fixture.wait_until_blocked(&outrigger, "has 0 documents").await;
    let path = format!("{old_index}/_close");
    assert!(status["remedy"].to_string().contains(&path), "{status}");
    fixture.cluster.send_request("POST", &path, Value::Null).await;
    outrigger.wait_until_ready().await;
    fixture.wait_until_matches("SELECT id, v FROM t WHERE false").await;
}

#[tokio::test]
async fn outgoing_index_loses_rows_that_are_removed_without_a_queue_entry() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20);
        INSERT INTO t SELECT n, 'row' FROM generate_series(0, 19) AS n";
    let fixture = SearchFixture::new("outgoing", schema, "(v)").await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let (outrigger, old_index) = (
        fixture.start_follower_via(search_proxy.get_port()).await,
        fixture.get_physical_index().await,
    );
    search_proxy.update_rules(|rules| rules.fails_index_creation = true);
    for change in [
        "ALTER TABLE t DETACH PARTITION low",
        "DELETE FROM t WHERE id = 10; UPDATE t SET v = 'moved' WHERE id = 11",
        "TRUNCATE t; INSERT INTO t VALUES (12, 'reinserted')",
    ] {
        fixture.run(change).await;
        fixture.wait_until_matches(ALL_ROWS).await;
        assert_eq!(fixture.get_physical_index().await, old_index, "{change}");
    }
    search_proxy.update_rules(|rules| rules.fails_index_creation = false);
    assert_eq!(outrigger.wait_until_ready().await.get_build_count(fixture.name), 2);
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn outgoing_index_gets_deletes_while_its_table_is_reloaded() {
    let fixture =
        SearchFixture::new("reloaded", &format_table_with_rows(20_000), "(v) WHERE id <= 3").await;
    let (mut outrigger, old_index) =
        (fixture.start_follower().await, fixture.get_physical_index().await);
    outrigger.terminate().await;
    fixture.postgres.wait_until_true("SELECT NOT active FROM pg_replication_slots").await;
    fixture.run("SELECT pg_drop_replication_slot('outrigger_main')").await;
    outrigger.set_option("load_rate", "1kB").start();
    let is_loading =
        |status: &Status| status.get_index(fixture.name)["progress"].as_f64() > Some(0.0);
    outrigger.wait_for_status("the load", is_loading).await;
    fixture.run("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'moved' WHERE id = 2").await;
    fixture.wait_until_matches("SELECT id, v FROM t WHERE id <= 3").await;
    assert_eq!(fixture.get_physical_index().await, old_index);

    // The new row key's ids address none of the old documents.
    fixture.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v)").await;
    fixture.wait_until_closed().await;
}

#[tokio::test]
async fn blocked_index_is_closed_and_keeps_its_aliases() {
    let fixture = SearchFixture::new("secret", &format_table_with_rows(3), "(v)").await;
    let (outrigger, old_index) =
        (fixture.start_follower().await, fixture.get_physical_index().await);
    fixture
        .cluster
        .send_request("PUT", &format!("{old_index}/_alias/secret_by_hand"), Value::Null)
        .await;
    fixture.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY").await;
    fixture.wait_until_blocked(&outrigger, "row-level security").await;
    fixture.wait_until_closed().await;

    fixture.run("DELETE FROM t WHERE id = 1; ALTER TABLE t DISABLE ROW LEVEL SECURITY").await;
    wait_until_equal(&fixture.postgres, fixture.cluster, "secret_by_hand", ALL_ROWS).await;
    assert!(fixture.cluster.try_send_request("GET", &old_index, Value::Null).await.is_err());
}

#[tokio::test]
async fn transaction_whose_last_change_fills_a_step_is_delivered() {
    let fixture = SearchFixture::new("last_step", &format_table_with_rows(1), "(v)").await;
    let mut outrigger = fixture.create_follower_via(fixture.cluster.get_port());
    outrigger.set_option("memory", "32MB").start_and_wait_until_ready().await;
    fixture.run("INSERT INTO t VALUES (2, 'small'), (3, repeat('x ', 1000000))").await;
    fixture.wait_until_delivered(&outrigger).await;
    assert!(fixture.get_document("2").await.is_some() && fixture.get_document("3").await.is_some());
}
