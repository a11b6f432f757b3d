//! The statements that a client can send.

mod parse;
mod settings;
mod tree;

pub use parse::{parse, parse_with_memory_limit};
pub use tree::{DiscardTarget, IsolationLevel, NameOrAll, Statement, TransactionModes};
