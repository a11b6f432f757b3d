//! Delivery with no faults.

use std::time::{Duration, Instant};

use super::opensearch_proxy::OpenSearchProxy;
use super::*;

#[tokio::test]
async fn index_follows_its_table_and_is_reindexed_only_after_truncate() {
    let schema = format!("{}; ALTER TABLE t ADD other int", format_table_with_rows(3000));
    let fixture = SearchFixture::new("follows", &schema, "(v) WHERE v <> 'hidden'").await;
    let (outrigger, indexed_rows_query) =
        (fixture.start_follower().await, "SELECT id, v FROM t WHERE v <> 'hidden'");
    assert_eq!(fixture.cluster.list_documents(fixture.name).await.unwrap().len(), 3000);
    let first_index = fixture.get_physical_index().await;
    fixture.run(
        "INSERT INTO t VALUES (0, 'Quick \"brown\"\nfox'); UPDATE t SET v = 'hidden' WHERE id = 1;
         UPDATE t SET id = -2 WHERE id = 2; DELETE FROM t WHERE id = 3",
    )
    .await;
    fixture.wait_until_matches(indexed_rows_query).await;
    let response =
        fixture.cluster.send_request("GET", "follows/_search?q=v:quick", Value::Null).await;
    assert_eq!(response["hits"]["hits"][0]["_id"], "0");
    let error =
        outrigger.connect_client().await.expect_error("SELECT id FROM t WHERE v = 'row 9'").await;
    assert_eq!(error.code().code(), "0A000");

    // Neither a column that no document has, nor storing it for another index, sends anything.
    let sent_count = fixture.wait_until_delivered(&outrigger).await["sent"].clone();
    fixture.run("UPDATE t SET other = id").await;
    outrigger
        .reload_indexes(&format!("{} CREATE INDEX t_other ON t (other);", fixture.indexes))
        .await
        .expect_success();
    outrigger.wait_until_ready().await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["sent"], sent_count);
    fixture.run("UPDATE t SET v = 'shown' WHERE id = 1").await;
    fixture.wait_until_matches(indexed_rows_query).await;
    assert_eq!(fixture.get_physical_index().await, first_index);

    fixture
        .cluster
        .send_request("PUT", &format!("{first_index}/_alias/follows_by_hand"), Value::Null)
        .await;
    fixture.run("INSERT INTO t VALUES (-5, 'a'); TRUNCATE t; INSERT INTO t VALUES (7, 'b')").await;
    fixture.wait_until_matches(indexed_rows_query).await;
    assert_eq!(outrigger.wait_until_ready().await.get_build_count("follows"), 2);
    assert_eq!(
        fixture.list_physical_indexes().await,
        fixture.cluster.list_indexes("follows_by_hand").await
    );
    let metrics =
        create_http_client().get(outrigger.get_http_url("/metrics")).send().await.unwrap();
    assert!(metrics.text().await.unwrap().contains("outrigger_queue_entries{index=\"follows\"}"));
}

