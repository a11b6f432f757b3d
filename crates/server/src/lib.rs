//! Answers lookups over the Postgres protocol and HTTP.
//!
//! Both front ends, `wire` and `http`, run statements in a `session`. A session passes its lookups
//! to the `executor`, which admits them, waits for a read view and schedules their steps. Planning
//! and execution themselves are in `outrigger_query`.

mod admission;
mod bind_error;
mod descriptors;
mod executor;
mod http;
mod interrupt;
mod limits;
mod metrics;
mod options;
mod panics;
mod refusal;
mod scan_threads;
mod server;
mod session;
mod settings;
mod socket;
mod state;
mod tls;
mod wire;
mod workers;

pub use bind_error::BindError;
pub use options::{Options, TlsFiles};
pub use panics::is_panic_isolated;
pub use server::{LocalAddrs, Server};
pub use state::StatusSource;
