//! Handles the messages of the simple and the extended query protocol.

use outrigger_pg::{ClientError, Oid, SqlState};

use super::backend::{self, DataRowEncoder};
use super::buffers::BufferedSocket;
use super::frontend::{Bind, Message, Target, build_protocol_error};
use crate::executor::{Arguments, RowSink, check_parameter_count};
use crate::refusal::Result;
use crate::session::{
    CommandResult, Fetch, Formats, ParsedStatement, PortalState, ResultSet, Session,
};

pub struct MessageHandler<'a> {
    pub socket: &'a mut BufferedSocket,
    pub session: &'a mut Session,
}

impl MessageHandler<'_> {
    /// The large futures are boxed, so that their size does not slow down the other messages.
    pub(super) async fn handle_message(&mut self, message: Message<'_>) -> Result<()> {
        let completion_tag = match message {
            Message::Query(sql) => return Box::pin(self.handle_query(sql)).await,
            Message::Parse { name, sql, types } => Box::pin(self.handle_parse(name, sql, &types))
                .await
                .map(|()| backend::PARSE_COMPLETE)?,
            Message::Bind(bind) => self.handle_bind(bind).map(|()| backend::BIND_COMPLETE)?,
            Message::Describe(target, name) => return self.handle_describe(target, name),
            Message::Execute { portal, max_rows } => {
                return Box::pin(self.handle_execute(portal, max_rows)).await;
            }
            Message::Close(target, name) => {
                match target {
                    Target::Statement => self.session.close_statement(name),
                    Target::Portal => self.session.close_portal(name),
                }
                backend::CLOSE_COMPLETE
            }
            Message::Flush | Message::Sync => return Ok(()),
            Message::FunctionCall => {
                return Err(ClientError::new(
                    SqlState::FEATURE_NOT_SUPPORTED,
                    "FunctionCall is not supported",
                )
                .with_hint("Call functions, such as those for large objects, on the source."));
            }
        };
        backend::write_empty_message(&mut self.socket.output_buffer, completion_tag);
        Ok(())
    }

    async fn handle_query(&mut self, sql: &str) -> Result<()> {
        self.session.close_statement("");
        self.session.close_portal("");
        if let Some(parsed) = self.session.parameterize_literals(sql) {
            return self.run_statement(&parsed).await;
        }
        let (commands, _reservation) = self.session.parse_commands(sql).await?;
        let is_multi_statement = commands.len() > 1;
        for command in commands {
            if is_multi_statement {
                self.session.begin_implicit_transaction();
            }
            self.run_statement(&ParsedStatement::new_uncached(command)).await?;
            self.session.begin_next_statement().await;
        }
        Ok(())
    }

    /// One statement of a query string.
    async fn run_statement(&mut self, parsed: &ParsedStatement) -> Result<()> {
        let outcome = self.session.start_statement(parsed, Arguments::get_empty(), None).await?;
        let columns = match &outcome {
            CommandResult::Rows(rows) => Some(rows.get_columns()),
            CommandResult::Fetch(fetch) => self.session.get_fetch_columns(fetch),
            _ => None,
        };
        if columns.is_some() {
            backend::write_row_description(
                &mut self.socket.output_buffer,
                columns,
                &Formats::default(),
            )?;
        }
        self.send_result(outcome, Formats::default(), None).await?;
        if self.socket.output_buffer.needs_flush() {
            self.socket.flush().await.map_err(ClientError::client_disconnected)?;
        }
        Ok(())
    }

    async fn handle_parse(&mut self, name: &str, sql: &str, types: &[Oid]) -> Result<()> {
        let parsed = if name.is_empty() {
            // If this Parse fails, a Bind must not find the previous unnamed statement.
            self.session.close_statement(name);
            self.session.parse_unnamed(sql, types).await?
        } else {
            self.session.parse_statement(sql, types).await?
        };
        let prepared = self.session.prepare_statement(parsed).await?;
        self.session.store_statement(name, prepared)
    }

    fn handle_bind(&mut self, bind: Bind<'_>) -> Result<()> {
        let prepared = self.session.get_statement(bind.statement)?.clone();
        let types = prepared.description.get_parameter_types();
        check_parameter_count(bind.parameters.len(), types.len())?;
        let columns = self.session.get_statement_columns(&prepared);
        if !bind.parameter_formats.is_valid_for_count(types.len())
            || columns.is_some_and(|columns| !bind.result_formats.is_valid_for_count(columns.len()))
        {
            return Err(build_protocol_error("the bind message has the wrong number of formats"));
        }
        let mut arguments = Arguments::with_prepare_zone(prepared.zone.clone());
        for (index, (&value, ty)) in bind.parameters.iter().zip(types).enumerate() {
            arguments.push(value, bind.parameter_formats.is_binary(index).then(|| ty.get_oid()));
        }
        self.session.bind_portal(bind.portal, prepared, arguments, bind.result_formats)
    }

    fn handle_describe(&mut self, target: Target, name: &str) -> Result<()> {
        let (session, out) = (&*self.session, &mut self.socket.output_buffer);
        match target {
            Target::Statement => {
                let prepared = session.get_statement(name)?;
                backend::write_parameter_description(
                    out,
                    prepared.description.get_parameter_types(),
                )?;
                backend::write_row_description(
                    out,
                    session.get_statement_columns(prepared),
                    &Formats::default(),
                )?;
            }
            Target::Portal => {
                let portal = session.get_portal(name)?;
                backend::write_row_description(
                    out,
                    session.get_portal_columns(portal),
                    &portal.formats,
                )?;
            }
        }
        Ok(())
    }

    async fn handle_execute(&mut self, portal: &str, max_rows: Option<u64>) -> Result<()> {
        let (outcome, formats) = self.resume_portal(portal).await?;
        let is_empty = matches!(outcome, CommandResult::Empty);
        let state = self.send_result(outcome, formats, max_rows).await?;
        if !is_empty {
            self.session.set_portal_state(portal, state);
        }
        Ok(())
    }

    /// Starts a portal, or resumes it.
    async fn resume_portal(&mut self, portal: &str) -> Result<(CommandResult, Formats)> {
        let (state, formats) = self.session.take_portal_state(portal)?;
        let outcome = match state {
            PortalState::Bound(prepared, arguments) => {
                let columns = prepared.description.get_columns();
                let outcome =
                    self.session.start_statement(&prepared.parsed, &arguments, columns).await?;
                if let CommandResult::Rows(rows @ ResultSet::Local { .. }) = &outcome {
                    self.session.reserve_portal_result(portal, rows)?;
                }
                // An empty portal can be executed any number of times.
                if matches!(outcome, CommandResult::Empty) {
                    self.session.set_portal_state(portal, PortalState::Bound(prepared, arguments));
                }
                outcome
            }
            PortalState::Open(rows) => CommandResult::Rows(rows),
            PortalState::Fetching(fetch) => CommandResult::Fetch(fetch),
            PortalState::Finished => return Err(build_portal_not_runnable_error(portal)),
        };
        Ok((outcome, formats))
    }

    /// Sends a command's result, and returns the portal's new state.
    async fn send_result(
        &mut self,
        outcome: CommandResult,
        formats: Formats,
        max_rows: Option<u64>,
    ) -> Result<PortalState> {
        let out = &mut self.socket.output_buffer;
        let mut state = PortalState::Finished;
        match outcome {
            CommandResult::Empty => backend::write_empty_message(out, backend::EMPTY_QUERY),
            CommandResult::Complete(tag) => backend::write_command_complete(out, tag, None),
            CommandResult::CompleteWithWarning(tag, warning) => {
                backend::write_error_or_notice(out, "WARNING", &warning);
                backend::write_command_complete(out, tag, None);
            }
            CommandResult::Rows(mut rows) => {
                let row_count = self.send_rows(&mut rows, formats, false, max_rows).await?;
                let out = &mut self.socket.output_buffer;
                match rows {
                    _ if Some(row_count) == max_rows => {
                        backend::write_empty_message(out, backend::PORTAL_SUSPENDED)
                    }
                    ResultSet::Local { tag: Some(tag), .. } => {
                        backend::write_command_complete(out, tag, None)
                    }
                    _ => backend::write_command_complete(out, "SELECT", Some(row_count)),
                }
                state = PortalState::Open(rows);
            }
            CommandResult::Fetch(fetch) => {
                state = Box::pin(self.execute_fetch(fetch, formats, max_rows)).await?
            }
        }
        Ok(state)
    }

    async fn execute_fetch(
        &mut self,
        fetch: Fetch,
        formats: Formats,
        max_rows: Option<u64>,
    ) -> Result<PortalState> {
        let CommandResult::Rows(mut rows) = self.resume_portal(&fetch.cursor).await?.0 else {
            return Err(build_portal_not_runnable_error(&fetch.cursor));
        };
        let max_rows = max_rows.filter(|_| !fetch.is_move);
        let row_limit = [fetch.count, max_rows].into_iter().flatten().min();
        let row_count = self.send_rows(&mut rows, formats, fetch.is_move, row_limit).await?;
        self.session.set_portal_state(&fetch.cursor, PortalState::Open(rows));
        if Some(row_count) == max_rows {
            backend::write_empty_message(&mut self.socket.output_buffer, backend::PORTAL_SUSPENDED);
            return Ok(PortalState::Fetching(Fetch {
                count: fetch.count.map(|requested_count| requested_count - row_count),
                ..fetch
            }));
        }
        backend::write_command_complete(
            &mut self.socket.output_buffer,
            if fetch.is_move { "MOVE" } else { "FETCH" },
            Some(row_count),
        );
        Ok(PortalState::Finished)
    }

    async fn send_rows(
        &mut self,
        rows: &mut ResultSet,
        formats: Formats,
        discards_rows: bool,
        row_limit: Option<u64>,
    ) -> Result<u64> {
        let style = &self.session.get_settings().style;
        let encoder = (!discards_rows).then(|| DataRowEncoder { formats, style: style.clone() });
        self.session.fetch_rows(rows, encoder, row_limit, self.socket).await
    }
}

fn build_portal_not_runnable_error(portal: &str) -> ClientError {
    ClientError::new(
        SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
        format!("portal \"{portal}\" cannot be run"),
    )
}
