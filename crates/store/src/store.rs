//! Opens the store, and holds the state that all of its handles share.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use outrigger_index::ids::KeyspaceId;
use outrigger_index::row::CorruptionError;
use parking_lot::Mutex;
use rocksdb::{DB, FlushOptions, Options};

use crate::compaction::CompactionScheduler;
use crate::database::Database;
use crate::files::StagingDirectory;
use crate::metadata::{self, CommittedState};
use crate::{Failure, Snapshot, StoreError, disk, options};

/// A handle on the open store.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Engine>);

pub(crate) struct Engine {
    pub compaction_scheduler: CompactionScheduler,
    pub db: Arc<Database>,
    pub staging: StagingDirectory,
    /// The revocation flag that new snapshots share.
    is_revoked: Mutex<Arc<AtomicBool>>,
    pub memory_bytes: usize,
    pub discard_cause: OnceLock<String>,
}

impl Store {
    /// Opens or creates the store in `directory`. RocksDB uses half of `memory_bytes`.
    pub fn open(directory: &Path, memory_bytes: usize) -> Result<Store, StoreError> {
        let had_table_files = has_table_files(directory);
        if disk::is_full(directory) {
            disk::release_reserve_file(directory);
        }
        let staging = StagingDirectory::new(directory.join("staging"))?;
        let free_bytes = disk::get_disk_space(directory).free_bytes;
        let options = options::create_store_options(memory_bytes, free_bytes)?;
        let db = DB::open_cf_with_opts(
            &options,
            directory,
            [(rocksdb::DEFAULT_COLUMN_FAMILY_NAME, options.clone())],
        )?;
        // Check the format version before the write chain, which may differ in a newer format.
        let committed_state = metadata::read_committed_state(&db)?;
        if had_table_files && committed_state.checkpoint.is_none() {
            // RocksDB has silently deleted the files that its manifest does not list.
            return Err(StoreError::Corrupt("its manifest is missing or truncated".into()));
        }
        let db = Arc::new(Database::new(db)?);
        db.migrate_format(&committed_state)?;
        let compaction_scheduler =
            CompactionScheduler::start(Arc::clone(&db), free_bytes < disk::MIN_FREE_BYTES);
        compaction_scheduler.reclaim_all_except(&committed_state.metadata.get_keyspaces());
        let (is_revoked, discard_cause) = Default::default();
        Ok(Store(Arc::new(Engine {
            compaction_scheduler,
            db,
            staging,
            is_revoked,
            memory_bytes,
            discard_cause,
        })))
    }

    pub fn read_committed_state(&self) -> Result<CommittedState, StoreError> {
        metadata::read_committed_state(&self.0.db).map_err(|error| self.0.db.record_error(error))
    }

    pub fn take_snapshot(&self) -> Snapshot {
        Snapshot::new(Arc::clone(&self.0.db), Arc::clone(&self.0.is_revoked.lock()))
    }

    /// Marks every snapshot that has been taken so far as revoked.
    pub fn revoke_snapshots(&self) {
        std::mem::take(&mut *self.0.is_revoked.lock()).store(true, Ordering::Relaxed);
    }

    /// Makes every commit so far durable.
    pub fn sync(&self) -> Result<(), StoreError> {
        // RocksDB recovers from a full disk automatically, but never from a sync of the log that it
        // failed to append to. `check_writable` fails for as long as that log is in use.
        self.check_writable()?;
        self.0.db.flush_wal(true).map_err(|error| self.0.db.record_error(error))
    }

    /// Fails while the store refuses writes. This reports the errors of background flushes and
    /// compactions.
    pub fn check_writable(&self) -> Result<(), StoreError> {
        self.0.db.check_writable()
    }

    /// The most severe failure that any user of the store has had. A `DiskFull` failure is cleared
    /// once the store accepts writes again.
    pub fn get_failure(&self) -> Option<Failure> {
        self.0.db.get_failure()
    }

    /// Records that a stored row or queue entry cannot be decoded.
    pub fn record_corruption(&self, cause: &CorruptionError) {
        self.0.db.record_error(StoreError::Corrupt(cause.to_string()));
    }

    /// Records a failure that the caller detected.
    pub fn record_failure(&self, failure: Failure) {
        self.0.db.record_failure(failure);
    }

    /// Flushes the memtables to SST files, where size estimates include them and they need no
    /// replay. Blocks until that is complete if `should_wait` is true.
    pub fn flush(&self, should_wait: bool) -> Result<(), StoreError> {
        let mut options = FlushOptions::default();
        options.set_wait(should_wait);
        self.0.db.flush_opt(&options).map_err(|error| self.0.db.record_error(error))
    }

    /// Estimates the size in the SST files of the keys from `start` to `end`.
    pub fn estimate_range_bytes(&self, start: &[u8], end: &[u8]) -> u64 {
        self.0.db.get_approximate_sizes(&[rocksdb::Range::new(start, end)]).iter().sum()
    }

    pub fn estimate_keyspace_bytes(&self, keyspace: KeyspaceId) -> u64 {
        self.estimate_range_bytes(&keyspace.to_prefix(), &keyspace.to_end_key())
    }
}

fn has_table_files(directory: &Path) -> bool {
    let mut entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.any(|entry| entry.path().extension().is_some_and(|extension| extension == "sst"))
}

/// Reads the committed state in `directory` without changing the store. `None` if there is no
/// store.
pub fn inspect_store(directory: &Path) -> Result<Option<CommittedState>, StoreError> {
    if !directory.join("CURRENT").exists() {
        return Ok(None);
    }
    let mut options = Options::default();
    options.set_max_open_files(64);
    metadata::read_committed_state(&DB::open_for_read_only(&options, directory, false)?).map(Some)
}
