//! Temporary servers for the tests, the demo and the benchmarks.
//!
//! ```ignore
//! let postgres = Postgres::start().await;
//! postgres.run("CREATE TABLE t (id int PRIMARY KEY, v text)").await;
//! let mut outrigger = Outrigger::new(BINARY, &postgres.get_url(), "CREATE INDEX ON t (v);");
//! outrigger.start();
//! postgres.run("INSERT INTO t VALUES (1, 'a')").await;
//! outrigger.assert_matches_source(&postgres, "SELECT id FROM t WHERE v = 'a'").await;
//! ```
//!
//! Failures panic with their cause, and a server that is dropped during a panic prints the end of
//! its log. Dropping a handle stops its process and removes its files. If the test process is
//! killed, a cleanup process does both. All servers listen on loopback only.

mod chaos;
mod client;
mod delay_proxy;
mod opensearch;
mod openssl;
mod outrigger;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod proxy;
mod temp_directory;
mod tls;
mod wait;

pub use chaos::{Chaos, ChaosReport, Fault};
pub use client::{Client, Rows, assert_same_result, create_http_client, parse_lsn};
pub use delay_proxy::DelayProxy;
pub use nix::sys::signal::Signal;
pub use opensearch::OpenSearch;
pub use openssl::{CertificateSpec, OpensslFiles};
pub use outrigger::{DiskFault, Outrigger, Status};
pub use pgbouncer::Pgbouncer;
pub use port::Port;
pub use postgres::{Postgres, PostgresBuilder, SlotSync, Version, get_tools_directory};
pub use process::{Output, read_peak_resident_bytes, read_process_status, run_command};
pub use proxy::Proxy;
pub use temp_directory::TempDirectory;
pub use tls::{CertificateAuthority, Identity};
pub use tokio_postgres;
pub use wait::{WAIT_TIMEOUT, wait_until, wait_until_ok, wait_until_ok_with_timeout};
