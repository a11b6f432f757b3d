//! A cluster, or one of its nodes, that is unreachable.

use std::time::Duration;

use super::*;

async fn assert_recovers_from_outage(name: &'static str, outage_duration: Duration) {
    let fixture = SearchFixture::new(name, &format_table_with_rows(100), "(v)").await;
    let proxy = Proxy::start(fixture.cluster.get_port()).await;
    let (mut outrigger, first_index) =
        (fixture.start_follower_via(proxy.get_port()).await, fixture.get_physical_index().await);
    proxy.refuse_connections();
    run_with_concurrent_writes(&fixture.postgres, tokio::time::sleep(outage_duration)).await;
    let current_lsn = fixture.postgres.query_value("SELECT pg_current_wal_lsn()").await;
    fixture
        .postgres
        .wait_until_true(&format!(
            "SELECT confirmed_flush_lsn >= '{current_lsn}' FROM pg_replication_slots"
        ))
        .await;
    let status = outrigger
        .wait_for_status("the outage to show", |status| {
            status.get_index(name)["state"] == "blocked"
        })
        .await;
    assert!(
        status.get_index(name)["reason"].as_str().unwrap().contains("cannot reach"),
        "{status}"
    );
    assert!(status.get_index(name)["delivery"]["queue_depth"].as_u64() > Some(0), "{status}");
    let verify_output = outrigger.run_cli(&["verify", "--json"]).await;
    let verify_results = &verify_output.parse_json()["findings"];
    assert!(
        verify_output.code == Some(1) && verify_results[0]["checked"].as_u64() > Some(0),
        "{verify_output:?}"
    );
    assert!(verify_results[1]["failure"].to_string().contains("not compared"), "{verify_output:?}");

    outrigger.kill().await;
    outrigger.start();
    proxy.resume_traffic();
    fixture.wait_until_matches(ALL_ROWS).await;
    fixture.wait_until_delivered(&outrigger).await;
    assert_eq!(fixture.get_physical_index().await, first_index);
}

#[tokio::test]
async fn queue_entries_survive_an_outage_and_a_kill_and_retain_no_wal() {
    assert_recovers_from_outage("outage", Duration::from_secs(1)).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn delivery_recovers_from_a_60_second_outage_under_writes() {
    assert_recovers_from_outage("long_outage", Duration::from_secs(60)).await;
}

#[tokio::test]
async fn queue_over_max_queue_is_replaced_by_a_reindex() {
    let fixture = SearchFixture::new("capped", &format_table_with_rows(2000), "(v)").await;
    let proxy = Proxy::start(fixture.cluster.get_port()).await;
    let mut outrigger = fixture.create_follower_via(proxy.get_port());
    outrigger.set_option("max_queue", "20kB").start_and_wait_until_ready().await;
    proxy.refuse_connections();
    fixture.run("UPDATE t SET v = 'changed'; DELETE FROM t WHERE id % 2 = 0").await;
    outrigger.wait_for_log("outgrown max_queue").await;
    fixture
        .wait_for_delivery_status(&outrigger, "an empty queue", |delivery| {
            delivery["queue_bytes"] == 0
        })
        .await;
    proxy.resume_traffic();
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(outrigger.wait_until_ready().await.get_build_count("capped"), 2);
}

#[tokio::test]
#[ignore = "slow"]
async fn delivery_survives_a_node_failure_in_a_two_node_cluster() {
    let ([first_node, mut second_node], postgres) =
        (OpenSearch::start_two_nodes().await, Postgres::start().await);
    postgres.run(&format_table_with_rows(20_000)).await;
    let indexes = "CREATE INDEX spread ON t USING opensearch (v) WITH (shards = 4, replicas = 1)";
    let mut outrigger = Outrigger::new(BINARY, &postgres.get_url(), indexes);
    outrigger
        .set_option("opensearch", format!("{},{}", second_node.get_url(), first_node.get_url()))
        .start_and_wait_until_ready()
        .await;
    first_node
        .send_request("GET", "_cluster/health?wait_for_status=green&timeout=80s", Value::Null)
        .await;
    let wait_for_sent_count = async |count: u64| {
        let has_sent_count = |status: &Status| {
            status.get_index("spread")["delivery"]["sent"].as_u64() >= Some(count)
        };
        outrigger.wait_for_status("documents to be sent", has_sent_count).await;
    };
    run_with_concurrent_writes(&postgres, async {
        postgres.run("UPDATE t SET v = 'before' WHERE id > 200").await;
        wait_for_sent_count(20_100).await;
        second_node.kill();
        postgres.run("DELETE FROM t WHERE id > 200 AND id % 3 = 0").await;
        wait_for_sent_count(40_000).await;
    })
    .await;
    wait_until_equal(&postgres, &first_node, "spread", ALL_ROWS).await;
    outrigger.run_cli(&["verify"]).await.expect_success();
    assert_eq!(outrigger.wait_until_ready().await.get_build_count("spread"), 1);
}
