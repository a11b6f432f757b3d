//! Faults of one document, one request or one index, which delivery detects and corrects by itself.

use axum::http::StatusCode;

use super::opensearch_proxy::{FailurePoint, OpenSearchProxy};
use super::*;

#[tokio::test]
async fn document_that_makes_its_request_fail_is_quarantined() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v json); INSERT INTO t VALUES (1, '1')";
    let fixture = SearchFixture::new("poisoned", schema, "(v)").await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let outrigger = fixture.start_follower_via(search_proxy.get_port()).await;
    search_proxy
        .update_rules(|rules| rules.refused_text = Some(("huge", StatusCode::TOO_MANY_REQUESTS)));
    // The cluster's reason for rejecting row 2 quotes half of a surrogate pair.
    fixture
        .run(r#"UPDATE t SET v = '"huge"'; INSERT INTO t VALUES (2, '{"\ud83d": 1, "\ud83d": 2}'), (3, '3')"#)
        .await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["quarantined"], 2);
    fixture.wait_until_matches("SELECT id, v FROM t WHERE id = 3").await;
}

#[tokio::test]
async fn documents_rejected_for_a_missing_pipeline_are_retried_and_verified_by_id() {
    let pipeline = json!({"processors": [{"set": {"field": "kind", "value": "t"}}]});
    let definition = r#"(v) WITH (settings = '{"default_pipeline": "piped"}')"#;
    let fixture = SearchFixture::new("piped", &format_table_with_rows(3), definition).await;
    let (cluster, path) = (fixture.cluster, "_ingest/pipeline/piped");
    cluster.send_request("PUT", path, pipeline.clone()).await;
    let outrigger = fixture.start_follower().await;
    let output = outrigger.run_cli(&["verify"]).await.expect_success();
    assert!(output.contains("index.default_pipeline"), "{output}");

    cluster.send_request("DELETE", path, Value::Null).await;
    fixture.run("UPDATE t SET v = 'new'").await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["quarantined"], 3);
    cluster.send_request("PUT", path, pipeline).await;
    fixture
        .wait_for_delivery_status(&outrigger, "the retry", |delivery| delivery["quarantined"] == 0)
        .await;
    assert_eq!(fixture.get_document("3").await.unwrap()["_source"]["v"], "new");
}

#[tokio::test]
async fn request_with_no_response_is_fenced() {
    let definition = r#"(v) WITH (settings = '{"gc_deletes": "0s"}')"#;
    let fixture = SearchFixture::new("fenced", &format_table_with_rows(1), definition).await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let outrigger = fixture.start_follower_via(search_proxy.get_port()).await;
    search_proxy
        .update_rules(|rules| rules.refused_text = Some(("late", StatusCode::GATEWAY_TIMEOUT)));
    fixture.run("INSERT INTO t VALUES (2, 'late')").await;
    let late_request = wait_until_ok("the request", async || {
        search_proxy.take_refused_request().ok_or_else(|| "no request".to_owned())
    })
    .await;
    search_proxy.update_rules(|rules| rules.refused_text = None);
    fixture.run("DELETE FROM t WHERE id = 2").await;
    fixture.wait_until_delivered(&outrigger).await;
    let old_alias = late_request.0.path().split('/').nth(1).unwrap().to_owned();
    let response = search_proxy.forward_bulk_request(late_request).await;
    assert!(response.contains("invalid_index_name"), "{response}");
    assert_eq!(fixture.get_document("2").await, None);
    assert_eq!(outrigger.wait_until_ready().await.get_build_count(fixture.name), 1);

    // A repeated fence relies on `must_exist` to fail as a whole.
    let index = fixture.get_physical_index().await;
    let actions = json!({"actions": [
        {"remove": {"index": index, "alias": old_alias, "must_exist": true}},
        {"add": {"index": index, "alias": "fenced_again"}},
    ]});
    assert!(fixture.cluster.try_send_request("POST", "_aliases", actions).await.is_err());
}

