//! The sort operator: orders the rows that the index does not supply in order.
//!
//! With a LIMIT it keeps only the first `offset + limit` rows. If the input is ordered by a prefix of
//! the sort keys, each group of rows with an equal prefix is sorted and emitted separately.

use std::collections::BinaryHeap;
use std::sync::Arc;

use outrigger_index::row;
use outrigger_pg::{ClientError, SqlState};
use outrigger_value::budget::{NODE_WORK, Quota, Reservation, charge_work, is_slice_spent};
use outrigger_value::{Datum, Expr};

use super::batch::{Flow, RowBatch, count_each_row};
use crate::error::Result;
use crate::plan::{AccessMethod, Scan};

/// A row's slot in a growing vector, and the allocator's rounding.
const ROW_OVERHEAD_BYTES: usize = 96;
/// `encode_buffer` is covered by the reservation only while it holds a row.
const MAX_IDLE_BUFFER_BYTES: usize = 4 << 10;

pub struct Sorter {
    access: Arc<AccessMethod>,
    /// How many rows of a group can reach the result.
    max_row_count: u64,
    /// The encoded presorted keys of the rows in `heap`.
    group_key: Vec<u8>,
    heap: BinaryHeap<SortRow>,
    /// The rows of a finished group, in reverse order.
    sorted_rows: Vec<SortRow>,
    value_count: usize,
    encode_buffer: Vec<u8>,
    row_bytes: usize,
    max_bytes: usize,
    reservation: Reservation,
}

/// The sort key, then the output values in the format of a stored row. No key is a prefix of
/// another, so comparing `bytes` compares the keys first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortRow {
    bytes: Box<[u8]>,
    key_length: usize,
}

struct SortedBatch<'a>(&'a mut Sorter);

impl SortRow {
    fn get_size_bytes(&self) -> usize {
        self.bytes.len() + ROW_OVERHEAD_BYTES
    }
}

impl Sorter {
    /// Each row will have `value_count` output values.
    pub fn new(scan: &Scan, value_count: usize, memory_quota: &Arc<Quota>) -> Sorter {
        Sorter {
            access: scan.access.clone(),
            max_row_count: scan.limit.unwrap_or(u64::MAX).saturating_add(scan.offset),
            group_key: Vec::new(),
            heap: BinaryHeap::new(),
            sorted_rows: Vec::new(),
            value_count,
            encode_buffer: Vec::new(),
            row_bytes: 0,
            max_bytes: memory_quota.get_root_limit() / 2,
            reservation: memory_quota.create_empty_reservation(),
        }
    }

    pub fn has_unsorted_rows(&self) -> bool {
        !self.heap.is_empty()
    }

    pub fn has_sorted_rows(&self) -> bool {
        !self.sorted_rows.is_empty()
    }

    /// The rows of the finished group. Each consists of the output values.
    pub fn drain_sorted_rows(&mut self) -> impl RowBatch {
        SortedBatch(self)
    }

    /// Stores the values of `expressions` for `row`. If `row` starts a new group, the previous group
    /// is finished first. Requires that no sorted rows are left.
    pub fn push_row<'e>(
        &mut self,
        row: &[Datum<'_>],
        expressions: impl Iterator<Item = Option<&'e Expr>>,
    ) -> Result<()> {
        let result = self.insert_row(row, expressions);
        self.encode_buffer.clear();
        self.encode_buffer.shrink_to(MAX_IDLE_BUFFER_BYTES);
        result
    }

