//! The errors of reading, writing and evaluating values.

use outrigger_pg::{ClientError, SqlState};

pub const REWRITE_STATEMENT_HINT: &str = "Reword the statement, or send it to Postgres.";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueError {
    #[error("invalid input syntax for type {ty}: \"{text}\"")]
    InvalidText { ty: String, text: String },
    #[error("incorrect binary data format for type {ty}")]
    InvalidBinary { ty: String },
    #[error("invalid byte sequence for encoding \"UTF8\"")]
    InvalidEncoding,
    #[error("value is out of range for type {ty}")]
    OutOfRange { ty: String },
    #[error("date/time field value out of range for type {ty}")]
    TimeOutOfRange { ty: String },
    /// For a value from the stream, this means that the catalog has changed since it was read.
    #[error("invalid input value for enum {ty}: \"{label}\"")]
    UnknownLabel { ty: String, label: String },
    /// For a value from the stream, this too means that the catalog has changed.
    #[error("a value of type {ty} has attributes that the type lacks")]
    UnknownAttributes { ty: String },
    #[error("time zone \"{0}\" not recognized")]
    UnknownTimeZone(String),
    #[error(
        "the value depends on the session's time zone; give each constant the type of its column, \
         and write a timestamptz with an offset, such as +00"
    )]
    NeedsTimeZone,
    #[error("operator does not exist: {left} {operator} {right}")]
    NoOperator { left: String, operator: &'static str, right: String },
    #[error("{0}")]
    TypeMismatch(String),
    #[error("LIKE pattern must not end with escape character")]
    DanglingEscape,
    #[error("no value was given for parameter ${0}")]
    MissingParameter(usize),
    /// Postgres may accept the operation, but its result cannot be reproduced with certainty.
    #[error("{0}")]
    Unsupported(String),
    #[error("a key is truncated or malformed")]
    MalformedKey,
    #[error(transparent)]
    Budget(#[from] crate::budget::BudgetError),
}

impl ValueError {
    pub fn get_sqlstate(&self) -> SqlState {
        match self {
            Self::InvalidText { .. }
            | Self::UnknownLabel { .. }
            | Self::UnknownAttributes { .. } => SqlState::INVALID_TEXT_REPRESENTATION,
            Self::InvalidBinary { .. } => SqlState::INVALID_BINARY_REPRESENTATION,
            Self::InvalidEncoding => SqlState::CHARACTER_NOT_IN_REPERTOIRE,
            Self::OutOfRange { .. } => SqlState::NUMERIC_VALUE_OUT_OF_RANGE,
            Self::TimeOutOfRange { .. } => SqlState::DATETIME_FIELD_OVERFLOW,
            Self::UnknownTimeZone(_) => SqlState::INVALID_PARAMETER_VALUE,
            Self::NoOperator { .. } => SqlState::UNDEFINED_FUNCTION,
            Self::TypeMismatch(_) => SqlState::DATATYPE_MISMATCH,
            Self::DanglingEscape => SqlState::INVALID_ESCAPE_SEQUENCE,
            Self::MissingParameter(_) => SqlState::UNDEFINED_PARAMETER,
            Self::Unsupported(_) | Self::NeedsTimeZone => SqlState::FEATURE_NOT_SUPPORTED,
            Self::Budget(error) => error.get_sqlstate(),
            Self::MalformedKey => SqlState::DATA_CORRUPTED,
        }
    }
}

/// Returns [`ValueError::Unsupported`] with a formatted message.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::ValueError::Unsupported(format!($($message)*)))
    };
}
pub(crate) use refuse;

/// A prefix of `text` that is short enough for an error message.
pub(crate) fn format_excerpt(text: &[u8]) -> String {
    const MAX_EXCERPT_BYTES: usize = 80;
    match text.split_at_checked(MAX_EXCERPT_BYTES) {
        Some((start, [_, ..])) => format!("{}…", String::from_utf8_lossy(start)),
        _ => String::from_utf8_lossy(text).into_owned(),
    }
}

impl From<ValueError> for ClientError {
    fn from(error: ValueError) -> Self {
        let client_error = ClientError::new(error.get_sqlstate(), error.to_string());
        match error {
            ValueError::UnknownTimeZone(name) => {
                ClientError { time_zone: Some(name.into()), ..client_error }
            }
            ValueError::Unsupported(_) | ValueError::NeedsTimeZone => {
                client_error.with_hint(REWRITE_STATEMENT_HINT)
            }
            _ => client_error,
        }
    }
}
