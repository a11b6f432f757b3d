//! The bytes of each format's records, and the migration between them.

use outrigger_apply::checkpoint::{PartialTransaction, ResumeToken};
use outrigger_apply::source_history::PostmasterStartTime;
use outrigger_pg::position::{CommitId, Xid};

use super::*;

const FORMAT_1_CHECKPOINT: &[&[u8]] = &[
    b"\x07\x03app",                  // system id, database
    b"\x02\x01",                     // timeline, its start
    b"\xfc\x48\x37\x6b\x01",         // position
    b"\x01\xfd\x20\0\0\0\x01\0\0\0", // the last transaction, its commit
    b"\x0a\x09",                     // its time and id
    b"\x01\xfd\x20\0\0\0\x01\0\0\0", // a partial transaction, its commit
    b"\xfb\x2c\x01\x4d",             // its changes, the sum of their positions
    b"\x01\x00",                     // is_unvalidated, is_invalidated
];

const FORMAT_1_LAYOUT_KEY: &[u8] = b"\0\0\0\0l";
/// The last id, seven empty session defaults, no index and no table.
const FORMAT_1_LAYOUT: &[u8] = b"\x05\0\0\0\0\0\0\0\0\0";

fn create_format_1_checkpoint() -> Checkpoint {
    let commit = CommitId { lsn: Lsn(0x1_0000_0020), time: 5, xid: Xid(9) };
    Checkpoint {
        resume_token: ResumeToken::Commit(commit),
        partial_transaction: Some(PartialTransaction {
            commit_lsn: commit.lsn,
            change_count: 300,
            lsn_sum: 77,
        }),
        is_unvalidated: true,
        written_positions: Vec::new(),
        ..create_checkpoint(0x16B_3748)
    }
}

/// If this fails, existing stores can no longer be read: raise the format version, and migrate.
#[test]
fn checkpoint_encoding_is_stable() {
    let (_directory, store) = create_store_at_generation_1();
    let checkpoint = Checkpoint {
        postmaster_start_time: Some(PostmasterStartTime(3)),
        written_positions: vec![Lsn(4), Lsn(5)],
        invisible_xids: vec![Xid(8)],
        ..create_format_1_checkpoint()
    };
    store.create_writer().unwrap().commit(&checkpoint, None).unwrap();
    let expected =
        [&FORMAT_1_CHECKPOINT.concat()[..], b"\x01\x06", b"\x02\x04\x05", b"\x01\x08"].concat();
    assert_eq!(store.0.db.get(CHECKPOINT_KEY).unwrap(), Some(expected));
    assert_eq!(store.0.db.get(VERSION_KEY).unwrap(), Some(vec![0, 0, 0, 2]));
    assert_eq!(store.read_committed_state().unwrap().checkpoint, Some(checkpoint));
}

#[test]
fn a_crash_during_the_migration_loses_nothing() {
    for kept_percent in [0, 30, 60, 99, 100] {
        let directory = tempdir().unwrap();
        let db = rocksdb::DB::open_default(directory.path()).unwrap();
        db.put(CHECKPOINT_KEY, FORMAT_1_CHECKPOINT.concat()).unwrap();
        db.put(FORMAT_1_LAYOUT_KEY, FORMAT_1_LAYOUT).unwrap();
        db.put(VERSION_KEY, 1u32.to_be_bytes()).unwrap();
        db.flush().unwrap();
        let committed_state = crate::metadata::read_committed_state(&db).unwrap();
        crate::database::Database::new(db).unwrap().migrate_format(&committed_state).unwrap();
        let paths = fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path());
        let log_path = paths.filter(|path| path.extension() == Some("log".as_ref())).max().unwrap();
        let log = fs::read(&log_path).unwrap();
        fs::write(&log_path, &log[..log.len() * kept_percent / 100]).unwrap();

        let inspected_state = inspect_store(directory.path()).unwrap().unwrap();
        let store = open_store(directory.path()).unwrap();
        for committed_state in [inspected_state, store.read_committed_state().unwrap()] {
            assert_eq!(committed_state.checkpoint, Some(create_format_1_checkpoint()));
            assert_eq!(committed_state.metadata.schema.id_allocator.last_id, 5);
        }
        assert_eq!(store.0.db.get(VERSION_KEY).unwrap(), Some(vec![0, 0, 0, 2]));
        assert_eq!(store.0.db.get(FORMAT_1_LAYOUT_KEY).unwrap(), None);
    }
}
