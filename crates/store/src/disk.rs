//! The free space of the file system under the store.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use nix::sys::statvfs::statvfs;

/// Reserves the disk space that opening the store and dropping an index need on a full disk.
pub(crate) const RESERVE_FILE: &str = "RESERVE";
pub(crate) const RESERVE_FILE_BYTES: u64 = 2 << 20;
/// With less free space than this, the disk counts as full.
pub(crate) const MIN_FREE_BYTES: u64 = 4 * RESERVE_FILE_BYTES;

pub(crate) struct DiskSpace {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// A file system that reports no size counts as unlimited.
pub(crate) fn get_disk_space(directory: &Path) -> DiskSpace {
    match statvfs(directory) {
        Ok(stats) if stats.blocks() > 0 => DiskSpace {
            free_bytes: stats.blocks_available().saturating_mul(stats.fragment_size()),
            total_bytes: stats.blocks().saturating_mul(stats.fragment_size()),
        },
        _ => DiskSpace { free_bytes: u64::MAX, total_bytes: u64::MAX },
    }
}

pub(crate) fn is_full(directory: &Path) -> bool {
    get_disk_space(directory).free_bytes < MIN_FREE_BYTES
}

pub(crate) fn release_reserve_file(directory: &Path) {
    // If this fails, the write that needs the space reports the error.
    let _ = remove_if_exists(&directory.join(RESERVE_FILE));
}

pub(crate) fn remove_if_exists(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}
