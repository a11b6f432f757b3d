//! Sends one batch until every item is accepted or rejected: retries, splitting, and the detection
//! of a document that makes its request fail.
//!
//! Such a document can cause any error, such as 429 if it exceeds a memory limit. It is told from a
//! failure of the cluster by a probe: a delete of the same id at version 0, which goes to the same
//! shard and changes no document. If probes succeed while the document fails, it is rejected.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_pg::position::Lsn;

use super::context::{Backoff, Call, Context};
use crate::bulk_batch::{BulkBatch, RejectedItems};
use crate::error::{DeliverError, Result};
use crate::request::{BulkItemResult, Request, Response};

/// Just below the default `http.max_content_length`. The cluster may respond to a larger request
/// by closing the connection.
const MAX_DOCUMENT_BYTES: usize = 99 << 20;
const DOCUMENT_TOO_LARGE_REASON: &str = "the document is larger than the cluster accepts";
/// 429 or 503 for an item below this size describes its shard, and never the document.
const MIN_LARGE_DOCUMENT_BYTES: usize = 1 << 20;
/// A request is split after this many consecutive failures of all its items.
const MAX_FAILURE_COUNT: u32 = 3;
/// A failing document is rejected after this many successful probes in a row, and this time.
const MIN_PROBE_COUNT: u32 = 2;
const MIN_FAILURE_DURATION: Duration = Duration::from_secs(5);

pub struct BatchTransfer {
    pub batch: Arc<BulkBatch>,
    pub rejected_items: RejectedItems,
    /// Whether the documents come from the quarantine, so that one probe is enough to reject one.
    is_quarantine_retry: bool,
    /// Once all of `batch` has a result: the deletes of the rejected documents' earlier versions.
    deletes: Option<Arc<BulkBatch>>,
    /// The item indexes of each remaining request. The last one is sent next.
    requests: Vec<Vec<usize>>,
    call: Option<Call>,
    retry: RetryState,
    /// When the first failure since the last successful request occurred.
    failure_time: Option<Instant>,
    /// Whether any request has failed.
    pub has_failed: bool,
}

#[derive(Default)]
struct RetryState {
    backoff: Backoff,
    retry_time: Option<Instant>,
    failure_count: u32,
    probe_count: u32,
    is_probe_next: bool,
}

pub struct RequestFailure {
    pub error: DeliverError,
    /// Whether the cluster may still execute the request.
    pub needs_fence: bool,
}

impl BatchTransfer {
    pub fn new(batch: BulkBatch, is_quarantine_retry: bool) -> BatchTransfer {
        let (item_indexes, oversized): (Vec<usize>, Vec<usize>) = (0..batch.get_item_count())
            .partition(|&index| batch.get_item(index).body.len() <= MAX_DOCUMENT_BYTES);
        BatchTransfer {
            batch: Arc::new(batch),
            rejected_items: oversized
                .into_iter()
                .map(|index| (index, DOCUMENT_TOO_LARGE_REASON.into()))
                .collect(),
            is_quarantine_retry,
            deletes: None,
            requests: Vec::from_iter(Some(item_indexes).filter(|indexes| !indexes.is_empty())),
            call: None,
            retry: RetryState::default(),
            failure_time: None,
            has_failed: false,
        }
    }

    pub fn is_in_flight(&self) -> bool {
        self.call.is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.requests.is_empty() && (self.rejected_items.is_empty() || self.deletes.is_some())
    }

    pub fn send_next_request(&mut self, context: &mut Context<'_>, write_alias: &str) {
        if self.is_in_flight()
            || self.retry.retry_time.is_some_and(|time| !context.poll_timer(time))
        {
            return;
        }
        if self.requests.is_empty() && !self.is_finished() {
            let deletes =
                self.batch.build_earlier_version_deletes(self.rejected_items.keys().copied());
            self.requests.push((0..deletes.get_item_count()).collect());
            self.deletes = Some(Arc::new(deletes));
        }
        let Some(mut item_indexes) = self.requests.last().cloned() else { return };
        let mut batch = Arc::clone(self.deletes.as_ref().unwrap_or(&self.batch));
        if self.retry.is_probe_next {
            let mut probe = BulkBatch::default();
            probe.push_item(batch.get_item(item_indexes[0]).id, Lsn(0), &[]);
            (batch, item_indexes) = (Arc::new(probe), vec![0]);
        }
        let request = Request::Bulk { write_alias: write_alias.to_owned(), batch, item_indexes };
        self.call = Some(context.send_requests([request]));
    }

