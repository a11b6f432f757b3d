//! The effect of the publication on the application's migrations, and on a role that owns no table.

use super::*;

const SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, v int);
    CREATE TABLE a (LIKE t INCLUDING ALL); CREATE TABLE c (LIKE t INCLUDING ALL);
    CREATE TABLE b (LIKE t INCLUDING ALL) PARTITION BY LIST (id);
    CREATE TABLE b_leaf PARTITION OF b DEFAULT;
    INSERT INTO t SELECT i, i % 3 FROM generate_series(1, 50) i; INSERT INTO a TABLE t;
    INSERT INTO b TABLE t; INSERT INTO c TABLE t";
const LOOKUP: &str = "SELECT id, v FROM t WHERE v >= 0";

fn format_indexes(tables: &[&str]) -> String {
    tables.iter().map(|table| format!("CREATE INDEX {table}_v ON {table} (v);")).collect()
}

/// Starts a follower of `t` as the role `reader`, which owns the publication and no table.
async fn start_as_reader() -> FollowerFixture {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, INDEX).await;
    let setup = "CREATE ROLE reader LOGIN REPLICATION PASSWORD 'pw'; GRANT SELECT ON t, a TO reader;
        CREATE PUBLICATION outrigger_main FOR TABLE t; ALTER PUBLICATION outrigger_main OWNER TO reader";
    fixture.postgres.connect_admin().await.run(setup).await;
    let url = fixture.postgres.get_url().replace("app:app-secret", "reader:pw");
    fixture.outrigger.set_option("source", url).start_and_wait_until_ready().await;
    fixture
}

/// Waits until the follower has read the current catalog and updated the publication to match.
async fn wait_for_publication_update(fixture: &FollowerFixture) {
    // The publication is updated after lookups see a catalog snapshot and before the next catalog
    // read begins. So wait for two catalog reads.
    for target in [10, 11] {
        fixture.run(&format!("ALTER TABLE t ALTER v SET STATISTICS {target}")).await;
        fixture.assert_matches(LOOKUP).await;
    }
}

#[tokio::test]
async fn no_table_is_locked_while_the_lock_of_another_is_awaited() {
    const FOLLOWER_LOCKS_QUERY: &str =
        "SELECT count(*) FILTER (WHERE granted), bool_or(NOT granted)
        FROM pg_locks JOIN pg_stat_activity USING (pid)
        WHERE application_name = 'outrigger' AND relation >= 16384
        GROUP BY pid HAVING bool_or(NOT granted)";
    for (version, is_first_start) in [(Version::V15, false), (Version::V18, true)] {
        let postgres = Postgres::builder().with_version(version).start().await;
        let mut fixture = FollowerFixture::prepare(postgres, SCHEMA, INDEX).await;
        let (indexes, lock_holder) =
            (format_indexes(&["a", "b", "c", "t"]), fixture.postgres.connect_client().await);
        lock_holder.run("BEGIN; LOCK b IN SHARE UPDATE EXCLUSIVE MODE").await;
        if is_first_start {
            fixture.outrigger.write_indexes(indexes);
            fixture.outrigger.start();
        } else {
            fixture.outrigger.start_and_wait_until_ready().await;
            fixture.outrigger.reload_indexes(&indexes).await.expect_success();
        }
        let locks = wait_until_ok("the follower to wait for a lock", async || {
            fixture
                .postgres
                .query_rows(FOLLOWER_LOCKS_QUERY)
                .await
                .pop()
                .ok_or("no lock request is waiting")
        });
        assert_eq!(locks.await[0].as_deref(), Some("0"), "locks held while waiting");

        let (reason, pid) = (
            fixture.wait_until_blocked("b_v").await,
            lock_holder.query_value("SELECT pg_backend_pid()"),
        );
        assert!(reason.contains(&format!("backend {}", pid.await)), "{reason}");
        fixture.assert_matches("SELECT id FROM a WHERE v = 1").await;
        fixture.assert_matches("SELECT id FROM c WHERE v = 1").await;
        lock_holder.run("COMMIT").await;
        fixture.assert_matches("SELECT id FROM b WHERE v = 1").await;
    }
}

#[tokio::test]
async fn a_table_that_an_administrator_publishes_stays_published_until_the_reload() {
    let fixture = start_as_reader().await;
    let reload_output = fixture.outrigger.reload_indexes(&format_indexes(&["a", "t"])).await;
    let statement = reload_output.stderr.lines().find(|line| line.contains("ALTER PUBLICATION"));
    fixture
        .postgres
        .connect_admin()
        .await
        .run(statement.expect("a statement for an administrator"))
        .await;
    wait_for_publication_update(&fixture).await;
    fixture.outrigger.run_cli(&["reload"]).await.expect_success();
    fixture.assert_matches("SELECT id FROM a WHERE v = 1").await;

    fixture.outrigger.reload_indexes(INDEX).await.expect_success();
    wait_until("table a to be unpublished", async || {
        fixture.list_published_tables().await == create_rows(&[&["t"]])
    })
    .await;
}

