//! An in-memory store that can lose its latest commits.

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::mem;
use std::ops::{Bound, ControlFlow, Range};
use std::rc::Rc;

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::storage::{Read, Result, Storage, StorageError};
use outrigger_index::ids::KeyspaceId;
use outrigger_index::metadata::Metadata;
use outrigger_index::writes::Writes;

pub type KeyValues = BTreeMap<Vec<u8>, Vec<u8>>;
type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

#[derive(Clone, Default)]
pub struct MockDisk(Rc<RefCell<DiskState>>);

#[derive(Default)]
struct DiskState {
    log: Vec<Commit>,
    synced_count: usize,
    /// The result of applying every commit in `log`.
    contents: Contents,
    /// In a cell of its own, because a backfill can stage writes during a scan.
    staged_changes: RefCell<Changes>,
    /// If set, the next commit returns an error. With `Some(true)`, that commit is still stored.
    next_failure: Option<bool>,
}

struct Commit {
    changes: Changes,
    checkpoint: Checkpoint,
    metadata: Option<Rc<Metadata>>,
}

#[derive(Default)]
pub struct Contents {
    pub keys: KeyValues,
    pub checkpoint: Option<Checkpoint>,
    pub metadata: Rc<Metadata>,
}

impl Contents {
    fn apply_commit(&mut self, commit: &Commit) {
        for (key, value) in &commit.changes {
            match value {
                Some(value) => self.keys.insert(key.clone(), value.clone()),
                None => self.keys.remove(key),
            };
        }
        self.checkpoint = Some(commit.checkpoint.clone());
        if let Some(metadata) = &commit.metadata {
            let previous_metadata = mem::replace(&mut self.metadata, Rc::clone(metadata));
            for &dropped_keyspace in
                previous_metadata.get_keyspaces().difference(&metadata.get_keyspaces())
            {
                self.keys.retain(|key, _| KeyspaceId::from_key(key) != Some(dropped_keyspace));
            }
        }
    }
}

impl MockDisk {
    pub fn get_contents(&self) -> Ref<'_, Contents> {
        Ref::map(self.0.borrow(), |state| &state.contents)
    }

    pub fn sync(&self) {
        let state = &mut *self.0.borrow_mut();
        state.synced_count = state.log.len();
    }

    pub fn fail_next_commit(&self, is_stored: bool) {
        self.0.borrow_mut().next_failure = Some(is_stored);
    }

    /// The number of durable commits, and the total number of commits.
    pub fn get_commit_counts(&self) -> (usize, usize) {
        let state = self.0.borrow();
        (state.synced_count, state.log.len())
    }

    /// Keeps only the first `commit_count` commits.
    pub fn roll_back(&self, commit_count: usize) {
        let state = &mut *self.0.borrow_mut();
        if commit_count < state.log.len() {
            state.log.truncate(commit_count);
            state.contents = Contents::default();
            state.log.iter().for_each(|commit| state.contents.apply_commit(commit));
        }
        state.synced_count = commit_count;
    }
}

impl Read for MockDisk {
    fn get_each(
        &self,
        keys: &[&[u8]],
        mut visit: impl FnMut(usize, Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        assert!(keys.is_sorted(), "keys are read out of order");
        keys.iter().enumerate().try_for_each(|(key_index, &key)| {
            // The visitor may stage writes.
            let value = self.get_contents().keys.get(key).cloned();
            visit(key_index, value.as_deref())
        })
    }

    fn scan_each(
        &self,
        keys: Range<&[u8]>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let bounds = (Bound::Included(keys.start), Bound::Excluded(keys.end));
        for (key, value) in self.get_contents().keys.range::<[u8], _>(bounds) {
            if visit(key, value)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Storage for MockDisk {
    fn stage_writes(&self, writes: &mut Writes) -> Result<()> {
        let state = self.0.borrow();
        let mut staged_changes = state.staged_changes.borrow_mut();
        for (key, value) in writes.iter() {
            let previous_value = staged_changes.insert(key.to_vec(), value.map(<[u8]>::to_vec));
            assert_eq!(previous_value, None, "{key:?} is written twice in one commit");
        }
        writes.clear();
        Ok(())
    }

    fn commit(&self, checkpoint: &Checkpoint, metadata: Option<&Metadata>) -> Result<()> {
        let state = &mut *self.0.borrow_mut();
        let commit = Commit {
            changes: state.staged_changes.take(),
            checkpoint: checkpoint.clone(),
            metadata: metadata.cloned().map(Rc::new),
        };
        let failure = state.next_failure.take();
        if failure != Some(false) {
            state.contents.apply_commit(&commit);
            state.log.push(commit);
        }
        failure.map_or(Ok(()), |_| Err(StorageError::Failed("input/output error".into())))
    }
}
