//! Detects whether the disk works again after a failure.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::discard_history;
use crate::disk::RESERVE_FILE;
use crate::failure::{Failure, FailureKind};
use crate::store::Store;

const PROBE_FILE: &str = "PROBE";
/// A file that stays unreadable for this long, on a disk that otherwise works, counts as corrupt.
const UNREADABLE_FILE_TIMEOUT: Duration = Duration::from_secs(20);

impl Store {
    /// Fails unless a new file can be written, synced and read.
    pub fn probe_disk(&self) -> io::Result<()> {
        probe_directory(self.0.db.path())
    }
}

/// Blocks until reopening the store after `failure` can succeed, or `should_stop` returns true.
pub fn wait_for_disk(directory: &Path, failure: &Failure, should_stop: impl Fn() -> bool) {
    const POLL_INTERVAL: Duration = Duration::from_millis(100);
    let mut unreadable_since = None;
    while !should_stop() {
        match failure.kind {
            // Discarding frees space, so it does not wait for the probe.
            FailureKind::Corruption if discard_history::get_discard_delay(directory).is_zero() => {
                return;
            }
            FailureKind::Corruption => {}
            _ if let Err(error) = probe_directory(directory) => {
                let is_full =
                    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
                // Releasing the reserve file frees enough space to open the store.
                if is_full && directory.join(RESERVE_FILE).exists() {
                    return;
                }
                unreadable_since = None;
            }
            _ if read_named_files(directory, &failure.message).is_ok() => return,
            _ => {
                let since = unreadable_since.get_or_insert_with(Instant::now);
                if since.elapsed() > UNREADABLE_FILE_TIMEOUT {
                    return discard_history::mark_corrupt(directory, &failure.message);
                }
            }
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn probe_directory(directory: &Path) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    let (path, mut block) = (directory.join(PROBE_FILE), [0xa5; 4096]);
    let mut file =
        File::options().create(true).truncate(true).read(true).write(true).open(&path)?;
    let result = (file.write_all(&block))
        .and_then(|()| file.sync_data())
        .and_then(|()| file.read_exact_at(&mut block, 0));
    result.and(fs::remove_file(path))
}

/// Reads the whole of each file in `directory` whose name occurs in `message`.
fn read_named_files(directory: &Path, message: &str) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 20];
    for entry in fs::read_dir(directory)?.flatten() {
        if message.contains(&format!("/{}", entry.file_name().display())) && entry.path().is_file()
        {
            let (file, mut offset) = (File::open(entry.path())?, 0);
            while let length @ 1.. = file.read_at(&mut buffer, offset)? {
                offset += length as u64;
            }
        }
    }
    Ok(())
}
