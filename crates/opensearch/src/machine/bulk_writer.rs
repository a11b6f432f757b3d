//! Concurrent bulk requests through the write alias of one physical index.
//!
//! Each worker owns the ids that hash to it. It transfers one batch while its next one is filled,
//! so the changes of a row stay in order and memory is bounded.
//!
//! A request with no response may still be executed at any later time. So before anything else is
//! sent, the write alias is replaced, which makes that request fail.

use std::hash::{DefaultHasher, Hasher};
use std::ops::ControlFlow;

use outrigger_pg::position::Lsn;

use super::batch_transfer::BatchTransfer;
use super::context::{Backoff, Call, Context};
use crate::bulk_batch::BulkBatch;
use crate::error::{DeliverError, Result};
use crate::request::Request;

pub struct BulkWriter {
    physical_index: String,
    pub write_alias: String,
    /// The number of items that have been added.
    pub item_count: u64,
    /// Whether the items that are added come from the quarantine.
    pub is_quarantine_retry: bool,
    workers: Vec<BulkWorker>,
    request_bytes: usize,
    is_flushing: bool,
    fence: Option<Fence>,
}

#[derive(Default)]
struct BulkWorker {
    next_batch: BulkBatch,
    transfer: Option<BatchTransfer>,
}

struct Fence {
    new_alias: String,
    state: FenceState,
    backoff: Backoff,
}

enum FenceState {
    /// Requests in flight must finish first, since the removal of their alias would fail them.
    AwaitingResponses,
    Replacing(Call),
    /// The replacement has failed, but may have been executed.
    Listing(Call),
}

#[derive(Default)]
pub struct WriteOutcome {
    pub finished_transfers: Vec<BatchTransfer>,
    /// A failure that the writer retries.
    pub error: Option<DeliverError>,
    /// Whether all input has been read, and every item is accepted or rejected.
    pub is_complete: bool,
}

impl BulkWriter {
    pub fn new(physical_index: &str, write_alias: String, worker_count: usize) -> BulkWriter {
        BulkWriter {
            physical_index: physical_index.to_owned(),
            write_alias,
            item_count: 0,
            is_quarantine_retry: false,
            workers: (0..worker_count).map(|_| BulkWorker::default()).collect(),
            request_bytes: 0,
            is_flushing: false,
            fence: None,
        }
    }

    /// Breaks, without adding the item, if its worker's next batch is full.
    pub fn try_add_item(&mut self, id: &[u8], version: Lsn, body: &[u8]) -> ControlFlow<()> {
        self.add_item_below_limit(id, version, body, self.request_bytes)
    }

    /// For a caller that bounds the size of its items itself.
    pub fn add_item(&mut self, id: &[u8], version: Lsn, body: &[u8]) {
        _ = self.add_item_below_limit(id, version, body, usize::MAX);
    }

    fn add_item_below_limit(
        &mut self,
        id: &[u8],
        version: Lsn,
        body: &[u8],
        max_bytes: usize,
    ) -> ControlFlow<()> {
        let mut hasher = DefaultHasher::new();
        hasher.write(id);
        let worker_index = hasher.finish() as usize % self.workers.len();
        let batch = &mut self.workers[worker_index].next_batch;
        if batch.get_memory_bytes() >= max_bytes {
            return ControlFlow::Break(());
        }
        batch.push_item(id, version, body);
        self.item_count += 1;
        ControlFlow::Continue(())
    }

    /// Whether a batch that has had a failure is still unfinished.
    pub fn is_retrying(&self) -> bool {
        self.workers.iter().flat_map(|worker| &worker.transfer).any(|transfer| transfer.has_failed)
    }

