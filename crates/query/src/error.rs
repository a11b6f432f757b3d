//! The errors and hints that several stages of a query share.

use outrigger_pg::{ClientError, SqlState};
pub(crate) use outrigger_value::REWRITE_STATEMENT_HINT;

use crate::limits::MAX_NESTING_DEPTH;

pub(crate) type Result<T> = std::result::Result<T, ClientError>;

pub(crate) const ARRAY_PARAMETER_HINT: &str =
    "Send fewer statements at once, or pass a long list as one array parameter: column = ANY($1).";

pub(crate) const SEND_TO_POSTGRES_HINT: &str =
    "Send this statement to Postgres. Outrigger answers lookups on one table.";

/// Replaces [`SEND_TO_POSTGRES_HINT`] and [`REWRITE_STATEMENT_HINT`] for the indexes file.
pub(crate) const KEEP_IN_POSTGRES_HINT: &str = "Reword the index, or keep it in Postgres.";

/// In a syntax error, precedes the quoted token at which parsing stopped.
const TOKEN_MARKER: &str = " at or near \"";
/// The token of an unterminated string is the rest of the text, so it is truncated.
const MAX_QUOTED_TOKEN_BYTES: usize = 200;

/// Creates the error for a `feature` that Postgres supports and Outrigger does not.
pub(crate) fn make_unsupported_error(feature: impl std::fmt::Display) -> ClientError {
    ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{feature} is not supported"))
        .with_hint(SEND_TO_POSTGRES_HINT)
}

/// Takes pairs of `is_present` and the name of a feature, and fails for the first that is present.
pub(crate) fn reject_unsupported(features: &[(bool, &str)]) -> Result<()> {
    let feature = features.iter().find(|(is_present, _)| *is_present);
    feature.map_or(Ok(()), |(_, name)| Err(make_unsupported_error(name)))
}

pub(crate) fn make_syntax_error(message: impl Into<String>) -> ClientError {
    ClientError::new(SqlState::SYNTAX_ERROR, message)
}

pub(crate) fn make_unexpected_token_error(token: &str) -> ClientError {
    make_token_error("syntax error", token)
}

fn make_token_error(cause: &str, token: &str) -> ClientError {
    let token = &token[..token.floor_char_boundary(MAX_QUOTED_TOKEN_BYTES)];
    make_syntax_error(format!("{cause}{TOKEN_MARKER}{}\"", token.lines().next().unwrap_or("")))
}

/// The token that a syntax error quotes, if it quotes one.
pub(crate) fn find_quoted_token(error: &ClientError) -> Option<&str> {
    error.message.split_once(TOKEN_MARKER)?.1.strip_suffix('"')
}

pub(crate) fn make_too_large_error(message: String) -> ClientError {
    ClientError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint(ARRAY_PARAMETER_HINT)
}

pub(crate) fn make_too_deep_error() -> ClientError {
    let message = format!("the statement nests more than {MAX_NESTING_DEPTH} levels deep");
    ClientError::new(SqlState::STATEMENT_TOO_COMPLEX, message)
}

/// `pg_query` returns Postgres's message without its SQLSTATE, which is derived from it here.
pub(crate) fn convert_parser_error(error: pg_query::Error) -> ClientError {
    let message = match error {
        pg_query::Error::Parse(message) | pg_query::Error::Scan(message) => message,
        pg_query::Error::Conversion(_) => {
            "invalid byte sequence for encoding \"UTF8\": 0x00".into()
        }
        other => return ClientError::new(SqlState::INTERNAL_ERROR, other.to_string()),
    };
    if let Some((cause, token)) = message.split_once(TOKEN_MARKER) {
        return make_token_error(cause, token.trim_suffix('"'));
    }
    let code = match message.as_str() {
        "stack depth limit exceeded" => return make_too_deep_error(),
        text if text.starts_with("parse tree is nested") => return make_too_deep_error(),
        "invalid Unicode escape" => SqlState::INVALID_ESCAPE_SEQUENCE,
        text if text.starts_with("invalid byte sequence") => SqlState::CHARACTER_NOT_IN_REPERTOIRE,
        text if text.starts_with("precision for type") => SqlState::INVALID_PARAMETER_VALUE,
        _ => SqlState::SYNTAX_ERROR,
    };
    ClientError::new(code, message)
}