#[tokio::test]
async fn types_get_default_mappings_and_custom_mappings_override_them() {
    let schema = "CREATE TABLE t (id bigint PRIMARY KEY, title text, price numeric, at timestamptz,
                  tags int[], data json, ratio float8, code uuid)";
    let definition = r#"(title, price, at, tags, data, ratio, code) WITH (shards = 2, replicas = 0,
        mappings = '{"properties": {"title": {"type": "text", "analyzer": "stems"}}}',
        settings = '{"analysis": {"analyzer": {"stems": {"type": "english"}}}}')"#;
    let fixture = SearchFixture::new("typed", schema, definition).await;
    fixture
        .run(
            "INSERT INTO t VALUES (9007199254740993, 'running shoes', 19.90, '2026-03-01 12:00+02',
         '{1,NULL,3}', E'{\"a\":\n[1, \"x\"]}', 0.5, gen_random_uuid())",
        )
        .await;
    let outrigger = fixture.start_follower().await;
    fixture
        .run("INSERT INTO t VALUES (2, 'odd', 'NaN', 'infinity', '{}', '7', 'Infinity', NULL)")
        .await;
    assert_eq!(fixture.wait_until_delivered(&outrigger).await["quarantined"], 0);
    assert_eq!(fixture.cluster.list_documents(fixture.name).await.unwrap().len(), 2);
    let query = json!({"query": {"bool": {"filter": [
        {"match": {"title": "run"}}, {"term": {"id": "9007199254740993"}}, {"term": {"tags": 3}},
        {"range": {"price": {"gt": 19, "lt": 20}}}, {"range": {"at": {"lte": "2026-03-01T10:00Z"}}},
    ]}}});
    let response = fixture.cluster.send_request("POST", "typed/_search", query).await;
    assert_eq!(response["_shards"]["total"], 2);
    let source = &response["hits"]["hits"][0]["_source"];
    assert_eq!((&source["price"], &source["data"]), (&json!("19.90"), &json!({"a": [1, "x"]})));
    outrigger.run_cli(&["verify"]).await.expect_success();
}

