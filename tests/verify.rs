//! `outrigger verify`, on stores that the test corrupts and on intact ones under load.

use std::ops::ControlFlow;

use outrigger_apply::storage::{Read, Storage};
use outrigger_index::ids::KeyspaceId;
use outrigger_index::schema::Table;
use outrigger_index::writes::Writes;
use outrigger_store::Store;
use serde_json::{Value, json};

use crate::support::*;

const SCHEMA: &str = "CREATE TABLE t (id int PRIMARY KEY, v int, w int, body text);
                      ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
                      INSERT INTO t SELECT g, g, g FROM generate_series(1, 300) g;
                      UPDATE t SET body = repeat('x', 9000) WHERE id = 10";
const INDEXES: &str =
    "CREATE INDEX t_v ON t (v) INCLUDE (w); CREATE INDEX t_w ON t (w) INCLUDE (body);";
const LOOKUP: &str = "SELECT id, w FROM t WHERE v > 0";

on_15_and_18!(verify_reports_no_false_positive_under_load);

/// Deletes the key of id 10, gives id 20 the value of id 21, and restores the key of the deleted id
/// 30.
async fn start_with_corruption(get_keyspace: fn(&Table) -> KeyspaceId) -> FollowerFixture {
    let mut fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    fixture.outrigger.terminate().await;
    let directory = fixture.outrigger.get_data_dir().join("store");
    let mut entries_by_id = vec![(Vec::new(), Vec::new())];
    {
        let store = Store::open(&directory, 64 << 20).unwrap();
        let keyspace =
            get_keyspace(&store.read_committed_state().unwrap().metadata.schema.tables[0]);
        let collect_entry = |key: &[u8], value: &[u8]| {
            entries_by_id.push((key.to_vec(), value.to_vec()));
            Ok(ControlFlow::Continue(()))
        };
        store
            .create_writer()
            .unwrap()
            .scan_each(&keyspace.to_prefix()[..]..&keyspace.to_end_key()[..], collect_entry)
            .unwrap();
    }

    fixture.run("DELETE FROM t WHERE id = 30").await;
    fixture.outrigger.start();
    fixture.assert_matches(LOOKUP).await;
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
    fixture.outrigger.terminate().await;
    {
        let (store, mut corrupting_writes) =
            (Store::open(&directory, 64 << 20).unwrap(), Writes::default());
        corrupting_writes.delete(&entries_by_id[10].0);
        corrupting_writes.put(&entries_by_id[20].0, &entries_by_id[21].1);
        corrupting_writes.put(&entries_by_id[30].0, &entries_by_id[30].1);
        let writer = store.create_writer().unwrap();
        writer.stage_writes(&mut corrupting_writes).unwrap();
        writer.commit(&store.read_committed_state().unwrap().checkpoint.unwrap(), None).unwrap();
    }
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture
}

/// Asserts that exactly that corruption is found in `index`, or in the rows if `None`. Repairs it.
async fn assert_corruption_detected_and_repaired(
    fixture: &FollowerFixture,
    index: Option<&str>,
) -> Status {
    let output = fixture.outrigger.run_cli(&["verify", "--json"]).await;
    assert_eq!(output.code, Some(1), "{output:?}");
    let verify_results = output.parse_json()["findings"].take();
    assert_eq!(verify_results.as_array().map(Vec::len), Some(3));
    for verify_result in verify_results.as_array().unwrap() {
        assert_eq!(verify_result["checked"], 299);
        for (kind, id) in [("missing", 10), ("different", 20), ("extra", 30)] {
            let examples = (verify_result["index"].as_str() == index).then(|| format!("id = {id}"));
            let examples = Vec::from_iter(examples);
            let expected: Value = json!({ "count": examples.len(), "examples": examples });
            assert_eq!(verify_result[kind], expected, "{verify_result}");
        }
    }

    let output = fixture.outrigger.run_cli(&["verify", "--repair"]).await;
    assert!(output.code == Some(1) && output.stdout.contains("missing: id = 10"), "{output:?}");
    // After the repair has begun, no lookup returns corrupt data.
    fixture.assert_matches(LOOKUP).await;
    let status = fixture.outrigger.wait_until_ready().await;
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
    status
}

