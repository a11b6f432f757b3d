//! Copies of a stopped server's data directory. Restoring one starts no new timeline.

use std::fs;
use std::path::PathBuf;

use super::{Postgres, template};

impl Postgres {
    /// Copies the data directory of a stopped server, replacing any previous snapshot.
    pub async fn take_disk_snapshot(&self) {
        assert!(self.process.is_none(), "Postgres is running");
        let _ = fs::remove_dir_all(self.get_snapshot_directory());
        template::copy_tree(&self.get_data_dir(), &self.get_snapshot_directory()).await;
    }

    /// Replaces the data directory of a stopped server with the snapshot, which is consumed.
    pub fn restore_disk_snapshot(&self) {
        assert!(self.process.is_none(), "Postgres is running");
        fs::remove_dir_all(self.get_data_dir()).expect("removing the data directory");
        fs::rename(self.get_snapshot_directory(), self.get_data_dir())
            .expect("restoring the snapshot");
    }

    /// Removes every replication slot of a stopped server, as `pg_basebackup` omits them.
    pub fn remove_slot_files(&self) {
        for slot in
            fs::read_dir(self.get_data_dir().join("pg_replslot")).expect("pg_replslot is readable")
        {
            fs::remove_dir_all(slot.expect("the directory entry is readable").path())
                .expect("removing a slot");
        }
    }

    fn get_snapshot_directory(&self) -> PathBuf {
        self.directory.join("snapshot")
    }
}
