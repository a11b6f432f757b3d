//! Results that are computed without reading the store: SHOW, EXPLAIN, and a SELECT with no table.

use std::sync::Arc;

use outrigger_pg::ClientError;
use outrigger_pg::position::Lsn;
use outrigger_query::{
    NameOrAll, PlanContext, ResultColumn, TablelessPlan, TablelessSelect, TablelessValue,
};

use super::parsed::ParsedStatement;
use super::result_set::{ResultSet, build_text_columns};
use super::state::Session;
use super::transaction::Snapshot;
use crate::executor::{Arguments, Query, Row};
use crate::refusal::Result;
use crate::settings::{definitions, parse};

pub const EXPLAIN_COLUMN: &str = "QUERY PLAN";

pub fn build_show_columns(target: &NameOrAll) -> Vec<ResultColumn> {
    match target {
        NameOrAll::All => build_text_columns(&["name", "setting", "description"]),
        NameOrAll::Named(name) => build_text_columns(&[
            definitions::find_setting(name).map_or(name, |(canonical_name, ..)| canonical_name)
        ]),
    }
}

impl Session {
    pub(super) fn execute_show(&self, target: &NameOrAll) -> Result<ResultSet> {
        let rows = match target {
            NameOrAll::Named(name) => [vec![Some(self.get_setting(name)?.into())]].into(),
            NameOrAll::All => (definitions::SETTINGS.iter())
                .map(|(name, ..)| {
                    let value = self.get_setting(&name.to_ascii_lowercase())?;
                    Ok(vec![Some((*name).into()), Some(value.into()), None])
                })
                .collect::<Result<_>>()?,
        };
        Ok(ResultSet::Local { columns: build_show_columns(target), rows, tag: Some("SHOW") })
    }

    /// The position of the transaction's snapshot, or else of the latest read view.
    pub fn get_position(&self) -> Lsn {
        let position = match &self.transaction.snapshot {
            Snapshot::Held(view, _) => Some(view.get_position()),
            _ => self
                .server_state
                .executor
                .view_registry
                .read_views(|views| views.get_latest_view().map(|view| view.get_position())),
        };
        position.unwrap_or_default()
    }

    fn get_setting(&self, name: &str) -> Result<String> {
        match name {
            "outrigger.position" => Ok(self.get_position().to_string()),
            _ => self
                .get_settings()
                .get(name)
                .ok_or_else(|| parse::build_unsupported_show_error(name)),
        }
    }

    pub(super) async fn execute_explain(
        &self,
        query: &Query,
        arguments: &Arc<Arguments>,
    ) -> Result<ResultSet> {
        let (cached_plan, arguments) = (self.plan_query(query).await?, arguments.clone());
        let zone = self.get_settings().style.zone.clone();
        let step = move || {
            arguments.with_datums(&cached_plan.plan.parameters, &zone, |datums| {
                cached_plan.plan.explain(datums, arguments.get_zones(&zone))
            })
        };
        let lines = self.run_step(step).await?;
        let rows = lines.into_iter().map(|line| vec![Some(line.into())]).collect();
        let columns = build_text_columns(&[EXPLAIN_COLUMN]);
        Ok(ResultSet::Local { columns, rows, tag: Some("EXPLAIN") })
    }

    pub(super) async fn plan_tableless_select(
        &self,
        select: &Arc<TablelessSelect>,
        parsed: &ParsedStatement,
    ) -> Result<TablelessPlan> {
        self.run_step(self.create_planning_step(select, parsed)).await
    }

    fn create_planning_step(
        &self,
        select: &Arc<TablelessSelect>,
        parsed: &ParsedStatement,
    ) -> impl Fn() -> Result<TablelessPlan> + Send + use<> {
        let metadata = self.server_state.executor.view_registry.get_metadata();
        let (select, settings, parameter_types) =
            (select.clone(), self.get_settings().clone(), parsed.parameter_types.clone());
        move || {
            select.build_plan(&PlanContext {
                metadata: &metadata,
                user: &settings.user,
                search_path: &settings.search_path,
                parameter_types: &parameter_types,
            })
        }
    }

    pub(super) async fn execute_tableless_select(
        &mut self,
        select: &Arc<TablelessSelect>,
        parsed: &ParsedStatement,
        arguments: &Arc<Arguments>,
    ) -> Result<ResultSet> {
        let build_plan = self.create_planning_step(select, parsed);
        let (arguments, settings) = (arguments.clone(), self.get_settings().clone());
        // One step plans and binds, so the plan exists only under a budget.
        let step = move || {
            let (plan, zone) = (build_plan()?, &settings.style.zone);
            settings.check_statement(&plan.columns, &plan.dependencies)?;
            let values = arguments.with_datums(&plan.parameters, zone, |datums| {
                plan.bind(datums, arguments.get_zones(zone))
            })?;
            Ok((plan.columns, values))
        };
        let (columns, values) = self.run_step(step).await?;
        let row =
            values.into_iter().map(|value| self.evaluate_value(value)).collect::<Result<Row>>()?;
        Ok(ResultSet::Local { columns, rows: [row].into(), tag: None })
    }

    async fn run_step<T: Send + 'static>(
        &self,
        step: impl Fn() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.server_state.executor.run_step(&self.build_statement_context(), step).await
    }

    fn evaluate_value(&mut self, value: TablelessValue) -> Result<Option<Vec<u8>>, ClientError> {
        let text = match value {
            TablelessValue::Constant(datum) => return Ok(datum),
            TablelessValue::BackendPid => {
                return Ok(Some(self.cancel_key.process_id.to_be_bytes().into()));
            }
            TablelessValue::Version => {
                let source_version = self.get_setting("server_version")?;
                Some(format!(
                    "PostgreSQL {source_version} on Outrigger {}",
                    env!("CARGO_PKG_VERSION")
                ))
            }
            TablelessValue::CurrentSchema => self.get_current_schema(),
            TablelessValue::CurrentDatabase => {
                Some(self.get_settings().inherited_settings.database.clone())
            }
            TablelessValue::CurrentUser => Some(self.get_settings().user.clone()),
            TablelessValue::CurrentSetting { name, missing_ok: true } if name.contains('.') => {
                self.get_setting(&name).ok()
            }
            TablelessValue::CurrentSetting { name, .. } => Some(self.get_setting(&name)?),
            TablelessValue::SetConfig { name, value, is_local } => {
                self.transaction.set_setting(&name, value.as_deref(), is_local)?;
                Some(self.get_setting(&name)?)
            }
        };
        Ok(text.map(String::into_bytes))
    }

    /// The first schema on the path that is known to exist.
    fn get_current_schema(&self) -> Option<String> {
        let metadata = self.server_state.executor.view_registry.get_metadata();
        let exists = |schema: &&String| {
            matches!(schema.as_str(), "public" | "pg_catalog")
                || metadata.schema.tables.iter().any(|table| table.name.schema == **schema)
        };
        self.get_settings().search_path.iter().find(exists).cloned()
    }
}
