//! Changing the indexes file.

use super::*;

const SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, v int, w int); CREATE TABLE u (LIKE t INCLUDING ALL);
    INSERT INTO t SELECT i, i % 7, i % 11 FROM generate_series(1, 30000) i; INSERT INTO u VALUES (1, 1, 1)";
const V_INDEX: &str = "CREATE INDEX t_v ON t (v) INCLUDE (w);";
const BY_V: &str = "SELECT count(*) FROM t WHERE v = 3";
const BY_W: &str = "SELECT id FROM t WHERE w = 3";

async fn reload_indexes(fixture: &FollowerFixture, indexes: &str) {
    let output = fixture.outrigger.reload_indexes(indexes).await;
    assert_eq!(output.code, Some(0), "{output:?}");
}

#[tokio::test]
async fn new_index_is_backfilled_after_reload_sighup_or_restart() {
    let mut fixture = FollowerFixture::start(SCHEMA, V_INDEX).await;
    reload_indexes(&fixture, &format!("{V_INDEX} CREATE INDEX t_w ON t (w);")).await;
    fixture.run("UPDATE t SET w = 3 WHERE id % 100 = 0; DELETE FROM t WHERE id % 101 = 0").await;
    fixture.assert_matches(BY_W).await;

    fixture.outrigger.write_indexes(format!("{V_INDEX} CREATE INDEX by_hangup ON t (w, v);"));
    fixture.outrigger.send_signal(Signal::SIGHUP);
    fixture
        .outrigger
        .wait_for_status("the index", |status| status.get_index("by_hangup")["state"] == "ready")
        .await;
    assert_eq!(fixture.get_loaded_row_count().await, 30000);

    fixture.outrigger.write_indexes(format!("{V_INDEX} CREATE INDEX by_restart ON t (w DESC);"));
    fixture.outrigger.restart().await;
    fixture.assert_matches(BY_W).await;
    assert_eq!(fixture.get_loaded_row_count().await, 0);
    fixture.assert_build_count(1).await;
    fixture.assert_verify_succeeds().await;
}

#[tokio::test]
async fn existing_indexes_follow_writes_during_a_backfill() {
    const ROW_COUNT: u64 = 150_000;
    let schema = format!(
        "{SCHEMA}; INSERT INTO t SELECT i, 0, i FROM generate_series(30001, {ROW_COUNT}) i"
    );
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, &schema, V_INDEX).await;
    fixture.outrigger.set_option("ingress_deadline", INGRESS_DEADLINE);
    // With a low `memory` and many index entries, the backfill takes many steps on any machine.
    fixture.outrigger.set_option("memory", "64MB").start_and_wait_until_ready().await;
    let added_indexes = (0..12).map(|n| format!("CREATE INDEX t_w{n} ON t (w, v);"));
    let indexes = format!("{V_INDEX} {}", String::from_iter(added_indexes));
    let (source, strong_client) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_strong_client().await);
    let get_progress =
        async || fixture.outrigger.get_status().await.get_index("t_w0")["progress"].as_f64();

    let steady_writes = async {
        let writer = fixture.postgres.connect_client().await;
        for id in (2..=ROW_COUNT).step_by(997).cycle() {
            writer.run(&format!("UPDATE t SET w = w + 1 WHERE id = {id}")).await;
            tokio::time::sleep(std::time::Duration::from_millis(2)).await;
        }
    };
    let count_visible_commits = async {
        reload_indexes(&fixture, &indexes).await;
        let (mut visible_commit_count, mut last_progress) = (0, get_progress().await);
        while let Some(fraction) = last_progress {
            source.run("UPDATE t SET v = least(v, 0) - 1 WHERE id = 1").await;
            assert_same_result(&source, &strong_client, "SELECT v FROM t WHERE v < 0").await;
            last_progress = get_progress().await;
            visible_commit_count +=
                u32::from(fraction > 0.0 && last_progress.is_some_and(|fraction| fraction < 1.0));
        }
        visible_commit_count
    };
    let visible_commit_count = tokio::select! {
        count = count_visible_commits => count,
        () = steady_writes => unreachable!("the writes never end"),
    };
    assert!(
        visible_commit_count >= 2,
        "{visible_commit_count} commits became visible during the backfill"
    );
    assert_eq!(fixture.get_loaded_row_count().await, ROW_COUNT);
    fixture.assert_build_count(1).await;
    fixture.assert_verify_succeeds().await;
}

#[tokio::test]
async fn existing_indexes_serve_lookups_while_a_new_column_is_loaded() {
    for version in VERSIONS {
        let postgres = Postgres::builder().with_version(version).start().await;
        let mut fixture = FollowerFixture::prepare(postgres, SCHEMA, V_INDEX).await;
        fixture.outrigger.set_option("ingress_deadline", INGRESS_DEADLINE);
        fixture.outrigger.set_option("load_rate", "1MB").start_and_wait_until_ready().await;
        fixture.run("ALTER TABLE t ADD added int DEFAULT 42").await;
        // The load cannot begin until this transaction ends.
        let open_writer = fixture.postgres.connect_client().await;
        open_writer.run("BEGIN; UPDATE t SET v = 3 WHERE id = 1").await;
        reload_indexes(&fixture, &format!("{V_INDEX} CREATE INDEX t_added ON t (added);")).await;
        let (source, strong_client) = (
            fixture.postgres.connect_client().await,
            fixture.outrigger.connect_strong_client().await,
        );
        let added_column_lookup = "SELECT count(*) FROM t WHERE added = 42";
        assert_eq!(strong_client.expect_error(added_column_lookup).await.code().code(), "55000");
        assert_same_result(&source, &strong_client, BY_V).await;
        open_writer.run("COMMIT").await;
        while let Err(error) = strong_client.try_query_rows(added_column_lookup).await {
            assert_eq!(error.code().map(|code| code.code()), Some("55000"), "{error:?}");
            source.run("UPDATE t SET v = v + 1, added = 0 WHERE id = (SELECT max(id) FROM t WHERE added = 42)").await;
            assert_same_result(&source, &strong_client, BY_V).await;
        }
        fixture.assert_matches(added_column_lookup).await;
        fixture.assert_build_count(1).await;
        fixture.assert_verify_succeeds().await;
    }
}

