//! The store is corrupt, or its disk returns errors. The follower recovers with no operator.

use std::fs;

use super::*;

const COUNT_LOOKUP: &str = "SELECT count(*) FROM t WHERE v > ''";

/// A stopped follower whose rows are in table files.
async fn prepare_stored_rows() -> FollowerFixture {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text COLLATE \"C\");
                  INSERT INTO t SELECT g, md5(g::text) FROM generate_series(1, 5000) g";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, schema, INDEX).await;
    fixture.outrigger.enable_disk_faults().await.start_and_wait_until_ready().await;
    fixture.outrigger.terminate().await;
    fixture
}

/// Flips a bit in every data block but the first, which the follower reads when it starts.
fn corrupt_data_blocks(outrigger: &Outrigger) {
    for path in outrigger.list_store_files(".sst") {
        let mut contents = fs::read(&path).unwrap();
        let length = contents.len();
        (length / 4..length * 3 / 4).step_by(2000).for_each(|offset| contents[offset] ^= 1);
        if length > 100_000 {
            fs::write(path, contents).unwrap();
        }
    }
}

async fn wait_for_discard(fixture: &FollowerFixture, discard_count: usize) {
    let count_discards = || fixture.outrigger.read_log().matches("discarding the store").count();
    wait_until("the store to be discarded", async || count_discards() >= discard_count).await;
}

async fn assert_matches_after_recovery(fixture: &FollowerFixture) {
    fixture.outrigger.wait_until_ready().await;
    fixture.run(INSERT).await;
    fixture.assert_matches(LOOKUP).await;
    fixture.outrigger.run_cli(&["verify"]).await.expect_success();
}

#[tokio::test]
async fn gap_in_the_recovered_logs_causes_a_rebuild_with_its_cause_in_the_status() {
    let mut fixture = start_fixture(Version::default()).await;
    let insert_row = async |outrigger: &Outrigger| {
        fixture.postgres.run(INSERT).await;
        outrigger.assert_matches_source(&fixture.postgres, LOOKUP).await;
    };
    fixture.outrigger.create_log_gap(insert_row, insert_row).await;
    let slot_blocker = open_transaction(&fixture.postgres).await;
    fixture.outrigger.start();
    wait_for_reason(&fixture.outrigger, "lost writes").await;
    let client = fixture.outrigger.connect_client().await;
    client.run(DISABLE_MAX_STALENESS).await;
    assert_refused(&client).await;
    drop(slot_blocker);
    fixture.assert_follows(2).await;
}

#[tokio::test]
async fn corrupt_block_causes_a_rebuild_whether_the_writer_or_a_lookup_reads_it() {
    let mut fixture = prepare_stored_rows().await;
    corrupt_data_blocks(&fixture.outrigger);
    fixture.run("UPDATE t SET v = v || 'x'").await;
    fixture.outrigger.start();
    wait_for_discard(&fixture, 1).await;
    assert_matches_after_recovery(&fixture).await;

    fixture.outrigger.terminate().await;
    corrupt_data_blocks(&fixture.outrigger);
    fixture.outrigger.start();
    // The first answer comes after the rebuild, since no read of the corrupt blocks succeeds.
    let lookup_result = wait_until_ok("an answer", async || {
        fixture.outrigger.try_connect().await?.try_query_rows(COUNT_LOOKUP).await
    });
    assert_eq!(lookup_result.await, fixture.postgres.query_rows(COUNT_LOOKUP).await);
    wait_for_discard(&fixture, 2).await;
    assert_matches_after_recovery(&fixture).await;
    fixture.assert_build_count(3).await;
}

#[tokio::test]
async fn store_that_cannot_be_opened_is_rebuilt_although_the_source_is_down_at_first() {
    let mut fixture = prepare_stored_rows().await;
    let corruptions = [(".sst", true), (".sst", false), ("MANIFEST", true), ("CURRENT", false)];
    for (discard_count, (name_part, keeps_file)) in (1..).zip(corruptions) {
        for path in fixture.outrigger.list_store_files(name_part) {
            if keeps_file { fs::write(path, "?") } else { fs::remove_file(path) }.unwrap();
        }
        fixture.postgres.stop().await;
        fixture.outrigger.start();
        wait_for_discard(&fixture, discard_count).await;
        fixture
            .outrigger
            .wait_for_status("a retry", |status| status.get_state() == "reconnecting")
            .await;
        fixture.postgres.start_process().await;
        assert_matches_after_recovery(&fixture).await;
        fixture.outrigger.terminate().await;
    }
}

#[tokio::test]
async fn transient_io_errors_are_reported_in_the_status_and_cause_no_rebuild() {
    let mut fixture = prepare_stored_rows().await;
    fixture.outrigger.start_and_wait_until_ready().await;
    // Reopening the store must not apply an indexes file that has not been validated.
    fixture.outrigger.write_indexes("CREATE INDEX other ON t (no_such_column);");
    for (fault, reason) in [
        // First, while the block cache is empty.
        (DiskFault::FailReads, "Input/output error"),
        (DiskFault::FailWrites, "Input/output error"),
        (DiskFault::FailSyncs, "Input/output error"),
        (DiskFault::ExceedQuota, "Disk quota exceeded"),
    ] {
        let active_fault = fixture.outrigger.inject_disk_fault(fault);
        fixture.run("UPDATE t SET v = reverse(v) WHERE id % 10 = 0").await;
        assert_eq!(wait_for_reason(&fixture.outrigger, reason).await.get_state(), "blocked");
        if fault != DiskFault::ExceedQuota {
            let url = fixture.outrigger.get_http_url("/healthz");
            let is_closed = async || create_http_client().get(&url).send().await.is_err();
            wait_until("/healthz to fail", is_closed).await;
        }
        drop(active_fault);
        assert_matches_after_recovery(&fixture).await;
    }
    fixture.assert_build_count(1).await;
    assert!(!fixture.outrigger.read_log().contains("discarding"));
}

#[tokio::test]
async fn file_that_stays_unreadable_on_a_working_disk_causes_a_rebuild() {
    let mut fixture = prepare_stored_rows().await;
    let active_fault = fixture.outrigger.inject_disk_fault(DiskFault::FailTableReads);
    fixture.outrigger.start();
    assert_eq!(
        wait_for_reason(&fixture.outrigger, "Input/output error").await.get_state(),
        "blocked"
    );
    wait_for_discard(&fixture, 1).await;
    drop(active_fault);
    assert_matches_after_recovery(&fixture).await;
}

#[tokio::test]
async fn repeated_corruption_delays_the_rebuild_and_sigterm_ends_the_delay() {
    let mut fixture = prepare_stored_rows().await;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let store_directory = fixture.outrigger.get_store_directory();
    fs::write(store_directory.join("DISCARDS"), format!("{now}\n").repeat(10)).unwrap();
    fs::write(store_directory.join("CURRENT"), "?").unwrap();
    fixture.outrigger.start();
    let status = wait_for_reason(&fixture.outrigger, "Corruption").await;
    assert_eq!(status.get_state(), "blocked");
    assert!(status["remedy"].to_string().contains("replace"), "{status}");
    fixture.outrigger.terminate().await;
    assert!(!fixture.outrigger.read_log().contains("discarding"));
}
