//! Decides which view of the store a lookup may read, and how fresh that view is.
//!
//! A probe samples the source's WAL position and a fingerprint of its catalog together. A view is
//! fresh as of the start of that probe once it has reached the position and includes the DDL that
//! the probe saw. This one rule covers lag, broken connections and DDL that sends no rows.
//!
//! New rows must also never be served without the DDL that precedes them, or before they are
//! visible on the source. [`validation`] defines when a table is therefore held at an earlier view.
//! Each table is evaluated separately, so DDL on one table does not delay lookups on another.

mod catalog_version;
mod consistency;
mod publication;
mod table_state;
#[cfg(test)]
mod tests;
mod tracker;
mod validation;
mod view;
mod watermarks;

pub use catalog_version::CatalogVersion;
pub use consistency::{ReadConsistency, ViewUnavailable};
pub use tracker::FreshnessTracker;
pub use view::{ViewChanges, ViewMetadata};
pub use watermarks::{ProbeSample, VisibilityBarrier};
