//! Requests to the cluster and their responses, independent of HTTP.

use std::sync::Arc;

use outrigger_query::SearchOptions;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::bulk_batch::BulkBatch;
use crate::error::{DeliverError, Result};
use crate::index_listing::{ClusterIndex, PhysicalIndex};
use crate::progress::IndexMeta;

#[derive(Clone, Debug)]
pub enum Request {
    /// Lists the indexes that have this alias, this name, or a physical index name derived from it.
    ListIndexes {
        alias: String,
    },
    /// Creates the index that `meta` names, with refreshes disabled.
    CreateIndex {
        meta: Box<IndexMeta>,
        write_alias: String,
        properties: Map<String, Value>,
        options: Arc<SearchOptions>,
    },
    EnableRefresh {
        index: String,
        options: Arc<SearchOptions>,
    },
    /// Replaces `_meta` with `user_meta`, in which the key `outrigger` is set to `meta`.
    WriteMeta {
        write_alias: String,
        meta: Box<IndexMeta>,
        user_meta: Value,
    },
    /// Replaces write aliases atomically. It fails unless all of `old_aliases` exist, so a late or
    /// repeated copy of it cannot restore an alias that a later fence has removed.
    Fence {
        index: String,
        old_aliases: Vec<String>,
        new_alias: String,
    },
    /// Atomically deletes `old_index`, and moves `alias` and the user's aliases to `new_index`.
    SwapAlias {
        alias: String,
        new_index: String,
        old_index: Option<Box<PhysicalIndex>>,
    },
    Refresh {
        index: String,
    },
    /// Fails unless every shard has an active copy.
    CountDocuments {
        index: String,
    },
    Close {
        index: String,
    },
    /// Succeeds if the index does not exist.
    Delete {
        index: String,
    },
    Bulk {
        write_alias: String,
        batch: Arc<BulkBatch>,
        item_indexes: Vec<usize>,
    },
    /// Returns the first page of a snapshot of the documents, as of the last refresh.
    OpenScroll {
        index: String,
        page_size: usize,
    },
    /// An empty page ends the scroll.
    ContinueScroll {
        scroll_id: String,
    },
}

pub enum Response {
    Done,
    Indexes(Vec<ClusterIndex>),
    DocumentCount(u64),
    /// One result for each item of the request.
    BulkResults(Vec<BulkItemResult>),
    Page(ScrollPage),
}

pub enum BulkItemResult {
    /// The cluster has this version, or a later one.
    Accepted,
    Failed(DeliverError),
    /// The cluster found the document invalid, for this reason.
    Rejected(String),
}

pub struct ScrollPage {
    pub scroll_id: String,
    pub hits: Vec<Hit>,
}

#[derive(Deserialize)]
pub struct Hit {
    #[serde(rename = "_id")]
    pub id: String,
    #[serde(rename = "_source")]
    pub source: Option<Box<RawValue>>,
}

impl Request {
    /// The request that makes `new_alias` the only write alias of `index`.
    pub fn new_fence(index: &PhysicalIndex, new_alias: &str) -> Request {
        let old_aliases = index.details.aliases.keys().filter(|alias| index.is_write_alias(alias));
        Request::Fence {
            index: index.name.clone(),
            old_aliases: old_aliases.cloned().collect(),
            new_alias: new_alias.to_owned(),
        }
    }

    /// The requests that fence `index`, and record in its `_meta` that no queue may continue it.
    pub fn build_retirement(index: &PhysicalIndex, write_alias: String) -> Vec<Request> {
        let (mut meta, user_meta) = (Box::new(index.meta.clone()), index.details.raw_meta.clone());
        meta.progress.mark_retired(&write_alias);
        vec![
            Request::new_fence(index, &write_alias),
            Request::WriteMeta { write_alias, meta, user_meta },
        ]
    }
}

impl Response {
    pub fn into_indexes(self) -> Result<Vec<ClusterIndex>> {
        let Response::Indexes(indexes) = self else { return Err(build_type_error()) };
        Ok(indexes)
    }

    pub fn into_document_count(self) -> Result<u64> {
        let Response::DocumentCount(count) = self else { return Err(build_type_error()) };
        Ok(count)
    }

    pub fn into_bulk_results(self) -> Result<Vec<BulkItemResult>> {
        let Response::BulkResults(results) = self else { return Err(build_type_error()) };
        Ok(results)
    }

    pub fn into_page(self) -> Result<ScrollPage> {
        let Response::Page(page) = self else { return Err(build_type_error()) };
        Ok(page)
    }
}

fn build_type_error() -> DeliverError {
    DeliverError::InvalidResponse("the response belongs to another type of request".into())
}