    /// Handles the response, if it has arrived. Fails if the write alias is gone.
    pub fn poll_response(&mut self, context: &mut Context<'_>) -> Result<Option<RequestFailure>> {
        let response = self.call.as_ref().and_then(|call| context.take_response(call).transpose());
        let Some(response) = response else { return Ok(None) };
        self.call = None;
        let results = match response.and_then(Response::into_bulk_results) {
            Err(DeliverError::IndexLost) => return Err(DeliverError::IndexLost),
            results => results,
        };
        let needs_fence = results.as_ref().is_err_and(DeliverError::may_execute_later);
        let error = match std::mem::take(&mut self.retry.is_probe_next) {
            true => self.record_probe_results(results),
            false => self.record_results(context.input.now, results),
        };
        self.has_failed |= error.is_some();
        self.retry.retry_time =
            error.is_some().then(|| context.compute_retry_time(&mut self.retry.backoff));
        Ok(error.map(|error| RequestFailure { error, needs_fence }))
    }

    fn record_probe_results(
        &mut self,
        results: Result<Vec<BulkItemResult>>,
    ) -> Option<DeliverError> {
        let error = match results.map(|mut results| results.pop()) {
            Err(error) | Ok(Some(BulkItemResult::Failed(error))) => Some(error),
            Ok(_) => None,
        };
        self.retry.probe_count = if error.is_none() { self.retry.probe_count + 1 } else { 0 };
        error
    }

    fn record_results(
        &mut self,
        now: Instant,
        results: Result<Vec<BulkItemResult>>,
    ) -> Option<DeliverError> {
        let mut item_indexes = self.requests.pop()?;
        let (sent_count, is_item_error) = (item_indexes.len(), results.is_ok());
        let error = match results {
            Ok(results) => self.remove_finished_items(&mut item_indexes, results),
            Err(error) => Some(error),
        };
        let Some(error) = error else {
            (self.retry, self.failure_time) = Default::default();
            return None;
        };
        // A delete is never rejected, since its row would stay searchable.
        let document_bytes = match (&item_indexes[..], &self.deletes) {
            (&[index], None) if sent_count == 1 => self.batch.get_item(index).body.len(),
            _ => 0,
        };
        let status = error.get_status();
        if status == Some(413) && document_bytes > 0 {
            self.reject_item(item_indexes[0], DOCUMENT_TOO_LARGE_REASON.into());
            return None;
        }
        let retry = &mut self.retry;
        retry.failure_count =
            if item_indexes.len() == sent_count { retry.failure_count + 1 } else { 0 };
        let is_too_large = status == Some(413) && item_indexes.len() > 1;
        if is_too_large || (retry.failure_count >= MAX_FAILURE_COUNT && item_indexes.len() > 1) {
            retry.failure_count = 0;
            self.requests.push(item_indexes.split_off(item_indexes.len() / 2));
        }
        let is_shard_error = is_item_error
            && matches!(status, Some(429 | 503))
            && document_bytes < MIN_LARGE_DOCUMENT_BYTES;
        let failure_duration = now - *self.failure_time.get_or_insert(now);
        let is_document_at_fault = match self.is_quarantine_retry {
            true => retry.probe_count > 0,
            false => {
                retry.probe_count >= MIN_PROBE_COUNT && failure_duration >= MIN_FAILURE_DURATION
            }
        };
        if document_bytes == 0 || is_shard_error {
            retry.probe_count = 0;
        } else if is_document_at_fault {
            self.reject_item(item_indexes[0], error.to_string());
            return Some(error);
        } else {
            retry.is_probe_next = true;
        }
        self.requests.push(item_indexes);
        (!is_too_large).then_some(error)
    }

    /// Leaves the items that have failed in `item_indexes`, and returns the last one's error.
    fn remove_finished_items(
        &mut self,
        item_indexes: &mut Vec<usize>,
        results: Vec<BulkItemResult>,
    ) -> Option<DeliverError> {
        let mut last_error = None;
        for (index, result) in std::mem::take(item_indexes).into_iter().zip(results) {
            match result {
                BulkItemResult::Accepted => {}
                BulkItemResult::Rejected(reason) => _ = self.rejected_items.insert(index, reason),
                BulkItemResult::Failed(error) => {
                    item_indexes.push(index);
                    last_error = Some(error);
                }
            }
        }
        last_error
    }

    fn reject_item(&mut self, index: usize, reason: String) {
        self.rejected_items.insert(index, reason);
        self.retry = RetryState::default();
    }
}
