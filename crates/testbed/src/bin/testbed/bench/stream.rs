//! Measures the initial load and the catch-up rate.

use std::time::{Duration, Instant};

use outrigger_testbed::run_command;

use super::fixture::BenchFixture;
use super::options::Side;
use super::report::Metric;
use super::source::{PUBLICATION, Source, vacuum_and_checkpoint};

pub const LOAD_TIME: Metric =
    Metric::lower_is_better("First load, against COPY and CREATE INDEX", "s");
pub const CATCH_UP_RATE: Metric = Metric::higher_is_better("Catching up", "changes/s");
const CATCH_UP_VERSUS_RECVLOGICAL: Metric =
    Metric::higher_is_better("Catching up, against pg_recvlogical", "changes/s");

/// Loads each side: in every round if `is_measured`, and otherwise once.
pub async fn measure_load(fixture: &mut BenchFixture<'_>, is_measured: bool) {
    let options = fixture.options;
    if !is_measured {
        for &side in options.get_sides(0) {
            fixture.load_side(side).await;
            fixture.stop_side(side).await;
        }
        return;
    }
    for side in options.list_runs() {
        let elapsed = fixture.load_side(side).await;
        fixture.report.add_sample(LOAD_TIME, side, elapsed.as_secs_f64());
        fixture.check_and_stop(side).await;
    }
}

/// Measures the rate at which each side applies a backlog that was written while both were stopped.
/// Outrigger's time includes its startup.
pub async fn measure_catch_up(fixture: &mut BenchFixture<'_>) {
    let options = fixture.options;
    for round in 0..options.rounds {
        let create_slot = "SELECT pg_create_logical_replication_slot('drain', 'pgoutput')";
        fixture.source.postgres.query_rows(create_slot).await;
        let change_count = fixture.source.run_churn().await;
        let end_lsn = fixture.source.postgres.query_value("SELECT pg_current_wal_lsn()").await;
        vacuum_and_checkpoint(&fixture.source.postgres).await;
        for &side in options.get_sides(round) {
            let rate = change_count / fixture.resume_side(side).await.as_secs_f64();
            fixture.report.add_sample(CATCH_UP_RATE, side, rate);
            fixture.check_and_stop(side).await;
            if side == Side::Outrigger && !options.alone {
                let drain_rate =
                    change_count / drain_slot(&fixture.source, &end_lsn).await.as_secs_f64();
                fixture.report.add_sample(CATCH_UP_VERSUS_RECVLOGICAL, Side::Outrigger, rate);
                fixture.report.add_sample(CATCH_UP_VERSUS_RECVLOGICAL, Side::Postgres, drain_rate);
            }
        }
        let source = &fixture.source.postgres;
        source
            .wait_until_true(
                "SELECT NOT active FROM pg_replication_slots WHERE slot_name = 'drain'",
            )
            .await;
        source.query_rows("SELECT pg_drop_replication_slot('drain')").await;
    }
}

/// Returns the time that pg_recvlogical takes to read and discard the backlog up to `end_lsn`.
async fn drain_slot(source: &Source, end_lsn: &str) -> Duration {
    let mut reader = source.postgres.build_command("pg_recvlogical");
    reader.args(["--start", "--no-loop", "--slot=drain", "--dbname=app", "--endpos", end_lsn]);
    reader.args(["--file=/dev/null", "--fsync-interval=0", "-o", "proto_version=1"]);
    reader.args(["-o", "binary=true", "-o", &format!("publication_names={PUBLICATION}")]);
    let started_at = Instant::now();
    run_command(reader).await.expect_success();
    started_at.elapsed()
}
