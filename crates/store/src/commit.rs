//! The atomic commit, as either a write batch or an ingestion of SST files.
//!
//! A small commit is a write batch. A large one is written as sorted files and ingested, which is
//! several times faster. In both cases the checkpoint is written atomically with the data. An
//! ingested checkpoint never becomes durable before earlier commits: they all wrote its key, so
//! RocksDB flushes them first.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::storage::{Read, Result, Storage};
use outrigger_index::ids::KeyspaceId;
use outrigger_index::metadata::Metadata;
use outrigger_index::writes::Writes;
use rocksdb::{IngestExternalFileOptions, ReadOptions, WriteBatch};

use crate::database::add_to_batch;
use crate::files::StagedFiles;
use crate::large_values::{CompactionDebt, LargeValueFiles, has_large_value};
use crate::metadata::CommittedState;
use crate::store::Engine;
use crate::{Store, StoreError, chain, metadata, read};

/// From this size on, ingestion is faster than the memtable, despite the fsync of each file.
const MIN_INGEST_BYTES: usize = 2 << 20;

pub struct Writer {
    store: Store,
    staged_writes: RefCell<StagedWrites>,
    compaction_debt: RefCell<CompactionDebt>,
    /// The last committed metadata. `None` until the store's first commit.
    metadata: RefCell<Option<Metadata>>,
    /// The keyspaces of the indexes in `metadata`.
    index_keyspaces: RefCell<BTreeSet<KeyspaceId>>,
}

fn get_index_keyspaces(metadata: &Metadata) -> BTreeSet<KeyspaceId> {
    let indexes = metadata.schema.tables.iter().flat_map(|table| &table.indexes);
    indexes.map(|index| index.keyspace).collect()
}

#[derive(Default)]
struct StagedWrites {
    small_writes: Writes,
    large_value_files: LargeValueFiles,
    files: StagedFiles,
}

type StoreResult<T> = std::result::Result<T, StoreError>;

impl Store {
    /// There must be only one writer at a time.
    pub fn create_writer(&self) -> StoreResult<Writer> {
        Ok(Writer::new(self.clone(), self.read_committed_state()?))
    }
}

impl Writer {
    fn new(store: Store, CommittedState { checkpoint, metadata }: CommittedState) -> Self {
        Writer {
            store,
            staged_writes: RefCell::default(),
            compaction_debt: RefCell::default(),
            index_keyspaces: RefCell::new(get_index_keyspaces(&metadata)),
            metadata: RefCell::new(checkpoint.map(|_| metadata)),
        }
    }

    /// Adds the changed records to `records`, and returns the keyspaces that `new` no longer names.
    fn replace_metadata(
        &self,
        new: &Metadata,
        records: &mut Writes,
    ) -> StoreResult<Vec<KeyspaceId>> {
        let old = self.metadata.replace(Some(new.clone()));
        metadata::encode_metadata_changes(old.as_ref(), new, records)?;
        let old = old.unwrap_or_default();
        let [old_keyspaces, new_keyspaces]: [BTreeSet<_>; 2] = match new.list_updated_tables(&old) {
            Some(tables) => [&old, new]
                .map(|it| tables.iter().flat_map(|table| it.iter_keyspaces(table)).collect()),
            None => {
                self.index_keyspaces.replace(get_index_keyspaces(new));
                [&old, new].map(Metadata::get_keyspaces)
            }
        };
        Ok(old_keyspaces.difference(&new_keyspaces).copied().collect())
    }

    fn write_batch(
        &self,
        staged_writes: &StagedWrites,
        dropped_keyspaces: &[KeyspaceId],
    ) -> StoreResult<()> {
        let mut batch = WriteBatch::with_capacity_bytes(
            staged_writes.small_writes.get_size_bytes() + chain::LINK_BYTES,
        );
        add_to_batch(&mut batch, &staged_writes.small_writes);
        for keyspace in dropped_keyspaces {
            batch.delete_range(keyspace.to_prefix(), keyspace.to_end_key());
        }
        self.store.0.db.write_chained(batch)
    }

    fn ingest_files(
        &self,
        staged_writes: &mut StagedWrites,
        records: &mut Writes,
        dropped_keyspaces: &[KeyspaceId],
    ) -> StoreResult<()> {
        let Engine { db, staging, .. } = &*self.store.0;
        let result = db.chain.lock().append(|link| {
            staged_writes.large_value_files.finish_file()?;
            link.add_to_writes(records);
            // `records` gets its own file. A shared file would overlap every keyspace in between.
            for writes in [&mut staged_writes.small_writes, records] {
                writes.sort();
                staging.write_files(
                    writes,
                    &self.index_keyspaces.borrow(),
                    &mut staged_writes.files,
                )?;
            }
            if !dropped_keyspaces.is_empty() {
                staging.write_deletions(dropped_keyspaces, &mut staged_writes.files)?;
            }
            let mut options = IngestExternalFileOptions::default();
            options.set_move_files(true);
            db.ingest_external_file_opts(&options, staged_writes.files.0.iter().collect())
        });
        result.map_err(|error| db.record_error(error))
    }
}

impl Storage for Writer {
    fn stage_writes(&self, writes: &mut Writes) -> Result<()> {
        let Engine { db, staging, compaction_scheduler, memory_bytes, .. } = &*self.store.0;
        let StagedWrites { small_writes, large_value_files, files } =
            &mut *self.staged_writes.borrow_mut();
        if let Some(records) = db.value_sizes.raise_bounds(writes) {
            db.write_chained(records)?;
        }
        if writes.get_size_bytes() < MIN_INGEST_BYTES {
            small_writes.extend(writes);
        } else {
            writes.sort();
            let result = if has_large_value(writes, *memory_bytes) {
                compaction_scheduler.notify_large_value_ingestion();
                large_value_files.append_writes(writes, staging, files)
            } else {
                compaction_scheduler.notify_ingestion();
                staging.write_files(writes, &self.index_keyspaces.borrow(), files)
            };
            result.map_err(|error| db.record_error(error))?;
        }
        writes.clear();
        Ok(())
    }

    fn get_large_value_bound(&self, key: &[u8]) -> Option<usize> {
        self.store.0.db.value_sizes.get_large_value_bound(key)
    }

    fn commit(&self, checkpoint: &Checkpoint, metadata: Option<&Metadata>) -> Result<()> {
        let mut staged_writes = self.staged_writes.take();
        let mut records = metadata::encode_checkpoint(checkpoint)?;
        let dropped_keyspaces = match metadata {
            Some(metadata) => self.replace_metadata(metadata, &mut records)?,
            None => Vec::new(),
        };
        if staged_writes.files.0.is_empty() {
            staged_writes.small_writes.extend(&records);
            staged_writes.small_writes.sort();
            self.write_batch(&staged_writes, &dropped_keyspaces)?;
        } else {
            self.ingest_files(&mut staged_writes, &mut records, &dropped_keyspaces)?;
            let (Engine { db, memory_bytes, .. }, files) =
                (&*self.store.0, &staged_writes.large_value_files);
            self.compaction_debt.borrow_mut().add_files(files, db, *memory_bytes);
        }
        self.store.0.compaction_scheduler.reclaim_keyspaces(dropped_keyspaces);
        Ok(())
    }
}

impl Read for Writer {
    fn get_each(
        &self,
        keys: &[&[u8]],
        visit: impl FnMut(usize, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        read::get_each(&self.store.0.db, ReadOptions::default(), keys, visit)
    }

    fn scan_each(
        &self,
        keys: Range<&[u8]>,
        visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        read::scan_each(&self.store.0.db, ReadOptions::default(), keys, visit)
    }
}
