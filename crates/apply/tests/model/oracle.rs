//! Computes the expected contents of the store at every commit, from the source alone.

use outrigger_index::entry::{EntryCodec, push_row_key};
use outrigger_index::entry_set::EntrySet;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::metadata::Metadata;
use outrigger_index::row;
use outrigger_index::schema::Table;

use crate::disk::{Contents, KeyValues};
use crate::schema::{Heap, encode_row, remove_dropped_columns};
use crate::source::MockSource;

/// Asserts that `contents` equals the source at the checkpoint, except that a loading leaf
/// generation may lack rows, and an index in backfill may lack entries.
pub fn assert_matches_source(contents: &Contents, source: &MockSource) {
    let heap =
        source.get_heap_at(contents.checkpoint.as_ref().expect("the store has a checkpoint"));
    let metadata = &contents.metadata;
    let matched_key_count: usize = metadata
        .schema
        .tables
        .iter()
        .map(|table| check_table(metadata, table, &contents.keys, heap))
        .sum();
    assert_eq!(
        matched_key_count,
        contents.keys.len(),
        "some keys correspond to no row of the source"
    );
}

/// Returns how many keys the table accounts for.
fn check_table(metadata: &Metadata, table: &Table, keys: &KeyValues, heap: &Heap) -> usize {
    let state = metadata.get_state(table);
    // A copy from before the table last joined the publication is not served.
    if state.membership.entry_oid.0 != heap.membership_count {
        return metadata
            .iter_keyspaces(table)
            .map(|keyspace| iter_keyspace(keys, keyspace).count())
            .sum();
    }
    let codecs: Vec<_> =
        table.indexes.iter().map(|index| (index, EntryCodec::new(table, index).unwrap())).collect();
    let mut matched_key_count = 0;
    for generation in &state.generations {
        for (_, values) in heap.iter_leaf(generation.leaf.oid.0) {
            let (expected, mut key) = (encode_row(table, values, &[]), Vec::new());
            let datums = row::split_datums(&expected, table.columns.len()).unwrap();
            push_row_key(table, &datums, generation.id, &mut key);
            let Some(row) = keys.get(&key) else {
                assert!(!generation.load_state.is_done(), "row {values:?} is missing");
                continue;
            };
            assert_eq!(
                remove_dropped_columns(table, row),
                remove_dropped_columns(table, &expected),
                "row {values:?} differs"
            );
            matched_key_count += 1;
            for (index, codec) in &codecs {
                let mut entries = EntrySet::default();
                codec.encode_entries(Some(&datums), &key[KeyspaceId::PREFIX_LEN..], &mut entries);
                let Some((entry_key, value)) = entries.get(0) else { continue };
                let actual = keys.get(entry_key).map(Vec::as_slice);
                if actual.is_some() || index.is_backfilled {
                    assert_eq!(actual, Some(value), "the entry of {values:?} is wrong");
                    matched_key_count += 1;
                }
            }
        }
    }
    let is_pending_removal = |key: &&Vec<u8>| {
        KeyspaceId::from_key(key) == state.dirty_row_keyspace
            || state.get_generation(GenerationId::from_key(key).unwrap()).is_none()
    };
    let purge_candidates = metadata.iter_keyspaces(table).filter(|&keyspace| {
        state.purge_cursor.is_some() || Some(keyspace) == state.dirty_row_keyspace
    });
    let purge_candidates =
        purge_candidates.flat_map(|keyspace| iter_keyspace(keys, keyspace)).map(|(key, _)| key);
    matched_key_count + purge_candidates.filter(is_pending_removal).count()
}

fn iter_keyspace(
    keys: &KeyValues,
    keyspace: KeyspaceId,
) -> impl Iterator<Item = (&Vec<u8>, &Vec<u8>)> {
    keys.range(keyspace.to_prefix().to_vec()..keyspace.to_end_key().to_vec())
}

/// The rows and entries of a store whose builds are complete, without keyspace and generation ids.
pub fn normalize_contents(contents: &Contents) -> Vec<(usize, u32, Vec<u8>, Vec<u8>)> {
    let [table] = &contents.metadata.schema.tables[..] else {
        panic!("expected exactly one stored table")
    };
    let mut entries = Vec::new();
    for (keyspace_index, keyspace) in contents.metadata.iter_keyspaces(table).enumerate() {
        for (key, value) in iter_keyspace(&contents.keys, keyspace) {
            let leaf = contents
                .metadata
                .get_state(table)
                .get_generation(GenerationId::from_key(key).unwrap())
                .expect("the key's generation exists")
                .leaf
                .oid;
            let key_without_ids =
                key[KeyspaceId::PREFIX_LEN..key.len() - size_of::<GenerationId>()].to_vec();
            entries.push((keyspace_index, leaf.0, key_without_ids, value.clone()));
        }
    }
    entries.sort();
    entries
}
