//! The state that a client keeps between statements, and the statements that are not lookups.
//!
//! An HTTP request has a session too, of one statement. `state` defines [`Session`], and each file
//! that adds methods to it calls only those before it in this order: `state`, `parse`,
//! `statements`, `time_zones`, `lookups`, `local_results`, `utility`, `commands`.

mod catalog;
mod commands;
mod formats;
mod local_results;
mod lookups;
mod parse;
mod parsed;
mod portal;
mod result_set;
mod state;
mod statement_cache;
mod statements;
mod time_zones;
mod transaction;
mod utility;

pub use self::formats::Formats;
pub use self::parsed::{Command, ParsedStatement};
pub use self::portal::{CommandResult, Fetch, PortalState};
pub use self::result_set::ResultSet;
pub use self::state::Session;
pub use self::statement_cache::StatementCache;
pub use self::transaction::BlockState;
