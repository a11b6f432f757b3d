//! Locates the installation of each major version of Postgres.

use std::fmt;
use std::path::PathBuf;
use std::process::Command;

use crate::process::create_command;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V15 = 15,
    V17 = 17,
    V18 = 18,
}

/// Names a major version below 17, such as 16. It replaces 15, and becomes the default.
const OVERRIDE_VARIABLE: &str = "TEST_POSTGRES_VERSION";

impl Default for Version {
    fn default() -> Version {
        if std::env::var_os(OVERRIDE_VARIABLE).is_some() { Version::V15 } else { Version::V18 }
    }
}

impl Version {
    pub const ALL: [Version; 3] = [Version::V15, Version::V17, Version::V18];

    /// Returns the newest installed version, for the programs that do not need a specific one.
    pub fn find_newest_installed() -> Version {
        let mut versions = Version::ALL.into_iter();
        versions.rfind(|version| version.find_bin_directory().is_some()).unwrap_or_default()
    }

    /// Builds a command for `program` of this version, such as `psql`, `pgbench` or `pg_dump`.
    pub fn build_command(self, program: &str) -> Command {
        let Some(directory) = self.find_bin_directory() else {
            panic!("Postgres {self} is not installed: run scripts/setup");
        };
        create_command(directory.join(program))
    }

    pub fn is_overridden(self) -> bool {
        self == Version::V15 && Version::default() == Version::V15
    }

    fn find_bin_directory(self) -> Option<PathBuf> {
        [
            get_tools_directory().join(format!("postgres-{self}/bin")),
            format!("/usr/lib/postgresql/{self}/bin").into(),
        ]
        .into_iter()
        .find(|directory| directory.join("postgres").exists())
    }
}

/// Returns the directory in which scripts/setup installs the tools that Debian does not package.
pub fn get_tools_directory() -> PathBuf {
    std::env::var_os("OUTRIGGER_TOOLS").unwrap_or("/opt/outrigger-tools".into()).into()
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match std::env::var(OVERRIDE_VARIABLE) {
            Ok(major_version) if *self == Version::V15 => major_version.fmt(f),
            _ => (*self as u8).fmt(f),
        }
    }
}
