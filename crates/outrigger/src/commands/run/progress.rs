//! Reports progress to systemd through its notification socket, and to a terminal as progress bars.

use std::collections::BTreeMap;
use std::time::Duration;

use outrigger_apply::status::{IndexStatus, State};

use super::systemd::{self, send_notification};
use crate::control::ControlState;
use crate::logging::{self, PROGRESS_BARS};
use crate::screen::TransientProgressBar;
use crate::screen::status::{format_remaining_time, format_status_line};

/// More bars than this would push the log off the screen.
const MAX_PROGRESS_BARS: usize = 8;

pub async fn report_progress(control: &ControlState) -> ! {
    let is_drawing = !PROGRESS_BARS.is_hidden() && !logging::is_json();
    if !is_drawing && !systemd::has_notify_socket() {
        std::future::pending::<!>().await
    }
    let (mut bars, mut last_status_line, mut is_ready_sent) =
        (BTreeMap::new(), String::new(), false);
    loop {
        let report = control.build_report();
        // READY=1 means that the startup checks have passed, or that the source is unreachable. It
        // does not wait for index builds, which can take hours and must not delay the boot.
        if !is_ready_sent && report.status.state != State::Starting {
            send_notification("READY=1");
            is_ready_sent = true;
        }
        let status_line = format_status_line(&report);
        if status_line != last_status_line {
            send_notification(&format!("STATUS={status_line}"));
            last_status_line = status_line;
        }
        if is_drawing {
            update_progress_bars(&mut bars, &report.status.indexes);
        }
        let is_idle = report.status.state == State::Following && bars.is_empty();
        tokio::time::sleep(Duration::from_millis(if is_idle { 1000 } else { 200 })).await;
    }
}

fn update_progress_bars(
    bars: &mut BTreeMap<String, TransientProgressBar>,
    indexes: &[IndexStatus],
) {
    let mut previous_bars = std::mem::take(bars);
    let building_indexes = indexes.iter().filter_map(|index| Some((index, index.progress?)));
    for (index, fraction) in building_indexes.take(MAX_PROGRESS_BARS) {
        let bar = previous_bars.remove(&index.name);
        let bar =
            bar.unwrap_or_else(|| TransientProgressBar::new(format!("building {}", index.name)));
        bar.set_progress(fraction, format_remaining_time(index).unwrap_or_default());
        bars.insert(index.name.clone(), bar);
    }
}
