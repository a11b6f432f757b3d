//! The aggregate operator: `count`, `min`, `max` and EXISTS over all input rows.

use std::borrow::Cow;
use std::cmp::Ordering;

use outrigger_value::budget::{NODE_WORK, charge_bytes, charge_work};

use super::batch::{Flow, RowBatch};
use super::project::Projection;
use super::writer::{RowEncoder, RowWriter};
use crate::error::Result;
use crate::plan::Aggregate;

pub struct Aggregator {
    row_count: u64,
    /// One for each aggregate. Empty if no aggregate has an argument.
    accumulators: Vec<Accumulator>,
    /// How many accumulators have consumed the current row, if a failed charge interrupted it.
    updated_count: usize,
}

#[derive(Clone, Default)]
struct Accumulator {
    non_null_count: u64,
    extremum: Option<Vec<u8>>,
}

impl Aggregator {
    pub fn new(aggregates: &[Aggregate]) -> Aggregator {
        let has_arguments = aggregates.iter().any(|aggregate| aggregate.get_argument().is_some());
        let accumulator_count = if has_arguments { aggregates.len() } else { 0 };
        let accumulators = vec![Accumulator::default(); accumulator_count];
        Aggregator { row_count: 0, accumulators, updated_count: 0 }
    }

    pub fn estimate_memory_bytes(&self) -> usize {
        let extrema = self.accumulators.iter().filter_map(|it| it.extremum.as_ref());
        size_of_val(&self.accumulators[..]) + extrema.map(Vec::capacity).sum::<usize>()
    }

    pub fn consume_batch(&mut self, batch: impl RowBatch, projection: &Projection) -> Result<Flow> {
        if self.accumulators.is_empty() {
            return batch.count_rows(&mut self.row_count);
        }
        let (_, aggregates) = projection.output.split_kinds();
        batch.visit_rows(|row| {
            while let Some(aggregate) = aggregates.get(self.updated_count) {
                let index = self.updated_count;
                if let Some(expr) = aggregate.get_argument()
                    && let Some(value) = projection.get_value(index, expr, row)?
                {
                    self.accumulators[index].add_value(aggregate, &value)?;
                }
                self.updated_count += 1;
            }
            self.updated_count = 0;
            self.row_count += 1;
            Ok(Flow::Continue)
        })
    }

    pub fn write_result(
        &self,
        aggregates: &[Aggregate],
        writer: &mut RowWriter<'_, impl RowEncoder>,
    ) -> Result<()> {
        let encode_count = |count: u64| Some(Cow::Owned(count.to_be_bytes().into()));
        writer.write_row(aggregates.iter().enumerate().map(|(index, aggregate)| {
            Ok(match aggregate {
                Aggregate::Count(None) => encode_count(self.row_count),
                Aggregate::Count(Some(_)) => encode_count(self.accumulators[index].non_null_count),
                Aggregate::Exists { is_negated } => {
                    Some(Cow::Owned(vec![u8::from((self.row_count > 0) != *is_negated)]))
                }
                Aggregate::Min(_) | Aggregate::Max(_) => {
                    self.accumulators[index].extremum.as_deref().map(Cow::Borrowed)
                }
            })
        }))
    }
}

impl Accumulator {
    fn add_value(&mut self, aggregate: &Aggregate, value: &[u8]) -> Result<()> {
        let (expr, rejected_ordering) = match aggregate {
            Aggregate::Min(expr) => (expr, Ordering::Greater),
            Aggregate::Max(expr) => (expr, Ordering::Less),
            Aggregate::Count(_) | Aggregate::Exists { .. } => {
                charge_work(NODE_WORK)?;
                self.non_null_count += 1;
                return Ok(());
            }
        };
        let (ty, extremum) = (expr.get_result_type(), self.extremum.as_deref());
        charge_work(NODE_WORK + value.len() + extremum.map_or(0, <[u8]>::len))?;
        if extremum.is_none_or(|extremum| ty.compare(value, extremum) != rejected_ordering) {
            charge_bytes(
                value.len().saturating_sub(self.extremum.as_ref().map_or(0, Vec::capacity)),
            )?;
            value.clone_into(self.extremum.get_or_insert_default());
        }
        Ok(())
    }
}
