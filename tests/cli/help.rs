//! Help pages, usage errors and shell completions.

use super::*;

const COMMANDS: [&str; 10] = [
    "advise",
    "check",
    "run",
    "status",
    "query",
    "reload",
    "verify",
    "quarantine",
    "teardown",
    "completions",
];

fn create_outrigger_without_source() -> Outrigger {
    Outrigger::new(BINARY, &Postgres::format_url(&[Port::reserve().get_number()]), INDEX)
}

#[tokio::test]
async fn every_command_has_help_with_examples_and_no_secret() {
    let outrigger = create_outrigger_without_source();
    let mut pages = vec![outrigger.run_cli(&["--help"]).await.expect_success()];
    for command in COMMANDS {
        pages.push(outrigger.run_cli(&[command, "--help"]).await.expect_success());
    }
    for page in &pages {
        assert!(page.contains("Examples:") && !page.contains("secret"), "{page}");
    }
    insta::assert_snapshot!(pages[0]);
}

#[tokio::test]
async fn bad_usage_and_bad_settings_exit_with_2() {
    let outrigger = create_outrigger_without_source();
    assert_output_contains(&outrigger.run_cli(&["stauts"]).await, 2, "status");
    assert_output_contains(
        &outrigger.run_cli(&["run", "--memory", "lots"]).await,
        2,
        "--memory: \"lots\"",
    );
    assert_output_contains(
        &outrigger.run_cli(&["run", "--tls-cert", "cert.pem"]).await,
        2,
        "tls_key",
    );
    assert_output_contains(
        &outrigger.run_cli(&["run", "--config", "gone.toml"]).await,
        2,
        "cannot read gone.toml",
    );
    let malformed_source_output =
        outrigger.run_cli(&["run", "--source", "mysql://me:hunter2@db/shop"]).await;
    assert_output_contains(&malformed_source_output, 2, "`source` is malformed");
    assert!(!malformed_source_output.stderr.contains("hunter2"));
    outrigger.get_directory().write_file("outrigger.toml", "\nmax_stalenes = '1s'\n");
    assert_output_contains(&outrigger.run_cli(&["status"]).await, 2, "outrigger.toml, line 2");
}

#[tokio::test]
async fn commands_that_need_a_follower_fail_when_none_is_running() {
    let outrigger = create_outrigger_without_source();
    for arguments in [&["verify"][..], &["reload"], &["query", "SELECT 1"]] {
        let expected_message = format!("{} needs a running follower", arguments[0]);
        assert_output_contains(&outrigger.run_cli(arguments).await, 1, &expected_message);
    }
    assert!(!outrigger.get_data_dir().exists());
}

#[tokio::test]
async fn bash_completes_commands_and_flags() {
    let script = r#"
        source <("$0" completions bash)
        COMP_WORDS=(outrigger tear) COMP_CWORD=1; _outrigger outrigger tear outrigger
        echo "${COMPREPLY[@]}"
        COMP_WORDS=(outrigger run --max-st) COMP_CWORD=2; _outrigger outrigger --max-st run
        echo "${COMPREPLY[@]}""#;
    let mut bash = std::process::Command::new("bash");
    bash.args(["-c", script, BINARY]);
    assert_eq!(run_command(bash).await.expect_success(), "teardown\n--max-staleness\n");
}
