//! Postgres as a source: connections, catalog, slot, COPY and pgoutput.
//!
//! A [`Source`] finds the primary, a [`Server`], which opens two kinds of connection:
//! [`ReplicationConnection`] for the slot and its stream, and [`SqlConnection`] for everything
//! else.

mod advise;
mod catalog;
mod catalog_cache;
mod connect;
mod error;
pub mod pgoutput;
mod primary;
mod read;
mod replication;
mod sql;
mod time_zones;
mod unreadable_value;
mod watched_objects;
mod wire;

pub use advise::{ForeignKey, IndexUsage, IndexUsageReport};
pub use catalog::{CatalogReadInfo, FreshnessProbe};
pub use connect::{Canceller, Server, Source};
pub use error::{ServerError, SourceError};
pub use read::{Chunk, LeafReadRequest, ReadError, RowLimit, Selection};
pub use replication::{
    Frame, FrameBatch, ReplicationConnection, ReplicationStream, StreamReader, StreamWriter,
    SystemIdentity,
};
pub use sql::{
    Blocker, ResumeTokenCommit, ServerRequirements, Slot, SlotHolder, SqlConnection, TableLock,
    WalBlockSize, describe_wait,
};
pub use watched_objects::WatchedObjects;
