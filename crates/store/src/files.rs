//! Writes SST files for ingestion.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, iter, panic, thread};

use outrigger_index::ids::KeyspaceId;
use outrigger_index::writes::Writes;
use rocksdb::{Error, Options, SstFileWriter};

use crate::{StoreError, options};

/// Files are split at keyspace boundaries, so that each overlaps few others, but only after this
/// many keys.
const MIN_FILE_KEYS: usize = 16 * 1024;

/// The directory that holds SST files until they are ingested.
pub struct StagingDirectory {
    directory: PathBuf,
    /// Leaked, so that a file can stay open between calls. A process opens one store.
    default_options: &'static Options,
    index_options: Options,
}

/// The staged files of one commit. Dropping it deletes those that were not ingested.
#[derive(Default)]
pub struct StagedFiles(pub Vec<PathBuf>);

impl Drop for StagedFiles {
    fn drop(&mut self) {
        for file in &self.0 {
            // Ingested files have already been moved, and the next open removes any that remain.
            let _ = fs::remove_file(file);
        }
    }
}

impl StagingDirectory {
    pub fn new(directory: PathBuf) -> Result<StagingDirectory, StoreError> {
        let reset_result = match fs::remove_dir_all(&directory) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => fs::create_dir_all(&directory),
        };
        reset_result.map_err(|error| StoreError::Directory { path: directory.clone(), error })?;
        Ok(StagingDirectory {
            directory,
            default_options: Box::leak(Box::new(options::create_file_options()?)),
            index_options: options::create_index_file_options()?,
        })
    }

    /// Writes `writes`, which is sorted, as SST files. They are written in parallel, since each
    /// waits for its own fsync. `indexes` has the keyspaces that use `index_options`.
    pub fn write_files(
        &self,
        writes: &Writes,
        indexes: &BTreeSet<KeyspaceId>,
        files: &mut StagedFiles,
    ) -> Result<(), Error> {
        let get_keyspace_at = |write_index| get_keyspace(writes.get(write_index).0);
        thread::scope(|scope| {
            let threads = Vec::from_iter(split_into_file_ranges(writes).map(|file_range| {
                let (first, last) =
                    (get_keyspace_at(file_range.start), get_keyspace_at(file_range.end - 1));
                let is_index = first == last && indexes.contains(&first);
                let options = if is_index { &self.index_options } else { self.default_options };
                let path = self.allocate_path(files);
                scope.spawn(move || {
                    write_file(options, &path, |file| {
                        writes.iter_range(file_range).try_for_each(|write| match write {
                            (key, Some(value)) => file.put(key, value),
                            (key, None) => file.delete(key),
                        })
                    })
                })
            }));
            threads.into_iter().try_for_each(|handle| {
                handle.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
            })
        })
    }

    /// Writes a file with a range delete for each of `keyspaces`.
    pub fn write_deletions(
        &self,
        keyspaces: &[KeyspaceId],
        files: &mut StagedFiles,
    ) -> Result<(), Error> {
        write_file(self.default_options, &self.allocate_path(files), |file| {
            keyspaces.iter().try_for_each(|keyspace| {
                file.delete_range(keyspace.to_prefix(), keyspace.to_end_key())
            })
        })
    }

    /// The caller must finish the returned file.
    pub fn create_file(&self, files: &mut StagedFiles) -> Result<SstFileWriter<'static>, Error> {
        let file = SstFileWriter::create(self.default_options);
        file.open(self.allocate_path(files)).map(|()| file)
    }

    fn allocate_path(&self, files: &mut StagedFiles) -> PathBuf {
        let path = self.directory.join(format!("{}.sst", files.0.len()));
        files.0.push(path.clone());
        path
    }
}

fn get_keyspace(key: &[u8]) -> KeyspaceId {
    KeyspaceId::from_key(key).unwrap_or(KeyspaceId::METADATA)
}

/// Splits `writes` into one range of indexes for each file.
fn split_into_file_ranges(writes: &Writes) -> impl Iterator<Item = Range<usize>> {
    let get_range_from = |start: usize| {
        (start < writes.len()).then(|| {
            let (key, _) = writes.get((start + MIN_FILE_KEYS).min(writes.len() - 1));
            start..writes.find_index_range(key..&get_keyspace(key).to_end_key()).end
        })
    };
    iter::successors(get_range_from(0), move |file_range| get_range_from(file_range.end))
}

fn write_file(
    options: &Options,
    path: &Path,
    write_entries: impl FnOnce(&mut SstFileWriter<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut file = SstFileWriter::create(options);
    file.open(path)?;
    write_entries(&mut file)?;
    file.finish()?;
    // RocksDB drops the file from the page cache, yet the next batch and lookups will read it.
    #[cfg(target_os = "linux")]
    if let Ok(file) = fs::File::open(path) {
        use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
        let _ = posix_fadvise(file, 0, 0, PosixFadviseAdvice::POSIX_FADV_WILLNEED);
    }
    Ok(())
}
