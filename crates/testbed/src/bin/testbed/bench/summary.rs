//! Formats the summary metrics of a run, with a row for each workload shape.

use super::report::{Metric, Report};
use super::table::{format_markdown_table, format_number};
use super::{lookups, overhead, stream};

pub const SUMMARY_METRICS: [(&str, Metric); 6] = [
    ("First load", stream::LOAD_TIME),
    ("Catching up", stream::CATCH_UP_RATE),
    ("Prepared lookups per CPU second", lookups::PREPARED_THROUGHPUT),
    ("Simple lookups per CPU second", lookups::SIMPLE_THROUGHPUT),
    ("Commit to visible, p50", lookups::VISIBILITY_LATENCY_P50),
    ("Disk", overhead::DISK_USAGE),
];

/// Returns `None` unless at least two of `reports` have a summary metric for both sides.
pub fn format_summary_table(reports: &[Report]) -> Option<String> {
    let has_metric = |report: &Report, metric| report.get_advantage(metric).is_some();
    let mut columns = SUMMARY_METRICS.to_vec();
    columns.retain(|&(_, metric)| reports.iter().any(|report| has_metric(report, metric)));
    let mut reports = Vec::from_iter(reports);
    reports.retain(|report| columns.iter().any(|&(_, metric)| has_metric(report, metric)));

    let labels = columns.iter().map(|&(label, _)| label);
    let header = ["Times better"].into_iter().chain(labels).chain(["Worst of the others"]);
    let format_row = |report: &&Report| {
        let ratios = columns.iter().map(|&(_, metric)| report.get_advantage(metric));
        let other_metrics =
            report.iter_rows().filter(|row| !columns.iter().any(|it| row.is_for_metric(it.1)));
        let other_metrics =
            other_metrics.filter_map(|row| Some((row.advantage?, row.format_title())));
        let worst_metric = other_metrics.min_by(|a, b| a.0.total_cmp(&b.0));
        let worst_metric =
            worst_metric.map(|(advantage, title)| format!("{title}: {}", format_number(advantage)));
        let cells = ratios.map(|ratio| ratio.map(format_number)).chain([worst_metric]);
        [report.shape.clone()].into_iter().chain(cells.map(Option::unwrap_or_default)).collect()
    };
    (reports.len() > 1).then(|| {
        format_markdown_table(header.map(str::to_owned).collect(), reports.iter().map(format_row))
    })
}