    fn insert_row<'e>(
        &mut self,
        row: &[Datum<'_>],
        expressions: impl Iterator<Item = Option<&'e Expr>>,
    ) -> Result<()> {
        let group_length = self.encode_sort_key(row)?;
        if self.encode_buffer[..group_length] != self.group_key {
            self.finish_group()?;
            self.group_key = self.encode_buffer[..group_length].to_vec();
        }
        if self.heap.len() as u64 >= self.max_row_count {
            if self.heap.peek().is_none_or(|last_row| *last_row.bytes <= *self.encode_buffer) {
                return Ok(());
            }
            self.row_bytes -= self.heap.pop().map_or(0, |last_row| last_row.get_size_bytes());
        }
        let key_length = self.encode_buffer.len();
        for expr in expressions {
            let value = expr.map(|expr| expr.try_eval(row)).transpose()?.flatten();
            self.charge_value(value.as_deref())?;
            row::push_datum(&mut self.encode_buffer, value.as_deref());
        }
        let sort_row = SortRow { bytes: self.encode_buffer[..].into(), key_length };
        self.row_bytes += sort_row.get_size_bytes();
        self.heap.push(sort_row);
        Ok(())
    }

    /// Appends the key to `encode_buffer`, and returns the length of its presorted prefix.
    fn encode_sort_key(&mut self, row: &[Datum<'_>]) -> Result<usize> {
        let mut group_length = 0;
        for key_index in 0..self.access.sort_keys.len() {
            let key = &self.access.sort_keys[key_index];
            let value = key.expr.try_eval(row)?;
            let value_bytes = value.as_deref().map_or(0, <[u8]>::len);
            let used_bytes = self.count_bytes(value_bytes);
            charge_sort(value_bytes, used_bytes, self.max_bytes, &mut self.reservation)?;
            key.get_codec().encode(value.as_deref(), &mut self.encode_buffer);
            if key_index < self.access.presorted_key_count {
                group_length = self.encode_buffer.len();
            }
        }
        Ok(group_length)
    }

    fn charge_value(&mut self, value: Datum<'_>) -> Result<()> {
        let value_bytes = value.map_or(0, <[u8]>::len);
        let used_bytes = self.count_bytes(value_bytes);
        charge_sort(value_bytes, used_bytes, self.max_bytes, &mut self.reservation)
    }

    /// The memory in use once `value_bytes` are appended to `encode_buffer`, and that is copied.
    fn count_bytes(&self, value_bytes: usize) -> usize {
        let new_row_bytes = 2 * (self.encode_buffer.len() + value_bytes) + ROW_OVERHEAD_BYTES;
        self.row_bytes + self.group_key.len() + new_row_bytes
    }

    /// Sorts the stored rows, for [`Sorter::drain_sorted_rows`].
    pub fn finish_group(&mut self) -> Result<()> {
        charge_work(NODE_WORK * self.heap.len() * self.heap.len().max(1).ilog2() as usize)?;
        self.sorted_rows = std::mem::take(&mut self.heap).into_vec();
        self.sorted_rows.sort_unstable_by(|left, right| right.cmp(left));
        Ok(())
    }
}

fn charge_sort(
    value_bytes: usize,
    used_bytes: usize,
    max_bytes: usize,
    reservation: &mut Reservation,
) -> Result<()> {
    if used_bytes > max_bytes {
        let message = format!("the sort needs more than its limit of {} kB", max_bytes >> 10);
        return Err(ClientError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint(
            "Add a LIMIT, declare an index in this order, or raise the setting `memory`.",
        ));
    }
    charge_work(NODE_WORK + value_bytes)?;
    Ok(reservation.ensure_bytes(used_bytes)?)
}

impl RowBatch for SortedBatch<'_> {
    fn visit_rows(self, mut visit: impl FnMut(&[Datum<'_>]) -> Result<Flow>) -> Result<Flow> {
        let SortedBatch(sorter) = self;
        while let Some(sort_row) = sorter.sorted_rows.last() {
            charge_work(NODE_WORK + sorter.value_count)?;
            let values = &sort_row.bytes[sort_row.key_length..];
            let flow = visit(&row::split_datums(values, sorter.value_count)?)?;
            sorter.row_bytes -= sort_row.get_size_bytes();
            sorter.sorted_rows.pop();
            match flow {
                Flow::Continue if is_slice_spent() => return Ok(Flow::Pause),
                Flow::Continue => {}
                flow => return Ok(flow),
            }
        }
        Ok(Flow::Continue)
    }

    fn count_rows(self, row_count: &mut u64) -> Result<Flow> {
        count_each_row(self, row_count)
    }
}
