//! Two followers in one lease group.

use std::time::{Duration, Instant};

use super::opensearch_proxy::OpenSearchProxy;
use super::*;

const LEASE_TIMEOUT: Duration = Duration::from_secs(4);

impl SearchFixture {
    /// A follower of the group, not yet started.
    pub fn create_group_member(&self, name: &str, port: u16) -> Outrigger {
        let mut outrigger = self.create_follower_via(port);
        outrigger
            .set_option("name", name)
            .set_option("lease_group", "pair")
            .set_option("lease_renewal", "300ms");
        outrigger.set_option("lease_timeout", format!("{}s", LEASE_TIMEOUT.as_secs()));
        outrigger
    }

    /// The holder, which reaches the cluster at `port`, and a standby that can continue from it.
    pub async fn start_holder_and_standby(&self, port: u16) -> (Outrigger, Outrigger) {
        let (mut holder, mut standby) = (
            self.create_group_member("a", port),
            self.create_group_member("b", self.cluster.get_port()),
        );
        holder.start_and_wait_until_ready().await;
        self.start_standby(&mut standby).await;
        (holder, standby)
    }

    async fn start_standby(&self, standby: &mut Outrigger) {
        standby.start_and_wait_until_ready().await;
        self.wait_for_delivery_status(standby, "a standby", |delivery| {
            delivery["takeover_ready"] == true
        })
        .await;
    }
}

pub async fn wait_for_lease(outrigger: &Outrigger) -> Status {
    outrigger.wait_for_status("the lease", |status| status["lease"]["held"] == true).await
}

#[tokio::test]
async fn graceful_stop_transfers_the_lease_and_quarantine_immediately() {
    let mappings = r#"(v) WITH (mappings = '{"properties": {"v": {"type": "integer"}}}')"#;
    let fixture = SearchFixture::new("rollout", TABLE, mappings).await;
    let [mut follower_a, mut follower_b] =
        ["a", "b"].map(|name| fixture.create_group_member(name, fixture.cluster.get_port()));
    follower_a.set_option("lease_timeout", "1h").start_and_wait_until_ready().await;
    fixture.start_standby(follower_b.set_option("lease_timeout", "1h")).await;
    let (first_index, valid_rows_query) =
        (fixture.get_physical_index().await, "SELECT id, v FROM t WHERE id <> 2");
    fixture.run("INSERT INTO t VALUES (1, '1'), (2, 'two')").await;
    let standby_delivery = fixture.wait_until_delivered(&follower_b).await;
    assert_eq!(
        (&standby_delivery["sent"], &standby_delivery["quarantined"]),
        (&json!(0), &json!(1))
    );
    follower_b.assert_matches_source(&fixture.postgres, "SELECT id FROM t WHERE id = 1").await;
    assert_eq!(
        follower_b.run_cli(&["verify", "--json"]).await.parse_json()["findings"][1]["missing"]["count"],
        1
    );

    follower_a.terminate().await;
    assert_eq!(wait_for_lease(&follower_b).await["lease"]["epoch"], 2);
    fixture.run("INSERT INTO t VALUES (3, '3')").await;
    assert_eq!(fixture.wait_until_delivered(&follower_b).await["quarantined"], 1);
    fixture.wait_until_matches(valid_rows_query).await;
    fixture.start_standby(&mut follower_a).await;
    follower_b.terminate().await;
    fixture.run("DELETE FROM t WHERE id = 1").await;
    fixture.wait_until_matches(valid_rows_query).await;
    assert_eq!(fixture.get_physical_index().await, first_index);

    // The last follower's teardown removes the index and the lease.
    follower_b.run_cli(&["teardown", "--yes"]).await.expect_success();
    fixture.wait_until_matches(valid_rows_query).await;
    follower_a.terminate().await;
    follower_a.run_cli(&["teardown", "--yes"]).await.expect_success();
    assert_eq!(fixture.list_physical_indexes().await, [""; 0]);
    assert_eq!(
        fixture.postgres.query_value("SELECT to_regnamespace('outrigger') IS NULL").await,
        "t"
    );
}

