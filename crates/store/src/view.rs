//! Snapshots and read views: the store's contents as of one commit.

use std::ops::{ControlFlow, Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use outrigger_apply::freshness::{CatalogVersion, ViewMetadata};
use outrigger_apply::storage::{self, Read};
use outrigger_index::metadata::Metadata;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Lsn;
use rocksdb::{DBRawIterator, ReadOptions};
use self_cell::self_cell;

use crate::database::Database;
use crate::{StoreError, read};

type BorrowedSnapshot<'a> = rocksdb::Snapshot<'a>;

self_cell!(
    struct OwnedSnapshot {
        owner: Arc<Database>,
        #[covariant]
        dependent: BorrowedSnapshot,
    }
);

self_cell!(
    struct OwnedIterator {
        owner: Snapshot,
        #[covariant]
        dependent: DBRawIterator,
    }
);

/// The store's contents at one commit, which RocksDB retains until the last clone is dropped.
#[derive(Clone)]
pub struct Snapshot {
    inner: Arc<OwnedSnapshot>,
    /// Shared by all snapshots that were taken between two calls of `Store::revoke_snapshots`.
    is_revoked: Arc<AtomicBool>,
}

impl Snapshot {
    pub(crate) fn new(db: Arc<Database>, is_revoked: Arc<AtomicBool>) -> Self {
        Snapshot { inner: Arc::new(OwnedSnapshot::new(db, |db| db.snapshot())), is_revoked }
    }

    fn get_database(&self) -> &Database {
        self.inner.borrow_owner()
    }

    fn create_read_options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.set_snapshot(self.inner.borrow_dependent());
        options
    }
}

/// A snapshot that contains only complete transactions, with the metadata needed to read it.
pub struct ReadView {
    snapshot: Snapshot,
    metadata: Arc<Metadata>,
    position: Lsn,
    catalog_version: Option<Arc<CatalogVersion>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

impl ReadView {
    pub fn new(
        snapshot: Snapshot,
        metadata: Arc<Metadata>,
        position: Lsn,
        catalog_version: Option<Arc<CatalogVersion>>,
    ) -> Self {
        ReadView { snapshot, metadata, position, catalog_version }
    }

    pub fn get_metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    pub fn get_position(&self) -> Lsn {
        self.position
    }

    /// Returns a view of the same snapshot whose metadata omits `tables`.
    pub(crate) fn exclude_tables(&self, tables: &[TableName]) -> ReadView {
        let mut metadata = Metadata::clone(&self.metadata);
        metadata.edit_schema(|draft| tables.iter().for_each(|name| _ = draft.tables.remove(name)));
        ReadView::new(self.snapshot.clone(), Arc::new(metadata), self.position, None)
    }

    /// Whether this view may contain commits that the source has lost. No client may then read it.
    pub fn is_revoked(&self) -> bool {
        self.snapshot.is_revoked.load(Ordering::Relaxed)
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<impl Deref<Target = [u8]>>, StoreError> {
        let db = self.snapshot.get_database();
        db.get_pinned_opt(key, &self.snapshot.create_read_options())
            .map_err(|error| db.record_error(error))
    }

    pub fn scan(&self, keys: Range<Vec<u8>>, direction: Direction) -> Scan {
        let entries = OwnedIterator::new(self.snapshot.clone(), |snapshot| {
            let mut options = snapshot.create_read_options();
            options.set_iterate_range(keys);
            snapshot.get_database().raw_iterator_opt(options)
        });
        Scan { entries, direction, is_started: false }
    }
}

impl ViewMetadata for ReadView {
    fn get_metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    fn get_position(&self) -> Lsn {
        self.position
    }

    fn get_catalog_version(&self) -> Option<&Arc<CatalogVersion>> {
        self.catalog_version.as_ref()
    }
}

impl Read for ReadView {
    fn get_each(
        &self,
        keys: &[&[u8]],
        visit: impl FnMut(usize, Option<&[u8]>) -> storage::Result<()>,
    ) -> storage::Result<()> {
        let mut options = self.snapshot.create_read_options();
        // `verify` reads every key once, and must not evict the blocks that lookups need.
        options.fill_cache(keys.len() == 1);
        read::get_each(self.snapshot.get_database(), options, keys, visit)
    }

    fn scan_each(
        &self,
        keys: Range<&[u8]>,
        visit: impl FnMut(&[u8], &[u8]) -> storage::Result<ControlFlow<()>>,
    ) -> storage::Result<()> {
        read::scan_each(
            self.snapshot.get_database(),
            self.snapshot.create_read_options(),
            keys,
            visit,
        )
    }
}

/// An iterator over a range of keys.
pub struct Scan {
    entries: OwnedIterator,
    direction: Direction,
    is_started: bool,
}

type Entry<'a> = (&'a [u8], &'a [u8]);

impl Scan {
    /// The next key and value.
    #[expect(clippy::should_implement_trait, reason = "the item borrows from the scan")]
    pub fn next(&mut self) -> Result<Option<Entry<'_>>, StoreError> {
        let is_started = std::mem::replace(&mut self.is_started, true);
        self.entries.with_dependent_mut(|_, entries| match (self.direction, is_started) {
            (Direction::Forward, false) => entries.seek_to_first(),
            (Direction::Backward, false) => entries.seek_to_last(),
            (Direction::Forward, true) => entries.next(),
            (Direction::Backward, true) => entries.prev(),
        });
        let entries = self.entries.borrow_dependent();
        match entries.item() {
            None => (entries.status().map(|()| None))
                .map_err(|error| self.entries.borrow_owner().get_database().record_error(error)),
            entry => Ok(entry),
        }
    }
}
