//! Schedules compaction: pauses it during a burst of ingestions, and starts it soon after a burst
//! or after a keyspace is dropped.
//!
//! Compacting during a load or a backlog takes CPU time from it, and the same keys must be
//! rewritten again after its next batch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use outrigger_index::ids::KeyspaceId;
use rocksdb::WriteBatch;

use self::pause::{BURST_IDLE_TIMEOUT, CompactionPause};
use self::small_files::{MAX_SMALL_FILES_WHEN_BUSY, MAX_SMALL_FILES_WHEN_IDLE};
use crate::database::Database;
use crate::{StoreError, disk};

mod pause;
mod small_files;

/// After a burst, the levels are merged if over a sixteenth of the store is above the last level.
const MERGE_THRESHOLD_DIVISOR: usize = 16;
/// The largest store whose levels are merged. The next burst cannot interrupt a merge, so it must
/// finish in seconds.
const MAX_MERGE_BYTES: usize = 1 << 30;

enum Event {
    Ingesting,
    IngestingLargeValues,
    KeyspacesDropped(Vec<DroppedKeyspace>),
}

struct DroppedKeyspace {
    keyspace: KeyspaceId,
    /// Snapshots older than this sequence number can still read the keyspace.
    sequence: u64,
}

pub struct CompactionScheduler {
    db: Arc<Database>,
    worker: Option<(Sender<Event>, JoinHandle<()>)>,
}

impl CompactionScheduler {
    /// If `is_disk_full`, `db` was opened with automatic compactions disabled.
    pub fn start(db: Arc<Database>, is_disk_full: bool) -> Self {
        let (sender, receiver) = mpsc::channel();
        let shared_db = Arc::clone(&db);
        CompactionScheduler {
            db,
            worker: Some((
                sender,
                thread::spawn(move || run_scheduler(&shared_db, &receiver, is_disk_full)),
            )),
        }
    }

    pub fn notify_ingestion(&self) {
        self.send_event(Event::Ingesting);
    }

    /// Does not pause compaction, because the writer may wait for it.
    pub fn notify_large_value_ingestion(&self) {
        self.send_event(Event::IngestingLargeValues);
    }

    /// Schedules freeing the disk space of `keyspaces`. Call this once their range delete is
    /// committed.
    pub fn reclaim_keyspaces(&self, keyspaces: impl IntoIterator<Item = KeyspaceId>) {
        let to_dropped =
            |keyspace| DroppedKeyspace { keyspace, sequence: self.db.latest_sequence_number() };
        let dropped_keyspaces = Vec::from_iter(keyspaces.into_iter().map(to_dropped));
        if !dropped_keyspaces.is_empty() {
            self.send_event(Event::KeyspacesDropped(dropped_keyspaces));
        }
    }

    /// On a full disk, reclaims the keyspaces that an earlier process dropped. Otherwise automatic
    /// compaction reclaims them.
    pub fn reclaim_all_except(&self, live_keyspaces: &BTreeSet<KeyspaceId>) {
        if !disk::is_full(self.db.path()) {
            return;
        }
        let files = self.db.live_files().unwrap_or_default();
        let keys = files.iter().flat_map(|file| [&file.start_key, &file.end_key]).flatten();
        // The end of a range delete is a bare prefix, of a keyspace that may not be allocated yet.
        let keys = keys.filter(|key| key.len() > KeyspaceId::PREFIX_LEN);
        let keyspaces: BTreeSet<_> = keys.filter_map(|key| KeyspaceId::from_key(key)).collect();
        let dropped_keyspaces =
            keyspaces.difference(live_keyspaces).filter(|&&it| it != KeyspaceId::METADATA);
        self.reclaim_keyspaces(dropped_keyspaces.copied());
    }

    fn send_event(&self, event: Event) {
        if let Some((sender, _)) = &self.worker {
            // The thread outlives the sender.
            let _ = sender.send(event);
        }
    }
}

