//! Lookup benchmarks that pgbench cannot run: binary results, HTTP, strong reads, and latency
//! during catch-up.

use std::cell::Cell;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::fixture::BenchFixture;
use super::lookup_client::{Lookup, SendLookup};
use super::lookups::CLIENT_COUNT;
use super::options::Side;
use super::report::Metric;
use super::source::vacuum_and_checkpoint;

const BINARY_THROUGHPUT: Metric =
    Metric::higher_is_better("Lookups with binary results", "per CPU s");
const HTTP_THROUGHPUT: Metric = Metric::higher_is_better("Lookups over HTTP", "per CPU s");
const STRONG_THROUGHPUT: Metric = Metric::higher_is_better("Strong lookups", "per s");
const CATCH_UP_LATENCY_P50: Metric =
    Metric::lower_is_better("A lookup while catching up, p50", "ms");
const CATCH_UP_LATENCY_P99: Metric =
    Metric::lower_is_better("A lookup while catching up, p99", "ms");

/// Sends lookups from all `clients` in a closed loop. Returns the lookups per CPU second of `side`,
/// and per wall-clock second.
async fn measure_rates(
    fixture: &BenchFixture<'_>,
    side: Side,
    clients: Vec<impl SendLookup>,
) -> (f64, f64) {
    let (lookup_count, duration) = (Cell::new(0.0), fixture.options.get_duration());
    let (cpu_before, started_at) = (fixture.read_cpu_seconds(side), Instant::now());
    join_all(clients.iter().map(async |send_lookup| {
        while started_at.elapsed() < duration {
            send_lookup().await.expect("the lookup succeeds");
            lookup_count.set(lookup_count.get() + 1.0);
        }
    }))
    .await;
    (
        lookup_count.get() / (fixture.read_cpu_seconds(side) - cpu_before),
        lookup_count.get() / duration.as_secs_f64(),
    )
}

pub async fn measure_throughput(fixture: &mut BenchFixture<'_>) {
    let lookup = Lookup::from_source(&fixture.source).await;
    for side in fixture.options.list_runs() {
        fixture.resume_side(side).await;
        let prepared_senders = (0..CLIENT_COUNT).map(async |_| {
            lookup.create_prepared_sender(fixture.connect_to_side(side).await).await
        });
        let (binary_rate, _) = measure_rates(fixture, side, join_all(prepared_senders).await).await;
        fixture.report.add_sample(BINARY_THROUGHPUT, side, binary_rate);
        if side == Side::Outrigger {
            let outrigger = &fixture.follower.outrigger;
            let (http_rate, _) = measure_rates(
                fixture,
                side,
                (0..CLIENT_COUNT).map(|_| lookup.create_http_sender(outrigger)).collect(),
            )
            .await;
            let strong_senders = (0..CLIENT_COUNT).map(async |_| {
                lookup.create_prepared_sender(outrigger.connect_strong_client().await).await
            });
            let (_, strong_rate) =
                measure_rates(fixture, side, join_all(strong_senders).await).await;
            fixture.report.add_sample(HTTP_THROUGHPUT, side, http_rate);
            fixture.report.add_sample(STRONG_THROUGHPUT, side, strong_rate);
        }
        fixture.stop_side(side).await;
    }
}

/// Measures lookup latency while a backlog is applied. One client sends a lookup about every
/// millisecond, and accepts stale rows.
pub async fn measure_catch_up_latency(fixture: &mut BenchFixture<'_>) {
    let (options, lookup) = (fixture.options, Lookup::from_source(&fixture.source).await);
    for round in 0..options.rounds {
        fixture.source.run_churn().await;
        vacuum_and_checkpoint(&fixture.source.postgres).await;
        for &side in options.get_sides(round) {
            fixture.start_side(side).await;
            let client = fixture.connect_to_side(side).await;
            // Postgres accepts this as a custom setting, which has no effect.
            client.run("SET outrigger.max_staleness = 'off'").await;
            fixture.wait_for_indexes(side, &client).await;
            let send_lookup = lookup.create_prepared_sender(client).await;
            let (mut latencies, has_caught_up) = (Vec::new(), Cell::new(false));
            let lookup_loop = async {
                while latencies.is_empty() || !has_caught_up.get() {
                    let started_at = Instant::now();
                    send_lookup().await.expect("the lookup succeeds");
                    latencies.push(started_at.elapsed().as_secs_f64() * 1000.0);
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
            };
            tokio::join!(lookup_loop, async {
                fixture.wait_for_marker(side).await;
                has_caught_up.set(true);
            });
            fixture.report.add_latencies(
                [CATCH_UP_LATENCY_P50, CATCH_UP_LATENCY_P99],
                side,
                &latencies,
            );
            fixture.check_and_stop(side).await;
        }
    }
}
