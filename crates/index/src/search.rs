//! Indexes on a search cluster. The keyspace of such an index holds a delivery queue.
//!
//! Invariant: once a table is loaded, its queue gets an entry for every row that the stream
//! changes. Any operation that removes rows with no streamed change for each, such as TRUNCATE,
//! gives the index a new keyspace. So a cluster that was correct at some position is made correct
//! again by the same keyspace's later entries, and by the rows of any leaf that has been added.

mod document;
pub mod queue;

pub use document::{DocumentEncoder, compute_digest, is_reserved_field};
