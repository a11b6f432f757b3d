//! The commands of a logical replication connection, up to START_REPLICATION.

mod frames;
mod long_change;
mod stream;

use outrigger_pg::SqlState;
use outrigger_pg::names::quote_identifier;
use outrigger_pg::position::{Lsn, SourceId, SystemId, Timeline, TimelineHistory, TimelineId};
use postgres_protocol::escape::escape_literal;
use postgres_protocol::message::frontend;

pub use self::frames::{Frame, FrameBatch};
pub use self::stream::{ReplicationStream, StreamReader, StreamWriter};
use crate::connect::{Canceller, Session};
use crate::error::SourceError;
use crate::wire::{TextRow, WireConnection};

pub struct ReplicationConnection {
    /// A running command owns it, so that dropping the command's future closes the connection.
    connection: Option<WireConnection>,
    canceller: Canceller,
    backend_pid: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemIdentity {
    pub source_id: SourceId,
    pub history: TimelineHistory,
    pub flush_lsn: Lsn,
}

impl ReplicationConnection {
    pub(crate) fn new(Session { connection, canceller, session_info }: Session) -> Self {
        ReplicationConnection {
            connection: Some(connection),
            canceller,
            backend_pid: session_info.backend_pid,
        }
    }

    pub fn get_backend_pid(&self) -> i32 {
        self.backend_pid
    }

    pub fn get_canceller(&self) -> Canceller {
        self.canceller.clone()
    }

    pub async fn identify_system(&mut self) -> Result<SystemIdentity, SourceError> {
        let system_row = self.query_one("IDENTIFY_SYSTEM").await.map_err(map_pooler_error)?;
        let timeline = TimelineId(system_row.parse(1)?);
        let history_file = self.read_history_file(timeline).await?;
        Ok(SystemIdentity {
            source_id: SourceId {
                system_id: SystemId(system_row.parse(0)?),
                database: system_row.parse(3)?,
            },
            history: parse_history(&history_file, timeline)?,
            flush_lsn: system_row.parse(2)?,
        })
    }

    /// Returns an empty file for timeline 1, and where the file is missing, as after `pg_resetwal`.
    ///
    /// Postgres too takes such a timeline to have no ancestors and to start at 0/0, as will the
    /// history file of its successor. It equals no timeline with a known start, so a checkpoint is
    /// resumed only if it was written without the file too, and any other causes one rebuild.
    async fn read_history_file(
        &mut self,
        TimelineId(id): TimelineId,
    ) -> Result<String, SourceError> {
        if id == 1 {
            return Ok(String::new());
        }
        match self.query_one(&format!("TIMELINE_HISTORY {id}")).await {
            Err(error) if error.get_sqlstate() == Some(SqlState::UNDEFINED_FILE) => {
                Ok(String::new())
            }
            row => row?.parse(1),
        }
    }

    /// Waits for the open transactions that have written, and returns the slot's start LSN.
    pub async fn create_slot(&mut self, name: &str, failover: bool) -> Result<Lsn, SourceError> {
        // Unlike CREATE_REPLICATION_SLOT, a SQL statement ends if its client disconnects.
        let name = escape_literal(name);
        let failover = if failover { ", failover => true" } else { "" };
        let create_call =
            format!("pg_create_logical_replication_slot({name}, 'pgoutput'{failover})");
        self.query_one(&format!("SELECT lsn FROM {create_call}")).await?.parse(0)
    }

    /// Requires Postgres 17 or later.
    pub async fn set_failover(&mut self, name: &str, failover: bool) -> Result<(), SourceError> {
        let name = quote_identifier(name);
        self.run_command(&format!("ALTER_REPLICATION_SLOT {name} (FAILOVER {failover})"))
            .await
            .map(drop)
    }

    pub async fn start_replication(
        self,
        slot: &str,
        publication: &str,
        start_lsn: Lsn,
        is_binary: bool,
    ) -> Result<ReplicationStream, SourceError> {
        // Replication commands do not support the backslash escapes of `escape_literal`.
        let names = quote_identifier(publication).replace('\'', "''");
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {start_lsn} \
             (proto_version '1', publication_names '{names}', binary '{is_binary}', messages 'true')",
            quote_identifier(slot)
        );
        let mut connection = self.connection.ok_or(SourceError::Closed)?;
        connection.send(|buffer| frontend::query(&command, buffer)).await?;
        match connection.receive().await.map_err(map_pooler_error)? {
            (b'W', _) => Ok(ReplicationStream::new(connection)),
            _ => Err(SourceError::new_protocol_error("no stream after START_REPLICATION")),
        }
    }

    async fn run_command(&mut self, command: &str) -> Result<Vec<TextRow>, SourceError> {
        let mut connection = self.connection.take().ok_or(SourceError::Closed)?;
        let rows = connection.query(command).await;
        self.connection = Some(connection);
        rows
    }

    async fn query_one(&mut self, command: &str) -> Result<TextRow, SourceError> {
        self.run_command(command)
            .await?
            .pop()
            .ok_or_else(|| SourceError::new_protocol_error("a reply with no row"))
    }
}

/// A syntax error in a replication command means that a pooler has opened an ordinary session.
fn map_pooler_error(error: SourceError) -> SourceError {
    if error.get_sqlstate() == Some(SqlState::SYNTAX_ERROR) {
        SourceError::new_pooler_error()
    } else {
        error
    }
}

/// Each line of a history file has an ancestor timeline and the LSN at which it ended.
fn parse_history(file: &str, current_timeline: TimelineId) -> Result<TimelineHistory, SourceError> {
    let mut ancestors = Vec::new();
    let mut start = Lsn(0);
    for line in file.lines().map(str::trim).filter(|l| !l.is_empty() && !l.starts_with('#')) {
        let mut fields = line.split_whitespace();
        let id = fields.next().and_then(|id| id.parse().ok());
        let (id, end) = (id.zip(fields.next().and_then(|end| end.parse().ok())))
            .ok_or_else(|| SourceError::Protocol(format!("the history line {line:?}")))?;
        ancestors.push(Timeline { id: TimelineId(id), start });
        start = end;
    }
    Ok(TimelineHistory { ancestors, current: Timeline { id: current_timeline, start } })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timeline_starts_at_parent_switch_lsn() {
        let file = "1\t0/30\tno recovery target specified\n\n# by hand\n3\t1/0\tat restore point\n";
        let create_timeline = |id, start| Timeline { id: TimelineId(id), start: Lsn(start) };
        let history = parse_history(file, TimelineId(4)).unwrap();
        assert_eq!(history.ancestors, [create_timeline(1, 0), create_timeline(3, 0x30)]);
        assert_eq!(history.current, create_timeline(4, 1 << 32));
        assert!(parse_history("1\n", TimelineId(2)).is_err());
    }
}
