//! The entries that one row has in one index, and the writes that turn one such set into another.

use std::cmp::Ordering;

use crate::writes::Writes;

/// Entries in ascending order of their keys, which are distinct. Its buffers are reused.
#[derive(Debug, Default)]
pub struct EntrySet {
    bytes: Vec<u8>,
    /// For each entry, the offsets in `bytes` of its key, of its value and of its end.
    offsets: Vec<[usize; 3]>,
}

impl EntrySet {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.offsets.clear();
    }

    /// Frees the buffer after a large entry, since every table has sets of its own.
    #[inline]
    pub fn release_large_buffer(&mut self) {
        if self.bytes.capacity() > 16 << 10 {
            *self = EntrySet::default();
        }
    }

    /// Adds an entry whose key is greater than all others. `push_key` and `push_value` each append
    /// to the buffer.
    #[inline]
    pub fn push(
        &mut self,
        push_key: impl FnOnce(&mut Vec<u8>),
        push_value: impl FnOnce(&mut Vec<u8>),
    ) {
        let key_offset = self.bytes.len();
        push_key(&mut self.bytes);
        let value_offset = self.bytes.len();
        push_value(&mut self.bytes);
        self.offsets.push([key_offset, value_offset, self.bytes.len()]);
    }

    /// The key and the value of an entry.
    #[inline]
    pub fn get(&self, entry_index: usize) -> Option<(&[u8], &[u8])> {
        let &[key_offset, value_offset, end_offset] = self.offsets.get(entry_index)?;
        Some((&self.bytes[key_offset..value_offset], &self.bytes[value_offset..end_offset]))
    }

    /// Deletes the entries that only `old` has, and puts those of `new` that `old` lacks.
    #[inline]
    pub fn write_difference(old: &EntrySet, new: &EntrySet, out: &mut Writes) {
        let (mut old_index, mut new_index) = (0, 0);
        loop {
            let (old_entry, new_entry) = (old.get(old_index), new.get(new_index));
            let ordering = match (old_entry, new_entry) {
                (Some((old_key, _)), Some((new_key, _))) => old_key.cmp(new_key),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => return,
            };
            match (ordering, old_entry, new_entry) {
                (Ordering::Less, Some((key, _)), _) => out.delete(key),
                (Ordering::Equal, Some((_, old)), Some((_, new))) if old == new => {}
                (_, _, Some((key, value))) => out.put(key, value),
                _ => {}
            }
            old_index += usize::from(ordering.is_le());
            new_index += usize::from(ordering.is_ge());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_set(entries: &[(u8, u8)]) -> EntrySet {
        let mut set = EntrySet::default();
        for &(key, value) in entries {
            set.push(|out| out.push(key), |out| out.push(value));
        }
        set
    }

    #[test]
    fn difference_writes_only_removed_added_and_changed_entries() {
        let old = create_set(&[(1, 0), (2, 0), (4, 0), (6, 0)]);
        let new = create_set(&[(2, 0), (3, 0), (4, 9), (7, 0), (8, 0)]);
        let mut writes = Writes::default();
        EntrySet::write_difference(&old, &new, &mut writes);
        let actual =
            Vec::from_iter(writes.iter().map(|(key, value)| (key[0], value.map(|it| it[0]))));
        let expected =
            [(1, None), (3, Some(0)), (4, Some(9)), (6, None), (7, Some(0)), (8, Some(0))];
        assert_eq!(actual, expected);
    }
}
