//! Temporary directories, the OS user that servers run as, and the cleanup process.
//!
//! All temporary directories of a process are under one root. The cleanup process is a shell that
//! waits for EOF on a pipe from this process, which occurs however this process exits. It then
//! signals the children that still have a pid file in the root, and removes the root.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

const CLEANUP_SCRIPT: &str = r#"
read -r _
for pid_file in "$1"/*.child; do
    read -r signal pid < "$pid_file" && kill -s "$signal" "$pid"
done
sleep 1
rm -rf "$1"
"#;

static ROOT_DIRECTORY: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let root = TempDir::with_prefix("outrigger-testbed-").expect("a temporary directory").keep();
    fs::set_permissions(&root, Permissions::from_mode(0o711))
        .expect("setting the root's permissions");
    let cleanup_process = Command::new("sh")
        .args(["-c", CLEANUP_SCRIPT, "cleanup"])
        .arg(&root)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn();
    (root, cleanup_process.expect("starting the cleanup process"))
});

/// Postgres and pgbouncer refuse to run as root, so root runs them as `nobody`.
static SERVER_USER: LazyLock<Option<User>> = LazyLock::new(|| {
    let find_nobody_user = || User::from_name("nobody").ok().flatten().expect("the user `nobody`");
    Uid::effective().is_root().then(find_nobody_user)
});

/// Returns the path of the pid file that the cleanup process reads for the child `pid`. The file
/// contains `SIGNAL PID`.
pub(crate) fn get_pid_file_path(pid: u32) -> PathBuf {
    ROOT_DIRECTORY.0.join(format!("{pid}.child"))
}

/// Configures `command` to run as `SERVER_USER`, if there is one.
pub(crate) fn as_server_user(mut command: Command) -> Command {
    if let Some(user) = &*SERVER_USER {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).current_dir("/");
    }
    command
}

pub(crate) fn chown_to_server_user(path: &Path) {
    if let Some(user) = &*SERVER_USER {
        chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw())).expect("changing an owner");
    }
}

/// A private directory that is removed when this is dropped.
pub struct TempDirectory(TempDir);

impl TempDirectory {
    pub fn new(label: &str) -> TempDirectory {
        let directory = tempfile::Builder::new()
            .prefix(&format!("{label}-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(&ROOT_DIRECTORY.0);
        TempDirectory(directory.expect("a temporary directory"))
    }

    pub(crate) fn new_for_server(label: &str) -> TempDirectory {
        let temp_directory = TempDirectory::new(label);
        chown_to_server_user(temp_directory.get_path());
        temp_directory
    }

    pub fn get_path(&self) -> &Path {
        self.0.path()
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.get_path().join(name)
    }

    /// Writes a file that only its owner can read, as keys and password files must be.
    pub fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.join(name);
        fs::write(&path, contents).expect("writing a temporary file");
        fs::set_permissions(&path, Permissions::from_mode(0o600))
            .expect("setting the file's permissions");
        path
    }

    pub(crate) fn write_server_file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.write_file(name, contents);
        chown_to_server_user(&path);
        path
    }
}
