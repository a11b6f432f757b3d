//! Identifiers of keyspaces, tables, leaf generations and data directories. None is ever reused.

use serde::{Deserialize, Serialize};

/// A range of keys with a common prefix: one table's rows or dirty rows, or one build of an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct KeyspaceId(pub u32);

impl KeyspaceId {
    pub const PREFIX_LEN: usize = 4;

    /// Holds the format version, the checkpoint and the metadata.
    pub const METADATA: KeyspaceId = KeyspaceId(0);

    pub fn to_prefix(self) -> [u8; Self::PREFIX_LEN] {
        self.0.to_be_bytes()
    }

    pub fn from_key(key: &[u8]) -> Option<KeyspaceId> {
        key.first_chunk().map(|prefix| KeyspaceId(u32::from_be_bytes(*prefix)))
    }

    /// The first key after this keyspace.
    pub fn to_end_key(self) -> [u8; Self::PREFIX_LEN] {
        (self.0 + 1).to_be_bytes()
    }
}

/// Identifies one generation of a plain table or leaf partition. Truncating or reloading the leaf
/// starts a new generation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GenerationId(pub u32);

impl GenerationId {
    pub fn to_suffix(self) -> [u8; 4] {
        self.0.to_be_bytes()
    }

    /// Decodes the generation of a row or an index entry from the end of its key.
    pub fn from_key(key: &[u8]) -> Option<GenerationId> {
        key.last_chunk().map(|suffix| GenerationId(u32::from_be_bytes(*suffix)))
    }
}

/// Identifies a stored copy of a table. A shadow table and the table that it replaces have
/// different ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableId(pub u32);

/// A random identifier that is generated once for each data directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceId(pub String);

/// Allocates keyspace, table and generation ids from one counter.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IdAllocator {
    pub last_id: u32,
}

impl IdAllocator {
    pub fn allocate_keyspace(&mut self) -> KeyspaceId {
        self.last_id += 1;
        KeyspaceId(self.last_id)
    }

    pub fn allocate_table(&mut self) -> TableId {
        self.last_id += 1;
        TableId(self.last_id)
    }

    pub fn allocate_generation(&mut self) -> GenerationId {
        self.last_id += 1;
        GenerationId(self.last_id)
    }
}
