//! Controls an `outrigger run` process through its command line, environment and signals.

mod disk_faults;
mod lookups;
mod status;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;

pub use self::disk_faults::DiskFault;
pub use self::status::Status;
use crate::port::Port;
use crate::process::{Log, Output, Process, create_command, run_command};
use crate::temp_directory::TempDirectory;
use crate::wait::{wait_until, wait_until_ok};

/// A follower's files, ports and settings, which persist across restarts of its process.
pub struct Outrigger {
    // The fields are declared in the required drop order.
    process: Option<Process>,
    log: Log,
    directory: TempDirectory,
    listen_port: Port,
    http_port: Port,
    binary: PathBuf,
    environment: BTreeMap<String, OsString>,
    arguments: Vec<String>,
}

impl Outrigger {
    pub const PASSWORD: &str = "lookup-secret";

    /// Configures a follower of the URL `source`, with `indexes` as the contents of its indexes
    /// file. Does not start it.
    pub fn new(binary: impl AsRef<Path>, source: &str, indexes: &str) -> Outrigger {
        let directory = TempDirectory::new("outrigger");
        let mut outrigger = Outrigger {
            process: None,
            log: Log::new(directory.get_path()),
            directory,
            listen_port: Port::reserve(),
            http_port: Port::reserve(),
            binary: std::path::absolute(binary).expect("the path of the binary"),
            environment: BTreeMap::new(),
            arguments: Vec::new(),
        };
        outrigger.write_indexes(indexes);
        let (indexes, data_dir) = (outrigger.get_indexes_path(), outrigger.get_data_dir());
        let (listen_address, http_address) =
            (outrigger.listen_port.get_address(), outrigger.http_port.get_address());
        outrigger
            .set_option("source", source)
            .set_option("indexes", indexes)
            .set_option("data_dir", data_dir);
        outrigger
            .set_option("listen", listen_address.to_string())
            .set_option("http", http_address.to_string());
        outrigger.set_option("password", Outrigger::PASSWORD);
        outrigger
    }

    /// Sets a setting such as `("memory", "64MB")` through its environment variable, for later
    /// starts and every subcommand.
    pub fn set_option(&mut self, setting: &str, value: impl Into<OsString>) -> &mut Self {
        self.set_env(&to_env_name(setting), value)
    }

    /// Removes the environment variable of `setting`, so that the settings file or default applies.
    pub fn unset_option(&mut self, setting: &str) -> &mut Self {
        self.environment.remove(&to_env_name(setting));
        self
    }

    /// Sets an arbitrary environment variable, such as `PGPASSFILE`.
    pub fn set_env(&mut self, name: &str, value: impl Into<OsString>) -> &mut Self {
        self.environment.insert(name.to_owned(), value.into());
        self
    }

    /// Appends `arguments` to the command line of `run`.
    pub fn add_args(&mut self, arguments: &[&str]) -> &mut Self {
        self.arguments.extend(arguments.iter().map(|&argument| argument.to_owned()));
        self
    }

    /// Replaces the indexes file. The change takes effect at the next `reload` or start.
    pub fn write_indexes(&self, indexes: impl AsRef<[u8]>) {
        self.directory.write_file("indexes.sql", indexes);
    }

    pub fn get_indexes_path(&self) -> PathBuf {
        self.directory.join("indexes.sql")
    }

    pub fn get_data_dir(&self) -> PathBuf {
        self.directory.join("data")
    }

    /// Returns the working and home directory of every command, where `outrigger.toml` is read.
    pub fn get_directory(&self) -> &TempDirectory {
        &self.directory
    }

    /// The port for lookups over the Postgres protocol.
    pub fn get_port(&self) -> u16 {
        self.listen_port.get_number()
    }

    pub fn get_http_port(&self) -> u16 {
        self.http_port.get_number()
    }

    pub fn get_pid(&self) -> u32 {
        self.get_process().get_pid()
    }

    /// Returns the output of `run`, accumulated over all starts.
    pub fn read_log(&self) -> String {
        self.log.read()
    }

