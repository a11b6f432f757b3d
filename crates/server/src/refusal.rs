//! The result type of this crate.

use outrigger_pg::ClientError;

pub type Result<T, E = ClientError> = std::result::Result<T, E>;
