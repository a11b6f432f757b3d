//! Prepares and starts each kind of statement.

use std::sync::Arc;

use outrigger_query::{ResultColumn, Statement};

use super::formats::Formats;
use super::local_results::{self, EXPLAIN_COLUMN};
use super::parsed::{Command, ParsedStatement};
use super::portal::{CommandResult, PortalState, PreparedStatement, StatementDescription};
use super::result_set::{ResultSet, build_text_columns};
use super::state::Session;
use super::transaction::BlockState;
use crate::executor::Arguments;
use crate::refusal::Result;

impl Session {
    /// Determines the types of a statement's parameters and result.
    pub async fn prepare_statement(
        &self,
        parsed: Arc<ParsedStatement>,
    ) -> Result<PreparedStatement> {
        self.check_command_allowed(&parsed.command)?;
        let describe_rows = |parameters, columns| StatementDescription::Other {
            parameters,
            columns: Some(columns),
        };
        let mut description =
            match (&parsed.command, parsed.command.get_inner_statement(), &parsed.query) {
                (_, Some(Statement::Explain(_)), Some(query)) => describe_rows(
                    self.plan_query(query).await?.plan.parameters.clone(),
                    build_text_columns(&[EXPLAIN_COLUMN]),
                ),
                (_, _, Some(query)) => {
                    StatementDescription::Lookup(self.plan_query(query).await?.description.clone())
                }
                (_, Some(Statement::TablelessSelect(select)), _) => {
                    let plan = self.plan_tableless_select(select, &parsed).await?;
                    describe_rows(plan.parameters, plan.columns)
                }
                (_, Some(Statement::Show(target)), _) => {
                    describe_rows(Vec::new(), local_results::build_show_columns(target))
                }
                (Command::Catalog(catalog_query), ..) => describe_rows(
                    catalog_query.get_parameter_types(&parsed.parameter_types),
                    catalog_query.describe_columns(),
                ),
                _ => StatementDescription::EMPTY,
            };
        if let Command::Sql(Statement::Declare { .. }) = parsed.command {
            description = StatementDescription::Other {
                parameters: description.get_parameter_types().into(),
                columns: None,
            };
        }
        Ok(PreparedStatement {
            parsed,
            description,
            zone: self.get_settings().style.zone.clone(),
            reservations: None,
        })
    }

    /// Executes a command, or opens its result if it returns rows. `described_columns` are those of
    /// the RowDescription that the client has received.
    pub async fn start_statement(
        &mut self,
        parsed: &ParsedStatement,
        arguments: &Arc<Arguments>,
        described_columns: Option<&[ResultColumn]>,
    ) -> Result<CommandResult> {
        loop {
            match self.try_start_statement(parsed, arguments, described_columns).await {
                Err(error) => Box::pin(self.wait_for_time_zone(error)).await?,
                outcome => return outcome,
            }
        }
    }

    async fn try_start_statement(
        &mut self,
        parsed: &ParsedStatement,
        arguments: &Arc<Arguments>,
        described_columns: Option<&[ResultColumn]>,
    ) -> Result<CommandResult> {
        self.check_command_allowed(&parsed.command)?;
        let mut rows = match (&parsed.command, parsed.command.get_inner_statement(), &parsed.query)
        {
            (_, Some(Statement::Explain(_)), Some(query)) => {
                Box::pin(self.execute_explain(query, arguments)).await?
            }
            (_, _, Some(query)) => self.open_lookup(query, arguments, described_columns).await?,
            (_, Some(Statement::TablelessSelect(select)), _) => {
                // In Postgres too, a SELECT with no table takes the transaction's snapshot.
                if self.transaction.is_explicit() {
                    self.begin_read().await?;
                }
                Box::pin(self.execute_tableless_select(select, parsed, arguments)).await?
            }
            (_, Some(Statement::Show(target)), _) => self.execute_show(target)?,
            (Command::Catalog(catalog_query), ..) => {
                let metadata = self.server_state.executor.view_registry.get_metadata();
                let types = catalog_query.get_parameter_types(&parsed.parameter_types);
                arguments.with_datums(&types, &self.get_settings().style.zone, |datums| {
                    catalog_query.execute_query(
                        types.first().zip(datums.first().copied()),
                        &metadata,
                        self.get_settings(),
                    )
                })?
            }
            (Command::Sql(statement), ..) => {
                return self.execute_utility(statement, &parsed.command);
            }
            (Command::Empty, ..) => return Ok(CommandResult::Empty),
        };
        let Command::Sql(Statement::Declare { cursor_name, is_holdable, .. }) = &parsed.command
        else {
            return Ok(CommandResult::Rows(rows));
        };
        if !is_holdable && self.get_block_state() != BlockState::Implicit {
            self.transaction.require_block("DECLARE CURSOR")?;
        }
        if let ResultSet::Lookup { cursor, .. } = &mut rows {
            cursor.release_permit();
        }
        self.add_portal(cursor_name, PortalState::Open(rows), Formats::default(), *is_holdable)?;
        Ok(CommandResult::Complete("DECLARE CURSOR"))
    }
}
