//! Keeps disk space free for the stream, for compaction, and for dropping an index.

use std::fs::{self, File};

use outrigger_index::ids::KeyspaceId;

use crate::disk::{
    DiskSpace, RESERVE_FILE, RESERVE_FILE_BYTES, get_disk_space, is_full, release_reserve_file,
};
use crate::store::Store;

/// The free space that the reserve file leaves for RocksDB's manifest.
const MANIFEST_BYTES: u64 = 128 << 10;
/// About the largest output of one compaction.
const MAX_COMPACTION_BYTES: u64 = 1 << 30;
/// A step of a build below this size, such as the load of a new partition, needs less free space.
const SMALL_STEP_BYTES: u64 = 1 << 20;

impl Store {
    pub fn get_free_bytes(&self) -> u64 {
        get_disk_space(self.0.db.path()).free_bytes
    }

    pub fn is_disk_full(&self) -> bool {
        is_full(self.0.db.path())
    }

    /// Creates the reserve file, or grows it, as far as there is space.
    pub fn allocate_reserve_file(&self) {
        let path = self.0.db.path().join(RESERVE_FILE);
        let current_bytes = fs::metadata(&path).map_or(0, |metadata| metadata.len());
        if current_bytes >= RESERVE_FILE_BYTES {
            return;
        }
        let available_bytes = self.get_free_bytes().saturating_sub(MANIFEST_BYTES);
        let bytes = current_bytes.saturating_add(available_bytes).min(RESERVE_FILE_BYTES);
        // The store works without the reserve file, and the next call tries again.
        if let Ok(file) = File::options().create(true).append(true).open(path) {
            let _ = nix::fcntl::posix_fallocate(file, 0, bytes as i64);
        }
    }

    pub fn release_reserve_file(&self) {
        release_reserve_file(self.0.db.path());
    }

    /// Checks that a build of `keyspaces` may write `step_bytes` more. It must leave space for the
    /// stream's logs and flushes, and for compacting what it wrote. The error is the number of free
    /// bytes required.
    pub fn check_build_space(&self, keyspaces: &[KeyspaceId], step_bytes: u64) -> Result<(), u64> {
        let DiskSpace { free_bytes, total_bytes } = get_disk_space(self.0.db.path());
        let stream_bytes = (total_bytes / 8).min(self.0.memory_bytes as u64 / 4);
        if free_bytes >= stream_bytes + MAX_COMPACTION_BYTES + step_bytes {
            return Ok(());
        }
        let required_bytes = if step_bytes < SMALL_STEP_BYTES {
            stream_bytes / 2 + step_bytes
        } else {
            let built_bytes: u64 =
                keyspaces.iter().map(|&keyspace| self.estimate_keyspace_bytes(keyspace)).sum();
            stream_bytes + step_bytes + (built_bytes + step_bytes).min(MAX_COMPACTION_BYTES)
        };
        if free_bytes >= required_bytes { Ok(()) } else { Err(required_bytes) }
    }
}
