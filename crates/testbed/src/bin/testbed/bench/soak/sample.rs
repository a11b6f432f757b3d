//! The periodic samples of the soak benchmark, and statistics over a range of them.

use std::time::Instant;

use outrigger_testbed::{Postgres, read_process_status};

use crate::bench::follower::{Follower, SLOT};
use crate::bench::report::compute_quantile;
use crate::bench::table::format_number;
use crate::bench::usage::{MEGABYTE, count_open_files, read_cpu_seconds};

/// The client activity since the last sample. Latencies are in milliseconds.
#[derive(Default)]
pub struct Traffic {
    pub change_count: u64,
    pub lookup_latencies: Vec<f64>,
    pub strong_lookup_latencies: Vec<f64>,
    pub failure_count: u64,
}

/// The time and the follower's CPU time at the start of a sample interval.
pub struct IntervalStart {
    time: Instant,
    cpu_seconds: f64,
}

pub struct Sample {
    traffic: Traffic,
    seconds: f64,
    cpu_seconds: f64,
    resident_bytes: f64,
    disk_bytes: f64,
    retained_wal_bytes: f64,
    open_file_count: f64,
    thread_count: f64,
}

impl IntervalStart {
    pub fn from_follower(follower: &Follower) -> IntervalStart {
        IntervalStart {
            time: Instant::now(),
            cpu_seconds: read_cpu_seconds(follower.outrigger.get_pid()),
        }
    }
}

impl Sample {
    /// Collects the sample of the interval since `interval_start`, and resets `interval_start`.
    pub async fn collect_sample(
        follower: &Follower,
        source: &Postgres,
        traffic: Traffic,
        interval_start: &mut IntervalStart,
    ) -> Sample {
        let (pid, start) = (
            follower.outrigger.get_pid(),
            std::mem::replace(interval_start, IntervalStart::from_follower(follower)),
        );
        let retained_wal_sql = format!(
            "SELECT pg_current_wal_lsn() - restart_lsn FROM pg_replication_slots
             WHERE slot_name = '{SLOT}'"
        );
        Sample {
            traffic,
            seconds: (interval_start.time - start.time).as_secs_f64(),
            cpu_seconds: interval_start.cpu_seconds - start.cpu_seconds,
            resident_bytes: read_process_status(pid, "VmRSS"),
            disk_bytes: follower.measure_disk_bytes().await,
            retained_wal_bytes: source
                .query_value(&retained_wal_sql)
                .await
                .parse()
                .expect("the value is a number"),
            open_file_count: count_open_files(pid) as f64,
            thread_count: read_process_status(pid, "Threads"),
        }
    }
}

/// Returns named statistics of `samples`. Rates are means, and sizes are maxima.
pub fn compute_statistics(samples: &[Sample]) -> [(&'static str, String); 13] {
    let sum = |get_value: fn(&Sample) -> f64| samples.iter().map(get_value).sum::<f64>();
    let max = |get_value: fn(&Sample) -> f64| samples.iter().map(get_value).fold(0.0, f64::max);
    let iter_traffic = || samples.iter().map(|sample| &sample.traffic);
    let plain_latencies =
        Vec::from_iter(iter_traffic().flat_map(|it| &it.lookup_latencies).copied());
    let strong_latencies =
        Vec::from_iter(iter_traffic().flat_map(|it| &it.strong_lookup_latencies).copied());
    let format_latency = |latencies: &[f64], fraction| {
        compute_quantile(latencies, fraction).map(format_number).unwrap_or_default()
    };
    let seconds = sum(|it| it.seconds);
    [
        ("Changes/s", format_number(sum(|it| it.traffic.change_count as f64) / seconds)),
        (
            "Lookups/s",
            format_number((plain_latencies.len() + strong_latencies.len()) as f64 / seconds),
        ),
        ("Failed", sum(|it| it.traffic.failure_count as f64).to_string()),
        ("CPU %", format_number(sum(|it| it.cpu_seconds) / seconds * 100.0)),
        ("Resident MB", format_number(max(|it| it.resident_bytes) / MEGABYTE)),
        ("Disk MB", format_number(max(|it| it.disk_bytes) / MEGABYTE)),
        ("Slot's WAL MB", format_number(max(|it| it.retained_wal_bytes) / MEGABYTE)),
        ("Open files", max(|it| it.open_file_count).to_string()),
        ("Threads", max(|it| it.thread_count).to_string()),
        ("p50 ms", format_latency(&plain_latencies, 0.5)),
        ("p99 ms", format_latency(&plain_latencies, 0.99)),
        ("Strong p50 ms", format_latency(&strong_latencies, 0.5)),
        ("Strong p99 ms", format_latency(&strong_latencies, 0.99)),
    ]
}
