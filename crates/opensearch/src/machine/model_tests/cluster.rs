//! A cluster with external versions, expiring tombstones, aliases, index uuids and snapshots.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use outrigger_pg::position::Lsn;
use serde_json::value::RawValue;

use super::source::{INVALID_PREFIX, OVERSIZED_PREFIX, Rows};
use crate::bulk_batch::BulkItem;
use crate::cluster_error::ClusterError;
use crate::error::{DeliverError, Result};
use crate::index_listing::{ClusterIndex, IndexDetails};
use crate::request::{BulkItemResult, Hit, Request, Response, ScrollPage};

pub const ALIAS: &str = "s";
pub const TOMBSTONE_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Index {
    description: ClusterIndex,
    documents: BTreeMap<u8, (Lsn, Document)>,
}

#[derive(Clone)]
enum Document {
    Body(String),
    Tombstone { expires_at: Instant },
}

#[derive(Default)]
pub struct Cluster {
    indexes: BTreeMap<String, Index>,
    /// With whether it is complete.
    snapshot: Option<(Index, bool)>,
    uuid_count: u32,
    pub is_strict: bool,
    pub fails_index_creation: bool,
}

pub fn build_error(status: u16) -> DeliverError {
    DeliverError::from_response(status, ClusterError::default())
}

impl Index {
    fn has_alias(&self, alias: &str) -> bool {
        self.description.details.aliases.contains_key(alias)
    }

    fn iter_documents(&self) -> impl Iterator<Item = (u8, &String)> {
        self.documents.iter().filter_map(|(id, (_, document))| match document {
            Document::Body(body) => Some((*id, body)),
            Document::Tombstone { .. } => None,
        })
    }

    fn write_item(&mut self, item: BulkItem<'_>, replaces_equal_version: bool, now: Instant) {
        let is_outdated = self.documents.get(&item.id[0]).is_some_and(|(version, document)| {
            !matches!(document, Document::Tombstone { expires_at } if *expires_at <= now)
                && (*version > item.version
                    || (*version == item.version && !replaces_equal_version))
        });
        let document = match item.body {
            [] => Document::Tombstone { expires_at: now + TOMBSTONE_LIFETIME },
            body => Document::Body(String::from_utf8(body.into()).unwrap()),
        };
        if !is_outdated {
            self.documents.insert(item.id[0], (item.version, document));
        }
    }
}

impl Cluster {
    /// What a search of the alias finds. It fails, and so finds nothing, if an index is closed.
    pub fn search_documents(&self) -> Vec<(u8, &String)> {
        let indexes = self.indexes.values().filter(|index| index.has_alias(ALIAS));
        let is_closed = indexes.clone().any(|index| index.description.details.is_closed);
        indexes.filter(|_| !is_closed).flat_map(Index::iter_documents).collect()
    }

    /// A document that a lenient mapping has accepted stays when the mapping becomes strict.
    pub fn has_exactly(&self, rows: &Rows) -> bool {
        let documents = self.search_documents();
        let is_rejected = |body: &str| {
            body.starts_with(OVERSIZED_PREFIX)
                || (self.is_strict && body.starts_with(INVALID_PREFIX))
        };
        let rows = rows.iter().map(|(id, body)| (*id, body));
        rows.filter(|row| !is_rejected(row.1) || documents.contains(row))
            .eq(documents.iter().copied())
    }

    pub fn delete_live_index(&mut self) {
        self.indexes.retain(|_, index| !index.has_alias(ALIAS));
    }

    pub fn close_live_index(&mut self) {
        self.indexes
            .values_mut()
            .for_each(|index| index.description.details.is_closed |= index.has_alias(ALIAS));
    }

    /// A snapshot reads the documents in its first step, and the metadata in its second.
    pub fn take_snapshot_step(&mut self) {
        match &mut self.snapshot {
            Some((snapshot, is_complete @ false))
                if let Some(index) = self.indexes.get(&snapshot.description.name) =>
            {
                (snapshot.description, *is_complete) = (index.description.clone(), true);
            }
            _ => {
                self.snapshot = self
                    .indexes
                    .values()
                    .find(|index| index.has_alias(ALIAS))
                    .map(|index| (index.clone(), false))
            }
        }
    }

    pub fn restore_snapshot(&mut self) {
        if !matches!(self.snapshot, Some((_, true))) {
            self.take_snapshot_step();
        }
        if let Some((index, _)) = self.snapshot.clone() {
            self.insert_index(index);
        }
    }

