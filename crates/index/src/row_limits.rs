//! The limits on the size of a stored row and of an index key.
//!
//! The writer and RocksDB hold several copies of a row at a time, and RocksDB keeps the first and
//! the last key of every file in memory. So both limits are fractions of the `memory` setting.

use outrigger_value::{Datum, TextStyle};

use crate::row::{self, CorruptionError};
use crate::schema::{Index, Table};

#[derive(Clone, Copy, Debug)]
pub struct RowLimits {
    pub max_row_bytes: usize,
    pub max_key_bytes: usize,
}

/// A row that exceeds one of the [`RowLimits`].
#[derive(Clone, Debug)]
pub struct OversizedRow {
    /// The row key, as formatted by [`format_row_key`].
    pub row_key: Option<String>,
    /// The index whose key is too long, or `None` if the row itself is.
    pub index_name: Option<String>,
    pub bytes: usize,
}

impl RowLimits {
    pub const UNLIMITED: RowLimits =
        RowLimits { max_row_bytes: usize::MAX, max_key_bytes: usize::MAX };

    /// Whether `row` is too small to need a check.
    #[inline]
    pub fn is_small(&self, row: &[u8]) -> bool {
        row.len() <= self.max_key_bytes / 16
    }

    /// Checks `row`, which has all stored columns of `table`, and its keys in `indexes`.
    #[inline]
    pub fn check_row<'a>(
        &self,
        table: &Table,
        indexes: impl IntoIterator<Item = &'a Index>,
        row: &[u8],
    ) -> Result<Option<OversizedRow>, CorruptionError> {
        if self.is_small(row) {
            return Ok(None);
        }
        let datums = row::split_datums(row, table.columns.len())?;
        let violation = if row.len() > self.max_row_bytes {
            Some((None, row.len()))
        } else {
            let measure =
                |index: &Index| (Some(index.definition.name.clone()), measure_key(index, &datums));
            indexes.into_iter().map(measure).find(|(_, bytes)| *bytes > self.max_key_bytes)
        };
        Ok(violation.map(|(index_name, bytes)| {
            let row_key = format_row_key(table, table.row_key.iter().map(|&it| datums[it]));
            OversizedRow { row_key, index_name, bytes }
        }))
    }
}

fn measure_key(index: &Index, row: &[Datum<'_>]) -> usize {
    let has_entry = index.bound_index.predicate.as_ref().is_none_or(|it| it.is_true(row));
    let Some(btree) = index.bound_index.kind.as_btree().filter(|_| has_entry) else { return 0 };
    btree.keys.iter().map(|key| key.expr.eval(row).map_or(0, |datum| datum.len())).sum()
}

/// Formats the datums of a row key, as in `id = 7`. `None` if one is NULL or invalid.
pub fn format_row_key<'a>(
    table: &Table,
    key_datums: impl IntoIterator<Item = Datum<'a>>,
) -> Option<String> {
    let format_column = |(&column_index, datum): (&usize, Datum<'_>)| {
        let (column, mut text) = (&table.columns[column_index].column, Vec::new());
        column.ty.write_text(datum?, &TextStyle::default(), &mut text).ok()?;
        Some(format!("{} = {:.80}", column.name, String::from_utf8_lossy(&text)))
    };
    let columns = table.row_key.iter().zip(key_datums).map(format_column);
    Some(columns.collect::<Option<Vec<_>>>()?.join(", "))
}
