//! Replaces a corrupt store with an empty one. All of its data can be read from the source again.

use std::path::Path;

use outrigger_apply::resume;
use outrigger_apply::storage::StorageError;
use rocksdb::{DB, Options};
use tracing::warn;

use crate::discard_history::{self, get_discard_delay, mark_corrupt};
use crate::{CommittedState, Failure, FailureKind, Store, StoreError, disk, inspect_store};

impl Store {
    /// Like [`Store::open`], but discards a corrupt store, unless the last discard is too recent.
    pub fn open_or_discard(directory: &Path, memory_bytes: usize) -> Result<Store, StoreError> {
        let message = match discard_history::read_marker(directory) {
            Some(message) => message,
            None => match Store::open(directory, memory_bytes) {
                Ok(store) => return Ok(store),
                Err(error) => match error.to_failure() {
                    Some(Failure { kind: FailureKind::Corruption, message }) => message,
                    Some(Failure { kind: FailureKind::DiskFull, .. }) => {
                        // A quota does not show in the free space that `open` checks.
                        disk::release_reserve_file(directory);
                        return Err(error);
                    }
                    _ => return Err(error),
                },
            },
        };
        let committed_state = match inspect_store(directory) {
            Err(error @ StoreError::NewerFormat { .. }) => return Err(error),
            committed_state => committed_state.ok().flatten().unwrap_or_default(),
        };
        mark_corrupt(directory, &message);
        if !get_discard_delay(directory).is_zero() {
            return Err(StoreError::Failed(Failure { kind: FailureKind::Corruption, message }));
        }
        warn!("discarding the store and rebuilding every index, because {message}");
        let store = replace_store(directory, memory_bytes, committed_state)?;
        store.0.discard_cause.get_or_init(|| message);
        Ok(store)
    }

    /// Why [`Store::open_or_discard`] discarded the previous contents, if it did.
    pub fn get_discard_cause(&self) -> Option<&str> {
        self.0.discard_cause.get().map(String::as_str)
    }

    /// Whether a store in this directory was ever discarded, so that an empty store is not a new
    /// one.
    pub fn has_discarded(&self) -> bool {
        discard_history::has_discarded(self.0.db.path())
    }
}

/// Replaces the store in `directory` with one that has no tables. Like any rebuild, this keeps the
/// source id and the declared indexes of `committed_state`.
fn replace_store(
    directory: &Path,
    memory_bytes: usize,
    committed_state: CommittedState,
) -> Result<Store, StoreError> {
    let to_directory_error = |error| StoreError::Directory { path: directory.to_owned(), error };
    // `destroy` removes only RocksDB's own files, so `directory` may be a mount point.
    DB::destroy(&Options::default(), directory)?;
    discard_history::record_discard(directory).map_err(to_directory_error)?;

    let store = Store::open(directory, memory_bytes)?;
    if let CommittedState { checkpoint: Some(checkpoint), metadata } = committed_state {
        resume::discard_tables(&store.create_writer()?, checkpoint, metadata).map_err(
            |error: StorageError| {
                let fallback_failure =
                    Failure { kind: FailureKind::Io, message: error.to_string() };
                StoreError::Failed(store.get_failure().unwrap_or(fallback_failure))
            },
        )?;
        store.sync()?;
    }
    Ok(store)
}
