//! A former primary accepts writes again, and is listed before the current one.

use super::*;

/// Returns the follower with its former primary, which is stopped, and the promoted standby.
async fn perform_failover() -> (FollowerFixture, Postgres) {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(Version::V18)).await;
    let standby = fixture.postgres.start_standby(SlotSync::On).await;
    let url = Postgres::format_url(&[fixture.postgres.get_port(), standby.get_port()]);
    fixture.outrigger.set_option("source", url).start_and_wait_until_ready().await;
    standby.wait_for_synced_slot(&fixture.postgres, SLOT).await;
    fixture.outrigger.terminate().await;
    fixture.postgres.set_option("synchronized_standby_slots", "").await;
    fixture.postgres.stop().await;
    standby.promote().await;
    (fixture, standby)
}

#[tokio::test]
async fn the_promoted_server_is_selected_although_the_store_has_never_followed_it() {
    let (mut fixture, primary) = perform_failover().await;
    fixture.postgres.start_process().await;
    primary.run(INSERT).await;
    let proxy = Proxy::start(primary.get_port()).await;
    proxy.stall_traffic();
    let url = Postgres::format_url(&[fixture.postgres.get_port(), proxy.get_port()]);
    fixture.outrigger.set_option("source", url + "?connect_timeout=90").start();
    // The promoted server answers long after the former primary.
    let is_connected_sql =
        "SELECT count(*) > 0 FROM pg_stat_activity WHERE application_name = 'outrigger'";
    fixture.postgres.wait_until_true(is_connected_sql).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    proxy.resume_traffic();
    assert_follows(&fixture.outrigger, &primary, 1).await;
}

#[tokio::test]
async fn the_store_is_kept_while_only_the_former_primary_answers() {
    let (mut fixture, mut primary) = perform_failover().await;
    fixture.outrigger.start();
    assert_follows(&fixture.outrigger, &primary, 1).await;
    fixture.postgres.start_process().await;
    primary.stop().await;
    wait_for_reason(&fixture.outrigger, "former primary").await;
    assert_refused(&fixture.outrigger.connect_strong_client().await).await;
    primary.start_process().await;
    assert_follows(&fixture.outrigger, &primary, 1).await;
    fixture.outrigger.restart().await;
    assert_follows(&fixture.outrigger, &primary, 1).await;
}
