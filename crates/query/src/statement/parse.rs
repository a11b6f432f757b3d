//! Parses a query string into its statements.

use std::sync::Arc;

use pg_query::NodeEnum;
use pg_query::protobuf::{self, DiscardMode, FetchDirection, TransactionStmtKind};

use super::settings::{convert_set, convert_show, convert_transaction_modes};
use super::tree::{DiscardTarget, NameOrAll, Statement};
use crate::error::{Result, make_too_large_error, make_unsupported_error, reject_unsupported};
use crate::limits::MAX_QUERY_BYTES;
use crate::syntax::{self, ParserInput, ReserveMemory, get_node, read_option};
use crate::{Lookup, TablelessSelect};

/// Bits of `DeclareCursorStmt.options`, from Postgres's `parsenodes.h`.
const CURSOR_OPT_BINARY: i32 = 0x01;
const CURSOR_OPT_SCROLL: i32 = 0x02;
const CURSOR_OPT_HOLD: i32 = 0x20;
/// The row count of `FETCH ALL`.
const FETCH_ALL: i64 = i64::MAX;

/// The statements of `text`. Empty ones are omitted, so there may be none.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    parse_with_memory_limit(text, &|_| Ok(()))
}

/// Like [`parse`], but asks `reserve_memory` before each stage that allocates temporary memory.
pub fn parse_with_memory_limit(
    text: &str,
    reserve_memory: ReserveMemory<'_>,
) -> Result<Vec<Statement>> {
    if text.len() > MAX_QUERY_BYTES {
        let message = format!("the query is longer than {MAX_QUERY_BYTES} bytes");
        return Err(make_too_large_error(message));
    }
    reserve_memory(syntax::estimate_scan_bytes(text))?;
    let tokens = syntax::scan_tokens(text)?;
    let reserve_tree_memory = |tree_bytes| reserve_memory(size_of_val(&*tokens) + tree_bytes);
    syntax::split_statements(&tokens)
        .map(|tokens| syntax::parse_statement(tokens, &reserve_tree_memory, convert_statement))
        .collect()
}

fn convert_statement(tree: &NodeEnum, input: &ParserInput<'_>) -> Result<Statement> {
    // The grammar represents `ALL` by an empty name.
    let convert_name = |name: &str| match name {
        "" => NameOrAll::All,
        _ => NameOrAll::Named(name.to_owned()),
    };
    Ok(match tree {
        NodeEnum::SelectStmt(_) => convert_query(tree, input)?,
        NodeEnum::ExplainStmt(explain) => convert_explain(explain, input)?,
        NodeEnum::VariableSetStmt(set) => convert_set(set)?,
        NodeEnum::VariableShowStmt(show) => convert_show(show),
        NodeEnum::TransactionStmt(transaction) => convert_transaction(transaction)?,
        NodeEnum::DeclareCursorStmt(declare) => {
            reject_unsupported(&[
                (declare.options & CURSOR_OPT_BINARY != 0, "a BINARY cursor"),
                (declare.options & CURSOR_OPT_SCROLL != 0, "a SCROLL cursor"),
            ])?;
            Statement::Declare {
                cursor_name: declare.portalname.clone(),
                is_holdable: declare.options & CURSOR_OPT_HOLD != 0,
                query: Box::new(convert_query(get_node(declare.query.as_deref())?, input)?),
            }
        }
        NodeEnum::FetchStmt(fetch) => {
            let is_forward =
                fetch.direction() == FetchDirection::FetchForward && fetch.how_many > 0;
            reject_unsupported(&[(!is_forward, "moving a cursor other than forward")])?;
            Statement::Fetch {
                cursor_name: fetch.portalname.clone(),
                row_count: (fetch.how_many != FETCH_ALL).then_some(fetch.how_many.unsigned_abs()),
                is_move: fetch.ismove,
            }
        }
        NodeEnum::ClosePortalStmt(close) => Statement::Close(convert_name(&close.portalname)),
        NodeEnum::DeallocateStmt(deallocate) => {
            Statement::Deallocate(convert_name(&deallocate.name))
        }
        NodeEnum::DiscardStmt(discard) => Statement::Discard(match discard.target() {
            DiscardMode::DiscardPlans => DiscardTarget::Plans,
            DiscardMode::DiscardSequences => DiscardTarget::Sequences,
            DiscardMode::DiscardTemp => DiscardTarget::Temp,
            DiscardMode::DiscardAll | DiscardMode::Undefined => DiscardTarget::All,
        }),
        NodeEnum::UnlistenStmt(_) => Statement::Unlisten,
        NodeEnum::ConstraintsSetStmt(_) => return Err(make_unsupported_error("SET CONSTRAINTS")),
        _ => {
            let first_word = input.get_text_at(0).split_whitespace().next().unwrap_or_default();
            return Err(make_unsupported_error(first_word.to_uppercase()));
        }
    })
}

fn convert_query(tree: &NodeEnum, input: &ParserInput<'_>) -> Result<Statement> {
    let select = syntax::convert_select(tree, input, 0)?;
    let reads_table = select.from.is_some()
        || select.get_exists_subquery().is_some()
        || select.get_where_exists_subquery().is_some();
    Ok(match reads_table {
        true => Statement::Lookup(Arc::new(Lookup::new(select))),
        false => Statement::TablelessSelect(Arc::new(TablelessSelect::new(select)?)),
    })
}

fn convert_explain(explain: &protobuf::ExplainStmt, input: &ParserInput<'_>) -> Result<Statement> {
    for option in &explain.options {
        let (option, value) = read_option(option)?;
        let feature = match (option.defname.as_str(), value.to_ascii_lowercase().as_str()) {
            ("costs" | "verbose", _) | ("format", "text") | (_, "off" | "false" | "0") => continue,
            ("analyze", _) => "EXPLAIN ANALYZE".to_owned(),
            (name, value) => format!("EXPLAIN ({name} {value})").to_uppercase(),
        };
        return Err(make_unsupported_error(feature));
    }
    match convert_query(get_node(explain.query.as_deref())?, input)? {
        Statement::Lookup(lookup) => Ok(Statement::Explain(lookup)),
        _ => Err(make_unsupported_error("EXPLAIN of a query with no table")),
    }
}

fn convert_transaction(transaction: &protobuf::TransactionStmt) -> Result<Statement> {
    use TransactionStmtKind::*;
    let (savepoint_name, has_chain) = (transaction.savepoint_name.clone(), transaction.chain);
    Ok(match transaction.kind() {
        kind @ (TransStmtBegin | TransStmtStart) => Statement::Begin {
            modes: convert_transaction_modes(&transaction.options)?,
            is_start_transaction: kind == TransStmtStart,
        },
        TransStmtCommit => Statement::Commit { has_chain },
        TransStmtRollback => Statement::Rollback { has_chain },
        TransStmtSavepoint => Statement::Savepoint(savepoint_name),
        TransStmtRelease => Statement::Release(savepoint_name),
        TransStmtRollbackTo => Statement::RollbackTo(savepoint_name),
        _ => return Err(make_unsupported_error("a prepared transaction")),
    })
}
