//! The settings of the listeners and of lookups.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

/// Has no `Debug`, so that the password cannot reach a log.
#[derive(Clone)]
pub struct Options {
    /// The address of the Postgres listener. Port 0 selects a free port.
    pub listen: SocketAddr,
    pub http: SocketAddr,
    pub password: String,
    /// If set, both listeners offer TLS, and a non-loopback client must use it.
    pub tls: Option<TlsFiles>,
    /// Accept non-loopback clients without TLS.
    pub allow_plaintext: bool,
    /// A session's initial value. `None` disables the limit, here and in the two deadlines.
    pub max_staleness: Option<Duration>,
    pub max_pending: usize,
    pub max_pending_per_index: usize,
    pub ingress_deadline: Option<Duration>,
    pub processing_timeout: Option<Duration>,
    /// How long a cursor or a REPEATABLE READ transaction may keep its snapshot.
    pub snapshot_timeout: Duration,
    /// For each of the two listeners.
    pub max_connections: usize,
    /// The bytes that all connections and their statements may take together.
    pub memory: usize,
}

/// PEM files.
#[derive(Clone, Debug)]
pub struct TlsFiles {
    /// The server's certificate first, then its chain.
    pub cert: PathBuf,
    pub key: PathBuf,
}