#[tokio::test]
async fn killing_and_pausing_the_holder_under_load_loses_nothing() {
    let fixture = SearchFixture::new("turns", &format_table_with_rows(200), "(v)").await;
    let ((mut follower_a, follower_b), first_index) = (
        fixture.start_holder_and_standby(fixture.cluster.get_port()).await,
        fixture.get_physical_index().await,
    );
    run_with_concurrent_writes(&fixture.postgres, async {
        follower_a.kill().await;
        wait_for_lease(&follower_b).await;
        fixture.start_standby(&mut follower_a).await;
        follower_b.pause();
        wait_for_lease(&follower_a).await;
        follower_b.resume();
        follower_b
            .wait_for_status("the new holder", |status| status["lease"]["holder"] == "a")
            .await;
    })
    .await;
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(fixture.get_physical_index().await, first_index);
}

#[tokio::test]
async fn long_delay_does_not_block_a_takeover_and_standby_with_a_gap_reindexes() {
    let fixture =
        SearchFixture::new("late", &format_table_with_rows(5), "(v) WITH (delay = '30min')").await;
    let [mut follower_a, mut follower_b] =
        ["a", "b"].map(|name| fixture.create_group_member(name, fixture.cluster.get_port()));
    follower_a.start_and_wait_until_ready().await;
    fixture.run("DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9, 'waiting')").await;
    follower_b.start_and_wait_until_ready().await;
    fixture
        .wait_for_delivery_status(&follower_b, "a standby with a gap", |delivery| {
            delivery["takeover_ready"] == false
        })
        .await;
    follower_a.kill().await;
    wait_for_lease(&follower_b).await;
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(follower_b.wait_until_ready().await.get_build_count("late"), 2);
}

#[tokio::test]
async fn stale_update_from_a_paused_holder_does_not_recreate_a_deleted_document() {
    let no_tombstone_definition = r#"(v) WITH (settings = '{"gc_deletes": "0s"}')"#;
    let fixture =
        SearchFixture::new("zombie", &format_table_with_rows(2), no_tombstone_definition).await;
    let search_proxy = OpenSearchProxy::start(fixture.cluster).await;
    let (follower_a, follower_b) = fixture.start_holder_and_standby(search_proxy.get_port()).await;
    search_proxy.update_rules(|rules| rules.pauses_bulk_requests = true);
    fixture.run("UPDATE t SET v = 'old' WHERE id = 1").await;
    wait_until("the update to be sent", async || search_proxy.count_in_requests("old") > 0).await;
    // A slow cluster does not cost the holder its lease.
    tokio::time::sleep(LEASE_TIMEOUT + Duration::from_secs(1)).await;
    assert_eq!(wait_for_lease(&follower_a).await["lease"]["epoch"], 1);

    follower_a.pause();
    fixture.run("DELETE FROM t WHERE id = 1").await;
    wait_for_lease(&follower_b).await;
    fixture.wait_until_matches(ALL_ROWS).await;
    search_proxy.update_rules(|rules| rules.pauses_bulk_requests = false);
    follower_a.resume();
    wait_until("the old update to be refused", async || {
        search_proxy.has_response_containing("invalid_index_name")
    })
    .await;
    follower_a.wait_for_status("the new holder", |status| status["lease"]["holder"] == "b").await;
    assert_eq!(fixture.get_document("1").await, None);
    assert_eq!(fixture.list_physical_indexes().await.len(), 1);
}

#[tokio::test]
async fn standby_deletes_a_row_inserted_and_deleted_in_one_batch() {
    let fixture = SearchFixture::new("netted", &format_table_with_rows(1), "(v)").await;
    let ((mut follower_a, mut follower_b), first_index) = (
        fixture.start_holder_and_standby(fixture.cluster.get_port()).await,
        fixture.get_physical_index().await,
    );
    follower_b.terminate().await;
    fixture.run("INSERT INTO t VALUES (2, 'brief')").await;
    fixture.wait_until_matches(ALL_ROWS).await;
    follower_a.kill().await;
    fixture.run("DELETE FROM t WHERE id = 2").await;
    follower_b.start();
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(fixture.get_physical_index().await, first_index);
}

