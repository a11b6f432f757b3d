//! DDL on columns and their types.

use super::*;

const SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, v int, w varchar(10), unused int);
    INSERT INTO t SELECT i, i % 7, 'w' || i % 5, i FROM generate_series(1, 200) i";
const INDEXES: &str = "CREATE INDEX t_v ON t (v); CREATE INDEX t_w ON t (w);";
const BY_V: &str = "SELECT id, v FROM t WHERE v >= 0 ORDER BY v, id";
const BY_W: &str = "SELECT id, w FROM t WHERE w = 'w1'";

#[tokio::test]
async fn compatible_ddl_causes_no_rebuild_and_no_lookup_error() {
    for version in VERSIONS {
        let mut fixture = start_fixture(version, SCHEMA, INDEXES).await;
        let strong_client = fixture.outrigger.connect_strong_client().await;
        let source = fixture.postgres.connect_client().await;
        for statement in [
            "ALTER TABLE t ADD COLUMN extra text DEFAULT 'x'",
            "ALTER TABLE t ALTER unused TYPE bigint",
            "ALTER TABLE t DROP COLUMN unused",
            "ALTER TABLE t ALTER v SET STATISTICS 500",
            "ALTER TABLE t ALTER v SET DEFAULT 3",
            "VACUUM FULL t",
            "ANALYZE t",
            "ALTER TABLE t ALTER w TYPE varchar(20)",
            "ALTER TABLE t ALTER w TYPE text; UPDATE t SET w = 'w1' WHERE id = 2",
            "CREATE INDEX on_the_source ON t (w)",
            "REINDEX TABLE CONCURRENTLY t",
            "ALTER TABLE t REPLICA IDENTITY FULL",
        ] {
            fixture.run(statement).await;
            fixture.run("UPDATE t SET v = v + 1 WHERE id < 10").await;
            assert_same_result(&source, &strong_client, BY_V).await;
            assert_same_result(&source, &strong_client, BY_W).await;
        }
        let offline_statements =
            ["ALTER TABLE t DROP extra", "UPDATE t SET v = 1 WHERE id = 50", "VACUUM FULL t"];
        fixture.run_migration(FollowerState::Stopped, &offline_statements).await;
        fixture.assert_matches(BY_V).await;
        fixture.assert_build_count(1).await;
    }
}

#[tokio::test]
async fn ddl_that_changes_values_rebuilds_only_the_indexes_that_read_them() {
    for version in VERSIONS {
        let mut fixture = start_fixture(version, SCHEMA, INDEXES).await;
        for follower_state in FOLLOWER_STATES {
            for change in [
                "ALTER TABLE t ALTER v TYPE int USING v * 100",
                "ALTER TABLE t ALTER v TYPE bigint USING v + 1",
                "ALTER TABLE t DROP v; ALTER TABLE t ADD v int DEFAULT 42",
            ] {
                let previous_build_count = fixture.get_build_count("t_v").await;
                fixture
                    .run_migration(follower_state, &[change, "UPDATE t SET v = id WHERE id < 5"])
                    .await;
                assert_eq!(
                    fixture.assert_matches(BY_V).await.len(),
                    200,
                    "{change} {follower_state:?}"
                );
                fixture.assert_matches(BY_W).await;
                assert!(
                    fixture.get_build_count("t_v").await > previous_build_count,
                    "{change} {follower_state:?}"
                );
            }
        }
        assert_eq!(fixture.get_build_count("t_w").await, 1);
        fixture.assert_verify_succeeds().await;
    }
}

#[tokio::test]
async fn new_rows_are_never_served_with_rows_from_before_a_rewrite() {
    let fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    let old_rows = fixture.postgres.query_rows(BY_V).await;
    let reader = fixture.outrigger.connect_client().await;
    fixture
        .run("ALTER TABLE t ALTER v TYPE int USING v + 100; INSERT INTO t VALUES (201, 1)")
        .await;
    assert_atomic_transition(&reader, BY_V, &old_rows, &fixture.postgres.query_rows(BY_V).await)
        .await;
}

#[tokio::test]
async fn index_is_blocked_while_its_column_is_missing() {
    for version in VERSIONS {
        let mut fixture = start_fixture(version, SCHEMA, INDEXES).await;
        for follower_state in FOLLOWER_STATES {
            let writes = "UPDATE t SET w = 'w1', gone = 9 WHERE id % 9 = 0";
            fixture
                .run_migration(follower_state, &["ALTER TABLE t RENAME v TO gone", writes])
                .await;
            let reason = fixture.wait_until_blocked("t_v").await;
            assert!(reason.contains("t_v") && reason.contains("no column v"), "{reason}");
            fixture.assert_matches(BY_W).await;
            fixture.outrigger.connect_strong_client().await.expect_error(BY_V).await;
            fixture.run("ALTER TABLE t RENAME gone TO v").await;
            fixture.assert_matches(BY_V).await;
        }
        assert_eq!(
            (fixture.get_build_count("t_v").await, fixture.get_build_count("t_w").await),
            (3, 1)
        );
    }
}

