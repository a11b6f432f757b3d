//! Converts a change of one row to the writes of that row and of its index entries.

use outrigger_value::Datum;

use crate::entry::EntryCodec;
use crate::entry_set::EntrySet;
use crate::ids::KeyspaceId;
use crate::row::{self, CorruptionError, Datums};
use crate::schema::{Index, Table};
use crate::writes::Writes;

/// Computes a row's entries in the indexes that were passed to [`Indexer::new`].
///
/// Each method calls `flush` after the writes of each index, so that the caller can empty `out`:
/// the entries of one large row in many indexes may not fit in memory together.
#[derive(Debug)]
pub struct Indexer {
    column_count: usize,
    /// For each index that has entries: its codec, and the columns that it reads.
    codecs: Vec<(EntryCodec, Vec<usize>)>,
    old_entries: EntrySet,
    new_entries: EntrySet,
}

impl Indexer {
    pub fn new<'a>(table: &Table, indexes: impl IntoIterator<Item = &'a Index>) -> Self {
        let create_codec =
            |index| Some((EntryCodec::new(table, index)?, index.bound_index.get_columns()));
        Indexer {
            column_count: table.columns.len(),
            codecs: indexes.into_iter().filter_map(create_codec).collect(),
            old_entries: EntrySet::default(),
            new_entries: EntrySet::default(),
        }
    }

    /// Puts or deletes the row under `key`, and writes the index entries that differ between `old`
    /// and `new`. `None` means that the row does not exist.
    pub fn write_row<E: From<CorruptionError>>(
        &mut self,
        key: &[u8],
        old: Option<&[u8]>,
        new: Option<&[u8]>,
        out: &mut Writes,
        mut flush: impl FnMut(&mut Writes) -> Result<(), E>,
    ) -> Result<(), E> {
        if old == new {
            return Ok(());
        }
        match new {
            Some(row) => out.put(key, row),
            None => out.delete(key),
        }
        flush(out)?;
        self.write_entries(key, old, new, out, flush)
    }

    /// Writes the index entries that differ between the encoded rows `old` and `new`.
    pub fn write_entries<E: From<CorruptionError>>(
        &mut self,
        key: &[u8],
        old: Option<&[u8]>,
        new: Option<&[u8]>,
        out: &mut Writes,
        flush: impl FnMut(&mut Writes) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut old_datums, mut new_datums) = (Datums::new(), Datums::new());
        let old = old
            .map(|row| row::split_datums_into(row, self.column_count, &mut old_datums))
            .transpose()?;
        let new = new
            .map(|row| row::split_datums_into(row, self.column_count, &mut new_datums))
            .transpose()?;
        self.write_datums(key, old, new, out, flush)
    }

    /// Like [`Self::write_entries`], for rows that are already split into datums.
    pub fn write_datums<E>(
        &mut self,
        key: &[u8],
        old: Option<&[Datum<'_>]>,
        new: Option<&[Datum<'_>]>,
        out: &mut Writes,
        mut flush: impl FnMut(&mut Writes) -> Result<(), E>,
    ) -> Result<(), E> {
        let row_id = &key[KeyspaceId::PREFIX_LEN..];
        for (codec, columns) in &self.codecs {
            if let (Some(old), Some(new)) = (old, new)
                && columns.iter().all(|&column| old[column] == new[column])
            {
                continue;
            }
            codec.encode_entries(old, row_id, &mut self.old_entries);
            codec.encode_entries(new, row_id, &mut self.new_entries);
            EntrySet::write_difference(&self.old_entries, &self.new_entries, out);
            self.old_entries.release_large_buffer();
            self.new_entries.release_large_buffer();
            flush(out)?;
        }
        Ok(())
    }
}
