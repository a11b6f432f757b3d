//! Parses one statement of an indexes file, and locates its error.

use outrigger_pg::names::TableName;
use outrigger_pg::{ClientError, SqlState};
use pg_query::NodeEnum;
use pg_query::protobuf::{self, AlterTableType, ObjectType, TransactionStmtKind};

use super::create_index::{convert_create_index, convert_relation_name};
use super::error::DefinitionError;
use super::index_statement::{DEFAULT_SCHEMA, IndexStatement};
use super::rewrite::rewrite_tokens;
use crate::error::{Result, find_quoted_token, make_syntax_error};
use crate::syntax::{self, ParserInput, Select, SelectItem, Token, TokenKind, get_node};

pub enum FileStatement {
    Index(Box<IndexStatement>),
    /// `pg_dump` prints an index for each partition, then attaches it to the index of the parent.
    Attach {
        parent: TableName,
        child: TableName,
    },
    Ignored,
}

/// `tokens` is not empty. `get_line` returns the line of a byte offset in the file.
pub fn parse_file_statement(
    tokens: &[Token<'_>],
    get_line: impl Fn(usize) -> u64,
) -> std::result::Result<FileStatement, DefinitionError> {
    let (tokens, line) = (rewrite_tokens(tokens), get_line(tokens[0].offset));
    parse_tokens(&tokens, line).map_err(|mut error| {
        let mut error_line = line;
        if let Some(token_text) = find_quoted_token(&error) {
            // `pg_query` reports no position. The parser stops at the first invalid token, so the
            // shortest prefix that has the same error ends with that token.
            let lengths = Vec::from_iter(1..tokens.len());
            let index = lengths.partition_point(|&length| {
                parse_tokens(&tokens[..length], line).err().as_ref() != Some(&error)
            });
            error_line = get_line(tokens[index].offset);
            error.hint = suggest_correction(token_text, &tokens[..index]).map(str::to_owned);
        }
        DefinitionError::new(error, Some(error_line), find_index_name(&tokens).as_deref())
    })
}

/// The hint for a syntax error at `token_text`, which follows `previous_tokens`.
fn suggest_correction(token_text: &str, previous_tokens: &[Token<'_>]) -> Option<&'static str> {
    let contains = |kind| previous_tokens.iter().any(|token| token.kind == kind);
    let is_before_predicate = contains(TokenKind::Ascii40) && !contains(TokenKind::Where);
    if token_text.eq_ignore_ascii_case("create") {
        Some("End the statement before it with a semicolon.")
    } else if is_before_predicate && token_text.starts_with(|c| "+-*/<>=|#:.".contains(c)) {
        Some("Put an expression in its own parentheses.")
    } else {
        None
    }
}

/// The name in a `CREATE INDEX` statement whose part after `ON` may be invalid.
fn find_index_name(tokens: &[Token<'_>]) -> Option<String> {
    let length = tokens.iter().position(|token| token.kind == TokenKind::On)?;
    syntax::parse_fragment("", &tokens[..length], " ON t (a)", |tree| match tree {
        NodeEnum::IndexStmt(index) if !index.idxname.is_empty() => Some(index.idxname.clone()),
        _ => None,
    })
}

fn parse_tokens(tokens: &[Token<'_>], line: u64) -> Result<FileStatement> {
    use TokenKind::{Alter, BeginP, Comment, Commit, Create, Index, Select, Set, Unique};
    match Vec::from_iter(tokens.iter().take(2).map(|token| token.kind))[..] {
        [Create, Index | Unique]
        | [Alter, Index]
        | [Set | Select | Comment | BeginP | Commit, ..] => {
            syntax::parse_statement(tokens, &|_| Ok(()), |tree, input| {
                convert_statement(tree, input, line)
            })
        }
        _ => Err(make_not_create_index_error()),
    }
}

fn convert_statement(tree: &NodeEnum, input: &ParserInput<'_>, line: u64) -> Result<FileStatement> {
    use TransactionStmtKind::{TransStmtBegin, TransStmtCommit};
    let is_ignored = match tree {
        NodeEnum::IndexStmt(index) => {
            return Ok(FileStatement::Index(Box::new(convert_create_index(index, input, line)?)));
        }
        NodeEnum::AlterTableStmt(alter) => return convert_alter_index(alter),
        NodeEnum::VariableSetStmt(set) => check_search_path(set).map(|()| true)?,
        NodeEnum::SelectStmt(_) => {
            syntax::convert_select(tree, input, 0).is_ok_and(|select| clears_search_path(&select))
        }
        NodeEnum::CommentStmt(comment) => comment.objtype() == ObjectType::ObjectIndex,
        NodeEnum::TransactionStmt(transaction) => {
            matches!(transaction.kind(), TransStmtBegin | TransStmtCommit)
        }
        _ => false,
    };
    is_ignored.then_some(FileStatement::Ignored).ok_or_else(make_not_create_index_error)
}

fn check_search_path(set: &protobuf::VariableSetStmt) -> Result<()> {
    let is_default_schema = |node| {
        syntax::read_value(node)
            .is_ok_and(|name| matches!(&*name, "" | "pg_catalog" | DEFAULT_SCHEMA))
    };
    if !set.name.eq_ignore_ascii_case("search_path") || set.args.iter().all(is_default_schema) {
        return Ok(());
    }
    Err(make_syntax_error("the indexes file cannot set search_path")
        .with_hint("Write each table as schema.table. Without a schema it is in public."))
}

/// Whether `select` is the call of `set_config` that `pg_dump` prints.
fn clears_search_path(select: &Select) -> bool {
    matches!(&select.items[..], [SelectItem::Value { node, .. }]
        if select.from.is_none() && node.to_string() == "set_config('search_path', '', false)")
}

fn convert_alter_index(alter: &protobuf::AlterTableStmt) -> Result<FileStatement> {
    let [protobuf::Node { node: Some(NodeEnum::AlterTableCmd(command)) }] = &alter.cmds[..] else {
        return Err(make_not_create_index_error());
    };
    match (command.subtype(), get_node(command.def.as_deref())) {
        (AlterTableType::AtSetStatistics, _) => Ok(FileStatement::Ignored),
        (AlterTableType::AtAttachPartition, Ok(NodeEnum::PartitionCmd(partition))) => {
            Ok(FileStatement::Attach {
                parent: convert_relation_name(alter.relation.as_ref())?,
                child: convert_relation_name(partition.name.as_ref())?,
            })
        }
        _ => Err(make_not_create_index_error()),
    }
}

fn make_not_create_index_error() -> ClientError {
    ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, "this statement is not CREATE INDEX")
        .with_hint("Leave only CREATE INDEX statements in the file. To drop one, delete it.")
}
