//! Measures the duration of `status`, of `verify` and of adding an index.

use std::cell::Cell;
use std::time::Instant;

use outrigger_testbed::Status;

use super::fixture::BenchFixture;
use super::options::Side;
use super::report::Metric;

const STATUS: Metric = Metric::lower_is_better("status", "ms");
const VERIFY: Metric = Metric::lower_is_better("verify", "s");
const ADD_INDEX: Metric = Metric::lower_is_better("Adding an index on stored columns", "s");
const STALENESS: Metric =
    Metric::lower_is_better("Worst staleness of the other indexes meanwhile", "ms");

pub async fn run(fixture: &mut BenchFixture<'_>) {
    for side in fixture.options.list_runs() {
        fixture.resume_side(side).await;
        if side == Side::Outrigger {
            for (command, metric, scale) in [("status", STATUS, 1000.0), ("verify", VERIFY, 1.0)] {
                let started_at = Instant::now();
                fixture.follower.outrigger.run_cli(&[command]).await.expect_success();
                fixture.report.add_sample(metric, side, started_at.elapsed().as_secs_f64() * scale);
            }
        }
        let seconds = add_index(fixture, side).await;
        fixture.report.add_sample(ADD_INDEX, side, seconds);
        fixture.stop_side(side).await;
    }
}

/// Creates a copy of the first index with its first column descending, and drops it again. Returns
/// the build time in seconds.
async fn add_index(fixture: &mut BenchFixture<'_>, side: Side) -> f64 {
    let first_index = &fixture.source.indexes[0];
    let (_, columns) =
        first_index.definition.split_once(" (").expect("the index definition has a column list");
    let (first_column, remaining_columns) =
        columns.split_at(columns.find([',', ')']).expect("the end of the first column"));
    let new_index_sql = format!(
        "CREATE INDEX added ON {} ({first_column} DESC{remaining_columns};",
        first_index.table
    );
    let started_at = Instant::now();
    match side {
        Side::Outrigger => {
            let (outrigger, original_indexes) =
                (&fixture.follower.outrigger, fixture.source.format_create_indexes());
            outrigger
                .reload_indexes(&format!("{original_indexes}{new_index_sql}"))
                .await
                .expect_success();
            let max_staleness = Cell::new(0.0_f64);
            let is_built = |status: &Status| {
                let staleness = status["staleness_seconds"].as_f64().unwrap_or(f64::INFINITY);
                max_staleness.set(max_staleness.get().max(staleness));
                status.get_index("added")["state"] == "ready"
            };
            outrigger.wait_for_status("the added index", is_built).await;
            let elapsed = started_at.elapsed();
            outrigger.reload_indexes(&original_indexes).await.expect_success();
            fixture.report.add_sample(STALENESS, side, max_staleness.get() * 1000.0);
            elapsed.as_secs_f64()
        }
        Side::Postgres => {
            fixture.subscriber.postgres.run(&new_index_sql).await;
            let elapsed = started_at.elapsed();
            fixture.subscriber.postgres.run("DROP INDEX added").await;
            elapsed.as_secs_f64()
        }
    }
}
