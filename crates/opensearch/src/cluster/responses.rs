//! The JSON of the cluster's responses.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::cluster_error::{ClusterError, UNASSIGNED_SHARD_REMEDY};
use crate::error::{DeliverError, Result};
use crate::index_listing::{ClusterIndex, IndexDetails};
use crate::progress::IndexMeta;
use crate::request::{BulkItemResult, Hit, ScrollPage};

pub const BULK_FILTER_PATH: &str =
    "items.*.status,items.*.error.type,items.*.error.reason,items.*.error.caused_by.reason";

/// Every index has a uuid, so this removes no index from a response.
pub const INDEX_FILTER_PATH: &str = "*.aliases,*.mappings._meta,*.mappings._source,\
    *.settings.index.uuid,*.settings.index.history,*.settings.index.verified_before_close,\
    *.settings.index.*_pipeline,*.settings.index.search,*.settings.index.derived_source,\
    *.settings.index.mapping,*.settings.index.knn";

/// The settings under which a search does not return `_source` as it was sent, and their paths.
const SOURCE_REWRITING_SETTINGS: [(&str, &str); 6] = [
    ("index.default_pipeline", "/index/default_pipeline"),
    ("index.final_pipeline", "/index/final_pipeline"),
    ("index.search.default_pipeline", "/index/search/default_pipeline"),
    ("index.derived_source.enabled", "/index/derived_source/enabled"),
    ("index.mapping.source.mode", "/index/mapping/source/mode"),
    ("index.knn", "/index/knn"),
];

#[derive(Deserialize)]
pub struct AcknowledgedResponse {
    pub acknowledged: bool,
}

#[derive(Deserialize)]
pub struct IndexesResponse(BTreeMap<String, IndexResponse>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct IndexResponse {
    aliases: BTreeMap<String, Map<String, Value>>,
    mappings: Value,
    settings: Value,
}

#[derive(Deserialize)]
pub struct CountResponse {
    count: u64,
    #[serde(rename = "_shards")]
    shards: ShardCounts,
}

#[derive(Deserialize)]
pub struct ScrollResponse {
    #[serde(rename = "_scroll_id")]
    scroll_id: String,
    #[serde(rename = "_shards")]
    shards: ShardCounts,
    hits: Hits,
}

#[derive(Deserialize)]
struct ShardCounts {
    total: u32,
    successful: u32,
    failed: u32,
}

#[derive(Deserialize)]
struct Hits {
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
pub struct BulkResponse {
    items: Vec<BulkActionResponse>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum BulkActionResponse {
    Index(BulkItemResponse),
    Delete(BulkItemResponse),
}

#[derive(Deserialize)]
struct BulkItemResponse {
    status: u16,
    error: Option<ClusterError>,
}

impl IndexesResponse {
    pub fn into_indexes(self) -> Vec<ClusterIndex> {
        let convert = |(name, IndexResponse { aliases, mappings, settings })| {
            let get_setting = |path| settings.pointer(path).and_then(Value::as_str);
            let is_enabled = |path| {
                get_setting(path)
                    .is_some_and(|value| !["_none", "false", "stored"].contains(&value))
            };
            let rewriting_setting =
                SOURCE_REWRITING_SETTINGS.into_iter().find(|(_, path)| is_enabled(path));
            let uuids = ["/index/uuid", "/index/history/uuid"].into_iter().filter_map(get_setting);
            let details = IndexDetails {
                aliases,
                uuid: Vec::from_iter(uuids).join("/"),
                is_closed: is_enabled("/index/verified_before_close"),
                raw_meta: mappings["_meta"].clone(),
                source_rewriter: rewriting_setting
                    .map(|(name, _)| name)
                    .or(mappings.get("_source").map(|_| "its `_source` mapping")),
            };
            ClusterIndex {
                name,
                meta: IndexMeta::deserialize(&details.raw_meta["outrigger"]).ok(),
                details,
            }
        };
        self.0.into_iter().map(convert).collect()
    }
}

impl CountResponse {
    pub fn extract_count(result: Result<CountResponse>, index: &str) -> Result<u64> {
        match result {
            Ok(CountResponse { count, shards }) if shards.successful == shards.total => Ok(count),
            Err(error)
                if !error.get_cluster_error().is_some_and(ClusterError::is_shard_failure) =>
            {
                Err(error)
            }
            _ => Err(DeliverError::new_unavailable(
                format!("the index {index} has a shard that is unassigned or has failed"),
                UNASSIGNED_SHARD_REMEDY,
            )),
        }
    }
}

impl ScrollResponse {
    pub fn into_page(self) -> Result<ScrollPage> {
        if self.shards.failed > 0 {
            return Err(DeliverError::new_unavailable(
                "a shard failed during a scroll",
                "check the cluster's health, and try again",
            ));
        }
        Ok(ScrollPage { scroll_id: self.scroll_id, hits: self.hits.hits })
    }
}

impl BulkResponse {
    pub fn into_results(self, item_count: usize) -> Result<Vec<BulkItemResult>> {
        if self.items.len() != item_count {
            return Err(DeliverError::InvalidResponse(format!(
                "{} results for {item_count} items",
                self.items.len()
            )));
        }
        self.items.into_iter().map(BulkActionResponse::into_result).collect()
    }
}

impl BulkActionResponse {
    fn into_result(self) -> Result<BulkItemResult> {
        let is_delete = matches!(self, BulkActionResponse::Delete(_));
        let (BulkActionResponse::Index(item) | BulkActionResponse::Delete(item)) = self;
        // The delete of a missing document has status 404, and no error.
        let Some(error) = item.error else { return Ok(BulkItemResult::Accepted) };
        Ok(match item.status {
            _ if error.is_index_missing() => return Err(DeliverError::IndexLost),
            409 if error.kind == "version_conflict_engine_exception" => BulkItemResult::Accepted,
            400 if !is_delete && !error.is_index_closed() => {
                BulkItemResult::Rejected(error.to_string())
            }
            status => BulkItemResult::Failed(DeliverError::from_response(status, error)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reason_with_a_lone_surrogate_rejects_only_its_item() {
        let json = r#"{"items": [{"index": {"status": 201}}, {"index": {"status": 400, "error":
            {"type": "t", "reason": "a\n\uD83D", "caused_by": {"reason": "\u00e9"}}}}]}"#;
        let results = serde_json::from_str::<BulkResponse>(json).unwrap().into_results(2).unwrap();
        let [BulkItemResult::Accepted, BulkItemResult::Rejected(reason)] = &results[..] else {
            panic!("expected one accepted and one rejected item");
        };
        assert_eq!(reason, r"t: a\n\uD83D: é");
    }
}
