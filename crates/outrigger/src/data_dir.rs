//! The data directory. It may be a mount point or contain other files. Outrigger manages only these
//! entries:
//!
//! | Entry            | Contents                                                             |
//! |------------------|----------------------------------------------------------------------|
//! | `store/`         | The rows and indexes                                                 |
//! | `store.removed/` | The store, while `teardown` deletes it                               |
//! | `follower.json`  | The name and source of the last run, without a password              |
//! | `instance`       | A random id that distinguishes followers with the same name          |
//! | `password`       | The generated password, if `password` is not set                     |
//! | `control.sock`   | The control socket of the running follower                           |
//! | `lock`           | The pid of the process that has locked it and may modify the entries |

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use outrigger_apply::instance::Instance;
use outrigger_index::ids::InstanceId;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_source::Source;
use outrigger_store::CommittedState;
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};

use crate::exit::new_usage_error;
use crate::settings::{FollowerName, Password, Settings};

const STORE_DIRECTORY: &str = "store";
const REMOVED_STORE_DIRECTORY: &str = "store.removed";
const FOLLOWER_RECORD_FILE: &str = "follower.json";
const INSTANCE_FILE: &str = "instance";
const PASSWORD_FILE: &str = "password";
const SOCKET_FILE: &str = "control.sock";
const LOCK_FILE: &str = "lock";

#[derive(Clone)]
pub struct DataDir(PathBuf);

/// Lets `status` and `teardown` find the slot from the data directory alone.
#[derive(Serialize, Deserialize)]
struct FollowerRecord {
    name: FollowerName,
    source: String,
    /// A reference to the source by its libpq service name. The service file may hold the password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    service_source: Option<String>,
}

