//! Tests of gaps in the recovered writes, of discarding a store, and of merging small files.

use super::*;
use crate::{AUXILIARY_PREFIX, Direction, FailureKind};

type Files = Vec<(PathBuf, Vec<u8>)>;

fn read_files(directory: &Path, name_pattern: &str) -> Files {
    let paths = list_files(directory, |name| name.contains(name_pattern));
    paths.into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn write_auxiliary_key(store: &Store) {
    let mut writes = Writes::default();
    writes.put(AUXILIARY_PREFIX, b"value");
    store.write_auxiliary(&[], &writes).unwrap();
}

/// Opens the store as it was before `lost_write`, with a newer log that holds `kept_write`.
fn open_with_gap(
    has_commit: bool,
    lost_write: impl Fn(&Store),
    kept_write: impl Fn(&Store),
) -> Result<Store, StoreError> {
    let directory = tempdir().unwrap();
    let open_and_write = |write: &dyn Fn(&Store)| write(&open_store(directory.path()).unwrap());
    open_and_write(&|store| {
        if has_commit {
            commit_generation(&store.create_writer().unwrap(), 1, WRITE_BATCH_VALUE_BYTES);
        }
    });
    let mut recovered_files = read_files(directory.path(), "");
    open_and_write(&lost_write);
    let store = open_store(directory.path()).unwrap();
    kept_write(&store);
    recovered_files.extend(read_files(directory.path(), ".log"));
    drop(store);
    list_files(directory.path(), |_| true).iter().for_each(|path| fs::remove_file(path).unwrap());
    recovered_files.iter().for_each(|(path, contents)| fs::write(path, contents).unwrap());
    open_store(directory.path())
}

#[test]
fn gap_is_detected_whichever_kind_of_write_is_lost_or_kept() {
    let write_batch = |store: &Store| {
        commit_generation(&store.create_writer().unwrap(), 2, WRITE_BATCH_VALUE_BYTES)
    };
    let ingest = |store: &Store| {
        commit_generation(&store.create_writer().unwrap(), 2, INGESTION_VALUE_BYTES)
    };
    for result in [
        open_with_gap(true, write_batch, write_batch),
        open_with_gap(true, ingest, write_batch),
        open_with_gap(true, write_auxiliary_key, write_batch),
        open_with_gap(true, write_batch, write_auxiliary_key),
        open_with_gap(false, write_batch, write_batch),
    ] {
        let failure = result.err().and_then(|error| error.to_failure());
        assert_eq!(failure.map(|failure| failure.kind), Some(FailureKind::Corruption));
    }
    assert_eq!(read_generation(&open_with_gap(true, |_| {}, write_batch).unwrap()), 2);
}

#[test]
fn store_without_a_chain_opens_and_starts_one() {
    let (directory, store) = create_store_at_generation_1();
    let column_family = store.0.db.cf_handle(rocksdb::DEFAULT_COLUMN_FAMILY_NAME).unwrap();
    store.0.db.delete_range_cf(column_family, b"\0\0\0\0h", b"\0\0\0\0i").unwrap();
    drop(store);
    for next_generation in [2, 3] {
        let store = Store::open_or_discard(directory.path(), 64 << 20).unwrap();
        assert_eq!(read_generation(&store), next_generation - 1);
        commit_generation(
            &store.create_writer().unwrap(),
            next_generation,
            WRITE_BATCH_VALUE_BYTES,
        );
    }
}

fn open_with_corrupt_block() -> (TempDir, Store) {
    let (directory, store) = create_store_at_generation_1();
    store.0.db.set_options(&[("disable_auto_compactions", "true")]).unwrap();
    store.flush(true).unwrap();
    for (path, mut contents) in read_files(directory.path(), ".sst") {
        contents[0] ^= 1;
        fs::write(path, contents).unwrap();
    }
    (directory, store)
}

#[test]
fn corruption_that_any_read_finds_is_recorded() {
    let reads: [fn(&ReadView) -> bool; 4] = [
        |view| view.get(CHECKPOINT_KEY).is_err(),
        |view| view.get_one(CHECKPOINT_KEY).is_err(),
        |view| view.scan(vec![0]..vec![1], Direction::Forward).next().is_err(),
        |view| view.scan_each(&[0][..]..&[1], |_, _| Ok(ControlFlow::Continue(()))).is_err(),
    ];
    for read_fails in reads {
        let (_directory, store) = open_with_corrupt_block();
        assert!(read_fails(&store.get_auxiliary_view()));
        assert_eq!(store.get_failure().unwrap().kind, FailureKind::Corruption);
    }
}

#[test]
fn corruption_that_a_compaction_finds_is_recorded_and_the_next_open_discards_the_store() {
    let (directory, store) = open_with_corrupt_block();
    let mut writes = Writes::default();
    writes.put(&[KeyspaceId(1).to_prefix(), [0; 4]].concat(), b"overlaps");
    store.write_auxiliary(&[], &writes).unwrap();
    store.0.db.compact_range(None::<&[u8]>, None::<&[u8]>);
    store.check_writable().unwrap_err();
    assert_eq!(store.get_failure().unwrap().kind, FailureKind::Corruption);
    drop(store);

    let store = Store::open_or_discard(directory.path(), 64 << 20).unwrap();
    assert!(store.get_discard_cause().unwrap().contains("checksum mismatch"));
    assert!(
        store
            .read_committed_state()
            .unwrap()
            .checkpoint
            .is_none_or(|checkpoint| checkpoint.is_invalidated)
    );
    assert_eq!(store.estimate_keyspace_bytes(KeyspaceId(1)), 0);
}

#[test]
fn newer_format_is_never_discarded() {
    let (directory, store) = create_store_at_generation_1();
    store.0.db.put(VERSION_KEY, 1000u32.to_be_bytes()).unwrap();
    drop(store);
    for is_marked in [false, true] {
        if is_marked {
            crate::discard_history::mark_corrupt(directory.path(), "marked by the newer release");
        }
        let error = Store::open_or_discard(directory.path(), 64 << 20).err();
        std::assert_matches!(error, Some(StoreError::NewerFormat { .. }));
        std::assert_matches!(inspect_store(directory.path()), Err(StoreError::NewerFormat { .. }));
    }
}

#[test]
fn ingested_files_that_overlap_nothing_are_merged() {
    const INGESTION_COUNT: u32 = 60;
    let (directory, store) = create_store_at_generation_1();
    store.flush(true).unwrap();
    let (writer, value) = (store.create_writer().unwrap(), vec![0; 2 << 20]);
    let encode_key = |number: u32| [KeyspaceId(3).to_prefix(), number.to_be_bytes()].concat();
    for number in 0..INGESTION_COUNT {
        let mut writes = Writes::default();
        writes.put(&encode_key(number), &value);
        writer.stage_writes(&mut writes).unwrap();
        writer.commit(&create_checkpoint(1), None).unwrap();
    }
    let count_files = || list_files(directory.path(), |name| name.ends_with(".sst")).len();
    let deadline = Instant::now() + Duration::from_secs(60);
    while count_files() > INGESTION_COUNT as usize / 2 {
        assert!(Instant::now() < deadline, "there are {} files", count_files());
        thread::sleep(Duration::from_millis(100));
    }
    assert!((0..INGESTION_COUNT).all(|it| writer.get_one(&encode_key(it)).unwrap().is_some()));
}
