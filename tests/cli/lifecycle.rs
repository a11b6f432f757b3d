//! Starting, stopping and removing a follower, under systemd, in a container and after a crash.

use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;

use nix::sys::signal::kill;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};

use super::*;

/// A command prefix that runs its arguments as process 1 of a new PID namespace.
const PID_1_WRAPPER: [&str; 5] = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"];

/// Returns `command` prefixed with `wrapper`, a program that executes its trailing arguments.
fn wrap_command(wrapper: &[&str], command: &Command) -> Command {
    let mut wrapped_command = Command::new(wrapper[0]);
    wrapped_command.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    wrapped_command.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    wrapped_command.current_dir(command.get_current_dir().unwrap());
    wrapped_command
}

fn signal_child(parent_pid: u32, signal: Signal) {
    let children = fs::read_to_string(format!("/proc/{parent_pid}/task/{parent_pid}/children"));
    kill(Pid::from_raw(children.unwrap().trim().parse().unwrap()), signal).unwrap();
}

#[tokio::test]
async fn readiness_is_sent_to_an_abstract_notify_socket() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let name = format!("outrigger-test-{}", fixture.outrigger.get_port());
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    socket.set_nonblocking(true).unwrap();
    fixture.outrigger.set_env("NOTIFY_SOCKET", format!("@{name}")).start();
    wait_until("READY=1", async || {
        let mut message = [0; 256];
        socket.recv(&mut message).is_ok_and(|length| &message[..length] == b"READY=1\n")
    })
    .await;
}

#[tokio::test]
async fn second_sigint_stops_process_1() {
    let closed_port = Port::reserve();
    let mut outrigger =
        Outrigger::new(BINARY, &Postgres::format_url(&[closed_port.get_number()]), INDEX);
    // Opening the store blocks on this FIFO, so the shutdown after the first SIGINT cannot finish.
    let store = outrigger.get_data_dir().join("store");
    fs::create_dir_all(&store).unwrap();
    mkfifo(&store.join("CURRENT"), Mode::S_IRWXU).unwrap();
    outrigger.start_with_wrapper(&PID_1_WRAPPER);
    for message in ["listens on", "stopping after the current batch"] {
        outrigger.wait_for_log(message).await;
        signal_child(outrigger.get_pid(), Signal::SIGINT);
    }
    assert_eq!(outrigger.wait_for_exit().await, Some(130));
}

#[tokio::test]
async fn sigterm_stops_another_command_that_is_process_1() {
    let unresponsive_listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = Postgres::format_url(&[unresponsive_listener.local_addr().unwrap().port()])
        + "?connect_timeout=0";
    let outrigger = Outrigger::new(BINARY, &url, INDEX);
    let command = wrap_command(&PID_1_WRAPPER, &outrigger.build_command(&["teardown"]));
    let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let _connection =
        tokio::time::timeout(WAIT_TIMEOUT, unresponsive_listener.accept()).await.unwrap().unwrap();
    signal_child(child.id().unwrap(), Signal::SIGTERM);
    let status = tokio::time::timeout(WAIT_TIMEOUT, child.wait()).await.unwrap().unwrap();
    assert_eq!(status.code(), Some(143));
}

#[tokio::test]
async fn run_rebuilds_after_a_teardown_that_ended_while_deleting_the_store() {
    let mut fixture =
        FollowerFixture::start(&format!("{TABLE} INSERT INTO t VALUES (1, 'a')"), INDEX).await;
    fixture.outrigger.terminate().await;
    // Recursive deletion needs a file descriptor for each directory level, so with a limit of 100
    // descriptors it fails partway through the store.
    let data_directory = fixture.outrigger.get_data_dir();
    fs::create_dir_all(data_directory.join("store").join("d/".repeat(200))).unwrap();
    let teardown = fixture.outrigger.build_command(&["teardown", "--yes"]);
    let output = run_command(wrap_command(&["prlimit", "--nofile=100"], &teardown)).await;
    assert_output_contains(&output, 1, "cannot remove");
    assert!(!data_directory.join("store").exists(), "a partly deleted store is left");

    fixture.outrigger.start_and_wait_until_ready().await;
    assert_eq!(fixture.assert_matches("SELECT id FROM t WHERE v = 'a'").await.len(), 1);
    assert!(!data_directory.join("store.removed").exists());
}

#[tokio::test]
async fn teardown_connects_through_the_service_that_run_used() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let (port, password) = (fixture.postgres.get_port(), Postgres::PASSWORD);
    let service = format!("[shop]\nhost=127.0.0.1\nport={port}\nuser=app\npassword={password}\n");
    let service_file = fixture.outrigger.get_directory().write_file("services", &service);
    fixture.outrigger.set_option("source", "service=shop").set_env("PGSERVICEFILE", "services");
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture.outrigger.terminate().await;
    let record =
        fs::read_to_string(fixture.outrigger.get_data_dir().join("follower.json")).unwrap();
    assert!(!record.contains(password), "{record}");

    // Run `teardown` from another working directory, and without `PGSERVICEFILE`.
    fixture.outrigger.unset_option("source");
    let create_command = |arguments: &[&str]| {
        let mut command = fixture.outrigger.build_command(arguments);
        command.env_remove("PGSERVICEFILE").current_dir("/");
        command
    };
    fs::remove_file(&service_file).unwrap();
    let mut command_without_service = create_command(&["teardown"]);
    command_without_service.env("PGPASSWORD", password);
    assert_output_contains(
        &run_command(command_without_service).await,
        2,
        "the slot outrigger_main",
    );

    fixture.outrigger.get_directory().write_file("services", &service);
    assert_output_contains(
        &run_command(create_command(&["teardown", "--yes"])).await,
        0,
        "is left",
    );
    fixture.assert_no_slot_or_publication().await;
}

#[test]
fn image_has_the_settings_file_and_working_directory_of_the_systemd_unit() {
    let dockerfile = include_str!("../../packaging/Dockerfile");
    let unit = include_str!("../../packaging/outrigger.service");
    for (key, instruction) in [("Environment=", "ENV"), ("WorkingDirectory=", "WORKDIR")] {
        let value = unit.lines().find_map(|line| line.strip_prefix(key)).expect(key);
        let expected = format!("{instruction} {value}");
        assert!(dockerfile.lines().any(|line| line == expected), "{expected}");
    }
}

#[test]
fn examples_pass_no_password_as_an_argument() {
    let pages = [include_str!("../../docs/tutorial.md"), include_str!("../../docs/clients.md")];
    let lines = pages.iter().flat_map(|page| page.lines());
    let examples: Vec<_> =
        lines.filter(|line| line.contains("PASSWORD") || line.contains("Bearer")).collect();
    assert!(!examples.is_empty());
    for line in examples {
        let arguments = line.split("<<<").next().unwrap();
        let expands_password = ["$PASSWORD", "$PGPASSWORD", "Bearer"]
            .iter()
            .any(|pattern| arguments.contains(pattern));
        assert!(!expands_password, "{line}");
    }
}
