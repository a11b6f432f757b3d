//! One index across the leaves of a partitioned table.

use super::*;

const SCHEMA: &str =
    "CREATE TABLE t (id int, k int, v int, PRIMARY KEY (id, k)) PARTITION BY LIST (k);
    CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2) PARTITION BY HASH (id);
    CREATE TABLE t2a PARTITION OF t2 FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE t2b PARTITION OF t2 FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO t SELECT i, 1 + i % 2, i % 10 FROM generate_series(1, 2000) i";
const ALL_ROWS: &str = "SELECT id, k, v FROM t WHERE v >= 0 ORDER BY v, id, k";

const LEAF_LIFECYCLE_STEPS: [&str; 12] = [
    "CREATE TABLE t3 PARTITION OF t FOR VALUES IN (3); INSERT INTO t VALUES (1, 3, 1), (2, 3, 2)",
    "CREATE TABLE t4 (v int, junk int, k int NOT NULL, id int NOT NULL); ALTER TABLE t4 DROP junk;
     INSERT INTO t4 SELECT i, 4, i FROM generate_series(1, 20) i",
    "ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4)",
    "UPDATE t SET k = 4, id = id + 100 WHERE k = 3 AND id = 1; UPDATE t SET v = 0 WHERE k = 4 AND id < 5",
    "TRUNCATE t3; INSERT INTO t VALUES (9, 3, 9)",
    "ALTER TABLE t3 SET UNLOGGED",
    "INSERT INTO t VALUES (10, 3, 10); ALTER TABLE t3 SET LOGGED",
    "ALTER TABLE t DETACH PARTITION t4; UPDATE t4 SET v = 3; ALTER TABLE t ATTACH PARTITION t4 FOR VALUES IN (4)",
    "ALTER TABLE t DETACH PARTITION t4 CONCURRENTLY",
    "DROP TABLE t4",
    "INSERT INTO t VALUES (11, 3, 11)",
    "DROP TABLE t3",
];

#[tokio::test]
async fn adding_and_removing_leaves_reloads_no_other_leaf() {
    for version in VERSIONS {
        let fixture = start_fixture(version, SCHEMA, INDEX).await;
        for step in LEAF_LIFECYCLE_STEPS {
            fixture.run(step).await;
            if !step.contains("UNLOGGED") {
                fixture.assert_matches(ALL_ROWS).await;
                fixture.assert_matches("SELECT k, v FROM t WHERE id = 1").await;
            }
            // Check before the SET UNLOGGED step: an unlogged leaf blocks its table, which is then
            // reloaded.
            if step.starts_with("TRUNCATE") {
                assert!(fixture.get_loaded_row_count().await < 2100);
                fixture.assert_build_count(1).await;
            }
        }
        fixture.assert_verify_succeeds().await;
    }
}

#[tokio::test]
async fn leaf_changes_while_the_follower_is_stopped_are_detected() {
    for version in VERSIONS {
        let mut fixture = start_fixture(version, SCHEMA, INDEX).await;
        for steps in
            [&LEAF_LIFECYCLE_STEPS[..4], &LEAF_LIFECYCLE_STEPS[4..8], &LEAF_LIFECYCLE_STEPS[8..]]
        {
            fixture.run_migration(FollowerState::Stopped, steps).await;
            fixture.assert_matches(ALL_ROWS).await;
            assert!(fixture.get_loaded_row_count().await < 100);
        }
        fixture.run("TRUNCATE t; INSERT INTO t VALUES (1, 2, 3)").await;
        fixture.assert_matches(ALL_ROWS).await;
        fixture.assert_verify_succeeds().await;
    }
}

#[tokio::test]
async fn detach_and_insert_in_one_transaction_become_visible_atomically() {
    for version in VERSIONS {
        let fixture = start_fixture(version, SCHEMA, INDEX).await;
        fixture.run("INSERT INTO t VALUES (-1, 1, 0)").await;
        let count_lookup = "SELECT count(*) FROM t WHERE v >= 0";
        assert_eq!(fixture.assert_matches(count_lookup).await, create_rows(&[&["2001"]]));
        let reader = fixture.outrigger.connect_client().await;
        fixture.run("ALTER TABLE t DETACH PARTITION t2; INSERT INTO t1 VALUES (-2, 1, 0)").await;
        loop {
            match reader.query_value(count_lookup).await.as_str() {
                "1002" => break,
                previous_count => assert_eq!(previous_count, "2001"),
            }
        }
    }
}

#[tokio::test]
async fn table_with_1000_leaves_is_followed() {
    let postgres =
        Postgres::builder().with_setting("max_locks_per_transaction", "256").start().await;
    let schema = "CREATE TABLE t (id int, k int, v int, PRIMARY KEY (id, k)) PARTITION BY LIST (k);
        DO $$ BEGIN FOR k IN 1..1000 LOOP
            EXECUTE format('CREATE TABLE t%s PARTITION OF t FOR VALUES IN (%s)', k, k);
        END LOOP; END $$;
        INSERT INTO t SELECT i, 1 + i % 1000, i % 10 FROM generate_series(1, 5000) i";
    let fixture = FollowerFixture::start_on(postgres, schema, INDEX).await;
    fixture.run("DROP TABLE t7; UPDATE t SET v = v + 1 WHERE id % 3 = 0; TRUNCATE t9").await;
    assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 4990);
    fixture.assert_build_count(1).await;
}
