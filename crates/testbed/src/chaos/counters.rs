//! The table `counters`, whose index a fault removes and declares again.

use super::{bank, marks};

/// Only some faults write `counters`, so a wrong row stays until it is compared. No index reads
/// `filler`.
pub const SCHEMA: &str = "
    CREATE TABLE counters (id int PRIMARY KEY, value int);
    INSERT INTO counters VALUES (1, 0), (2, 0);
    CREATE TABLE filler (number int);";
pub const LOOKUP: &str = "SELECT id, value FROM counters WHERE value >= 0";

pub fn format_indexes(has_counters: bool) -> String {
    let counters = if has_counters { "CREATE INDEX by_value ON counters (value);" } else { "" };
    [bank::INDEXES, marks::INDEX, counters].concat()
}
