//! Builds that do not fit on the disk, and dropping an index from a disk that is full.

use super::volume::Volume;
use super::*;

/// About 10 MB that do not compress, which the store holds twice.
const LARGE_TABLE: &str = "
    CREATE TABLE large (id int PRIMARY KEY, v int, payload text);
    INSERT INTO large SELECT g, g, (SELECT string_agg(md5((g * 100 + k)::text), '')
                                    FROM generate_series(1, 30) k)
    FROM generate_series(1, 10000) g";
const LARGE_INDEX: &str = "CREATE INDEX large_v ON large (v) INCLUDE (payload);";
const LARGE_LOOKUP: &str = "SELECT count(*) FROM large WHERE v > 0";

async fn start_on_volume(indexes: &str, memory_megabytes: u32) -> (FollowerFixture, Volume) {
    let mut fixture = prepare_fixture(Postgres::builder()).await;
    fixture.run(LARGE_TABLE).await;
    fixture.outrigger.write_indexes(indexes);
    let volume = Volume::mount(&mut fixture.outrigger, 2 * memory_megabytes).await;
    volume.start_follower(fixture.outrigger.set_option("memory", format!("{memory_megabytes}MB")));
    fixture.outrigger.wait_until_ready().await;
    (fixture, volume)
}

/// Declares `indexes`, and waits until the build of `name` is paused while `t_v` keeps following.
async fn assert_build_pauses(fixture: &FollowerFixture, indexes: &str, name: &str) {
    fixture.outrigger.reload_indexes(indexes).await.expect_success();
    let is_blocked = |status: &Status| status.get_index(name)["state"] == "blocked";
    let status = fixture.outrigger.wait_for_status("the build to pause", is_blocked).await;
    assert!(status.get_index(name)["reason"].to_string().contains("disk space"), "{status}");
    assert!(status.get_index(name)["remedy"].to_string().contains("outrigger reload"), "{status}");
    fixture.run(INSERT).await;
    fixture.assert_matches(LOOKUP).await;
    assert!(!fixture.outrigger.read_log().contains("No space left"));
}

#[tokio::test]
async fn load_and_backfill_pause_before_the_disk_is_full_and_continue_when_there_is_space() {
    let (fixture, volume) = start_on_volume(INDEX, 128).await;
    let load_indexes = format!("{INDEX} {LARGE_INDEX}");
    let backfill_indexes = format!("{load_indexes} CREATE INDEX large_payload ON large (payload);");
    for (indexes, name) in [(&load_indexes, "large_v"), (&backfill_indexes, "large_payload")] {
        // A pending compaction of the loaded data can take or free 20 MB. The disk then neither is
        // full nor has the 51 MB that the backfill requires.
        volume.fill_free_space(28 << 20);
        assert_build_pauses(&fixture, indexes, name).await;
        volume.remove_padding_file();
        fixture.assert_build_count(1).await;
        fixture.assert_matches(LARGE_LOOKUP).await;
    }
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
}

#[tokio::test]
async fn index_is_dropped_from_a_full_disk_by_a_reload_or_a_restart() {
    for should_restart in [false, true] {
        let (mut fixture, volume) = start_on_volume(&format!("{INDEX} {LARGE_INDEX}"), 64).await;
        wait_until("the reserve file", async || volume.get_file_bytes("RESERVE") > 0).await;
        // RocksDB's own compactions can free space after the disk was filled.
        wait_until_ok("the disk to be full", async || {
            volume.fill_free_space(0);
            fixture.run("UPDATE large SET payload = reverse(payload) WHERE id < 20").await;
            let status = fixture.outrigger.get_status().await;
            status["reason"].to_string().contains("No space left").then_some(()).ok_or(status)
        })
        .await;

        if should_restart {
            fixture.outrigger.kill().await;
            fixture.outrigger.write_indexes(INDEX);
            volume.start_follower(&mut fixture.outrigger);
        } else {
            fixture.outrigger.reload_indexes(INDEX).await.expect_success();
        }
        wait_until("the files of large_v to be deleted", async || {
            volume.get_file_bytes(".sst") < 1 << 20
        })
        .await;
        fixture.outrigger.wait_until_ready().await;
        fixture.assert_follows(1).await;
    }
}
