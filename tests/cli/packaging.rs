//! The packaged Prometheus alert rules, and the metrics that they use.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use super::*;

const PACKAGING_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging");

fn create_promtool_command(arguments: &[&str]) -> Command {
    let tools_directory = std::env::var("OUTRIGGER_TOOLS").unwrap_or("/opt/outrigger-tools".into());
    let installed_path = Path::new(&tools_directory).join("promtool/bin/promtool");
    let mut command =
        Command::new(if installed_path.exists() { &installed_path } else { Path::new("promtool") });
    command.args(arguments).current_dir(PACKAGING_DIRECTORY);
    command
}

#[tokio::test]
async fn each_alert_fires_only_for_its_fault() {
    run_command(create_promtool_command(&["check", "rules", "alerts.yml"])).await.expect_success();
    run_command(create_promtool_command(&["test", "rules", "alerts.test.yml"]))
        .await
        .expect_success();
}

#[tokio::test]
async fn metrics_pass_lint_and_include_every_metric_used_by_alerts() {
    let fixture = FollowerFixture::start(TABLE, INDEX).await;
    fixture
        .outrigger
        .wait_for_status("wal_headroom_bytes", |status| {
            status["source"]["wal_headroom_bytes"].is_number()
        })
        .await;
    fixture.assert_matches("SELECT id FROM t WHERE v = 'a'").await;
    let mut curl = Command::new("curl");
    curl.args(["-fsS", "--noproxy", "*", &fixture.outrigger.get_http_url("/metrics")]);
    let metrics = run_command(curl).await.expect_success();
    let mut lint = create_promtool_command(&["check", "metrics"]);
    lint.stdin(
        File::open(fixture.outrigger.get_directory().write_file("metrics", &metrics)).unwrap(),
    );
    run_command(lint).await.expect_success();

    let rules = std::fs::read_to_string(format!("{PACKAGING_DIRECTORY}/alerts.yml")).unwrap();
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    // This follower has no search index, so it exports no delivery metrics.
    let is_checked =
        |word: &&str| word.starts_with("outrigger_") && *word != "outrigger_quarantined_documents";
    for name in words.filter(is_checked) {
        assert!(metrics.lines().any(|line| line.split([' ', '{']).next() == Some(name)), "{name}");
    }
    let reasons = rules.split("reason=~\"").nth(1).and_then(|rest| rest.split('"').next()).unwrap();
    for reason in reasons.split('|') {
        assert!(metrics.contains(&format!("reason=\"{reason}\"")), "{reason}\n{metrics}");
    }
}
