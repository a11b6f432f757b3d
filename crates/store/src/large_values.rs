//! Limits the memory that compactions and iterators need for large values.
//!
//! Each holds one block of every file in level 0, and a block is at least as large as its value.
//! So writes with large values are appended to as few files as possible, and the writer waits for
//! compaction before the largest values of those files add up to too much.

use std::thread;
use std::time::{Duration, Instant};

use outrigger_index::writes::Writes;
use rocksdb::{Env, Error, SstFileWriter};

use crate::database::Database;
use crate::files::{StagedFiles, StagingDirectory};

/// A value is large from this fraction of `memory` on.
const LARGE_VALUE_DIVISOR: usize = 1024;
/// The fraction of `memory` that the largest values of the files in level 0 may add up to.
const LEVEL_0_DIVISOR: usize = 32;
/// Ends the wait if compaction cannot run, as on a full disk.
const COMPACTION_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub fn has_large_value(writes: &Writes, memory_bytes: usize) -> bool {
    !writes.is_empty() && writes.get_max_value_len() >= memory_bytes / LARGE_VALUE_DIVISOR
}

/// The staged files of one commit that have large values.
#[derive(Default)]
pub struct LargeValueFiles {
    /// The file that is being appended to, and its last key.
    open_file: Option<(SstFileWriter<'static>, Vec<u8>)>,
    /// The size of the largest value in each file.
    max_value_lens: Vec<usize>,
}

impl LargeValueFiles {
    /// `writes` is sorted and not empty.
    pub fn append_writes(
        &mut self,
        writes: &Writes,
        staging: &StagingDirectory,
        files: &mut StagedFiles,
    ) -> Result<(), Error> {
        if self.open_file.as_ref().is_some_and(|(_, last_key)| writes.get(0).0 <= &last_key[..]) {
            self.finish_file()?;
        }
        let mut file = match self.open_file.take() {
            Some((file, _)) => file,
            None => staging.create_file(files).inspect(|_| self.max_value_lens.push(0))?,
        };
        writes.iter().try_for_each(|write| match write {
            (key, Some(value)) => file.put(key, value),
            (key, None) => file.delete(key),
        })?;
        self.open_file = Some((file, writes.get(writes.len() - 1).0.to_vec()));
        if let Some(max_value_len) = self.max_value_lens.last_mut() {
            *max_value_len = writes.get_max_value_len().max(*max_value_len);
        }
        Ok(())
    }

    pub fn finish_file(&mut self) -> Result<(), Error> {
        self.open_file.take().map_or(Ok(()), |(mut file, _)| file.finish())
    }
}

/// The sum of the largest value of each file that was ingested since the last wait.
#[derive(Default)]
pub struct CompactionDebt(usize);

impl CompactionDebt {
    /// Adds `files`, which have been ingested. Blocks until level 0 is compacted, if that is due.
    pub fn add_files(&mut self, files: &LargeValueFiles, db: &Database, memory_bytes: usize) {
        self.0 += files.max_value_lens.iter().sum::<usize>();
        if self.0 < memory_bytes / LEVEL_0_DIVISOR {
            return;
        }
        self.0 = 0;
        // The usual compaction threads have the lowest CPU priority. This pool does not.
        let _ = Env::new().map(|mut env| env.set_bottom_priority_background_threads(1));
        let started_at = Instant::now();
        while let Ok(Some(2..)) = db.property_int_value("rocksdb.num-files-at-level0")
            && started_at.elapsed() < COMPACTION_TIMEOUT
            && db.check_writable().is_ok()
        {
            thread::sleep(POLL_INTERVAL);
        }
    }
}
