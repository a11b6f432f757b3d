//! Compares a read view with the rows and index entries that a load of the source would write.
//!
//! Point lookups of the expected keys find missing and different values. A final scan of each
//! keyspace finds extra keys.

use std::ops::ControlFlow;
use std::sync::Arc;

use outrigger_apply::applier::LoadedChunk;
use outrigger_apply::storage::{self, Read};
use outrigger_apply::verify_result::{MismatchSummary, VerifyResult};
use outrigger_index::entry::EntryCodec;
use outrigger_index::ids::KeyspaceId;
use outrigger_index::row;
use outrigger_index::row_limits::format_row_key;
use outrigger_index::schema::Table;
use outrigger_index::writes::Writes;
use outrigger_store::ReadView;
use outrigger_value::KeyCodec;

use super::sketch::SetDifferenceSketch;
use crate::error::Result;

pub struct TableComparison {
    view: Arc<ReadView>,
    table_index: usize,
    keyspaces: Vec<KeyspaceComparison>,
}

/// The comparison of the stored rows, or of one index.
struct KeyspaceComparison {
    id: KeyspaceId,
    /// `None` for the keyspace of the stored rows.
    codec: Option<EntryCodec>,
    result: VerifyResult,
    /// The stored keys minus the expected keys. `compare_writes` subtracts each expected key that
    /// is stored, and `into_results` adds all stored keys.
    extra_keys: SetDifferenceSketch,
}

impl TableComparison {
    /// Prepares to compare the rows of the table at `table_index`, and its backfilled b-tree
    /// indexes in `names`. An empty `names` selects all of them.
    pub fn new(view: Arc<ReadView>, table_index: usize, names: &[String]) -> Self {
        let table = &view.get_metadata().schema.tables[table_index];
        let keyspace = |id, codec, index| KeyspaceComparison {
            id,
            codec,
            result: VerifyResult {
                table: table.name.to_string(),
                index,
                position: view.get_position(),
                ..VerifyResult::default()
            },
            extra_keys: SetDifferenceSketch::new(),
        };
        let indexes = (table.indexes.iter().filter(|index| index.is_backfilled))
            .filter(|index| names.is_empty() || names.contains(&index.definition.name))
            .filter_map(|index| {
                let (codec, name) = (EntryCodec::new(table, index)?, index.definition.name.clone());
                Some(keyspace(index.keyspace, Some(codec), Some(name)))
            });
        let keyspaces =
            [keyspace(table.row_keyspace, None, None)].into_iter().chain(indexes).collect();
        TableComparison { view: Arc::clone(&view), table_index, keyspaces }
    }

    /// Looks up every key that `chunk` would write, and records missing and different values.
    pub fn compare_chunk(mut self, chunk: &LoadedChunk) -> Result<Self> {
        self.compare_writes(chunk.get_writes())?;
        let metadata = Arc::clone(self.view.get_metadata());
        let table = &metadata.schema.tables[self.table_index];
        chunk.write_deferred_entries(table, &mut Writes::default(), |writes| {
            writes.sort();
            self.compare_writes(writes).map(|()| writes.clear())
        })?;
        Ok(self)
    }

