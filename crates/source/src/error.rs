//! The errors of the source, and whether each is transient.

mod remedy;

use std::{fmt, io};

use openssl::error::ErrorStack;
use outrigger_pg::SqlState;
use outrigger_pg::cursor::MalformedMessage;
use outrigger_pg::diagnostic::Diagnostic;
use tokio_postgres::error::DbError;

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    /// A setting, file or privilege is wrong. An operator must correct it.
    #[error("{}", .0.reason)]
    Configuration(Diagnostic),
    /// An error of the server, with a more specific remedy than its hint.
    #[error("{}", .diagnostic.reason)]
    Diagnosed { sqlstate: SqlState, diagnostic: Diagnostic },
    #[error("{0}")]
    Server(Box<ServerError>),
    #[error("{0}")]
    Network(io::Error),
    #[error("the source closed the connection")]
    Closed,
    /// The server's certificate is untrusted, expired or revoked.
    #[error("{}", .0.reason)]
    Tls(Diagnostic),
    #[error("the server is a standby")]
    Standby,
    #[error(
        "the server has default_transaction_read_only on, and target_session_attrs is read-write"
    )]
    ReadOnly,
    #[error("the source sent something unexpected: {0}")]
    Protocol(String),
    #[error("cannot connect to {host}: {cause}")]
    Connect { host: String, cause: Box<SourceError> },
    #[error("{}", join_errors(.0))]
    NoPrimary(Vec<SourceError>),
}

/// An ErrorResponse or NoticeResponse.
#[derive(Clone, Debug)]
pub struct ServerError {
    pub sqlstate: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// The C function that raised it. Unlike `message`, it is never translated.
    pub routine: Option<String>,
    /// The server's call stack, which names the output plugin for an error of logical decoding.
    pub context: Option<String>,
}

impl SourceError {
    pub(crate) fn new_configuration_error(
        reason: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        SourceError::Configuration(Diagnostic::new(reason, remedy))
    }

    pub(crate) fn new_protocol_error(description: impl fmt::Display) -> Self {
        SourceError::Protocol(description.to_string())
    }

    pub(crate) fn new_pooler_error() -> Self {
        SourceError::new_configuration_error(
            "the source is reached through a connection pooler, and a direct connection is needed",
            "set `source` to the host and port of Postgres itself",
        )
    }

    pub fn get_sqlstate(&self) -> Option<SqlState> {
        match self {
            SourceError::Server(error) => Some(error.sqlstate),
            SourceError::Diagnosed { sqlstate, .. } => Some(*sqlstate),
            SourceError::Connect { cause, .. } => cause.get_sqlstate(),
            _ => None,
        }
    }

    /// Whether a retry may succeed without any action by an operator.
    pub fn is_transient(&self) -> bool {
        use SourceError::*;
        match self {
            Network(_) | Closed | Standby | ReadOnly | NoPrimary(_) => true,
            Configuration(_) | Diagnosed { .. } | Tls(_) | Protocol(_) => false,
            Connect { cause, .. } => cause.is_transient(),
            Server(error) => match error.sqlstate {
                SqlState::CONFIGURATION_LIMIT_EXCEEDED | SqlState::PROTOCOL_VIOLATION => false,
                SqlState::OBJECT_IN_USE | SqlState::LOCK_NOT_AVAILABLE => true,
                // The classes for connection failure, transaction rollback, insufficient resources,
                // operator intervention and system errors.
                code => ["08", "40", "53", "57", "58"]
                    .iter()
                    .any(|class| code.as_str().starts_with(class)),
            },
        }
    }
}

fn join_errors(errors: &[SourceError]) -> String {
    errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
}

impl ServerError {
    /// Reads the body of an ErrorResponse or NoticeResponse.
    pub(crate) fn parse(body: &[u8]) -> Self {
        let mut error = ServerError {
            sqlstate: SqlState::INTERNAL_ERROR,
            message: String::new(),
            detail: None,
            hint: None,
            routine: None,
            context: None,
        };
        for (code, text) in body.split(|byte| *byte == 0).filter_map(<[u8]>::split_first) {
            let text = String::from_utf8_lossy(text).into_owned();
            match code {
                b'C' => error.sqlstate = SqlState::parse(&text).unwrap_or(error.sqlstate),
                b'M' => error.message = text,
                b'D' => error.detail = Some(text),
                b'H' => error.hint = Some(text),
                b'R' => error.routine = Some(text),
                b'W' => error.context = Some(text),
                _ => {}
            }
        }
        error
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.detail.as_ref().map_or(Ok(()), |detail| write!(f, " ({detail})"))
    }
}

impl From<ServerError> for SourceError {
    fn from(error: ServerError) -> Self {
        SourceError::Server(Box::new(error))
    }
}

impl From<&DbError> for ServerError {
    fn from(error: &DbError) -> Self {
        ServerError {
            sqlstate: SqlState::parse(error.code().code()).unwrap_or(SqlState::INTERNAL_ERROR),
            message: error.message().to_owned(),
            detail: error.detail().map(str::to_owned),
            hint: error.hint().map(str::to_owned),
            routine: error.routine().map(str::to_owned),
            context: error.where_().map(str::to_owned),
        }
    }
}

/// Returns the innermost reason of an OpenSSL error, or `None` if the peer only closed the socket.
pub(crate) fn describe_openssl_error(stack: &ErrorStack) -> Option<String> {
    let reason = stack.errors().iter().find_map(|error| error.reason());
    Some(reason.map_or_else(|| stack.to_string(), str::to_owned))
        .filter(|reason| !reason.contains("unexpected eof"))
}

impl From<io::Error> for SourceError {
    fn from(error: io::Error) -> Self {
        let Some(tls_error) =
            error.get_ref().and_then(|inner| inner.downcast_ref::<openssl::ssl::Error>())
        else {
            let is_closed = error.kind() == io::ErrorKind::UnexpectedEof;
            return if is_closed { SourceError::Closed } else { SourceError::Network(error) };
        };
        match tls_error.ssl_error().and_then(describe_openssl_error) {
            // Under TLS 1.3, the server rejects a client certificate after the client's handshake
            // ends.
            Some(alert)
                if ["certificate", "unknown ca"].iter().any(|keyword| alert.contains(keyword)) =>
            {
                SourceError::new_configuration_error(
                    format!("TLS failed: the server rejected the client certificate: {alert}"),
                    "set sslcert to a current certificate from a CA in the server's ssl_ca_file, \
                     followed by its intermediate certificates",
                )
            }
            Some(reason) => SourceError::Network(io::Error::other(format!("TLS failed: {reason}"))),
            None => SourceError::Closed,
        }
    }
}

impl From<ErrorStack> for SourceError {
    fn from(error: ErrorStack) -> Self {
        SourceError::new_configuration_error(
            format!("OpenSSL failed: {error}"),
            "check the ssl keywords of `source` against this machine's OpenSSL configuration",
        )
    }
}

impl From<tokio_postgres::Error> for SourceError {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), std::error::Error::source(&error)) {
            (Some(error), _) => ServerError::from(error).into(),
            _ if error.is_closed() => SourceError::Closed,
            (_, Some(cause)) if cause.is::<io::Error>() => {
                SourceError::Network(io::Error::other(cause.to_string()))
            }
            (_, Some(cause)) => SourceError::Protocol(format!("{error}: {cause}")),
            (_, None) => SourceError::new_protocol_error(error),
        }
    }
}

impl From<MalformedMessage> for SourceError {
    fn from(error: MalformedMessage) -> Self {
        SourceError::new_protocol_error(error)
    }
}
