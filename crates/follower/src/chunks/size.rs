//! Adapts the number of tuple ids in a chunk to the time and the memory that reads take.
//!
//! On a slow network, a chunk that fits in the socket's buffer takes the source no time, and one that
//! is a little larger takes long. So a size that had to shrink grows slowly at first, or most reads
//! would time out and be wasted.

use std::ops::Range;

/// A tuple id is `block << 16 | offset`.
pub const TUPLE_IDS_PER_BLOCK: u64 = 1 << 16;
/// `MaxHeapTuplesPerPage` for blocks of 8 kB.
const MAX_TUPLE_OFFSET: u64 = 291;
const MAX_ID_COUNT: u64 = 4096 * TUPLE_IDS_PER_BLOCK;

const MIN_GROWTH: f64 = 1.0 / 64.0;
const MAX_GROWTH: f64 = 3.0;
const GROWTH_FACTOR: f64 = 1.5;

#[derive(Clone, Copy, Debug)]
pub struct ChunkSize {
    id_count: u64,
    /// The fraction by which `id_count` may grow after the next read.
    growth: f64,
}

impl Default for ChunkSize {
    fn default() -> Self {
        ChunkSize { id_count: 256 * TUPLE_IDS_PER_BLOCK, growth: MAX_GROWTH }
    }
}

impl ChunkSize {
    pub fn limit_range(self, range: &Range<u64>) -> Range<u64> {
        let mut end = range.start + self.id_count;
        if end % TUPLE_IDS_PER_BLOCK > MAX_TUPLE_OFFSET {
            end = end.next_multiple_of(TUPLE_IDS_PER_BLOCK);
        }
        range.start..range.end.min(end)
    }

    pub fn limit_to_blocks(self, block_count: u64) -> ChunkSize {
        ChunkSize {
            id_count: self.id_count.min(block_count.max(1).saturating_mul(TUPLE_IDS_PER_BLOCK)),
            ..self
        }
    }

    /// After `range` exceeded the limit on time or memory.
    pub fn resize_after_failure(self, range: &Range<u64>) -> ChunkSize {
        let read_count = (range.end - range.start).min(self.id_count);
        ChunkSize { id_count: round_down_id_count(read_count / 2), growth: MIN_GROWTH }
    }

    /// `budget_fraction` is the fraction of the target time or memory that `range` took.
    pub fn resize_after_read(self, range: &Range<u64>, budget_fraction: f64) -> ChunkSize {
        let range_count = range.end - range.start;
        let read_count = range_count.min(self.id_count);
        let scale = |factor: f64| round_down_id_count((read_count as f64 * factor).ceil() as u64);
        if budget_fraction > 1.0 {
            return ChunkSize { id_count: scale(1.0 / budget_fraction), growth: MIN_GROWTH };
        }
        // A range that was cut short by the end of a leaf or of a block does not justify growth.
        let id_count = if read_count == self.id_count && read_count >= TUPLE_IDS_PER_BLOCK {
            scale((1.0 / budget_fraction).min(1.0 + self.growth))
        } else if range_count == self.id_count && budget_fraction < 0.4 {
            if read_count * 2 >= MAX_TUPLE_OFFSET { TUPLE_IDS_PER_BLOCK } else { read_count * 2 }
        } else {
            return self;
        };
        ChunkSize { id_count, growth: (self.growth * GROWTH_FACTOR).min(MAX_GROWTH) }
    }
}

/// Rounds down to whole blocks, or, below one block, to at most half of a block's rows.
fn round_down_id_count(id_count: u64) -> u64 {
    let whole_blocks = (id_count / TUPLE_IDS_PER_BLOCK * TUPLE_IDS_PER_BLOCK).min(MAX_ID_COUNT);
    if whole_blocks > 0 { whole_blocks } else { id_count.clamp(1, MAX_TUPLE_OFFSET / 2) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads time out above `buffer_blocks`. Returns the fraction of the blocks sent that are kept.
    fn simulate_load(chunk_size: &mut ChunkSize, buffer_blocks: u64, read_count: usize) -> f64 {
        let (mut kept_blocks, mut wasted_blocks) = (0, 0);
        for _ in 0..read_count {
            let range = chunk_size.limit_range(&(0..u64::MAX));
            if range.end / TUPLE_IDS_PER_BLOCK <= buffer_blocks {
                kept_blocks += range.end / TUPLE_IDS_PER_BLOCK;
                *chunk_size = chunk_size.resize_after_read(&range, 0.01);
            } else {
                wasted_blocks += buffer_blocks;
                *chunk_size = chunk_size.resize_after_failure(&range);
            }
        }
        kept_blocks as f64 / (kept_blocks + wasted_blocks) as f64
    }

    #[test]
    fn few_reads_time_out_on_a_slow_network_and_chunk_size_recovers_on_a_fast_one() {
        for buffer_blocks in [8, 30, 100, 500] {
            let mut chunk_size = ChunkSize::default();
            let efficiency = simulate_load(&mut chunk_size, buffer_blocks, 200);
            assert!(efficiency > 0.75, "{efficiency} with a buffer of {buffer_blocks} blocks");
            simulate_load(&mut chunk_size, u64::MAX, 20);
            assert_eq!(chunk_size.id_count, MAX_ID_COUNT);
        }
    }
}
