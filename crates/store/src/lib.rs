//! The RocksDB store: atomic commits, and read views for lookups and delivery.
//!
//! One column family holds everything, in keyspaces that are distinguished by a key prefix, because
//! files cannot be ingested atomically into several column families.

mod auxiliary;
mod chain;
mod commit;
mod compaction;
mod database;
mod descriptors;
mod discard;
mod discard_history;
mod disk;
mod disk_probe;
mod error;
mod failure;
mod files;
mod format;
mod free_space;
mod large_values;
mod metadata;
mod options;
mod read;
mod record;
mod store;
#[cfg(test)]
mod tests;
mod time_zones;
mod value_sizes;
mod view;
mod view_registry;

pub use auxiliary::AUXILIARY_PREFIX;
pub use commit::Writer;
pub use descriptors::get_descriptor_budget;
pub use disk_probe::wait_for_disk;
pub use error::StoreError;
pub use failure::{Failure, FailureKind};
pub use metadata::CommittedState;
pub use store::{Store, inspect_store};
pub use time_zones::{TimeZones, ZoneUnavailable};
pub use view::{Direction, ReadView, Scan, Snapshot};
pub use view_registry::ViewRegistry;
