//! The settings of delivery.

use std::path::PathBuf;
use std::time::Duration;

use outrigger_apply::instance::Instance;
use outrigger_source::Source;

#[derive(Clone)]
pub struct Options {
    /// The URLs of the cluster's nodes, separated by commas. They may contain a password.
    pub cluster_urls: String,
    /// The certificate authorities to trust in place of the system's, in PEM.
    pub ca_file: Option<PathBuf>,
    /// How many requests one index may have in flight.
    pub worker_count: usize,
    /// The memory for requests and for reading ahead in the queues, of all indexes together.
    pub memory_bytes: usize,
    pub max_queue_bytes: u64,
    /// The follower's `name`.
    pub follower_name: String,
    pub instance: Instance,
    pub source: Source,
    pub lease: Option<LeaseOptions>,
}

#[derive(Clone)]
pub struct LeaseOptions {
    pub group: String,
    pub timeout: Duration,
    pub renewal_interval: Duration,
}

impl Options {
    pub(crate) fn get_lease_group(&self) -> Option<&str> {
        self.lease.as_ref().map(|lease| lease.group.as_str())
    }
}
