//! The command-line options of `testbed bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use clap::builder::PossibleValuesParser;

use crate::workload::{DEFAULT_SHAPE, Workload};

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all but search and soak]
    pub parts: Vec<Benchmark>,
    /// The workloads, separated by commas
    #[arg(long, value_delimiter = ',', default_value = DEFAULT_SHAPE,
          value_parser = PossibleValuesParser::new(Workload::list_shapes()))]
    pub shape: Vec<String>,
    /// Every workload
    #[arg(long, conflicts_with = "shape")]
    pub all_shapes: bool,
    /// Rows before the first round
    #[arg(long, default_value_t = 2_000_000)]
    pub rows: u64,
    /// Transactions of ten changes in each round's backlog
    #[arg(long, default_value_t = 100_000)]
    pub transactions: u64,
    /// Rows of the part `search`, whose long backlog has half as many changes
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1..))]
    pub search_rows: u64,
    /// Rounds of each part; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// Length of each run of lookups, commits or idleness
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    pub seconds: u64,
    /// Length of the part `soak`
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u16).range(1..))]
    pub minutes: u16,
    /// Leave the peers out, to time a change quickly
    #[arg(long)]
    pub alone: bool,
    /// Do not compare the contents with the source's
    #[arg(long)]
    pub unchecked: bool,
    /// A setting of Outrigger, such as memory=256MB; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    pub set: Vec<(String, String)>,
    /// Write every sample to this file too
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Draw the first shape's headline figures in this file, as SVG
    #[arg(long, value_name = "FILE", conflicts_with = "alone")]
    pub chart: Option<PathBuf>,
    /// Measure nothing: show, and draw, what an earlier run wrote with --json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["parts", "shape", "all_shapes", "json"])]
    pub from: Option<PathBuf>,
}

/// One of the two systems that are compared: Outrigger, or a Postgres logical subscriber.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Outrigger,
    Postgres,
}

/// The benchmarks in execution order, so lookups and disk usage are measured after any churn.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Benchmark {
    /// The first load, against COPY and CREATE INDEX
    Load,
    /// Working off a backlog, also against pg_recvlogical
    CatchUp,
    /// Lookups by pgbench, per second of the server's CPU
    Lookups,
    /// Lookups with binary results, over HTTP, and strong
    Interfaces,
    /// From a commit until a lookup sees it, at 1,000 commits a second
    Latency,
    /// Space on disk
    Disk,
    /// From starting until the first answer
    Restart,
    /// CPU while nothing happens
    Idle,
    /// How long a lookup takes while a backlog is applied
    BusyLookups,
    /// `status`, `verify` and adding an index
    Commands,
    /// The churn's cost to the source, with the indexes in it and in Outrigger
    SourceCost,
    /// Into OpenSearch, against pgsync and prepared bulk files; only when named
    Search,
    /// Memory, disk, files and latency under steady writes and lookups; only when named
    Soak,
}

impl Benchmark {
    /// Returns whether the benchmark has its own servers and workload, independent of `--shape`.
    fn is_standalone(self) -> bool {
        matches!(self, Benchmark::Search | Benchmark::Soak)
    }
}

impl Options {
    pub fn is_selected(&self, benchmark: Benchmark) -> bool {
        self.parts.is_empty() || self.parts.contains(&benchmark)
    }

    pub fn list_shapes(&self) -> Vec<String> {
        if !self.parts.is_empty() && self.parts.iter().all(|benchmark| benchmark.is_standalone()) {
            return Vec::new();
        }
        if self.all_shapes { Workload::list_shapes() } else { self.shape.clone() }
    }

    pub fn get_duration(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    /// Returns the sides that run in `round`, in execution order.
    pub fn get_sides(&self, round: u32) -> &'static [Side] {
        match (self.alone, round % 2) {
            (true, _) => &[Side::Outrigger],
            (false, 0) => &[Side::Outrigger, Side::Postgres],
            (false, _) => &[Side::Postgres, Side::Outrigger],
        }
    }

    pub fn list_runs(&self) -> impl Iterator<Item = Side> {
        (0..self.rounds).flat_map(|round| self.get_sides(round)).copied()
    }
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
