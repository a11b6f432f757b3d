//! A table of a few rows, and its history of commits.

use std::collections::BTreeMap;

use outrigger_apply::source_history::PostmasterStartTime;
use outrigger_pg::position::Lsn;
use rand::RngExt;
use rand::rngs::SmallRng;

const ROW_COUNT: u8 = 5;
/// A strict mapping rejects a body that starts with this.
pub const INVALID_PREFIX: &str = r#"{"invalid""#;
/// A body that starts with this makes its whole request fail.
pub const OVERSIZED_PREFIX: &str = r#"{"oversized""#;

/// Document bodies by id.
pub type Rows = BTreeMap<u8, String>;

#[derive(Clone)]
pub enum Change {
    /// `None` deletes the row.
    Write(u8, Option<String>),
    Truncate,
    Redefine,
    SetBlocked(bool),
}

/// The table after some commits.
#[derive(Clone, Default)]
pub struct Table {
    pub rows: Rows,
    pub commit_count: usize,
    /// Of the last commit. It is unique across histories.
    pub commit_id: u64,
    pub ddl_count: u32,
    pub definition_count: u32,
    pub is_blocked: bool,
}

#[derive(Default)]
pub struct Source {
    /// With their ids.
    pub commits: Vec<(u64, Change)>,
    pub table: Table,
    pub restart_count: i64,
    last_commit_id: u64,
}

impl Table {
    pub fn get_lsn(&self) -> Lsn {
        Lsn(1000 + 8 * self.commit_count as u64)
    }

    pub fn apply_commit(&mut self, (id, change): &(u64, Change)) {
        (self.commit_count, self.commit_id) = (self.commit_count + 1, *id);
        self.ddl_count += u32::from(matches!(change, Change::Truncate | Change::Redefine));
        match change {
            Change::Write(id, Some(body)) => _ = self.rows.insert(*id, body.clone()),
            Change::Write(id, None) => _ = self.rows.remove(id),
            Change::Truncate => self.rows.clear(),
            Change::Redefine => self.definition_count += 1,
            Change::SetBlocked(is_blocked) => self.is_blocked = *is_blocked,
        }
    }
}

impl Source {
    pub fn is_blocked(&self) -> bool {
        self.table.is_blocked
    }

    pub fn get_start_time(&self) -> Option<PostmasterStartTime> {
        Some(PostmasterStartTime(self.restart_count))
    }

    pub fn has_history_of(&self, table: &Table) -> bool {
        table.commit_count == 0
            || self
                .commits
                .get(table.commit_count - 1)
                .is_some_and(|(id, _)| *id == table.commit_id)
    }

    pub fn commit_change(&mut self, change: Change) {
        self.last_commit_id += 1;
        let commit = (self.last_commit_id, change);
        self.table.apply_commit(&commit);
        self.commits.push(commit);
    }

    pub fn commit_random_write(&mut self, random: &mut SmallRng) {
        let prefix = match random.random_range(0..200) {
            0..60 => None,
            60..80 => Some(INVALID_PREFIX),
            80 => Some(OVERSIZED_PREFIX),
            _ => Some(r#"{"valid""#),
        };
        let body = prefix.map(|prefix| format!(r#"{prefix}:0,"v":{}}}"#, self.last_commit_id));
        self.commit_change(Change::Write(b'a' + random.random_range(0..ROW_COUNT), body));
    }

    pub fn delete_random_rows(&mut self, random: &mut SmallRng) {
        for id in (b'a'..b'a' + ROW_COUNT).filter(|_| random.random()) {
            self.commit_change(Change::Write(id, None));
        }
    }

    /// Losing commits is a restore from a disk snapshot, after which their positions are reused.
    pub fn restart_server(&mut self, lost_commit_count: usize) {
        self.restart_count += 1;
        self.commits.truncate(self.commits.len().saturating_sub(lost_commit_count));
        self.table = Table::default();
        self.commits.iter().for_each(|commit| self.table.apply_commit(commit));
    }
}
