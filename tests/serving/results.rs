//! Results that take many blocks: they equal the source's, in bounded memory.

use super::*;

#[tokio::test]
async fn large_results_match_the_source() {
    let fixture =
        start_items_fixture(30_000, &[("processing_timeout", "0"), ("ingress_deadline", "0")])
            .await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    for sql in [
        "SELECT id, label FROM items WHERE shelf IN (1, 4, 9) ORDER BY shelf DESC, id DESC",
        "SELECT id, label FROM items WHERE price < 300 ORDER BY price, id OFFSET 4000",
        "SELECT id FROM items WHERE id > 100 ORDER BY price DESC, id LIMIT 50 OFFSET 20",
        "SELECT id, price FROM items WHERE shelf < 4 ORDER BY shelf, price NULLS FIRST, id DESC",
        "SELECT id FROM items WHERE price > 0 ORDER BY price DESC, shelf, id LIMIT 100",
        "SELECT count(*), count(price), min(price), max(id) FROM items WHERE shelf > 2",
        "SELECT min(price), max(price) FROM items WHERE price > 0 AND shelf = 3",
        "SELECT min(price), max(price) FROM items WHERE price > 5000",
        "SELECT count(*) FROM (SELECT id FROM items WHERE shelf = 1 LIMIT 2000 OFFSET 1500) AS a",
        "SELECT EXISTS (SELECT 1 FROM items WHERE shelf > 0 AND price = -1)",
        "SELECT id FROM items WHERE shelf = 1 LIMIT 0",
        "BEGIN; DECLARE c CURSOR FOR SELECT id FROM items WHERE shelf < 3 ORDER BY shelf, price, id;
         FETCH 2999 FROM c; FETCH 2 FROM c; MOVE 4000 IN c; FETCH ALL FROM c; COMMIT",
    ] {
        assert_same_result(&source, &follower, sql).await;
    }
    let response: Value = build_query_request(&fixture, serde_json::json!({"sql": ALL_ITEMS}))
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    assert_eq!(response["rows"].as_array().unwrap().len(), 30_000);
}

#[tokio::test]
async fn a_large_result_streams_and_a_large_sort_is_refused() {
    let fixture =
        start_items_fixture(50_000, &[("memory", "32MB"), ("processing_timeout", "0")]).await;
    let client = fixture.outrigger.connect_client().await;
    let initial_megabytes = get_peak_megabytes(&fixture);
    let wide_query = format_wide_query(10);
    assert_eq!(client.query_rows(&wide_query).await.len(), 50_000);
    assert!(
        get_peak_megabytes(&fixture) < initial_megabytes + 40,
        "from {initial_megabytes} to {} MB",
        get_peak_megabytes(&fixture)
    );

    let sorted_query = format!("{ALL_ITEMS} ORDER BY price, id");
    let error = client.expect_error(&sorted_query).await;
    assert!(error.code().code() == "54000" && error.hint().unwrap().contains("LIMIT"), "{error}");
    fixture.assert_matches(&format!("{sorted_query} LIMIT 100")).await;
    // The sorts took 2 MB. What remains are the connections and three cached statements.
    wait_until("the sorts' memory to be released", async || {
        get_metric(&fixture, "client_memory_bytes").await < 200_000.0
    })
    .await;
}
