//! The oracle that determines which commit a lookup result reflects.
//!
//! Only the fault injector writes the table `marks`, and each of its commits sets every row to a
//! new version. So a result either identifies one commit, or is a state that was never committed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Instant;

use crate::client::Rows;
use crate::postgres::Postgres;

pub const SCHEMA: &str = "
    CREATE TABLE marks (id int PRIMARY KEY, version int);
    INSERT INTO marks VALUES (1, 0), (2, 0);";
pub const INDEX: &str = "CREATE INDEX by_version ON marks (version);";
pub const LOOKUP: &str = "SELECT version FROM marks WHERE version > -1000000000";

#[derive(Default)]
pub struct VersionOracle {
    /// The last version whose transaction has begun.
    newest_version: Cell<u32>,
    /// The last version whose commit has returned, in the primary's current history.
    committed_version: Cell<u32>,
    /// The versions of an abandoned history, each with the time from which it must not be served.
    abandoned_at: RefCell<HashMap<u32, Instant>>,
    first_served_at: RefCell<HashMap<u32, Instant>>,
}

/// The start time of a lookup, and the oldest version that it may return.
pub struct LookupStart {
    time: Instant,
    min_version: u32,
}

impl VersionOracle {
    pub fn allocate_version(&self) -> u32 {
        self.newest_version.update(|version| version + 1);
        self.newest_version.get()
    }

    pub fn get_committed_version(&self) -> u32 {
        self.committed_version.get()
    }

    pub fn set_committed_version(&self, version: u32) {
        self.committed_version.set(version);
    }

    /// Commits a new version, and returns it.
    pub async fn commit_version(&self, primary: &Postgres) -> u32 {
        let version = self.allocate_version();
        primary.run(&format_update(version)).await;
        self.set_committed_version(version);
        version
    }

    /// Records that no lookup that starts from now on may return `version`.
    pub fn forbid_version(&self, version: u32) {
        self.abandoned_at.borrow_mut().insert(version, Instant::now());
    }

    pub fn was_served_before(&self, version: u32, time: Instant) -> bool {
        self.first_served_at.borrow().get(&version).is_some_and(|&served_at| served_at < time)
    }

    pub fn start_lookup(&self, is_strong: bool) -> LookupStart {
        let min_version = if is_strong { self.committed_version.get() } else { 0 };
        LookupStart { time: Instant::now(), min_version }
    }

    /// Returns a description of the violation if `rows` is an invalid result of [`LOOKUP`].
    pub fn check_result(&self, start: &LookupStart, rows: &Rows) -> Option<String> {
        let Some(version) = parse_version(rows).filter(|&it| it <= self.newest_version.get())
        else {
            return Some(format!("{rows:?} was never committed"));
        };
        self.first_served_at.borrow_mut().entry(version).or_insert_with(Instant::now);
        if self.abandoned_at.borrow().get(&version).is_some_and(|&time| time < start.time) {
            return Some(format!("version {version} belongs to an abandoned history"));
        }
        (version < start.min_version)
            .then(|| format!("version {version} is older than the committed {}", start.min_version))
    }
}

pub fn format_update(version: u32) -> String {
    format!("UPDATE marks SET version = {version}")
}

pub fn parse_version(rows: &Rows) -> Option<u32> {
    let [first, second] = &rows[..] else { return None };
    first[0].as_ref().filter(|_| first == second)?.parse().ok()
}