/// The exclusive lock on a data directory. The kernel releases it however the process exits.
pub struct DataDirLock(#[expect(dead_code, reason = "closing the file releases the lock")] File);

impl DataDir {
    pub fn new(settings: &Settings) -> DataDir {
        DataDir(settings.data_dir.clone())
    }

    pub fn get_path(&self) -> &Path {
        &self.0
    }

    pub fn get_store_path(&self) -> PathBuf {
        self.0.join(STORE_DIRECTORY)
    }

    pub fn get_password_path(&self) -> PathBuf {
        self.0.join(PASSWORD_FILE)
    }

    /// Returns whether a follower has run in this directory.
    pub fn is_initialized(&self) -> bool {
        [FOLLOWER_RECORD_FILE, REMOVED_STORE_DIRECTORY]
            .iter()
            .any(|name| self.0.join(name).exists())
            || self.get_store_path().join("CURRENT").exists()
    }

    /// Creates the directory if it is missing, and locks it for this process.
    pub fn acquire_lock(&self) -> anyhow::Result<DataDirLock> {
        let path = self.0.join(LOCK_FILE);
        let mut file = fs::create_dir_all(&self.0)
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .with_context(|| format!("cannot write to the data directory {}", self.0.display()))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(Diagnostic::new(
                format!("{} is in use by {}", self.0.display(), self.describe_lock_holder()),
                "stop that process first, or name another directory with --data-dir",
            )),
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
        }
        // Ignore errors: the pid is only for messages, and `teardown` must work on a full disk.
        let _ = file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id()));
        Ok(DataDirLock(file))
    }

    /// Describes the process that last acquired the lock, for error messages.
    pub fn describe_lock_holder(&self) -> String {
        let text = fs::read_to_string(self.0.join(LOCK_FILE)).unwrap_or_default();
        match text.trim().parse::<u32>() {
            Ok(pid) => format!("outrigger process {pid}"),
            Err(_) => "another outrigger process".to_owned(),
        }
    }

    /// Calls `open` with a path of the control socket that fits a socket address.
    pub fn with_socket<T>(&self, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        // A socket address holds about 100 bytes, so a longer path is resolved through a file
        // descriptor of the directory.
        let path = self.0.join(SOCKET_FILE);
        if path.as_os_str().len() < 100 {
            return open(&path);
        }
        let directory = File::open(&self.0)?;
        open(Path::new(&format!("/proc/self/fd/{}/{SOCKET_FILE}", directory.as_raw_fd())))
    }

    /// Returns the `password` setting if it is set, or else the contents of the password file,
    /// which is generated on first use.
    pub fn get_or_create_password(
        &self,
        _: &DataDirLock,
        settings: &Settings,
    ) -> anyhow::Result<Password> {
        if let Some(password) = &settings.password {
            return Ok(password.clone());
        }
        let saved_text = self.read_file(PASSWORD_FILE)?.unwrap_or_default();
        let mut password = saved_text.trim().to_owned();
        if password.is_empty() {
            password = Alphanumeric.sample_string(&mut rand::rng(), 32);
            self.write_file_atomically(PASSWORD_FILE, &password)?;
        }
        Ok(Password(password))
    }

    /// Returns this directory's instance id and location. The id is newly generated if none is
    /// saved.
    pub fn read_instance(&self) -> anyhow::Result<Instance> {
        let saved_id =
            self.is_initialized().then(|| self.read_file(INSTANCE_FILE)).transpose()?.flatten();
        let id = saved_id.unwrap_or_else(|| Alphanumeric.sample_string(&mut rand::rng(), 22));
        let (host, path) = (nix::unistd::gethostname()?, std::path::absolute(&self.0)?);
        let location = format!("{}:{}", host.display(), path.components().as_path().display());
        Ok(Instance { id: InstanceId(id.trim().to_owned()), location })
    }

    pub fn save_instance(&self, _: &DataDirLock, instance: &Instance) -> anyhow::Result<()> {
        if self.read_file(INSTANCE_FILE)?.is_none_or(|saved_id| saved_id.trim() != instance.id.0) {
            self.write_file_atomically(INSTANCE_FILE, &instance.id.0)?;
        }
        Ok(())
    }

    /// Reads the store's committed state, without locking or modifying the store.
    pub fn inspect_store(&self) -> anyhow::Result<Option<CommittedState>> {
        Ok(outrigger_store::inspect_store(&self.get_store_path())?)
    }

    /// Returns the recorded follower name, or the `name` setting if there is no record or it
    /// differs before the first checkpoint. After that, a different name is an error: it would
    /// orphan this follower's slot, or drop the slot of another.
    pub fn resolve_follower_name(&self, settings: &Settings) -> anyhow::Result<FollowerName> {
        let Some(FollowerRecord { name, .. }) = self.read_follower_record()? else {
            return Ok(settings.name.clone());
        };
        if name == settings.name || !settings.is_set("name") {
            return Ok(name);
        }
        if self.inspect_store()?.is_none_or(|stored_state| stored_state.checkpoint.is_none()) {
            return Ok(settings.name.clone());
        }
        Err(new_usage_error(Diagnostic::new(
            format!("{} belongs to the follower named {}", self.0.display(), name.0),
            format!("use --name {}, or give {} its own --data-dir", name.0, settings.name.0),
        )))
    }

    /// Returns the `source` setting if it is set, or else the source in the follower record.
    pub fn resolve_source(&self, settings: &Settings) -> anyhow::Result<Source> {
        match self.read_follower_record()? {
            Some(record) if !settings.is_set("source") => {
                // Fall back to the recorded connection parameters if the service no longer exists.
                let service_source = record.service_source.map(|text| Source::new(Some(&text)));
                Ok(service_source
                    .and_then(Result::ok)
                    .map_or_else(|| Source::new(Some(&record.source)), Ok)?)
            }
            _ => settings.parse_source(),
        }
    }

    pub fn save_follower_record(
        &self,
        _: &DataDirLock,
        name: &FollowerName,
        source: &Source,
    ) -> anyhow::Result<()> {
        let record = FollowerRecord {
            name: name.clone(),
            source: source.format_without_secrets()?,
            service_source: source.format_service_reference()?,
        };
        let text = serde_json::to_string_pretty(&record)?;
        if self.read_file(FOLLOWER_RECORD_FILE)?.is_none_or(|saved_text| saved_text.trim() != text)
        {
            self.write_file_atomically(FOLLOWER_RECORD_FILE, &text)?;
        }
        Ok(())
    }

    /// Removes Outrigger's entries, and then the directory unless it contains other files or is a
    /// mount point.
    pub fn remove_contents(&self, lock: DataDirLock) -> anyhow::Result<()> {
        let format_context = |name: &str| format!("cannot remove {}", self.0.join(name).display());
        // The rename is atomic, so a kill leaves either the complete store or none. If it fails, as
        // for a mount point, the store is deleted in place.
        self.finish_removal(&lock)?;
        if fs::rename(self.get_store_path(), self.0.join(REMOVED_STORE_DIRECTORY)).is_ok() {
            File::open(&self.0)
                .and_then(|it| it.sync_all())
                .with_context(|| format_context(STORE_DIRECTORY))?;
        }
        self.finish_removal(&lock)?;
        ignore_not_found(fs::remove_dir_all(self.get_store_path()))
            .with_context(|| format_context(STORE_DIRECTORY))?;
        for name in [INSTANCE_FILE, PASSWORD_FILE, SOCKET_FILE, FOLLOWER_RECORD_FILE, LOCK_FILE] {
            ignore_not_found(fs::remove_file(self.0.join(name)))
                .with_context(|| format_context(name))?;
        }
        _ = fs::remove_dir(&self.0);
        Ok(())
    }

    /// Deletes what an interrupted [`DataDir::remove_contents`] left of the store.
    pub fn finish_removal(&self, _: &DataDirLock) -> anyhow::Result<()> {
        let path = self.0.join(REMOVED_STORE_DIRECTORY);
        let result = ignore_not_found(fs::remove_dir_all(&path));
        result.map(drop).with_context(|| format!("cannot remove {}", path.display()))
    }

    fn read_follower_record(&self) -> anyhow::Result<Option<FollowerRecord>> {
        let record = self
            .read_file(FOLLOWER_RECORD_FILE)?
            .map(|text| serde_json::from_str(&text))
            .transpose();
        record.map_err(|error| {
            let reason =
                format!("{} is damaged: {error}", self.0.join(FOLLOWER_RECORD_FILE).display());
            Diagnostic::new(
                reason,
                "delete it, and pass --source, and --name if it is not the default",
            )
            .into()
        })
    }

    fn read_file(&self, name: &str) -> anyhow::Result<Option<String>> {
        let path = self.0.join(name);
        ignore_not_found(fs::read_to_string(&path))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    /// Replaces the contents of the file `name` with `line`. A crash leaves either the old or the
    /// new contents.
    fn write_file_atomically(&self, name: &str, line: &str) -> anyhow::Result<()> {
        let write = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            writeln!(file, "{line}")?;
            file.as_file().sync_all()?;
            file.persist(self.0.join(name))?;
            File::open(&self.0)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", self.0.join(name).display()))
    }
}

/// Converts a `NotFound` error to `None`.
pub fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
