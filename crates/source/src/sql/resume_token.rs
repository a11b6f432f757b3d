//! The logical messages that the follower writes into its own stream.

use outrigger_pg::position::{Lsn, PgSnapshot, Xid};
use postgres_protocol::escape::escape_literal;
use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::PgLsn;

use super::SqlConnection;
use super::snapshot_position::parse_snapshot;
use crate::error::SourceError;
use crate::pgoutput::Message;

const MESSAGE_PREFIX: &str = "outrigger";

const FLUSH_POSITION_QUERY: &str = "
    SELECT pg_current_wal_flush_lsn(),
        (SELECT active_pid FROM pg_get_replication_slots() WHERE slot_name::text = $1)";

/// A committed transaction whose only content is a message for one slot.
#[derive(Clone, Debug)]
pub struct ResumeTokenCommit {
    /// A flushed position that follows its commit.
    pub position: Lsn,
    pub slot_active_pid: Option<i32>,
    xid: Xid,
    /// The snapshot of its transaction.
    snapshot: PgSnapshot,
}

impl ResumeTokenCommit {
    /// Whether every transaction that `later_snapshot` sees as ended is the token's, or ended
    /// before it.
    pub fn covers_snapshot(&self, later_snapshot: &PgSnapshot) -> bool {
        let PgSnapshot { xmax, xip } = &self.snapshot;
        let newer_xids = (0..=u32::MAX).map(|offset| Xid(xmax.0.wrapping_add(offset)));
        let newer_xids = newer_xids.take_while(|xid| xid.precedes(later_snapshot.xmax));
        xip.iter()
            .copied()
            .chain(newer_xids)
            .all(|xid| xid == self.xid || !later_snapshot.is_visible(xid))
    }
}

impl SqlConnection {
    /// Forces a flush of all WAL inserted so far, by committing an empty logical message.
    pub async fn flush_wal(&self) -> Result<(), SourceError> {
        self.execute_write(&format!("SELECT pg_logical_emit_message(true, '{MESSAGE_PREFIX}', '')"))
            .await
    }

    pub async fn write_resume_token(&self, slot: &str) -> Result<ResumeTokenCommit, SourceError> {
        let statements = format!(
            "SET LOCAL synchronous_commit = local;
             SELECT pg_current_snapshot(), pg_current_xact_id()::xid,
                 pg_logical_emit_message(true, '{MESSAGE_PREFIX}', {})",
            escape_literal(slot)
        );
        let commit = async { Ok(self.get_client().simple_query(&statements).await?) };
        // The position is read after the commit, since requests are pipelined in this order.
        let parameters = [&slot as _];
        let (messages, row) =
            tokio::try_join!(biased; commit, self.query_row(FLUSH_POSITION_QUERY, &parameters))?;
        let transaction = messages.iter().find_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            Some((parse_snapshot(row.get(0)?)?, Xid(row.get(1)?.parse().ok()?)))
        });
        let (pg_snapshot, xid) = transaction
            .ok_or_else(|| SourceError::new_protocol_error("a resume token with no snapshot"))?;
        let position = Lsn(row.try_get::<_, PgLsn>(0)?.into());
        Ok(ResumeTokenCommit {
            position,
            slot_active_pid: row.try_get(1)?,
            xid,
            snapshot: pg_snapshot,
        })
    }
}

impl Message<'_> {
    pub fn is_resume_token(&self, slot: &str) -> bool {
        *self == Message::Logical { prefix: MESSAGE_PREFIX.as_bytes(), content: slot.as_bytes() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_covers_a_snapshot_until_another_transaction_ends() {
        let pg_snapshot = parse_snapshot("5:8:5").unwrap();
        let token = ResumeTokenCommit {
            position: Lsn(0),
            slot_active_pid: None,
            xid: Xid(9),
            snapshot: pg_snapshot,
        };
        let covers = |snapshot| token.covers_snapshot(&parse_snapshot(snapshot).unwrap());
        assert!(covers("4:7:4,5") && covers("5:8:5") && covers("5:10:5,8"));
        assert!(!covers("8:10:8") && !covers("5:10:5") && !covers("5:11:5,8"));
    }
}
