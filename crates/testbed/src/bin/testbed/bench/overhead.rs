//! Measures the overhead of the indexes: disk, memory, restart time, idle CPU and load on the
//! source.

use std::time::Instant;

use super::fixture::BenchFixture;
use super::options::Side;
use super::report::Metric;
use super::source::vacuum_and_checkpoint;
use super::usage::{MEGABYTE, read_cpu_seconds};

pub const DISK_USAGE: Metric = Metric::lower_is_better("Disk", "MB");
const PEAK_MEMORY: Metric = Metric::lower_is_better("Peak resident memory", "MB");
const RESTART_TIME: Metric = Metric::lower_is_better("Restart to first answer", "ms");
const IDLE_CPU: Metric = Metric::lower_is_better("Idle", "% of a core");
const IDLE_SOURCE_CPU: Metric = Metric::lower_is_better("Idle, on the source", "% of a core");
const SOURCE_TIME: Metric =
    Metric::lower_is_better("The source's churn, against indexes in it", "s");
const SOURCE_CPU: Metric =
    Metric::lower_is_better("The source's CPU for it, decoding included", "s");
const SOURCE_WAL: Metric = Metric::lower_is_better("The source's WAL for it", "MB");

pub async fn measure_disk_usage(fixture: &mut BenchFixture<'_>) {
    for &side in fixture.options.get_sides(0) {
        let bytes = match side {
            Side::Outrigger => fixture.follower.measure_disk_bytes().await,
            Side::Postgres => fixture.subscriber.measure_disk_bytes().await,
        };
        fixture.report.add_sample(DISK_USAGE, side, bytes / MEGABYTE);
    }
}

/// Records Outrigger's peak resident memory over all benchmarks that have run.
pub fn record_peak_memory(fixture: &mut BenchFixture<'_>) {
    fixture.report.add_sample(
        PEAK_MEMORY,
        Side::Outrigger,
        fixture.follower.peak_resident_bytes / MEGABYTE,
    );
}

pub async fn measure_restart_time(fixture: &mut BenchFixture<'_>) {
    // Round 0 is not recorded, since it may have to apply a backlog.
    for round in 0..=fixture.options.rounds {
        let elapsed = fixture.resume_side(Side::Outrigger).await;
        if round > 0 {
            fixture.report.add_sample(
                RESTART_TIME,
                Side::Outrigger,
                elapsed.as_secs_f64() * 1000.0,
            );
        }
        fixture.stop_side(Side::Outrigger).await;
    }
}

pub async fn measure_idle_cpu(fixture: &mut BenchFixture<'_>) {
    let (duration, source_pid) =
        (fixture.options.get_duration(), fixture.source.postgres.get_pid());
    let to_percent = |seconds: f64| seconds / duration.as_secs_f64() * 100.0;
    for side in fixture.options.list_runs() {
        fixture.resume_side(side).await;
        tokio::time::sleep(duration / 2).await;
        let (side_cpu_before, source_cpu_before) =
            (fixture.read_cpu_seconds(side), read_cpu_seconds(source_pid));
        tokio::time::sleep(duration).await;
        let (side_cpu, source_cpu) = (fixture.read_cpu_seconds(side), read_cpu_seconds(source_pid));
        fixture.report.add_sample(IDLE_CPU, side, to_percent(side_cpu - side_cpu_before));
        fixture.report.add_sample(
            IDLE_SOURCE_CPU,
            side,
            to_percent(source_cpu - source_cpu_before),
        );
        fixture.stop_side(side).await;
    }
}

/// Measures the cost of the churn to the source. Here `Side::Postgres` is the source itself, with
/// native indexes and no follower.
pub async fn measure_source_cost(fixture: &mut BenchFixture<'_>) {
    for side in fixture.options.list_runs() {
        match side {
            Side::Outrigger => drop(fixture.resume_side(side).await),
            Side::Postgres => {
                fixture.source.postgres.run(&fixture.source.format_create_indexes()).await
            }
        }
        vacuum_and_checkpoint(&fixture.source.postgres).await;
        let pid = fixture.source.postgres.get_pid();
        let (wal_before, cpu_before) =
            (fixture.source.postgres.get_flush_lsn().await, read_cpu_seconds(pid));
        let started_at = Instant::now();
        fixture.source.run_churn().await;
        fixture.report.add_sample(SOURCE_TIME, side, started_at.elapsed().as_secs_f64());
        if side == Side::Outrigger {
            fixture.wait_for_marker(side).await;
        }
        let wal_bytes = fixture.source.postgres.get_flush_lsn().await - wal_before;
        fixture.report.add_sample(SOURCE_CPU, side, read_cpu_seconds(pid) - cpu_before);
        fixture.report.add_sample(SOURCE_WAL, side, wal_bytes as f64 / MEGABYTE);
        match side {
            Side::Outrigger => fixture.check_and_stop(side).await,
            Side::Postgres => {
                fixture.source.postgres.run(&fixture.source.format_drop_indexes()).await
            }
        }
    }
}
