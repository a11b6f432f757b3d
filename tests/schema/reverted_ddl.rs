//! DDL that is reverted before the follower's next catalog read, with rows written in between.

use super::*;

const SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, v int);
    INSERT INTO t SELECT i, 1, i * 10 FROM generate_series(1, 4) i";
const ALL_ROWS: &str = "SELECT id, v FROM t WHERE v >= 0";

#[tokio::test]
async fn rows_match_after_the_row_key_was_temporarily_not_unique() {
    for version in VERSIONS {
        let fixture = start_fixture(version, SCHEMA, INDEX).await;
        fixture
            .run(
                "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n);
             INSERT INTO t VALUES (1, 2, 20); DELETE FROM t WHERE id = 1 AND n = 1;
             ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)",
            )
            .await;
        assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 4);
        fixture.run(
            "ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey; UPDATE t SET id = id + 1;
             ALTER TABLE t ADD PRIMARY KEY (id)",
        )
        .await;
        assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 4);
    }
}

#[tokio::test]
async fn rows_match_after_a_column_name_was_temporarily_reassigned() {
    const SWAP: &str =
        "ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME n TO v; ALTER TABLE t RENAME x TO n";
    let mut fixture = FollowerFixture::start(SCHEMA, INDEX).await;
    for (migration, rollback) in [
        (SWAP, SWAP),
        (
            "ALTER TABLE t RENAME v TO old; ALTER TABLE t ADD v int",
            "ALTER TABLE t DROP v; ALTER TABLE t RENAME old TO v",
        ),
    ] {
        fixture
            .run_migration(
                FollowerState::Stopped,
                &[migration, "UPDATE t SET v = 99 WHERE id = 1", rollback],
            )
            .await;
        fixture.assert_matches(ALL_ROWS).await;
        fixture.outrigger.wait_until_ready().await;
    }
}

#[tokio::test]
async fn rows_match_after_a_table_was_temporarily_unlogged_under_for_all_tables() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, INDEX).await;
    fixture
        .postgres
        .connect_admin()
        .await
        .run("CREATE PUBLICATION outrigger_main FOR ALL TABLES")
        .await;
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture
        .run("ALTER TABLE t SET UNLOGGED; INSERT INTO t VALUES (5, 5, 5); ALTER TABLE t SET LOGGED")
        .await;
    assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 5);
}

#[tokio::test]
async fn rows_match_after_an_enum_label_name_was_reassigned() {
    const SWAP: &str = "ALTER TYPE e RENAME VALUE 'a' TO 'x'; ALTER TYPE e RENAME VALUE 'b' TO 'a';
                        ALTER TYPE e RENAME VALUE 'x' TO 'b'";
    let schema = "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, v e)";
    let mut fixture = FollowerFixture::start(schema, INDEX).await;
    let add_label = "ALTER TYPE e ADD VALUE 'b'";
    for steps in [
        &[
            add_label,
            "INSERT INTO t VALUES (1, 'b')",
            "ALTER TYPE e RENAME VALUE 'b' TO 'old'",
            add_label,
        ][..],
        &[SWAP, "INSERT INTO t VALUES (2, 'b')", SWAP],
    ] {
        fixture.run_migration(FollowerState::Stopped, steps).await;
        fixture.assert_matches("SELECT id, v FROM t ORDER BY v").await;
    }
}
