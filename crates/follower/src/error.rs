//! The errors that end a session or a request, and their remedies.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use outrigger_apply::resume::{RebuildCause, SourceMismatch};
use outrigger_apply::storage::StorageError;
use outrigger_pg::SqlState;
use outrigger_pg::cursor::MalformedMessage;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_source::SourceError;
use outrigger_store::{Failure, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum FollowError {
    #[error("cannot read the indexes file {}: {error}", path.display())]
    IndexesFile { path: PathBuf, error: io::Error },
    #[error("{}", format_diagnostics(.0))]
    InvalidStatements(Vec<Diagnostic>),
    /// The server or a table does not meet a requirement.
    #[error("{}", format_diagnostics(.0))]
    UnsupportedSource(Vec<Diagnostic>),
    #[error("the replication slot {slot} is in use by {holder}")]
    SlotHeld { slot: String, holder: String },
    /// Only a former primary accepts writes, or two servers do.
    #[error(transparent)]
    NoCurrentPrimary(Diagnostic),
    #[error("a partitioned table has joined the publication's schema, which needs a new stream")]
    NeedsNewStream,
    /// The slot belongs to another data directory.
    #[error(transparent)]
    OtherInstance(Diagnostic),
    #[error(transparent)]
    OversizedRow(Diagnostic),
    #[error("{}", .0.to_diagnostic())]
    Source(#[from] SourceError),
    #[error("the source has not answered for {0} s")]
    SourceTimeout(u64),
    #[error("the source has ended our replication connection, or another node answers for it")]
    WalSenderLost,
    #[error("a column needs the stream in text form")]
    NeedsTextFormat,
    #[error("the source sent {0}, which this release cannot follow")]
    MalformedMessage(#[from] MalformedMessage),
    #[error(transparent)]
    RebuildRequired(#[from] RebuildCause),
    #[error("{0}\n  fix: {SOURCE_MISMATCH_REMEDY}")]
    SourceMismatch(#[from] SourceMismatch),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("the follower is not connected to the source; `outrigger status` says why")]
    NotConnected,
    #[error("no index is named {0}")]
    UnknownIndex(String),
    #[error("cannot verify now: {0}")]
    Unverifiable(String),
    #[error("an internal task ended: {0}")]
    Internal(String),
}

const SOURCE_MISMATCH_REMEDY: &str =
    "correct `source`, or give this source a data directory of its own";

fn format_diagnostics(diagnostics: &[Diagnostic]) -> String {
    diagnostics.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("\n")
}

impl FollowError {
    /// Classifies an error that ended the replication stream.
    pub(crate) fn from_stream_error(error: SourceError) -> FollowError {
        match error.get_sqlstate() {
            // The element type of an array has no binary output function.
            Some(SqlState::UNDEFINED_FUNCTION) => FollowError::NeedsTextFormat,
            Some(SqlState::UNDEFINED_OBJECT) => RebuildCause::PublicationMissing.into(),
            // The source would fail at the same row again, so only a new slot can skip it.
            _ if error.is_unreadable_value() => {
                RebuildCause::UnreadableValue(error.to_string()).into()
            }
            _ => error.into(),
        }
    }

    /// Whether the cause is in the user's input: the indexes file or a command's arguments.
    pub fn is_usage_error(&self) -> bool {
        use FollowError::*;
        matches!(self, IndexesFile { .. } | InvalidStatements(_) | UnknownIndex(_))
    }

    /// Whether the follower must exit, because a retry cannot succeed or could do harm.
    pub(crate) fn is_fatal(&self) -> bool {
        use FollowError::*;
        matches!(
            self,
            SourceMismatch(_)
                | OtherInstance(_)
                | MalformedMessage(_)
                | Internal(_)
                | Storage(StorageError::Corruption(_))
                | Store(StoreError::Unreadable { .. } | StoreError::NewerFormat { .. })
        )
    }

    /// Whether a retry is likely to succeed with no operator's action.
    pub(crate) fn is_transient(&self) -> bool {
        use FollowError::*;
        match self {
            Source(error) => error.is_transient(),
            NoCurrentPrimary(_) | NeedsNewStream => true,
            SourceTimeout(_)
            | WalSenderLost
            | NeedsTextFormat
            | RebuildRequired(_)
            | SlotHeld { .. } => true,
            _ => false,
        }
    }

    /// `None` unless it is an error of the store that recovery can correct.
    pub fn to_store_failure(&self) -> Option<Failure> {
        match self {
            FollowError::Store(error) => error.to_failure(),
            FollowError::Storage(StorageError::Failed(error)) => {
                error.downcast_ref::<StoreError>()?.to_failure()
            }
            FollowError::Storage(StorageError::Corruption(error)) => {
                StoreError::Corrupt(error.to_string()).to_failure()
            }
            _ => None,
        }
    }

    pub(crate) fn into_diagnostics(self) -> Vec<Diagnostic> {
        match self {
            FollowError::InvalidStatements(diagnostics)
            | FollowError::UnsupportedSource(diagnostics) => diagnostics,
            other => vec![other.to_diagnostic()],
        }
    }

    pub(crate) fn to_diagnostic(&self) -> Diagnostic {
        use FollowError::*;
        let remedy = match self {
            Source(error) => return error.to_diagnostic(),
            OtherInstance(diagnostic) | NoCurrentPrimary(diagnostic) => return diagnostic.clone(),
            InvalidStatements(diagnostics) | UnsupportedSource(diagnostics)
                if !diagnostics.is_empty() =>
            {
                return diagnostics[0].clone();
            }
            IndexesFile { error, .. } if error.kind() == io::ErrorKind::PermissionDenied => {
                "let the user that the follower runs as read the file and its directory"
            }
            IndexesFile { .. } => {
                "save the CREATE INDEX statements there as UTF-8, or set `indexes`"
            }
            SlotHeld { .. } => {
                "stop the other follower, or give this one another `name` and data directory"
            }
            Store(_) | Storage(_) => match self.to_store_failure() {
                Some(failure) => return failure.to_diagnostic(),
                None => "check the data directory, its permissions and its disk",
            },
            SourceTimeout(_) | WalSenderLost => {
                "check the source and the network; the follower keeps reconnecting"
            }
            _ => "none is needed: the follower recovers by itself",
        };
        Diagnostic::new(self.to_string(), remedy)
    }
}

impl From<tokio::task::JoinError> for FollowError {
    fn from(error: tokio::task::JoinError) -> Self {
        FollowError::Internal(error.to_string())
    }
}

/// A task of the session has dropped its reply channel, so the session is ending.
impl From<tokio::sync::oneshot::error::RecvError> for FollowError {
    fn from(_: tokio::sync::oneshot::error::RecvError) -> Self {
        FollowError::NotConnected
    }
}

impl From<outrigger_index::row::CorruptionError> for FollowError {
    fn from(error: outrigger_index::row::CorruptionError) -> Self {
        FollowError::Storage(error.into())
    }
}

pub type Result<T, E = FollowError> = std::result::Result<T, E>;

/// Returns [`FollowError::SourceTimeout`] if `future` does not complete within `timeout`.
pub async fn run_with_timeout<T, E: Into<FollowError>>(
    timeout: Duration,
    future: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    let result = tokio::time::timeout(timeout, future).await;
    result.map_err(|_| FollowError::SourceTimeout(timeout.as_secs()))?.map_err(Into::into)
}
