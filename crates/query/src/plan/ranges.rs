//! Sets of keys, as ranges of bytes.
//!
//! The key of a value is never a prefix of another's, so "this value, followed by any suffix" is one
//! range. A union does not merge adjacent ranges, so that a set of values keeps one range for each.
//!
//! Operations charge the budget. After a failed charge they return an incomplete set.

use std::ops::Range;

use outrigger_value::budget::{NODE_WORK, charge_bytes, charge_work};
use outrigger_value::get_prefix_end;
use smallvec::SmallVec;

/// The work of encoding a value and building its range.
const RANGE_WORK: usize = 8 * NODE_WORK;
/// The cost that [`KeyRanges::estimate_product_bytes`] assigns to a range besides its keys.
const RANGE_OVERHEAD_BYTES: usize = 48;

/// Ranges of keys in ascending order, none empty and no two overlapping.
#[derive(Clone, Debug, Default)]
pub struct KeyRanges {
    /// The start and end key of each range, concatenated. An empty end key is above every key.
    bytes: SmallVec<u8, 48>,
    /// For each range, the offsets in `bytes` at which its start key and its end key end.
    offsets: SmallVec<[u32; 2], 1>,
}

/// Orders end keys, of which the empty one is the greatest.
fn rank_end(end: &[u8]) -> (bool, &[u8]) {
    (end.is_empty(), end)
}

fn is_before_end(key: &[u8], end: &[u8]) -> bool {
    end.is_empty() || key < end
}

impl KeyRanges {
    pub fn len(&self) -> usize {
        self.offsets.len()
    }

    pub fn is_empty(&self) -> bool {
        self.offsets.is_empty()
    }

    /// The start is inclusive and the end exclusive. In a [`Scan`](crate::Scan), both keys begin with
    /// the prefix of the keyspace or of the next one.
    pub fn get(&self, index: usize) -> Option<Range<&[u8]>> {
        (index < self.len()).then(|| self.get_range(index))
    }

    fn get_range(&self, index: usize) -> Range<&[u8]> {
        let start = index.checked_sub(1).map_or(0, |previous| self.offsets[previous][1] as usize);
        let [middle, end] = self.offsets[index].map(|offset| offset as usize);
        &self.bytes[start..middle]..&self.bytes[middle..end]
    }

    fn iter_ranges(&self) -> impl Iterator<Item = Range<&[u8]>> {
        (0..self.len()).map(|index| self.get_range(index))
    }

