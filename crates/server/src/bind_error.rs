//! Why the server cannot start.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use outrigger_pg::diagnostic::Diagnostic;

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen on {address} (the setting `{setting}`): {cause}")]
    Listen { setting: &'static str, address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Plaintext(Diagnostic),
    #[error(transparent)]
    OpenFiles(Diagnostic),
    #[error("cannot use {} for TLS: {cause}", path.display())]
    Tls { path: PathBuf, cause: String },
    #[error("the password is empty")]
    EmptyPassword,
    #[error("cannot start the threads for lookups: {0}")]
    Threads(io::Error),
}
