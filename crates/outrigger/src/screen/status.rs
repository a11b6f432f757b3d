//! Renders a status report as text: the state, its cause and remedy, the metrics, and a row for
//! each index.

use console::Alignment::{Left, Right};
use console::{Style, style};
use outrigger_apply::status::{IndexState, IndexStatus, State, Status};

use super::table::Table;
use super::units::{format_bytes, format_plural, format_seconds};
use super::{delivery, wrap_with_label};
use crate::report::StatusReport;

/// Renders `report`. `graphs` are pairs of a label and a line, printed below the metrics.
pub fn render_report(report: &StatusReport, graphs: &[(&str, String)]) -> String {
    let status = &report.status;
    let colour = match (report.is_ready(), report.is_healthy()) {
        (true, _) => Style::new().green(),
        (_, true) => Style::new().yellow(),
        _ => Style::new().red(),
    };
    let heading = colour.bold().apply_to(format!("{}:", get_state_label(status.state)));
    let mut sections = vec![
        wrap_with_label(format!("{heading} "), &format_summary(report))
            + &format_diagnostic(status.reason.as_deref(), status.remedy.as_deref()),
        format_metrics(report)
            .iter()
            .map(|(label, text)| wrap_with_label(format!("  {label:<10}"), text))
            .collect(),
        graphs.iter().map(|(label, graph)| format!("  {label:<10}{graph}\n")).collect(),
        format_index_table(&status.indexes, report.process.is_some()),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

/// Formats the first line of the report, without colour.
pub fn format_status_line(report: &StatusReport) -> String {
    format!("{}: {}", get_state_label(report.status.state), format_summary(report))
}

fn get_state_label(state: State) -> &'static str {
    match state {
        State::Starting => "Starting",
        State::Building => "Building",
        State::CatchingUp => "Catching up",
        State::Following => "Following",
        State::Reconnecting => "Reconnecting",
        State::Blocked => "Blocked",
        State::Stopped => "Stopped",
    }
}

fn format_summary(report: &StatusReport) -> String {
    let (index_count, ready_count) =
        (report.status.indexes.len(), report.count_indexes(IndexState::Ready));
    if report.process.is_none() {
        return "no follower is running".to_owned();
    }
    if report.is_too_stale() {
        return "lookups are refused, as older than max_staleness".to_owned();
    }
    if index_count == 0 || (ready_count > 0 && report.status.staleness_seconds.is_none()) {
        return "lookups are not answered yet".to_owned();
    }
    let indexes = format_plural(index_count, "index", "indexes");
    match report.count_indexes(IndexState::Blocked) {
        _ if ready_count == index_count => format!("{indexes} ready"),
        0 => format!("{ready_count} of {indexes} ready"),
        blocked_count => format!("{ready_count} of {indexes} ready, {blocked_count} blocked"),
    }
}

fn format_diagnostic(reason: Option<&str>, remedy: Option<&str>) -> String {
    let lines = [("  cause: ", reason), ("  fix:   ", remedy)];
    lines.iter().filter_map(|(label, text)| Some(wrap_with_label(label, (*text)?))).collect()
}

fn format_metrics(report: &StatusReport) -> Vec<(&'static str, String)> {
    let status = &report.status;
    let lag = [
        status.lag_bytes.map(|lag| format!("{} of WAL", format_bytes(lag))),
        status.staleness_seconds.map(|age| format!("at most {}", format_seconds(age))),
    ];
    let position = [
        status.positions.applied.map(|applied_lsn| applied_lsn.to_string()),
        status.progress_age_seconds.map(|age| format!("last progress {} ago", format_seconds(age))),
    ];
    let failover_blocker = status.source.failover_reason.as_deref();
    let failover = (status.source.failover_ready || failover_blocker.is_some())
        .then(|| format_failover(failover_blocker));
    let process = report.process.as_ref();
    let listeners = process.map(|process_info| {
        format!("{} (Postgres), {} (HTTP)", process_info.listen, process_info.http)
    });
    let process = process.map(|process| {
        let uptime = format_seconds(process.uptime_seconds);
        format!("{}, version {}, up for {uptime}", process.pid, process.version)
    });
    [
        ("Lag", join_present_parts(lag)),
        ("Position", join_present_parts(position)),
        ("Slot", format_slot(status)),
        ("Failover", failover),
        ("Lease", status.lease.as_ref().map(delivery::format_lease)),
        ("Lookups", listeners),
        ("Process", process),
    ]
    .into_iter()
    .filter_map(|(label, text)| Some((label, text?)))
    .collect()
}

pub fn format_failover(failover_blocker: Option<&str>) -> String {
    failover_blocker.map_or("would cost no rebuild".to_owned(), |reason| {
        format!("would cost a rebuild: {reason}")
    })
}

fn join_present_parts(parts: [Option<String>; 2]) -> Option<String> {
    parts.into_iter().flatten().reduce(|first, second| format!("{first}, {second}"))
}

fn format_slot(status: &Status) -> Option<String> {
    let source = &status.source;
    let retained_size = format_bytes(source.retained_wal_bytes?);
    let headroom = match source.wal_headroom_bytes {
        Some(headroom) => format!("and is lost after {} more", format_bytes(headroom)),
        None => "with no limit".to_owned(),
    };
    Some(format!("{} holds {retained_size} of WAL, {headroom}", source.slot))
}

fn format_index_table(indexes: &[IndexStatus], is_running: bool) -> String {
    if indexes.is_empty() {
        return String::new();
    }
    let mut table =
        Table::new([("INDEX", Left), ("TABLE", Left), ("SIZE", Right), ("STATE", Left)]);
    for index in indexes {
        let size = if index.bytes == 0 { "-".to_owned() } else { format_bytes(index.bytes) };
        table.push([
            index.name.clone(),
            index.table.clone(),
            size,
            format_index_state(index, is_running),
        ]);
    }
    table.remove_column_if_too_wide(1);
    table.render_with_notes(indexes.iter().map(|index| {
        index.delivery.as_ref().map(delivery::format_queue).unwrap_or_default()
            + &format_diagnostic(index.reason.as_deref(), index.remedy.as_deref())
    }))
}

fn format_index_state(index: &IndexStatus, is_running: bool) -> String {
    let state = match index.state {
        IndexState::Ready if !is_running => style("stored"),
        IndexState::Building if !is_running => style("unfinished"),
        IndexState::Ready => style("ready").green(),
        IndexState::Building => style("building").yellow(),
        IndexState::Blocked => style("blocked").red(),
    };
    let progress = index.progress.map(|fraction| format!("{:.0}%", (fraction * 100.0).floor()));
    match join_present_parts([progress, format_remaining_time(index)]) {
        Some(progress) => format!("{state} {progress}"),
        None => state.to_string(),
    }
}

pub fn format_remaining_time(index: &IndexStatus) -> Option<String> {
    index
        .seconds_left
        .map(|remaining_seconds| format!("{} left", format_seconds(remaining_seconds)))
}

#[cfg(test)]
mod tests;
