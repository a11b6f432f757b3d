//! The errors of delivery, and their remedies.

use outrigger_apply::storage::StorageError;
use outrigger_index::row::CorruptionError;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_source::SourceError;
use outrigger_store::StoreError;

use crate::cluster_error::ClusterError;

#[derive(Debug, thiserror::Error)]
pub enum DeliverError {
    /// The error persists until an operator acts.
    #[error("{}", .0.reason)]
    Blocked(Diagnostic),
    #[error("cannot reach the cluster at {node}: {cause}")]
    Unreachable { node: String, cause: String },
    #[error("the cluster at {node} did not respond within {timeout:?}")]
    Timeout { node: String, timeout: std::time::Duration },
    #[error("the cluster answered {status}: {cluster_error}")]
    ErrorResponse { status: u16, cluster_error: ClusterError },
    #[error("the cluster's response is invalid: {0}")]
    InvalidResponse(String),
    #[error("the index on the cluster was deleted, replaced or taken over")]
    IndexLost,
    /// The error may be transient.
    #[error("{}", .0.reason)]
    Unavailable(Diagnostic),
    #[error("the follower is stopping")]
    Stopped,
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Storage(#[from] StorageError),
}

pub type Result<T, E = DeliverError> = std::result::Result<T, E>;

impl DeliverError {
    pub(crate) fn new_blocked(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        DeliverError::Blocked(Diagnostic::new(reason, remedy))
    }

    pub(crate) fn new_unavailable(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        DeliverError::Unavailable(Diagnostic::new(reason, remedy))
    }

    pub(crate) fn from_response(status: u16, cluster_error: ClusterError) -> Self {
        match cluster_error.is_index_missing() {
            true => DeliverError::IndexLost,
            false => DeliverError::ErrorResponse { status, cluster_error },
        }
    }

    pub(crate) fn get_status(&self) -> Option<u16> {
        if let DeliverError::ErrorResponse { status, .. } = self { Some(*status) } else { None }
    }

    pub(crate) fn get_cluster_error(&self) -> Option<&ClusterError> {
        if let DeliverError::ErrorResponse { cluster_error, .. } = self {
            Some(cluster_error)
        } else {
            None
        }
    }

    /// Whether the failed request may still be executed. A proxy reports its own timeout as 408,
    /// 499 or 5xx.
    pub(crate) fn may_execute_later(&self) -> bool {
        self.get_status().is_none_or(|status| matches!(status, 408 | 499..))
    }

    pub fn is_transient(&self) -> bool {
        match self {
            DeliverError::Blocked(_) => false,
            DeliverError::ErrorResponse { status, .. } => !matches!(status, 300..=403),
            DeliverError::Source(error) => error.is_transient(),
            _ => true,
        }
    }

    pub fn to_diagnostic(&self) -> Diagnostic {
        let remedy = match self {
            DeliverError::Blocked(diagnostic) | DeliverError::Unavailable(diagnostic) => {
                return diagnostic.clone();
            }
            DeliverError::Source(error) => return error.to_diagnostic(),
            DeliverError::Unreachable { .. } => {
                "check that the cluster runs, and the settings opensearch and opensearch_ca"
            }
            DeliverError::Timeout { .. } => "check the cluster's health and load, and the network",
            DeliverError::ErrorResponse { status, cluster_error } => {
                cluster_error.get_remedy(*status)
            }
            DeliverError::InvalidResponse(_) => {
                "check that `opensearch` leads straight to OpenSearch or Elasticsearch"
            }
            DeliverError::Storage(StorageError::Corruption(_)) => {
                "remove the index from the indexes file and reload; once it is gone from the \
                 cluster, add it again"
            }
            DeliverError::Storage(_) => "check the data directory's disk",
            DeliverError::IndexLost => {
                "none is needed: the lease holder continues or refills the index"
            }
            DeliverError::Stopped => "start the follower, and try again",
        };
        Diagnostic::new(self.to_string(), remedy)
    }
}

impl From<StoreError> for DeliverError {
    fn from(error: StoreError) -> Self {
        DeliverError::Storage(error.into())
    }
}

impl From<CorruptionError> for DeliverError {
    fn from(error: CorruptionError) -> Self {
        DeliverError::Storage(error.into())
    }
}

impl From<tokio_postgres::Error> for DeliverError {
    fn from(error: tokio_postgres::Error) -> Self {
        DeliverError::Source(error.into())
    }
}
