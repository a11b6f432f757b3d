//! `outrigger status --watch`: redraws the status every second.

use std::fmt::Write as _;
use std::io::Write as _;
use std::time::{Duration, Instant};

use console::{Term, truncate_str};
use tokio::time::MissedTickBehavior;

use super::fetch::fetch_report;
use crate::exit::{ExitStatus, convert_output_error, format_error};
use crate::report::StatusReport;
use crate::screen::graph::Graph;
use crate::screen::{self, units, wrap_with_label};
use crate::settings::Settings;

const CURSOR_HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[K";
const CLEAR_BELOW: &str = "\x1b[J";

/// Runs until Ctrl-C, also across restarts of the follower.
pub async fn watch_status(settings: &Settings, is_json: bool) -> anyhow::Result<ExitStatus> {
    tokio::select! {
        failure = run_refresh_loop(settings, is_json) => failure,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted.map(|()| ExitStatus::Success)?),
    }
}

async fn run_refresh_loop(settings: &Settings, is_json: bool) -> anyhow::Result<ExitStatus> {
    let mut history = History::default();
    let mut refresh_interval = tokio::time::interval(Duration::from_secs(1));
    refresh_interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let terminal = Term::stdout();
    if let Some((rows, _)) = terminal.size_checked().filter(|_| !is_json) {
        // Scroll the terminal's contents into the scrollback, so that they are not overwritten.
        terminal.write_str(&"\n".repeat(rows.into())).map_err(convert_output_error)?;
    }
    loop {
        refresh_interval.tick().await;
        match fetch_report(settings).await {
            Ok(report) if is_json => screen::print_line(serde_json::to_string(&report)?)?,
            Err(error) if is_json => eprintln!("error: {}", format_error(&error)),
            Ok(report) => draw_frame(
                &terminal,
                &screen::status::render_report(&report, &history.add_sample(&report)),
            )?,
            Err(error) => {
                draw_frame(&terminal, &wrap_with_label("Unknown: ", &format_error(&error)))?
            }
        }
    }
}

/// Redraws the terminal in one write, to avoid flicker. If standard output is not a terminal,
/// `frame` is appended instead.
fn draw_frame(mut terminal: &Term, frame: &str) -> anyhow::Result<()> {
    let Some((rows, columns)) = terminal.size_checked() else {
        return writeln!(terminal, "{frame}").map_err(convert_output_error);
    };
    let (available_rows, line_count) = (usize::from(rows).saturating_sub(1), frame.lines().count());
    let visible_line_count =
        if line_count > available_rows { available_rows.saturating_sub(1) } else { line_count };
    let mut text = CURSOR_HOME.to_owned();
    for line in frame.lines().take(visible_line_count) {
        writeln!(text, "{CLEAR_LINE}{}", truncate_str(line, columns.into(), "…"))?;
    }
    if visible_line_count < line_count {
        writeln!(text, "{CLEAR_LINE}… and {} more lines", line_count - visible_line_count)?;
    }
    terminal.write_str(&(text + CLEAR_BELOW)).map_err(convert_output_error)
}

#[derive(Default)]
struct History {
    lag_graph: Graph,
    throughput_graph: Graph,
    /// The time of the previous sample, and the count of rows applied or loaded by then.
    last_sample: Option<(Instant, u64)>,
}

impl History {
    fn add_sample(&mut self, report: &StatusReport) -> [(&'static str, String); 2] {
        let (now, counters) = (Instant::now(), &report.status.counters);
        let row_count = report.process.as_ref().map(|_| counters.changes + counters.loaded_rows);
        let rows_per_second = self.last_sample.zip(row_count).and_then(
            |((previous_time, previous_row_count), row_count)| {
                // The counters are reset when the follower restarts.
                Some(
                    (row_count.checked_sub(previous_row_count)? as f64
                        / (now - previous_time).as_secs_f64())
                    .round() as u64,
                )
            },
        );
        self.last_sample = row_count.map(|row_count| (now, row_count));
        self.lag_graph.push(report.status.lag_bytes);
        self.throughput_graph.push(rows_per_second);
        [
            ("Lag", self.lag_graph.render_line(units::format_bytes)),
            ("Rows/s", self.throughput_graph.render_line(units::format_count)),
        ]
    }
}
