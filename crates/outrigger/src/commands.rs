//! One module for each subcommand, with its arguments, help text and implementation.

pub mod advise;
pub mod check;
pub mod completions;
pub mod quarantine;
pub mod query;
pub mod reload;
pub mod run;
pub mod status;
pub mod teardown;
pub mod verify;