impl Drop for CompactionScheduler {
    fn drop(&mut self) {
        self.db.cancel_all_background_work(false);
        if let Some((sender, thread)) = self.worker.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

fn run_scheduler(db: &Database, events: &Receiver<Event>, mut is_disk_full: bool) {
    let (mut dropped_keyspaces, mut pause, mut is_disabled) =
        (Vec::new(), CompactionPause::new(Instant::now()), is_disk_full);
    let (mut needs_merge, mut may_have_small_files) = (false, true);
    let mut timeout = BURST_IDLE_TIMEOUT;
    loop {
        let has_work =
            is_disabled || needs_merge || may_have_small_files || !dropped_keyspaces.is_empty();
        let event = events.recv_timeout(if has_work { timeout } else { Duration::MAX });
        timeout = BURST_IDLE_TIMEOUT;
        pause.advance_time(Instant::now());
        match event {
            Ok(Event::IngestingLargeValues) => may_have_small_files = true,
            Ok(Event::Ingesting) => {
                pause.record_ingestion();
                (needs_merge, may_have_small_files) = (true, true);
            }
            Ok(Event::KeyspacesDropped(keyspaces)) => dropped_keyspaces.extend(keyspaces),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        is_disk_full = is_disk_full && disk::is_full(db.path());
        let should_disable = pause.is_active() || is_disk_full;
        if should_disable != is_disabled {
            let result =
                db.set_options(&[("disable_auto_compactions", &should_disable.to_string())]);
            // After a failure, as on a full disk, the option may or may not have been applied.
            is_disabled = should_disable || result.is_err();
        }
        if !pause.is_active() {
            reclaim_unreferenced_keyspaces(db, &mut dropped_keyspaces);
        }
        if pause.is_idle() && std::mem::take(&mut needs_merge) {
            merge_levels(db);
        }
        if may_have_small_files && !pause.is_active() {
            let max_files =
                if pause.is_idle() { MAX_SMALL_FILES_WHEN_IDLE } else { MAX_SMALL_FILES_WHEN_BUSY };
            if small_files::merge_longest_run(db, max_files, get_free_bytes(db)) {
                timeout = Duration::ZERO;
            } else if pause.is_idle() {
                may_have_small_files = false;
            }
        }
    }
}

/// Compacts the store into one level. A lookup seeks in every level, and RocksDB would leave the
/// burst's files in a separate one.
fn merge_levels(db: &Database) {
    let files = db.live_files().unwrap_or_default();
    let last_level = files.iter().map(|file| file.level).max();
    let upper_level_sizes =
        files.iter().filter(|file| Some(file.level) != last_level).map(|file| file.size);
    let total_bytes: usize = files.iter().map(|file| file.size).sum();
    let has_space = get_free_bytes(db) / 2 > total_bytes as u64;
    if has_space
        && total_bytes <= MAX_MERGE_BYTES
        && upper_level_sizes.sum::<usize>() > total_bytes / MERGE_THRESHOLD_DIVISOR
    {
        db.compact_range(None::<&[u8]>, None::<&[u8]>);
    }
}

/// Frees the disk space of each of `dropped_keyspaces` that no snapshot can read any more.
fn reclaim_unreferenced_keyspaces(db: &Database, dropped_keyspaces: &mut Vec<DroppedKeyspace>) {
    let oldest_sequence = db.property_int_value("rocksdb.oldest-snapshot-sequence");
    let oldest_sequence = oldest_sequence.ok().flatten().filter(|&sequence| sequence > 0);
    let is_unreferenced = |candidate: &mut DroppedKeyspace| {
        oldest_sequence.is_none_or(|oldest_sequence| oldest_sequence >= candidate.sequence)
    };
    let keyspaces = Vec::from_iter(
        dropped_keyspaces.extract_if(.., is_unreferenced).map(|dropped| dropped.keyspace),
    );
    if !keyspaces.is_empty() && disk::is_full(db.path()) {
        // `delete_files` records its error in `db`, which starts recovery.
        let _ = keyspaces.iter().try_for_each(|&keyspace| delete_files(db, keyspace));
    }
    for keyspace in keyspaces {
        let (start, end) = (keyspace.to_prefix(), keyspace.to_end_key());
        if db.get_approximate_sizes(&[rocksdb::Range::new(&start, &end)])[0] > 0 {
            db.compact_range(Some(start), Some(end));
        }
    }
}

/// Deletes the files that contain only keys of `keyspace`. Unlike a compaction, this writes no SST
/// file.
fn delete_files(db: &Database, keyspace: KeyspaceId) -> Result<(), StoreError> {
    let (start, end) = (keyspace.to_prefix(), keyspace.to_end_key());
    // The commit that dropped the keyspace must be durable before its files are deleted.
    db.check_writable()?;
    let result = db.flush_wal(true).and_then(|()| db.delete_file_in_range(start, end));
    result.map_err(|error| db.record_error(error))?;
    // One of the files may have held the range delete.
    let mut batch = WriteBatch::default();
    batch.delete_range(start, end);
    db.write_chained(batch)
}

fn get_free_bytes(db: &Database) -> u64 {
    disk::get_disk_space(db.path()).free_bytes
}