#[tokio::test]
async fn index_with_another_uuid_is_reindexed() {
    let fixture = SearchFixture::new("recreated", &format_table_with_rows(3), "(v)").await;
    let (mut outrigger, index) =
        (fixture.start_follower().await, fixture.get_physical_index().await);
    outrigger.terminate().await;
    // As a restore does, this keeps the name, the aliases and `_meta`, but not the documents.
    let description = &fixture.cluster.send_request("GET", &index, Value::Null).await[&index];
    let copy = json!({"aliases": description["aliases"], "mappings": description["mappings"]});
    fixture.cluster.send_request("DELETE", &index, Value::Null).await;
    fixture.cluster.send_request("PUT", &index, copy).await;
    outrigger.start();
    outrigger.wait_for_log("restored from a snapshot").await;
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn status_names_an_unassigned_shard() {
    let definition = r#"(v) WITH (settings = '{"routing.allocation.require._name": "absent"}')"#;
    let fixture = SearchFixture::new("unassigned", &format_table_with_rows(3), definition).await;
    let mut outrigger = fixture.create_follower_via(fixture.cluster.get_port());
    outrigger.start();
    let status = fixture.wait_until_blocked(&outrigger, "unassigned or has failed").await;
    assert!(status["remedy"].to_string().contains("allocation/explain"), "{status}");
    let settings = json!({"index.routing.allocation.require._name": null});
    fixture.cluster.send_request("PUT", "outrigger-unassigned-*/_settings", settings).await;
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn outgoing_index_of_another_definition_loses_outdated_documents() {
    let schema = format!("{}; ALTER TABLE t ADD extra int", format_table_with_rows(2));
    let fixture = SearchFixture::new("redefined", &schema, "(v, extra) WITH (delay = '1h')").await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let outrigger = fixture.start_follower_via(search_proxy.get_port()).await;
    fixture.run("UPDATE t SET v = 'moved' WHERE id = 1").await;
    fixture
        .wait_for_delivery_status(&outrigger, "the entry", |delivery| delivery["queue_depth"] == 1)
        .await;
    search_proxy.update_rules(|rules| rules.fails_index_creation = true);
    outrigger
        .reload_indexes("CREATE INDEX redefined ON t USING opensearch (v);")
        .await
        .expect_success();
    let get_source = async |id| fixture.get_document(id).await.unwrap()["_source"].clone();
    wait_until("the correction", async || get_source("1").await["v"] == "moved").await;
    assert_eq!(get_source("2").await, json!({"id": 2, "v": "row 2", "extra": null}));
}

#[tokio::test]
async fn deletes_are_delivered_while_a_new_partition_loads() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
        INSERT INTO t VALUES (1, 'a'), (2, 'b');
        CREATE TABLE high (id int PRIMARY KEY, v text);
        INSERT INTO high SELECT n, 'row' FROM generate_series(10, 50000) AS n";
    let fixture = SearchFixture::new("attaching", schema, "(v) WHERE id < 10").await;
    let mut outrigger = fixture.start_follower().await;
    outrigger.terminate().await;
    outrigger.set_option("load_rate", "1kB").start_and_wait_until_ready().await;
    fixture.run("ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (60000)").await;
    outrigger
        .wait_for_status("the load", |status| status.get_index(fixture.name)["state"] == "building")
        .await;
    fixture.run("DELETE FROM t WHERE id = 1; UPDATE t SET v = 'moved' WHERE id = 2").await;
    fixture.wait_until_matches("SELECT id, v FROM t WHERE id < 10").await;
    assert_eq!(outrigger.get_status().await.get_index(fixture.name)["state"], "building");
}

#[tokio::test]
async fn failed_alias_swap_is_retried_without_a_reindex() {
    let fixture = SearchFixture::new("swapped", &format_table_with_rows(50), "(v)").await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    search_proxy
        .update_rules(|rules| rules.alias_swap_failure = Some(FailurePoint::BeforeForwarding));
    let mut outrigger = fixture.create_follower_via(search_proxy.get_port());
    outrigger.start();
    outrigger.wait_for_log("no manager").await;
    assert_eq!(fixture.cluster.list_indexes("swapped").await, [""; 0]);

    // The swap now succeeds with an error response, so only the next listing reveals it.
    search_proxy
        .update_rules(|rules| rules.alias_swap_failure = Some(FailurePoint::AfterForwarding));
    assert_eq!(outrigger.wait_until_ready().await.get_build_count("swapped"), 1);
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(search_proxy.count_in_requests(r#""_id":"#), 50);
    assert_eq!(fixture.list_physical_indexes().await, [fixture.get_physical_index().await]);
}

#[tokio::test]
async fn deleted_index_is_reindexed_and_never_auto_created() {
    let fixture = SearchFixture::new("deleted", &format_table_with_rows(500), "(v)").await;
    let _outrigger = fixture.start_follower().await;
    // A delete, an insert, and no write at all.
    for change in ["DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (1, 'back')", "SELECT"] {
        fixture
            .cluster
            .send_request("DELETE", &fixture.get_physical_index().await, Value::Null)
            .await;
        fixture.run(change).await;
        fixture.wait_until_matches(ALL_ROWS).await;
        assert_eq!(fixture.list_physical_indexes().await, [fixture.get_physical_index().await]);
    }
}
