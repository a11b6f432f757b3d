//! TLS negotiation, the startup packet and authentication.
//!
//! Input is not buffered here, so a plaintext byte can never be treated as one that arrived
//! through TLS.

use std::sync::Arc;

use outrigger_pg::{ClientError, SqlState};
use outrigger_scram::{MECHANISM, MECHANISM_PLUS, ScramError};
use outrigger_value::budget::Quota;
use tokio::io::AsyncReadExt;
use tokio_util::either::Either;

use super::backend::{self, Authentication};
use super::buffers::{BufferedSocket, Disconnect};
use super::frontend::{self, StartupPacket, build_protocol_error};
use crate::executor::RowSink;
use crate::interrupt::CancelKey;
use crate::limits;
use crate::socket::Socket;
use crate::state::ServerState;
use crate::tls::accept_tls;

/// Names with this prefix request protocol extensions, and none is supported.
const EXTENSION_PREFIX: &str = "_pq_.";

pub type StartupParameters = Vec<(String, String)>;

/// Negotiates encryption, and returns the first packet that is not an encryption request.
///
/// As in Postgres, each kind of encryption can be requested once, and none after an accepted
/// SSLRequest. A request beyond that is returned, and [`handle_startup`] refuses it.
pub async fn negotiate_tls(
    socket: Socket,
    server_state: &ServerState,
    memory_quota: &Arc<Quota>,
) -> Result<(BufferedSocket, Vec<u8>), Disconnect> {
    let acceptor = server_state.tls.as_ref().map(|tls| &tls.postgres_acceptor);
    let stream = match acceptor {
        Some(acceptor) if socket.has_tls_handshake().await? => {
            let stream = accept_tls(acceptor, socket).await?;
            // Without ALPN, the client may be one for another protocol that was redirected here.
            stream.get_ref().1.alpn_protocol().ok_or(Disconnect::Silent)?;
            Either::Right(stream)
        }
        _ => Either::Left(socket),
    };
    let mut buffered_socket = BufferedSocket::new(stream, memory_quota);
    let (mut may_request_tls, mut may_request_gss) = (true, true);
    loop {
        let startup_packet = read_body(&mut buffered_socket).await?;
        let acceptor = match StartupPacket::decode(&startup_packet) {
            Ok(StartupPacket::Tls) if may_request_tls => {
                may_request_tls = false;
                acceptor.filter(|_| matches!(buffered_socket.stream, Either::Left(_)))
            }
            Ok(StartupPacket::Gss) if may_request_gss => {
                may_request_gss = false;
                None
            }
            _ => return Ok((buffered_socket, startup_packet)),
        };
        buffered_socket.output_buffer.push(if acceptor.is_some() { b'S' } else { b'N' });
        buffered_socket.flush().await?;
        if let Some(acceptor) = acceptor {
            let Either::Left(socket) = buffered_socket.stream else {
                return Err(Disconnect::Silent);
            };
            buffered_socket = BufferedSocket::new(
                Either::Right(accept_tls(acceptor, socket).await?),
                memory_quota,
            );
            may_request_gss = false;
        }
    }
}

/// Authenticates the client of a StartupMessage, or executes a CancelRequest and disconnects.
pub async fn handle_startup(
    buffered_socket: &mut BufferedSocket,
    startup_packet: &[u8],
    server_state: &ServerState,
) -> Result<StartupParameters, Disconnect> {
    let (minor_version, parameters) = match StartupPacket::decode(startup_packet)? {
        StartupPacket::Startup { minor_version, parameters } => (minor_version, parameters),
        StartupPacket::Cancel { process_id, secret } => {
            if let Ok(secret) = secret.try_into() {
                server_state.interrupts.raise_interrupt(CancelKey { process_id, secret });
            }
            return Err(Disconnect::Silent);
        }
        StartupPacket::Tls | StartupPacket::Gss => {
            let message = "unsupported frontend protocol: encryption was already negotiated";
            return Err(ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).into());
        }
    };
    if matches!(&buffered_socket.stream, Either::Left(socket) if !server_state.is_plaintext_allowed(socket))
    {
        return Err(ClientError::tls_required().with_hint("Connect with sslmode=require.").into());
    }
    let (extensions, parameters): (Vec<_>, Vec<_>) =
        parameters.into_iter().partition(|(name, _)| name.starts_with(EXTENSION_PREFIX));
    if minor_version > 0 || !extensions.is_empty() {
        backend::write_negotiate_protocol_version(
            &mut buffered_socket.output_buffer,
            extensions.iter().map(|(name, _)| *name),
        );
    }
    authenticate_client(server_state, buffered_socket).await.inspect_err(|disconnect| {
        if matches!(disconnect, Disconnect::Fatal(_)) {
            server_state.counters.failed_logins.inc();
        }
    })?;
    Ok(parameters.into_iter().map(|(name, value)| (name.into(), value.into())).collect())
}

async fn authenticate_client(
    server_state: &ServerState,
    buffered_socket: &mut BufferedSocket,
) -> Result<(), Disconnect> {
    let map_scram_error = |error| match error {
        ScramError::InvalidProof => {
            ClientError::new(SqlState::INVALID_PASSWORD, "password authentication failed")
                .with_hint("Lookups need Outrigger's own password, not the source's.")
        }
        other => build_protocol_error(other.to_string()),
    };
    let is_encrypted = matches!(buffered_socket.stream, Either::Right(_));
    let certificate_hash = server_state
        .tls
        .as_ref()
        .filter(|_| is_encrypted)
        .and_then(|tls| tls.certificate_hash.as_deref());
    let mechanisms: &[_] = match certificate_hash {
        Some(_) => &[MECHANISM_PLUS, MECHANISM],
        None => &[MECHANISM],
    };
    let response = exchange_sasl_message(buffered_socket, Authentication::Sasl(mechanisms)).await?;
    let (mechanism, client_first_message) = frontend::decode_sasl_initial_response(&response)?;
    let exchange = server_state
        .scram_verifier
        .start_exchange(mechanism, client_first_message, certificate_hash)
        .map_err(map_scram_error)?;
    let proof =
        exchange_sasl_message(buffered_socket, Authentication::Continue(&exchange.server_first))
            .await?;
    let signature = exchange.verify_proof(&proof).map_err(map_scram_error)?;
    backend::write_authentication(
        &mut buffered_socket.output_buffer,
        Authentication::Final(&signature),
    );
    backend::write_authentication(&mut buffered_socket.output_buffer, Authentication::Ok);
    Ok(())
}

async fn exchange_sasl_message(
    buffered_socket: &mut BufferedSocket,
    request: Authentication<'_>,
) -> Result<Vec<u8>, Disconnect> {
    backend::write_authentication(&mut buffered_socket.output_buffer, request);
    buffered_socket.flush().await?;
    match buffered_socket.stream.read_u8().await? {
        b'p' => read_body(buffered_socket).await,
        b'X' => Err(Disconnect::Silent),
        _ => Err(build_protocol_error("expected a SASL response").into()),
    }
}

async fn read_body(buffered_socket: &mut BufferedSocket) -> Result<Vec<u8>, Disconnect> {
    let length = (buffered_socket.stream.read_u32().await? as usize).checked_sub(4);
    let length = length.filter(|&length| length <= limits::MAX_STARTUP_MESSAGE_BYTES);
    let mut body = vec![0; length.ok_or_else(|| build_protocol_error("invalid message length"))?];
    buffered_socket.stream.read_exact(&mut body).await?;
    Ok(body)
}
