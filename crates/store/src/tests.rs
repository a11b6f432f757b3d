//! Tests of the store on a real disk: commits are atomic, and records are decoded strictly.

use std::collections::BTreeSet;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::storage::{Read, Storage};
use outrigger_index::ids::KeyspaceId;
use outrigger_index::metadata::Metadata;
use outrigger_index::writes::Writes;
use outrigger_pg::position::{Lsn, SourceId, SystemId, Timeline, TimelineId};
use tempfile::{TempDir, tempdir};

use crate::{ReadView, Store, StoreError, Writer, inspect_store};

mod format;
mod metadata;
mod recovery;

const KEY_COUNT: u32 = 64;
const CHECKPOINT_KEY: &[u8] = b"\0\0\0\0c";
const SCHEMA_KEY: &[u8] = b"\0\0\0\0e";
const VERSION_KEY: &[u8] = b"\0\0\0\0v";

/// The length of the values decides whether a commit is a write batch or an ingestion.
const WRITE_BATCH_VALUE_BYTES: usize = 8;
/// Below the size from which [`crate::large_values`] writes the files.
const INGESTION_VALUE_BYTES: usize = 48 << 10;

fn open_store(directory: &Path) -> Result<Store, StoreError> {
    Store::open(directory, 64 << 20)
}

fn create_checkpoint(lsn: u64) -> Checkpoint {
    let source_id = SourceId { system_id: SystemId(7), database: "app".into() };
    Checkpoint::new(source_id, Timeline { id: TimelineId(2), start: Lsn(1) }, Lsn(lsn))
}

/// Stages `generation` as the value of every key in two keyspaces, one keyspace at a time.
fn stage_generation(writer: &Writer, generation: u8, value_len: usize) {
    for keyspace in [KeyspaceId(1), KeyspaceId(2)] {
        let (mut writes, value) = (Writes::default(), vec![generation; value_len]);
        (0..KEY_COUNT).for_each(|key| {
            writes.put(&[keyspace.to_prefix(), key.to_be_bytes()].concat(), &value)
        });
        writer.stage_writes(&mut writes).unwrap();
    }
}

fn commit_generation(writer: &Writer, generation: u8, value_len: usize) {
    stage_generation(writer, generation, value_len);
    writer.commit(&create_checkpoint(generation.into()), Some(&Metadata::default())).unwrap();
}

fn create_store_at_generation_1() -> (TempDir, Store) {
    let directory = tempdir().unwrap();
    let store = open_store(directory.path()).unwrap();
    commit_generation(&store.create_writer().unwrap(), 1, WRITE_BATCH_VALUE_BYTES);
    (directory, store)
}

/// Reads the stored generation, and asserts that every key and the checkpoint agree on it.
fn read_generation(store: &Store) -> u8 {
    let view = ReadView::new(store.take_snapshot(), Default::default(), Lsn(0), None);
    let mut actual = Vec::new();
    let visit = |_: &[u8], value: &[u8]| {
        actual.push(value[0]);
        Ok(ControlFlow::Continue(()))
    };
    view.scan_each(&KeyspaceId(1).to_prefix()[..]..&KeyspaceId(2).to_end_key()[..], visit).unwrap();
    assert_eq!(actual, [actual[0]; 2 * KEY_COUNT as usize]);
    let expected =
        crate::metadata::encode_checkpoint(&create_checkpoint(actual[0].into())).unwrap();
    assert_eq!(view.get_one(CHECKPOINT_KEY).unwrap().as_deref(), expected.get(0).1);
    actual[0]
}

fn list_files(directory: &Path, matches_name: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file() && matches_name(path.to_str().unwrap())).collect()
}

#[test]
fn commits_are_atomic_for_write_batch_and_ingestion() {
    let (_directory, store) = create_store_at_generation_1();
    thread::scope(|scope| {
        let writer_thread = scope.spawn(|| {
            let writer = store.create_writer().unwrap();
            for generation in 2..=20 {
                let value_len = if generation % 3 == 0 {
                    INGESTION_VALUE_BYTES
                } else {
                    WRITE_BATCH_VALUE_BYTES
                };
                commit_generation(&writer, generation, value_len);
            }
        });
        let mut previous_generation = 1;
        while !writer_thread.is_finished() {
            let current_generation = read_generation(&store);
            assert!(
                current_generation >= previous_generation,
                "generation {current_generation} came after {previous_generation}"
            );
            previous_generation = current_generation;
        }
    });
    assert_eq!(read_generation(&store), 20);
}

#[test]
fn uncommitted_staged_writes_are_discarded() {
    for value_len in [WRITE_BATCH_VALUE_BYTES, INGESTION_VALUE_BYTES] {
        let (directory, store) = create_store_at_generation_1();
        let writer = store.create_writer().unwrap();
        stage_generation(&writer, 2, value_len);
        let list_staged_files = || list_files(&directory.path().join("staging"), |_| true);
        assert_eq!(
            list_staged_files().is_empty(),
            value_len == WRITE_BATCH_VALUE_BYTES,
            "only an ingestion stages files"
        );
        assert_eq!(read_generation(&store), 1);
        drop((writer, store));
        assert_eq!(read_generation(&open_store(directory.path()).unwrap()), 1);
        assert_eq!(list_staged_files(), Vec::<PathBuf>::new());
    }
}

#[test]
fn an_ingestion_that_fails_changes_nothing() {
    let (directory, store) = create_store_at_generation_1();
    let writer = store.create_writer().unwrap();
    stage_generation(&writer, 2, INGESTION_VALUE_BYTES);
    fs::write(&list_files(&directory.path().join("staging"), |_| true)[0], "corrupt").unwrap();
    writer.commit(&create_checkpoint(2), None).unwrap_err();
    assert_eq!(read_generation(&store), 1);
    commit_generation(&store.create_writer().unwrap(), 3, INGESTION_VALUE_BYTES);
    assert_eq!(read_generation(&store), 3);
}

