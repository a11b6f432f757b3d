//! The interface of delivery for the rest of the program.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::status::{
    DeliveryStatus, IndexState, IndexStatus, LeaseStatus, State, Status,
};
use outrigger_apply::verify_result::VerifyResult;
use outrigger_pg::diagnostic::Diagnostic;
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::block_in_place;
use tokio::time::timeout;

use crate::delivery_context::DeliveryContext;
use crate::driver::{Command, DriverHandle};
use crate::error::{DeliverError, Result};
use crate::machine::IndexReport;
use crate::quarantine::QuarantineListing;
use crate::verify::verify_index;

const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Handle {
    context: Arc<DeliveryContext>,
    drivers: watch::Receiver<BTreeMap<String, DriverHandle>>,
    /// Verifications share the keys of their document hashes, so they run one at a time.
    verify_lock: Arc<Mutex<()>>,
}

impl Handle {
    pub(crate) fn new(
        context: Arc<DeliveryContext>,
        drivers: watch::Receiver<BTreeMap<String, DriverHandle>>,
    ) -> Self {
        Handle { context, drivers, verify_lock: Arc::default() }
    }

    /// Completes the follower's `status`, in which a search index is ready once its rows are stored.
    pub fn add_delivery_status(&self, status: &mut Status) {
        let lease = self.context.lease.borrow();
        let (is_standby, held) =
            (lease.term.is_none(), lease.term.is_some_and(|term| term.is_valid_at(Instant::now())));
        status.lease = lease.status.clone().map(|status| LeaseStatus { held, ..status });
        drop(lease);
        let metadata = self.context.view_registry.get_metadata();
        for index in &mut status.indexes {
            let definition = metadata.schema.iter_definitions().find(|it| it.name == index.name);
            let Some(queue) = definition.and_then(|it| metadata.schema.find_queue(it)) else {
                continue;
            };
            let report = self
                .drivers
                .borrow()
                .get(&index.name)
                .and_then(|driver| driver.report.borrow().clone());
            match report.filter(|report| report.queue == queue) {
                Some(mut report) => {
                    // The driver has not seen the change of the lease yet.
                    report.progress.take_if(|_| report.is_standby != is_standby);
                    update_index_status(report, index);
                }
                None => {
                    index.delivery = Some(DeliveryStatus::default());
                    mark_building(index, None);
                }
            }
        }
        let is_building = status.indexes.iter().any(|index| index.state == IndexState::Building);
        if is_building && status.state == State::Following {
            status.state = State::Building;
        }
    }

    /// The first `limit` quarantined documents of each of `index_names`, or of every search index.
    pub fn list_quarantine(
        &self,
        index_names: &[String],
        limit: usize,
    ) -> Result<Vec<QuarantineListing>> {
        self.check_quarantine_access(index_names)?;
        let list = |(index, _, IndexReport { quarantine, .. })| {
            let documents =
                block_in_place(|| quarantine.list_documents(&self.context.store, limit))?;
            Ok(QuarantineListing { index, quarantined: quarantine.document_count, documents })
        };
        self.select_indexes(index_names).into_iter().map(list).collect()
    }

    /// Sends every quarantined document again, and returns once each has a result.
    pub async fn retry_quarantine(&self, index_names: &[String]) -> Result<()> {
        self.check_quarantine_access(index_names)?;
        for (name, driver, _) in self.select_indexes(index_names) {
            let (reply, completion) = oneshot::channel();
            _ = driver.commands.send(Command::RetryQuarantine(reply));
            if !matches!(timeout(RETRY_TIMEOUT, completion).await, Ok(Ok(()))) {
                return Err(DeliverError::new_unavailable(
                    format!("the retry of index {name} is not finished yet"),
                    "it continues in the background; `outrigger status` shows what delays the index",
                ));
            }
        }
        Ok(())
    }

