//! WAL positions, timelines, transaction ids and snapshots of the source.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A byte position in the write-ahead log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lsn(pub u64);

impl Lsn {
    /// The number of WAL bytes from `earlier_lsn` to this position, or 0 if that is later.
    pub fn get_bytes_since(self, earlier_lsn: Lsn) -> u64 {
        self.0.saturating_sub(earlier_lsn.0)
    }
}

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a WAL position such as 0/16B3748")]
pub struct InvalidLsn(String);

impl FromStr for Lsn {
    type Err = InvalidLsn;

    fn from_str(text: &str) -> Result<Self, InvalidLsn> {
        let parse_half = |digits: &str| u32::from_str_radix(digits, 16).ok().map(u64::from);
        text.split_once('/')
            .and_then(|(high, low)| Some(Lsn(parse_half(high)? << 32 | parse_half(low)?)))
            .ok_or_else(|| InvalidLsn(text.to_owned()))
    }
}

impl Serialize for Lsn {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_u64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Lsn {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
        } else {
            u64::deserialize(deserializer).map(Lsn)
        }
    }
}

/// The identifier that `initdb` gives a cluster and that its standbys share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SystemId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TimelineId(pub u32);

/// A timeline and its first LSN. The id alone is ambiguous: two standbys that are promoted
/// independently can choose the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    pub id: TimelineId,
    pub start: Lsn,
}

/// A server's current timeline and its ancestors, oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimelineHistory {
    pub ancestors: Vec<Timeline>,
    pub current: Timeline,
}

impl TimelineHistory {
    /// Whether everything before `lsn` on `timeline` also happened in this history.
    pub fn contains(&self, timeline: Timeline, lsn: Lsn) -> bool {
        let successors = self.ancestors.iter().skip(1).chain([&self.current]);
        timeline == self.current
            || (self.ancestors.iter().zip(successors))
                .any(|(ancestor, successor)| *ancestor == timeline && lsn <= successor.start)
    }
}

/// The database that a store belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceId {
    pub system_id: SystemId,
    pub database: String,
}

/// A top-level transaction id, without its epoch, as the stream sends it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Xid(pub u32);

impl Xid {
    /// Compares modulo 2³², as Postgres's `TransactionIdPrecedes` does.
    pub fn precedes(self, other: Xid) -> bool {
        (self.0.wrapping_sub(other.0) as i32) < 0
    }
}

/// Identifies a commit. It differs from that of another commit at the same LSN on a diverged
/// history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitId {
    /// The start of the commit record.
    pub lsn: Lsn,
    /// Microseconds from 2000-01-01 UTC, by the server's clock.
    pub time: i64,
    pub xid: Xid,
}

/// Which transactions a query on the source could see: `pg_current_snapshot()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PgSnapshot {
    pub xmax: Xid,
    pub xip: Vec<Xid>,
}

impl PgSnapshot {
    pub fn is_visible(&self, xid: Xid) -> bool {
        xid.precedes(self.xmax) && !self.xip.contains(&xid)
    }
}

/// A snapshot of the source, with WAL positions that were read after it was taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotPosition {
    pub snapshot: PgSnapshot,
    pub flush_lsn: Lsn,
    /// The end of the last inserted record. Every commit that `snapshot` sees precedes it.
    pub insert_lsn: Lsn,
    /// `pg_current_wal_insert_lsn()` as reported, which may lie just past a page header.
    pub reported_insert_lsn: Lsn,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lsn_parses_and_formats_like_postgres() {
        assert_eq!("1A/16B3748".parse(), Ok(Lsn(0x1A_016B_3748)));
        assert_eq!(Lsn(0x1A_016B_3748).to_string(), "1A/16B3748");
        for invalid_text in ["", "12", "0/", "g/0", "100000000/0"] {
            assert!(invalid_text.parse::<Lsn>().is_err(), "{invalid_text}");
        }
    }

    #[test]
    fn snapshot_visibility_handles_xid_wraparound() {
        let snapshot = PgSnapshot { xmax: Xid(5), xip: vec![Xid(u32::MAX)] };
        assert!(snapshot.is_visible(Xid(u32::MAX - 1)) && snapshot.is_visible(Xid(4)));
        assert!(!snapshot.is_visible(Xid(u32::MAX)) && !snapshot.is_visible(Xid(5)));
    }
}
