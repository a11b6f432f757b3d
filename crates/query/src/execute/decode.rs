//! The decode operator: turns an entry into a row, and fetches the stored row where the entry lacks
//! a column. Column values are borrowed from the storage, except those that are decoded from a key.

use outrigger_index::entry::DecodedKey;
use outrigger_index::row::{self, CorruptionError, Datums};
use outrigger_value::Datum;
use outrigger_value::budget::charge_work;

use super::batch::Flow;
use super::storage::Storage;
use crate::error::Result;
use crate::plan::{AccessMethod, ScanSource};

const FETCH_WORK: usize = 1024;
/// A large value is charged after it was read, so the charge only ends the slice. A failed charge
/// would cause it to be read again.
const MAX_READ_WORK: usize = 1 << 18;

pub struct RowDecoder<'a, S> {
    storage: &'a S,
    access: &'a AccessMethod,
    needs_columns: bool,
    has_dropped_generations: bool,
    /// This and `row_key` are reused for every entry.
    decoded_key: DecodedKey,
    row_key: Vec<u8>,
}

/// The work of reading `value` from the storage.
pub fn get_read_work(value: &[u8]) -> usize {
    (value.len() / 4).min(MAX_READ_WORK)
}

impl<'a, S: Storage> RowDecoder<'a, S> {
    /// Unless `needs_columns` is set, every row is empty.
    pub fn new(storage: &'a S, access: &'a AccessMethod, needs_columns: bool) -> Self {
        RowDecoder {
            storage,
            access,
            needs_columns,
            has_dropped_generations: storage.has_dropped_generations(),
            decoded_key: DecodedKey::default(),
            row_key: Vec::new(),
        }
    }

    /// Whether an entry can produce no row.
    pub fn skips_entries(&self) -> bool {
        self.has_dropped_generations
    }

    /// Calls `visit` with the row of the entry, unless its leaf generation is dropped.
    #[inline]
    pub fn visit_entry(
        &mut self,
        key: &[u8],
        value: &[u8],
        visit: &mut impl FnMut(&[Datum<'_>]) -> Result<Flow>,
    ) -> Result<Flow> {
        charge_work(get_read_work(value))?;
        if self.has_dropped_generations && !self.storage.is_live_key(key) {
            return Ok(Flow::Continue);
        }
        let column_count = self.access.column_count;
        let stored_row;
        let mut datums = Datums::new();
        match &self.access.source {
            _ if !self.needs_columns => {}
            ScanSource::Rows => _ = row::split_datums_into(value, column_count, &mut datums)?,
            ScanSource::Index { codec, needs_row_fetch: false } => {
                datums.resize(column_count, None);
                codec.decode_entry(key, value, &mut self.decoded_key, &mut datums)?;
            }
            ScanSource::Index { codec, needs_row_fetch: true } => {
                self.row_key.clear();
                self.row_key.extend_from_slice(&self.access.row_keyspace.to_prefix());
                self.row_key.extend_from_slice(codec.get_row_id(key)?);
                stored_row =
                    self.storage.fetch_row(&self.row_key)?.ok_or(CorruptionError::Framing)?;
                charge_work(FETCH_WORK + get_read_work(&stored_row))?;
                row::split_datums_into(&stored_row, column_count, &mut datums)?;
            }
        }
        visit(&datums)
    }
}
