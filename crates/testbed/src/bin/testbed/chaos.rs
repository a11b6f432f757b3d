//! `testbed chaos`: injects random faults, and prints the report.

use std::path::Path;
use std::process::ExitCode;

use outrigger_testbed::{Chaos, ChaosReport, Fault, Version};

#[derive(clap::Args)]
pub struct Options {
    /// How many faults to cause; each takes about a second
    #[arg(long, default_value_t = 100)]
    faults: usize,
    /// Repeats the faults of an earlier run [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// Only these kinds of fault, equally often [default: all, with the slow ones less often]
    #[arg(long, value_delimiter = ',')]
    kinds: Vec<Fault>,
    /// The major version of Postgres [default: the newest that is installed]
    #[arg(long, value_parser = parse_version)]
    postgres: Option<Version>,
}

fn parse_version(text: &str) -> Result<Version, String> {
    let matching_version = Version::ALL.into_iter().find(|version| version.to_string() == text);
    matching_version
        .ok_or_else(|| format!("choose one of {:?}", Version::ALL.map(|version| version as u8)))
}

pub async fn run(binary: &Path, Options { faults, seed, kinds, postgres }: Options) -> ExitCode {
    let version = postgres.unwrap_or_else(Version::find_newest_installed);
    let seed = seed.unwrap_or_else(|| rand::random::<u32>().into());
    println!("Running {faults} faults on Postgres {version}, with --seed {seed}.");
    let report_progress = |report: &ChaosReport| {
        if report.fault_count.is_multiple_of(10) {
            eprintln!("{}", report.format_totals());
        }
    };
    let round = if kinds.is_empty() { Fault::list_weighted() } else { kinds };
    let report = Chaos { version, fault_count: faults, seed, round_faults: round }
        .run(binary, report_progress)
        .await;
    print!("\n{report}");
    if report.has_passed() {
        return ExitCode::SUCCESS;
    }
    let log_file = std::env::temp_dir().join(format!("outrigger-chaos-{seed}.log"));
    std::fs::write(&log_file, report.follower_log).expect("saving the follower's log");
    println!("The follower's log is in {}.", log_file.display());
    ExitCode::FAILURE
}
