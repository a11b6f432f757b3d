//! Sorts records whose keys are stored in an arena, with few accesses to the arena.

const KEY_PREFIX_BYTES: usize = size_of::<u128>();
/// Keys that are equal in this many successive prefixes are compared in full.
const MAX_PREFIX_PASSES: usize = 3;

/// A record that caches the prefix of its key, as computed by [`get_key_prefix`].
pub trait Keyed {
    fn get_key_prefix(&self) -> u128;
    fn set_key_prefix(&mut self, key_prefix: u128);
    fn get_key<'a>(&self, arena: &'a [u8]) -> &'a [u8];
}

/// The first 16 bytes of `key` as a zero-padded big-endian number, which decides most comparisons.
pub fn get_key_prefix(key: &[u8]) -> u128 {
    if let Some(bytes) = key.first_chunk() {
        return u128::from_be_bytes(*bytes);
    }
    let mut bytes = [0; KEY_PREFIX_BYTES];
    bytes[..key.len()].copy_from_slice(key);
    u128::from_be_bytes(bytes)
}

pub fn sort_by_key(records: &mut [impl Keyed], arena: &[u8]) {
    sort_from_offset(0, records, arena);
}

/// Sorts by the prefixes at `offset`, and then each run of equal prefixes by the following bytes.
/// So a key in `arena` is read once for each prefix, and not once for each comparison.
fn sort_from_offset<R: Keyed>(offset: usize, records: &mut [R], arena: &[u8]) {
    if offset == MAX_PREFIX_PASSES * KEY_PREFIX_BYTES {
        return records.sort_unstable_by_key(|record| record.get_key(arena));
    }
    records.sort_unstable_by_key(R::get_key_prefix);
    for run in records
        .chunk_by_mut(|a, b| a.get_key_prefix() == b.get_key_prefix())
        .filter(|run| run.len() > 1)
    {
        let (shared_prefix, next_offset) = (run[0].get_key_prefix(), offset + KEY_PREFIX_BYTES);
        for record in &mut *run {
            record.set_key_prefix(get_key_prefix(
                record.get_key(arena).get(next_offset..).unwrap_or_default(),
            ));
        }
        sort_from_offset(next_offset, run, arena);
        run.iter_mut().for_each(|record| record.set_key_prefix(shared_prefix));
    }
}