#[tokio::test]
async fn a_blocked_table_stays_published_and_recovers_without_an_administrator() {
    let fixture = start_as_reader().await;
    for (block, unblock) in [
        ("REVOKE SELECT ON t FROM reader", "GRANT SELECT ON t TO reader"),
        ("ALTER TABLE t RENAME v TO w", "ALTER TABLE t RENAME w TO v"),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "ALTER TABLE t DISABLE ROW LEVEL SECURITY"),
        (
            "ALTER TABLE t REPLICA IDENTITY FULL, DROP CONSTRAINT t_pkey",
            "ALTER TABLE t ADD PRIMARY KEY (id), REPLICA IDENTITY DEFAULT",
        ),
    ] {
        fixture.run(block).await;
        fixture.wait_until_blocked("t_v").await;
        fixture.run("UPDATE t SET id = id + 100 WHERE id % 2 = 0").await;
        fixture.run(unblock).await;
        fixture.assert_matches(LOOKUP).await;
    }
    fixture.run("ALTER TABLE t RENAME TO renamed").await;
    fixture.wait_until_blocked("t_v").await;
    fixture.run("UPDATE renamed SET v = v + 1; ALTER TABLE renamed RENAME TO t").await;
    fixture.assert_matches(LOOKUP).await;
    fixture.assert_verify_succeeds().await;
}

#[tokio::test]
async fn a_table_is_unpublished_when_its_replica_identity_gains_an_unpublished_column() {
    let fixture = FollowerFixture::start_on(
        Postgres::builder().with_version(Version::V18).start().await,
        SCHEMA,
        INDEX,
    )
    .await;
    let application = fixture.postgres.connect_client().await;
    let migration =
        "ALTER TABLE t REPLICA IDENTITY FULL, ADD w int GENERATED ALWAYS AS (v) VIRTUAL";
    application.run(migration).await;
    let update = async || application.try_query_rows("UPDATE t SET v = v + 1").await;
    wait_until_ok("UPDATE to work", update).await;
}

/// Returns the SQL blocks of docs/migrations.md: the safe forms of migrations that would otherwise
/// fail while a table is published.
fn read_documented_migrations() -> Vec<&'static str> {
    let blocks = include_str!("../../docs/migrations.md").split("```sql\n").skip(1);
    blocks.filter_map(|block| Some(block.split_once("```")?.0)).collect()
}

#[tokio::test]
async fn the_documented_migrations_make_no_statement_fail() {
    const DOCUMENTED_SCHEMA: &str = "
        CREATE TABLE orders (id int PRIMARY KEY, new_id bigint, v int);
        INSERT INTO orders SELECT i, NULL, i % 3 FROM generate_series(1, 50) i;
        CREATE TABLE events (id int NOT NULL, year int, v int) PARTITION BY LIST (year);
        CREATE TABLE events_2029 PARTITION OF events (PRIMARY KEY (id)) FOR VALUES IN (2029);
        INSERT INTO events VALUES (1, 2029, 1)";
    let [replace_key, create_partition] = read_documented_migrations()[..] else {
        panic!("docs/migrations.md must have two SQL blocks");
    };
    for version in VERSIONS {
        let fixture =
            start_fixture(version, DOCUMENTED_SCHEMA, &format_indexes(&["orders", "events"])).await;
        let application = fixture.postgres.connect_client().await;
        for undocumented_migration in [
            "ALTER TABLE orders DROP CONSTRAINT orders_pkey; UPDATE orders SET new_id = id",
            "CREATE TABLE keyless PARTITION OF events DEFAULT; UPDATE events SET v = 2",
        ] {
            assert!(
                application
                    .expect_error(undocumented_migration)
                    .await
                    .message()
                    .contains("replica identity")
            );
        }

        // Run `replace_key` in one transaction, and then again with a commit after each statement.
        application.run(replace_key).await;
        fixture.assert_matches("SELECT new_id, v FROM orders WHERE v >= 0").await;
        for statement in replace_key.split_inclusive(';') {
            application.run(statement).await;
            application.run("UPDATE orders SET v = v + 1 WHERE id < 10").await;
        }
        fixture.assert_matches("SELECT new_id, v FROM orders WHERE v >= 0").await;

        application.run(&format!("{create_partition} UPDATE events SET v = 3")).await;
        application
            .run("INSERT INTO events VALUES (1, 2030, 1); UPDATE events SET v = v + 1")
            .await;
        fixture.assert_matches("SELECT id, v FROM events WHERE v >= 0").await;
        assert_eq!(fixture.get_build_count("events_v").await, 1);
        fixture.assert_verify_succeeds().await;
    }
}
