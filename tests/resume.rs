//! Restarts, gaps, and faults of the network and of the follower's disk.

mod chaos;
mod disk;
mod disk_space;
mod former_primary;
mod gaps;
mod large_transactions;
mod network;
mod ownership;
mod restore;
mod rollback;
mod store_failures;
mod volume;

use crate::support::*;

pub const SLOT: &str = "outrigger_main";
pub const LOOKUP: &str = "SELECT id FROM t WHERE v = 'a'";
pub const DISABLE_MAX_STALENESS: &str = "SET outrigger.max_staleness = 'off'";

/// Adds a row that `LOOKUP` finds.
pub const INSERT: &str = "INSERT INTO t SELECT coalesce(max(id), 0) + 1, 'a' FROM t";

/// Creates [`TABLE`] with one row, and a follower that is not started.
pub async fn prepare_fixture(postgres: PostgresBuilder) -> FollowerFixture {
    FollowerFixture::prepare(postgres.start().await, &format!("{TABLE} {INSERT}"), INDEX).await
}

pub async fn start_fixture(version: Version) -> FollowerFixture {
    let mut fixture = prepare_fixture(Postgres::builder().with_version(version)).await;
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture
}

/// Starts a follower that reaches its source through a proxy.
pub async fn start_behind_proxy(fixture: &mut FollowerFixture) -> Proxy {
    let proxy = Proxy::start(fixture.postgres.get_port()).await;
    fixture
        .outrigger
        .set_option("source", Postgres::format_url(&[proxy.get_port()]))
        .start_and_wait_until_ready()
        .await;
    proxy
}

/// A query for `column` of the follower's slot in `pg_replication_slots`.
pub fn format_slot_query(column: &str) -> String {
    format!("SELECT {column} FROM pg_replication_slots WHERE slot_name = '{SLOT}'")
}

pub async fn get_confirmed_flush_lsn(postgres: &Postgres) -> u64 {
    parse_lsn(&postgres.query_value(&format_slot_query("confirmed_flush_lsn")).await)
}

/// Waits until the follower has acknowledged all WAL that is flushed now.
pub async fn wait_for_acknowledgement(postgres: &Postgres) {
    let written_lsn = postgres.get_flush_lsn().await;
    let is_acknowledged = async || get_confirmed_flush_lsn(postgres).await >= written_lsn;
    wait_until("the acknowledgement", is_acknowledged).await;
}

/// Writes WAL for the table `other`, which is not published.
pub fn format_unfollowed_insert(row_count: u32) -> String {
    format!("INSERT INTO other SELECT generate_series(1, {row_count})")
}

pub async fn create_slot(postgres: &Postgres) {
    postgres.run(&format!("SELECT pg_create_logical_replication_slot('{SLOT}', 'pgoutput')")).await;
}

/// Opens a transaction with an xid, which blocks the creation of slots until it is dropped.
pub async fn open_transaction(postgres: &Postgres) -> Client {
    let client = postgres.connect_client().await;
    client.run("BEGIN; SELECT pg_current_xact_id()").await;
    client
}

/// Waits until the running follower reports a reason that contains `text`.
pub async fn wait_for_reason(outrigger: &Outrigger, text: &str) -> Status {
    // Until the process holds its lock, `status` reads the store itself and can get the same error.
    let has_reason = |status: &Status| {
        status.get_state() != "stopped"
            && status["reason"].as_str().is_some_and(|reason| reason.contains(text))
    };
    outrigger.wait_for_status(&format!("a reason with {text:?}"), has_reason).await
}

pub async fn assert_refused(client: &Client) {
    assert_eq!(client.expect_error(LOOKUP).await.code().code(), "55000");
}

/// Inserts a row, and asserts that [`LOOKUP`] matches `primary` and that `t_v` has `build_count`.
pub async fn assert_follows(outrigger: &Outrigger, primary: &Postgres, build_count: u64) {
    primary.run(INSERT).await;
    outrigger.assert_matches_source(primary, LOOKUP).await;
    assert_eq!(outrigger.wait_until_ready().await.get_build_count("t_v"), build_count);
}

impl FollowerFixture {
    async fn assert_follows(&self, build_count: u64) {
        assert_follows(&self.outrigger, &self.postgres, build_count).await;
    }
}
