//! The chaos test: injects a sequence of faults while writers transfer amounts between accounts and
//! readers check every lookup result.
//!
//! The seed determines the faults and their order, but not their timing relative to the writes.

mod bank;
mod cluster;
mod counters;
mod fault;
mod inject;
mod marks;
mod readers;
mod reconnect;
mod report;
mod schema_faults;
mod source_faults;
mod store_faults;

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use self::cluster::{Cluster, RebuildPolicy};
pub use self::fault::Fault;
use self::marks::VersionOracle;
pub use self::report::ChaosReport;
use crate::postgres::Version;

const WRITER_COUNT: u64 = 3;
const MAX_FAULT_MILLIS: u64 = 300;

pub struct Chaos {
    pub version: Version,
    pub fault_count: usize,
    pub seed: u64,
    /// Each round injects these in a random order.
    pub round_faults: Vec<Fault>,
}

impl Chaos {
    /// Calls `report_progress` after each fault. Panics if the follower exits or does not recover.
    pub async fn run(&self, binary: &Path, report_progress: impl Fn(&ChaosReport)) -> ChaosReport {
        let (oracle, report) = (VersionOracle::default(), RefCell::default());
        let mut cluster = Cluster::start(binary, self.version, &oracle, &report).await;
        let (source_url, lookup_url) = (cluster.get_application_url(), cluster.outrigger.get_url());
        let writers = (0..WRITER_COUNT)
            .map(|writer| bank::run_transfers(&source_url, self.seed ^ writer, &report));
        let readers = readers::SETTINGS
            .map(|setting| readers::run_reader(&lookup_url, setting, &oracle, &report));
        let faults = async {
            self.inject_faults(&mut cluster, report_progress).await;
            run_verify(&cluster).await;
        };
        tokio::select! {
            _ = join_all(writers) => {}
            _ = join_all(readers) => {}
            () = faults => {}
        }
        // Wait for the last transfer to finish.
        cluster.primary.run("BEGIN; LOCK accounts; END").await;
        for lookup in bank::LOOKUPS {
            cluster.compare_with_source(lookup).await;
        }
        run_verify(&cluster).await;
        report.borrow_mut().follower_log = cluster.outrigger.read_log();
        report.take()
    }

    async fn inject_faults(
        &self,
        cluster: &mut Cluster<'_>,
        report_progress: impl Fn(&ChaosReport),
    ) {
        let (rng, report) = (&mut SmallRng::seed_from_u64(self.seed), cluster.report);
        let (mut round, mut build_count, mut may_rebuild) = (Vec::new(), 1, false);
        for number in 1..=self.fault_count {
            if round.is_empty() {
                round = self.round_faults.clone();
                round.shuffle(rng);
            }
            let fault = round.pop().expect("a round with a fault");
            report.borrow_mut().begin_fault(fault);
            let started_at = Instant::now();
            tokio::time::sleep(Duration::from_millis(rng.random_range(0..100))).await;
            let duration = Duration::from_millis(rng.random_range(0..MAX_FAULT_MILLIS));
            // The count of random numbers that a fault consumes depends on timing, so each fault
            // gets its own generator.
            let fault_rng = &mut SmallRng::seed_from_u64(rng.random());
            may_rebuild |=
                cluster.inject_fault(fault, duration, fault_rng).await == RebuildPolicy::Allowed;
            // Sometimes skip the wait for recovery, so that the next fault overlaps it.
            if !(rng.random_ratio(1, 4) && fault.can_overlap() && number < self.fault_count) {
                let ended_at = Instant::now();
                cluster.commit_and_read_mark().await;
                cluster.compare_with_source(counters::LOOKUP).await;
                let recovery_time = ended_at.elapsed();
                let new_build_count =
                    cluster.outrigger.wait_until_ready().await.get_build_count("by_branch");
                let has_rebuilt = cluster.take_discard_history() || new_build_count != build_count;
                cluster.finish_faults();
                if has_rebuilt && !may_rebuild {
                    report.borrow_mut().record_violation("an unnecessary rebuild".to_owned());
                }
                report.borrow_mut().record_recovery(fault, recovery_time, has_rebuilt);
                (build_count, may_rebuild) = (new_build_count, false);
            }
            report.borrow_mut().end_fault(fault, started_at.elapsed());
            report_progress(&report.borrow());
        }
    }
}

async fn run_verify(cluster: &Cluster<'_>) {
    let output = cluster.outrigger.run_cli(&["verify"]).await;
    if output.code != Some(0) {
        let violation = format!("verify: {}{}", output.stdout, output.stderr);
        cluster.report.borrow_mut().record_violation(violation);
    }
}
