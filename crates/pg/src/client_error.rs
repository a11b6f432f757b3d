//! The error that a lookup client receives, over the Postgres protocol or HTTP.

use crate::sqlstate::SqlState;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ClientError {
    pub code: SqlState,
    pub message: String,
    /// The index, setting or rewrite that would make the statement succeed.
    pub hint: Option<String>,
    pub reason: ErrorReason,
    /// The time zone whose rules the statement needs. It may succeed once they are measured.
    pub time_zone: Option<Box<str>>,
}

/// The `reason` label of the metric `refusals_total`. Several reasons can share an SQLSTATE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorReason {
    Invalid,
    Unsupported,
    NotReady,
    Overloaded,
    IngressDeadline,
    ProcessingTimeout,
    Canceled,
    Internal,
}

impl ErrorReason {
    pub const ALL: [ErrorReason; 8] = {
        use ErrorReason::*;
        [
            Invalid,
            Unsupported,
            NotReady,
            Overloaded,
            IngressDeadline,
            ProcessingTimeout,
            Canceled,
            Internal,
        ]
    };

    pub fn as_str(self) -> &'static str {
        match self {
            ErrorReason::Invalid => "invalid",
            ErrorReason::Unsupported => "unsupported",
            ErrorReason::NotReady => "not_ready",
            ErrorReason::Overloaded => "overloaded",
            ErrorReason::IngressDeadline => "ingress_deadline",
            ErrorReason::ProcessingTimeout => "processing_timeout",
            ErrorReason::Canceled => "canceled",
            ErrorReason::Internal => "internal",
        }
    }
}

impl ClientError {
    pub fn new(code: SqlState, message: impl Into<String>) -> ClientError {
        let reason = match code {
            SqlState::FEATURE_NOT_SUPPORTED => ErrorReason::Unsupported,
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE | SqlState::SERIALIZATION_FAILURE => {
                ErrorReason::NotReady
            }
            SqlState::INSUFFICIENT_RESOURCES
            | SqlState::OUT_OF_MEMORY
            | SqlState::TOO_MANY_CONNECTIONS => ErrorReason::Overloaded,
            SqlState::QUERY_CANCELED | SqlState::CONNECTION_FAILURE => ErrorReason::Canceled,
            SqlState::INTERNAL_ERROR | SqlState::DATA_CORRUPTED => ErrorReason::Internal,
            _ => ErrorReason::Invalid,
        };
        ClientError { code, message: message.into(), hint: None, reason, time_zone: None }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> ClientError {
        ClientError { hint: Some(hint.into()), ..self }
    }

    pub fn with_reason(self, reason: ErrorReason) -> ClientError {
        ClientError { reason, ..self }
    }

    pub fn out_of_memory(purpose: &str) -> ClientError {
        ClientError::new(SqlState::OUT_OF_MEMORY, format!("no memory is left for {purpose}"))
            .with_hint("Try again shortly, or raise the setting `memory`.")
    }

    pub fn limit_exceeded(resource_name: &str, limit: usize) -> ClientError {
        ClientError::new(
            SqlState::PROGRAM_LIMIT_EXCEEDED,
            format!("too many {resource_name}: the limit is {limit}"),
        )
    }

    pub fn too_many_connections() -> ClientError {
        ClientError::new(SqlState::TOO_MANY_CONNECTIONS, "too many clients already")
            .with_hint("Use smaller pools, or raise the setting `max_connections`.")
    }

    /// Drivers match this exact message, and then prepare the statement again.
    pub fn plan_changed() -> ClientError {
        ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, "cached plan must not change result type")
    }

    /// Uses the SQLSTATE of a recovery conflict on a standby, which clients retry.
    pub fn revoked_snapshot() -> ClientError {
        let message = "the snapshot was revoked: after a failover or restore, the source no longer \
                       has the history that it was taken from";
        ClientError::new(SqlState::SERIALIZATION_FAILURE, message)
            .with_hint("Discard the rows read so far, and start the transaction or cursor again.")
    }

    pub fn client_disconnected(cause: impl std::fmt::Display) -> ClientError {
        ClientError::new(
            SqlState::CONNECTION_FAILURE,
            format!("the connection to the client failed: {cause}"),
        )
    }

    pub fn tls_required() -> ClientError {
        ClientError::new(
            SqlState::INVALID_AUTHORIZATION,
            "a client on a non-loopback address must use TLS",
        )
    }
}
