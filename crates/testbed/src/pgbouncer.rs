//! A temporary pgbouncer that pools connections to a server.

use std::path::Path;

use nix::sys::signal::Signal;
use tokio::net::TcpStream;

use crate::port::Port;
use crate::postgres::Postgres;
use crate::process::{Log, Process, create_command};
use crate::temp_directory::{TempDirectory, as_server_user};
use crate::wait::wait_until_ok;

pub struct Pgbouncer {
    _process: Process,
    port: Port,
    _log: Log,
    _directory: TempDirectory,
}

impl Pgbouncer {
    /// Starts a pool for the server on `target_port`, for [`Postgres::USER`] with
    /// [`Postgres::PASSWORD`]. `settings` are additional lines of `pgbouncer.ini`, such as
    /// `pool_mode = transaction`.
    pub async fn start(target_port: u16, settings: &[&str]) -> Pgbouncer {
        let directory = TempDirectory::new_for_server("pgbouncer");
        let port = Port::reserve();
        let users = format!("\"{}\" \"{}\"\n", Postgres::USER, Postgres::PASSWORD);
        let users = directory.write_server_file("users.txt", users);
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={target_port}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = {}\n{}\n",
            users.display(),
            settings.join("\n"),
        );
        // Debian installs pgbouncer in a directory that is not on a non-root user's PATH.
        let debian_path = "/usr/sbin/pgbouncer";
        let program = if Path::new(debian_path).exists() { debian_path } else { "pgbouncer" };
        let mut pgbouncer = as_server_user(create_command(program));
        pgbouncer.arg(directory.write_server_file("pgbouncer.ini", config));
        let log = Log::new(directory.get_path());
        let process = Process::spawn(pgbouncer, &log, Signal::SIGKILL);
        wait_until_ok("pgbouncer to listen", async || TcpStream::connect(port.get_address()).await)
            .await;
        Pgbouncer { _process: process, port, _log: log, _directory: directory }
    }

    pub fn get_port(&self) -> u16 {
        self.port.get_number()
    }

    pub fn get_url(&self) -> String {
        Postgres::format_url(&[self.get_port()])
    }
}