#[tokio::test]
async fn every_row_key_has_one_document() {
    let schema = r"CREATE TABLE t (a text, b text, n numeric DEFAULT 1, v int, PRIMARY KEY (a, b, n));
        INSERT INTO t (a, b) VALUES ('x,', 'y'), ('x', ',y'), ('x\', ',y'), ('x\,', 'y'), ('', ''),
        (repeat('é', 300), '1'), (repeat('é', 300), '2')";
    let fixture = SearchFixture::new("keys", schema, "(v)").await;
    let (_outrigger, all_rows_query) =
        (fixture.start_follower().await, "SELECT a, b, n::text, v FROM t");
    fixture.wait_until_matches(all_rows_query).await;
    fixture.run("UPDATE t SET v = 1, n = 1.00").await;
    fixture.wait_until_matches(all_rows_query).await;
    fixture.run("DELETE FROM t WHERE b IN ('1', 'y')").await;
    fixture.wait_until_matches(all_rows_query).await;
}

#[tokio::test]
async fn single_column_key_is_the_document_id_unless_it_needs_hashing() {
    let schema = r#"CREATE TABLE t (id text PRIMARY KEY, v int);
        INSERT INTO t VALUES ('a,b'), (E'"\n\\'), (''), ('sha256:' || encode(sha256(''), 'hex')),
        (repeat('x', 512)), (repeat('x', 513))"#;
    let fixture = SearchFixture::new("single", schema, "(v)").await;
    let outrigger = fixture.start_follower().await;
    fixture.wait_until_matches(ALL_ROWS).await;
    let documents = fixture.cluster.list_documents(fixture.name).await.unwrap();
    assert_eq!(documents.iter().filter(|hit| hit["_id"] == hit["_source"]["id"]).count(), 3);
    outrigger.run_cli(&["verify"]).await.expect_success();
    fixture.run("DELETE FROM t").await;
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn attached_partition_is_added_and_detached_partition_causes_a_reindex() {
    let schema = "CREATE TABLE t (id int NOT NULL, v text) PARTITION BY LIST (v);
        CREATE TABLE a PARTITION OF t (PRIMARY KEY (id)) FOR VALUES IN ('a');
        CREATE TABLE b (id int PRIMARY KEY, v text);
        INSERT INTO a VALUES (1, 'a'), (2, 'a'); INSERT INTO b VALUES (1, 'b'), (3, 'b')";
    let fixture = SearchFixture::new("parts", schema, "(v)").await;
    let (_outrigger, first_index) =
        (fixture.start_follower().await, fixture.get_physical_index().await);
    fixture.run("ALTER TABLE t ATTACH PARTITION b FOR VALUES IN ('b')").await;
    fixture.wait_until_matches(ALL_ROWS).await;
    fixture.run("UPDATE t SET v = 'b' WHERE id = 2").await;
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(fixture.get_physical_index().await, first_index);
    for change in
        ["ALTER TABLE t DETACH PARTITION a", "ALTER TABLE t ALTER id TYPE int USING id * 9"]
    {
        fixture.run(change).await;
        fixture.wait_until_matches(ALL_ROWS).await;
    }
}

#[tokio::test]
async fn delay_defers_entries_and_coalesces_updates_of_a_row() {
    let fixture =
        SearchFixture::new("delayed", &format_table_with_rows(3000), "(v) WITH (delay = '2s')")
            .await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let proxy = Proxy::start(search_proxy.get_port()).await;
    let mut outrigger = fixture.start_follower_via(proxy.get_port()).await;
    // However slowly the updates run, all are queued before the first can be sent.
    proxy.refuse_connections();
    // Batches that overlap in part, and take several requests.
    for (value, condition) in [("x1", "id <= 2000"), ("x2", "id > 1000"), ("x3", "id % 2 = 0")] {
        fixture.run(&format!("UPDATE t SET v = '{value}' WHERE {condition}")).await;
        outrigger.assert_matches_source(&fixture.postgres, "SELECT id FROM t WHERE id = 1").await;
    }
    outrigger.terminate().await;
    proxy.resume_traffic();
    outrigger.start();
    fixture.wait_until_delivered(&outrigger).await;
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(search_proxy.count_in_requests(r#""v":"x"#), 3000);

    let start_time = Instant::now();
    fixture.run("UPDATE t SET v = 'held' WHERE id = 1").await;
    wait_until("the held update", async || search_proxy.count_in_requests("held") > 0).await;
    assert!(start_time.elapsed() >= Duration::from_secs(2));
}

#[tokio::test]
async fn document_never_regresses_during_1000_updates() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 0)";
    let fixture = SearchFixture::new("forwards", schema, "(v)").await;
    let (mut outrigger, client) =
        (fixture.start_follower().await, fixture.postgres.connect_client().await);
    let write_rows = async {
        for round in 0..1000 {
            client.run("UPDATE t SET v = v + 1; SELECT pg_sleep(0.002)").await;
            if round % 300 == 299 {
                outrigger.kill().await;
                outrigger.start_and_wait_until_ready().await;
            }
        }
    };
    let mut previous_value = 0;
    let poll_document = wait_until("the last update", async || {
        let current_value =
            fixture.get_document("1").await.unwrap()["_source"]["v"].as_u64().unwrap();
        assert!(
            current_value >= std::mem::replace(&mut previous_value, current_value),
            "it went back to {current_value}"
        );
        current_value == 1000
    });
    tokio::join!(write_rows, poll_document);
    assert_eq!(outrigger.wait_until_ready().await.get_build_count("forwards"), 1);
}

#[tokio::test]
async fn intermediate_state_of_a_large_transaction_is_not_delivered() {
    let fixture =
        SearchFixture::new("large", &format_table_with_rows(1), "(v) WHERE id < 50").await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let mut outrigger = fixture.create_follower_via(search_proxy.get_port());
    outrigger.set_option("memory", "32MB").start_and_wait_until_ready().await;
    fixture
        .run(
            "UPDATE t SET v = 'midway'; INSERT INTO t VALUES (2, 'kept');
         INSERT INTO t SELECT n, repeat('x', 1500) FROM generate_series(100, 3100) AS n;
         UPDATE t SET v = 'final' WHERE id = 1; UPDATE t SET v = v WHERE id = 2",
        )
        .await;
    fixture.wait_until_matches("SELECT id, v FROM t WHERE id < 50").await;
    assert!(outrigger.get_status().await["counters"]["batches"].as_u64() > Some(3));
    assert_eq!(search_proxy.count_in_requests("midway"), 0);
}

#[tokio::test]
async fn verify_detects_modified_documents_and_teardown_removes_the_index() {
    let fixture =
        SearchFixture::new("verified", &format_table_with_rows(300), "(v) WITH (delay = '1s')")
            .await;
    let mut outrigger = fixture.start_follower().await;
    run_with_concurrent_writes(&fixture.postgres, async {
        _ = outrigger.run_cli(&["verify"]).await.expect_success()
    })
    .await;
    fixture.cluster.send_request("DELETE", "verified/_doc/250", Value::Null).await;
    fixture
        .cluster
        .send_request("PUT", "verified/_doc/251", json!({"id": 251, "v": "wrong"}))
        .await;
    fixture.cluster.send_request("PUT", "verified/_doc/stray", json!({"id": 999})).await;
    let output = outrigger.run_cli(&["verify", "verified", "--repair", "--json"]).await;
    let verify_result = &output.parse_json()["findings"][1];
    let examples =
        ["missing", "different", "extra"].map(|kind| verify_result[kind]["examples"].clone());
    assert_eq!(examples, ["_id = 250", "_id = 251", "_id = stray"].map(|id| json!([id])));
    assert_eq!(output.code, Some(1));
    fixture.wait_until_matches(ALL_ROWS).await;
    outrigger.run_cli(&["verify"]).await.expect_success();

    outrigger.terminate().await;
    outrigger.run_cli(&["teardown", "--yes"]).await.expect_success();
    assert_eq!(fixture.list_physical_indexes().await, [""; 0]);
}

#[tokio::test]
async fn reserved_field_name_is_omitted_as_row_key_and_refused_as_index_column() {
    let schema = "CREATE TABLE t (_id int PRIMARY KEY, v text, _routing text);
                  INSERT INTO t VALUES (1, 'loaded')";
    let fixture = SearchFixture::new("reserved", schema, "(v)").await;
    let outrigger = fixture.start_follower().await;
    fixture.run("INSERT INTO t VALUES (2, 'streamed')").await;
    fixture.wait_until_matches("SELECT v FROM t").await;
    assert_eq!(fixture.get_document("2").await.unwrap()["_source"], json!({"v": "streamed"}));
    outrigger.run_cli(&["verify"]).await.expect_success();

    let reserved_column_index = "CREATE INDEX listed ON t USING opensearch (v, _routing)";
    let mut invalid_follower =
        Outrigger::new(BINARY, &fixture.postgres.get_url(), reserved_column_index);
    let check_output = invalid_follower
        .set_option("opensearch", fixture.cluster.get_url())
        .run_cli(&["check", "--json"])
        .await;
    assert!(
        check_output.code != Some(0) && check_output.stdout.contains("name _routing"),
        "{check_output:?}"
    );
}

#[tokio::test]
async fn index_dropped_with_pending_entries_blocks_no_other_index() {
    let mut fixture = SearchFixture::new("kept", &format_table_with_rows(10), "(v)").await;
    let remaining_indexes = fixture.indexes.clone();
    fixture.indexes += "CREATE INDEX dropped ON t USING opensearch (v) WITH (delay = '1h');";
    let outrigger = fixture.start_follower().await;
    fixture.run("UPDATE t SET v = 'pending'").await;
    outrigger
        .wait_for_status("entries", |status| {
            status.get_index("dropped")["delivery"]["queue_depth"] == 10
        })
        .await;
    outrigger.reload_indexes(&remaining_indexes).await.expect_success();
    fixture.run("UPDATE t SET v = 'later'").await;
    fixture.wait_until_matches(ALL_ROWS).await;
    let is_deleted = async || fixture.cluster.list_indexes("outrigger-dropped-*").await.is_empty();
    wait_until("the dropped index to be deleted", is_deleted).await;
    assert!(!outrigger.read_log().contains("cannot be delivered"), "{}", outrigger.read_log());
}
