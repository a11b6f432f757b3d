//! The encoding of a stored row: the concatenation of its datums.
//!
//! ```text
//! datum = varint(0)                    NULL
//!       | varint(1)                    unchanged TOAST value (only in changes and dirty rows)
//!       | varint(length + 2) bytes
//! ```
//!
//! Varints are little-endian groups of seven bits.

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::{Datum, ValueError};

#[derive(Debug, thiserror::Error)]
pub enum CorruptionError {
    #[error("a stored row or index entry is truncated or malformed")]
    Framing,
    #[error("a stored key is malformed: {0}")]
    Key(#[from] ValueError),
}

/// A column of a changed row. pgoutput omits a TOAST value that did not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Known(Datum<'a>),
    Unchanged,
}

const NULL: usize = 0;
const UNCHANGED: usize = 1;
const LENGTH_BIAS: usize = 2;

#[inline]
pub fn push_datum(out: &mut Vec<u8>, datum: Datum<'_>) {
    push_cell(out, Cell::Known(datum));
}

#[inline]
pub fn push_cell(out: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::Known(None) => push_varint(out, NULL),
        Cell::Unchanged => push_varint(out, UNCHANGED),
        Cell::Known(Some(bytes)) => {
            push_varint(out, bytes.len() + LENGTH_BIAS);
            out.extend_from_slice(bytes);
        }
    }
}

/// Decodes the first datum of `row`, and advances `row` past it.
#[inline]
pub fn take_datum<'a>(row: &mut &'a [u8]) -> Result<Datum<'a>, CorruptionError> {
    match take_cell(row)? {
        Cell::Known(datum) => Ok(datum),
        Cell::Unchanged => Err(CorruptionError::Framing),
    }
}

#[inline]
pub fn take_cell<'a>(row: &mut &'a [u8]) -> Result<Cell<'a>, CorruptionError> {
    Ok(match take_varint(row)? {
        NULL => Cell::Known(None),
        UNCHANGED => Cell::Unchanged,
        biased_length => Cell::Known(Some(
            row.split_off(..biased_length - LENGTH_BIAS).ok_or(CorruptionError::Framing)?,
        )),
    })
}

/// A row's datums. Most rows fit without an allocation.
pub type Datums<'a> = smallvec::SmallVec<Datum<'a>, 16>;

/// Splits `row` into datums. Fails unless there are exactly `column_count`.
pub fn split_datums(row: &[u8], column_count: usize) -> Result<Datums<'_>, CorruptionError> {
    let mut datums = Datums::new();
    split_datums_into(row, column_count, &mut datums)?;
    Ok(datums)
}

/// Like [`split_datums`], but writes to `datums`. In a hot loop, moving the returned array would
/// cost as much as decoding it.
pub fn split_datums_into<'a, 'd>(
    mut row: &'a [u8],
    column_count: usize,
    datums: &'d mut Datums<'a>,
) -> Result<&'d [Datum<'a>], CorruptionError> {
    datums.resize(column_count, None);
    for datum in datums.iter_mut() {
        *datum = take_datum(&mut row)?;
    }
    if row.is_empty() { Ok(datums) } else { Err(CorruptionError::Framing) }
}

/// Appends the datums of `row` to `datums`, with NULL for each unchanged cell. Returns true if no
/// cell is unchanged.
pub fn split_known_datums<'a>(
    mut row: &'a [u8],
    datums: &mut Datums<'a>,
) -> Result<bool, CorruptionError> {
    let mut is_complete = true;
    while !row.is_empty() {
        datums.push(match take_cell(&mut row)? {
            Cell::Known(datum) => datum,
            Cell::Unchanged => {
                is_complete = false;
                None
            }
        });
    }
    Ok(is_complete)
}

/// Appends `row` to `out`, with its unchanged cells copied from `base`. Returns true if all cells
/// are now known.
pub fn merge_cells(
    mut row: &[u8],
    mut base: &[u8],
    out: &mut Vec<u8>,
) -> Result<bool, CorruptionError> {
    let mut is_complete = true;
    while !row.is_empty() {
        let cell = match (take_cell(&mut row)?, take_cell(&mut base)?) {
            (Cell::Unchanged, base_cell) => base_cell,
            (known_cell, _) => known_cell,
        };
        is_complete &= cell != Cell::Unchanged;
        push_cell(out, cell);
    }
    Ok(is_complete)
}

#[inline]
fn push_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take_varint(input: &mut &[u8]) -> Result<usize, CorruptionError> {
    let mut number = 0;
    for shift in (0..35).step_by(7) {
        let byte = *input.split_off_first().ok_or(CorruptionError::Framing)?;
        number |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err(CorruptionError::Framing)
}

impl From<CorruptionError> for ClientError {
    fn from(error: CorruptionError) -> Self {
        ClientError::new(SqlState::DATA_CORRUPTED, error.to_string())
            .with_hint("Run `outrigger verify --repair`.")
    }
}