#[tokio::test]
async fn enum_label_rename_causes_a_rebuild_and_addition_does_not() {
    const SCHEMA: &str = "CREATE TYPE mood AS ENUM ('low', 'high');
        CREATE TABLE t (id int PRIMARY KEY, v mood); INSERT INTO t VALUES (1, 'high'), (2, 'low')";
    const ORDERED_LOOKUP: &str = "SELECT id, v FROM t ORDER BY v, id";
    for version in VERSIONS {
        let mut fixture = start_fixture(version, SCHEMA, INDEX).await;
        for (id, follower_state) in (3..).zip(FOLLOWER_STATES) {
            let add_label = format!("ALTER TYPE mood ADD VALUE 'mid{id}' BEFORE 'high'");
            fixture
                .run_migration(
                    follower_state,
                    &[&add_label, &format!("INSERT INTO t VALUES ({id}, 'mid{id}')")],
                )
                .await;
            fixture.assert_matches(ORDERED_LOOKUP).await;
            fixture.assert_matches(&format!("SELECT id FROM t WHERE v >= 'mid{id}'")).await;
        }
        fixture.assert_build_count(1).await;
        let swap_labels = "ALTER TYPE mood RENAME VALUE 'low' TO 'x'; ALTER TYPE mood RENAME VALUE 'high' TO 'low';
                    ALTER TYPE mood RENAME VALUE 'x' TO 'high'; UPDATE t SET v = 'low' WHERE id = 3";
        for follower_state in FOLLOWER_STATES {
            fixture.run_migration(follower_state, &[swap_labels]).await;
            fixture.assert_matches(ORDERED_LOOKUP).await;
        }
        fixture.assert_verify_succeeds().await;
    }
}

#[tokio::test]
async fn all_columns_follows_added_and_dropped_columns() {
    const LOOKUP: &str = "SELECT * FROM t WHERE v = 1";
    for version in VERSIONS {
        let postgres = Postgres::builder().with_version(version).start().await;
        let mut fixture = FollowerFixture::prepare(postgres, SCHEMA, INDEXES).await;
        fixture.outrigger.set_option("all_columns", "t").start_and_wait_until_ready().await;
        for (follower_state, change) in [
            (
                FollowerState::Running,
                "ALTER TABLE t ADD doc jsonb DEFAULT '{\"a\": [1, 2.50]}', ADD tags text[]",
            ),
            (FollowerState::Running, "UPDATE t SET tags = '{a,\"b c\",NULL}' WHERE id < 20"),
            (
                FollowerState::Running,
                "ALTER TABLE t ADD at point DEFAULT '(1,2)'; UPDATE t SET at = '(3,4)' WHERE id = 1",
            ),
            (
                FollowerState::Stopped,
                "ALTER TABLE t ADD span int4range; UPDATE t SET span = '[1,5]' WHERE id = 8",
            ),
            (FollowerState::Running, "ALTER TABLE t DROP unused; UPDATE t SET v = 1 WHERE id = 3"),
            (FollowerState::Stopped, "ALTER TABLE t DROP doc; UPDATE t SET v = 1 WHERE id = 4"),
        ] {
            fixture.run_migration(follower_state, &[change]).await;
            fixture.assert_matches(LOOKUP).await;
        }
        fixture.assert_build_count(1).await;
        fixture.assert_verify_succeeds().await;
    }
}

#[tokio::test]
async fn an_unused_column_with_no_binary_form_does_not_stop_the_stream() {
    let fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    fixture.run("ALTER TABLE t ADD acl aclitem[]").await;
    fixture.run("UPDATE t SET acl = '{app=r/app}', v = 77 WHERE id = 1").await;
    fixture.assert_matches(BY_V).await;
    fixture.assert_build_count(1).await;
}

#[tokio::test]
async fn stored_generated_columns_are_followed_on_18_and_refused_before() {
    const SCHEMA: &str =
        "CREATE TABLE t (id int PRIMARY KEY, n int, v int GENERATED ALWAYS AS (n * 2) STORED);
        INSERT INTO t VALUES (1, 1)";
    let fixture = start_fixture(Version::V18, SCHEMA, INDEX).await;
    for change in ["INSERT INTO t VALUES (2, 5)", "ALTER TABLE t ALTER v SET EXPRESSION AS (n * 3)"]
    {
        fixture.run(change).await;
        fixture.assert_matches(BY_V).await;
    }

    let postgres = Postgres::builder().with_version(Version::V15).start().await;
    let mut fixture = FollowerFixture::prepare(postgres, SCHEMA, INDEX).await;
    let (code, process_output) = fixture.outrigger.run_to_exit().await;
    assert!(code == Some(2) && process_output.contains("generated"), "{process_output}");
    fixture.assert_no_slot_or_publication().await;
}

