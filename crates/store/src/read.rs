//! Multi-key reads and range scans, shared by the writer and by read views.

use std::ops::{ControlFlow, Range};
use std::sync::mpsc::{self, SyncSender};
use std::{iter, mem, thread};

use outrigger_apply::storage::Result;
use rocksdb::{DBPinnableSlice, DEFAULT_COLUMN_FAMILY_NAME, ReadOptions};

use crate::database::Database;

/// RocksDB works on up to this many keys at a time, and all their values are in memory together.
const MULTI_GET_BATCH_SIZE: usize = 32;

/// A longer key list is split into chunks of this length, which threads read ahead in parallel.
const READ_AHEAD_CHUNK_KEYS: usize = 1024;
/// Independent of the number of cores, since in a large store the threads mostly wait for the disk.
const MAX_READER_THREADS: usize = 8;
/// A reader thread sends its values at the end of each chunk, or when they reach this size.
const MAX_VALUE_BATCH_BYTES: usize = 256 << 10;

/// The values that all reader threads hold together, unless one alone is larger.
const MAX_READ_BYTES: usize = 8 << 20;

#[derive(Default)]
struct ValueBatch {
    bytes: Vec<u8>,
    values: Vec<Option<Range<usize>>>,
}

pub fn get_each(
    db: &Database,
    mut options: ReadOptions,
    keys: &[&[u8]],
    mut visit: impl FnMut(usize, Option<&[u8]>) -> Result<()>,
) -> Result<()> {
    let max_value_bytes = db.value_sizes.get_max_value_bytes(keys.first().unwrap_or(&&[][..]));
    let max_value_count = (MAX_READ_BYTES / max_value_bytes).max(1);
    let reader_count =
        keys.len().div_ceil(READ_AHEAD_CHUNK_KEYS).min(MAX_READER_THREADS).min(max_value_count);
    let max_batch_size = (max_value_count / reader_count.max(1)).min(MULTI_GET_BATCH_SIZE);
    if max_value_count < MULTI_GET_BATCH_SIZE {
        // A few such values would evict all other blocks.
        options.fill_cache(false);
    }
    if reader_count <= 1 {
        return iter_values(db, &options, keys, max_batch_size)
            .enumerate()
            .try_for_each(|(key_index, value)| visit(key_index, value?.as_deref()));
    }
    // Each block is read once, since `keys` is sorted, and must not evict blocks that lookups need.
    options.fill_cache(false);
    thread::scope(|scope| {
        let receivers = Vec::from_iter((0..reader_count).map(|reader_index| {
            let (sender, receiver) = mpsc::sync_channel(0);
            let (key_chunks, options) = (
                keys.chunks(READ_AHEAD_CHUNK_KEYS).skip(reader_index).step_by(reader_count),
                &options,
            );
            scope.spawn(move || read_ahead(db, options, key_chunks, max_batch_size, &sender));
            receiver
        }));
        let mut key_index = 0;
        while key_index < keys.len()
            // A reader disconnects early only by a panic, which the scope propagates.
            && let Ok(value_batch) =
                receivers[key_index / READ_AHEAD_CHUNK_KEYS % reader_count].recv()
        {
            let ValueBatch { bytes, values } = value_batch?;
            for value in values {
                visit(key_index, value.map(|value| &bytes[value]))?;
                key_index += 1;
            }
        }
        Ok(())
    })
}

fn iter_values<'a>(
    db: &'a Database,
    options: &'a ReadOptions,
    mut keys: &'a [&[u8]],
    max_batch_size: usize,
) -> impl Iterator<Item = Result<Option<DBPinnableSlice<'a>>>> {
    let column_family =
        db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("the default column family is open");
    // Start with a small batch, since the size of the values is unknown. Large values keep it
    // small.
    let mut batch_size = max_batch_size.div_ceil(8);
    let read_next_batch = move || {
        let keys = keys.split_off(..batch_size.min(keys.len())).filter(|keys| !keys.is_empty())?;
        let values =
            db.batched_multi_get_cf_opt(column_family, keys.iter().copied(), true, options);
        let max_value_bytes =
            values.iter().flatten().flatten().fold(1, |max_length, it| it.len().max(max_length));
        batch_size = (MAX_VALUE_BATCH_BYTES / max_value_bytes).clamp(1, max_batch_size);
        Some(values)
    };
    iter::from_fn(read_next_batch)
        .flatten()
        .map(|value| value.map_err(|error| db.record_error(error).into()))
}

/// Sends the values of `key_chunks` to `sender`. Returns early if the receiver is dropped.
fn read_ahead<'a>(
    db: &Database,
    options: &ReadOptions,
    key_chunks: impl Iterator<Item = &'a [&'a [u8]]>,
    max_batch_size: usize,
    sender: &SyncSender<Result<ValueBatch>>,
) -> Option<()> {
    let mut value_batch = ValueBatch::default();
    for key_chunk in key_chunks {
        for (read_count, value) in (1..).zip(iter_values(db, options, key_chunk, max_batch_size)) {
            let value = match value {
                Ok(value) => value,
                Err(error) => return sender.send(Err(error)).ok(),
            };
            let start = value_batch.bytes.len();
            value_batch.bytes.extend_from_slice(value.as_deref().unwrap_or_default());
            value_batch.values.push(value.map(|_| start..value_batch.bytes.len()));
            if read_count == key_chunk.len() || value_batch.bytes.len() >= MAX_VALUE_BATCH_BYTES {
                sender.send(Ok(mem::take(&mut value_batch))).ok()?;
            }
        }
    }
    Some(())
}

pub fn scan_each(
    db: &Database,
    mut options: ReadOptions,
    keys: Range<&[u8]>,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    // A scan of a table must not evict cached blocks that lookups need.
    options.fill_cache(false);
    options.set_iterate_upper_bound(keys.end);
    let mut entries = db.raw_iterator_opt(options);
    entries.seek(keys.start);
    while let Some((key, value)) = entries.item() {
        if visit(key, value)?.is_break() {
            break;
        }
        entries.next();
    }
    entries.status().map_err(|error| db.record_error(error).into())
}