    /// Builds a command for the binary, with this follower's settings and `arguments`.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        self.build_wrapped_command(&[], arguments)
    }

    fn build_wrapped_command(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let mut command_line = wrapper.iter().map(Path::new).chain([self.binary.as_path()]);
        let mut command = create_command(command_line.next().expect("`command_line` is not empty"));
        command.args(command_line);
        command.current_dir(self.directory.get_path()).env("HOME", self.directory.get_path());
        command.envs(&self.environment).args(arguments);
        command
    }

    /// Runs a subcommand such as `["verify", "--repair"]` until it exits.
    pub async fn run_cli(&self, arguments: &[&str]) -> Output {
        run_command(self.build_command(arguments)).await
    }

    /// Starts `run` without waiting for it to be ready.
    pub fn start(&mut self) {
        self.start_with_wrapper(&[]);
    }

    /// Starts `run` under `wrapper`, a command such as `unshare` that executes its last arguments.
    pub fn start_with_wrapper(&mut self, wrapper: &[&str]) {
        assert!(!self.is_running(), "outrigger is already running");
        let mut run_command = self.build_wrapped_command(wrapper, &["run"]);
        run_command.args(&self.arguments);
        self.process = Some(Process::spawn(run_command, &self.log, Signal::SIGKILL));
    }

    /// Starts `run`, and waits until it follows with every index ready.
    pub async fn start_and_wait_until_ready(&mut self) -> Status {
        self.start();
        self.wait_until_ready().await
    }

    /// Starts `run`, which must exit by itself. Returns its exit code and the output of this run.
    pub async fn run_to_exit(&mut self) -> (Option<i32>, String) {
        let initial_log_length = self.read_log().len();
        self.start();
        (self.wait_for_exit().await, self.read_log().split_off(initial_log_length))
    }

    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.get_exit_status().is_none())
    }

    pub fn send_signal(&self, signal: Signal) {
        self.assert_running();
        self.get_process().send_signal(signal);
    }

    /// Suspends the process with SIGSTOP until [`Outrigger::resume`].
    pub fn pause(&self) {
        self.send_signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.send_signal(Signal::SIGCONT);
    }

    /// Sends SIGKILL, and waits for the process to exit.
    pub async fn kill(&mut self) {
        self.send_signal(Signal::SIGKILL);
        self.wait_for_exit().await;
    }

    /// Sends SIGTERM, and asserts that the process exits with code 0.
    pub async fn terminate(&mut self) {
        self.send_signal(Signal::SIGTERM);
        assert_eq!(self.wait_for_exit().await, Some(0), "the exit code after SIGTERM");
    }

    /// Terminates the process, starts it again and waits until it is ready.
    pub async fn restart(&mut self) -> Status {
        self.terminate().await;
        self.start_and_wait_until_ready().await
    }

    /// Replaces the indexes file and runs `outrigger reload`.
    pub async fn reload_indexes(&self, indexes: &str) -> Output {
        self.write_indexes(indexes);
        self.run_cli(&["reload"]).await
    }

    /// Waits for the process to exit. Returns its exit code, or `None` if a signal terminated it.
    pub async fn wait_for_exit(&mut self) -> Option<i32> {
        let status = self.get_process().wait_for_exit().await;
        self.process = None;
        status.code()
    }

    pub async fn get_status(&self) -> Status {
        Status(self.run_cli(&["status", "--json"]).await.parse_json())
    }

    /// Polls `status --json` until it satisfies `condition`. Panics if the process exits.
    pub async fn wait_for_status(
        &self,
        description: &str,
        condition: impl Fn(&Status) -> bool,
    ) -> Status {
        wait_until_ok(description, async || {
            self.assert_running();
            let output = self.run_cli(&["status", "--json"]).await;
            let json = serde_json::from_str(&output.stdout).map_err(|_| format!("{output:?}"))?;
            let status = Status(json);
            if condition(&status) { Ok(status) } else { Err(status.to_string()) }
        })
        .await
    }

    pub async fn wait_until_ready(&self) -> Status {
        self.wait_for_status("outrigger to follow with every index ready", Status::is_ready).await
    }

    pub async fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), async || self.read_log().contains(text)).await;
    }

    fn get_process(&self) -> &Process {
        self.process.as_ref().expect("outrigger is not started")
    }

    fn assert_running(&self) {
        assert_eq!(self.get_process().get_exit_status(), None, "outrigger has exited");
    }
}

fn to_env_name(setting: &str) -> String {
    format!("OUTRIGGER_{}", setting.to_uppercase())
}
