//! The Postgres protocol, version 3.0.
//!
//! Output is buffered until a Sync, a Flush or the end of a query string, so a prepared lookup costs
//! one read and one write.

mod backend;
mod buffers;
mod frontend;
mod messages;
mod startup;

use std::sync::Arc;
use std::time::Duration;

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::budget::Quota;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use self::buffers::{BufferedSocket, Disconnect, Frame, MessageReader};
use self::frontend::Message;
use self::messages::MessageHandler;
use crate::executor::RowSink;
use crate::limits;
use crate::session::Session;
use crate::settings::Settings;
use crate::settings::definitions::REPORTED_SETTINGS;
use crate::socket::{Peer, Socket, get_tls_bytes};
use crate::state::ServerState;

/// How long a client has to read the FATAL message before its connection is closed.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);

struct Connection<'a> {
    socket: &'a mut BufferedSocket,
    session: Session,
    /// The settings as of the last ParameterStatus messages.
    reported_settings: Option<Arc<Settings>>,
    /// Set after an error in the extended protocol, until the next Sync.
    is_skipping_until_sync: bool,
}

pub async fn serve_connection(
    socket: Socket,
    server_state: Arc<ServerState>,
    cancel: CancellationToken,
) {
    let (peer, deadline) = (socket.get_peer(), Instant::now() + limits::STARTUP_TIMEOUT);
    let memory_quota = server_state.create_connection_quota();
    let tls_negotiation = Box::pin(timeout_at(
        deadline,
        startup::negotiate_tls(socket, &server_state, &memory_quota),
    ));
    let Some(Ok(Ok((mut buffered_socket, startup_packet)))) =
        cancel.run_until_cancelled(tls_negotiation).await
    else {
        return;
    };
    let session_future = run_session(
        &mut buffered_socket,
        peer,
        &startup_packet,
        &server_state,
        &memory_quota,
        deadline,
    );
    let error = match cancel.run_until_cancelled(session_future).await {
        Some(Err(Disconnect::Silent)) => None,
        Some(Err(Disconnect::Fatal(error))) => Some(error),
        None => Some(ClientError::new(
            SqlState::ADMIN_SHUTDOWN,
            "terminating connection: Outrigger is stopping",
        )),
    };
    if let Some(error) = error {
        tracing::debug!(refusal = %error, "closing a connection");
        backend::write_error_or_notice(&mut buffered_socket.output_buffer, "FATAL", &error);
    }
    let close_future =
        async { buffered_socket.flush().await.and(buffered_socket.stream.shutdown().await) };
    let _ = timeout(CLOSE_TIMEOUT, close_future).await;
}

async fn run_session(
    buffered_socket: &mut BufferedSocket,
    peer: Peer,
    startup_packet: &[u8],
    server_state: &Arc<ServerState>,
    memory_quota: &Arc<Quota>,
    deadline: Instant,
) -> Result<!, Disconnect> {
    let authentication = timeout_at(
        deadline,
        startup::handle_startup(buffered_socket, startup_packet, server_state),
    );
    let parameters = authentication.await.map_err(|_| Disconnect::Silent)??;
    let idle_bytes = limits::POSTGRES_CONNECTION_BYTES + get_tls_bytes(&buffered_socket.stream);
    let _permit =
        server_state.admit_connection(&server_state.postgres_connection_quota, idle_bytes)?;
    let session = Session::new(server_state.clone(), peer, memory_quota.clone(), &parameters)?;
    backend::write_backend_key_data(&mut buffered_socket.output_buffer, session.cancel_key);
    let mut connection = Connection {
        socket: buffered_socket,
        session,
        reported_settings: None,
        is_skipping_until_sync: false,
    };
    connection.send_ready_for_query().await?;
    let mut input = MessageReader::new(memory_quota.clone());
    loop {
        while let Some(frame) = input.next()? {
            connection.handle_frame(frame).await?;
        }
        connection.read_input(&mut input).await?;
    }
}

impl Connection<'_> {
    /// Waits for input, and meanwhile releases the read views that expire.
    async fn read_input(&mut self, input: &mut MessageReader) -> Result<(), Disconnect> {
        loop {
            let read_future = input.fill_buffer(&mut self.socket.stream);
            let read_result = match self.session.get_snapshot_expiry() {
                None => Ok(read_future.await),
                Some(expiry) => timeout_at(expiry.into(), read_future).await,
            };
            match read_result {
                Ok(outcome) => return outcome.map(|()| self.session.record_receive()),
                Err(_) => self.session.expire_snapshots(std::time::Instant::now()),
            }
        }
    }

    async fn handle_frame(&mut self, Frame { tag, body }: Frame<'_>) -> Result<(), Disconnect> {
        let outcome = match body.and_then(|body| Message::decode(tag, body)) {
            _ if tag == b'X' => return Err(Disconnect::Silent),
            // A client sends CopyData, CopyDone or CopyFail before it sees that its COPY failed.
            _ if matches!(tag, b'd' | b'c' | b'f') => return Ok(()),
            _ if self.is_skipping_until_sync && tag != b'S' => return Ok(()),
            Ok(message) => {
                let mut handler =
                    MessageHandler { socket: self.socket, session: &mut self.session };
                handler.handle_message(message).await
            }
            Err(error) => Err(error),
        };
        if let Err(error) = &outcome {
            self.session.handle_error(error);
            if error.code == SqlState::CONNECTION_FAILURE {
                return Err(error.clone().into());
            }
            backend::write_error_or_notice(&mut self.socket.output_buffer, "ERROR", error);
            self.is_skipping_until_sync = true;
        }
        if matches!(tag, b'S' | b'Q' | b'F') {
            self.is_skipping_until_sync = false;
            self.session.handle_sync();
            self.send_ready_for_query().await?;
        } else if tag == b'H'
            || outcome.is_err()
            || self.socket.output_buffer.needs_flush()
            || self.socket.output_buffer.reserve(0).is_err()
        {
            self.socket.flush().await?;
        }
        if matches!(tag, b'S' | b'Q' | b'E') {
            self.session.begin_next_statement().await;
        } else if tag == b'P' {
            self.session.yield_if_due().await;
        }
        Ok(())
    }

    async fn send_ready_for_query(&mut self) -> Result<(), Disconnect> {
        let settings = self.session.get_settings();
        if !self
            .reported_settings
            .as_ref()
            .is_some_and(|reported_settings| Arc::ptr_eq(reported_settings, settings))
        {
            for name in REPORTED_SETTINGS {
                let key = name.to_ascii_lowercase();
                let value = settings.get(&key);
                if self
                    .reported_settings
                    .as_ref()
                    .is_none_or(|reported_settings| reported_settings.get(&key) != value)
                {
                    backend::write_parameter_status(
                        &mut self.socket.output_buffer,
                        name,
                        &value.unwrap_or_default(),
                    );
                }
            }
            self.reported_settings = Some(settings.clone());
        }
        backend::write_ready_for_query(
            &mut self.socket.output_buffer,
            self.session.get_block_state(),
        );
        Ok(self.socket.flush().await?)
    }
}
