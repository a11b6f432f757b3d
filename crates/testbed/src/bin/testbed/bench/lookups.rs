//! Measures lookup throughput with pgbench, and the latency from a commit until it is visible.

use std::time::{Duration, Instant};

use outrigger_testbed::{TempDirectory, WAIT_TIMEOUT, run_command};
use tokio::sync::mpsc;

use super::fixture::BenchFixture;
use super::options::Side;
use super::report::Metric;
use super::source::{FIND_MARKER_SQL, INSERT_MARKER_SQL};

pub const PREPARED_THROUGHPUT: Metric = Metric::higher_is_better("Prepared lookups", "per CPU s");
pub const SIMPLE_THROUGHPUT: Metric = Metric::higher_is_better("Simple lookups", "per CPU s");
/// Each pgbench protocol, with its metrics per CPU second of the server and per wall-clock second.
const PROTOCOLS: [(&str, Metric, Metric); 2] = [
    ("prepared", PREPARED_THROUGHPUT, Metric::higher_is_better("Prepared lookups", "per s")),
    ("simple", SIMPLE_THROUGHPUT, Metric::higher_is_better("Simple lookups", "per s")),
];
pub const VISIBILITY_LATENCY_P50: Metric = Metric::lower_is_better("Commit to visible, p50", "ms");
const VISIBILITY_LATENCY_P99: Metric = Metric::lower_is_better("Commit to visible, p99", "ms");

pub const CLIENT_COUNT: usize = 8;
const COMMIT_INTERVAL: Duration = Duration::from_millis(1);

pub async fn measure_throughput(fixture: &mut BenchFixture<'_>) {
    let options = fixture.options;
    for side in options.list_runs() {
        fixture.resume_side(side).await;
        // Warm up, since Outrigger has just started while the subscriber's cache is already warm.
        run_pgbench(fixture, side, "prepared", options.seconds.div_ceil(2)).await;
        for (protocol, per_cpu_second, per_second) in PROTOCOLS {
            let cpu_before = fixture.read_cpu_seconds(side);
            let lookup_count = run_pgbench(fixture, side, protocol, options.seconds).await;
            let cpu_seconds = fixture.read_cpu_seconds(side) - cpu_before;
            fixture.report.add_sample(per_cpu_second, side, lookup_count / cpu_seconds);
            fixture.report.add_sample(
                per_second,
                side,
                lookup_count / options.get_duration().as_secs_f64(),
            );
        }
        fixture.stop_side(side).await;
    }
}

/// Runs the workload's lookup from `CLIENT_COUNT` clients for `seconds`. Returns the lookup count.
async fn run_pgbench(fixture: &BenchFixture<'_>, side: Side, protocol: &str, seconds: u64) -> f64 {
    let temp_directory = TempDirectory::new("pgbench");
    let script =
        temp_directory.write_file("lookup", fixture.source.workload.read_script("lookup.pgbench"));
    let mut pgbench = fixture.source.postgres.build_command("pgbench");
    pgbench
        .args([
            "--no-vacuum",
            &format!("--client={CLIENT_COUNT}"),
            "--protocol",
            protocol,
            "--file",
        ])
        .arg(script);
    pgbench.args(["--time", &seconds.to_string(), &fixture.get_url(side)]);
    let output = run_command(pgbench).await.expect_success();
    let count = output.lines().find_map(|line| line.split_once("actually processed: "));
    count.and_then(|(_, count)| count.parse().ok()).expect("pgbench prints its transaction count")
}

pub async fn measure_latency(fixture: &mut BenchFixture<'_>) {
    for side in fixture.options.list_runs() {
        fixture.resume_side(side).await;
        let delays = measure_visibility_delays(fixture, side).await;
        fixture.source.last_marker += delays.len() as i64;
        fixture.report.add_latencies(
            [VISIBILITY_LATENCY_P50, VISIBILITY_LATENCY_P99],
            side,
            &delays,
        );
        fixture.stop_side(side).await;
    }
}

/// Returns the milliseconds from each COMMIT's return until a lookup found its row. The writer does
/// not wait for the reader, so a stall counts for every commit that it delays.
async fn measure_visibility_delays(fixture: &BenchFixture<'_>, side: Side) -> Vec<f64> {
    let (writer, reader) =
        (fixture.source.postgres.connect_client().await, fixture.connect_to_side(side).await);
    let insert_statement =
        writer.prepare(INSERT_MARKER_SQL).await.expect("the INSERT can be prepared");
    let lookup_statement =
        reader.prepare(FIND_MARKER_SQL).await.expect("the lookup can be prepared");
    let (commit_sender, mut commit_receiver) = mpsc::unbounded_channel();
    let (last_marker, deadline) =
        (fixture.source.last_marker, Instant::now() + fixture.options.get_duration());
    let insert_markers = async move {
        let mut ticker = tokio::time::interval(COMMIT_INTERVAL);
        for marker in (last_marker + 1..).take_while(|_| Instant::now() < deadline) {
            ticker.tick().await;
            writer.execute(&insert_statement, &[&marker]).await.expect("the INSERT succeeds");
            commit_sender.send((marker, Instant::now())).expect("the receiver is open");
        }
    };
    let poll_markers = async {
        let mut delays = Vec::new();
        while let Some((marker, committed_at)) = commit_receiver.recv().await {
            while reader
                .query(&lookup_statement, &[&marker])
                .await
                .expect("the lookup succeeds")
                .is_empty()
            {
                assert!(committed_at.elapsed() < WAIT_TIMEOUT, "{side:?} does not see a commit");
            }
            delays.push(committed_at.elapsed().as_secs_f64() * 1000.0);
        }
        delays
    };
    let ((), delays) = tokio::join!(insert_markers, poll_markers);
    eprintln!("  {} commits a second", delays.len() as u64 / fixture.options.seconds);
    delays
}
