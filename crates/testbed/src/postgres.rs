//! A temporary Postgres server.
//!
//! It has the database `app`, in UTF-8 with the ICU collation en-US, owned by the role `app`,
//! which has REPLICATION and is no superuser. Tests create tables as that role, and Outrigger
//! connects as it, over TCP with SCRAM. The testbed's own connections use the Unix socket, so
//! rules for TCP do not lock them out.

mod builder;
mod config_files;
mod disk_snapshot;
mod standby;
mod template;
mod version;

use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::Signal;
use tokio_postgres::{Config, Error};

pub use self::builder::PostgresBuilder;
pub use self::standby::SlotSync;
pub use self::version::{Version, get_tools_directory};
use crate::client::{Client, Rows, describe_error, parse_lsn};
use crate::port::Port;
use crate::process::{Log, Process};
use crate::temp_directory::{TempDirectory, as_server_user};
use crate::wait::{wait_until, wait_until_ok};

pub struct Postgres {
    // The fields are declared in the required drop order.
    process: Option<Process>,
    log: Log,
    directory: TempDirectory,
    port: Port,
    version: Version,
}

impl Postgres {
    pub const USER: &str = "app";
    pub const PASSWORD: &str = "app-secret";
    pub const DATABASE: &str = "app";

    fn create_stopped_server(version: Version, directory: TempDirectory) -> Postgres {
        let log = Log::new(directory.get_path());
        Postgres { process: None, log, directory, port: Port::reserve(), version }
    }

    pub fn get_version(&self) -> Version {
        self.version
    }

    pub fn get_port(&self) -> u16 {
        self.port.get_number()
    }

    /// Returns the postmaster's pid.
    pub fn get_pid(&self) -> u32 {
        self.get_process().get_pid()
    }

    pub fn get_socket_dir(&self) -> &Path {
        self.directory.get_path()
    }

    pub fn get_data_dir(&self) -> PathBuf {
        self.directory.join("data")
    }

    pub fn read_log(&self) -> String {
        self.log.read()
    }

    /// Returns the URL for `--source`. It has no query string, so one can be appended.
    pub fn get_url(&self) -> String {
        Postgres::format_url(&[self.get_port()])
    }

    /// Formats a source URL with one host for each of `ports`, such as a proxy's port or those of a
    /// primary and its standby.
    pub fn format_url(ports: &[u16]) -> String {
        let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let (user, password, database) = (Postgres::USER, Postgres::PASSWORD, Postgres::DATABASE);
        format!("postgres://{user}:{password}@{}/{database}", hosts.join(","))
    }

    /// Builds a command for a client `program` such as `psql` or `pgbench`, which connects to this
    /// server as `app` over TCP.
    pub fn build_command(&self, program: &str) -> Command {
        let mut command = self.version.build_command(program);
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", Postgres::USER).env("PGPASSWORD", Postgres::PASSWORD);
        command.env("PGDATABASE", Postgres::DATABASE);
        command
    }

    pub async fn try_connect(&self, user: &str, database: &str) -> Result<Client, Error> {
        let mut config = Config::new();
        config.host_path(self.get_socket_dir()).port(self.get_port());
        Client::connect(config.user(user).password(Postgres::PASSWORD).dbname(database)).await
    }

    pub async fn connect(&self, user: &str, database: &str) -> Client {
        let client = self.try_connect(user, database).await;
        client.unwrap_or_else(|error| panic!("connecting to Postgres: {}", describe_error(&error)))
    }

    /// Connects as the application role.
    pub async fn connect_client(&self) -> Client {
        self.connect(Postgres::USER, Postgres::DATABASE).await
    }

    /// Connects to the application's database as the superuser.
    pub async fn connect_admin(&self) -> Client {
        self.connect("postgres", Postgres::DATABASE).await
    }

    /// Runs `sql` as the application role, in one transaction on a new connection.
    pub async fn run(&self, sql: &str) {
        self.connect_client().await.run(sql).await;
    }