    fn insert_index(&mut self, mut index: Index) {
        self.uuid_count += 1;
        (index.description.details.uuid, index.description.details.is_closed) =
            (self.uuid_count.to_string(), false);
        self.indexes.insert(index.description.name.clone(), index);
    }

    fn find_index(&mut self, name: &str) -> Result<&mut Index> {
        let mut indexes = self.indexes.values_mut();
        indexes
            .find(|index| index.description.name == name || index.has_alias(name))
            .ok_or(DeliverError::IndexLost)
    }

    fn find_open_index(&mut self, name: &str) -> Result<&mut Index> {
        Some(self.find_index(name)?)
            .filter(|index| !index.description.details.is_closed)
            .ok_or_else(|| build_error(400))
    }

    /// If `fails_first_item`, the first item of a bulk request gets 429.
    pub fn execute_request(
        &mut self,
        request: &Request,
        now: Instant,
        fails_first_item: bool,
    ) -> Result<Response> {
        match request {
            Request::ListIndexes { .. } => {
                return Ok(Response::Indexes(
                    self.indexes.values().map(|index| index.description.clone()).collect(),
                ));
            }
            Request::CreateIndex { meta, write_alias, .. } => {
                let name = meta.progress.physical_index.clone();
                if self.fails_index_creation || self.indexes.contains_key(&name) {
                    return Err(build_error(400));
                }
                let details = IndexDetails {
                    aliases: [(write_alias.clone(), Default::default())].into(),
                    ..IndexDetails::default()
                };
                let description = ClusterIndex { name, meta: Some((**meta).clone()), details };
                self.insert_index(Index { description, documents: BTreeMap::new() });
            }
            Request::EnableRefresh { index, .. } | Request::Refresh { index } => {
                _ = self.find_open_index(index)?
            }
            Request::WriteMeta { write_alias, meta, .. } => {
                self.find_index(write_alias)?.description.meta = Some((**meta).clone())
            }
            Request::Fence { index, old_aliases, new_alias } => {
                let aliases = &mut self.find_index(index)?.description.details.aliases;
                if !old_aliases.iter().all(|alias| aliases.contains_key(alias)) {
                    return Err(build_error(404));
                }
                aliases.retain(|alias, _| !old_aliases.contains(alias));
                aliases.insert(new_alias.clone(), Default::default());
            }
            Request::SwapAlias { alias, new_index, old_index } => {
                self.find_index(new_index)?;
                if let Some(old_index) = old_index {
                    self.indexes.remove(&old_index.name).ok_or(DeliverError::IndexLost)?;
                }
                self.find_index(new_index)?
                    .description
                    .details
                    .aliases
                    .insert(alias.clone(), Default::default());
            }
            Request::CountDocuments { index } => {
                return Ok(Response::DocumentCount(
                    self.find_open_index(index)?.iter_documents().count() as u64,
                ));
            }
            Request::Close { index } => {
                self.find_index(index)?.description.details.is_closed = true
            }
            Request::Delete { index } => _ = self.indexes.remove(index),
            Request::Bulk { write_alias, batch, item_indexes } => {
                let items = item_indexes.iter().map(|&index| batch.get_item(index));
                if items.clone().any(|item| item.body.starts_with(OVERSIZED_PREFIX.as_bytes())) {
                    return Err(build_error(429));
                }
                let (is_strict, index) = (self.is_strict, self.find_open_index(write_alias)?);
                let write_item = |(item_index, item): (usize, BulkItem<'_>)| {
                    if fails_first_item && item_index == 0 {
                        BulkItemResult::Failed(build_error(429))
                    } else if is_strict && item.body.starts_with(INVALID_PREFIX.as_bytes()) {
                        BulkItemResult::Rejected("invalid".into())
                    } else {
                        index.write_item(item, batch.replaces_equal_versions, now);
                        BulkItemResult::Accepted
                    }
                };
                return Ok(Response::BulkResults(items.enumerate().map(write_item).collect()));
            }
            Request::OpenScroll { index, .. } => {
                let build_hit = |(id, body): (u8, &String)| Hit {
                    id: char::from(id).into(),
                    source: RawValue::from_string(body.clone()).ok(),
                };
                let hits = self.find_open_index(index)?.iter_documents().map(build_hit).collect();
                return Ok(Response::Page(ScrollPage { scroll_id: String::new(), hits }));
            }
            Request::ContinueScroll { .. } => {
                return Ok(Response::Page(ScrollPage {
                    scroll_id: String::new(),
                    hits: Vec::new(),
                }));
            }
        }
        Ok(Response::Done)
    }
}
