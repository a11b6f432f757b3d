//! The interface that the apply rules require of an ordered key-value store.

use std::error::Error;
use std::ops::{ControlFlow, Range};

use outrigger_index::metadata::Metadata;
use outrigger_index::row::CorruptionError;
use outrigger_index::writes::Writes;

use crate::checkpoint::Checkpoint;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Corruption(#[from] CorruptionError),
    #[error(transparent)]
    Failed(Box<dyn Error + Send + Sync>),
}

pub type Result<T> = std::result::Result<T, StorageError>;

pub trait Read {
    /// Calls `visit` with the index in `keys` and the value of each key, in order. `keys` is
    /// sorted.
    fn get_each(
        &self,
        keys: &[&[u8]],
        visit: impl FnMut(usize, Option<&[u8]>) -> Result<()>,
    ) -> Result<()>;

    fn get_one(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut result = None;
        self.get_each(&[key], |_, value| {
            result = value.map(<[u8]>::to_vec);
            Ok(())
        })?;
        Ok(result)
    }

    /// Calls `visit` with each key and value in the range `keys`, in order, until it returns
    /// `Break`.
    fn scan_each(
        &self,
        keys: Range<&[u8]>,
        visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()>;
}

/// The single writer's access to the store. Reads see committed writes, never staged ones.
pub trait Storage: Read {
    /// Moves `writes` into the next commit. No key may be written twice in one commit.
    fn stage_writes(&self, writes: &mut Writes) -> Result<()>;

    /// An upper bound on the values in the keyspace of `key`, unless all of them are small.
    fn get_large_value_bound(&self, _key: &[u8]) -> Option<usize> {
        None
    }

    /// Stages `writes` if they take `max_bytes`, with the copies that staging makes of one value.
    #[inline]
    fn stage_if_full(&self, writes: &mut Writes, max_bytes: usize) -> Result<()> {
        let is_full = writes.get_size_bytes() + 3 * writes.get_max_value_len() >= max_bytes;
        if is_full { self.stage_writes(writes) } else { Ok(()) }
    }

    /// Atomically writes the staged writes, `checkpoint`, and `metadata` if that has changed.
    /// Keyspaces that `metadata` no longer names are deleted. The commit need not be durable yet.
    fn commit(&self, checkpoint: &Checkpoint, metadata: Option<&Metadata>) -> Result<()>;
}