/// A batch ends with an append to the log, and an ingestion with one to the manifest.
#[test]
fn torn_commit_is_rolled_back_atomically() {
    for (value_len, file_pattern) in
        [(WRITE_BATCH_VALUE_BYTES, ".log"), (INGESTION_VALUE_BYTES, "MANIFEST-")]
    {
        let (directory, store) = create_store_at_generation_1();
        // A compaction would change the files while they are copied, and append to the manifest.
        store.0.db.set_options(&[("disable_auto_compactions", "true")]).unwrap();
        store.flush(true).unwrap();
        commit_generation(&store.create_writer().unwrap(), 2, value_len);
        for (missing_bytes, expected) in [(0, 2), (1, 1), (50, 1)] {
            let copy = tempdir().unwrap();
            for file in list_files(directory.path(), |_| true) {
                fs::copy(&file, copy.path().join(file.file_name().unwrap())).unwrap();
            }
            let last_file =
                list_files(copy.path(), |name| name.contains(file_pattern)).into_iter().max();
            let last_file = fs::File::options().write(true).open(last_file.unwrap()).unwrap();
            last_file.set_len(last_file.metadata().unwrap().len() - missing_bytes).unwrap();
            let actual = read_generation(&open_store(copy.path()).unwrap());
            assert_eq!(actual, expected, "with {missing_bytes} bytes missing from {file_pattern}");
        }
    }
}

#[test]
fn ingestion_burst_is_compacted_into_one_level() {
    let (_directory, store) = create_store_at_generation_1();
    let db = &store.0.db;
    // Prevent RocksDB's automatic compaction, which would also make this test pass.
    db.set_options(&[("level0_file_num_compaction_trigger", "100")]).unwrap();
    commit_generation(&store.create_writer().unwrap(), 2, INGESTION_VALUE_BYTES);
    db.compact_range(None::<&[u8]>, None::<&[u8]>);
    commit_generation(&store.create_writer().unwrap(), 3, INGESTION_VALUE_BYTES);
    let get_levels = || BTreeSet::from_iter(db.live_files().unwrap().iter().map(|file| file.level));
    let deadline = Instant::now() + Duration::from_secs(30);
    while get_levels().len() > 1 {
        assert!(Instant::now() < deadline, "the store has files in levels {:?}", get_levels());
        thread::sleep(Duration::from_millis(100));
    }
    assert_eq!(read_generation(&store), 3);
}

#[test]
fn dropped_keyspace_is_reclaimed_during_ingestion() {
    let (_directory, store) = create_store_at_generation_1();
    let (db, dropped_keyspace) = (&store.0.db, KeyspaceId(1));
    commit_generation(&store.create_writer().unwrap(), 2, INGESTION_VALUE_BYTES);
    db.compact_range(None::<&[u8]>, None::<&[u8]>);
    assert!(store.estimate_keyspace_bytes(dropped_keyspace) > 0);
    let column_family = db.cf_handle(rocksdb::DEFAULT_COLUMN_FAMILY_NAME).unwrap();
    db.delete_range_cf(column_family, dropped_keyspace.to_prefix(), dropped_keyspace.to_end_key())
        .unwrap();
    store.0.compaction_scheduler.reclaim_keyspaces([dropped_keyspace]);
    let deadline = Instant::now() + Duration::from_secs(30);
    while store.estimate_keyspace_bytes(dropped_keyspace) > 0 {
        assert!(Instant::now() < deadline, "the dropped keyspace still uses disk space");
        store.0.compaction_scheduler.notify_ingestion();
        thread::sleep(Duration::from_millis(100));
    }
}

/// The errors of `Store::open` and of `inspect_store`, after the key `record` is set to `value`.
fn get_open_errors(record: &[u8], value: Option<&[u8]>) -> [StoreError; 2] {
    let (directory, store) = create_store_at_generation_1();
    value.map_or_else(|| store.0.db.delete(record), |value| store.0.db.put(record, value)).unwrap();
    drop(store);
    [
        open_store(directory.path()).err().expect("opening the store must fail"),
        inspect_store(directory.path()).unwrap_err(),
    ]
}

#[test]
fn newer_format_is_rejected() {
    for error in get_open_errors(VERSION_KEY, Some(&1000u32.to_be_bytes())) {
        assert!(matches!(error, StoreError::NewerFormat { actual: 1000, .. }), "{error}");
    }
}

#[test]
fn an_unreadable_record_is_an_error_and_never_an_empty_store() {
    let valid_record = crate::metadata::encode_checkpoint(&create_checkpoint(1))
        .unwrap()
        .get(0)
        .1
        .unwrap()
        .to_vec();
    let (truncated_record, oversized_record) =
        (&valid_record[..valid_record.len() - 1], [&valid_record[..], &[0]].concat());
    let huge_length = [&[7, 0xfd][..], &[0x7f; 8]].concat();
    for value in
        [None, Some(&[][..]), Some(truncated_record), Some(&oversized_record), Some(&huge_length)]
    {
        for (key, name) in
            [(CHECKPOINT_KEY, "checkpoint"), (SCHEMA_KEY, "schema"), (VERSION_KEY, "format")]
        {
            for error in get_open_errors(key, value) {
                let names_record = error.to_string().starts_with(&format!("the store's {name}"));
                assert!(matches!(error, StoreError::Unreadable { .. }) && names_record, "{error}");
            }
        }
    }
}
