//! The HTTP client for the cluster. It uses only the API that OpenSearch and Elasticsearch share.

mod http;
mod responses;

use reqwest::Method;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use self::http::HttpClient;
use self::responses::{
    AcknowledgedResponse, BULK_FILTER_PATH, BulkResponse, CountResponse, INDEX_FILTER_PATH,
    IndexesResponse, ScrollResponse,
};
use crate::error::{DeliverError, Result};
use crate::index_listing::{ClusterIndex, PhysicalIndex};
use crate::mapping;
use crate::options::Options;
use crate::request::{Request, Response, ScrollPage};

/// How long the cluster waits for a shard. It is below the client's timeout, so that the response
/// names the cause.
const SHARD_TIMEOUT: &str = "20s";
/// How long the cluster keeps a scroll between two pages.
const SCROLL_KEEP_ALIVE: &str = "2m";

pub struct Cluster {
    http: HttpClient,
}

impl Cluster {
    pub fn new(options: &Options) -> Result<Cluster> {
        Ok(Cluster { http: HttpClient::new(options)? })
    }

    pub async fn check_connection(&self) -> Result<()> {
        self.http.send_json::<IgnoredAny>(Method::GET, "", None).await.map(drop)
    }

    pub async fn list_indexes(&self, alias: &str) -> Result<Vec<ClusterIndex>> {
        let path = format!(
            "outrigger-{alias}-*,{alias}?ignore_unavailable=true&expand_wildcards=open,closed\
             &filter_path={INDEX_FILTER_PATH}"
        );
        Ok(self.http.send_json::<IndexesResponse>(Method::GET, &path, None).await?.into_indexes())
    }

    /// The names in `request` must need no escaping in a URL.
    pub async fn execute_request(&self, request: Request) -> Result<Response> {
        let http = &self.http;
        match request {
            Request::ListIndexes { alias } => {
                self.list_indexes(&alias).await.map(Response::Indexes)
            }
            Request::CreateIndex { meta, write_alias, properties, options } => {
                let body =
                    mapping::build_create_index_body(properties, &options, &meta, &write_alias);
                let path = format!("{}?timeout={SHARD_TIMEOUT}", meta.progress.physical_index);
                self.send_change(Method::PUT, &path, Some(body)).await
            }
            Request::EnableRefresh { index, options } => {
                let body = mapping::build_post_reindex_settings(&options);
                self.send_change(Method::PUT, &format!("{index}/_settings"), Some(body)).await
            }
            Request::WriteMeta { write_alias, meta, user_meta } => {
                let body = json!({"_meta": mapping::build_meta_mapping(user_meta, &meta)});
                self.send_change(Method::PUT, &format!("{write_alias}/_mapping"), Some(body)).await
            }
            Request::Fence { index, old_aliases, new_alias } => {
                let build_removal =
                    |alias| json!({"remove": {"index": index, "alias": alias, "must_exist": true}});
                let addition = json!({"add": {"index": index, "alias": new_alias}});
                self.change_aliases(
                    old_aliases.iter().map(build_removal).chain([addition]).collect(),
                )
                .await
            }
            Request::SwapAlias { alias, new_index, old_index } => {
                self.change_aliases(build_swap_actions(alias, &new_index, old_index.as_deref()))
                    .await
            }
            Request::Refresh { index } => {
                http.send_json::<IgnoredAny>(Method::POST, &format!("{index}/_refresh"), None)
                    .await?;
                Ok(Response::Done)
            }
            Request::CountDocuments { index } => {
                let result = http.send_json(Method::GET, &format!("{index}/_count"), None).await;
                CountResponse::extract_count(result, &index).map(Response::DocumentCount)
            }
            Request::Close { index } => {
                self.send_change(Method::POST, &format!("{index}/_close"), None).await
            }
            Request::Delete { index } => match self.send_change(Method::DELETE, &index, None).await
            {
                Err(DeliverError::IndexLost) => Ok(Response::Done),
                result => result,
            },
            Request::Bulk { write_alias, batch, item_indexes } => {
                let path = format!(
                    "{write_alias}/_bulk?timeout={SHARD_TIMEOUT}&filter_path={BULK_FILTER_PATH}"
                );
                let body = ("application/x-ndjson", batch.build_request_body(&item_indexes));
                let response: BulkResponse =
                    http.send_request(Method::POST, &path, Some(body)).await?;
                response.into_results(item_indexes.len()).map(Response::BulkResults)
            }
            Request::OpenScroll { index, page_size } => {
                let path = format!(
                    "{index}/_search?scroll={SCROLL_KEEP_ALIVE}&allow_partial_search_results=false"
                );
                self.fetch_page(&path, json!({"size": page_size, "sort": ["_doc"]})).await
            }
            Request::ContinueScroll { scroll_id } => {
                self.fetch_page(
                    "_search/scroll",
                    json!({"scroll": SCROLL_KEEP_ALIVE, "scroll_id": scroll_id}),
                )
                .await
            }
        }
    }

    async fn send_change(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response> {
        let response: AcknowledgedResponse = self.http.send_json(method, path, body).await?;
        response.acknowledged.then_some(Response::Done).ok_or_else(|| {
            DeliverError::new_unavailable(
                "the cluster's nodes did not acknowledge a change in time",
                "check the cluster's health and its pending tasks",
            )
        })
    }

    async fn change_aliases(&self, actions: Vec<Value>) -> Result<Response> {
        self.send_change(Method::POST, "_aliases", Some(json!({"actions": actions}))).await
    }

    async fn fetch_page(&self, path: &str, body: Value) -> Result<Response> {
        let response: ScrollResponse = self.http.send_json(Method::POST, path, Some(body)).await?;
        let page: ScrollPage = response.into_page()?;
        if page.hits.is_empty() {
            // If this fails, the scroll expires.
            let body = json!({"scroll_id": page.scroll_id});
            _ = self
                .http
                .send_json::<IgnoredAny>(Method::DELETE, "_search/scroll", Some(body))
                .await;
        }
        Ok(Response::Page(page))
    }
}

fn build_swap_actions(
    alias: String,
    new_index: &str,
    old_index: Option<&PhysicalIndex>,
) -> Vec<Value> {
    let mut aliases = std::collections::BTreeMap::from([(alias, Map::new())]);
    if let Some(old_index) = old_index {
        aliases.extend(
            old_index
                .details
                .aliases
                .clone()
                .into_iter()
                .filter(|(alias, _)| !old_index.is_write_alias(alias)),
        );
    }
    let additions = aliases.into_iter().map(|(alias, mut options)| {
        options.extend([("index".into(), new_index.into()), ("alias".into(), alias.into())]);
        json!({"add": options})
    });
    additions.chain(old_index.map(|index| json!({"remove_index": {"index": index.name}}))).collect()
}
