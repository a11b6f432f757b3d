//! The limit operator: applies OFFSET and LIMIT.

use outrigger_value::Datum;

use super::batch::{Flow, RowBatch, count_each_row};
use crate::error::Result;

pub struct Limit {
    remaining_offset: u64,
    remaining_limit: Option<u64>,
}

struct LimitedBatch<'a, B> {
    input: B,
    limit: &'a mut Limit,
}

impl Limit {
    pub fn new(offset: u64, limit: Option<u64>) -> Limit {
        Limit { remaining_offset: offset, remaining_limit: limit }
    }

    pub fn is_reached(&self) -> bool {
        self.remaining_limit == Some(0)
    }

    /// Requires that the limit is not reached.
    pub fn apply(&mut self, input: impl RowBatch) -> impl RowBatch {
        LimitedBatch { input, limit: self }
    }
}

impl<B: RowBatch> RowBatch for LimitedBatch<'_, B> {
    fn visit_rows(self, mut visit: impl FnMut(&[Datum<'_>]) -> Result<Flow>) -> Result<Flow> {
        let LimitedBatch { input, limit } = self;
        input.visit_rows(|row| {
            if limit.remaining_offset > 0 {
                limit.remaining_offset -= 1;
                return Ok(Flow::Continue);
            }
            let flow = visit(row)?;
            limit.remaining_limit = limit.remaining_limit.map(|row_count| row_count - 1);
            Ok(if limit.is_reached() { Flow::Stop } else { flow })
        })
    }

    fn count_rows(self, row_count: &mut u64) -> Result<Flow> {
        match self.limit {
            Limit { remaining_offset: 0, remaining_limit: None } => {
                self.input.count_rows(row_count)
            }
            _ => count_each_row(self, row_count),
        }
    }
}
