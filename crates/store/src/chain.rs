//! Detects a gap in the writes that RocksDB recovers.
//!
//! After a power failure RocksDB can keep a log although the end of an older log, or of the
//! manifest, is lost. The checkpoint then covers writes that are missing. So write `n` puts the
//! link key `n` and deletes the link key `n - 1`, and the first write also puts an anchor key.
//!
//! A prefix of the writes leaves the anchor and one link, or no key at all. A gap after write `n`
//! leaves both link `n` and the newest link, and a gap at the start leaves no anchor.

use outrigger_index::writes::Writes;
use rocksdb::{DB, ReadOptions, WriteBatch};

use crate::StoreError;

/// A link key is this key, followed by the write's number as a big-endian `u64`.
const ANCHOR_KEY: &[u8] = b"\0\0\0\0h";
const END_KEY: &[u8] = b"\0\0\0\0i";

/// The maximum number of bytes that a link adds to a write batch.
pub const LINK_BYTES: usize = 32;

pub struct WriteChain {
    /// The number of the last write that succeeded.
    last_number: Option<u64>,
    /// A failed write's number is not reused, since that write may still be recovered from the log.
    next_number: u64,
}

/// The keys that one write adds to the chain.
pub struct ChainLink {
    previous_number: Option<u64>,
    number: u64,
}

impl WriteChain {
    /// Fails with [`StoreError::Corrupt`] if there is a gap.
    pub fn from_database(db: &DB) -> Result<WriteChain, StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(ANCHOR_KEY..END_KEY);
        let entries = db.iterator_opt(rocksdb::IteratorMode::Start, options).take(3);
        let keys = entries.map(|entry| entry.map(|(key, _)| key)).collect::<Result<Vec<_>, _>>()?;
        let gap_error =
            || StoreError::Corrupt("RocksDB lost writes that precede others it kept".into());
        match &keys[..] {
            [] => Ok(WriteChain { last_number: None, next_number: 0 }),
            [anchor, link] if **anchor == *ANCHOR_KEY => {
                let number = link[ANCHOR_KEY.len()..].try_into().map_err(|_| gap_error())?;
                let last_number = u64::from_be_bytes(number);
                Ok(WriteChain { last_number: Some(last_number), next_number: last_number + 1 })
            }
            _ => Err(gap_error()),
        }
    }

    /// Calls `write`, which must store the link atomically with its other keys.
    pub fn append<E>(&mut self, write: impl FnOnce(ChainLink) -> Result<(), E>) -> Result<(), E> {
        let number = self.next_number;
        self.next_number += 1;
        write(ChainLink { previous_number: self.last_number, number })?;
        self.last_number = Some(number);
        Ok(())
    }
}

impl ChainLink {
    pub fn add_to_batch(&self, batch: &mut WriteBatch) {
        match self.previous_number {
            // A single delete cancels its put in the next flush, so no tombstones accumulate.
            Some(previous_number) => batch.single_delete(encode_key(previous_number)),
            None => batch.put(ANCHOR_KEY, []),
        }
        batch.put(encode_key(self.number), []);
    }

    pub fn add_to_writes(&self, writes: &mut Writes) {
        match self.previous_number {
            Some(previous_number) => writes.delete(&encode_key(previous_number)),
            None => writes.put(ANCHOR_KEY, &[]),
        }
        writes.put(&encode_key(self.number), &[]);
    }
}

fn encode_key(number: u64) -> [u8; ANCHOR_KEY.len() + 8] {
    let mut key = [0; _];
    key[..ANCHOR_KEY.len()].copy_from_slice(ANCHOR_KEY);
    key[ANCHOR_KEY.len()..].copy_from_slice(&number.to_be_bytes());
    key
}
