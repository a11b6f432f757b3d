use outrigger_apply::status::{Positions, SourceStatus};
use outrigger_pg::position::Lsn;

use super::*;
use crate::report::ProcessInfo;
use crate::screen::graph::Graph;

fn create_index_status(name: &str, state: IndexState) -> IndexStatus {
    IndexStatus {
        name: name.to_owned(),
        table: "public.orders".to_owned(),
        state,
        reason: None,
        remedy: None,
        builds: 1,
        progress: None,
        seconds_left: None,
        bytes: 87 << 20,
        delivery: None,
    }
}

fn create_following_report() -> StatusReport {
    let status = Status {
        state: State::Following,
        staleness_seconds: Some(0.2),
        lag_bytes: Some(56),
        progress_age_seconds: Some(0.1),
        source: SourceStatus {
            slot: "outrigger_main".to_owned(),
            retained_wal_bytes: Some(3 << 20),
            wal_headroom_bytes: Some(10 << 30),
            failover_ready: true,
            ..SourceStatus::default()
        },
        positions: Positions { applied: Some(Lsn(0x16B_3748)), ..Positions::default() },
        indexes: vec![create_index_status("orders_by_customer", IndexState::Ready)],
        ..Status::default()
    };
    let process = ProcessInfo {
        pid: 4242,
        version: "1.2.3".to_owned(),
        uptime_seconds: 36_000.0,
        listen: "127.0.0.1:5544".parse().unwrap(),
        http: "127.0.0.1:5545".parse().unwrap(),
        max_staleness_seconds: Some(30.0),
    };
    StatusReport { status, process: Some(process) }
}

fn render_plain_text(report: &StatusReport, graphs: &[(&str, String)]) -> String {
    let text = console::strip_ansi_codes(&render_report(report, graphs)).into_owned();
    assert!(text.lines().all(|line| line.chars().count() <= 80), "{text}");
    text
}

#[test]
fn renders_healthy_status() {
    let mut lag = Graph::default();
    for sample in [Some(0), Some(900_000), Some(4_000_000), None, Some(56)] {
        lag.push(sample);
    }
    assert!(create_following_report().is_ready());
    insta::assert_snapshot!(render_plain_text(
        &create_following_report(),
        &[("Lag", lag.render_line(format_bytes))]
    ));
}

#[test]
fn one_index_builds_and_one_is_blocked() {
    let mut report = create_following_report();
    report.status.indexes.push(IndexStatus {
        progress: Some(0.428),
        seconds_left: Some(200.0),
        ..create_index_status("open_orders", IndexState::Building)
    });
    assert!(report.is_healthy() && !report.is_ready());
    report.status.indexes.push(IndexStatus {
        reason: Some("column note does not exist".to_owned()),
        remedy: Some("correct the indexes file, and run `outrigger reload`".to_owned()),
        bytes: 0,
        ..create_index_status("orders_by_note", IndexState::Blocked)
    });
    assert!(!report.is_healthy());
    insta::assert_snapshot!(render_plain_text(&report, &[]));
}

#[test]
fn long_index_name_fits_terminal_width() {
    let mut report = create_following_report();
    report.status.indexes[0].name = "x".repeat(63);
    assert!(
        render_plain_text(&report, &[]).ends_with(&format!("{}  87 MB  ready\n", "x".repeat(63)))
    );
}

#[test]
fn renders_disconnected_source() {
    let mut report = create_following_report();
    report.status.staleness_seconds = Some(95.0);
    assert!(!report.is_healthy());
    report.status.state = State::Reconnecting;
    report.status.reason = Some("cannot connect to db1:5432: Connection refused".to_owned());
    report.status.remedy = Some("check that the source is running and can be reached".to_owned());
    report.status.progress_age_seconds = Some(95.0);
    report.status.lag_bytes = None;
    report.status.source.failover_ready = false;
    report.status.source.failover_reason = Some(
        "synchronized_standby_slots is empty, so the follower can be ahead of every standby"
            .to_owned(),
    );
    insta::assert_snapshot!(render_plain_text(&report, &[]));
}
