//! `outrigger status`: reports the state of the follower and its indexes.

mod fetch;
mod stopped;
mod watch;

use std::time::{Duration, Instant};

use outrigger_apply::status::{IndexState, State};

use self::fetch::{fetch_report, fetch_running_report};
use crate::data_dir::DataDir;
use crate::exit::ExitStatus;
use crate::screen;
use crate::settings::{Settings, parse_duration};

/// Show how the follower and its indexes are, running or not
#[derive(clap::Args)]
#[command(after_help = "\
Exits with 0 while all goes well, building included; with 1 when the follower is
reconnecting, blocked or too stale, or an index is blocked; with 3 when nothing
is running.

Examples:
  outrigger status --watch
  outrigger status --json | jq .staleness_seconds
  outrigger status --wait 10min && ./move-the-traffic")]
pub struct Status {
    /// Print JSON; with --watch, one line a second
    #[arg(long)]
    json: bool,
    /// Redraw every second, with graphs of lag and throughput
    #[arg(long)]
    watch: bool,
    /// First wait until every index answers lookups, and fail if that takes longer
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(conflicts_with = "watch", num_args = 0..=1, default_missing_value = "365d")]
    wait: Option<Duration>,
}

impl Status {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        if self.watch {
            return watch::watch_status(settings, self.json).await;
        }
        if let Some(timeout) = self.wait {
            wait_until_ready(&DataDir::new(settings), timeout).await?;
        }
        let report = fetch_report(settings).await?;
        if self.json {
            screen::print_json(&report)?;
        } else {
            screen::print_line(screen::status::render_report(&report, &[]))?;
        }
        Ok(match report.process {
            None => ExitStatus::NotRunning,
            Some(_) if self.wait.is_some() => ExitStatus::from_success(report.is_ready()),
            Some(_) => ExitStatus::from_success(report.is_healthy()),
        })
    }
}

/// Returns when every index is ready, when the follower or an index is blocked, when no follower is
/// running after `STARTUP_TIMEOUT`, or after `timeout`.
async fn wait_until_ready(directory: &DataDir, timeout: Duration) -> anyhow::Result<()> {
    // A follower that was started just before this command may not have bound its socket yet.
    const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
    let start_time = Instant::now();
    while start_time.elapsed() < timeout {
        let is_finished = fetch_running_report(directory).await?.map_or(
            start_time.elapsed() > STARTUP_TIMEOUT,
            |report| {
                report.is_ready()
                    || report.status.state == State::Blocked
                    || report.count_indexes(IndexState::Blocked) > 0
            },
        );
        if is_finished {
            break;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    Ok(())
}
