//! The rules for applying, loading, resuming, reconciling and freshness, with no I/O and no clock.
//!
//! Each function returns a decision from its inputs alone, so all are tested without a server.

pub mod applier;
pub mod checkpoint;
pub mod freshness;
pub mod instance;
pub mod reconcile;
pub mod resume;
pub mod source_history;
pub mod status;
pub mod storage;
pub mod verify_result;
