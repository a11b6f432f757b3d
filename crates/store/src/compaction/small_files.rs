//! Merges small files in the last level.
//!
//! RocksDB ingests a file that overlaps no other directly into the last level, and never compacts
//! it. So a table that gets only bulk inserts would add files with each insert.

use rocksdb::{BottommostLevelCompaction, CompactOptions, DB, LiveFile};

/// A quarter of RocksDB's target size for a file.
const SMALL_FILE_BYTES: usize = 16 << 20;
/// The minimum number of adjacent small files for a merge.
const MIN_RUN_FILES: usize = 4;
/// The maximum input of one merge, which limits its duration.
const MAX_RUN_BYTES: u64 = 64 << 20;

/// The number of small files above which they are merged between bursts of ingestions.
pub const MAX_SMALL_FILES_WHEN_IDLE: usize = 24;
/// The threshold during a burst, when a merge takes CPU time from a load or a backlog.
pub const MAX_SMALL_FILES_WHEN_BUSY: usize = 512;

/// Merges the longest run of adjacent small files, if there are more than `max_small_files` and
/// `free_bytes` suffices. Returns whether that reduced their number.
pub fn merge_longest_run(db: &DB, max_small_files: usize, free_bytes: u64) -> bool {
    let files = list_last_level(db);
    let small_file_count = count_small_files(&files);
    if small_file_count <= max_small_files {
        return false;
    }
    let max_bytes = (free_bytes / 4).min(MAX_RUN_BYTES) as usize;
    let runs = files.split(|file| file.size >= SMALL_FILE_BYTES);
    let runs = runs.map(|run| truncate_run(run, max_bytes));
    let Some(run) = runs.max_by_key(|run| run.len()).filter(|run| run.len() >= MIN_RUN_FILES)
    else {
        return false;
    };
    let mut options = CompactOptions::default();
    options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
    db.compact_range_opt(run[0].start_key.as_ref(), run[run.len() - 1].end_key.as_ref(), &options);
    count_small_files(&list_last_level(db)) < small_file_count
}

fn truncate_run(run: &[LiveFile], max_bytes: usize) -> &[LiveFile] {
    let mut total_bytes = 0;
    let files_within_limit = run.iter().take_while(|file| {
        total_bytes += file.size;
        total_bytes <= max_bytes
    });
    &run[..files_within_limit.count()]
}

fn count_small_files(files: &[LiveFile]) -> usize {
    files.iter().filter(|file| file.size < SMALL_FILE_BYTES).count()
}

/// Lists the files of the last level, in key order.
fn list_last_level(db: &DB) -> Vec<LiveFile> {
    let mut files = db.live_files().unwrap_or_default();
    let last_level = files.iter().map(|file| file.level).max();
    files.retain(|file| Some(file.level) == last_level);
    files.sort_by(|a, b| a.start_key.cmp(&b.start_key));
    files
}
