//! The servers of the chaos test: a primary, its standby, the follower and the proxies between
//! them.

use std::cell::RefCell;
use std::path::Path;

use super::marks::{self, VersionOracle};
use super::readers::fetch_strong_rows;
use super::{ChaosReport, bank, counters};
use crate::outrigger::Outrigger;
use crate::postgres::{Postgres, SlotSync, Version};
use crate::proxy::Proxy;

pub const SLOT: &str = "outrigger_main";

pub struct Cluster<'a> {
    pub outrigger: Outrigger,
    pub primary: Postgres,
    /// Created by the first fault that needs one.
    pub standby: Option<Postgres>,
    /// Runs until the follower has recovered from `Fault::FormerPrimary`.
    pub former_primary: Option<Postgres>,
    pub slot_sync: SlotSync,
    /// This proxy and `application_proxy` forward to the current primary.
    pub follower_proxy: Proxy,
    pub application_proxy: Proxy,
    /// The first host of `source`. It refuses connections unless a former primary runs.
    pub first_host_proxy: Proxy,
    /// Versions of `marks` that become forbidden once the follower has recovered.
    pub abandoned_versions: Vec<u32>,
    pub oracle: &'a VersionOracle,
    pub report: &'a RefCell<ChaosReport>,
}

/// Whether the follower may rebuild every index after a fault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RebuildPolicy {
    Forbidden,
    Allowed,
}

impl<'a> Cluster<'a> {
    pub async fn start(
        binary: &Path,
        version: Version,
        oracle: &'a VersionOracle,
        report: &'a RefCell<ChaosReport>,
    ) -> Self {
        let builder =
            Postgres::builder().with_version(version).with_setting("deadlock_timeout", "50ms");
        // Standbys and disk snapshots copy the WAL.
        let builder =
            builder.with_setting("min_wal_size", "32MB").with_setting("max_wal_size", "48MB");
        let primary = builder.start().await;
        primary.run(&[bank::SCHEMA, marks::SCHEMA, counters::SCHEMA].concat()).await;
        let slot_sync = if version >= Version::V17 { SlotSync::On } else { SlotSync::Off };
        let start_proxy = || Proxy::start(primary.get_port());
        let (follower_proxy, application_proxy, first_host_proxy) =
            tokio::join!(start_proxy(), start_proxy(), start_proxy());
        first_host_proxy.refuse_connections();
        let source =
            Postgres::format_url(&[first_host_proxy.get_port(), follower_proxy.get_port()]);
        let mut outrigger = Outrigger::new(binary, &source, &counters::format_indexes(true));
        outrigger
            .enable_disk_faults()
            .await
            .set_option("memory", "64MB")
            .start_and_wait_until_ready()
            .await;
        Cluster {
            outrigger,
            primary,
            standby: None,
            former_primary: None,
            slot_sync,
            follower_proxy,
            application_proxy,
            first_host_proxy,
            abandoned_versions: Vec::new(),
            oracle,
            report,
        }
    }

    pub fn get_application_url(&self) -> String {
        Postgres::format_url(&[self.application_proxy.get_port()])
    }

    /// Commits a new version of `marks`, and returns it once a strong lookup has succeeded.
    pub async fn commit_and_read_mark(&self) -> u32 {
        let version = self.oracle.commit_version(&self.primary).await;
        self.compare_with_source(marks::LOOKUP).await;
        version
    }

    /// Records a violation if a strong `lookup` differs from the source. Its table must have no
    /// concurrent writers.
    pub async fn compare_with_source(&self, lookup: &str) {
        let mut actual = fetch_strong_rows(&self.outrigger, lookup).await;
        let mut expected = self.primary.query_rows(lookup).await;
        actual.sort();
        expected.sort();
        if actual != expected {
            let difference = format!("{lookup}: {actual:?}, where the source has {expected:?}");
            self.report.borrow_mut().record_violation(difference);
        }
    }

    /// Forbids the abandoned versions and stops the former primary. Call this once the follower has
    /// recovered.
    pub fn finish_faults(&mut self) {
        self.abandoned_versions.drain(..).for_each(|version| self.oracle.forbid_version(version));
        self.first_host_proxy.refuse_connections();
        self.former_primary = None;
    }
}
