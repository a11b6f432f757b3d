//! An upper bound on the size of each keyspace's values, by which bulk reads limit their memory.
//!
//! ```text
//! 00000000 'w' keyspace -> the size (4)
//! ```
//!
//! A bound is recorded before its value is written, and only above [`SMALL_VALUE_BYTES`].

use std::collections::HashMap;

use outrigger_index::ids::KeyspaceId;
use outrigger_index::writes::Writes;
use parking_lot::RwLock;
use rocksdb::{DB, WriteBatch};

const KEY_PREFIX: &[u8] = b"\0\0\0\0w";
const SMALL_VALUE_BYTES: usize = 32 << 10;

pub struct ValueSizes(RwLock<HashMap<KeyspaceId, u32>>);

impl ValueSizes {
    pub fn from_database(db: &DB) -> Result<ValueSizes, rocksdb::Error> {
        let (mut sizes, mut records) = (HashMap::new(), db.raw_iterator());
        records.seek(KEY_PREFIX);
        while let Some((key, value)) = records.item()
            && let Some(keyspace) = key.strip_prefix(KEY_PREFIX).and_then(KeyspaceId::from_key)
        {
            sizes.insert(keyspace, value.try_into().map_or(u32::MAX, u32::from_be_bytes));
            records.next();
        }
        records.status().map(|()| ValueSizes(RwLock::new(sizes)))
    }

    /// The bound for the keyspace of `key`, if it is above [`SMALL_VALUE_BYTES`].
    pub fn get_large_value_bound(&self, key: &[u8]) -> Option<usize> {
        Some(*self.0.read().get(&KeyspaceId::from_key(key)?)? as usize)
    }

    pub fn get_max_value_bytes(&self, key: &[u8]) -> usize {
        self.get_large_value_bound(key).unwrap_or(SMALL_VALUE_BYTES)
    }

    /// Raises the bounds to cover `writes`. Returns the records to store, if one has changed.
    pub fn raise_bounds(&self, writes: &Writes) -> Option<WriteBatch> {
        if writes.get_max_value_len() <= SMALL_VALUE_BYTES {
            return None;
        }
        let mut batch = WriteBatch::default();
        for (key, value) in writes.iter() {
            if let Some(value_len) = value.map(<[u8]>::len).filter(|&it| it > SMALL_VALUE_BYTES)
                && value_len > self.get_max_value_bytes(key)
                && let Some(keyspace) = KeyspaceId::from_key(key)
            {
                let size = value_len.next_power_of_two().try_into().unwrap_or(u32::MAX);
                self.0.write().insert(keyspace, size);
                batch.put([KEY_PREFIX, &keyspace.to_prefix()].concat(), size.to_be_bytes());
            }
        }
        (!batch.is_empty()).then_some(batch)
    }
}
