//! Faults of the disk under a follower's store, and access to the store's files.

use std::fs;
use std::mem::DropGuard;
use std::path::{Path, PathBuf};

use super::Outrigger;
use crate::process::{create_command, run_command};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    FailWrites,
    FailSyncs,
    FailReads,
    /// Only RocksDB's table files are unreadable, as with bad sectors.
    FailTableReads,
    ExceedQuota,
}

impl Outrigger {
    /// Preloads the library that implements [`DiskFault`] into later starts.
    pub async fn enable_disk_faults(&mut self) -> &mut Self {
        let source_path = self.directory.write_file("disk_faults.c", include_str!("disk_faults.c"));
        let library = source_path.with_extension("so");
        let mut compile_command = create_command("cc");
        compile_command.args(["-shared", "-fPIC", "-o"]).args([&library, &source_path]);
        run_command(compile_command).await.expect_success();
        self.set_env("LD_PRELOAD", library)
    }

    /// The fault is active until the returned guard is dropped.
    pub fn inject_disk_fault(&self, fault: DiskFault) -> impl Sized + use<> {
        let name = match fault {
            DiskFault::FailWrites => "fail-writes",
            DiskFault::FailSyncs => "fail-syncs",
            DiskFault::FailReads => "fail-reads",
            DiskFault::FailTableReads => "fail-table-reads",
            DiskFault::ExceedQuota => "exceed-quota",
        };
        DropGuard::new(self.directory.write_file(name, ""), |path| _ = fs::remove_file(path))
    }

    pub fn get_store_directory(&self) -> PathBuf {
        self.get_data_dir().join("store")
    }

    /// The store's files with `name_part` in their names, oldest first.
    pub fn list_store_files(&self, name_part: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.get_store_directory()).expect("the store's directory");
        let matching_entries = entries.flatten().filter(|entry| {
            entry.file_name().to_string_lossy().contains(name_part) && entry.path().is_file()
        });
        let mut paths: Vec<_> = matching_entries.map(|entry| entry.path()).collect();
        paths.sort();
        paths
    }

    /// Leaves the store as a power failure can: RocksDB's log ends before `lost_writes`, but a
    /// newer log with `kept_writes` exists. Each must return once the follower has applied its
    /// writes. The follower runs before this call, and is stopped after it.
    pub async fn create_log_gap(
        &mut self,
        lost_writes: impl AsyncFnOnce(&Outrigger),
        kept_writes: impl AsyncFnOnce(&Outrigger),
    ) {
        let older_log = self.list_store_files(".log").pop().expect("the store has a WAL file");
        let kept_length = fs::metadata(&older_log).map_or(0, |metadata| metadata.len());
        lost_writes(self).await;
        self.kill().await;
        let mut files = read_files(self.list_store_files(""));
        if let Some((_, contents)) = files.iter_mut().find(|(path, _)| *path == older_log) {
            contents.truncate(kept_length as usize);
        }

        // RocksDB starts a new log at each open.
        self.start();
        kept_writes(self).await;
        self.kill().await;
        let mut newer_logs = self.list_store_files(".log");
        newer_logs.retain(|log| files.iter().all(|(path, _)| path != log));
        files.extend(read_files(newer_logs));
        for path in self.list_store_files("") {
            fs::remove_file(path).expect("removing a file of the store");
        }
        for (path, contents) in files {
            fs::write(path, contents).expect("restoring a file of the store");
        }
    }
}

fn read_files(paths: Vec<PathBuf>) -> Vec<(PathBuf, Vec<u8>)> {
    let read = |path: &Path| fs::read(path).expect("reading a file of the store");
    paths.into_iter().map(|path| (path.clone(), read(&path))).collect()
}
