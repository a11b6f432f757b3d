//! The prepared statements and portals that a session keeps by name.

use std::sync::Arc;

use outrigger_pg::{ClientError, SqlState};
use outrigger_query::ResultColumn;

use super::formats::Formats;
use super::portal::{Fetch, Portal, PortalState, PreparedStatement};
use super::result_set::ResultSet;
use super::state::Session;
use crate::executor::Arguments;
use crate::limits;
use crate::refusal::Result;

/// A [`PreparedStatement`] and its entry in the session's map.
const STATEMENT_OVERHEAD_BYTES: usize = 256;
/// The connection is charged for an unnamed statement of up to this size.
const MAX_UNRESERVED_BYTES: usize = 1 << 10;

impl Session {
    pub fn get_statement(&self, name: &str) -> Result<&Arc<PreparedStatement>> {
        let not_found_error = || {
            ClientError::new(
                SqlState::INVALID_SQL_STATEMENT_NAME,
                format!("prepared statement \"{name}\" does not exist"),
            )
        };
        self.statements.get(name).ok_or_else(not_found_error)
    }

    pub fn store_statement(&mut self, name: &str, mut prepared: PreparedStatement) -> Result<()> {
        if !name.is_empty() {
            if self.statements.contains_key(name) {
                let message = format!("prepared statement \"{name}\" already exists");
                return Err(ClientError::new(SqlState::DUPLICATE_PREPARED_STATEMENT, message));
            }
            if self.statements.len() >= limits::MAX_PREPARED_STATEMENTS {
                return Err(ClientError::limit_exceeded(
                    "prepared statements",
                    limits::MAX_PREPARED_STATEMENTS,
                ));
            }
        }
        let own_bytes =
            STATEMENT_OVERHEAD_BYTES + name.len() + prepared.description.estimate_memory_bytes();
        if !name.is_empty() || own_bytes > MAX_UNRESERVED_BYTES {
            // The parsed statement has its own reservation, but this session keeps it in memory.
            let total_bytes = own_bytes + prepared.parsed.estimate_memory_bytes();
            let statement_reservation =
                self.statement_quota.reserve(total_bytes).map_err(|_| {
                    let limit = self.statement_quota.get_limit();
                    ClientError::limit_exceeded("bytes in one connection's statements", limit)
                        .with_hint("Close some prepared statements, or raise the setting `memory`.")
                })?;
            prepared.reservations =
                Some([self.memory_quota.reserve(own_bytes)?, statement_reservation]);
        }
        self.statements.insert(name.to_owned(), Arc::new(prepared));
        Ok(())
    }

    pub fn close_statement(&mut self, name: &str) {
        if self.statements.remove(name).is_some() && !name.is_empty() {
            self.statements.shrink_to(2 * self.statements.len());
        }
    }

    pub(super) fn close_named_statements(&mut self) {
        self.statements.retain(|name, _| name.is_empty());
        self.statements.shrink_to_fit();
    }

    pub fn bind_portal(
        &mut self,
        name: &str,
        prepared: Arc<PreparedStatement>,
        arguments: Arguments,
        formats: Formats,
    ) -> Result<()> {
        self.check_command_allowed(&prepared.parsed.command)?;
        arguments.validate_text_values(prepared.description.get_parameter_types())?;
        let arguments = arguments.into_shared(&self.memory_quota)?;
        self.add_portal(name, PortalState::Bound(prepared, arguments), formats, false)
    }

    pub(super) fn add_portal(
        &mut self,
        name: &str,
        state: PortalState,
        formats: Formats,
        is_holdable: bool,
    ) -> Result<()> {
        if name.is_empty() {
            self.close_portal(name);
        } else if self.get_portal(name).is_ok() {
            return Err(ClientError::new(
                SqlState::DUPLICATE_CURSOR,
                format!("cursor \"{name}\" already exists"),
            ));
        } else if self.portals.len() >= limits::MAX_CURSORS {
            return Err(ClientError::limit_exceeded("open cursors", limits::MAX_CURSORS));
        }
        let result_bytes = match &state {
            PortalState::Open(rows) => rows.estimate_local_bytes(),
            _ => 0,
        };
        let (serial, reservation) =
            (self.transaction.allocate_serial(), self.memory_quota.create_empty_reservation());
        let mut portal =
            Portal { name: name.to_owned(), state, formats, serial, is_holdable, reservation };
        portal.reserve_memory(result_bytes)?;
        self.portals.push(portal);
        Ok(())
    }

    /// Charges the portal `name` for `rows`, which it is about to keep.
    pub fn reserve_portal_result(&mut self, name: &str, rows: &ResultSet) -> Result<()> {
        let index = self.find_portal(name)?;
        self.portals[index].reserve_memory(rows.estimate_local_bytes())
    }

    pub(super) fn find_portal(&self, name: &str) -> Result<usize> {
        let not_found_error = || {
            ClientError::new(
                SqlState::INVALID_CURSOR_NAME,
                format!("cursor \"{name}\" does not exist"),
            )
        };
        self.portals.iter().position(|portal| portal.is_named(name)).ok_or_else(not_found_error)
    }

    pub fn get_portal(&self, name: &str) -> Result<&Portal> {
        Ok(&self.portals[self.find_portal(name)?])
    }

    /// Removes the portal's state, leaving it finished until [`Session::set_portal_state`] is called.
    pub fn take_portal_state(&mut self, name: &str) -> Result<(PortalState, Formats)> {
        let index = self.find_portal(name)?;
        let portal = &mut self.portals[index];
        Ok((std::mem::replace(&mut portal.state, PortalState::Finished), portal.formats.clone()))
    }

    pub fn set_portal_state(&mut self, name: &str, state: PortalState) {
        if let Ok(index) = self.find_portal(name) {
            self.portals[index].state = state;
        }
    }

    pub fn close_portal(&mut self, name: &str) {
        self.portals.retain(|portal| !portal.is_named(name));
    }

    /// For a FETCH, returns the columns of its cursor.
    pub fn get_statement_columns<'a>(
        &'a self,
        prepared: &'a PreparedStatement,
    ) -> Option<&'a [ResultColumn]> {
        match Fetch::from_command(&prepared.parsed.command) {
            Some(fetch) => self.get_fetch_columns(&fetch),
            None => prepared.description.get_columns(),
        }
    }

    pub fn get_portal_columns<'a>(&'a self, portal: &'a Portal) -> Option<&'a [ResultColumn]> {
        match &portal.state {
            PortalState::Bound(prepared, _) => self.get_statement_columns(prepared),
            PortalState::Open(rows) => Some(rows.get_columns()),
            PortalState::Fetching(fetch) => self.get_fetch_columns(fetch),
            PortalState::Finished => None,
        }
    }

    pub fn get_fetch_columns(&self, fetch: &Fetch) -> Option<&[ResultColumn]> {
        match &self.get_portal(&fetch.cursor).ok().filter(|_| !fetch.is_move)?.state {
            PortalState::Open(rows) => Some(rows.get_columns()),
            PortalState::Bound(prepared, _) => prepared.description.get_columns(),
            PortalState::Fetching(_) | PortalState::Finished => None,
        }
    }
}
