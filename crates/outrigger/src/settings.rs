//! Every setting, declared once.
//!
//! A declaration defines the flag, the environment variable, the key in the settings file, the
//! `--help` text and the row of `docs/settings.md`. A flag overrides a variable, and a variable
//! overrides the file.

mod file;
mod raw_settings;
mod setting;
#[cfg(test)]
mod tests;
mod values;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use outrigger_pg::names::TableName;
use outrigger_source::Source;
use tracing::level_filters::LevelFilter;

pub use self::raw_settings::{RawSettings, build_config_arg, list_unknown_variables};
use self::setting::Setting;
pub use self::values::{
    ByteRate, Conninfo, FollowerName, LeaseGroup, MemorySize, Password, Staleness, Timeout,
    parse_duration,
};
use self::values::{QueueSize, SettingValue, Urls};
use crate::exit::new_usage_error;
use crate::logging::LogFormat;

macro_rules! settings {
    ($($heading:literal {
        $($(#[doc = $doc:literal])+ $key:ident: $ty:ty = $default:literal,)+
    })+) => {
        pub struct Settings {
            $($($(#[doc = $doc])+ pub $key: $ty,)+)+
            raw_settings: RawSettings,
        }

        pub const SETTINGS: &[Setting] = &[$($(Setting {
            key: stringify!($key),
            heading: $heading,
            doc: concat!($($doc),+),
            default: $default,
            syntax: <$ty as SettingValue>::SYNTAX,
        },)+)+];

        impl Settings {
            pub fn new(raw_settings: RawSettings) -> anyhow::Result<Settings> {
                Ok(Settings {
                    $($($key: raw_settings.parse_value(stringify!($key), $default)?,)+)+
                    raw_settings,
                })
            }
        }
    };
}

settings! {
    "Following" {
        /// The database to follow, as a libpq URL or keyword string. It may list several hosts.
        /// What it leaves out comes from libpq's `PG*` variables and password file.
        source: Conninfo = "",
        /// The file of `CREATE INDEX` statements.
        indexes: PathBuf = "indexes.sql",
        /// Where the indexes are kept. Other commands find a running follower through it.
        data_dir: PathBuf = "outrigger-data",
        /// The slot and the publication are called `outrigger_NAME`. Each follower of a cluster
        /// needs its own. A data directory remembers the name that it was filled under.
        name: FollowerName = "main",
        /// Caches, buffers and batches together.
        memory: MemorySize = "512MB",
        /// Tables whose every column is stored, for ORMs and `SELECT *`.
        all_columns: Vec<TableName> = "",
        /// Tables to index although lookups bypass their row-level security policies.
        allow_row_security: Vec<TableName> = "",
        /// Run although `max_slot_wal_keep_size` is unlimited, so that a stopped follower can fill
        /// the source's disk.
        allow_unbounded_wal: bool = "off",
        /// On Postgres 17 and later, let standbys keep a copy of the slot.
        failover_slot: bool = "on",
        /// How many connections read tables while they load.
        load_workers: NonZeroUsize = "2",
        /// The most that loads read from the source in a second, such as `50MB`.
        load_rate: ByteRate = "off",
    }
    "Lookups" {
        /// Where Postgres clients connect.
        listen: SocketAddr = "127.0.0.1:5544",
        /// Where HTTP lookups, health checks and metrics are served.
        http: SocketAddr = "127.0.0.1:5545",
        /// What every lookup needs, under any user name. Without it, one is generated into the
        /// file `password` of the data directory.
        password: Option<Password> = "",
        /// The certificate chain of both listeners, in PEM.
        tls_cert: Option<PathBuf> = "",
        /// The certificate's private key, in PEM.
        tls_key: Option<PathBuf> = "",
        /// Listen beyond loopback without TLS.
        allow_plaintext: bool = "off",
        /// Lookups are refused when the indexes are not known to be this fresh. `off` answers at
        /// any age.
        max_staleness: Staleness = "30s",
        /// How many clients may be connected to each listener.
        max_connections: NonZeroUsize = "1024",
        /// How many lookups may wait or run. Further ones are refused at once.
        max_pending: NonZeroUsize = "1024",
        /// How many of them may be on one index.
        max_pending_per_index: NonZeroUsize = "128",
        /// How long a lookup may wait to start. 0 is off.
        ingress_deadline: Timeout = "5s",
        /// How long a lookup may run. 0 is off.
        processing_timeout: Timeout = "10s",
        /// How long a cursor or a REPEATABLE READ transaction may keep its snapshot.
        snapshot_timeout: Duration = "10min",
    }
    "Search indexes" {
        /// The cluster's URL, such as `https://user:password@search:9200`, or those of several of
        /// its nodes.
        opensearch: Option<Urls> = "",
        /// The authorities that may sign the cluster's certificate, in PEM. Without it, the
        /// system's.
        opensearch_ca: Option<PathBuf> = "",
        /// How many requests each search index may have in flight.
        opensearch_workers: NonZeroUsize = "4",
        /// A queue that grows past this is dropped, and its index is filled from the stored rows.
        max_queue: QueueSize = "4GB",
        /// Of the followers with the same group, one delivers and the others stand by.
        lease_group: Option<LeaseGroup> = "",
        /// How long after its last renewal a holder is replaced.
        lease_timeout: Duration = "15s",
        /// How often the holder renews. At most a third of the timeout.
        lease_renewal: Duration = "3s",
    }
    "Logs" {
        /// `text`, or `json` for one object a line.
        log_format: LogFormat = "text",
        /// `error`, `warn`, `info` or `debug`.
        log_level: LevelFilter = "info",
    }
}

impl Settings {
    /// Returns whether the user set `key` explicitly, even to its default value.
    pub fn is_set(&self, key: &str) -> bool {
        self.raw_settings.contains_key(key)
    }

    pub fn parse_source(&self) -> anyhow::Result<Source> {
        Source::new(Some(&self.source.0)).map_err(|error| new_usage_error(error.to_diagnostic()))
    }
}
