//! Wraps the open RocksDB database. Every write extends the write chain, and every error is
//! recorded for recovery.

use std::ops::Deref;

use outrigger_index::writes::Writes;
use parking_lot::Mutex;
use rocksdb::{DB, WriteBatch, WriteOptions};

use crate::chain::WriteChain;
use crate::metadata::{CommittedState, encode_migration};
use crate::value_sizes::ValueSizes;
use crate::{Failure, FailureKind, StoreError, discard_history};

pub struct Database {
    db: DB,
    /// Locked during each write, so that the chain has the order of the log.
    pub chain: Mutex<WriteChain>,
    pub value_sizes: ValueSizes,
    /// The first error of the most severe kind.
    failure: Mutex<Option<Failure>>,
}

impl Database {
    pub fn new(db: DB) -> Result<Database, StoreError> {
        Ok(Database {
            chain: Mutex::new(WriteChain::from_database(&db)?),
            value_sizes: ValueSizes::from_database(&db)?,
            db,
            failure: Mutex::default(),
        })
    }

    pub fn write_chained(&self, mut batch: WriteBatch) -> Result<(), StoreError> {
        let result = self.chain.lock().append(|link| {
            link.add_to_batch(&mut batch);
            self.db.write(batch)
        });
        result.map_err(|error| self.record_error(error))
    }

    /// Rewrites the records of an earlier format, which `committed_state` was read from.
    pub fn migrate_format(&self, committed_state: &CommittedState) -> Result<(), StoreError> {
        let Some(writes) = encode_migration(&self.db, committed_state)? else { return Ok(()) };
        let mut batch = WriteBatch::default();
        add_to_batch(&mut batch, &writes);
        self.write_chained(batch)?;
        Ok(self.db.flush_wal(true)?)
    }

    /// Fails while RocksDB refuses writes, as it does after a failed flush or compaction.
    pub fn check_writable(&self) -> Result<(), StoreError> {
        // After a failed fsync, a later one can succeed without having written the data.
        if let Some(failure) = self.get_failure().filter(|it| it.kind > FailureKind::DiskFull) {
            return Err(StoreError::Failed(failure));
        }
        let mut no_wal_options = WriteOptions::default();
        no_wal_options.disable_wal(true);
        let result = self.db.write_opt(WriteBatch::default(), &no_wal_options);
        result.map_err(|error| self.record_error(error))?;
        self.failure.lock().take_if(|failure| failure.kind == FailureKind::DiskFull);
        Ok(())
    }

    #[cold]
    pub fn record_error(&self, error: impl Into<StoreError>) -> StoreError {
        let error = error.into();
        let create_io_failure = || Failure { kind: FailureKind::Io, message: error.to_string() };
        self.record_failure(error.to_failure().unwrap_or_else(create_io_failure));
        error
    }

    pub fn record_failure(&self, failure: Failure) {
        let (kind, message) = (failure.kind, failure.message.clone());
        {
            let mut recorded_failure = self.failure.lock();
            if recorded_failure
                .as_ref()
                .is_some_and(|recorded_failure| recorded_failure.kind >= kind)
            {
                return;
            }
            *recorded_failure = Some(failure);
        }
        if kind == FailureKind::Corruption {
            discard_history::mark_corrupt(self.db.path(), &message);
        }
    }

    pub fn get_failure(&self) -> Option<Failure> {
        self.failure.lock().clone()
    }
}

pub fn add_to_batch(batch: &mut WriteBatch, writes: &Writes) {
    for (key, value) in writes.iter() {
        match value {
            Some(value) => batch.put(key, value),
            None => batch.delete(key),
        }
    }
}

impl Deref for Database {
    type Target = DB;

    fn deref(&self) -> &DB {
        &self.db
    }
}
