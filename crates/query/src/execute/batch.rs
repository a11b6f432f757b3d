//! The batches of rows that operators exchange.

use outrigger_value::Datum;

use crate::error::Result;

/// How to proceed after a row or a batch was consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    /// The output is full or the time slice is spent. A later block resumes at the next row.
    Pause,
    /// No further row is needed.
    Stop,
}

/// Rows that are produced while they are visited.
pub trait RowBatch: Sized {
    /// Calls `visit` for each row, until the flow is not [`Flow::Continue`]. A row for which `visit`
    /// fails is not consumed.
    fn visit_rows(self, visit: impl FnMut(&[Datum<'_>]) -> Result<Flow>) -> Result<Flow>;

    /// Consumes rows as [`RowBatch::visit_rows`] does, and adds their number to `row_count`.
    fn count_rows(self, row_count: &mut u64) -> Result<Flow>;
}

/// Implements [`RowBatch::count_rows`] for a batch whose length is not known in advance.
pub fn count_each_row(batch: impl RowBatch, row_count: &mut u64) -> Result<Flow> {
    batch.visit_rows(|_| {
        *row_count += 1;
        Ok(Flow::Continue)
    })
}

pub trait BatchConsumer {
    fn consume_batch(&mut self, batch: impl RowBatch) -> Result<Flow>;
}
