//! One transaction that is several times as large as `memory`.

use std::time::Duration;

use super::*;

const ROW_BYTES: usize = 4000;
const COUNT_LOOKUP: &str = "SELECT count(*) FROM t WHERE v = 'huge'";

on_15_and_18!(
    transaction_of_200_mb_becomes_visible_atomically,
    transaction_resent_with_different_changes_loses_no_change,
    transaction_resent_with_fewer_changes_leaves_no_stale_rows,
);

async fn transaction_of_200_mb_becomes_visible_atomically(version: Version) {
    assert_atomic_after_kill(version, 200_000_000, 64).await;
}

#[tokio::test]
#[ignore = "slow"]
async fn transaction_of_2_gb_becomes_visible_atomically() {
    assert_atomic_after_kill(Version::default(), 2_000_000_000, 256).await;
}

async fn assert_atomic_after_kill(version: Version, transaction_bytes: usize, memory_mb: u32) {
    let postgres = Postgres::builder().with_version(version).with_setting("max_wal_size", "8GB");
    let mut fixture = prepare_fixture(postgres).await;
    fixture.run("ALTER TABLE t ADD body text, ALTER body SET STORAGE PLAIN").await;
    fixture.outrigger.set_option("all_columns", "t").set_option("memory", format!("{memory_mb}MB"));
    let proxy = start_behind_proxy(&mut fixture).await;
    // The program itself is not part of `memory`.
    let max_resident_bytes =
        read_peak_resident_bytes(fixture.outrigger.get_pid()) + f64::from(memory_mb << 20);
    let assert_bounded = |outrigger: &Outrigger| {
        let peak_bytes = read_peak_resident_bytes(outrigger.get_pid());
        println!(
            "{:.0} MB of peak RSS, of {:.0} MB allowed",
            peak_bytes / 1e6,
            max_resident_bytes / 1e6
        );
        assert!(peak_bytes < max_resident_bytes);
    };

    let row_count = transaction_bytes / ROW_BYTES;
    proxy.stall_after_bytes(transaction_bytes / 2);
    fixture
        .run(&format!(
            "INSERT INTO t SELECT -g, 'huge', repeat(md5(g::text), {ROW_BYTES} / 32)
         FROM generate_series(1, {row_count}) g"
        ))
        .await;
    proxy.wait_until_stalled().await;
    let client = fixture.outrigger.connect_client().await;
    client.run(DISABLE_MAX_STALENESS).await;
    assert_eq!(client.query_value(COUNT_LOOKUP).await, "0");
    assert_bounded(&fixture.outrigger);
    let applied_change_count = kill_inside_a_transaction(&mut fixture, &proxy).await;
    assert!((1..row_count as u64).contains(&applied_change_count), "{applied_change_count}");

    fixture.outrigger.start();
    let client = fixture.outrigger.connect_client().await;
    client.run(DISABLE_MAX_STALENESS).await;
    let first_result =
        wait_until_ok_with_timeout(Duration::from_secs(300), COUNT_LOOKUP, async || {
            client.try_query_rows(COUNT_LOOKUP).await.map_err(|error| format!("{error:?}"))
        });
    assert_eq!(first_result.await, create_rows(&[&[&row_count.to_string()]]));
    assert_bounded(&fixture.outrigger);
    fixture.assert_matches("SELECT id, body FROM t WHERE id IN (-1, -777, -40000)").await;
    fixture.assert_follows(1).await;
}

#[tokio::test]
async fn deleting_many_wide_rows_stays_within_the_memory_limit() {
    let mut fixture = prepare_fixture(Postgres::builder()).await;
    fixture.run("ALTER TABLE t ADD body text").await;
    fixture
        .outrigger
        .set_option("all_columns", "t")
        .set_option("memory", "64MB")
        .start_and_wait_until_ready()
        .await;
    // Old rows are read by several threads, 1,024 at a time. Each group begins with wide rows.
    fixture
        .run(
            "DELETE FROM t;
         INSERT INTO t SELECT g, 'huge', repeat('x', CASE WHEN g % 1024 < 32 THEN 500000 END)
         FROM generate_series(0, 8191) g",
        )
        .await;
    fixture.assert_matches(COUNT_LOOKUP).await;
    fixture.outrigger.restart().await;
    let max_resident_bytes =
        read_peak_resident_bytes(fixture.outrigger.get_pid()) + f64::from(64 << 20);
    fixture.run("DELETE FROM t").await;
    fixture.assert_matches(COUNT_LOOKUP).await;
    let peak_bytes = read_peak_resident_bytes(fixture.outrigger.get_pid());
    assert!(
        peak_bytes < max_resident_bytes,
        "{peak_bytes} bytes resident, of {max_resident_bytes} allowed"
    );
}

async fn transaction_resent_with_different_changes_loses_no_change(version: Version) {
    kill_in_transaction_that_predates_publication(version, 10).await;
}

async fn transaction_resent_with_fewer_changes_leaves_no_stale_rows(version: Version) {
    kill_in_transaction_that_predates_publication(version, 8000).await;
}

/// A walsender that has decoded a write to `other` after its publication also sends the earlier
/// writes of an open transaction. The next walsender does not.
async fn kill_in_transaction_that_predates_publication(version: Version, other_row_count: u32) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    fixture.run("ALTER TABLE t ADD body text, ALTER body SET STORAGE PLAIN").await;
    fixture.run("CREATE TABLE other (LIKE t INCLUDING ALL)").await;
    fixture.outrigger.set_option("all_columns", "t").set_option("memory", "64MB");
    let proxy = start_behind_proxy(&mut fixture).await;
    let writer = fixture.postgres.connect_client().await;
    writer.run(&format!(
        "BEGIN;
         INSERT INTO other SELECT g, '', repeat('x', {ROW_BYTES}) FROM generate_series(1, {other_row_count}) g;
         INSERT INTO t SELECT -g, 'huge', repeat('x', {ROW_BYTES}) FROM generate_series(1, 8000) g"
    ))
    .await;
    fixture
        .outrigger
        .reload_indexes(&format!("{INDEX} CREATE INDEX ON other (v) INCLUDE (body);"))
        .await
        .expect_success();
    wait_for_reason(&fixture.outrigger, "waits for transaction").await;
    fixture.run("INSERT INTO other VALUES (0)").await;

    // The changes to `other` are counted but not applied, so steps begin with those to `t`.
    proxy.stall_after_bytes((other_row_count as usize + 7000) * ROW_BYTES);
    writer.run("COMMIT").await;
    proxy.wait_until_stalled().await;
    kill_inside_a_transaction(&mut fixture, &proxy).await;
    fixture.outrigger.start();
    fixture.assert_matches(COUNT_LOOKUP).await;
    fixture.assert_matches("SELECT count(*) FROM other").await;
}

/// Returns how many changes of the transaction are applied. The next start does not use the proxy.
async fn kill_inside_a_transaction(fixture: &mut FollowerFixture, proxy: &Proxy) -> u64 {
    fixture.outrigger.kill().await;
    proxy.close_connections();
    fixture.outrigger.set_option("source", fixture.postgres.get_url());
    let stored_state =
        outrigger_store::inspect_store(&fixture.outrigger.get_data_dir().join("store")).unwrap();
    stored_state
        .unwrap()
        .checkpoint
        .unwrap()
        .partial_transaction
        .expect("the checkpoint has a partial transaction")
        .change_count
}
