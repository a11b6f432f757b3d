//! Converts the output of a binary COPY to stored rows. The server sends one row in each message.
//!
//! ```text
//! signature(11) flags(4) length(4) extension    before the first row
//! count(2) (length(4) bytes)*                   a row; a length of -1 is NULL
//! -1(2)                                         after the last row
//! ```

use std::pin::pin;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use outrigger_index::catalog::Column;
use outrigger_index::row;
use outrigger_pg::SqlState;
use outrigger_pg::cursor::Cursor;
use outrigger_value::ValueError;
use tokio_postgres::Statement;

use super::request::{LeafReadRequest, ReadError};
use super::row_limit::get_untruncated_len;
use crate::error::SourceError;
use crate::sql::SqlConnection;

const SIGNATURE_AND_FLAGS_LEN: usize = 15;
const TRAILER: u16 = u16::MAX;

/// How long a failed COPY may take to finish before it is cancelled. A cancel request costs a
/// connection and a line in the server's log.
const COPY_DRAIN_TIMEOUT: Duration = Duration::from_millis(50);

impl SqlConnection {
    /// Returns the rows and their count.
    pub(super) async fn copy_rows(
        &self,
        copy_statement: &Statement,
        request: &LeafReadRequest<'_>,
    ) -> Result<(Vec<u8>, usize), ReadError> {
        let map_copy_error = |error: tokio_postgres::Error| match SourceError::from(error) {
            error if error.get_sqlstate() == Some(SqlState::QUERY_CANCELED) => {
                ReadError::LimitExceeded
            }
            error => ReadError::from(error).explain_unreadable_value(request.table),
        };
        let mut decoder = CopyDecoder::default();
        let (failure, is_drained) = {
            let mut messages =
                pin!(self.get_client().copy_out(copy_statement).await.map_err(map_copy_error)?);
            let failure = loop {
                let Some(message) = messages.try_next().await.map_err(map_copy_error)? else {
                    return Ok((decoder.rows, decoder.row_count));
                };
                match decoder.push_message(&message, request.columns) {
                    Ok(()) if decoder.rows.len() <= request.max_bytes || decoder.row_count <= 1 => {
                    }
                    Ok(()) => break ReadError::LimitExceeded,
                    Err(error) => break error,
                }
            };
            let drain = async { while let Some(Ok(_)) = messages.next().await {} };
            (failure, tokio::time::timeout(COPY_DRAIN_TIMEOUT, drain).await.is_ok())
        };
        if !is_drained {
            self.canceller.cancel().await;
        }
        Err(failure.explain_unreadable_value(request.table))
    }
}

#[derive(Default)]
struct CopyDecoder {
    rows: Vec<u8>,
    row_count: usize,
    datum: Vec<u8>,
}

impl CopyDecoder {
    fn push_message(&mut self, message: &[u8], columns: &[Column]) -> Result<(), ReadError> {
        let row_offset = self.rows.len();
        self.push_row(Cursor(message), columns).map_err(|error| {
            let Some(row_bytes) = get_untruncated_len(message) else { return error };
            ReadError::RowTooLarge { row_bytes, leading_datums: self.rows.split_off(row_offset) }
        })
    }

    fn push_row(&mut self, mut message: Cursor<'_>, columns: &[Column]) -> Result<(), ReadError> {
        if self.row_count == 0 {
            message.read_bytes(SIGNATURE_AND_FLAGS_LEN)?;
            message.read_nullable_bytes()?;
        }
        if message.read_u16()? != TRAILER {
            for column in columns {
                let field = message.read_nullable_bytes()?;
                self.datum.clear();
                match field {
                    Some(bytes) if column.ty.has_binary_codec() => {
                        column.ty.read_source_binary(bytes, &mut self.datum)
                    }
                    Some(text) => column.ty.read_text(text, &mut self.datum),
                    None => Ok(()),
                }
                .map_err(|error| map_value_error(column, error))?;
                row::push_datum(&mut self.rows, field.and(Some(&self.datum)));
            }
            self.row_count += 1;
        }
        Ok(message.expect_end()?)
    }
}

fn map_value_error(column: &Column, error: ValueError) -> ReadError {
    match error {
        ValueError::UnknownLabel { .. } | ValueError::UnknownAttributes { .. } => {
            ReadError::SchemaChanged
        }
        other => ReadError::Source(SourceError::from_value_error(&column.name, &other)),
    }
}
