//! The `status` subcommand, for each state of the follower.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;

#[tokio::test]
async fn status_reports_running_reconnecting_and_stopped_follower() {
    let FollowerFixture { mut outrigger, mut postgres } =
        FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    assert_output_contains(&outrigger.run_cli(&["status"]).await, 3, "no follower has run in");
    outrigger.start();
    let text = outrigger.run_cli(&["status", "--wait", "90s"]).await.expect_success();
    assert!(text.starts_with("Following: 1 index ready\n") && !text.contains('\x1b'), "{text}");
    assert!(text.lines().all(|line| line.len() <= 80), "{text}");
    let running_status =
        outrigger.wait_for_status("retained WAL and an acknowledged position", |status| {
            status["source"]["retained_wal_bytes"].is_number()
                && status.get_position("acknowledged") > 0
        });
    let running_status = running_status.await;
    insta::assert_json_snapshot!("running", to_json_shape(&running_status));

    postgres.stop().await;
    outrigger
        .wait_for_status("the reconnecting state", |status| status.get_state() == "reconnecting")
        .await;
    assert_output_contains(&outrigger.run_cli(&["status"]).await, 1, "Reconnecting:");
    assert_eq!(outrigger.run_cli(&["status", "--wait", "300ms"]).await.code, Some(1));
    outrigger.terminate().await;
    assert_output_contains(&outrigger.run_cli(&["status"]).await, 3, "the source cannot be asked");

    // `status` reads `source` from the data directory, which does not store the password.
    postgres.start_process().await;
    postgres.run("INSERT INTO t SELECT n, 'a' FROM generate_series(1, 20000) n").await;
    outrigger.unset_option("source").set_env("PGPASSWORD", Postgres::PASSWORD);
    assert_output_contains(
        &outrigger.run_cli(&["status"]).await,
        3,
        "MB of WAL, and is lost after",
    );
    assert_output_contains(&outrigger.run_cli(&["status"]).await, 3, "t_v public.t - stored");
    let stopped_status = outrigger.get_status().await;
    assert!(
        stopped_status["source"]["retained_wal_bytes"].as_u64().unwrap() > 1 << 20,
        "{stopped_status}"
    );
    assert!(
        (1..postgres.get_flush_lsn().await).contains(&stopped_status.get_position("durable")),
        "{stopped_status}"
    );
    insta::assert_json_snapshot!("stopped", to_json_shape(&stopped_status));
}

#[tokio::test]
async fn status_reports_suspended_follower_as_unresponsive() {
    let fixture = FollowerFixture::start(TABLE, INDEX).await;
    fixture.outrigger.pause();
    let expected_message =
        format!("outrigger process {} has not answered", fixture.outrigger.get_pid());
    assert_output_contains(&fixture.outrigger.run_cli(&["status"]).await, 1, &expected_message);
}

#[tokio::test]
async fn status_watch_writes_plain_text_to_pipe_until_it_is_closed() {
    let fixture = FollowerFixture::start(TABLE, INDEX).await;
    let mut watch =
        tokio::process::Command::from(fixture.outrigger.build_command(&["status", "--watch"]));
    let watch = watch.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut watch = watch.spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut id = 0;
    wait_until("throughput in the graph", async || {
        id += 1;
        fixture
            .run(&format!("INSERT INTO t SELECT {id} * 100 + n, 'a' FROM generate_series(0, 99) n"))
            .await;
        let line = lines.next_line().await.unwrap().unwrap();
        assert!(!line.contains('\x1b') && line.chars().count() <= 80, "{line}");
        line.contains("Rows/s") && line.contains('█')
    })
    .await;
    drop(lines);
    assert_eq!(watch.wait_with_output().await.unwrap().stderr, b"");
}
