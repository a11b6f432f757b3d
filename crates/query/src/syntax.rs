//! SQL text to a small syntax tree that has only the constructs that Outrigger implements.
//!
//! The scanner and the grammar are Postgres's own, from `pg_query`. The stages are, in order:
//!
//! 1. [`scanner`] splits the text into tokens, without recursion.
//! 2. [`complexity`] rejects tokens whose parse tree could be too deep for the recursive stages.
//! 3. [`parser`] builds Postgres's parse tree of one statement.
//! 4. [`select`] and [`expression`] convert it to a [`tree`], and reject every other construct.

mod complexity;
mod display;
mod expression;
mod parser;
mod scanner;
mod select;
mod threads;
mod tree;
mod type_name;

pub(crate) use display::{get_json_operator, join_items, quote_identifier, quote_literal};
pub(crate) use expression::convert_expression;
pub use parser::ReserveMemory;
pub(crate) use parser::{
    ParserInput, get_node, list_outer_tokens, parse_fragment, parse_statement, read_names,
    read_option, read_value,
};
pub(crate) use scanner::{Token, TokenKind, estimate_scan_bytes, scan_tokens, split_statements};
pub(crate) use select::{build_order_item, convert_select};
pub(crate) use tree::*;
