//! Plans and binds a lookup against the schema of the read view that it will use.

use std::sync::Arc;

use outrigger_apply::freshness::{ReadConsistency, ViewUnavailable};
use outrigger_index::metadata::Metadata;
use outrigger_pg::{ClientError, SqlState};
use outrigger_query::Execution;

use super::arguments::Arguments;
use super::context::StatementContext;
use super::cursor::{Cursor, ViewReader};
use super::plan_cache::{CachedPlan, PlanScope, Query};
use super::scheduler::Executor;
use crate::refusal::Result;

/// A planning or binding step, and its inputs that do not depend on the schema.
struct QueryStep<'a, T> {
    run: fn(&Query, &Arguments, &PlanScope<'_>) -> Result<T>,
    query: &'a Query,
    arguments: &'a Arc<Arguments>,
    context: &'a StatementContext<'a>,
}

impl Executor {
    /// The plan that describes `query`. A strong or `min_lsn` read must see earlier schema changes,
    /// so it waits for a read view.
    pub async fn plan_query(
        &self,
        query: &Query,
        context: &StatementContext<'_>,
    ) -> Result<Arc<CachedPlan>> {
        let arguments = Arguments::get_empty();
        let step =
            QueryStep { run: |query, _, scope| query.get_plan(scope), query, arguments, context };
        let cached_plan = self.run_on_latest_metadata(&step).await?;
        if context.snapshot.is_some() || !context.consistency.needs_probe() {
            return Ok(cached_plan);
        }
        let table = &cached_plan.plan.table;
        let limiter = cached_plan
            .get_cached_limiter()
            .unwrap_or_else(|| self.admission.get_limiter(&table.to_string()));
        let permit = self.admission.admit_lookup(Some(&limiter))?;
        let view = self.acquire_view(Some(table), context).await?;
        drop(permit);
        self.run_on_metadata(&step, view.get_metadata()).await?
    }

    pub async fn open_cursor(
        &self,
        query: &Query,
        arguments: &Arc<Arguments>,
        context: &StatementContext<'_>,
    ) -> Result<Cursor> {
        let step = QueryStep { run: Query::bind_arguments, query, arguments, context };
        let (mut cached_plan, scan) = self.run_on_latest_metadata(&step).await?;
        let limiter = cached_plan.get_limiter(&self.admission, &scan.access.name);
        let permit = Some(self.admission.admit_lookup(Some(&limiter))?);
        // Created before the wait, so that the key ranges are charged during it.
        let mut execution = Execution::new(scan, context.memory_quota)?;
        let view = self.acquire_view(Some(&cached_plan.plan.table), context).await?;
        let metadata = view.get_metadata();
        if !cached_plan.is_for_metadata(metadata) {
            drop(execution);
            let (current_plan, scan) = Box::pin(self.run_on_metadata(&step, metadata)).await??;
            // The view is fresh only for the table that the name resolved to before.
            if current_plan.plan.table != cached_plan.plan.table {
                return Err(ViewUnavailable::Building(cached_plan.plan.table.clone()).into());
            }
            (cached_plan, execution) = (current_plan, Execution::new(scan, context.memory_quota)?);
        }
        let table_name = &cached_plan.plan.table;
        let table_index = (metadata.schema.find_table_index(table_name))
            .filter(|&index| metadata.is_loaded(&metadata.schema.tables[index]))
            .ok_or_else(|| ViewUnavailable::Building(table_name.clone()))?;
        let position = view.get_position();
        let reader = ViewReader { view, table_index, cached_plan: cached_plan.clone(), execution };
        Ok(Cursor { cached_plan, position, limiter, reader: Some(Box::new(reader)), permit })
    }

    /// The outer error is from a deadline or the budget, and the inner one from the step itself.
    async fn run_on_metadata<T: Send + 'static>(
        &self,
        step: &QueryStep<'_, T>,
        metadata: &Arc<Metadata>,
    ) -> Result<Result<T>> {
        let &QueryStep { run, query, arguments, context } = step;
        let scope = PlanScope { metadata, settings: context.settings, memory: &self.plan_memory };
        if let Some(result) = context.try_step_inline(|| run(query, arguments, &scope))? {
            return Ok(result);
        }
        let (query, arguments, metadata) = (query.clone(), arguments.clone(), metadata.clone());
        let (settings, memory) = (context.settings.clone(), self.plan_memory.clone());
        Box::pin(self.run_long_step(context, move || {
            let scope = PlanScope { metadata: &metadata, settings: &settings, memory: &memory };
            run(&query, &arguments, &scope)
        }))
        .await
    }

    /// Runs `step` on the metadata that the read view will most likely have.
    async fn run_on_latest_metadata<T: Send + 'static>(
        &self,
        step: &QueryStep<'_, T>,
    ) -> Result<T> {
        if let Some(snapshot) = step.context.snapshot {
            return self.run_on_metadata(step, snapshot.get_metadata()).await?;
        }
        match self.try_latest_metadata(step).await? {
            Ok(output) => Ok(output),
            Err(error) => Box::pin(self.retry_on_other_metadata(step, error)).await,
        }
    }

    async fn try_latest_metadata<T: Send + 'static>(
        &self,
        step: &QueryStep<'_, T>,
    ) -> Result<Result<T>> {
        let (metadata, is_reconciled) = (self.view_registry)
            .read_views(|views| (views.get_metadata(), views.get_reconciled_view().is_some()));
        let allows_any_staleness = step.context.consistency == ReadConsistency::default()
            && !metadata.schema.tables.is_empty();
        // A schema that is not reconciled may lack a declared index, so its refusal is not final.
        let is_final = is_reconciled || allows_any_staleness;
        let result = self.run_on_metadata(step, &metadata).await?;
        Ok(result
            .map_err(|error| if is_final { error } else { ViewUnavailable::Unconfirmed.into() }))
    }

    /// `error` is what `step` returned on the latest metadata.
    async fn retry_on_other_metadata<T: Send + 'static>(
        &self,
        step: &QueryStep<'_, T>,
        error: ClientError,
    ) -> Result<T> {
        let consistency = &step.context.consistency;
        if consistency.needs_probe() {
            // The statement may depend on a schema change that has not arrived yet.
            return match self.acquire_snapshot(step.context).await {
                Ok(_) => self.try_latest_metadata(step).await?,
                Err(cause) if cause.code == SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE => {
                    Err(error)
                }
                Err(cause) => Err(cause),
            };
        }
        if *consistency == ReadConsistency::default() {
            // Early in a rebuild, the table exists only in the read view from before the rebuild.
            let versions = self.view_registry.read_views(|views| views.list_superseded_metadata());
            for metadata in versions {
                if let Ok(output) = self.run_on_metadata(step, &metadata).await? {
                    return Ok(output);
                }
            }
        }
        Err(error)
    }
}
