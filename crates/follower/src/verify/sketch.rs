//! Finds some of the keys that are in one large set and not in another, in constant memory.
//!
//! Each key's hash falls into one cell, and each level of cells gets half as many keys as the one
//! before. Once the smaller set is removed, some level has few keys, however many remain in
//! total. A cell with exactly one remaining key has that key's hash.

use std::hash::{BuildHasher, RandomState};

const LEVEL_COUNT: usize = 32;
const CELL_BITS: u32 = 6;

pub struct SetDifferenceSketch {
    hasher: RandomState,
    /// A count of keys, and their hashes combined by exclusive or.
    cells: Vec<(i64, u64)>,
}

impl SetDifferenceSketch {
    pub fn new() -> Self {
        SetDifferenceSketch {
            hasher: RandomState::new(),
            cells: vec![(0, 0); LEVEL_COUNT << CELL_BITS],
        }
    }

    pub fn insert(&mut self, key: &[u8]) {
        self.update_cell(key, 1);
    }

    pub fn remove(&mut self, key: &[u8]) {
        self.update_cell(key, -1);
    }

    fn update_cell(&mut self, key: &[u8], delta: i64) {
        let hash = self.hasher.hash_one(key);
        let (count, hashes) = &mut self.cells[get_cell_index(hash)];
        *count += delta;
        *hashes ^= hash;
    }

    /// How many more keys were added than removed.
    pub fn count_extra_keys(&self) -> u64 {
        self.cells.iter().map(|(count, _)| count).sum::<i64>().unsigned_abs()
    }

    /// Whether `key` is an extra key that is alone in its cell. Other extra keys return false.
    pub fn is_extra_key(&self, key: &[u8]) -> bool {
        let hash = self.hasher.hash_one(key);
        self.cells[get_cell_index(hash)] == (1, hash)
    }
}

fn get_cell_index(hash: u64) -> usize {
    let level = (hash.trailing_zeros() as usize).min(LEVEL_COUNT - 1);
    level << CELL_BITS | (hash >> (u64::BITS - CELL_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifies_only_extra_keys_for_small_and_large_differences() {
        for extra_count in [1, 50, 50_000u32] {
            let mut sketch = SetDifferenceSketch::new();
            (0..10_000 + extra_count).for_each(|key| sketch.insert(&key.to_be_bytes()));
            (0..10_000u32).for_each(|key| sketch.remove(&key.to_be_bytes()));
            let identified_keys: Vec<_> = (0..10_000 + extra_count)
                .filter(|key| sketch.is_extra_key(&key.to_be_bytes()))
                .collect();
            assert_eq!(sketch.count_extra_keys(), u64::from(extra_count));
            assert!(
                !identified_keys.is_empty() && identified_keys.iter().all(|&key| key >= 10_000),
                "{identified_keys:?}"
            );
        }
    }
}
