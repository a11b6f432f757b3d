//! Prepared statements, and the portals that run them. A cursor is a portal too.

use std::sync::Arc;

use outrigger_pg::ClientError;
use outrigger_query::{ResultColumn, Statement};
use outrigger_value::budget::Reservation;
use outrigger_value::{Type, Zone};

use super::formats::Formats;
use super::parsed::{Command, ParsedStatement};
use super::result_set::ResultSet;
use super::transaction::PortalSerial;
use crate::executor::{Arguments, LookupDescription};
use crate::refusal::Result;

/// The state of a named portal, up to the size at which its parts make their own reservations.
const PORTAL_OVERHEAD_BYTES: usize = 4 << 10;

/// A statement, and the description that its client has received.
pub struct PreparedStatement {
    pub parsed: Arc<ParsedStatement>,
    pub description: StatementDescription,
    /// The time zone in which its literals are interpreted.
    pub zone: Zone,
    /// From the connection's memory quota and from its statement quota.
    pub reservations: Option<[Reservation; 2]>,
}

#[derive(Clone)]
pub enum StatementDescription {
    Lookup(Arc<LookupDescription>),
    /// A statement that returns no rows has no columns.
    Other {
        parameters: Vec<Type>,
        columns: Option<Vec<ResultColumn>>,
    },
}

impl StatementDescription {
    pub const EMPTY: StatementDescription =
        StatementDescription::Other { parameters: Vec::new(), columns: None };

    /// A lookup's description has a reservation of its own.
    pub fn estimate_memory_bytes(&self) -> usize {
        let StatementDescription::Other { parameters, columns } = self else { return 0 };
        size_of_val(&parameters[..])
            + ResultColumn::MEMORY_BYTES * columns.as_ref().map_or(0, Vec::len)
    }

    pub fn get_parameter_types(&self) -> &[Type] {
        match self {
            StatementDescription::Lookup(description) => &description.parameters,
            StatementDescription::Other { parameters, .. } => parameters,
        }
    }

    pub fn get_columns(&self) -> Option<&[ResultColumn]> {
        match self {
            StatementDescription::Lookup(description) => Some(&description.columns),
            StatementDescription::Other { columns, .. } => columns.as_deref(),
        }
    }
}

pub struct Portal {
    pub name: String,
    pub state: PortalState,
    pub formats: Formats,
    pub serial: PortalSerial,
    /// Whether it outlives the commit of its transaction.
    pub is_holdable: bool,
    pub reservation: Reservation,
}

impl Portal {
    /// Reserves the memory of the portal, and `result_bytes` for its result.
    pub fn reserve_memory(&mut self, result_bytes: usize) -> Result<()> {
        let variable_bytes = self.name.len() + self.formats.0.len() + result_bytes;
        // The connection is charged for a small unnamed portal.
        let is_covered = self.name.is_empty() && variable_bytes <= PORTAL_OVERHEAD_BYTES;
        let size_bytes = if is_covered { 0 } else { PORTAL_OVERHEAD_BYTES + variable_bytes };
        Ok(self.reservation.resize(size_bytes)?)
    }

    /// The usual name is empty, and `memcmp` is slow on the dangling pointer of an empty string.
    pub fn is_named(&self, name: &str) -> bool {
        self.name.bytes().eq(name.bytes())
    }
}

pub enum PortalState {
    Bound(Arc<PreparedStatement>, Arc<Arguments>),
    Open(ResultSet),
    /// A FETCH that an Execute's row limit has stopped.
    Fetching(Fetch),
    Finished,
}

#[derive(Clone)]
pub struct Fetch {
    pub cursor: String,
    pub count: Option<u64>,
    pub is_move: bool,
}

impl Fetch {
    pub fn from_command(command: &Command) -> Option<Fetch> {
        let Command::Sql(Statement::Fetch { cursor_name, row_count, is_move }) = command else {
            return None;
        };
        Some(Fetch { cursor: cursor_name.clone(), count: *row_count, is_move: *is_move })
    }
}

pub enum CommandResult {
    Empty,
    /// The command's tag.
    Complete(&'static str),
    CompleteWithWarning(&'static str, ClientError),
    Rows(ResultSet),
    Fetch(Fetch),
}
