//! Configures a Postgres server before its first start.

use std::fs;

use super::config_files::{format_hba_file, format_setting_line};
use super::{Postgres, Version, template};
use crate::temp_directory::TempDirectory;
use crate::tls::CertificateAuthority;

const DEFAULT_SETTINGS: &[(&str, &str)] = &[
    ("listen_addresses", "127.0.0.1"),
    ("wal_level", "logical"),
    ("max_slot_wal_keep_size", "4GB"),
    ("fsync", "off"),
    ("timezone", "UTC"),
    ("shared_buffers", "32MB"),
    // With `mmap`, the segments are files in the data directory, so a killed server leaks none.
    ("dynamic_shared_memory_type", "mmap"),
    ("wal_retrieve_retry_interval", "100ms"),
];

pub struct PostgresBuilder {
    version: Version,
    settings: String,
    hba_lines: Vec<String>,
    files: Vec<(&'static str, Vec<u8>)>,
    has_unique_system_id: bool,
}

impl Postgres {
    /// Starts a server of the default version, with the default settings.
    pub async fn start() -> Postgres {
        Postgres::builder().start().await
    }

    pub fn builder() -> PostgresBuilder {
        PostgresBuilder::new()
    }
}

impl PostgresBuilder {
    fn new() -> Self {
        let empty_builder = PostgresBuilder {
            version: Version::default(),
            settings: String::new(),
            hba_lines: Vec::new(),
            files: Vec::new(),
            has_unique_system_id: false,
        };
        DEFAULT_SETTINGS
            .iter()
            .fold(empty_builder, |builder, (name, value)| builder.with_setting(name, value))
    }

    pub fn with_version(mut self, version: Version) -> Self {
        self.version = version;
        self
    }

    /// Adds a line to postgresql.conf, such as `("fsync", "on")`. The last value for a name
    /// applies.
    pub fn with_setting(mut self, name: &str, value: &str) -> Self {
        self.settings += &format_setting_line(name, value);
        self
    }

    /// Adds a line to pg_hba.conf, before the line that requires SCRAM over TCP.
    pub fn with_hba_line(mut self, line: &str) -> Self {
        self.hba_lines.push(line.to_owned());
        self
    }

    /// Offers TLS with a certificate for `localhost` (so not for `127.0.0.1`), and trusts the
    /// authority's client certificates.
    pub fn with_tls(mut self, authority: &CertificateAuthority) -> Self {
        let server = authority.issue_certificate("localhost");
        let read = |path| fs::read(path).expect("a file of the authority");
        self.files = vec![
            ("server.crt", read(server.certificate)),
            ("server.key", read(server.key)),
            ("root.crt", read(authority.get_root_certificate_path())),
        ];
        self.with_setting("ssl", "on").with_setting("ssl_ca_file", "root.crt")
    }

    /// Runs `initdb` for a new system id. Otherwise all servers of one version are copies of one
    /// template, and share its system id.
    pub fn with_unique_system_id(mut self) -> Self {
        self.has_unique_system_id = true;
        self
    }

    pub async fn start(self) -> Postgres {
        let directory = TempDirectory::new_for_server("postgres");
        if self.has_unique_system_id {
            template::initialize_cluster(self.version, &directory).await;
        } else {
            template::copy_template(self.version, &directory).await;
        }
        directory.write_server_file("data/postgresql.conf", &self.settings);
        directory
            .write_server_file("data/pg_hba.conf", format_hba_file(&self.hba_lines.join("\n")));
        for (name, contents) in &self.files {
            directory.write_server_file(&format!("data/{name}"), contents);
        }
        let mut postgres = Postgres::create_stopped_server(self.version, directory);
        postgres.start_process().await;
        postgres
    }
}
