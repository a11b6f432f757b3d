//! Disk faults and file corruption in the follower's store.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::sleep;

use super::cluster::{Cluster, RebuildPolicy};
use super::fault::{Fault, OBSERVATION_DELAY};
use super::readers::fetch_strong_rows;
use super::{counters, marks};
use crate::outrigger::{DiskFault, Outrigger};

impl Cluster<'_> {
    /// Injects `fault` for one to three periods, separated by random delays.
    pub async fn fail_disk(&mut self, fault: DiskFault, duration: Duration, rng: &mut SmallRng) {
        let period_count = rng.random_range(1..=3);
        for period in 0..period_count {
            if period > 0 {
                sleep(Duration::from_millis(rng.random_range(0..200))).await;
            }
            let _fault_guard = self.outrigger.inject_disk_fault(fault);
            // Restart the follower, since it would otherwise read from its block cache.
            if fault == DiskFault::FailReads && period == 0 {
                self.outrigger.kill().await;
                self.outrigger.start();
            }
            sleep((OBSERVATION_DELAY + duration) / period_count).await;
        }
    }

    pub async fn corrupt_store(&mut self, fault: Fault, rng: &mut SmallRng) -> RebuildPolicy {
        self.commit_and_read_mark().await;
        // If this write is lost, `counters` differs from the source after the recovery.
        let write_counters = async |outrigger: &Outrigger| {
            self.primary.run("UPDATE counters SET value = value + 1").await;
            fetch_strong_rows(outrigger, counters::LOOKUP).await;
        };
        if fault == Fault::LogGap {
            let write_marks = async |outrigger: &Outrigger| {
                self.oracle.commit_version(&self.primary).await;
                fetch_strong_rows(outrigger, marks::LOOKUP).await;
            };
            self.outrigger.create_log_gap(write_counters, write_marks).await;
        } else {
            write_counters(&self.outrigger).await;
            self.outrigger.kill().await;
        }
        let list_files = |name_part| self.outrigger.list_store_files(name_part);
        match fault {
            Fault::TruncateLog => {
                truncate_file(&list_files(".log").pop().expect("the store has a WAL file"), rng)
            }
            Fault::TruncateManifest => {
                truncate_file(
                    &list_files("MANIFEST-").pop().expect("the store has a MANIFEST file"),
                    rng,
                );
            }
            Fault::CorruptTableFiles => list_files(".sst").iter().for_each(|it| flip_first_bit(it)),
            _ => {}
        }
        self.outrigger.start();
        RebuildPolicy::Allowed
    }

    /// Returns whether the follower has discarded its store since the last call. Also resets the
    /// backoff between discards, which is meant for one failing disk and not for independent
    /// faults.
    pub fn take_discard_history(&self) -> bool {
        fs::remove_file(self.outrigger.get_store_directory().join("DISCARDS")).is_ok()
    }
}

/// Truncates `path` by a random length: up to 500 bytes or up to its size, with equal probability.
fn truncate_file(path: &Path, rng: &mut SmallRng) {
    let file = File::options().write(true).open(path).expect("a file of the store");
    let length = file.metadata().expect("the file's metadata").len();
    let max_removed_bytes = if rng.random_bool(0.5) { length.min(500) } else { length };
    file.set_len(length - rng.random_range(0..=max_removed_bytes)).expect("truncating the file");
}

fn flip_first_bit(path: &Path) {
    let mut contents = fs::read(path).expect("a file of the store");
    contents.iter_mut().take(1).for_each(|byte| *byte ^= 1);
    fs::write(path, contents).expect("rewriting the file");
}
