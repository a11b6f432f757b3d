//! The keys of the records that describe the store, and their encoding. [`crate::format`] has
//! their fields. Each key starts with the four zero bytes of the metadata's keyspace.
//!
//! ```text
//! 'b' index name               the build history of a declared index
//! 'c'                          the checkpoint
//! 'd'                          the session defaults
//! 'e'                          the schema
//! 'g' table id, generation id  a leaf generation
//! 'h' …                        the write chain, in `chain`
//! 'l'                          in format 1 only: all of 'b', 'd', 'e', 'g' and 't'
//! 's' …                        the records of delivery, in `auxiliary`
//! 't' table id                 the state of a table, without its generations
//! 'v'                          the format version, a big-endian u32 in every version
//! 'w' keyspace id              a bound on the size of its values, in `value_sizes`
//! 'z' …                        the rules of time zones, in `time_zones`
//! ```

use outrigger_index::writes::Writes;
use rocksdb::{IteratorMode, ReadOptions, Snapshot};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::StoreError;

pub struct RecordKind {
    tag: u8,
    /// The name of the record in error messages.
    name: &'static str,
}

pub const BUILD_HISTORY: RecordKind = RecordKind { tag: b'b', name: "build history" };
pub const CHECKPOINT: RecordKind = RecordKind { tag: b'c', name: "checkpoint" };
pub const DEFAULTS: RecordKind = RecordKind { tag: b'd', name: "session defaults" };
pub const SCHEMA: RecordKind = RecordKind { tag: b'e', name: "schema" };
pub const GENERATION: RecordKind = RecordKind { tag: b'g', name: "leaf generation" };
pub const FORMAT_1_LAYOUT: RecordKind = RecordKind { tag: b'l', name: "schema" };
pub const TABLE_STATE: RecordKind = RecordKind { tag: b't', name: "table state" };
pub const VERSION: RecordKind = RecordKind { tag: b'v', name: "format version" };

/// Keeps a corrupt length from causing a huge allocation.
const MAX_RECORD_BYTES: usize = 1 << 30;

impl RecordKind {
    /// `suffix` is empty for a kind that has one record.
    pub fn build_key(&self, suffix: &[u8]) -> Vec<u8> {
        [&[0, 0, 0, 0, self.tag], suffix].concat()
    }

    pub fn put(
        &self,
        suffix: &[u8],
        record: &impl Serialize,
        out: &mut Writes,
    ) -> Result<(), StoreError> {
        let bytes = bincode::serde::encode_to_vec(record, bincode::config::standard())
            .map_err(|cause| StoreError::Unwritable { record: self.name, cause })?;
        out.put(&self.build_key(suffix), &bytes);
        Ok(())
    }

    pub fn read_bytes(&self, db: &Snapshot<'_>, suffix: &[u8]) -> Result<Vec<u8>, StoreError> {
        db.get(self.build_key(suffix))?.ok_or_else(|| self.create_error("it is missing"))
    }

    pub fn read<T: DeserializeOwned>(
        &self,
        db: &Snapshot<'_>,
        suffix: &[u8],
    ) -> Result<T, StoreError> {
        self.decode(&self.read_bytes(db, suffix)?)
    }

    /// Reads every record whose suffix starts with `prefix`, in key order.
    pub fn read_all<T: DeserializeOwned>(
        &self,
        db: &Snapshot<'_>,
        prefix: &[u8],
    ) -> Result<Vec<T>, StoreError> {
        let mut options = ReadOptions::default();
        options.set_iterate_range(rocksdb::PrefixRange(self.build_key(prefix)));
        db.iterator_opt(IteratorMode::Start, options).map(|entry| self.decode(&entry?.1)).collect()
    }

    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T, StoreError> {
        let config = bincode::config::standard().with_limit::<MAX_RECORD_BYTES>();
        match bincode::serde::decode_from_slice(bytes, config) {
            Ok((record, consumed_bytes)) if consumed_bytes == bytes.len() => Ok(record),
            Ok(_) => Err(self.create_error("it has trailing bytes")),
            Err(error) => Err(self.create_error(error)),
        }
    }

    pub fn create_error(&self, cause: impl ToString) -> StoreError {
        StoreError::Unreadable { record: self.name, cause: cause.to_string() }
    }
}
