//! The executor's state, and the waits that all kinds of statement share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_pg::names::TableName;
use outrigger_store::{ReadView, ViewRegistry, ZoneUnavailable};
use outrigger_value::NamedZone;
use outrigger_value::budget::Quota;
use tokio::sync::Semaphore;

use super::context::{Deadline, StatementContext};
use super::plan_cache::PlanMemory;
use crate::admission::AdmissionController;
use crate::options::Options;
use crate::refusal::Result;
use crate::scan_threads::{ScanThreads, acquire_permit, get_scan_thread_count};

/// How many more long steps than scan threads may be in progress, and so hold temporary memory.
const EXTRA_LONG_STEP_COUNT: usize = 3;

pub struct Executor {
    pub view_registry: Arc<ViewRegistry>,
    pub admission: AdmissionController,
    pub plan_memory: Arc<PlanMemory>,
    pub(super) scan_threads: ScanThreads,
    /// Takes the role of an index's scan permits for steps that belong to no index.
    long_step_semaphore: Arc<Semaphore>,
    ingress_deadline: Option<Duration>,
    processing_timeout: Option<Duration>,
}

impl Executor {
    pub fn new(
        view_registry: Arc<ViewRegistry>,
        options: &Options,
        memory_quota: Arc<Quota>,
    ) -> Executor {
        let thread_count = get_scan_thread_count();
        Executor {
            view_registry,
            admission: AdmissionController::new(options.max_pending, options.max_pending_per_index),
            plan_memory: Arc::new(PlanMemory::new(memory_quota)),
            scan_threads: ScanThreads::new(thread_count),
            long_step_semaphore: Arc::new(Semaphore::new(thread_count + EXTRA_LONG_STEP_COUNT)),
            ingress_deadline: options.ingress_deadline,
            processing_timeout: options.processing_timeout,
        }
    }

    pub(super) fn get_ingress_deadline(&self, awaited_event: &'static str) -> Deadline {
        Deadline::Ingress(self.ingress_deadline, awaited_event)
    }

    pub(super) fn start_processing_deadline(&self) -> Deadline {
        Deadline::Processing(self.processing_timeout, Instant::now())
    }

    /// Runs `step` on this thread, and again on a scan thread if it exhausts its work here.
    pub async fn run_step<T: Send + 'static>(
        &self,
        context: &StatementContext<'_>,
        step: impl Fn() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if let Some(result) = context.try_step_inline(&step)? {
            return result;
        }
        Box::pin(self.run_long_step(context, step)).await?
    }

    /// Runs `step` on a scan thread, under the deadlines of `context`.
    pub async fn run_long_step<T: Send + 'static>(
        &self,
        context: &StatementContext<'_>,
        step: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let _pending_permit = self.admission.admit_lookup(None)?;
        let deadline = self.get_ingress_deadline("a scan thread");
        let _step_permit =
            context.run_with_deadline(deadline, acquire_permit(&self.long_step_semaphore)).await?;
        let step = self.scan_threads.run_step(context.memory_quota, step);
        context.run_with_deadline(self.start_processing_deadline(), step).await?
    }

    /// One read view of all tables, for a REPEATABLE READ transaction.
    pub async fn acquire_snapshot(&self, context: &StatementContext<'_>) -> Result<Arc<ReadView>> {
        let _permit = self.admission.admit_lookup(None)?;
        self.acquire_view(None, context).await
    }

    /// A read view in which `table`, or else every table, meets the consistency of `context`.
    pub(super) async fn acquire_view(
        &self,
        table: Option<&TableName>,
        context: &StatementContext<'_>,
    ) -> Result<Arc<ReadView>> {
        let get_available_view = || self.view_registry.get_view(table?, &context.consistency).ok();
        if let Some(view) = context.snapshot.cloned().or_else(get_available_view) {
            return Ok(view);
        }
        let deadline = self.get_ingress_deadline("the store to catch up");
        let view = self.view_registry.wait_for_view(table, &context.consistency);
        Ok(Box::pin(context.run_with_deadline(deadline, view)).await??)
    }

    /// Waits for the follower to measure `zone` on the source.
    pub async fn wait_for_time_zone(
        &self,
        zone: &Arc<NamedZone>,
        context: &StatementContext<'_>,
    ) -> Result<Result<(), ZoneUnavailable>> {
        let _permit = self.admission.admit_lookup(None)?;
        let deadline = self.get_ingress_deadline("the source's time zone rules");
        context
            .run_with_deadline(deadline, self.view_registry.time_zones.wait_for_rules(zone))
            .await
    }
}
