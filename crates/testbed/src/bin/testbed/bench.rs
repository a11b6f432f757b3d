//! Benchmarks Outrigger against a native logical subscriber with the same indexes.
//!
//! Both sides follow one source, but only the side being measured runs. Their order alternates
//! between rounds, and each is compared with the source after it has been timed.

mod chart;
mod commands;
mod fixture;
mod follower;
mod interfaces;
mod lookup_client;
mod lookups;
mod options;
mod overhead;
mod report;
mod search;
mod soak;
mod source;
mod stream;
mod subscriber;
mod summary;
mod table;
mod usage;

use std::fs;
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::process::ExitCode;

use clap::ValueEnum;
use futures_util::FutureExt;

use self::fixture::BenchFixture;
use self::options::Benchmark;
pub use self::options::Options;
use self::report::Report;
use crate::workload::Workload;

pub async fn run(binary: &Path, options: Options) -> ExitCode {
    let (reports, failed_shapes) = match &options.from {
        Some(file) => (print_saved_reports(file), Vec::new()),
        None => run_all_benchmarks(binary, &options).await,
    };
    if let Some(table) = summary::format_summary_table(&reports) {
        println!("{table}");
    }
    if !failed_shapes.is_empty() {
        eprintln!("These shapes failed: {}", failed_shapes.join(", "));
        return ExitCode::FAILURE;
    }
    if let Some(file) = &options.chart {
        let svg = reports
            .first()
            .and_then(chart::render_svg)
            .expect("a summary metric with a peer sample");
        fs::write(file, svg).expect("writing the chart");
    }
    ExitCode::SUCCESS
}

fn print_saved_reports(file: &Path) -> Vec<Report> {
    let json = fs::read(file).expect("reading the samples");
    let reports: Vec<Report> = serde_json::from_slice(&json).expect("a file written by --json");
    reports.iter().for_each(|report| println!("{report}"));
    reports
}

/// Prints and saves each report as soon as it is complete. Returns the reports, and the shapes
/// whose benchmarks panicked.
async fn run_all_benchmarks(binary: &Path, options: &Options) -> (Vec<Report>, Vec<String>) {
    let (mut reports, mut failed_shapes) = (Vec::new(), Vec::new());
    let mut save_report = |report: Report| {
        println!("{report}");
        reports.push(report);
        if let Some(file) = &options.json {
            let json = serde_json::to_string_pretty(&reports).expect("JSON");
            fs::write(file, json).expect("writing the samples");
        }
    };
    for shape in options.list_shapes() {
        let (rows, transactions) = (options.rows, options.transactions);
        let workload =
            Workload { shape: shape.clone(), row_count: rows, transaction_count: transactions };
        let measurement = async {
            run_workload_benchmarks(BenchFixture::start(binary, workload, options).await).await
        };
        match AssertUnwindSafe(measurement).catch_unwind().await {
            Ok(report) => save_report(report),
            Err(_) => failed_shapes.push(shape),
        }
    }
    if options.parts.contains(&Benchmark::Search) {
        save_report(search::run(binary, options).await);
    }
    if options.parts.contains(&Benchmark::Soak) {
        soak::run(binary, options).await;
    }
    (reports, failed_shapes)
}

async fn run_workload_benchmarks(mut fixture: BenchFixture<'_>) -> Report {
    let options = fixture.options;
    for &benchmark in Benchmark::value_variants() {
        match benchmark {
            // The load always runs, since the other benchmarks need the loaded data.
            Benchmark::Load => {
                stream::measure_load(&mut fixture, options.is_selected(benchmark)).await
            }
            Benchmark::Search | Benchmark::Soak => {}
            _ if !options.is_selected(benchmark) => {}
            Benchmark::CatchUp => stream::measure_catch_up(&mut fixture).await,
            Benchmark::Lookups => lookups::measure_throughput(&mut fixture).await,
            Benchmark::Interfaces => interfaces::measure_throughput(&mut fixture).await,
            Benchmark::Latency => lookups::measure_latency(&mut fixture).await,
            Benchmark::Disk => overhead::measure_disk_usage(&mut fixture).await,
            Benchmark::Restart => overhead::measure_restart_time(&mut fixture).await,
            Benchmark::Idle => overhead::measure_idle_cpu(&mut fixture).await,
            Benchmark::BusyLookups => interfaces::measure_catch_up_latency(&mut fixture).await,
            Benchmark::Commands => commands::run(&mut fixture).await,
            Benchmark::SourceCost => overhead::measure_source_cost(&mut fixture).await,
        }
    }
    overhead::record_peak_memory(&mut fixture);
    fixture.report
}
