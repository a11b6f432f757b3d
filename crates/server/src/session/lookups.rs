//! Plans, opens and fetches a session's lookups through the executor.

use std::sync::Arc;
use std::time::Instant;

use outrigger_pg::names::display_identifier;
use outrigger_pg::{ClientError, SqlState};
use outrigger_query::{IsolationLevel, ResultColumn, RowEncoder, RowRequest};

use super::result_set::{ResultSet, build_snapshot_too_old_error};
use super::state::Session;
use super::transaction::Snapshot;
use crate::executor::{Arguments, CachedPlan, Query, RowSink};
use crate::refusal::Result;

impl Session {
    /// Takes the snapshot of a REPEATABLE READ transaction, at its first query.
    pub(super) async fn begin_read(&mut self) -> Result<()> {
        match self.transaction.snapshot {
            Snapshot::Expired => {
                return Err(build_snapshot_too_old_error(
                    self.server_state.options.snapshot_timeout,
                ));
            }
            Snapshot::Held(ref view, _) if view.is_revoked() => {
                return Err(ClientError::revoked_snapshot());
            }
            Snapshot::NotTaken
                if self.get_settings().get_isolation() == IsolationLevel::RepeatableRead =>
            {
                let view = self
                    .server_state
                    .executor
                    .acquire_snapshot(&self.build_statement_context())
                    .await?;
                self.transaction.snapshot_consistency = self.build_statement_context().consistency;
                self.transaction.snapshot = Snapshot::Held(view, Instant::now());
            }
            Snapshot::NotTaken | Snapshot::Held(..) => {}
        }
        self.transaction.has_read = true;
        Ok(())
    }

    /// Fails if the session requires a stronger consistency than when its snapshot was taken.
    fn require_fresh_snapshot(&self) -> Result<()> {
        let Snapshot::Held(view, _) = &self.transaction.snapshot else { return Ok(()) };
        let (snapshot_consistency, current_consistency) =
            (self.transaction.snapshot_consistency, self.build_statement_context().consistency);
        let setting = if current_consistency.strong_since.is_some()
            && snapshot_consistency.strong_since.is_none()
        {
            "outrigger.consistency"
        } else if current_consistency.min_lsn
            > snapshot_consistency.min_lsn.max(Some(view.get_position()))
        {
            "outrigger.min_lsn"
        } else {
            return Ok(());
        };
        let message = format!("this transaction took its snapshot before {setting} was set");
        Err(ClientError::new(SqlState::ACTIVE_SQL_TRANSACTION, message)
            .with_hint("SET it before the transaction's first SELECT, or use READ COMMITTED."))
    }

    pub(super) async fn plan_query(&self, query: &Query) -> Result<Arc<CachedPlan>> {
        self.get_settings().check_search_path(query.get_lookup())?;
        self.server_state.executor.plan_query(query, &self.build_statement_context()).await
    }

    /// `described_columns` are those of the RowDescription that the client has received.
    pub(super) async fn open_lookup(
        &mut self,
        query: &Query,
        arguments: &Arc<Arguments>,
        described_columns: Option<&[ResultColumn]>,
    ) -> Result<ResultSet> {
        self.get_settings().check_search_path(query.get_lookup())?;
        self.begin_read().await?;
        self.require_fresh_snapshot()?;
        let cursor = self
            .server_state
            .executor
            .open_cursor(query, arguments, &self.build_statement_context())
            .await?;
        let columns = &cursor.cached_plan.plan.columns[..];
        // The settings may have changed by the time that a cursor is fetched from.
        self.get_settings().check_statement(&[], &cursor.cached_plan.plan.dependencies)?;
        if described_columns
            .is_some_and(|described_columns| !has_same_description(described_columns, columns))
        {
            return Err(ClientError::plan_changed());
        }
        let opened_at = match self.transaction.snapshot {
            Snapshot::Held(_, acquired_at) => acquired_at,
            Snapshot::NotTaken | Snapshot::Expired => self.arrival_time,
        };
        Ok(ResultSet::Lookup { cursor, opened_at })
    }

    /// Writes up to `max_rows` rows, and returns their number. With no `encoder`, only counts them.
    pub async fn fetch_rows<E: RowEncoder + Clone + Send + 'static>(
        &self,
        rows: &mut ResultSet,
        encoder: Option<E>,
        max_rows: Option<u64>,
        sink: &mut impl RowSink,
    ) -> Result<u64> {
        self.check_transaction_not_aborted()?;
        while let Err(error) = self.get_settings().require_zone_rules(rows.get_columns()) {
            Box::pin(self.wait_for_time_zone(error)).await?;
        }
        let mut request = RowRequest::new(encoder, rows.get_columns(), max_rows)
            .map_err(|error| self.add_text_format_hint(error, rows.get_columns()))?;
        let (executor, context) = (&self.server_state.executor, self.build_statement_context());
        match rows {
            ResultSet::Lookup { cursor, .. } => {
                let plan = &cursor.cached_plan.plan;
                self.get_settings().check_lookup(&plan.columns, &plan.dependencies)?;
                executor.fetch_rows(cursor, &mut request, sink, &context).await?;
            }
            ResultSet::Local { columns, rows, .. } => {
                Box::pin(executor.fetch_local_rows(rows, columns, &mut request, sink, &context))
                    .await?;
            }
            ResultSet::Expired => {
                return Err(build_snapshot_too_old_error(
                    self.server_state.options.snapshot_timeout,
                ));
            }
        }
        Ok(request.get_row_count())
    }

    /// If every column could be sent as text, `error` is about the binary format of one.
    fn add_text_format_hint(&self, error: ClientError, columns: &[ResultColumn]) -> ClientError {
        let style = &self.get_settings().style;
        let has_text = columns.iter().all(|column| column.ty.require_text(style).is_ok());
        match columns.iter().find(|column| column.ty.require_binary().is_err()) {
            Some(column) if has_text && error.code == SqlState::FEATURE_NOT_SUPPORTED => {
                let name = display_identifier(&column.name);
                error.with_hint(format!("Select {name}::text, or request results in text format."))
            }
            _ => error,
        }
    }
}

fn has_same_description(
    previous_columns: &[ResultColumn],
    current_columns: &[ResultColumn],
) -> bool {
    fn describe_column(column: &ResultColumn) -> impl PartialEq {
        (&column.name, column.ty.get_oid(), column.ty.get_typmod())
    }
    std::ptr::eq(previous_columns, current_columns)
        || previous_columns
            .iter()
            .map(describe_column)
            .eq(current_columns.iter().map(describe_column))
}