#[tokio::test]
async fn failover_before_the_delivered_position_causes_a_reindex() {
    let mut fixture = SearchFixture::new("forked", &format_table_with_rows(3), "(v)").await;
    let replica = fixture.postgres.start_standby(SlotSync::On).await;
    let hosts = Postgres::format_url(&[fixture.postgres.get_port(), replica.get_port()]);
    let [mut follower_a, mut follower_b] =
        ["a", "b"].map(|name| fixture.create_group_member(name, fixture.cluster.get_port()));
    follower_a.start_and_wait_until_ready().await;
    fixture.start_standby(follower_b.set_option("source", hosts)).await;
    replica.wait_for_synced_slot(&fixture.postgres, "outrigger_b").await;
    // The standby stays before the fork, so only the cluster knows what was lost.
    follower_b.terminate().await;
    replica.wait_for_replay(&fixture.postgres).await;
    replica.stop_wal_receiver().await;
    fixture.postgres.set_option("synchronized_standby_slots", "").await;
    fixture.run("INSERT INTO t VALUES (9, 'phantom'); UPDATE t SET v = 'lost' WHERE id = 1").await;
    fixture.wait_until_matches(ALL_ROWS).await;
    follower_a.kill().await;
    fixture.postgres.crash().await;
    replica.promote().await;
    fixture.postgres = replica;
    fixture.run("UPDATE t SET v = 'at an earlier position' WHERE id = 1").await;
    follower_b.start();
    fixture.wait_until_matches(ALL_ROWS).await;
    follower_b.wait_for_log("may have delivered what the source has lost").await;
}

#[tokio::test]
async fn a_new_holder_never_sends_its_entries_from_before_the_delivered_position() {
    let fixture = SearchFixture::new("untrimmed", &format_table_with_rows(5), "(v)").await;
    let ((mut follower_a, follower_b), first_index) = (
        fixture.start_holder_and_standby(fixture.cluster.get_port()).await,
        fixture.get_physical_index().await,
    );
    // With no positions in the lease, the standby trims nothing.
    fixture
        .run(
            "CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN NEW.progress = '{}'; RETURN NEW; END $$;
         CREATE TRIGGER forget BEFORE UPDATE ON outrigger.leases
             FOR EACH ROW EXECUTE FUNCTION forget()",
        )
        .await;
    fixture
        .wait_for_delivery_status(&follower_b, "no position", |delivery| {
            delivery["delivered"].is_null()
        })
        .await;
    fixture.run("UPDATE t SET v = 'delivered'").await;
    fixture
        .wait_for_delivery_status(&follower_b, "a backlog", |delivery| delivery["queue_depth"] == 5)
        .await;
    fixture.wait_until_delivered(&follower_a).await;
    follower_a.terminate().await;
    wait_for_lease(&follower_b).await;
    assert_eq!(fixture.wait_until_delivered(&follower_b).await["sent"], 0);
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(fixture.get_physical_index().await, first_index);
}

#[tokio::test]
async fn loading_holder_releases_the_lease_to_a_ready_standby() {
    let fixture = SearchFixture::new("unready", &format_table_with_rows(20_000), "(v)").await;
    let [mut follower_a, mut follower_b] =
        ["a", "b"].map(|name| fixture.create_group_member(name, fixture.cluster.get_port()));
    let start_time = Instant::now();
    follower_a.set_option("load_rate", "1kB").start();
    wait_for_lease(&follower_a).await;
    assert!(start_time.elapsed() > LEASE_TIMEOUT);
    follower_b.start();
    assert_eq!(wait_for_lease(&follower_b).await["lease"]["epoch"], 2);
    follower_a.wait_for_log("cannot deliver and another can").await;
    fixture.wait_until_matches(ALL_ROWS).await;
}
