//! The scan operator: reads the entries of a list of key ranges.
//!
//! Between blocks it keeps only one key. An open cursor would pin the store's memtables for as long
//! as a client leaves its portal open.

use std::ops::Range;

use outrigger_value::Datum;
use outrigger_value::budget::{charge_work, is_slice_spent};

use super::batch::{BatchConsumer, Flow, RowBatch, count_each_row};
use super::decode::{RowDecoder, get_read_work};
use super::storage::{Entry, EntryCursor, ScanDirection, Storage};
use crate::error::Result;
use crate::plan::KeyRanges;

const SEEK_WORK: usize = 1024;
const ENTRY_WORK: usize = 128;

pub struct RangeScan {
    ranges: KeyRanges,
    direction: ScanDirection,
    completed_range_count: usize,
    /// Replaces the start of the current range in a forward scan, and its end in a backward scan.
    resume_bound: Option<Vec<u8>>,
}

/// One batch of the storage, decoded to rows.
struct ScannedBatch<'a, 's, S, I> {
    entries: I,
    scan: &'a mut RangeScan,
    decoder: &'a mut RowDecoder<'s, S>,
}

impl RangeScan {
    pub fn new(ranges: KeyRanges, is_backward: bool) -> RangeScan {
        let direction = if is_backward { ScanDirection::Backward } else { ScanDirection::Forward };
        RangeScan { ranges, direction, completed_range_count: 0, resume_bound: None }
    }

    pub fn is_done(&self) -> bool {
        self.completed_range_count >= self.ranges.len()
    }

    pub fn get_resume_key_bytes(&self) -> usize {
        self.resume_bound.as_ref().map_or(0, Vec::len)
    }

    /// Restarts the scan from the opposite end.
    pub fn reverse_direction(&mut self) {
        self.direction = match self.direction {
            ScanDirection::Forward => ScanDirection::Backward,
            ScanDirection::Backward => ScanDirection::Forward,
        };
        (self.completed_range_count, self.resume_bound) = (0, None);
    }

    /// Passes batches to `consumer` until it pauses or stops, the slice is spent or the ranges end.
    pub fn read_batches<S: Storage>(
        &mut self,
        storage: &S,
        mut decoder: RowDecoder<'_, S>,
        consumer: &mut impl BatchConsumer,
    ) -> Result<()> {
        let mut cursor = storage.open_cursor();
        while !is_slice_spent()
            && let Some(range) = self.get_remaining_range()
        {
            charge_work(SEEK_WORK)?;
            cursor.seek(range, self.direction);
            while let Some(entries) = cursor.next_batch()? {
                let batch = ScannedBatch { entries, scan: self, decoder: &mut decoder };
                match consumer.consume_batch(batch)? {
                    Flow::Continue => {}
                    Flow::Pause => return Ok(()),
                    Flow::Stop => {
                        self.completed_range_count = self.ranges.len();
                        return Ok(());
                    }
                }
            }
            self.completed_range_count += 1;
            self.resume_bound = None;
        }
        Ok(())
    }

    fn get_remaining_range(&self) -> Option<Range<&[u8]>> {
        let resume_bound = self.resume_bound.as_deref();
        Some(match self.direction {
            ScanDirection::Forward => {
                let range = self.ranges.get(self.completed_range_count)?;
                resume_bound.unwrap_or(range.start)..range.end
            }
            ScanDirection::Backward => {
                let index = self.ranges.len().checked_sub(self.completed_range_count + 1)?;
                let range = self.ranges.get(index)?;
                range.start..resume_bound.unwrap_or(range.end)
            }
        })
    }

    /// Makes the next block start after `key` if it `is_consumed`, and otherwise at `key`.
    #[cold]
    fn save_position(&mut self, key: &[u8], is_consumed: bool) {
        // A start bound is inclusive and an end bound exclusive. `key` + 0 is the successor of `key`.
        let needs_successor = is_consumed == (self.direction == ScanDirection::Forward);
        self.resume_bound = Some([key, if needs_successor { &[0] } else { &[] }].concat());
    }
}

impl<'e, S: Storage, I: ExactSizeIterator<Item = Entry<'e>>> RowBatch
    for ScannedBatch<'_, '_, S, I>
{
    fn visit_rows(self, mut visit: impl FnMut(&[Datum<'_>]) -> Result<Flow>) -> Result<Flow> {
        for (key, value) in self.entries {
            let result = match charge_work(ENTRY_WORK) {
                Ok(()) => self.decoder.visit_entry(key, value, &mut visit),
                Err(error) => Err(error.into()),
            };
            match result {
                Ok(Flow::Continue) if !is_slice_spent() => {}
                Ok(Flow::Stop) => return Ok(Flow::Stop),
                result => {
                    self.scan.save_position(key, result.is_ok());
                    return result.map(|_| Flow::Pause);
                }
            }
        }
        Ok(Flow::Continue)
    }

    fn count_rows(self, row_count: &mut u64) -> Result<Flow> {
        if self.decoder.skips_entries() {
            return count_each_row(self, row_count);
        }
        let entry_count = self.entries.len();
        let Some((last_key, value)) = self.entries.last() else { return Ok(Flow::Continue) };
        *row_count += entry_count as u64;
        // A failed charge leaves the slice spent, and the budget reports it.
        let _ = charge_work(ENTRY_WORK * entry_count + get_read_work(value));
        if !is_slice_spent() {
            return Ok(Flow::Continue);
        }
        self.scan.save_position(last_key, true);
        Ok(Flow::Pause)
    }
}
