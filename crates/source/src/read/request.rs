//! The parameters and the errors of a read.

use std::ops::Range;
use std::time::Duration;

use outrigger_index::catalog::{Column, Leaf};
use outrigger_pg::SqlState;
use outrigger_pg::cursor::MalformedMessage;
use outrigger_pg::names::TableName;

use crate::error::SourceError;

#[derive(Clone, Debug)]
pub struct LeafReadRequest<'a> {
    pub table: &'a TableName,
    /// Its `attributes` must include those of `columns`, in any order.
    pub leaf: &'a Leaf,
    pub columns: &'a [Column],
    pub selection: Selection<'a>,
    /// The limit on the size of all rows together. A single row may exceed it.
    pub max_bytes: usize,
    pub timeout: Option<Duration>,
    pub slot: &'a str,
}

#[derive(Clone, Debug)]
pub enum Selection<'a> {
    /// Tuple ids, as `block << 16 | offset`.
    Range(Range<u64>),
    /// Each key has a canonical datum for each of the row key's `columns`.
    Keys { columns: &'a [Column], keys: &'a [Vec<Vec<u8>>] },
}

/// The connection stays usable after every error but `Source`.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the read exceeds its `max_bytes` or its `timeout`")]
    LimitExceeded,
    #[error("a row of {row_bytes} bytes exceeds the connection's limit")]
    RowTooLarge {
        row_bytes: usize,
        /// The datums of the row's first columns, as far as they were received.
        leading_datums: Vec<u8>,
    },
    #[error("another transaction has locked the table")]
    LockNotAvailable,
    #[error("the table has changed since the catalog was read")]
    SchemaChanged,
    #[error(transparent)]
    Source(SourceError),
}

impl From<SourceError> for ReadError {
    fn from(error: SourceError) -> Self {
        match error.get_sqlstate() {
            Some(SqlState::LOCK_NOT_AVAILABLE | SqlState::DEADLOCK_DETECTED) => {
                ReadError::LockNotAvailable
            }
            Some(
                SqlState::UNDEFINED_TABLE
                | SqlState::INVALID_SCHEMA_NAME
                | SqlState::UNDEFINED_COLUMN
                | SqlState::WRONG_OBJECT_TYPE,
            ) => ReadError::SchemaChanged,
            // A key of `Selection::Keys` is not valid for the current type of its column.
            Some(
                SqlState::INVALID_TEXT_REPRESENTATION
                | SqlState::UNDEFINED_FUNCTION
                | SqlState::UNDEFINED_OBJECT,
            ) => ReadError::SchemaChanged,
            _ => ReadError::Source(error),
        }
    }
}

impl From<tokio_postgres::Error> for ReadError {
    fn from(error: tokio_postgres::Error) -> Self {
        SourceError::from(error).into()
    }
}

impl From<MalformedMessage> for ReadError {
    fn from(error: MalformedMessage) -> Self {
        ReadError::Source(error.into())
    }
}
