//! A failure of the store, classified by the recovery that it needs.

use std::fmt;

use outrigger_pg::diagnostic::Diagnostic;

/// The kinds of failure, in ascending order of severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    /// The store still serves reads, and accepts writes again once there is space.
    DiskFull,
    /// The store must be reopened, and keeps its contents.
    Io,
    /// The store must be discarded and rebuilt.
    Corruption,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    pub fn to_diagnostic(&self) -> Diagnostic {
        let remedy = match self.kind {
            FailureKind::DiskFull => {
                "free space in the data directory, or remove an index and run `outrigger reload`"
            }
            FailureKind::Io => {
                "check the data directory's disk; the store is reopened as soon as the disk works"
            }
            FailureKind::Corruption => {
                "the store is rebuilt automatically; if this recurs, replace the data directory's \
                 disk"
            }
        };
        Diagnostic::new(&self.message, remedy)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
