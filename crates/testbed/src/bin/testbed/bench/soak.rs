//! The soak benchmark: runs Outrigger under steady writes and lookups, to detect resource usage or
//! latency that grows over time.

mod sample;

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::select_all;
use outrigger_testbed::{Outrigger, Postgres};
use tokio::time::{interval, interval_at, sleep};

use self::sample::{Sample, Traffic, compute_statistics};
use super::follower::Follower;
use super::lookup_client::{Lookup, SendLookup};
use super::options::Options;
use super::source::Source;
use super::table::{format_markdown_table, format_number};
use crate::workload::{DEFAULT_SHAPE, Workload};

/// Postgres's defaults, which the other benchmarks override.
const MAINTENANCE_SETTINGS: [(&str, &str); 3] =
    [("autovacuum", "on"), ("checkpoint_timeout", "5min"), ("max_wal_size", "1GB")];

const TRANSACTION_INTERVAL: Duration = Duration::from_millis(5);
const CHANGES_PER_TRANSACTION: u64 = 10;

const CLIENT_COUNTS: [(Interface, usize); 3] =
    [(Interface::Plain, 7), (Interface::Http, 2), (Interface::Strong, 1)];
const LOOKUP_INTERVAL: Duration = Duration::from_millis(10);
const MAX_LOOKUPS_PER_CONNECTION: u32 = 2000;

/// The number of periods in the final table, and of samples per minute, so that the samples of any
/// `--minutes` divide evenly into periods.
const PERIOD_COUNT: usize = 6;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(60 / PERIOD_COUNT as u64);

#[derive(Clone, Copy, PartialEq)]
enum Interface {
    Plain,
    Strong,
    Http,
}

pub async fn run(binary: &Path, options: &Options) {
    let (row_count, minutes) = (options.rows, options.minutes);
    eprintln!("Preparing a soak with {row_count} rows");
    let workload = Workload { shape: DEFAULT_SHAPE.into(), row_count, transaction_count: 0 };
    let source = Source::start(workload).await;
    source.workload.run_script(&source.postgres, "steady.sql").await;
    for (name, value) in MAINTENANCE_SETTINGS {
        source.postgres.set_option(name, value).await;
    }
    let mut follower = Follower::new(binary, &source, &options.set);
    follower.outrigger.start_and_wait_until_ready().await;

    let (lookup, traffic) = (Lookup::from_source(&source).await, RefCell::default());
    let clients = CLIENT_COUNTS.into_iter().flat_map(|(interface, count)| vec![interface; count]);
    let clients =
        clients.map(|it| Box::pin(run_client(&follower.outrigger, &lookup, it, &traffic)));
    let samples = tokio::select! {
        samples = collect_samples(&follower, &source.postgres, &traffic, minutes.into()) => samples,
        never = write_transactions(&source.postgres, &traffic) => never,
        (never, ..) = select_all(clients) => never,
    };

    let names = compute_statistics(&samples).map(|(name, _)| name);
    let periods = samples.chunks(minutes.into()).zip(1..).map(|(samples, period)| {
        let end_minute = (SAMPLE_INTERVAL * u32::from(minutes) * period).as_secs_f64() / 60.0;
        let statistics = compute_statistics(samples).map(|(_, value)| value);
        [format_number(end_minute)].into_iter().chain(statistics).collect()
    });
    let header = ["Until minute"].into_iter().chain(names).map(str::to_owned).collect();
    let final_row_count = source.postgres.query_value("SELECT count(*) FROM orders").await;
    println!(
        "\nsoak: {row_count} rows, and {final_row_count} at the end; \
         sizes are each period's greatest\n"
    );
    println!("{}", format_markdown_table(header, periods));
    print!("{}", follower.outrigger.run_cli(&["verify"]).await.expect_success());
    follower.outrigger.terminate().await;
}

async fn collect_samples(
    follower: &Follower,
    source: &Postgres,
    traffic: &RefCell<Traffic>,
    minutes: usize,
) -> Vec<Sample> {
    let mut ticker = interval_at((Instant::now() + SAMPLE_INTERVAL).into(), SAMPLE_INTERVAL);
    let (mut samples, mut interval_start) =
        (Vec::new(), sample::IntervalStart::from_follower(follower));
    for minute in 1..=minutes {
        for _ in 0..PERIOD_COUNT {
            ticker.tick().await;
            samples.push(
                Sample::collect_sample(follower, source, traffic.take(), &mut interval_start).await,
            );
        }
        let statistics = compute_statistics(&samples[samples.len() - PERIOD_COUNT..]);
        let statistics = statistics.map(|(name, value)| format!("{name} {value}"));
        println!("Minute {minute}: {}", statistics.join(", "));
    }
    samples
}

async fn write_transactions(source: &Postgres, traffic: &RefCell<Traffic>) -> ! {
    let (client, mut ticker) = (source.connect_client().await, interval(TRANSACTION_INTERVAL));
    let transaction =
        client.prepare("CALL steady_transaction($1)").await.expect("the CALL can be prepared");
    let mut number = 0_i64;
    loop {
        ticker.tick().await;
        number += 1;
        client.execute(&transaction, &[&number]).await.expect("the transaction succeeds");
        traffic.borrow_mut().change_count += CHANGES_PER_TRANSACTION;
    }
}

/// Repeatedly connects, sends a random number of lookups and disconnects.
async fn run_client(
    outrigger: &Outrigger,
    lookup: &Lookup,
    interface: Interface,
    traffic: &RefCell<Traffic>,
) -> ! {
    loop {
        // Add jitter, so that the clients' lookups are not synchronized.
        sleep(LOOKUP_INTERVAL.mul_f64(rand::random())).await;
        let client = match interface {
            Interface::Plain => outrigger.connect_client().await,
            Interface::Strong => outrigger.connect_strong_client().await,
            Interface::Http => {
                send_lookups(lookup.create_http_sender(outrigger), interface, traffic).await;
                continue;
            }
        };
        send_lookups(lookup.create_prepared_sender(client).await, interface, traffic).await;
    }
}

async fn send_lookups(
    send_lookup: impl SendLookup,
    interface: Interface,
    traffic: &RefCell<Traffic>,
) {
    let mut ticker = interval(LOOKUP_INTERVAL);
    for _ in 0..rand::random_range(1..=MAX_LOOKUPS_PER_CONNECTION) {
        ticker.tick().await;
        let started_at = Instant::now();
        let result = send_lookup().await;
        let (elapsed, mut traffic) =
            (started_at.elapsed().as_secs_f64() * 1000.0, traffic.borrow_mut());
        match result {
            Ok(()) if interface == Interface::Strong => {
                traffic.strong_lookup_latencies.push(elapsed)
            }
            Ok(()) => traffic.lookup_latencies.push(elapsed),
            Err(error) => {
                eprintln!("A lookup failed: {error:?}");
                traffic.failure_count += 1;
                return;
            }
        }
    }
}