    /// Runs `sql` as the superuser, so that no policy or setting of the application role applies.
    pub async fn query_rows(&self, sql: &str) -> Rows {
        self.connect_admin().await.query_rows(sql).await
    }

    /// Returns the single value of `sql`, which runs as the superuser.
    pub async fn query_value(&self, sql: &str) -> String {
        self.connect_admin().await.query_value(sql).await
    }

    /// Waits until a query returns the single value true.
    pub async fn wait_until_true(&self, sql: &str) {
        let admin = self.connect_admin().await;
        wait_until(sql, async || admin.query_rows(sql).await == [[Some("t".to_owned())]]).await;
    }

    /// The end of the flushed WAL.
    pub async fn get_flush_lsn(&self) -> u64 {
        parse_lsn(&self.query_value("SELECT pg_current_wal_flush_lsn()").await)
    }

    /// Changes a setting and reloads the configuration. Some settings also need a `restart`.
    pub async fn set_option(&self, name: &str, value: &str) {
        self.append_settings(&[(name, value)]);
        self.reload_config().await;
    }

    /// Replaces the lines given to [`PostgresBuilder::with_hba_line`].
    pub async fn set_hba(&self, lines: &[&str]) {
        self.directory.write_server_file(
            "data/pg_hba.conf",
            config_files::format_hba_file(&lines.join("\n")),
        );
        self.reload_config().await;
    }

    fn append_settings(&self, settings: &[(&str, &str)]) {
        let name = "data/postgresql.conf";
        let mut file = std::fs::read_to_string(self.directory.join(name))
            .expect("the configuration file is readable");
        file.extend(
            settings.iter().map(|(name, value)| config_files::format_setting_line(name, value)),
        );
        self.directory.write_server_file(name, file);
    }

    /// Reloads the configuration files, and returns once new connections use them.
    async fn reload_config(&self) {
        let get_load_time = async || self.query_value("SELECT pg_conf_load_time()").await;
        let previous_load_time = get_load_time().await;
        self.get_process().send_signal(Signal::SIGHUP);
        wait_until("Postgres to reload", async || get_load_time().await != previous_load_time)
            .await;
    }

    /// Performs a fast shutdown, like `pg_ctl stop -m fast`.
    pub async fn stop(&mut self) {
        self.stop_with_signal(Signal::SIGINT).await;
    }

    /// Performs an immediate shutdown, with no checkpoint. The next start recovers from the WAL.
    pub async fn crash(&mut self) {
        self.stop_with_signal(Signal::SIGQUIT).await;
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start_process().await;
    }

    /// Sets the WAL segment size with `pg_resetwal`. The server must have been stopped cleanly, and
    /// must have no slot.
    pub async fn reset_wal_segment_size(&self, megabytes: u32) {
        let mut reset = as_server_user(self.version.build_command("pg_resetwal"));
        reset.arg(format!("--wal-segsize={megabytes}")).arg(self.get_data_dir());
        crate::process::run_command(reset).await.expect_success();
    }

    /// Starts a stopped server, on the same port.
    pub async fn start_process(&mut self) {
        assert!(self.process.is_none(), "Postgres is already running");
        let mut postgres = as_server_user(self.version.build_command("postgres"));
        postgres.arg("-D").arg(self.get_data_dir()).arg("-k").arg(self.get_socket_dir());
        postgres.args(["-p", &self.port.to_string()]);
        self.process = Some(Process::spawn(postgres, &self.log, Signal::SIGQUIT));
        wait_until_ok("Postgres to start", async || {
            assert_eq!(self.get_process().get_exit_status(), None, "Postgres did not start");
            self.try_connect("postgres", "postgres").await.map_err(|error| describe_error(&error))
        })
        .await;
    }

    async fn stop_with_signal(&mut self, signal: Signal) {
        self.get_process().send_signal(signal);
        self.get_process().wait_for_exit().await;
        self.process = None;
    }

    fn get_process(&self) -> &Process {
        self.process.as_ref().expect("Postgres is stopped")
    }
}
