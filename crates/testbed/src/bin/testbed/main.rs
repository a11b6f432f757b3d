//! The binary that scripts/demo, scripts/bench and scripts/chaos run.

mod bench;
mod chaos;
mod demo;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Runs Outrigger against throwaway servers.
#[derive(Parser)]
struct Arguments {
    /// The Outrigger to run [default: the one built with this program]
    #[arg(long, global = true, value_name = "PATH")]
    binary: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Follow a Postgres under load, and show a lookup and the status
    Demo(demo::Options),
    /// Measure Outrigger beside a native logical subscriber with the same indexes
    Bench(bench::Options),
    /// Check every answer while the follower, Postgres and the link between them fail
    Chaos(chaos::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let get_default_binary = || {
        std::env::current_exe().expect("the path of this executable").with_file_name("outrigger")
    };
    let binary = arguments.binary.unwrap_or_else(get_default_binary);
    let command = async {
        match arguments.command {
            Command::Demo(options) => {
                demo::run(&binary, options).await;
                ExitCode::SUCCESS
            }
            Command::Bench(options) => bench::run(&binary, options).await,
            Command::Chaos(options) => chaos::run(&binary, options).await,
        }
    };
    // Dropping the `command` future stops its servers.
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => ExitCode::from(130),
        code = command => code,
    }
}
