//! The project operator: computes the output values of a row.

use std::borrow::Cow;
use std::sync::Arc;

use outrigger_value::budget::BudgetResult;
use outrigger_value::{Datum, Expr};

use super::batch::{Flow, RowBatch};
use super::writer::{RowEncoder, RowWriter};
use crate::error::Result;
use crate::plan::{Aggregate, ScanOutput};

/// The output values are the result columns, or the arguments of the aggregates.
pub struct Projection {
    pub output: Arc<ScanOutput>,
    /// Whether input rows already consist of the output values, as the rows of a sort do.
    pub is_precomputed: bool,
}

impl Projection {
    /// The expression of each output value. `None` for an aggregate with no argument.
    pub fn iter_expressions(&self) -> impl Iterator<Item = Option<&Expr>> {
        let (columns, aggregates) = self.output.split_kinds();
        columns.iter().map(Some).chain(aggregates.iter().map(Aggregate::get_argument))
    }

    /// The output value at `index`, whose expression is `expr`.
    #[inline]
    pub fn get_value<'a>(
        &self,
        index: usize,
        expr: &'a Expr,
        row: &[Datum<'a>],
    ) -> BudgetResult<Option<Cow<'a, [u8]>>> {
        if self.is_precomputed { Ok(row[index].map(Cow::Borrowed)) } else { expr.try_eval(row) }
    }

    /// Writes a result row for each row of `batch`. Only one computed value is in memory at a time.
    pub fn write_rows(
        &self,
        batch: impl RowBatch,
        writer: &mut RowWriter<'_, impl RowEncoder>,
    ) -> Result<Flow> {
        let (columns, _) = self.output.split_kinds();
        batch.visit_rows(|row| {
            let columns = columns.iter().enumerate();
            writer.write_row(columns.map(|(index, expr)| self.get_value(index, expr, row)))?;
            Ok(if writer.has_capacity() { Flow::Continue } else { Flow::Pause })
        })
    }
}
