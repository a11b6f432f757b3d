//! Parses a session's statements, or finds them in the statement cache.

use std::sync::Arc;

use outrigger_pg::{ClientError, Oid, SqlState};
use outrigger_query::{ParameterizedQuery, Statement};
use outrigger_value::budget::{Budget, Reservation, charge_bytes, with_temporary_bytes};

use super::catalog;
use super::parsed::{
    Command, MAX_SMALL_STATEMENT_BYTES, ParsedStatement, estimate_statement_bytes,
};
use super::state::Session;
use crate::refusal::Result;

/// A longer text is parsed on a scan thread.
const MAX_INLINE_PARSE_BYTES: usize = 8 << 10;

impl Session {
    /// The commands of a query string, at least one, and their reservation.
    pub async fn parse_commands(&self, sql: &str) -> Result<(Vec<Command>, Reservation)> {
        let tree_bytes =
            estimate_statement_bytes(sql, &[]).saturating_sub(MAX_SMALL_STATEMENT_BYTES);
        let reservation = self.memory_quota.reserve(tree_bytes)?;
        if sql.len() <= MAX_INLINE_PARSE_BYTES {
            // The length of `sql` bounds the work.
            let budget = Budget::new(u32::MAX, &self.memory_quota);
            return Ok((budget.run(|| parse_commands(sql))??, reservation));
        }
        let (context, sql) = (self.build_statement_context(), sql.to_owned());
        let step = self.server_state.executor.run_long_step(&context, move || parse_commands(&sql));
        Ok((Box::pin(step).await??, reservation))
    }

    /// Parses one statement, unless it is cached.
    pub async fn parse_statement(
        &self,
        sql: &str,
        parameter_types: &[Oid],
    ) -> Result<Arc<ParsedStatement>> {
        let cache = &self.server_state.statement_cache;
        if let Some(parsed) = cache.find_statement(sql, parameter_types, false) {
            return Ok(parsed);
        }
        let Ok([command]) = <[_; 1]>::try_from(self.parse_commands(sql).await?.0) else {
            let message = "cannot insert multiple commands into a prepared statement";
            return Err(ClientError::new(SqlState::SYNTAX_ERROR, message));
        };
        self.cache_statement(sql, parameter_types, command)
    }

    /// Like [`Session::parse_statement`], for the unnamed statement. Its texts often differ only in
    /// their literals, so it uses a template where possible.
    pub async fn parse_unnamed(
        &self,
        sql: &str,
        parameter_types: &[Oid],
    ) -> Result<Arc<ParsedStatement>> {
        // Skip literal parameterization: it returns `None` if `sql` already has parameters.
        let has_parameters = !parameter_types.is_empty() || sql.contains("$1");
        match (!has_parameters).then(|| self.parameterize_literals(sql)).flatten() {
            Some(parsed) => Ok(Arc::new(parsed)),
            None => self.parse_statement(sql, parameter_types).await,
        }
    }

    /// The lookup of `sql` through its template. `None` if it has no template or on any error,
    /// which parsing `sql` itself then reports.
    pub fn parameterize_literals(&self, sql: &str) -> Option<ParsedStatement> {
        if sql.len() > MAX_INLINE_PARSE_BYTES || catalog::recognize_query(sql).is_some() {
            return None;
        }
        let parameterized_query = ParameterizedQuery::new(sql)?;
        let ParameterizedQuery { template: text, types, .. } = &parameterized_query;
        let cached_template = self.server_state.statement_cache.find_statement(text, types, true);
        let template = cached_template.or_else(|| {
            let lookup = Statement::Lookup(Arc::new(parameterized_query.parse()?));
            self.cache_statement(text, types, Command::Sql(lookup)).ok()
        })?;
        let statement_bytes = estimate_statement_bytes(sql, types);
        Some(ParsedStatement {
            command: Command::Sql(template.command.get_inner_statement()?.clone()),
            query: Some(template.query.as_ref()?.with_literals(&parameterized_query, sql)),
            parameter_types: Vec::new(),
            reservation: Some(self.memory_quota.reserve(statement_bytes).ok()?),
        })
    }

    fn cache_statement(
        &self,
        sql: &str,
        parameter_types: &[Oid],
        command: Command,
    ) -> Result<Arc<ParsedStatement>> {
        let state = &self.server_state;
        let (memory_quota, plan_memory) = (&state.memory_quota, &state.executor.plan_memory);
        state.statement_cache.insert_statement(
            sql,
            parameter_types,
            command,
            memory_quota,
            plan_memory,
        )
    }
}

fn parse_commands(sql: &str) -> Result<Vec<Command>> {
    if let Some(catalog_query) = catalog::recognize_query(sql) {
        return Ok(vec![Command::Catalog(catalog_query)]);
    }
    // The parser reports its total each time, and the budget keeps the peak reserved.
    let reserve_memory = |total_bytes| Ok(with_temporary_bytes(|| charge_bytes(total_bytes))?);
    let statements = outrigger_query::parse_with_memory_limit(sql, &reserve_memory)?;
    let commands: Vec<_> = statements.into_iter().map(Command::Sql).collect();
    Ok(if commands.is_empty() { vec![Command::Empty] } else { commands })
}
