//! The stored state of one search index on this follower.
//!
//! ```text
//! AUXILIARY_PREFIX, 'l', index name          -> `DeliveryState`, as JSON
//! AUXILIARY_PREFIX, 'a', index name          -> exists while the index must be closed after a fork
//! AUXILIARY_PREFIX, 'o', index name, 0, id   -> the hash of a document of the outgoing index
//! AUXILIARY_PREFIX, 'q', index name, 0, id   -> a quarantined document
//! AUXILIARY_PREFIX, 'v', id                  -> the hash of a document, during `verify`
//! ```

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};

use outrigger_apply::storage::Result;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::writes::Writes;
use outrigger_pg::Oid;
use outrigger_pg::position::Lsn;
use outrigger_store::AUXILIARY_PREFIX;
use outrigger_value::get_prefix_end;
use serde::{Deserialize, Serialize};

use crate::progress::Progress;
use crate::storage::{Storage, ViewInfo};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveryState {
    pub queue: KeyspaceId,
    /// A random token that changes whenever the queue has a gap.
    #[serde(rename = "writer")]
    pub writer_id: String,
    /// The entries before this key are delivered or discarded.
    pub cursor: Vec<u8>,
    /// The queue has an entry for every row that changed after this position, in the leaf
    /// generations up to `newest_generation_id`.
    #[serde(rename = "since")]
    pub complete_since: Lsn,
    /// `None` until a view with the loaded table has been seen.
    #[serde(rename = "newest_part")]
    pub newest_generation_id: Option<GenerationId>,
    #[serde(rename = "builds")]
    pub build_count: u32,
    /// The physical index that the entries from `cursor` on bring up to date.
    pub build: Option<BuildState>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildState {
    pub progress: Progress,
    /// The delivered position that was last written to the index's `_meta`.
    #[serde(rename = "recorded")]
    pub recorded_lsn: Lsn,
    /// The leaves whose stored rows have been sent to the index.
    #[serde(rename = "leaves")]
    pub sent_leaves: BTreeSet<Oid>,
}

fn build_auxiliary_key(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    [AUXILIARY_PREFIX, &[kind], &parts.concat()].concat()
}

pub fn build_abandonment_key(index_name: &str) -> Vec<u8> {
    build_auxiliary_key(b'a', &[index_name.as_bytes()])
}

pub fn build_outgoing_hash_prefix(index_name: &str) -> Vec<u8> {
    build_auxiliary_key(b'o', &[index_name.as_bytes(), &[0]])
}

pub fn build_quarantine_prefix(index_name: &str) -> Vec<u8> {
    build_auxiliary_key(b'q', &[index_name.as_bytes(), &[0]])
}

pub fn build_verify_hash_prefix() -> Vec<u8> {
    build_auxiliary_key(b'v', &[])
}

/// The keys that start with `prefix`.
pub fn get_prefix_range(prefix: &[u8]) -> Range<Vec<u8>> {
    prefix.to_vec()..get_prefix_end(prefix).expect("AUXILIARY_PREFIX has a byte below 0xff")
}

impl DeliveryState {
    pub fn new(queue: KeyspaceId, writer_id: String, build_count: u32) -> DeliveryState {
        DeliveryState {
            queue,
            writer_id,
            cursor: queue.to_prefix().to_vec(),
            complete_since: Lsn(0),
            newest_generation_id: None,
            build_count,
            build: None,
        }
    }

    pub fn build_key(index_name: &str) -> Vec<u8> {
        build_auxiliary_key(b'l', &[index_name.as_bytes()])
    }

    /// An undecodable state counts as absent, which causes a reindex.
    pub fn load(storage: &dyn Storage, index_name: &str) -> Result<Option<DeliveryState>> {
        let bytes = storage.get_value(&DeliveryState::build_key(index_name))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    /// The names of the indexes that have a stored state.
    pub fn list_index_names(storage: &dyn Storage) -> Result<Vec<String>> {
        let (keys, mut names) = (get_prefix_range(&DeliveryState::build_key("")), Vec::new());
        storage.scan_range(&keys.start[..]..&keys.end[..], &mut |key, _| {
            names.push(String::from_utf8_lossy(&key[keys.start.len()..]).into_owned());
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(names)
    }

    /// Deletes every key of the index `index_name`.
    pub fn delete_index_keys(storage: &dyn Storage, index_name: &str) -> Result<()> {
        let mut writes = Writes::default();
        writes.delete(&DeliveryState::build_key(index_name));
        writes.delete(&build_abandonment_key(index_name));
        let prefixes =
            [build_quarantine_prefix(index_name), build_outgoing_hash_prefix(index_name)];
        storage.apply_writes(&prefixes.map(|prefix| get_prefix_range(&prefix)), &writes)
    }

    pub fn add_to_writes(&self, index_name: &str, writes: &mut Writes) {
        let json = serde_json::to_vec(self).expect("DeliveryState has only string keys");
        writes.put(&DeliveryState::build_key(index_name), &json);
    }

    pub fn is_complete_since(&self, position: Lsn) -> bool {
        self.newest_generation_id.is_some() && self.complete_since <= position
    }

    /// The queue is complete for a leaf generation only from the end of its load.
    pub fn record_loaded_generation(&mut self, view: &ViewInfo) {
        if view.is_loaded && Some(view.newest_generation_id) > self.newest_generation_id {
            self.newest_generation_id = Some(view.newest_generation_id);
            self.complete_since = self.complete_since.max(view.checkpoint_lsn);
        }
    }

    /// Records that the entries before `key`, the last of which has `last_lsn`, are gone.
    pub fn discard_entries(&mut self, key: &[u8], last_lsn: Lsn) {
        if *key > *self.cursor {
            self.cursor = key.to_vec();
        }
        self.complete_since = self.complete_since.max(last_lsn);
    }
}
