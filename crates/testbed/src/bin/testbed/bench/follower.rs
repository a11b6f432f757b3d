//! The Outrigger side of the benchmarks.

use std::path::Path;
use std::process::Command;

use outrigger_testbed::{Outrigger, run_command};

use super::source::Source;
use super::usage;

pub const SLOT: &str = "outrigger_main";

pub struct Follower {
    pub outrigger: Outrigger,
    /// The maximum over all runs of the process.
    pub peak_resident_bytes: f64,
}

impl Follower {
    pub fn new(binary: &Path, source: &Source, settings: &[(String, String)]) -> Follower {
        let mut outrigger =
            Outrigger::new(binary, &source.postgres.get_url(), &source.format_create_indexes());
        // The comparison with the source scans entire indexes, which can exceed the default
        // timeout.
        outrigger.set_option("processing_timeout", "0");
        for (name, value) in settings {
            outrigger.set_option(name, value);
        }
        Follower { outrigger, peak_resident_bytes: 0.0 }
    }

    /// Removes the slot and the data directory, so that the next start is an initial load.
    pub async fn reset_state(&self) {
        if self.outrigger.get_data_dir().exists() {
            self.outrigger.run_cli(&["teardown", "--yes"]).await.expect_success();
        }
    }

    /// Waits for compactions to finish, as the subscriber waits for its vacuum, and terminates the
    /// process.
    pub async fn stop(&mut self) {
        usage::wait_until_idle(self.outrigger.get_pid()).await;
        let peak_bytes = outrigger_testbed::read_peak_resident_bytes(self.outrigger.get_pid());
        self.peak_resident_bytes = self.peak_resident_bytes.max(peak_bytes);
        self.outrigger.terminate().await;
    }

    /// Returns the disk usage of the entire data directory.
    pub async fn measure_disk_bytes(&self) -> f64 {
        let mut du = Command::new("du");
        du.args(["--summarize", "--block-size=1"]).arg(self.outrigger.get_data_dir());
        // Ignore the exit code: if a file is removed meanwhile, `du` fails but still prints the
        // total.
        let output = run_command(du).await.stdout;
        output
            .split_whitespace()
            .next()
            .and_then(|bytes| bytes.parse().ok())
            .expect("the output starts with a byte count")
    }
}
