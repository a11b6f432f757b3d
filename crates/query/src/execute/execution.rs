//! Connects the operators, and runs them one block at a time.

use std::sync::Arc;

use outrigger_value::Expr;
use outrigger_value::budget::{Quota, Reservation, check_budget, is_slice_spent};

use super::aggregate::Aggregator;
use super::batch::{BatchConsumer, Flow, RowBatch};
use super::decode::RowDecoder;
use super::filter::FilteredBatch;
use super::limit::Limit;
use super::project::Projection;
use super::scan::RangeScan;
use super::sort::Sorter;
use super::storage::Storage;
use super::writer::{RowEncoder, RowWriter};
use crate::error::Result;
use crate::plan::{AccessMethod, Scan, ScanOutput};

/// The state that needs no reservation, because the connection or the portal is charged for it.
const UNRESERVED_BYTES: usize = 2 << 10;

/// The state of one lookup between its blocks. It borrows nothing, so a portal can keep it.
pub struct Execution {
    access: Arc<AccessMethod>,
    scan: RangeScan,
    needs_columns: bool,
    filter: Option<Arc<Expr>>,
    sorter: Option<Box<Sorter>>,
    output: OutputStage,
    /// Set while `min` and `max` of an index key have read only the first row of the scan.
    needs_reverse_scan: bool,
    is_done: bool,
    /// The size of the key ranges and of the bound expressions.
    bound_bytes: usize,
    reservation: Reservation,
}

/// The operators that take rows in their final order.
struct OutputStage {
    limit: Limit,
    projection: Projection,
    aggregator: Option<Aggregator>,
}

/// The operators after the scan, for the duration of one block.
struct Pipeline<'a, 'w, E> {
    filter: Option<&'a Expr>,
    sorter: Option<&'a mut Sorter>,
    output: &'a mut OutputStage,
    writer: &'a mut RowWriter<'w, E>,
}

impl Execution {
    /// Reserves the memory that `scan` retains from `memory_quota`.
    pub fn new(scan: Scan, memory_quota: &Arc<Quota>) -> Result<Execution> {
        let bound_bytes = scan.estimate_bound_bytes();
        let mut reservation = memory_quota.create_empty_reservation();
        reservation.resize(bound_bytes.saturating_sub(UNRESERVED_BYTES))?;

        let needs_sort = !scan.access.sort_keys.is_empty();
        let needs_reverse_scan = scan.access.needs_endpoints_only
            && (scan.offset, scan.limit, needs_sort) == (0, None, false);
        let projection = Projection { output: scan.output.clone(), is_precomputed: needs_sort };
        let sorter = needs_sort.then(|| {
            Box::new(Sorter::new(&scan, projection.iter_expressions().count(), memory_quota))
        });
        let needs_columns = needs_sort
            || scan.filter.is_some()
            || projection.iter_expressions().any(|expr| expr.is_some());
        let aggregator = match &*scan.output {
            ScanOutput::Rows(_) => None,
            ScanOutput::Aggregates(aggregates) => Some(Aggregator::new(aggregates)),
        };
        let limit = Limit::new(scan.offset, if needs_reverse_scan { Some(1) } else { scan.limit });
        Ok(Execution {
            scan: RangeScan::new(scan.ranges, scan.access.is_backward),
            access: scan.access,
            needs_columns,
            filter: scan.filter,
            sorter,
            output: OutputStage { limit, projection, aggregator },
            needs_reverse_scan,
            is_done: false,
            bound_bytes,
            reservation,
        })
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Writes rows until the result ends, `writer` is full or the budget's time slice is spent.
    /// `storage` must have the same contents in every call.
    pub fn read_block(
        &mut self,
        storage: &impl Storage,
        writer: &mut RowWriter<'_, impl RowEncoder>,
    ) -> Result<()> {
        while !self.is_done && writer.has_capacity() {
            let has_sort_rows =
                |sorter: &Sorter| sorter.has_sorted_rows() || sorter.has_unsorted_rows();
            let has_input =
                !self.scan.is_done() || self.sorter.as_deref().is_some_and(has_sort_rows);
            if self.output.limit.is_reached() && std::mem::take(&mut self.needs_reverse_scan) {
                self.scan.reverse_direction();
                self.output.limit = Limit::new(0, Some(1));
            } else if self.output.limit.is_reached() || !has_input {
                self.output.finish(writer)?;
                self.is_done = true;
            } else if is_slice_spent() {
                break;
            } else {
                self.read_input(storage, writer)?;
            }
        }
        if self.is_done { Ok(()) } else { self.reserve_retained_state() }
    }

    fn read_input(
        &mut self,
        storage: &impl Storage,
        writer: &mut RowWriter<'_, impl RowEncoder>,
    ) -> Result<()> {
        match self.sorter.as_deref_mut() {
            Some(sorter) if sorter.has_sorted_rows() => {
                self.output.consume_batch(sorter.drain_sorted_rows(), writer).map(drop)
            }
            Some(sorter) if self.scan.is_done() => sorter.finish_group(),
            sorter => {
                let decoder = RowDecoder::new(storage, &self.access, self.needs_columns);
                let (filter, output) = (self.filter.as_deref(), &mut self.output);
                let mut pipeline = Pipeline { filter, sorter, output, writer };
                self.scan.read_batches(storage, decoder, &mut pipeline)
            }
        }
    }

    fn reserve_retained_state(&mut self) -> Result<()> {
        let aggregate_bytes =
            self.output.aggregator.as_ref().map_or(0, Aggregator::estimate_memory_bytes);
        let retained_bytes = self.bound_bytes + self.scan.get_resume_key_bytes() + aggregate_bytes;
        Ok(self.reservation.resize(retained_bytes.saturating_sub(UNRESERVED_BYTES))?)
    }
}

impl<E: RowEncoder> BatchConsumer for Pipeline<'_, '_, E> {
    fn consume_batch(&mut self, batch: impl RowBatch) -> Result<Flow> {
        let batch = FilteredBatch { input: batch, condition: self.filter };
        let Some(sorter) = &mut self.sorter else {
            return self.output.consume_batch(batch, self.writer);
        };
        batch.visit_rows(|row| {
            sorter.push_row(row, self.output.projection.iter_expressions())?;
            match self.output.consume_batch(sorter.drain_sorted_rows(), self.writer) {
                // The sorter has consumed `row`, so the scan must not supply it again.
                Err(_) if check_budget().is_err() => Ok(Flow::Pause),
                result => result,
            }
        })
    }
}

impl OutputStage {
    fn consume_batch(
        &mut self,
        batch: impl RowBatch,
        writer: &mut RowWriter<'_, impl RowEncoder>,
    ) -> Result<Flow> {
        let batch = self.limit.apply(batch);
        match &mut self.aggregator {
            Some(aggregator) => aggregator.consume_batch(batch, &self.projection),
            None => self.projection.write_rows(batch, writer),
        }
    }

    fn finish(&self, writer: &mut RowWriter<'_, impl RowEncoder>) -> Result<()> {
        let (_, aggregates) = self.projection.output.split_kinds();
        let aggregator = self.aggregator.as_ref();
        aggregator.map_or(Ok(()), |aggregator| aggregator.write_result(aggregates, writer))
    }
}
