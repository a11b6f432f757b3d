//! The fixed limits. docs/lookups.md states those that a client can reach.

use std::time::Duration;

/// One protocol message, or the body of one HTTP request.
pub const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// One message from a client that is not yet authenticated.
pub const MAX_STARTUP_MESSAGE_BYTES: usize = 10_000;
/// Named prepared statements of one connection.
pub const MAX_PREPARED_STATEMENTS: usize = 10_000;
/// Cursors and named portals of one connection.
pub const MAX_CURSORS: usize = 64;
/// Savepoints of one transaction.
pub const MAX_SAVEPOINTS: usize = 64;
/// The name and value of one setting.
pub const MAX_SETTING_BYTES: usize = 1024;
/// Settings that one session has changed.
pub const MAX_SETTINGS: usize = 128;
/// From connecting until authentication ends, including the TLS handshake.
pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a client may leave a message unfinished, or read no output.
pub const CLIENT_IO_TIMEOUT: Duration = Duration::from_secs(30);
/// The memory of an idle Postgres connection: its task, its session and its two buffers.
pub const POSTGRES_CONNECTION_BYTES: usize = 24 << 10;
/// The memory of an HTTP connection between requests, including hyper's buffers.
pub const HTTP_CONNECTION_BYTES: usize = 40 << 10;
/// The additional memory of a connection that uses TLS.
pub const TLS_CONNECTION_BYTES: usize = 24 << 10;
/// The message or hint of an error, which can quote a name or a value of several megabytes.
pub const MAX_ERROR_FIELD_BYTES: usize = 4 << 10;
