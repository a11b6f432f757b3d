//! Child processes: commands that run to completion, and servers that must not outlive this
//! process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::temp_directory::get_pid_file_path;
use crate::wait::wait_until;

const MAX_PRINTED_LOG_LINES: usize = 40;

/// Creates a command that inherits no `PG*` or `OUTRIGGER_*` environment variable.
pub(crate) fn create_command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|n| n.starts_with("PG") || n.starts_with("OUTRIGGER_")) {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

/// The exit code and output of a finished command.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal terminated the command.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts that the exit code is 0, and returns the standard output.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.code, Some(0), "a command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Parses the standard output as JSON, regardless of the exit code.
    #[track_caller]
    pub fn parse_json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("not JSON ({error}): {self:?}"))
    }
}

/// Runs `command` until it exits. Dropping the future kills the process.
pub async fn run_command(command: Command) -> Output {
    let program = command.get_program().to_owned();
    let output = tokio::process::Command::from(command).kill_on_drop(true).output().await;
    let output = output.unwrap_or_else(|error| panic!("cannot run {program:?}: {error}"));
    Output {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

/// Returns the peak resident set size of the running process `pid`.
pub fn read_peak_resident_bytes(pid: u32) -> f64 {
    read_process_status(pid, "VmHWM")
}

/// Reads the numeric `field` from Linux's /proc/PID/status. Sizes are converted to bytes.
pub fn read_process_status(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).expect("a running server");
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let value = value.expect(field);
    let (number, unit) = value.strip_suffix("kB").map_or((value, 1.0), |it| (it, 1024.0));
    number.trim().parse::<f64>().expect("the value is a number") * unit
}

/// A server process. It is sent `shutdown_signal` on drop, or when this process dies.
pub(crate) struct Process {
    child: Mutex<Child>,
    pid: u32,
    shutdown_signal: Signal,
}

impl Process {
    pub fn spawn(mut command: Command, log: &Log, shutdown_signal: Signal) -> Process {
        let child = command.stdout(log.open_file()).stderr(log.open_file()).spawn();
        let child = child.unwrap_or_else(|error| {
            panic!("cannot start {:?} ({error}): run scripts/setup", command.get_program())
        });
        let pid = child.id();
        let pid_file_contents =
            format!("{} {pid}\n", shutdown_signal.as_str().trim_start_matches("SIG"));
        fs::write(get_pid_file_path(pid), pid_file_contents).expect("writing the pid file");
        Process { child: Mutex::new(child), pid, shutdown_signal }
    }

    pub fn get_pid(&self) -> u32 {
        self.pid
    }

    pub fn get_exit_status(&self) -> Option<ExitStatus> {
        let status = self
            .child
            .lock()
            .expect("the mutex is not poisoned")
            .try_wait()
            .expect("the child's exit status");
        if status.is_some() {
            // The pid can now be reused, so the cleanup process must not signal it.
            let _ = fs::remove_file(get_pid_file_path(self.pid));
        }
        status
    }

    pub fn send_signal(&self, signal: Signal) {
        if self.get_exit_status().is_none() {
            kill(Pid::from_raw(self.pid.cast_signed()), signal).expect("signalling a child");
        }
    }

    pub async fn wait_for_exit(&self) -> ExitStatus {
        wait_until("a process to exit", async || self.get_exit_status().is_some()).await;
        self.get_exit_status().expect("the process has exited")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.send_signal(self.shutdown_signal);
        let _ = self.child.get_mut().map(Child::wait);
        let _ = fs::remove_file(get_pid_file_path(self.pid));
    }
}

/// A server's output over all its starts. Its last lines are printed if it is dropped in a panic.
pub(crate) struct Log(PathBuf);

impl Log {
    pub fn new(directory: &Path) -> Log {
        Log(directory.join("log"))
    }

    fn open_file(&self) -> File {
        File::options().create(true).append(true).open(&self.0).expect("opening a log")
    }

    pub fn read(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.0).unwrap_or_default()).into_owned()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.read();
            let skipped_line_count = log.lines().count().saturating_sub(MAX_PRINTED_LOG_LINES);
            eprintln!("---- {} ----", self.0.display());
            log.lines().skip(skipped_line_count).for_each(|line| eprintln!("{line:.400}"));
        }
    }
}
