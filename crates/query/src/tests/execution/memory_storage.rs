//! A [`Storage`] in memory, which lends its entries in pages and counts its calls.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::{Deref, Range};

use outrigger_index::entry::{EntryCodec, push_row_key};
use outrigger_index::entry_set::EntrySet;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::row::push_datum;
use outrigger_index::schema::Table;
use outrigger_pg::ClientError;
use outrigger_value::Zone;

use crate::{Entry, EntryCursor, ScanDirection, Storage};

#[derive(Default)]
pub struct MemoryStorage {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    pub dropped_generation: Option<GenerationId>,
    pub page_length: usize,
    pub seek_count: Cell<usize>,
    pub entry_count: Cell<usize>,
    pub fetch_count: Cell<usize>,
}

struct MemoryCursor<'a> {
    storage: &'a MemoryStorage,
    /// The unread entries of the range, in scan order.
    entries: Box<dyn Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)> + 'a>,
}

impl MemoryStorage {
    /// Stores a row and its index entries. `values` are the text of some columns, by name.
    pub fn insert_row(
        &mut self,
        table: &Table,
        generation: GenerationId,
        values: &[(&str, String)],
    ) {
        let mut datums = vec![None; table.columns.len()];
        for (name, text) in values.iter().filter(|(_, text)| text != "NULL") {
            let index = table.find_column(name).unwrap();
            let (ty, datum) = (&table.columns[index].column.ty, datums[index].insert(Vec::new()));
            ty.read_input(text.as_bytes(), &Zone::new_utc(), datum).unwrap();
        }
        let row = Vec::from_iter(datums.iter().map(Option::as_deref));
        let (mut row_key, mut stored_row, mut entries) = (vec![], vec![], EntrySet::default());
        push_row_key(table, &row, generation, &mut row_key);
        row.iter().for_each(|&datum| push_datum(&mut stored_row, datum));
        for index in &table.indexes {
            let row_id = &row_key[KeyspaceId::PREFIX_LEN..];
            EntryCodec::new(table, index).unwrap().encode_entries(Some(&row), row_id, &mut entries);
            self.entries.extend(
                (0..)
                    .map_while(|index| entries.get(index))
                    .map(|(key, value)| (key.to_vec(), value.to_vec())),
            );
        }
        self.entries.insert(row_key, stored_row);
    }
}

impl Storage for MemoryStorage {
    fn open_cursor(&self) -> impl EntryCursor {
        MemoryCursor { storage: self, entries: Box::new(std::iter::empty()) }
    }

    fn fetch_row(&self, row_key: &[u8]) -> Result<Option<impl Deref<Target = [u8]>>, ClientError> {
        self.fetch_count.update(|count| count + 1);
        Ok(self.entries.get(row_key).map(Vec::as_slice))
    }

    fn has_dropped_generations(&self) -> bool {
        self.dropped_generation.is_some()
    }

    fn is_live_key(&self, key: &[u8]) -> bool {
        GenerationId::from_key(key) != self.dropped_generation
    }
}

impl EntryCursor for MemoryCursor<'_> {
    fn seek(&mut self, range: Range<&[u8]>, direction: ScanDirection) {
        self.storage.seek_count.update(|count| count + 1);
        let entries = self.storage.entries.range(range.start.to_vec()..range.end.to_vec());
        self.entries = match direction {
            ScanDirection::Forward => Box::new(entries),
            ScanDirection::Backward => Box::new(entries.rev()),
        };
    }

    fn next_batch(
        &mut self,
    ) -> Result<Option<impl ExactSizeIterator<Item = Entry<'_>>>, ClientError> {
        let entries = self.entries.by_ref().take(self.storage.page_length);
        let page = Vec::from_iter(entries.map(|(key, value)| (&key[..], &value[..])));
        self.storage.entry_count.update(|count| count + page.len());
        Ok((!page.is_empty()).then(|| page.into_iter()))
    }
}