    /// Compares the cluster with the stored rows of `table`, for `index_names` or all its search indexes.
    pub async fn verify_indexes(
        &self,
        table: &str,
        index_names: &[String],
        repair: bool,
    ) -> Vec<VerifyResult> {
        let _verify_guard = self.verify_lock.lock().await;
        let (metadata, mut results) = (self.context.view_registry.get_metadata(), Vec::new());
        for (name, driver, _) in self.select_indexes(index_names) {
            let definition = self.context.find_search_index(&metadata, &name).map(|it| it.0);
            let Some(definition) = definition.filter(|it| it.table.to_string() == table) else {
                continue;
            };
            let mut result =
                verify_index(&self.context, definition, &driver).await.unwrap_or_else(|error| {
                    VerifyResult {
                        failure: format_failure("not compared", &error),
                        ..VerifyResult::default()
                    }
                });
            (result.table, result.index) = (table.to_owned(), Some(name));
            if repair && result.has_mismatches() {
                match self.require_lease() {
                    Ok(()) => result.repairing = driver.commands.send(Command::Reindex).is_ok(),
                    Err(error) => result.failure = format_failure("not repaired", &error),
                }
            }
            results.push(result);
        }
        results
    }

    /// Of `index_names`, or of all if that is empty, the indexes that have a queue.
    fn select_indexes(&self, index_names: &[String]) -> Vec<(String, DriverHandle, IndexReport)> {
        let drivers = self.drivers.borrow();
        let selected =
            drivers.iter().filter(|(name, _)| index_names.is_empty() || index_names.contains(name));
        selected
            .filter_map(|(name, driver)| {
                Some((name.clone(), driver.clone(), driver.report.borrow().clone()?))
            })
            .collect()
    }

    fn check_quarantine_access(&self, index_names: &[String]) -> Result<()> {
        self.require_lease()?;
        let metadata = self.context.view_registry.get_metadata();
        match index_names
            .iter()
            .find(|name| self.context.find_search_index(&metadata, name).is_none())
        {
            Some(name) => Err(DeliverError::new_blocked(
                format!("there is no search index {name}"),
                "`outrigger status` lists the indexes",
            )),
            None => Ok(()),
        }
    }

    fn require_lease(&self) -> Result<()> {
        let lease = self.context.lease.borrow();
        let remedy = match lease.status.as_ref().and_then(|status| status.holder.as_ref()) {
            _ if lease.term.is_some() => return Ok(()),
            Some(holder) => format!("run this where the follower {holder} runs"),
            None => "wait until `outrigger status` names a holder, and run this there".to_owned(),
        };
        Err(DeliverError::new_blocked(
            "this follower is a standby, and only the lease holder delivers",
            remedy,
        ))
    }
}

fn format_failure(outcome: &str, error: &DeliverError) -> Option<String> {
    let diagnostic = error.to_diagnostic();
    Some(format!("{outcome}: {}; {}", diagnostic.reason, diagnostic.remedy))
}

fn update_index_status(report: IndexReport, index: &mut IndexStatus) {
    let IndexReport { stats, progress, is_standby, .. } = report;
    let quarantined = match &progress {
        Some(progress) if is_standby => progress.quarantined_count,
        _ => report.quarantine.document_count,
    };
    index.builds = progress.as_ref().map_or(report.build_count, |progress| progress.build_count);
    index.bytes = stats.queue_bytes;
    if progress.is_none() || !(is_standby || stats.is_delivering || stats.last_error.is_some()) {
        mark_building(index, stats.reindex_progress);
    }
    let diagnostic = match stats.swap_diagnostic.map(|it| (it, Instant::now())).or(stats.last_error)
    {
        Some((diagnostic, blocked_time)) => {
            if blocked_time <= Instant::now() {
                (index.state, index.progress) = (IndexState::Blocked, None);
            }
            Some(diagnostic)
        }
        None => (quarantined > 0).then(|| {
            let reason = format!("documents that the cluster has rejected: {quarantined}");
            let location = if is_standby { ", on the lease holder" } else { "" };
            Diagnostic::new(reason, format!("`outrigger quarantine` lists them{location}"))
        }),
    };
    if let Some(diagnostic) = diagnostic.filter(|_| index.reason.is_none()) {
        (index.reason, index.remedy) = (Some(diagnostic.reason), Some(diagnostic.remedy));
    }
    index.delivery = Some(DeliveryStatus {
        queue_depth: stats.queue_entry_count,
        queue_bytes: stats.queue_bytes,
        delivered: progress.as_ref().map(|progress| progress.delivered_lsn),
        quarantined,
        sent: stats.sent_count,
        physical_index: progress.map(|progress| progress.physical_index),
        takeover_ready: is_standby.then_some(report.is_takeover_ready),
    });
}

/// An index whose table is still loading keeps the progress of that load.
fn mark_building(index: &mut IndexStatus, progress: Option<f64>) {
    if index.state == IndexState::Ready {
        (index.state, index.progress) = (IndexState::Building, progress);
    }
}
