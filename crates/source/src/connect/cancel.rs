//! CancelRequest, which is sent over a connection of its own.

use postgres_protocol::message::frontend;

use super::server::{Server, run_with_connect_timeout};
use super::socket::{self, Encryption, SessionKind};
use crate::error::SourceError;
use crate::wire::WireConnection;

/// Cancels the statement that a connection is running.
#[derive(Clone)]
pub struct Canceller {
    pub(super) server: Server,
    pub(super) encryption: Encryption,
    pub(super) cancel_key: (i32, i32),
}

impl Canceller {
    /// Returns once the server has signalled the backend. A failure is only logged: closing the
    /// connection ends the statement too.
    pub async fn cancel(&self) {
        if let Err(error) = self.send_cancel_request().await {
            tracing::debug!(%error, "could not cancel a statement on the source");
        }
    }

    async fn send_cancel_request(&self) -> Result<(), SourceError> {
        let Server { source, host, address } = &self.server;
        let settings = source.load_settings()?;
        let request = async {
            let open_socket =
                socket::open_socket(&settings, host, address, self.encryption, SessionKind::Sql)
                    .await?;
            let mut connection = WireConnection::new(open_socket.socket);
            connection
                .send(|buffer| {
                    frontend::cancel_request(self.cancel_key.0, self.cancel_key.1, buffer);
                    Ok(())
                })
                .await?;
            // The server sends no response, and closes the connection.
            _ = connection.receive().await;
            Ok(())
        };
        run_with_connect_timeout(host, &settings, Box::pin(request)).await
    }
}
