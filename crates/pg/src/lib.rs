//! Postgres's basic types: WAL positions, names and their quoting, SQLSTATEs, errors, and the
//! framing and fields of protocol messages.

mod client_error;
pub mod cursor;
pub mod diagnostic;
pub mod framing;
pub mod keywords;
pub mod names;
mod oid;
pub mod position;
mod sqlstate;

pub use client_error::{ClientError, ErrorReason};
pub use oid::Oid;
pub use sqlstate::SqlState;
