//! Compares the documents of a scroll with the stored rows.
//!
//! A hash of each document is written to the store under its id, so that memory does not grow with
//! the index. A scan of the rows then deletes their hashes. The remaining ids have no row.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hasher};
use std::ops::{ControlFlow, Range};

use outrigger_apply::storage::Result;
use outrigger_index::writes::Writes;
use serde_json::value::RawValue;

use crate::delivery_state::get_prefix_range;
use crate::request::Hit;
use crate::storage::{Storage, TableView};

/// Stored in place of a hash, for a row that is excluded from the comparison.
const SKIP_MARKER: &[u8] = b"-";
const ROW_BATCH_BYTES: usize = 1 << 20;
const MAX_PAGE_SIZE: usize = 2000;

#[derive(Clone, Copy)]
pub enum Comparison {
    Bodies,
    /// Only the fields that both have, for documents of another definition.
    CommonFields,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RowMatch {
    Equal,
    Different,
    Missing,
}

pub struct DocumentHashes {
    key_range: Range<Vec<u8>>,
    comparison: Comparison,
}

impl DocumentHashes {
    /// Deletes any hashes that an interrupted comparison left under `prefix`.
    pub fn new(storage: &dyn Storage, prefix: &[u8], comparison: Comparison) -> Result<Self> {
        let hashes = DocumentHashes { key_range: get_prefix_range(prefix), comparison };
        hashes.delete_all(storage).map(|()| hashes)
    }

    pub fn delete_all(&self, storage: &dyn Storage) -> Result<()> {
        storage.apply_writes(std::slice::from_ref(&self.key_range), &Writes::default())
    }

    pub fn add_hits(&self, storage: &dyn Storage, hits: &[Hit]) -> Result<()> {
        let mut writes = Writes::default();
        for hit in hits {
            let body = hit.source.as_ref().map_or("", |source| source.get());
            writes.put(&self.build_key(hit.id.as_bytes()), &self.hash_body(body.as_bytes()));
        }
        storage.apply_writes(&[], &writes)
    }

    /// Excludes the rows that have a queue entry at or after `next_key`. A resumable scan.
    pub fn skip_queued_rows(
        &self,
        storage: &dyn Storage,
        view: &dyn TableView,
        next_key: &mut Vec<u8>,
    ) -> Result<bool> {
        let mut writes = Writes::default();
        let is_finished = view.scan_entries(next_key, None, |_, entry| {
            writes.put(&self.build_key(entry.id), SKIP_MARKER);
            Ok(ControlFlow::Continue(()))
        })?;
        storage.apply_writes(&[], &writes).map(|()| is_finished)
    }

    /// A resumable scan of the stored rows, which deletes their hashes. `visit` takes a row's
    /// document id, its body, and how the scrolled document compares with it.
    pub fn compare_rows(
        &self,
        storage: &dyn Storage,
        view: &dyn TableView,
        next_key: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8], &[u8], RowMatch),
    ) -> Result<bool> {
        let (mut rows, mut deletes) = (Writes::default(), Writes::default());
        let is_finished = view.scan_rows(next_key, &mut |_, id, body| {
            if rows.get_size_bytes() >= ROW_BATCH_BYTES {
                return ControlFlow::Break(());
            }
            rows.put(&self.build_key(id), body);
            ControlFlow::Continue(())
        })?;
        rows.sort();
        storage.get_values(
            &Vec::from_iter(rows.iter().map(|(key, _)| key)),
            &mut |index, hash| {
                let (key, body) = rows.get(index);
                let body = body.unwrap_or_default();
                let row_match = match hash {
                    Some(SKIP_MARKER) => return Ok(()),
                    Some(hash) if self.matches_body(hash, body) => RowMatch::Equal,
                    Some(_) => RowMatch::Different,
                    None => RowMatch::Missing,
                };
                deletes.delete(key);
                visit(&key[self.key_range.start.len()..], body, row_match);
                Ok(())
            },
        )?;
        storage.apply_writes(&[], &deletes).map(|()| is_finished)
    }

    /// A resumable scan of the ids that `compare_rows` has left. An empty `next_key` starts it.
    pub fn scan_extra_ids(
        &self,
        storage: &dyn Storage,
        next_key: &mut Vec<u8>,
        mut visit: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> Result<bool> {
        let prefix = &self.key_range.start;
        if next_key.is_empty() {
            next_key.clone_from(prefix);
        }
        storage.scan_batch(next_key, &self.key_range.end, &mut |key, hash| {
            Ok(if hash == SKIP_MARKER {
                ControlFlow::Continue(())
            } else {
                visit(&key[prefix.len()..])
            })
        })
    }

    fn build_key(&self, id: &[u8]) -> Vec<u8> {
        [&self.key_range.start, id].concat()
    }

    /// For `CommonFields`, 16 bytes for each field: the hashes of its name and of its value.
    fn hash_body(&self, body: &[u8]) -> Vec<u8> {
        match self.comparison {
            Comparison::Bodies => hash_bytes(body).to_vec(),
            Comparison::CommonFields => {
                let fields: BTreeMap<String, &RawValue> =
                    serde_json::from_slice(body).unwrap_or_default();
                let texts = fields.iter().flat_map(|(name, value)| [name, value.get()]);
                texts.flat_map(|text| hash_bytes(text.as_bytes())).collect()
            }
        }
    }

    fn matches_body(&self, hash: &[u8], body: &[u8]) -> bool {
        let body_hash = self.hash_body(body);
        match self.comparison {
            Comparison::Bodies => hash == body_hash,
            Comparison::CommonFields => hash.chunks(16).all(|old| {
                body_hash.chunks(16).all(|new| old.get(..8) != new.get(..8) || old == new)
            }),
        }
    }
}

fn hash_bytes(bytes: &[u8]) -> [u8; 8] {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish().to_be_bytes()
}

/// How many documents fit in a quarter of `memory_bytes`, estimated from the first stored rows.
pub fn estimate_page_size(view: &dyn TableView, memory_bytes: usize) -> Result<usize> {
    let mut max_body_bytes = 1;
    view.scan_rows(&mut Vec::new(), &mut |_, _, body| {
        max_body_bytes = max_body_bytes.max(body.len());
        ControlFlow::Continue(())
    })?;
    Ok((memory_bytes / 4 / max_body_bytes).clamp(1, MAX_PAGE_SIZE))
}
