//! The errors of the store, and the recovery that each needs.

use std::io;
use std::path::PathBuf;

use outrigger_apply::storage::StorageError;
use outrigger_pg::{ClientError, SqlState};
use rocksdb::ErrorKind;

use crate::failure::{Failure, FailureKind};

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the store failed: {0}")]
    Engine(#[from] rocksdb::Error),
    #[error("cannot use {}: {error}", path.display())]
    Directory { path: PathBuf, error: io::Error },
    #[error(
        "the store has format version {actual}, and this release reads up to {supported}; \
         run a newer release, or use another data directory"
    )]
    NewerFormat { actual: u32, supported: u32 },
    #[error("the store is corrupt: {0}")]
    Corrupt(String),
    /// An earlier error, from which the store has not recovered.
    #[error("{0}")]
    Failed(Failure),
    #[error("the store's {record} cannot be read ({cause})")]
    Unreadable { record: &'static str, cause: String },
    #[error("the store's {record} cannot be encoded: {cause}")]
    Unwritable { record: &'static str, cause: bincode::error::EncodeError },
}

impl From<StoreError> for StorageError {
    fn from(error: StoreError) -> Self {
        StorageError::Failed(Box::new(error))
    }
}

impl From<StoreError> for ClientError {
    fn from(error: StoreError) -> Self {
        ClientError::new(SqlState::INTERNAL_ERROR, error.to_string())
    }
}

// RocksDB reports `errno` only as text.
const DISK_FULL_MESSAGES: [&str; 2] = ["No space left on device", "Disk quota exceeded"];
const MISSING_FILE_MESSAGE: &str = "No such file or directory";
const IO_ERROR_MESSAGE: &str = "Input/output error";
/// Errors that neither reopening nor rebuilding the store corrects.
const CONFIGURATION_MESSAGES: [&str; 4] =
    ["Permission denied", "Not a directory", "While lock file", "lock hold by current process"];
/// RocksDB reports the files of a newer RocksDB as corrupt.
const NEWER_FILE_MESSAGES: [&str; 3] =
    ["unsupported format_version", "unknown tag", "custom field not supported"];

impl StoreError {
    /// `None` if recovery cannot help, as with a newer format or a lack of permissions.
    pub fn to_failure(&self) -> Option<Failure> {
        let message = self.to_string();
        let contains_any = |texts: &[&str]| texts.iter().any(|text| message.contains(text));
        let kind = match self {
            StoreError::Failed(failure) => failure.kind,
            StoreError::Unreadable { .. } | StoreError::Corrupt(_) => FailureKind::Corruption,
            StoreError::Engine(_) | StoreError::Directory { .. }
                if contains_any(&DISK_FULL_MESSAGES) =>
            {
                FailureKind::DiskFull
            }
            _ if contains_any(&CONFIGURATION_MESSAGES) || contains_any(&NEWER_FILE_MESSAGES) => {
                return None;
            }
            StoreError::Engine(error) => match error.kind() {
                // Staged files are not part of the store yet.
                _ if contains_any(&[IO_ERROR_MESSAGE]) || contains_staged_file_path(&message) => {
                    FailureKind::Io
                }
                ErrorKind::Corruption => FailureKind::Corruption,
                ErrorKind::IOError
                    if contains_any(&[MISSING_FILE_MESSAGE])
                        && contains_any(&[".sst", "MANIFEST-"]) =>
                {
                    FailureKind::Corruption
                }
                ErrorKind::IOError => FailureKind::Io,
                _ => return None,
            },
            StoreError::Directory { .. } => FailureKind::Io,
            _ => return None,
        };
        Some(Failure { kind, message })
    }
}

/// Whether `message` names a file directly in a `staging` directory. Matching the name anywhere in
/// the path would be wrong, since a parent of the data directory may be named `staging` too.
fn contains_staged_file_path(message: &str) -> bool {
    let mut paths = message.split_whitespace().filter_map(|path| path.rsplit_once('/'));
    paths.any(|(directory, _)| directory.ends_with("/staging"))
}

#[cfg(test)]
mod tests {
    use super::contains_staged_file_path;

    #[test]
    fn only_files_directly_in_the_staging_directory_are_staged() {
        assert!(contains_staged_file_path(
            "block checksum mismatch in /srv/data/store/staging/3.sst offset 0"
        ));
        assert!(!contains_staged_file_path(
            "block checksum mismatch in /srv/staging/store/000009.sst offset 0"
        ));
    }
}
