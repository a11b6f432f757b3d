//! A buffer of puts and deletes, which share one arena and are sorted before they are stored.

use std::hint::black_box;
use std::ops::Range;

use crate::sort::{Keyed, get_key_prefix, sort_by_key};

#[derive(Debug, Default)]
pub struct Writes {
    arena: Vec<u8>,
    slots: Vec<Slot>,
    is_sorted: bool,
    max_value_len: usize,
}

/// One put or delete. Its key begins at offset `start` of the arena, and its value follows the key.
#[derive(Clone, Copy, Debug)]
struct Slot {
    key_prefix: u128,
    start: usize,
    key_len: u32,
    value_len: u32,
}

/// The `value_len` of a delete.
const DELETE_MARKER: u32 = u32::MAX;
const PREFETCH_BATCH_SIZE: usize = 64;

/// Whether the capacity of `buffer` is so far above `used_bytes` that it should be freed, not
/// reused.
pub fn is_oversized(buffer: &Vec<u8>, used_bytes: usize) -> bool {
    buffer.capacity() > (used_bytes * 16).max(1 << 20)
}

impl Keyed for Slot {
    fn get_key_prefix(&self) -> u128 {
        self.key_prefix
    }

    fn set_key_prefix(&mut self, key_prefix: u128) {
        self.key_prefix = key_prefix;
    }

    fn get_key<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        &arena[self.start..][..self.key_len as usize]
    }
}

impl Slot {
    fn get_value<'a>(&self, arena: &'a [u8]) -> Option<&'a [u8]> {
        let start = self.start + self.key_len as usize;
        (self.value_len != DELETE_MARKER).then(|| &arena[start..][..self.value_len as usize])
    }
}

impl Writes {
    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.push(key, value.len() as u32);
        self.arena.extend_from_slice(value);
        self.max_value_len = self.max_value_len.max(value.len());
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.push(key, DELETE_MARKER);
    }

    fn push(&mut self, key: &[u8], value_len: u32) {
        let (start, key_len) = (self.arena.len(), key.len() as u32);
        self.slots.push(Slot { key_prefix: get_key_prefix(key), start, key_len, value_len });
        self.arena.extend_from_slice(key);
        self.is_sorted = false;
    }

    pub fn extend(&mut self, other: &Writes) {
        let offset = self.arena.len();
        self.slots
            .extend(other.slots.iter().map(|&slot| Slot { start: slot.start + offset, ..slot }));
        self.arena.extend_from_slice(&other.arena);
        self.max_value_len = self.max_value_len.max(other.max_value_len);
        self.is_sorted = false;
    }

    /// Removes all writes. Keeps the buffers' capacity, unless [`is_oversized`] is true of the
    /// arena.
    pub fn clear(&mut self) {
        if is_oversized(&self.arena, self.arena.len()) {
            *self = Writes::default();
        }
        self.arena.clear();
        self.slots.clear();
        self.max_value_len = 0;
    }

    pub fn get_max_value_len(&self) -> usize {
        self.max_value_len
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The memory that the writes occupy, excluding unused capacity.
    pub fn get_size_bytes(&self) -> usize {
        self.arena.len() + self.slots.len() * size_of::<Slot>()
    }

    /// Sorts the writes by key. Keys must be unique.
    pub fn sort(&mut self) {
        if !self.is_sorted {
            sort_by_key(&mut self.slots, &self.arena);
            self.is_sorted = true;
        }
    }

    /// The key and the value of the write at `index`. The value of a delete is `None`.
    #[inline]
    pub fn get(&self, index: usize) -> (&[u8], Option<&[u8]>) {
        let slot = &self.slots[index];
        (slot.get_key(&self.arena), slot.get_value(&self.arena))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.iter_range(0..self.len())
    }

    pub fn iter_range(
        &self,
        index_range: Range<usize>,
    ) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let arena = &self.arena[..];
        self.slots[index_range].chunks(PREFETCH_BATCH_SIZE).flat_map(move |slots| {
            // Sorted writes are scattered over the arena. Prefetch a group of them, so that their
            // cache misses overlap.
            let prefetch_offsets = slots.iter().flat_map(|slot| [slot.start, slot.start + 48]);
            black_box(
                prefetch_offsets
                    .filter_map(|offset| arena.get(offset))
                    .fold(0, |sum, byte| sum ^ byte),
            );
            slots.iter().map(move |slot| (slot.get_key(arena), slot.get_value(arena)))
        })
    }

    /// The index range of the writes whose key is in `keys`. The writes must be sorted.
    pub fn find_index_range(&self, keys: Range<&[u8]>) -> Range<usize> {
        let find_lower_bound =
            |key| self.slots.partition_point(|slot| slot.get_key(&self.arena) < key);
        find_lower_bound(keys.start)..find_lower_bound(keys.end)
    }

    /// Removes every write whose key is also in `other`.
    pub fn subtract(&mut self, mut other: Writes) {
        if other.is_empty() {
            return;
        }
        self.sort();
        other.sort();
        let mut excluded_keys = other.iter().map(|(key, _)| key).peekable();
        self.slots.retain(|slot| {
            let key = slot.get_key(&self.arena);
            while excluded_keys.next_if(|next| *next < key).is_some() {}
            excluded_keys.peek() != Some(&key)
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn sorts_and_resorts_keys_with_long_common_prefixes_or_trailing_zeros() {
        let build_key = |n: usize| [vec![0; n % 70], vec![(n / 70) as u8; n % 3]].concat();
        let (mut writes, mut keys) = (Writes::default(), BTreeSet::new());
        for numbers in [0..300, 300..700] {
            for key in numbers.rev().map(build_key).filter(|key| keys.insert(key.clone())) {
                writes.put(&key, &key);
            }
            writes.sort();
            assert!(writes.iter().eq(keys.iter().map(|key| (&key[..], Some(&key[..])))));
        }
    }
}
