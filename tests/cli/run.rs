//! The `run` subcommand: its password, data directory lock, signals, logs and systemd
//! notifications.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tokio::net::UnixDatagram;

use super::*;

async fn prepare_fixture() -> FollowerFixture {
    FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await
}

/// Asserts recursively that `path` has no group or other permissions, and that no text file
/// contains the source's password.
fn assert_private(path: &Path) {
    let Ok(metadata) = fs::metadata(path) else { return };
    assert_eq!(metadata.permissions().mode() & 0o077, 0, "{}", path.display());
    if metadata.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| assert_private(&entry.unwrap().path()));
    } else if let Ok(text) = fs::read_to_string(path) {
        assert!(!text.contains(Postgres::PASSWORD), "{}", path.display());
    }
}

#[tokio::test]
async fn generated_password_is_private_and_survives_restart() {
    let FollowerFixture { mut outrigger, postgres: _postgres } = prepare_fixture().await;
    outrigger
        .unset_option("password")
        .set_option("log_level", "debug")
        .start_and_wait_until_ready()
        .await;
    let password_path = outrigger.get_data_dir().join("password");
    let password = fs::read_to_string(&password_path).unwrap().trim().to_owned();
    assert_eq!(password.len(), 32);
    assert_private(&outrigger.get_data_dir());

    outrigger.restart().await;
    assert!(outrigger.try_connect().await.is_err());
    let url = outrigger.get_url().replace(Outrigger::PASSWORD, &password);
    let client = Client::connect(&url.parse().unwrap()).await.unwrap();
    assert_eq!(client.query_value("SELECT count(*) FROM t WHERE v = 'a'").await, "0");
    let log_and_status = outrigger.read_log() + &outrigger.get_status().await.to_string();
    assert!(
        !log_and_status.contains(&password) && !log_and_status.contains(Postgres::PASSWORD),
        "{log_and_status}"
    );
}

#[tokio::test]
async fn second_process_reports_lock_holder_of_long_data_directory_path() {
    let mut fixture = prepare_fixture().await;
    let long_path = fixture.outrigger.get_directory().join(&"deep/".repeat(40));
    fixture.outrigger.set_option("data_dir", long_path).start_and_wait_until_ready().await;
    let expected_message = format!("in use by outrigger process {}", fixture.outrigger.get_pid());
    assert_output_contains(&fixture.outrigger.run_cli(&["run"]).await, 1, &expected_message);
    assert_output_contains(
        &fixture.outrigger.run_cli(&["teardown", "--yes"]).await,
        1,
        &expected_message,
    );
    assert!(fixture.outrigger.get_status().await.is_ready());

    fixture.outrigger.kill().await;
    assert_output_contains(
        &fixture.outrigger.run_cli(&["status"]).await,
        3,
        "no follower is running",
    );
    let other_name_output = fixture.outrigger.run_cli(&["run", "--name", "other"]).await;
    assert_output_contains(&other_name_output, 2, "belongs to the follower named main");
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture.assert_build_count(1).await;
}

#[tokio::test]
async fn port_in_use_is_detected_before_source_is_modified() {
    let fixture = prepare_fixture().await;
    let used_address = format!("127.0.0.1:{}", fixture.postgres.get_port());
    assert_output_contains(
        &fixture.outrigger.run_cli(&["run", "--http", &used_address]).await,
        1,
        "cannot listen on",
    );
    fixture.assert_no_slot_or_publication().await;
}

#[tokio::test]
async fn run_reloads_on_command_and_sighup_and_stops_on_sigint() {
    let FollowerFixture { mut outrigger, postgres: _postgres } =
        FollowerFixture::start(TABLE, INDEX).await;
    assert_eq!(
        outrigger.run_cli(&["reload"]).await.expect_success(),
        "Reloaded: nothing changed\n"
    );
    let reload_output = outrigger.reload_indexes("CREATE INDEX t_both ON t (v, id);").await;
    assert_eq!(reload_output.expect_success(), "Reloaded: added t_both; dropped t_v\n");
    assert_output_contains(
        &outrigger.reload_indexes("\nCREATE INDEX t_v ON t (v;").await,
        2,
        "line 2",
    );

    assert_output_contains(
        &outrigger.reload_indexes("CREATE\u{a0}INDEX t_v ON t (v);").await,
        2,
        "U+00A0",
    );

    outrigger.send_signal(Signal::SIGHUP);
    outrigger.wait_for_log("SIGHUP changed nothing").await;
    outrigger.write_indexes(INDEX);
    outrigger.send_signal(Signal::SIGHUP);
    outrigger.wait_for_status("t_v", |status| status.get_index("t_v")["state"] == "ready").await;

    outrigger.send_signal(Signal::SIGINT);
    assert_eq!(outrigger.wait_for_exit().await, Some(0));
}

#[tokio::test]
async fn json_logs_are_valid_and_have_no_line_per_batch() {
    let mut fixture = prepare_fixture().await;
    fixture.outrigger.set_option("log_format", "json").start_and_wait_until_ready().await;
    fixture.outrigger.wait_for_log("following").await;
    let initial_line_count = fixture.outrigger.read_log().lines().count();
    for id in 0..30 {
        fixture.run(&format!("INSERT INTO t VALUES ({id}, 'a')")).await;
        fixture.assert_matches("SELECT count(*) FROM t WHERE v = 'a'").await;
    }
    assert!(
        fixture.outrigger.read_log().lines().count() < initial_line_count + 5,
        "{}",
        fixture.outrigger.read_log()
    );

    fixture.outrigger.terminate().await;
    fixture.outrigger.write_indexes("nonsense");
    assert_eq!(fixture.outrigger.run_to_exit().await.0, Some(2));
    for line in fixture.outrigger.read_log().lines() {
        let line: Value = serde_json::from_str(line).expect(line);
        assert!(
            ["timestamp", "level", "message"].iter().all(|key| line[key].is_string()),
            "{line}"
        );
    }
}

#[tokio::test]
async fn systemd_is_notified_of_readiness_and_shutdown() {
    let FollowerFixture { mut outrigger, postgres: _postgres } = prepare_fixture().await;
    let path = outrigger.get_directory().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    let wait_for_notification = async |expected: &str| {
        let mut message = [0; 256];
        loop {
            let receive_future = tokio::time::timeout(WAIT_TIMEOUT, systemd.recv(&mut message));
            let length = receive_future.await.expect(expected).unwrap();
            if message[..length].trim_ascii() == expected.as_bytes() {
                return;
            }
        }
    };
    outrigger.set_env("NOTIFY_SOCKET", &path).start();
    wait_for_notification("READY=1").await;
    outrigger.try_connect().await.unwrap();
    wait_for_notification("STATUS=Following: 1 index ready").await;
    outrigger.terminate().await;
    wait_for_notification("STOPPING=1").await;
}
