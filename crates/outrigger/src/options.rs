//! Builds the options of the follower, the server and search delivery from the settings.

mod delivery;

use outrigger_server::TlsFiles;

use crate::data_dir::DataDir;
use crate::exit::new_usage_error;
use crate::settings::{FollowerName, Password, Settings};
use crate::store_recovery;

impl Settings {
    pub fn build_follower_options(
        &self,
        name: &FollowerName,
    ) -> anyhow::Result<outrigger_follower::Options> {
        Ok(outrigger_follower::Options {
            source: self.parse_source()?,
            indexes: self.indexes.clone(),
            slot: name.get_slot_name(),
            instance: DataDir::new(self).read_instance()?,
            memory: self.memory.0,
            all_columns: self.all_columns.clone(),
            allow_row_security: self.allow_row_security.clone(),
            allow_unbounded_wal: self.allow_unbounded_wal,
            failover_slot: self.failover_slot,
            load_workers: self.load_workers.get(),
            load_rate: self.load_rate.0,
            has_opensearch: self.opensearch.is_some(),
            is_reopening: store_recovery::is_reopening(),
        })
    }

    pub fn build_server_options(
        &self,
        password: Password,
    ) -> anyhow::Result<outrigger_server::Options> {
        let tls = match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(cert), Some(key)) => Some(TlsFiles { cert, key }),
            (None, None) => None,
            _ => {
                return Err(new_usage_error(
                    "TLS needs both tls_cert and tls_key, and only one is set",
                ));
            }
        };
        Ok(outrigger_server::Options {
            listen: self.listen,
            http: self.http,
            password: password.0,
            tls,
            allow_plaintext: self.allow_plaintext,
            max_staleness: self.max_staleness.0,
            max_pending: self.max_pending.get(),
            max_pending_per_index: self.max_pending_per_index.get(),
            ingress_deadline: self.ingress_deadline.0,
            processing_timeout: self.processing_timeout.0,
            snapshot_timeout: self.snapshot_timeout,
            max_connections: self.max_connections.get(),
            // The fraction of `memory` that the store and the follower leave for lookups.
            memory: self.memory.0 / 8,
        })
    }
}
