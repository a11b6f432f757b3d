//! The filter operator: keeps the rows for which a condition is true.

use outrigger_value::{Datum, Expr};

use super::batch::{Flow, RowBatch, count_each_row};
use crate::error::Result;

pub struct FilteredBatch<'a, B> {
    pub input: B,
    /// `None` keeps every row.
    pub condition: Option<&'a Expr>,
}

impl<B: RowBatch> RowBatch for FilteredBatch<'_, B> {
    fn visit_rows(self, mut visit: impl FnMut(&[Datum<'_>]) -> Result<Flow>) -> Result<Flow> {
        self.input.visit_rows(|row| match self.condition {
            Some(condition) if !condition.try_is_true(row)? => Ok(Flow::Continue),
            _ => visit(row),
        })
    }

    fn count_rows(self, row_count: &mut u64) -> Result<Flow> {
        match self.condition {
            None => self.input.count_rows(row_count),
            Some(_) => count_each_row(self, row_count),
        }
    }
}
