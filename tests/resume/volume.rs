//! A small file system for a follower's store.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::process::Stdio;

use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use crate::support::*;

/// A tmpfs in a namespace of its own, so it needs no root. It persists across restarts of the follower.
pub struct Volume {
    /// Keeps the namespace alive until its standard input is closed.
    _namespace_process: Child,
    namespace_pid: String,
    padding_file: PathBuf,
}

impl Volume {
    pub async fn mount(outrigger: &mut Outrigger, megabytes: u32) -> Volume {
        let store_directory = outrigger.get_store_directory();
        fs::create_dir_all(&store_directory).unwrap();
        let script =
            format!(r#"mount -t tmpfs -o size={megabytes}m tmpfs "$0" && echo && read -r _"#);
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]).arg(&store_directory);
        let mut namespace_process =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mount_result = namespace_process.stdout.take().unwrap().read_u8().await;
        mount_result.expect("this test needs user namespaces");
        let namespace_pid = namespace_process.id().unwrap().to_string();
        let padding_file =
            format!("/proc/{namespace_pid}/root{}/padding", store_directory.display()).into();
        Volume { _namespace_process: namespace_process, namespace_pid, padding_file }
    }

    pub fn start_follower(&self, outrigger: &mut Outrigger) {
        let nsenter_arguments =
            ["nsenter", "--preserve-credentials", "--user", "--mount", "--wd=."];
        outrigger.start_with_wrapper(
            &[&nsenter_arguments[..], &["--target", &self.namespace_pid]].concat(),
        );
    }

    /// Grows a padding file until only `free_bytes` are free.
    pub fn fill_free_space(&self, free_bytes: u64) {
        let mut file = File::options().create(true).append(true).open(&self.padding_file).unwrap();
        let stats = nix::sys::statvfs::fstatvfs(&file).unwrap();
        let byte_count =
            (stats.blocks_available() * stats.fragment_size()).saturating_sub(free_bytes);
        // The follower may have written meanwhile.
        if let Err(error) = io::copy(&mut Read::take(io::repeat(0), byte_count), &mut file) {
            assert_eq!(error.kind(), ErrorKind::StorageFull);
        }
    }

    pub fn remove_padding_file(&self) {
        fs::remove_file(&self.padding_file).unwrap();
    }

    /// The size of the store's files with `name_part` in their names.
    pub fn get_file_bytes(&self, name_part: &str) -> u64 {
        let entries = fs::read_dir(self.padding_file.parent().unwrap()).unwrap().flatten();
        let matching_entries =
            entries.filter(|entry| entry.file_name().to_string_lossy().contains(name_part));
        matching_entries
            .filter_map(|entry| entry.metadata().ok())
            .map(|metadata| metadata.len())
            .sum()
    }
}
