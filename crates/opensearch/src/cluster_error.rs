//! The error object of a response or of a bulk item.

use std::{fmt, iter};

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub const UNASSIGNED_SHARD_REMEDY: &str = "GET /_cluster/allocation/explain on the cluster gives \
    the cause, such as a full disk or an allocation filter in the index's `settings`";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ClusterError {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(deserialize_with = "deserialize_reason")]
    reason: Option<String>,
    caused_by: Option<Box<ClusterError>>,
}

/// A reason can quote half of a surrogate pair, which no `String` can hold. It then stays escaped.
fn deserialize_reason<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    let json = Option::<&RawValue>::deserialize(deserializer)?.map(RawValue::get);
    Ok(json
        .map(|json| serde_json::from_str(json).unwrap_or_else(|_| json.trim_matches('"').into())))
}

impl ClusterError {
    /// A proxy or a security plugin may respond in plain text.
    pub fn from_response_body(body: &str) -> ClusterError {
        #[derive(Deserialize)]
        struct ErrorResponse {
            error: ClusterError,
        }
        serde_json::from_str(body).map_or_else(
            |_| ClusterError { reason: Some(body.into()), ..ClusterError::default() },
            |response: ErrorResponse| response.error,
        )
    }

    /// A write through a removed alias tries to create an index, whose name is then invalid.
    pub fn is_index_missing(&self) -> bool {
        matches!(&*self.kind, "index_not_found_exception" | "invalid_index_name_exception")
    }

    pub fn is_index_closed(&self) -> bool {
        self.kind == "index_closed_exception"
    }

    pub fn is_shard_failure(&self) -> bool {
        matches!(
            &*self.kind,
            "search_phase_execution_exception"
                | "no_shard_available_action_exception"
                | "unavailable_shards_exception"
        )
    }

    /// `status` is the HTTP status of the response or item.
    pub fn get_remedy(&self, status: u16) -> &'static str {
        match (status, &*self.kind) {
            (503, _) if self.is_shard_failure() => UNASSIGNED_SHARD_REMEDY,
            (401, _) => "put the correct user and password into the URL of `opensearch`",
            (413, _) => "raise http.max_content_length, or the request size limit of a proxy",
            (_, "index_closed_exception") => "open the index: POST /INDEX/_open on the cluster",
            (..500, "cluster_block_exception") => {
                "lift the block that the response names; free disk space first if it names a watermark"
            }
            (403, _) => {
                "give the user bulk and scroll requests, and all rights on the alias and on \
                 outrigger-*"
            }
            (429 | 500.., _) => {
                "check the cluster's health, load and disk space; deliveries wait meanwhile"
            }
            // The response is not the cluster's JSON.
            (_, "") => "check that `opensearch` leads straight to OpenSearch or Elasticsearch",
            (400, _) if self.to_string().contains("shards open") => {
                "raise cluster.max_shards_per_node, delete unused indexes, or lower the index's \
                 `shards` and `replicas`"
            }
            (400, _) => {
                "correct the index's mappings or settings and reload, or do what the response asks"
            }
            _ => "check the cluster's log for this error",
        }
    }
}

impl fmt::Display for ClusterError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = iter::successors(Some(self), |error| error.caused_by.as_deref());
        let reasons = causes.filter_map(|error| error.reason.as_deref());
        let parts = iter::once(&*self.kind).chain(reasons).filter(|part| !part.is_empty());
        write!(f, "{:.600}", Vec::from_iter(parts).join(": "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remedy_depends_on_error_type_as_well_as_status() {
        for (status, kind, reason, expected) in [
            (400, "mapper_parsing_exception", "no such analyzer", "mappings"),
            (400, "index_closed_exception", "closed", "_open"),
            (400, "validation_exception", "has [1000]/[1000] maximum shards open", "max_shards"),
            (400, "", "plain HTTP request sent to an HTTPS port", "leads straight"),
            (403, "cluster_block_exception", "index write (api)", "lift the block"),
            (429, "cluster_block_exception", "flood-stage watermark", "disk space first"),
            (403, "security_exception", "no permissions", "give the user"),
            (404, "search_context_missing_exception", "no context", "cluster's log"),
            (503, "unavailable_shards_exception", "not active", "allocation/explain"),
            (413, "", "", "max_content_length"),
            (503, "cluster_block_exception", "no cluster-manager", "health"),
        ] {
            let error =
                ClusterError { kind: kind.into(), reason: Some(reason.into()), caused_by: None };
            assert!(error.get_remedy(status).contains(expected), "{status} {error}");
        }
    }
}
