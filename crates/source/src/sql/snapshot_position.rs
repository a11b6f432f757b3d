//! Reads the source's snapshot and WAL positions in one statement.

use outrigger_pg::position::{Lsn, PgSnapshot, SnapshotPosition, Xid};
use tokio_postgres::Row;
use tokio_postgres::types::PgLsn;

use super::SqlConnection;
use crate::connect::SessionInfo;
use crate::error::SourceError;

/// The first three columns of a query that reads a [`SnapshotPosition`]. A statement takes its
/// snapshot before it evaluates any function, so the positions are later than the snapshot.
macro_rules! snapshot_position_columns {
    () => {
        "pg_current_snapshot()::text, pg_current_wal_flush_lsn(), pg_current_wal_insert_lsn()"
    };
}
pub(crate) use snapshot_position_columns;

const SEGMENT_HEADER_BYTES: u64 = 40;
const PAGE_HEADER_BYTES: u64 = 24;
/// A plain commit record has 46 bytes, and one invalidation message adds 4 and 16.
const MIN_DDL_COMMIT_BYTES: u64 = 66;

impl SqlConnection {
    pub(crate) fn parse_snapshot_position(
        &self,
        row: &Row,
    ) -> Result<SnapshotPosition, SourceError> {
        let snapshot = row.try_get(0)?;
        let get_lsn = |index| row.try_get(index).map(|lsn: PgLsn| Lsn(lsn.into()));
        let reported_insert_lsn = get_lsn(2)?;
        Ok(SnapshotPosition {
            snapshot: parse_snapshot(snapshot)
                .ok_or_else(|| SourceError::Protocol(format!("the snapshot {snapshot:?}")))?,
            flush_lsn: get_lsn(1)?,
            insert_lsn: get_last_record_end(reported_insert_lsn, &self.session_info),
            reported_insert_lsn,
        })
    }

    pub fn get_wal_block_size(&self) -> WalBlockSize {
        WalBlockSize(self.session_info.wal_block_size)
    }
}

#[derive(Clone, Copy)]
pub struct WalBlockSize(u64);

impl WalBlockSize {
    /// Whether the commit record from `start` to `end` has room for a cache invalidation message,
    /// of which every transaction with DDL has at least one.
    pub fn may_have_ddl(self, start: Lsn, end: Lsn) -> bool {
        let crosses_page = start.0 / self.0 != end.0.saturating_sub(1) / self.0;
        let header_len = if crosses_page { PAGE_HEADER_BYTES } else { 0 };
        end.get_bytes_since(start) >= MIN_DDL_COMMIT_BYTES + header_len
    }
}

/// Parses `xmin:xmax:xip,xip`. Its ids have 64 bits, and are truncated to the 32 that the stream
/// sends.
pub(super) fn parse_snapshot(text: &str) -> Option<PgSnapshot> {
    let parse_xid = |digits: &str| digits.parse::<u64>().ok().map(|full_xid| Xid(full_xid as u32));
    let (xmax, xip_list) = text.split_once(':')?.1.split_once(':')?;
    let xip = xip_list.split_terminator(',').map(parse_xid).collect::<Option<_>>()?;
    Some(PgSnapshot { xmax: parse_xid(xmax)?, xip })
}

/// After a record that fills its page, the insert position is past the next page's header,
/// which an idle stream never reaches.
fn get_last_record_end(Lsn(insert_lsn): Lsn, session_info: &SessionInfo) -> Lsn {
    match (insert_lsn % session_info.wal_segment_size, insert_lsn % session_info.wal_block_size) {
        (SEGMENT_HEADER_BYTES, _) => Lsn(insert_lsn - SEGMENT_HEADER_BYTES),
        (_, PAGE_HEADER_BYTES) => Lsn(insert_lsn - PAGE_HEADER_BYTES),
        _ => Lsn(insert_lsn),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_snapshot_strips_xid_epoch() {
        let PgSnapshot { xmax, xip } =
            parse_snapshot("4294967295:4294967303:4294967295,4294967300").unwrap();
        assert_eq!((xmax, xip), (Xid(7), vec![Xid(u32::MAX), Xid(4)]));
        assert_eq!(parse_snapshot("7:7:").unwrap().xip, []);
    }

    #[test]
    fn only_long_commit_records_may_have_ddl() {
        let may_have_ddl =
            |start, len| WalBlockSize(8192).may_have_ddl(Lsn(start), Lsn(start + len));
        assert!(!may_have_ddl(64, 48) && !may_have_ddl(64, 64) && may_have_ddl(64, 72));
        assert!(!may_have_ddl(8184, 48 + 24) && may_have_ddl(8184, 72 + 24));
        assert!(may_have_ddl(8192 - 72, 72));
    }

    #[test]
    fn only_page_headers_are_subtracted() {
        let (wal_block_size, wal_segment_size) = (0x2000, 0x100_0000);
        let session_info =
            SessionInfo { backend_pid: 0, server_version: 0, wal_block_size, wal_segment_size };
        let cases = [(0x100_0028, 0x100_0000), (0x100_2018, 0x100_2000), (0x100_2028, 0x100_2028)];
        for (reported_lsn, end) in cases {
            assert_eq!(get_last_record_end(Lsn(reported_lsn), &session_info), Lsn(end));
        }
    }
}