#[tokio::test]
async fn changed_index_is_replaced_without_a_lookup_error() {
    let fixture = start_fixture(Version::default(), SCHEMA, V_INDEX).await;
    let (source, strong_client) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_strong_client().await);
    let change = reload_indexes(&fixture, "CREATE INDEX t_v ON t (v, w DESC);");
    let lookups = async {
        while fixture.outrigger.get_status().await.get_build_count("t_v") < 2 {
            assert_same_result(&source, &strong_client, BY_V).await;
        }
    };
    tokio::join!(change, lookups);
    fixture.assert_matches("SELECT w FROM t WHERE v = 2 ORDER BY w DESC LIMIT 5").await;
    fixture.assert_verify_succeeds().await;
}

#[tokio::test]
async fn dropping_an_index_frees_disk_space_and_unpublishes_its_table() {
    const U_INDEX: &str = "CREATE INDEX u_v ON u (v);";
    let fixture = FollowerFixture::start(SCHEMA, &format!("{V_INDEX} {U_INDEX}")).await;
    let get_sst_bytes = || -> u64 {
        let files = std::fs::read_dir(fixture.outrigger.get_data_dir().join("store"))
            .expect("the store directory is readable");
        let sst_files =
            files.flatten().filter(|file| file.path().extension().is_some_and(|e| e == "sst"));
        sst_files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    };
    wait_until("the loaded rows to be in SST files", async || get_sst_bytes() > 300_000).await;
    reload_indexes(&fixture, U_INDEX).await;
    wait_until("table t to be unpublished", async || {
        fixture.list_published_tables().await == create_rows(&[&["u"]])
    })
    .await;
    wait_until("the SST files to shrink", async || get_sst_bytes() < 50_000).await;
    assert_eq!(
        fixture.outrigger.connect_client().await.expect_error(BY_V).await.code().code(),
        "0A000"
    );
}

#[tokio::test]
async fn invalid_missing_or_empty_indexes_file_changes_nothing() {
    let mut fixture = FollowerFixture::start(SCHEMA, V_INDEX).await;
    for (file, expected_message) in [
        ("CREATE INDEX u_v ON u (v);\nCREATE INDX oops ON t (w);", "line 2"),
        ("CREATE INDEX u_v ON u (v);\n\nCREATE INDEX oops ON t (nowhere);", "line 3"),
        ("CREATE INDEX oops ON nowhere (v);", "line 1"),
        ("-- nothing\n", "no index"),
    ] {
        let output = fixture.outrigger.reload_indexes(file).await;
        assert!(output.code == Some(2) && output.stderr.contains(expected_message), "{output:?}");
    }
    std::fs::remove_file(fixture.outrigger.get_indexes_path()).expect("removing the file");
    assert_eq!(fixture.outrigger.run_cli(&["reload"]).await.code, Some(2));
    fixture.assert_matches(BY_V).await;
    fixture.outrigger.terminate().await;
    assert_eq!(fixture.outrigger.run_to_exit().await.0, Some(2));
    fixture.outrigger.write_indexes(V_INDEX);
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture.assert_build_count(1).await;
    assert_eq!(fixture.list_published_tables().await, create_rows(&[&["t"]]));
}

/// The latency keeps a catalog read with the previous definitions in flight during the reload.
#[tokio::test]
async fn reloaded_index_stays_declared_when_an_earlier_catalog_read_is_applied() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, V_INDEX).await;
    let proxy = DelayProxy::start(fixture.postgres.get_port()).await;
    fixture.outrigger.set_option("source", Postgres::format_url(&[proxy.get_port()]));
    fixture.outrigger.start_and_wait_until_ready().await;
    let (migrator, client) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    proxy.set_round_trip_time(std::time::Duration::from_millis(100));
    let run_ddl = async {
        for target in (1..100).cycle() {
            migrator.run(&format!("ALTER TABLE t ALTER id SET STATISTICS {target}")).await;
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    };
    let reload_and_look_up = async {
        reload_indexes(&fixture, &format!("{V_INDEX} CREATE INDEX t_w ON t (w);")).await;
        wait_until("the new index to serve", async || {
            let result = client.try_query_rows(BY_W).await;
            let code = result.as_ref().err().map(|error| error.code().map(|code| code.code()));
            assert!(code.is_none_or(|code| code == Some("55000")), "{result:?}");
            code.is_none()
        })
        .await;
    };
    tokio::select! {
        () = run_ddl => unreachable!("the DDL never ends"),
        () = reload_and_look_up => {}
    }
}
