//! Delivers the queues of search indexes to OpenSearch, under a lease.
//!
//! ```text
//! read views ─┐                                       ┌─► requests ─► cluster
//! lease ──────┼─► driver ─► machine (one per index) ──┼─► progress ─► lease
//! responses ──┘                                       └─► report ───► status, verify
//! ```
//!
//! `machine` makes every decision, with no I/O, clock or lock. `driver` connects it to the store,
//! the cluster and the lease.
//!
//! Three rules make each document converge to its row, whichever process crashes or stalls:
//!
//! - A document's version is a WAL position, and its body is the row as of that position. So
//!   requests may be repeated and reordered.
//! - An entry leaves the queue only once the cluster or the quarantine has it, or a later one.
//! - The cluster forgets the version of a deleted document, so versions cannot stop a very late
//!   request. Each write therefore goes through a write alias, which is replaced ("fenced") before
//!   anything is sent after a restart, a takeover, or a request that got no response.

mod admin;
mod bulk_batch;
mod cluster;
mod cluster_error;
mod delivery_context;
mod delivery_service;
mod delivery_state;
mod document_hashes;
mod driver;
mod error;
mod handle;
mod index_listing;
mod lease;
mod machine;
mod mapping;
mod options;
mod progress;
mod quarantine;
mod request;
mod resume;

mod storage;
mod store_adapter;
mod verify;

pub use admin::{TeardownPlan, check_delivery};
pub use delivery_service::DeliveryService;
pub use error::DeliverError;
pub use handle::Handle;
pub use options::{LeaseOptions, Options};
pub use quarantine::{QuarantineListing, RejectedDocument};
