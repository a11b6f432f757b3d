//! The samples of one workload, shown as a Markdown table of medians.

use std::fmt;

use outrigger_testbed::Postgres;
use serde::{Deserialize, Serialize};

use super::options::{Options, Side};
use super::table::{format_markdown_table, format_number};
use crate::workload::Workload;

#[derive(Clone, Copy)]
pub struct Metric {
    name: &'static str,
    unit: &'static str,
    higher_is_better: bool,
}

impl Metric {
    pub const fn higher_is_better(name: &'static str, unit: &'static str) -> Metric {
        Metric { name, unit, higher_is_better: true }
    }

    pub const fn lower_is_better(name: &'static str, unit: &'static str) -> Metric {
        Metric { name, unit, higher_is_better: false }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub shape: String,
    pub conditions: String,
    metrics: Vec<MetricRow>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct MetricRow {
    name: String,
    unit: String,
    outrigger: Vec<f64>,
    peer: Vec<f64>,
    /// The ratio of the medians of Outrigger and its peer. Above 1, Outrigger is better.
    pub advantage: Option<f64>,
}

impl MetricRow {
    pub fn is_for_metric(&self, metric: Metric) -> bool {
        self.name == metric.name && self.unit == metric.unit
    }

    pub fn format_title(&self) -> String {
        format!("{} ({})", self.name, self.unit)
    }
}

impl Report {
    pub async fn new(source: &Postgres, workload: &Workload, options: &Options) -> Report {
        let version = source.query_value("SHOW server_version").await;
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        let (Workload { row_count: rows, transaction_count: transactions, .. }, rounds) =
            (workload, options.rounds);
        let contents = if options.unchecked { "not checked" } else { "equal to the source's" };
        let mut conditions = format!(
            "{rows} rows, {transactions} transactions a round, median of {rounds}, \
             Postgres {version}, {core_count} cores, contents {contents}"
        );
        conditions.extend(options.set.iter().map(|(name, value)| format!(", {name} = {value}")));
        Report { shape: workload.shape.clone(), conditions, metrics: Vec::new() }
    }

    pub fn add_sample(&mut self, metric: Metric, side: Side, value: f64) {
        eprintln!("  {side:?}: {} {} {}", metric.name, format_number(value), metric.unit);
        let row_index =
            self.metrics.iter().position(|row| row.is_for_metric(metric)).unwrap_or_else(|| {
                let (name, unit) = (metric.name.into(), metric.unit.into());
                self.metrics.push(MetricRow { name, unit, ..MetricRow::default() });
                self.metrics.len() - 1
            });
        let row = &mut self.metrics[row_index];
        match side {
            Side::Outrigger => row.outrigger.push(value),
            Side::Postgres => row.peer.push(value),
        }
        let medians = compute_median(&row.outrigger).zip(compute_median(&row.peer));
        let compute_ratio = |(outrigger_median, peer_median)| {
            if metric.higher_is_better {
                outrigger_median / peer_median
            } else {
                peer_median / outrigger_median
            }
        };
        row.advantage = medians.map(compute_ratio).filter(|advantage: &f64| advantage.is_normal());
    }

    /// Adds the p50 and the p99 of `latencies` as samples of the two `metrics`.
    pub fn add_latencies(&mut self, metrics: [Metric; 2], side: Side, latencies: &[f64]) {
        for (metric, fraction) in metrics.into_iter().zip([0.5, 0.99]) {
            self.add_sample(
                metric,
                side,
                compute_quantile(latencies, fraction).expect("at least one latency"),
            );
        }
    }

    pub fn iter_rows(&self) -> impl Iterator<Item = &MetricRow> {
        self.metrics.iter()
    }

    pub fn get_advantage(&self, metric: Metric) -> Option<f64> {
        self.iter_rows().find(|row| row.is_for_metric(metric))?.advantage
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = ["", "Outrigger", "Peer", "Times better"].map(str::to_owned);
        let rows = self.iter_rows().map(|row| {
            let values = [compute_median(&row.outrigger), compute_median(&row.peer), row.advantage];
            let values = values.map(|value| value.map(format_number).unwrap_or_default());
            [row.format_title()].into_iter().chain(values).collect()
        });
        write!(
            f,
            "\n{}: {}\n\n{}",
            self.shape,
            self.conditions,
            format_markdown_table(header.into(), rows)
        )
    }
}

/// Returns the `fraction` quantile of `samples` by linear interpolation, or `None` if it is empty.
pub fn compute_quantile(samples: &[f64], fraction: f64) -> Option<f64> {
    let mut sorted_samples = samples.to_vec();
    sorted_samples.sort_by(f64::total_cmp);
    let rank = sorted_samples.len().checked_sub(1)? as f64 * fraction;
    let (lower_sample, upper_sample) =
        (sorted_samples[rank.floor() as usize], sorted_samples[rank.ceil() as usize]);
    Some(lower_sample + (upper_sample - lower_sample) * rank.fract())
}

fn compute_median(samples: &[f64]) -> Option<f64> {
    compute_quantile(samples, 0.5)
}