    pub(super) fn get_size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.offsets[..])
    }

    /// Appends a range whose start and end are each given as a prefix and a suffix.
    fn push_concatenated(&mut self, start: [&[u8]; 2], end: [&[u8]; 2]) {
        let key_bytes: usize = start.iter().chain(&end).map(|part| part.len()).sum();
        if charge_bytes(key_bytes + size_of::<[u32; 2]>()).is_err() {
            return;
        }
        let offsets = [start, end].map(|parts| {
            parts.iter().for_each(|part| self.bytes.extend(*part));
            u32::try_from(self.bytes.len())
                .expect("the limits on a statement keep its keys under 4 GB")
        });
        self.offsets.push(offsets);
    }

    /// Appends `start..end` unless it is empty.
    fn push_range(&mut self, start: &[u8], end: &[u8]) {
        if is_before_end(start, end) {
            self.push_concatenated([start, &[]], [end, &[]]);
        }
    }

    /// An `end` of `None` is above every key.
    pub(super) fn from_bounds(start: &[u8], end: Option<&[u8]>) -> Self {
        let mut ranges = KeyRanges::default();
        if end.is_none_or(|end| start < end) {
            ranges.push_range(start, end.unwrap_or_default());
        }
        ranges
    }

    pub(super) fn from_prefix(prefix: &[u8]) -> Self {
        KeyRanges::from_bounds(prefix, get_prefix_end(prefix).as_deref())
    }

    pub(super) fn new_unbounded() -> Self {
        KeyRanges::from_bounds(&[], None)
    }

    pub(super) fn union(sets: impl IntoIterator<Item = KeyRanges>) -> Self {
        let mut ranges = KeyRanges::default();
        for set in sets.into_iter().take_while(|set| charge_work(RANGE_WORK * set.len()).is_ok()) {
            set.iter_ranges().for_each(|range| ranges.push_range(range.start, range.end));
        }
        let mut neighbors = ranges.iter_ranges().zip(ranges.iter_ranges().skip(1));
        let is_normalized = neighbors.all(|(range, next)| !is_before_end(next.start, range.end));
        drop(neighbors);
        if is_normalized { ranges } else { ranges.sort_and_merge() }
    }

    fn sort_and_merge(&self) -> Self {
        let mut merged_ranges = KeyRanges::default();
        if charge_bytes(self.len() * size_of::<u32>()).is_err() {
            return merged_ranges;
        }
        let mut indexes: Vec<u32> = (0..).take(self.len()).collect();
        indexes.sort_unstable_by_key(|&index| {
            // The charge lets the thread yield. The order must stay total even if it fails.
            let _ = charge_work(NODE_WORK);
            self.get_range(index as usize).start
        });
        let mut ranges = indexes.into_iter().map(|index| self.get_range(index as usize)).peekable();
        while let Some(Range { start, mut end }) = ranges.next() {
            while let Some(overlap) = ranges.next_if(|next| is_before_end(next.start, end)) {
                end = rank_end(end).max(rank_end(overlap.end)).1;
            }
            merged_ranges.push_range(start, end);
        }
        merged_ranges
    }

    pub(super) fn intersection(&self, other: &KeyRanges) -> Self {
        let (mut overlaps, mut left_index, mut right_index) = (KeyRanges::default(), 0, 0);
        while let (Some(left), Some(right)) = (self.get(left_index), other.get(right_index))
            && charge_work(NODE_WORK).is_ok()
        {
            let start = left.start.max(right.start);
            if rank_end(left.end) <= rank_end(right.end) {
                overlaps.push_range(start, left.end);
                left_index += 1;
            } else {
                overlaps.push_range(start, right.end);
                right_index += 1;
            }
        }
        overlaps
    }

    pub(super) fn complement(&self) -> Self {
        let (mut gaps, mut gap_start) = (KeyRanges::default(), &[][..]);
        for range in self.iter_ranges() {
            if gap_start < range.start {
                gaps.push_range(gap_start, range.start);
            }
            if range.end.is_empty() {
                return gaps;
            }
            gap_start = range.end;
        }
        gaps.push_range(gap_start, &[]);
        gaps
    }

    pub(super) fn is_subset(&self, other: &KeyRanges) -> bool {
        self.intersection(&other.complement()).is_empty()
    }

    /// The keys that consist of one of these values and a key of `suffixes`. Each of these ranges
    /// must hold a single value.
    pub(super) fn concat_product(&self, suffixes: &KeyRanges) -> Self {
        let mut product = KeyRanges::default();
        for Range { start: prefix, .. } in self.iter_ranges() {
            if charge_work(NODE_WORK * suffixes.len()).is_err() {
                break;
            }
            for Range { start, end } in suffixes.iter_ranges() {
                if end.is_empty() {
                    let prefix_end = get_prefix_end(prefix).unwrap_or_default();
                    product.push_concatenated([prefix, start], [&prefix_end, &[]]);
                } else {
                    product.push_concatenated([prefix, start], [prefix, end]);
                }
            }
        }
        product
    }

    /// An upper bound on the size of [`KeyRanges::concat_product`].
    pub(super) fn estimate_product_bytes(&self, suffixes: &KeyRanges) -> usize {
        let estimate_bytes = |set: &KeyRanges| -> usize {
            let key_lengths = set.iter_ranges().map(|range| range.start.len().max(range.end.len()));
            key_lengths.map(|key_length| RANGE_OVERHEAD_BYTES + 2 * key_length).sum()
        };
        estimate_bytes(self)
            .saturating_mul(suffixes.len())
            .saturating_add(estimate_bytes(suffixes).saturating_mul(self.len()))
    }
}
