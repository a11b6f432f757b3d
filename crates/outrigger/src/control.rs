//! The control socket: a Unix socket in the data directory, through which other commands send
//! requests to the running follower.
//!
//! A connection carries one [`Request`], then any number of [`Reply::Progress`] and one final
//! [`Reply`], each as a line of JSON. Closing the connection cancels the request. Only the socket's
//! owner can connect, and that user can already read the store.

mod client;
mod server;
mod service_handles;

use outrigger_follower::VerifyRequest;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncWrite, AsyncWriteExt};

pub use self::client::Client;
pub use self::server::{ControlState, Listener};
pub use self::service_handles::ServiceHandles;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Request {
    Status,
    Endpoint,
    Reload,
    Verify(VerifyRequest),
    Quarantine(QuarantineRequest),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    /// The completed fraction of the request, from 0 to 1.
    Progress(f64),
    Done(T),
    Failed {
        message: String,
        #[serde(rename = "usage")]
        is_usage_error: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct QuarantineRequest {
    /// The names of the search indexes. Empty selects all.
    pub indexes: Vec<String>,
    pub retry: bool,
    pub limit: usize,
}

/// The URL and password for HTTP lookups from the local machine.
#[derive(Clone, Serialize, Deserialize)]
pub struct Endpoint {
    pub url: String,
    pub password: String,
}

async fn send_message(
    writer: &mut (impl AsyncWrite + Unpin),
    message: impl Serialize,
) -> std::io::Result<()> {
    let mut line = serde_json::to_vec(&message)?;
    line.push(b'\n');
    writer.write_all(&line).await
}
