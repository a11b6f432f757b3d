//! Benchmarks indexing into OpenSearch: Outrigger against pgsync and against prebuilt bulk
//! requests.
//!
//! Each indexer writes to its own index, with the same mappings and settings: first the table, then
//! backlogs of changes. pgsync has two modes for a backlog, and the faster one is reported. Both
//! process one transaction at a time, so the backlog that is compared with pgsync is short. Its
//! `parallel_sync` is omitted: on this table it loses rows, or runs for minutes.

mod indexers;
mod peers;

use std::path::Path;
use std::time::Duration;

use self::indexers::{Indexer, PGSYNC_INDEXERS, SearchFixture, StageResult};
use super::options::{Options, Side};
use super::report::{Metric, Report};
use crate::workload::{DEFAULT_SHAPE, Workload};

/// The ratio of the long backlog's transaction count to the short backlog's.
const SHORT_BACKLOG_DIVISOR: u64 = 20;

const LOAD_VERSUS_PGSYNC: Metric = Metric::higher_is_better("Search load, beside pgsync", "rows/s");
const LOAD_VERSUS_BULK: Metric =
    Metric::higher_is_better("Search load, beside bulk files", "rows/s");
const SHORT_BACKLOG: Metric =
    Metric::higher_is_better("Short search backlog, beside pgsync", "changes/s");
const BACKLOG: Metric = Metric::higher_is_better("Search backlog, beside bulk files", "changes/s");

const BULK_INDEXERS: &[Indexer] = &[Indexer::Bulk];

pub async fn run(binary: &Path, options: &Options) -> Report {
    let row_count = options.search_rows;
    let create_workload = |transactions| Workload {
        shape: DEFAULT_SHAPE.into(),
        row_count,
        transaction_count: transactions,
    };
    let long_workload = create_workload(row_count.div_ceil(20));
    let short_workload =
        create_workload(long_workload.transaction_count.div_ceil(SHORT_BACKLOG_DIVISOR));
    let mut fixture = SearchFixture::start(binary, &long_workload, options).await;
    let mut report = Report::new(&fixture.postgres, &long_workload, options).await;
    fixture.warm_up(&long_workload).await;
    fixture.is_checked = !options.unchecked;

    let mut indexers = match options.alone {
        true => vec![Indexer::Outrigger],
        false => [&[Indexer::Outrigger], BULK_INDEXERS, PGSYNC_INDEXERS].concat(),
    };
    for _ in 0..options.rounds {
        let load = fixture.measure_load(&indexers, &long_workload).await;
        load.add_to_report(&mut report, LOAD_VERSUS_PGSYNC, &[Indexer::Pgsync]);
        load.add_to_report(&mut report, LOAD_VERSUS_BULK, BULK_INDEXERS);
        fixture.measure_backlog(&indexers, &short_workload).await.add_to_report(
            &mut report,
            SHORT_BACKLOG,
            PGSYNC_INDEXERS,
        );
        let fast_indexers =
            Vec::from_iter(indexers.iter().copied().filter(|it| !PGSYNC_INDEXERS.contains(it)));
        fixture.measure_backlog(&fast_indexers, &long_workload).await.add_to_report(
            &mut report,
            BACKLOG,
            BULK_INDEXERS,
        );
        fixture.reset_state().await;
        indexers.reverse();
    }
    report
}

impl StageResult {
    fn add_to_report(&self, report: &mut Report, metric: Metric, peers: &[Indexer]) {
        let compute_rate = |elapsed: &Duration| self.item_count / elapsed.as_secs_f64();
        report.add_sample(
            metric,
            Side::Outrigger,
            compute_rate(&self.durations[&Indexer::Outrigger]),
        );
        if let Some(best_duration) = peers.iter().filter_map(|peer| self.durations.get(peer)).min()
        {
            report.add_sample(metric, Side::Postgres, compute_rate(best_duration));
        }
    }
}
