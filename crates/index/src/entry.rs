//! The keys of rows, and the keys and values of index entries.
//!
//! ```text
//! row id = row key columns, generation id
//! row    : keyspace, row id            -> the stored row
//! entry  : keyspace, key parts, row id -> the value columns, encoded as a row
//! ```
//!
//! Row key columns are encoded in ascending order. An entry's *value columns* are the key and
//! INCLUDE columns that cannot be decoded exactly from its key, such as a numeric, whose key
//! encoding omits its scale.

use std::ops::Range;

use outrigger_value::{Datum, Expr, KeyCodec, Order, Type};
use smallvec::SmallVec;

use crate::definition::{IndexKind, KeyPart};
use crate::entry_set::EntrySet;
use crate::ids::{GenerationId, KeyspaceId};
use crate::row::{self, CorruptionError};
use crate::schema::{Index, Table};

/// Appends the key under which a row is stored. Only the row key's columns of `row` are read.
pub fn push_row_key(
    table: &Table,
    row: &[Datum<'_>],
    generation_id: GenerationId,
    out: &mut Vec<u8>,
) {
    out.extend_from_slice(&table.row_keyspace.to_prefix());
    for &column in &table.row_key {
        KeyCodec::new_ascending(&table.columns[column].column.ty).encode(row[column], out);
    }
    out.extend_from_slice(&generation_id.to_suffix());
}

/// Encodes and decodes the entries of one index.
#[derive(Clone, Debug)]
pub struct EntryCodec {
    keyspace: KeyspaceId,
    keys: Vec<KeyPart>,
    predicate: Option<Expr>,
    /// The key parts, then the row key columns.
    fields: Vec<KeyField>,
    /// The columns that are stored in an entry's value, in ascending order.
    value_columns: Vec<usize>,
}

#[derive(Clone, Debug)]
struct KeyField {
    ty: Type,
    order: Order,
    /// The index of the column that this field decodes to without loss, if any.
    decoded_column: Option<usize>,
}

impl KeyField {
    #[inline]
    fn get_codec(&self) -> KeyCodec<'_> {
        KeyCodec::new(&self.ty, self.order)
    }
}

/// The columns that were decoded from the key of one entry. Reused from entry to entry.
#[derive(Debug, Default)]
pub struct DecodedKey {
    bytes: Vec<u8>,
    /// The index of each non-NULL column, and its range in `bytes`.
    columns: SmallVec<(usize, Range<usize>), 8>,
}

impl EntryCodec {
    /// Returns `None` for a search index, which has no entries.
    pub fn new(table: &Table, index: &Index) -> Option<Self> {
        let btree = match &index.bound_index.kind {
            IndexKind::Btree(btree) => btree,
            IndexKind::Search { .. } => return None,
        };
        let create_field = |ty: &Type, order, column: Option<usize>| KeyField {
            ty: ty.clone(),
            order,
            decoded_column: column.filter(|_| KeyCodec::new(ty, order).is_lossless()),
        };
        let keys = &btree.keys;
        let fields: Vec<KeyField> = (keys.iter())
            .map(|key| create_field(key.expr.get_result_type(), key.order, key.expr.as_column()))
            .chain(table.row_key.iter().map(|&column| {
                create_field(&table.columns[column].column.ty, Order::ASCENDING, Some(column))
            }))
            .collect();
        let mut value_columns: Vec<usize> = (keys.iter().filter_map(|key| key.expr.as_column()))
            .chain(btree.include.iter().copied())
            .filter(|&column| fields.iter().all(|field| field.decoded_column != Some(column)))
            .collect();
        value_columns.sort_unstable();
        value_columns.dedup();
        Some(EntryCodec {
            keyspace: index.keyspace,
            keys: keys.clone(),
            predicate: index.bound_index.predicate.clone(),
            fields,
            value_columns,
        })
    }

    /// Whether `column` can be decoded from an entry, without reading the stored row.
    pub fn covers_column(&self, column: usize) -> bool {
        self.value_columns.contains(&column)
            || self.fields.iter().any(|field| field.decoded_column == Some(column))
    }

    /// Replaces `entries` with the entries of `row`. There are none if `row` is `None` or does not
    /// satisfy the index's predicate.
    #[inline]
    pub fn encode_entries(&self, row: Option<&[Datum<'_>]>, row_id: &[u8], entries: &mut EntrySet) {
        entries.clear();
        let Some(row) = row else { return };
        if self.predicate.as_ref().is_some_and(|predicate| !predicate.is_true(row)) {
            return;
        }
        let push_key = |out: &mut Vec<u8>| {
            out.extend_from_slice(&self.keyspace.to_prefix());
            for (key, field) in self.keys.iter().zip(&self.fields) {
                field.get_codec().encode(key.expr.eval(row).as_deref(), out);
            }
            out.extend_from_slice(row_id);
        };
        entries.push(push_key, |out| {
            self.value_columns.iter().for_each(|&column| row::push_datum(out, row[column]));
        });
    }

    /// Returns the row id at the end of an entry's `key`.
    pub fn get_row_id<'k>(&self, key: &'k [u8]) -> Result<&'k [u8], CorruptionError> {
        let mut rest = key.get(KeyspaceId::PREFIX_LEN..).ok_or(CorruptionError::Framing)?;
        for field in &self.fields[..self.keys.len()] {
            field.get_codec().skip(&mut rest)?;
        }
        Ok(rest)
    }

    /// Sets the covered columns in `row`, which must have a NULL for each stored column. Columns
    /// that are in `value` are borrowed, so that a large one is not copied.
    pub fn decode_entry<'a>(
        &self,
        key: &[u8],
        mut value: &'a [u8],
        decoded_key: &'a mut DecodedKey,
        row: &mut [Datum<'a>],
    ) -> Result<(), CorruptionError> {
        let DecodedKey { bytes, columns } = decoded_key;
        bytes.clear();
        bytes.reserve(2 * key.len());
        columns.clear();
        let mut rest = key.get(KeyspaceId::PREFIX_LEN..).ok_or(CorruptionError::Framing)?;
        for field in &self.fields {
            let start = bytes.len();
            match field.decoded_column {
                None => field.get_codec().skip(&mut rest)?,
                Some(column) => {
                    if field.get_codec().decode(&mut rest, bytes)? {
                        columns.push((column, start..bytes.len()));
                    }
                }
            }
        }
        for (column, range) in columns.iter() {
            row[*column] = Some(&bytes[range.clone()]);
        }
        for &column in &self.value_columns {
            row[column] = row::take_datum(&mut value)?;
        }
        Ok(())
    }
}
