//! DDL on tables, their keys and the publication.

use super::*;

const SCHEMA: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE u (LIKE t INCLUDING ALL);
    INSERT INTO t SELECT i, i % 3 FROM generate_series(1, 50) i; INSERT INTO u VALUES (1, 1)";
const INDEXES: &str = "CREATE INDEX t_v ON t (v); CREATE INDEX u_v ON u (v);";
const T_LOOKUP: &str = "SELECT id, v FROM t WHERE v >= 0";
const U_LOOKUP: &str = "SELECT id, v FROM u WHERE v >= 0";

#[tokio::test]
async fn an_index_follows_the_name_of_its_table() {
    for version in VERSIONS {
        let mut fixture = start_fixture(version, SCHEMA, INDEXES).await;
        for follower_state in FOLLOWER_STATES {
            let create_replacement =
                "CREATE TABLE new (id int PRIMARY KEY, v int); INSERT INTO new VALUES (7, 7)";
            let swap =
                "ALTER TABLE t RENAME TO old; ALTER TABLE new RENAME TO t; UPDATE old SET v = 5";
            fixture
                .run_migration(
                    follower_state,
                    &[create_replacement, swap, "INSERT INTO t VALUES (8, 8)"],
                )
                .await;
            fixture.assert_matches(T_LOOKUP).await;
            wait_until("`old` to be unpublished", async || {
                fixture.list_published_tables().await == create_rows(&[&["t"], &["u"]])
            })
            .await;

            let recreate = "DROP TABLE t, old; CREATE TABLE t (v int, id int PRIMARY KEY)";
            fixture.run_migration(follower_state, &[recreate, "INSERT INTO t VALUES (1, 2)"]).await;
            fixture.assert_matches(T_LOOKUP).await;
        }
        assert_eq!(fixture.get_build_count("u_v").await, 1);
    }
}

#[tokio::test]
async fn a_missing_table_blocks_its_own_indexes_only() {
    for version in VERSIONS {
        let mut fixture = start_fixture(version, SCHEMA, INDEXES).await;
        for follower_state in FOLLOWER_STATES {
            fixture
                .run_migration(
                    follower_state,
                    &["ALTER TABLE t RENAME TO away", "UPDATE away SET v = v + 1"],
                )
                .await;
            assert!(fixture.wait_until_blocked("t_v").await.contains("public.t does not exist"));
            assert_eq!(
                fixture.outrigger.connect_client().await.expect_error(T_LOOKUP).await.code().code(),
                "55000"
            );
            fixture.run("UPDATE u SET v = v + 1").await;
            fixture.assert_matches(U_LOOKUP).await;
            fixture.run("ALTER TABLE away RENAME TO t").await;
            fixture.assert_matches(T_LOOKUP).await;
        }
        assert_eq!(fixture.get_build_count("u_v").await, 1);
    }
}

#[tokio::test]
async fn gap_in_the_publication_causes_a_rebuild() {
    const UNPUBLISHED_CHANGES: &str =
        "UPDATE t SET v = v + 1 WHERE id < 9; DELETE FROM t WHERE id = (SELECT max(id) FROM t)";
    for version in VERSIONS {
        let mut fixture = start_fixture(version, SCHEMA, INDEXES).await;
        for follower_state in FOLLOWER_STATES {
            for (begin_gap, end_gap) in [
                (
                    "ALTER PUBLICATION outrigger_main DROP TABLE t",
                    "ALTER PUBLICATION outrigger_main ADD TABLE t",
                ),
                (
                    "ALTER PUBLICATION outrigger_main SET (publish = 'insert')",
                    "ALTER PUBLICATION outrigger_main SET (publish = 'insert, update, delete, truncate')",
                ),
                ("ALTER PUBLICATION outrigger_main SET (publish = 'insert')", ""),
                ("DROP PUBLICATION outrigger_main", ""),
            ] {
                let previous_build_count = fixture.get_build_count("t_v").await;
                fixture
                    .run_migration(
                        follower_state,
                        &[&format!("{begin_gap}; {UNPUBLISHED_CHANGES}; {end_gap}")],
                    )
                    .await;
                fixture.assert_matches(T_LOOKUP).await;
                assert!(
                    fixture.get_build_count("t_v").await > previous_build_count,
                    "{begin_gap} {follower_state:?}"
                );
            }
        }
        fixture.assert_verify_succeeds().await;
    }
}

#[tokio::test]
async fn a_table_that_loses_its_key_is_unpublished_so_that_updates_work() {
    for version in VERSIONS {
        let fixture = start_fixture(version, SCHEMA, INDEXES).await;
        let application = fixture.postgres.connect_client().await;
        application.run("ALTER TABLE t DROP CONSTRAINT t_pkey").await;
        assert!(fixture.wait_until_blocked("t_v").await.contains("public.t"));
        // The catalog read that blocks the index also unpublishes the table, before the next read.
        fixture.run("ALTER TABLE u ALTER v SET STATISTICS 10").await;
        fixture.assert_matches(U_LOOKUP).await;
        application.run("UPDATE t SET v = v + 1").await;
        application.run("ALTER TABLE t ADD PRIMARY KEY (v, id)").await;
        fixture.assert_matches(T_LOOKUP).await;
        assert_eq!(fixture.get_build_count("u_v").await, 1);
    }
}

#[tokio::test]
async fn row_security_that_is_turned_on_later_blocks_the_table() {
    let fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    fixture.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY").await;
    assert!(fixture.wait_until_blocked("t_v").await.contains("row-level security"));
    let reader = fixture.outrigger.connect_client().await;
    reader.run("SET outrigger.max_staleness = 'off'").await;
    assert_eq!(reader.expect_error(T_LOOKUP).await.code().code(), "55000");
}

#[tokio::test]
async fn updates_work_again_although_a_lock_keeps_the_keyless_table_published() {
    for version in VERSIONS {
        let fixture = start_fixture(version, SCHEMA, INDEXES).await;
        let (application, lock_holder) =
            (fixture.postgres.connect_client().await, fixture.postgres.connect_client().await);
        lock_holder
            .run(
                "BEGIN; ALTER TABLE t DROP CONSTRAINT t_pkey; COMMIT;
                 BEGIN; LOCK t IN SHARE UPDATE EXCLUSIVE MODE",
            )
            .await;
        let update = async || application.try_query_rows("UPDATE t SET v = v + 1").await;
        wait_until_ok("UPDATE to work", update).await;
        application.run("UPDATE u SET v = 2").await;
        lock_holder.run("ALTER TABLE t ADD PRIMARY KEY (id); COMMIT").await;
        fixture.assert_matches(T_LOOKUP).await;
        fixture.assert_matches(U_LOOKUP).await;
    }
}
