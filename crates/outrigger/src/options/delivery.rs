//! Validates the settings of search indexes, and builds the delivery options from them.

use outrigger_opensearch::{LeaseOptions, Options};
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_source::Source;

use crate::data_dir::DataDir;
use crate::exit::new_usage_error;
use crate::settings::{FollowerName, LeaseGroup, Settings};

/// The minimum ratio of `lease_timeout` to `lease_renewal`, so that the lease holder survives two
/// failed renewals.
const RENEWALS_PER_TIMEOUT: u32 = 3;
const MAX_OPENSEARCH_WORKERS: usize = 64;

impl Settings {
    /// Returns `None` if `opensearch` is not set.
    pub fn build_delivery_options(
        &self,
        name: &FollowerName,
        source: &Source,
    ) -> anyhow::Result<Option<Options>> {
        let (timeout, renewal_interval) = (self.lease_timeout, self.lease_renewal);
        if renewal_interval * RENEWALS_PER_TIMEOUT > timeout {
            return Err(new_usage_error(Diagnostic::new(
                format!(
                    "lease_renewal ({renewal_interval:?}) is not safely below lease_timeout \
                     ({timeout:?})"
                ),
                format!("make the timeout at least {RENEWALS_PER_TIMEOUT} times the renewal"),
            )));
        }
        if self.opensearch_workers.get() > MAX_OPENSEARCH_WORKERS {
            return Err(new_usage_error(format!(
                "opensearch_workers can be at most {MAX_OPENSEARCH_WORKERS}"
            )));
        }
        let Some(cluster_urls) = &self.opensearch else {
            return match self.lease_group {
                Some(_) => Err(new_usage_error(Diagnostic::new(
                    "lease_group is set and opensearch is not",
                    "set opensearch, or leave lease_group out; followers that only answer lookups \
                     need no lease",
                ))),
                None => Ok(None),
            };
        };
        let lease =
            |group: &LeaseGroup| LeaseOptions { group: group.0.clone(), timeout, renewal_interval };
        let options = Options {
            cluster_urls: cluster_urls.0.clone(),
            ca_file: self.opensearch_ca.clone(),
            worker_count: self.opensearch_workers.get(),
            // This is in addition to the other memory budgets. It fits the margin by which the
            // process may exceed `memory`.
            memory_bytes: self.memory.0 / 16,
            max_queue_bytes: self.max_queue.0,
            follower_name: name.0.clone(),
            instance: DataDir::new(self).read_instance()?,
            source: source.clone(),
            lease: self.lease_group.as_ref().map(lease),
        };
        options.validate().map_err(|error| new_usage_error(error.to_diagnostic()))?;
        Ok(Some(options))
    }
}
