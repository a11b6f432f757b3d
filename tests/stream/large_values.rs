//! Large values and many indexes stay within `memory`. A row over the limit blocks only its table.

use crate::support::*;

/// Under this setting a row may have 8 MB, and an index key 512 kB.
const MEMORY_MB: u32 = 128;
const SCHEMA: &str = "
    CREATE TABLE t (v int, body text, other_body text, unindexed text, id int PRIMARY KEY);
    INSERT INTO t VALUES (1, 'a', 'b', 'c', 1);
    CREATE TABLE small (id int PRIMARY KEY, v int);";
const INDEXES: &str =
    "CREATE INDEX t_v ON t (v) INCLUDE (body, other_body); CREATE INDEX small_v ON small (v);";
const LOOKUP: &str = "SELECT id, v FROM t WHERE v > 0";

fn format_value(megabytes: u32) -> String {
    format!("repeat(repeat('x', 1000), {megabytes} * 1000)")
}

async fn start_fixture(initial_sql: &str, indexes: &str) -> FollowerFixture {
    let schema = format!("{SCHEMA} {initial_sql}");
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, &schema, indexes).await;
    fixture.outrigger.set_option("memory", format!("{MEMORY_MB}MB")).start();
    fixture
}

/// The bound for many large rows below `memory = 256MB`. The unoptimized test binary adds 30 MB.
fn assert_memory_is_bounded(fixture: &FollowerFixture) {
    let peak_mb = read_peak_resident_bytes(fixture.outrigger.get_pid()) / f64::from(1 << 20);
    println!("peak RSS: {peak_mb:.0} MB");
    assert!(peak_mb < 1.5 * f64::from(MEMORY_MB) + 30.0, "peak RSS of {peak_mb} MB");
}

/// Asserts that `t_v` is blocked by the row with `id`, and that `small` is still followed.
async fn assert_blocked_by_row(fixture: &FollowerFixture, id: u32) {
    let is_blocked = |status: &Status| {
        let index = status.get_index("t_v");
        status.get_state() == "following"
            && index["state"] == "blocked"
            && index["reason"].to_string().contains(&format!("id = {id}"))
    };
    let status = fixture.outrigger.wait_for_status("t_v to be blocked", is_blocked).await;
    assert!(status.get_index("t_v")["remedy"].to_string().contains("`memory`"), "{status}");
    let error = fixture.outrigger.connect_strong_client().await.expect_error(LOOKUP).await;
    assert_eq!(error.code().code(), "55000");
    fixture.run("INSERT INTO small SELECT count(*), 1 FROM small").await;
    fixture.assert_matches("SELECT id FROM small WHERE v = 1").await;
    crate::resume::wait_for_acknowledgement(&fixture.postgres).await;
    assert_memory_is_bounded(fixture);
}

#[tokio::test]
async fn row_over_the_limit_blocks_its_table_until_it_is_shortened_or_deleted() {
    let insert = format!("INSERT INTO t (id, v, body) VALUES (2, 2, {})", format_value(90));
    let fixture = start_fixture(&insert, INDEXES).await;
    assert_blocked_by_row(&fixture, 2).await;
    fixture.run("DELETE FROM t WHERE id = 2").await;
    fixture.assert_matches(LOOKUP).await;

    fixture.run(&format!("{insert}; UPDATE t SET id = 3, v = 3 WHERE id = 2")).await;
    assert_blocked_by_row(&fixture, 3).await;
    fixture.run("UPDATE t SET body = 'short'").await;
    fixture.assert_matches("SELECT id, v, body, other_body FROM t WHERE v > 0").await;
    fixture.assert_build_count(1).await;
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
}

#[tokio::test]
async fn row_that_grows_over_the_limit_is_loaded_after_memory_is_raised() {
    let mut fixture = start_fixture("", INDEXES).await;
    fixture.outrigger.wait_until_ready().await;
    for column in ["body", "other_body"] {
        fixture.assert_matches(LOOKUP).await;
        fixture.run(&format!("UPDATE t SET {column} = {}", format_value(5))).await;
    }
    assert_blocked_by_row(&fixture, 1).await;
    fixture.outrigger.set_option("memory", "256MB").restart().await;
    fixture.assert_matches(LOOKUP).await;
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
}

