//! A source that is restored from a disk snapshot, restarted, unreachable or switched over.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::lease_group::wait_for_lease;
use super::opensearch_proxy::OpenSearchProxy;
use super::*;

const ABANDONED_CHANGES: &str =
    "INSERT INTO t VALUES (9, 'abandoned'); UPDATE t SET v = 'abandoned' WHERE id = 1";

async fn take_disk_snapshot(postgres: &mut Postgres) -> PathBuf {
    postgres.stop().await;
    let snapshot_directory = postgres.get_data_dir().with_extension("snapshot");
    let mut command = Command::new("cp");
    command.arg("-a").args([&postgres.get_data_dir(), &snapshot_directory]);
    run_command(command).await.expect_success();
    postgres.start_process().await;
    snapshot_directory
}

/// Also writes WAL past every position of the abandoned history.
async fn restore_disk_snapshot(postgres: &mut Postgres, snapshot_directory: PathBuf) {
    let abandoned_position = postgres.get_flush_lsn().await;
    postgres.crash().await;
    fs::remove_dir_all(postgres.get_data_dir()).unwrap();
    fs::rename(snapshot_directory, postgres.get_data_dir()).unwrap();
    postgres.start_process().await;
    postgres.run("CREATE TABLE filler AS SELECT generate_series(1, 50000)").await;
    assert!(postgres.get_flush_lsn().await > abandoned_position);
}

#[tokio::test]
async fn takeover_after_a_restore_removes_abandoned_changes() {
    let mut fixture = SearchFixture::new("restored", &format_table_with_rows(3), "(v)").await;
    let (mut holder, mut standby) =
        fixture.start_holder_and_standby(fixture.cluster.get_port()).await;
    let old_index = fixture.get_physical_index().await;
    standby.terminate().await;
    let snapshot_directory = take_disk_snapshot(&mut fixture.postgres).await;
    fixture.run(ABANDONED_CHANGES).await;
    fixture.wait_until_matches(ALL_ROWS).await;
    holder.kill().await;
    restore_disk_snapshot(&mut fixture.postgres, snapshot_directory).await;

    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    search_proxy.update_rules(|rules| rules.fails_index_creation = true);
    standby
        .set_option("opensearch", format!("http://127.0.0.1:{}", search_proxy.get_port()))
        .start();
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(fixture.get_physical_index().await, old_index);
    search_proxy.update_rules(|rules| rules.fails_index_creation = false);
    assert_eq!(standby.wait_until_ready().await.get_build_count(fixture.name), 2);
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn index_of_an_abandoned_history_is_closed_before_the_rebuild_begins() {
    let mut fixture = SearchFixture::new("abandoned", &format_table_with_rows(3), "(v)").await;
    let mut outrigger = fixture.start_follower().await;
    let snapshot_directory = take_disk_snapshot(&mut fixture.postgres).await;
    fixture.run(ABANDONED_CHANGES).await;
    fixture.wait_until_matches(ALL_ROWS).await;
    outrigger.terminate().await;
    restore_disk_snapshot(&mut fixture.postgres, snapshot_directory).await;

    // No slot can be created while this transaction is open.
    let blocker = fixture.postgres.connect_client().await;
    blocker.run("BEGIN; SELECT pg_current_xact_id()").await;
    outrigger.start();
    fixture.wait_until_closed().await;
    drop(blocker);
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn restart_of_the_source_and_a_later_takeover_cause_no_reindex() {
    let mut fixture = SearchFixture::new("restarted", &format_table_with_rows(3), "(v)").await;
    let (mut holder, standby) = fixture.start_holder_and_standby(fixture.cluster.get_port()).await;
    let first_index = fixture.get_physical_index().await;
    fixture.postgres.restart().await;
    fixture.run("DELETE FROM t WHERE id = 1").await;
    fixture.wait_until_matches(ALL_ROWS).await;
    holder.terminate().await;
    wait_for_lease(&standby).await;
    fixture.run("DELETE FROM t WHERE id = 2").await;
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(fixture.get_physical_index().await, first_index);
}

#[tokio::test]
async fn reindex_waits_until_stored_rows_are_validated_against_the_source() {
    let fixture = SearchFixture::new("unconfirmed", &format_table_with_rows(3), "(v)").await;
    let source_proxy = Proxy::start(fixture.postgres.get_port()).await;
    let mut outrigger = fixture.create_follower_via(fixture.cluster.get_port());
    outrigger
        .set_option("source", Postgres::format_url(&[source_proxy.get_port()]))
        .start_and_wait_until_ready()
        .await;
    outrigger.terminate().await;
    fixture.cluster.send_request("DELETE", &fixture.get_physical_index().await, Value::Null).await;
    source_proxy.refuse_connections();
    outrigger.start();
    fixture
        .wait_for_delivery_status(&outrigger, "the index to be known", |delivery| {
            delivery["delivered"].is_string()
        })
        .await;
    // No event shows that a reindex has not started, so this waits for a fixed time.
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(fixture.list_physical_indexes().await, [""; 0]);
    source_proxy.resume_traffic();
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn switchover_of_the_source_causes_no_reindex() {
    let mut fixture = SearchFixture::new("switched", &format_table_with_rows(3), "(v)").await;
    let replica = fixture.postgres.start_standby(SlotSync::On).await;
    let mut outrigger = fixture.create_follower_via(fixture.cluster.get_port());
    outrigger.set_option(
        "source",
        Postgres::format_url(&[fixture.postgres.get_port(), replica.get_port()]),
    );
    outrigger.start_and_wait_until_ready().await;
    replica.wait_for_synced_slot(&fixture.postgres, "outrigger_main").await;
    fixture.postgres.switch_over_to(&replica, SlotSync::On).await;
    replica.run("UPDATE t SET v = 'on the new primary'").await;
    wait_until_equal(&replica, fixture.cluster, fixture.name, ALL_ROWS).await;
    let mappings = fixture.cluster.send_request("GET", "switched/_mapping", Value::Null).await;
    let meta = &mappings[fixture.get_physical_index().await]["mappings"]["_meta"]["outrigger"];
    assert_eq!((&meta["builds"], &meta["timeline"]["id"]), (&json!(1), &json!(2)));
}
