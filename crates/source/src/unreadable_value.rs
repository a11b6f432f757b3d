//! Errors for a value that the source cannot send, or that no codec can decode. They are permanent.

use outrigger_pg::SqlState;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::{TableName, display_identifier};
use outrigger_value::ValueError;

use crate::error::SourceError;
use crate::read::ReadError;

impl SourceError {
    /// Whether one row's value caused it: a character with no UTF8 equivalent, another failure of
    /// an output function, or a row that is too large to send.
    pub fn is_unreadable_value(&self) -> bool {
        // An internal error, whose message is not translated.
        let is_too_large = matches!(self, SourceError::Server(error)
            if error.message.starts_with("invalid memory alloc request size"));
        let is_in_class = |other| self.get_sqlstate().is_some_and(|code| code.has_class_of(other));
        is_too_large
            || is_in_class(SqlState::DATA_EXCEPTION)
            || is_in_class(SqlState::PROGRAM_LIMIT_EXCEEDED)
    }

    /// Creates the error for a value of `column` that its codec rejects.
    pub(crate) fn from_value_error(column: &str, error: &ValueError) -> SourceError {
        let reason = format!("in column {}: {error}", display_identifier(column));
        let diagnostic = Diagnostic::new(reason, "correct the value");
        SourceError::Diagnosed { sqlstate: SqlState::DATA_EXCEPTION, diagnostic }
    }
}

impl ReadError {
    /// Adds the table and the remedy, if the cause is an unreadable value.
    pub(crate) fn explain_unreadable_value(self, table: &TableName) -> ReadError {
        match self {
            ReadError::Source(error) if error.is_unreadable_value() => {
                let diagnostic = Diagnostic::new(
                    format!("a row of {table} has a value that cannot be read: {error}"),
                    "correct that value or delete its row on the source, or remove its column from \
                     the indexes; the load then continues",
                );
                let sqlstate = SqlState::DATA_EXCEPTION;
                ReadError::Source(SourceError::Diagnosed { sqlstate, diagnostic })
            }
            other => other,
        }
    }
}