#[tokio::test]
async fn key_over_the_limit_blocks_only_a_backfill_but_the_table_in_the_stream() {
    let update = format!("UPDATE t SET body = {}", format_value(1));
    let fixture = start_fixture(&update, INDEXES).await;
    fixture.outrigger.wait_until_ready().await;
    let indexes = format!("{INDEXES} CREATE INDEX t_body ON t (body);");
    fixture.outrigger.reload_indexes(&indexes).await.expect_success();
    let is_blocked = |status: &Status| status.get_index("t_body")["state"] == "blocked";
    let status = fixture.outrigger.wait_for_status("t_body to be blocked", is_blocked).await;
    assert!(status.get_index("t_body")["reason"].to_string().contains("id = 1"), "{status}");
    fixture.assert_matches(LOOKUP).await;
    fixture.run("UPDATE t SET body = 'short'").await;
    fixture.assert_matches("SELECT id FROM t WHERE body = 'short'").await;

    fixture.run(&update).await;
    assert_blocked_by_row(&fixture, 1).await;
    fixture.outrigger.reload_indexes(INDEXES).await.expect_success();
    fixture.assert_matches(LOOKUP).await;
}

#[tokio::test]
async fn large_value_in_a_column_that_is_not_stored_is_discarded() {
    let fixture = start_fixture("ALTER TABLE t REPLICA IDENTITY FULL", INDEXES).await;
    fixture.outrigger.wait_until_ready().await;
    fixture.run(&format!("UPDATE t SET unindexed = {}, v = 2", format_value(90))).await;
    fixture.run("UPDATE t SET v = 3").await;
    fixture.assert_matches(LOOKUP).await;
    assert_eq!(fixture.outrigger.get_status().await["counters"]["loaded_rows"], 1);

    // The stored value is the longest, so it is discarded and then read by its key.
    let (longer, shorter) = (format_value(6), format_value(5));
    fixture.run(&format!("UPDATE t SET body = {longer}, unindexed = {shorter}, v = 4")).await;
    fixture.assert_matches(LOOKUP).await;
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
    assert_memory_is_bounded(&fixture);
}

/// Loads, streams, backfills, verifies and deletes the rows that `format_insert` adds.
async fn assert_memory_is_bounded_in_every_phase(
    index_count: usize,
    format_insert: impl Fn(&str) -> String,
) {
    let format_indexes = |count| -> String {
        (0..count).map(|n| format!("CREATE INDEX i{n} ON t (v, id) INCLUDE (body);\n")).collect()
    };
    let fixture = start_fixture(&format_insert("1 + g"), &format_indexes(index_count)).await;
    fixture.outrigger.wait_until_ready().await;
    fixture.run(&format_insert("-g")).await;
    fixture.run("UPDATE t SET v = v + 1 WHERE id % 4 = 0").await;
    fixture.assert_matches("SELECT count(*) FROM t WHERE v > 0").await;
    fixture.outrigger.reload_indexes(&format_indexes(index_count + 1)).await.expect_success();
    fixture.outrigger.wait_until_ready().await;
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
    fixture.run("DELETE FROM t").await;
    fixture.assert_matches(LOOKUP).await;
    assert_memory_is_bounded(&fixture);
}

fn format_rows(id: &str, body: &str, row_count: u32) -> String {
    format!(
        "INSERT INTO t (id, v, body) SELECT {id}, 1, {body} FROM generate_series(1, {row_count}) g"
    )
}

#[tokio::test]
async fn many_large_rows_stay_within_memory() {
    assert_memory_is_bounded_in_every_phase(1, |id| format_rows(id, &format_value(4), 24)).await;
}

#[tokio::test]
async fn large_row_in_many_indexes_stays_within_memory() {
    assert_memory_is_bounded_in_every_phase(40, |id| format_rows(id, &format_value(3), 1)).await;
}

#[tokio::test]
async fn small_rows_in_many_indexes_stay_within_memory() {
    assert_memory_is_bounded_in_every_phase(200, |id| format_rows(id, "repeat('x', 1000)", 600))
        .await;
}
