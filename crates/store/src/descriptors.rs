//! The store's share of the process's file descriptors.

use nix::sys::resource::{Resource, getrlimit};

const MIN_DESCRIPTORS: u64 = 64;
const MAX_DESCRIPTORS: u64 = 1 << 18;
/// More than the files of a store of 4 TB.
const UNLIMITED_DESCRIPTORS: u64 = 1 << 16;

/// How many descriptors the store may hold when the soft `RLIMIT_NOFILE` is `open_file_limit`.
/// Clients and connections to the source must fit in the remainder.
pub fn get_descriptor_budget(open_file_limit: u64) -> u64 {
    (open_file_limit / 4).clamp(MIN_DESCRIPTORS, MAX_DESCRIPTORS)
}

/// RocksDB's `max_open_files`: the budget, less the logs and the files that are being written.
pub(crate) fn get_max_open_files() -> i32 {
    let (limit, _) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
    match get_descriptor_budget(limit) {
        // With any finite limit, RocksDB reads most files through a cache that takes a lock.
        UNLIMITED_DESCRIPTORS.. => -1,
        budget => (budget / 4 * 3) as i32,
    }
}