#[tokio::test]
async fn bpchar_citext_and_domain_columns_compare_as_on_the_source() {
    const SCHEMA: &str = "CREATE EXTENSION citext; CREATE DOMAIN positive AS int CHECK (VALUE > 0);
        CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t (id int PRIMARY KEY, code char(6), mail citext, n positive, b text COLLATE blind,
                        ip inet, doc jsonb);
        INSERT INTO t VALUES (1, 'ab', 'Änne@X', 5, 'a', '10.0.0.0/8', '{\"k\": \"é\", \"p\": {\"q\": 1.0}}')";
    const INDEXES: &str = "CREATE INDEX ON t (code); CREATE INDEX ON t (mail); CREATE INDEX ON t (n);
        CREATE INDEX ON t (ip); CREATE INDEX by_k ON t ((doc ->> 'k')); CREATE INDEX by_q ON t ((doc #>> '{p,q}'));
        CREATE INDEX by_prefix ON t (upper(mail::text) text_pattern_ops); CREATE INDEX by_n ON t (coalesce(n, 7));";
    for version in VERSIONS {
        let fixture = start_fixture(version, SCHEMA, INDEXES).await;
        fixture.run("INSERT INTO t VALUES (2, 'ab  ', 'änne@x', NULL, 'A', '10.0.0.0/8', '{\"k\": \"é\", \"p\": {\"q\": 1.0}}')").await;
        for condition in [
            "code = 'ab '",
            "mail = 'ÄNNE@x'",
            "coalesce(n, 7) >= 5",
            "ip = '10.0.0.0/8'",
            "doc ->> 'k' = 'é'",
            "doc #>> '{p,q}' = '1.0'",
            "upper(mail::text) LIKE 'ÄN%'",
        ] {
            let actual_rows = fixture
                .assert_matches(&format!("SELECT id, code, mail FROM t WHERE {condition}"))
                .await;
            assert_eq!(actual_rows.len(), 2, "{condition}");
        }
        let reload_output = fixture.outrigger.reload_indexes("CREATE INDEX t_b ON t (b);").await;
        assert!(
            reload_output.code == Some(2) && reload_output.stderr.contains("t_b"),
            "{reload_output:?}"
        );
    }
}

#[tokio::test]
async fn new_rows_are_never_served_with_rows_of_an_older_composite_type() {
    const LOOKUP: &str = "SELECT c FROM t WHERE v = 1";
    let schema = "CREATE TYPE pair AS (a int); CREATE TABLE t (id int PRIMARY KEY, v int, c pair);
                  INSERT INTO t VALUES (1, 1, ROW(1))";
    let fixture = FollowerFixture::start(schema, "CREATE INDEX t_v ON t (v) INCLUDE (c)").await;
    fixture.run("INSERT INTO t VALUES (2, 1, ROW(2))").await;
    let (old_rows, reader) =
        (fixture.assert_matches(LOOKUP).await, fixture.outrigger.connect_client().await);
    fixture
        .run("ALTER TYPE pair ADD ATTRIBUTE b int; INSERT INTO t VALUES (3, 1, ROW(3, 3))")
        .await;
    assert_atomic_transition(
        &reader,
        LOOKUP,
        &old_rows,
        &fixture.postgres.query_rows(LOOKUP).await,
    )
    .await;
}

#[tokio::test]
async fn column_is_not_served_after_all_columns_is_unset() {
    const UNUSED_COLUMN_LOOKUP: &str = "SELECT unused FROM t WHERE v = 1";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, INDEXES).await;
    fixture.outrigger.set_option("all_columns", "t").start_and_wait_until_ready().await;
    fixture.assert_matches(UNUSED_COLUMN_LOOKUP).await;
    fixture.outrigger.unset_option("all_columns").restart().await;
    assert_eq!(
        fixture
            .outrigger
            .connect_client()
            .await
            .expect_error(UNUSED_COLUMN_LOOKUP)
            .await
            .code()
            .code(),
        "0A000"
    );
    fixture.assert_build_count(1).await;
}

/// Repeats `lookup` until it returns `new_rows`. Asserts that each earlier attempt returns
/// `old_rows` or fails with SQLSTATE 55000.
async fn assert_atomic_transition(reader: &Client, lookup: &str, old_rows: &Rows, new_rows: &Rows) {
    loop {
        match reader.try_query_rows(lookup).await {
            Ok(rows) if rows == *new_rows => break,
            Ok(rows) => assert_eq!(rows, *old_rows),
            Err(error) => assert_eq!(error.code().map(|code| code.code()), Some("55000")),
        }
    }
}