    /// Compares each of `writes`, which must be sorted by key, with its value in the read view.
    fn compare_writes(&mut self, writes: &Writes) -> Result<()> {
        let table = &self.view.get_metadata().schema.tables[self.table_index];
        for keyspace in &mut self.keyspaces {
            let positions = writes
                .find_index_range(&keyspace.id.to_prefix()[..]..&keyspace.id.to_end_key()[..]);
            let keys: Vec<&[u8]> = positions.clone().map(|index| writes.get(index).0).collect();
            keyspace.result.checked += keys.len() as u64;
            self.view.get_each(&keys, |index, stored| {
                let (key, expected) = writes.get(positions.start + index);
                let describe = || describe_row_key(table, keyspace.codec.as_ref(), key, expected);
                match stored {
                    None => keyspace.result.missing.add_mismatch(describe),
                    Some(stored) => {
                        keyspace.extra_keys.remove(key);
                        if Some(stored) != expected
                            && !(keyspace.codec.is_none() && is_same_row(table, stored, expected))
                        {
                            keyspace.result.different.add_mismatch(describe);
                        }
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Counts each keyspace's extra keys, and scans it again for examples if there are any. Call
    /// this after the last chunk.
    pub fn into_results(self) -> Result<Vec<VerifyResult>> {
        let table = &self.view.get_metadata().schema.tables[self.table_index];
        let finish = |KeyspaceComparison { id, codec, mut result, mut extra_keys }| {
            scan_live_keys(&self.view, table, id, |key, _| {
                extra_keys.insert(key);
                true
            })?;
            if extra_keys.count_extra_keys() > 0 {
                scan_live_keys(&self.view, table, id, |key, value| {
                    if extra_keys.is_extra_key(key) {
                        result.extra.add_mismatch(|| {
                            describe_row_key(table, codec.as_ref(), key, Some(value))
                        });
                    }
                    result.extra.count
                        < extra_keys.count_extra_keys().min(MismatchSummary::MAX_EXAMPLES as u64)
                })?;
            }
            result.extra.count = extra_keys.count_extra_keys();
            Ok(result)
        };
        self.keyspaces.into_iter().map(finish).collect()
    }
}

/// Calls `visit` with each key and value of `keyspace` until it returns false. Skips the keys of
/// dropped leaf generations.
fn scan_live_keys(
    view: &ReadView,
    table: &Table,
    keyspace: KeyspaceId,
    mut visit: impl FnMut(&[u8], &[u8]) -> bool,
) -> storage::Result<()> {
    let state = view.get_metadata().get_state(table);
    view.scan_each(&keyspace.to_prefix()[..]..&keyspace.to_end_key()[..], |key, value| {
        let should_continue = !state.is_live_key(key) || visit(key, value);
        Ok(if should_continue { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })
}

/// Whether `stored` equals `expected` except in dropped columns, which keep their last value in
/// stored rows.
fn is_same_row(table: &Table, stored: &[u8], expected: Option<&[u8]>) -> bool {
    let split = |row| row::split_datums(row, table.columns.len()).ok();
    split(stored).zip(expected.and_then(split)).is_some_and(|(stored, expected)| {
        (table.columns.iter().zip(stored).zip(expected)).all(
            |((column, stored_value), expected_value)| {
                column.is_dropped || stored_value == expected_value
            },
        )
    })
}

/// Formats the row key of a stored row (`codec` is `None`) or an index entry, as in `id = 7`. Falls
/// back to the first 40 bytes of `key` in hexadecimal if it cannot be decoded.
fn describe_row_key(
    table: &Table,
    codec: Option<&EntryCodec>,
    key: &[u8],
    value: Option<&[u8]>,
) -> String {
    let row = value
        .filter(|_| codec.is_none())
        .and_then(|row| row::split_datums(row, table.columns.len()).ok());
    let describe = || {
        let mut row_id = match codec {
            Some(codec) => codec.get_row_id(key).ok()?,
            None => key.get(KeyspaceId::PREFIX_LEN..)?,
        };
        let get_datum = |&column_index: &usize| {
            let (ty, mut datum) = (&table.columns[column_index].column.ty, Vec::new());
            match &row {
                Some(row) => datum.extend_from_slice(row[column_index]?),
                None => _ = KeyCodec::new_ascending(ty).decode(&mut row_id, &mut datum).ok()?,
            }
            Some(datum)
        };
        let datums = Vec::from_iter(table.row_key.iter().map(get_datum));
        format_row_key(table, datums.iter().map(Option::as_deref))
    };
    describe().unwrap_or_else(|| format!("key {:02x?}", &key[..key.len().min(40)]))
}