    /// Sends what `read_items` adds. It is called whenever there is capacity, until it returns
    /// true. The call after a complete outcome starts with new input.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        read_items: impl FnOnce(&mut BulkWriter, &mut Context<'_>) -> Result<bool>,
    ) -> Result<WriteOutcome> {
        let mut outcome = WriteOutcome::default();
        self.request_bytes = context.input.request_bytes;
        self.poll_responses(context, &mut outcome)?;
        self.start_transfers();
        if self.has_capacity() {
            self.is_flushing = read_items(self, context)?;
            self.start_transfers();
        }
        if self.has_capacity() {
            context.wake_now();
        }
        match self.poll_fence(context) {
            Err(DeliverError::IndexLost) => return Err(DeliverError::IndexLost),
            Err(error) => outcome.error = Some(error),
            Ok(()) => {}
        }
        if self.fence.is_none() {
            for transfer in self.workers.iter_mut().flat_map(|worker| &mut worker.transfer) {
                transfer.send_next_request(context, &self.write_alias);
            }
        }
        outcome.is_complete =
            self.is_flushing && self.workers.iter().all(|worker| worker.transfer.is_none());
        self.is_flushing &= !outcome.is_complete;
        Ok(outcome)
    }

    fn has_capacity(&self) -> bool {
        !self.is_flushing
            && self
                .workers
                .iter()
                .all(|worker| worker.next_batch.get_memory_bytes() < self.request_bytes)
    }

    fn poll_responses(
        &mut self,
        context: &mut Context<'_>,
        outcome: &mut WriteOutcome,
    ) -> Result<()> {
        for worker in &mut self.workers {
            if let Some(transfer) = &mut worker.transfer
                && let Some(failure) = transfer.poll_response(context)?
            {
                if failure.needs_fence && self.fence.is_none() {
                    let new_alias = context.generate_write_alias(&self.physical_index);
                    self.fence = Some(Fence {
                        new_alias,
                        state: FenceState::AwaitingResponses,
                        backoff: Backoff::default(),
                    });
                }
                outcome.error = Some(failure.error);
            }
            outcome
                .finished_transfers
                .extend(worker.transfer.take_if(|transfer| transfer.is_finished()));
        }
        Ok(())
    }

    fn start_transfers(&mut self) {
        let min_bytes = if self.is_flushing { 1 } else { self.request_bytes };
        for BulkWorker { next_batch, transfer } in &mut self.workers {
            if transfer.is_none() && next_batch.get_memory_bytes() >= min_bytes {
                *transfer =
                    Some(BatchTransfer::new(std::mem::take(next_batch), self.is_quarantine_retry));
            }
        }
    }

    fn poll_fence(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Some(fence) = &mut self.fence else { return Ok(()) };
        let is_in_flight = self
            .workers
            .iter()
            .flat_map(|worker| &worker.transfer)
            .any(BatchTransfer::is_in_flight);
        let is_replaced = match &fence.state {
            FenceState::AwaitingResponses => Ok((!is_in_flight).then_some(false)),
            FenceState::Replacing(call) => {
                context.take_response(call).map(|response| response.map(|_| true))
            }
            FenceState::Listing(call) => context.take_listing(call).and_then(|listing| {
                let Some(listing) = listing else { return Ok(None) };
                let index = listing.find_index(&self.physical_index)?;
                match (index.has_alias(&fence.new_alias), index.has_alias(&self.write_alias)) {
                    (false, false) => Err(DeliverError::IndexLost),
                    (has_new_alias, _) => Ok(Some(has_new_alias)),
                }
            }),
        };
        match is_replaced {
            Ok(None) => {}
            Ok(Some(true)) => {
                self.write_alias = std::mem::take(&mut fence.new_alias);
                self.fence = None;
            }
            Ok(Some(false)) => {
                fence.state = FenceState::Replacing(context.send_requests([Request::Fence {
                    index: self.physical_index.clone(),
                    old_aliases: vec![self.write_alias.clone()],
                    new_alias: fence.new_alias.clone(),
                }]));
            }
            Err(error) => {
                let retry_time = context.compute_retry_time(&mut fence.backoff);
                fence.state = FenceState::Listing(context.request_listing_at(retry_time));
                return Err(error);
            }
        }
        Ok(())
    }
}
