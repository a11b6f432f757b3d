//! Each kind of change, under the default replica identity.

use super::{ALL_BY_ID, ALL_BY_V};
use crate::support::*;

/// A long `v` is stored out of line, so the stream omits it from an UPDATE that does not change it.
const TOAST_SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, v text, n int);
                       ALTER TABLE t ALTER v SET STORAGE EXTERNAL;";
const TOAST_INDEXES: &str = "CREATE INDEX t_v ON t (v); CREATE INDEX t_n ON t (n) INCLUDE (v);";
const LONG_VALUE: &str = "repeat('123456789', 1000)";

async fn assert_only_row(fixture: &FollowerFixture, id: &str, length: usize) {
    for query in [ALL_BY_ID, ALL_BY_V, "SELECT id, v, n FROM t WHERE n >= 0"] {
        let actual_rows = fixture.assert_matches(query).await;
        let actual_rows: Vec<_> = actual_rows
            .iter()
            .map(|row| (row[0].as_deref(), row[1].as_ref().map(String::len)))
            .collect();
        assert_eq!(actual_rows, [(Some(id), Some(length))]);
    }
}

#[tokio::test]
async fn every_version_is_loaded_and_followed() {
    for version in Version::ALL {
        let postgres = Postgres::builder().with_version(version).start().await;
        let insert_rows = "INSERT INTO t SELECT n, 'v' || n % 7 FROM generate_series(1, 500) AS n;";
        let fixture =
            FollowerFixture::start_on(postgres, &format!("{TABLE} {insert_rows}"), INDEX).await;
        assert_eq!(fixture.assert_matches(ALL_BY_V).await.len(), 500);
        fixture.run("INSERT INTO t VALUES (501, 'new'), (502, NULL)").await;
        fixture.run("UPDATE t SET v = nullif(v, 'v1') || '!' WHERE id % 3 = 0").await;
        fixture.run("DELETE FROM t WHERE id % 5 = 0").await;
        fixture.run("BEGIN; DELETE FROM t; ROLLBACK").await;
        fixture.run(
            "BEGIN; DELETE FROM t WHERE id = 1; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT",
        )
        .await;
        assert_eq!(fixture.assert_matches(ALL_BY_ID).await.len(), 401);
        fixture.assert_matches(ALL_BY_V).await;
        fixture.assert_matches("SELECT id FROM t WHERE v = 'v2'").await;
        fixture.assert_matches("SELECT id FROM t WHERE v IS NULL").await;
    }
}

#[tokio::test]
async fn an_unchanged_toast_value_is_kept() {
    let mut fixture = FollowerFixture::start(TOAST_SCHEMA, TOAST_INDEXES).await;
    fixture.run(&format!("INSERT INTO t VALUES (1, {LONG_VALUE}, 0); UPDATE t SET n = 1")).await;
    assert_only_row(&fixture, "1", 9000).await;
    fixture.outrigger.restart().await;
    fixture.run("UPDATE t SET n = 2").await;
    assert_only_row(&fixture, "1", 9000).await;
}

#[tokio::test]
async fn key_update_preserves_the_toast_value() {
    let fixture = FollowerFixture::start(TOAST_SCHEMA, TOAST_INDEXES).await;
    for (value, length) in [("'short'", 5), (LONG_VALUE, 9000)] {
        fixture.run(&format!("DELETE FROM t; INSERT INTO t VALUES (1, {value}, 0)")).await;
        assert_only_row(&fixture, "1", length).await;
        fixture.run("UPDATE t SET id = 2").await;
        assert_only_row(&fixture, "2", length).await;
        // Within one batch, the value must be copied through every change of the key.
        fixture
            .run(
                "UPDATE t SET id = 3; UPDATE t SET n = 1; UPDATE t SET id = 2; UPDATE t SET id = 4",
            )
            .await;
        assert_only_row(&fixture, "4", length).await;
    }
}

#[tokio::test]
async fn rows_that_swap_keys_keep_their_own_values() {
    let insert_rows =
        format!("INSERT INTO t VALUES (1, 'a' || {LONG_VALUE}, 1), (2, 'b' || {LONG_VALUE}, 2)");
    let fixture =
        FollowerFixture::start(&format!("{TOAST_SCHEMA} {insert_rows}"), TOAST_INDEXES).await;
    fixture.run("UPDATE t SET id = 3 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 2; UPDATE t SET id = 2 WHERE id = 3").await;
    assert_eq!(fixture.assert_matches(ALL_BY_ID).await.len(), 2);
    fixture.assert_matches(ALL_BY_V).await;
}

#[tokio::test]
async fn a_row_key_may_itself_be_out_of_line() {
    let schema = "CREATE TABLE t (id text PRIMARY KEY, v text) WITH (toast_tuple_target = 128);
                  ALTER TABLE t ALTER id SET STORAGE EXTERNAL;";
    let fixture = FollowerFixture::start(schema, INDEX).await;
    fixture.run("INSERT INTO t VALUES (repeat('0123456789', 250), 'a')").await;
    fixture.run("UPDATE t SET v = 'b'").await;
    assert_eq!(fixture.assert_matches(ALL_BY_V).await.len(), 1);
    fixture.run("DELETE FROM t").await;
    assert_eq!(fixture.assert_matches(ALL_BY_V).await.len(), 0);
}

#[tokio::test]
async fn composite_keys_do_not_collide() {
    let schema = "CREATE TABLE t (a text, b text, v text, PRIMARY KEY (a, b));
                  INSERT INTO t VALUES ('x:', 'y', 'v'), ('x', ':y', 'v'), ('', 'x:y', 'v');";
    let fixture = FollowerFixture::start(schema, INDEX).await;
    let lookup = "SELECT a, b FROM t WHERE v = 'v'";
    assert_eq!(fixture.assert_matches(lookup).await.len(), 3);
    fixture
        .run(
            "INSERT INTO t VALUES ('x:y', '', 'v'), ('x', 'y:', 'v'); DELETE FROM t WHERE b = ':y'",
        )
        .await;
    assert_eq!(fixture.assert_matches(lookup).await.len(), 4);
}

#[tokio::test]
async fn truncate_clears_every_listed_table_in_transaction_order() {
    let schema = format!(
        "{TABLE} CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES t);
         INSERT INTO t VALUES (1, 'loaded'); INSERT INTO child VALUES (1, 1);"
    );
    let mut fixture = FollowerFixture::start(
        &schema,
        &format!("{INDEX} CREATE INDEX child_parent ON child (parent);"),
    )
    .await;
    fixture
        .run(
            "INSERT INTO t VALUES (2, 'before'); INSERT INTO child VALUES (2, 2);
         TRUNCATE t CASCADE; INSERT INTO t VALUES (3, 'after')",
        )
        .await;
    for _ in 0..2 {
        assert_eq!(fixture.assert_matches(ALL_BY_V).await, create_rows(&[&["3", "after"]]));
        assert_eq!(
            fixture.assert_matches("SELECT id FROM child WHERE parent >= 0").await,
            Rows::new()
        );
        fixture.outrigger.restart().await;
    }
    fixture.assert_build_count(1).await;
}
