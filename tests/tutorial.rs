//! Runs the `sh` blocks of docs/tutorial.md in one shell, and checks that the output contains the
//! `text` blocks in order. In a `text` block, `…` is a wildcard.

use std::path::Path;

use crate::support::*;

const TUTORIAL: &str = include_str!("../docs/tutorial.md");

fn extract_code_blocks(language: &str) -> impl Iterator<Item = &'static str> {
    TUTORIAL.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(language))
}

#[tokio::test]
async fn tutorial_works_for_a_non_superuser_role() {
    let postgres = Postgres::start().await;
    assert_eq!(
        postgres.query_value("SELECT rolsuper FROM pg_roles WHERE rolname = 'app'").await,
        "f"
    );
    let (directory, listen_port, http_port) =
        (TempDirectory::new("tutorial"), Port::reserve(), Port::reserve());
    let script = (extract_code_blocks("sh\n").collect::<String>())
        .replace("127.0.0.1:5544", &listen_port.get_address().to_string())
        .replace("127.0.0.1:5545", &http_port.get_address().to_string())
        .replace("postgres://app@localhost/scratch", &postgres.get_url());

    let psql = postgres.get_version().build_command("psql");
    let binary_directories =
        [Path::new(BINARY), Path::new(psql.get_program())].map(|path| path.parent().unwrap());
    let mut shell = std::process::Command::new("/usr/bin/timeout");
    // Unlike a Tokio timeout, timeout(1) also terminates the follower that runs in the background.
    shell.args([&WAIT_TIMEOUT.as_secs().to_string(), "bash"]);
    shell
        .arg("-c")
        .arg(format!("set -euo pipefail\ntrap 'kill $(jobs -p) 2>&- || :' EXIT\n{script}"));
    shell.current_dir(directory.get_path()).env_clear().env("HOME", directory.get_path());
    shell.env(
        "PATH",
        format!(
            "{}:{}:/usr/bin:/bin",
            binary_directories[0].display(),
            binary_directories[1].display()
        ),
    );
    shell.env("OUTRIGGER_LISTEN", listen_port.get_address().to_string());
    shell.env("OUTRIGGER_HTTP", http_port.get_address().to_string());
    let process_output = run_command(shell).await.expect_success();

    let mut remaining_output = collapse_whitespace(&process_output);
    for expected_fragment in extract_code_blocks("text\n")
        .flat_map(str::lines)
        .flat_map(|line| line.split('…'))
        .map(collapse_whitespace)
    {
        let offset = remaining_output.find(&expected_fragment).unwrap_or_else(|| {
            panic!("{expected_fragment:?} is missing or out of order:\n{process_output}")
        });
        remaining_output.drain(..offset + expected_fragment.len());
    }
    let fixture =
        FollowerFixture { outrigger: Outrigger::new(BINARY, &postgres.get_url(), ""), postgres };
    fixture.assert_no_slot_or_publication().await;
    assert!(!directory.join("outrigger-data").exists());
}
