//! Encodes result rows into an [`OutputBuffer`], and charges the budget for them.

use outrigger_value::budget::{BudgetResult, NODE_WORK, charge_work};
use outrigger_value::{ByteaOutput, Datum, Kind, TextStyle};

use super::output_buffer::OutputBuffer;
use crate::error::Result;
use crate::plan::ResultColumn;

/// A value up to this length is charged after it is encoded, unless its type can expand greatly.
const MAX_SHORT_VALUE_BYTES: usize = 256;
/// The work of encoding one byte of an array, whose elements are formatted one by one.
const ARRAY_BYTE_WORK: usize = 16;

/// A protocol's format for rows.
pub trait RowEncoder {
    /// Returns the error that encoding any row would, before a row is sent.
    fn check_columns(&self, columns: &[ResultColumn]) -> Result<()>;

    /// The style of the column's text, or `None` if the column is sent in the binary format.
    fn get_text_style(&self, column_index: usize) -> Option<&TextStyle>;

    /// `row_index` counts the rows of one [`RowRequest`] from 0.
    fn begin_row(&self, row_index: u64, column_count: usize, out: &mut Vec<u8>);

    fn encode_value(
        &self,
        column_index: usize,
        column: &ResultColumn,
        value: Datum<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()>;

    /// The row began at `out[row_start]`.
    fn end_row(&self, row_start: usize, out: &mut Vec<u8>);
}

/// The rows that one Execute message, FETCH, MOVE or HTTP request asks for.
#[derive(Clone)]
pub struct RowRequest<E> {
    /// `None` for MOVE, which only counts rows.
    encoder: Option<E>,
    max_row_count: u64,
    row_count: u64,
}

pub struct RowWriter<'a, E> {
    pub request: &'a mut RowRequest<E>,
    pub columns: &'a [ResultColumn],
    pub buffer: &'a mut OutputBuffer,
}

impl<E: RowEncoder> RowRequest<E> {
    pub fn new(
        encoder: Option<E>,
        columns: &[ResultColumn],
        max_row_count: Option<u64>,
    ) -> Result<Self> {
        encoder.iter().try_for_each(|encoder| encoder.check_columns(columns))?;
        Ok(RowRequest { encoder, max_row_count: max_row_count.unwrap_or(u64::MAX), row_count: 0 })
    }

    pub fn get_row_count(&self) -> u64 {
        self.row_count
    }

    pub fn is_complete(&self) -> bool {
        self.row_count >= self.max_row_count
    }
}

impl<E: RowEncoder> RowWriter<'_, E> {
    pub fn has_capacity(&self) -> bool {
        !self.request.is_complete() && !self.buffer.needs_flush()
    }

    /// On failure, the buffer holds no part of the row.
    pub fn write_row(
        &mut self,
        values: impl Iterator<Item = BudgetResult<Option<impl AsRef<[u8]>>>>,
    ) -> Result<()> {
        let row_start = self.buffer.len();
        if let Err(error) = self.encode_row(row_start, values) {
            self.buffer.truncate(row_start);
            self.buffer.shrink();
            return Err(error);
        }
        self.request.row_count += 1;
        Ok(())
    }

    fn encode_row(
        &mut self,
        row_start: usize,
        values: impl Iterator<Item = BudgetResult<Option<impl AsRef<[u8]>>>>,
    ) -> Result<()> {
        let Some(encoder) = &self.request.encoder else { return Ok(()) };
        charge_work(NODE_WORK * self.columns.len())?;
        encoder.begin_row(self.request.row_count, self.columns.len(), self.buffer);
        for (column_index, (column, value)) in self.columns.iter().zip(values).enumerate() {
            let value = value?;
            let value = value.as_ref().map(AsRef::as_ref);
            if let Some(value) = value
                && (value.len() > MAX_SHORT_VALUE_BYTES
                    || matches!(column.ty.get_kind(), Kind::Numeric | Kind::Array))
            {
                let style = encoder.get_text_style(column_index);
                self.buffer.reserve(charge_encoding(column, value, style)?)?;
            }
            encoder.encode_value(column_index, column, value, self.buffer)?;
        }
        encoder.end_row(row_start, self.buffer);
        Ok(self.buffer.reserve(0)?)
    }
}

/// Charges the work of encoding `value`, and returns a bound on the encoded length.
fn charge_encoding(
    ResultColumn { ty, .. }: &ResultColumn,
    value: &[u8],
    style: Option<&TextStyle>,
) -> BudgetResult<usize> {
    charge_work(value.len() * if ty.get_kind() == Kind::Array { ARRAY_BYTE_WORK } else { 1 })?;
    let Some(style) = style else { return Ok(value.len()) };
    let is_escaped_bytea = style.bytea_output == ByteaOutput::Escape
        && ty.get_element_type().unwrap_or(ty).get_kind() == Kind::Bytea;
    let text_bytes = ty.estimate_text_bytes(value) * if is_escaped_bytea { 3 } else { 1 };
    charge_work(text_bytes.saturating_sub(value.len()))?;
    Ok(text_bytes)
}
