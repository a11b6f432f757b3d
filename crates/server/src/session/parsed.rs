//! A parsed statement.

use outrigger_pg::Oid;
use outrigger_query::Statement;
use outrigger_query::limits::MAX_QUERY_BYTES;
use outrigger_value::budget::Reservation;

use super::catalog::CatalogQuery;
use crate::executor::Query;

/// A parsed statement of up to this size is accepted even when no memory is left, so that COMMIT,
/// CLOSE and short lookups still work.
pub const MAX_SMALL_STATEMENT_BYTES: usize = 8 << 10;
const STATEMENT_OVERHEAD_BYTES: usize = 1 << 10;
/// The size of the syntax tree and of the cache's key, for each byte of text.
const MEMORY_BYTES_PER_SQL_BYTE: usize = 24;

pub enum Command {
    Empty,
    Sql(Statement),
    /// A driver's query about types.
    Catalog(CatalogQuery),
}

pub struct ParsedStatement {
    pub command: Command,
    /// Set if `command` contains a lookup.
    pub query: Option<Query>,
    pub parameter_types: Vec<Oid>,
    pub(super) reservation: Option<Reservation>,
}

impl ParsedStatement {
    /// For a statement that is run once and not kept.
    pub fn new_uncached(command: Command) -> ParsedStatement {
        ParsedStatement::new(command, &[], None)
    }

    pub(super) fn new(
        command: Command,
        parameter_types: &[Oid],
        reservation: Option<Reservation>,
    ) -> ParsedStatement {
        let query = match command.get_inner_statement() {
            Some(Statement::Lookup(lookup) | Statement::Explain(lookup)) => {
                Some(Query::new(lookup.clone(), parameter_types))
            }
            _ => None,
        };
        ParsedStatement { command, query, parameter_types: parameter_types.into(), reservation }
    }

    pub(super) fn is_template(&self) -> bool {
        matches!(&self.command, Command::Sql(Statement::Lookup(lookup)) if lookup.is_template())
    }

    pub fn estimate_memory_bytes(&self) -> usize {
        self.reservation.as_ref().map_or(0, Reservation::get_amount)
    }
}

impl Command {
    /// The statement itself, or the one that it declares a cursor for.
    pub fn get_inner_statement(&self) -> Option<&Statement> {
        match self {
            Command::Sql(Statement::Declare { query, .. }) => Some(query),
            Command::Sql(statement) => Some(statement),
            Command::Empty | Command::Catalog(..) => None,
        }
    }

    pub fn is_allowed_in_aborted_transaction(&self) -> bool {
        use Statement::{Commit, Rollback, RollbackTo};
        matches!(
            self,
            Command::Empty | Command::Sql(Commit { .. } | Rollback { .. } | RollbackTo(_))
        )
    }
}

/// Plans are charged separately.
pub fn estimate_statement_bytes(sql: &str, parameter_types: &[Oid]) -> usize {
    // A longer text is only copied, because the parser rejects it.
    let tree_bytes =
        if sql.len() > MAX_QUERY_BYTES { sql.len() } else { MEMORY_BYTES_PER_SQL_BYTE * sql.len() };
    STATEMENT_OVERHEAD_BYTES + tree_bytes + MEMORY_BYTES_PER_SQL_BYTE * parameter_types.len()
}