#[tokio::test]
async fn corrupt_rows_are_detected_and_their_table_is_reloaded() {
    let fixture = start_with_corruption(|table| table.row_keyspace).await;
    let status = assert_corruption_detected_and_repaired(&fixture, None).await;
    assert_eq!((status.get_build_count("t_v"), status.get_build_count("t_w")), (2, 2));
}

#[tokio::test]
async fn corrupt_entries_are_detected_and_only_their_index_is_rebuilt() {
    let fixture = start_with_corruption(|table| table.indexes[0].keyspace).await;
    fixture.outrigger.run_cli(&["verify", "t_w"]).await.expect_success();
    assert_eq!(fixture.outrigger.run_cli(&["verify", "t_x"]).await.code, Some(2));
    let status = assert_corruption_detected_and_repaired(&fixture, Some("t_v")).await;
    assert_eq!((status.get_build_count("t_v"), status.get_build_count("t_w")), (2, 1));
    assert_eq!(status["counters"]["loaded_rows"], 0);
}

#[tokio::test]
async fn update_that_needs_the_toast_value_of_a_missing_row_reloads_its_table() {
    for change in ["w = 0", "id = 0"] {
        let fixture = start_with_corruption(|table| table.row_keyspace).await;
        fixture.run(&format!("UPDATE t SET {change} WHERE id = 10")).await;
        fixture
            .outrigger
            .wait_for_status("a second build", |status| status.get_build_count("t_w") == 2)
            .await;
        fixture.assert_matches("SELECT id, body FROM t WHERE w >= 0").await;
        fixture.outrigger.run_cli(&["verify"]).await.expect_success();
    }
}

#[tokio::test]
async fn verify_succeeds_at_a_round_trip_time_above_its_initial_writer_pause() {
    let schema = format!("{TABLE} INSERT INTO t VALUES (1, 'a')");
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, &schema, INDEX).await;
    let proxy = DelayProxy::start(fixture.postgres.get_port()).await;
    let url = Postgres::format_url(&[proxy.get_port()]) + "?connect_timeout=60";
    fixture.outrigger.set_option("source", url).start_and_wait_until_ready().await;
    proxy.set_round_trip_time(std::time::Duration::from_millis(520));
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
}

async fn verify_reports_no_false_positive_under_load(version: Version) {
    let postgres = Postgres::builder().with_version(version).start().await;
    let fixture = FollowerFixture::start_on(postgres, SCHEMA, INDEXES).await;
    let writers = (0..4).map(async |writer| {
        let client = fixture.postgres.connect_client().await;
        // Commits that do not wait for their flush are visible before they can be streamed.
        client.run(&format!("SET synchronous_commit = {}", writer % 2 == 0)).await;
        for step in 0..=i32::MAX {
            let (id, other_id) = (step % 75 * 4 + writer + 1, 1000 + step % 20 * 4 + writer);
            let statements = format!(
                "UPDATE t SET id = -id, v = v + 1, w = {step} WHERE id IN ({id}, -{id});
                 DELETE FROM t WHERE id = {other_id} + 4;
                 INSERT INTO t VALUES ({other_id}, 1, 1) ON CONFLICT DO NOTHING"
            );
            client.run(&statements).await;
        }
    });
    let verify_repeatedly = async {
        let mut positions = Vec::new();
        while positions.len() < 10 {
            let output = fixture.outrigger.run_cli(&["verify", "--json"]).await;
            assert_eq!(output.code, Some(0), "{output:?}");
            positions.push(output.parse_json()["findings"][0]["position"].take());
            positions.dedup();
        }
    };
    tokio::select! {
        _ = futures_util::future::join_all(writers) => {}
        () = verify_repeatedly => {}
    }
}
