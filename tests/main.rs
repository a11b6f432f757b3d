//! Tests against real servers. They share one binary, since linking is slow.

#[macro_use]
pub mod support;

mod cli;
mod clients;
mod connections;
mod differential;
mod failover;
mod fixtures;
mod resume;
mod schema;
mod search;
mod serving;
mod source;
mod stream;
mod testbed;
mod tutorial;
mod upgrade;
mod values;
mod verify;
