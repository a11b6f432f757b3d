//! Resolves a host, and opens a socket to it, with or without TLS.

use std::net::SocketAddr;

use bytes::BytesMut;
use openssl::x509::X509;
use postgres_protocol::message::frontend;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UnixStream};

use super::settings::{ConnectionSettings, Host};
use super::tls::SslMode;
use crate::error::SourceError;
use crate::wire::Socket;

/// The receive buffer size of a replication socket on loopback. The walsender calls `send` for each
/// message, and on loopback that call also runs the kernel's receive path unless the receive window
/// is full. A small window is full whenever the reader pauses, so messages accumulate in the
/// sender's buffer and arrive in batches. Over a network, a small window would limit throughput.
const LOOPBACK_WINDOW_BYTES: u32 = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SessionKind {
    Sql,
    Replication,
}

#[derive(Clone, Debug)]
pub(super) enum Address {
    Tcp(SocketAddr),
    Unix(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encryption {
    Off,
    IfOffered,
    Required,
}

pub(super) struct OpenSocket {
    pub socket: Box<dyn Socket>,
    /// The server's certificate, if the socket is encrypted.
    pub certificate: Option<X509>,
}

pub(super) async fn resolve_host(host: &Host) -> Result<Vec<Address>, SourceError> {
    let Host { name, address, port } = host;
    Ok(match (address, name.strip_prefix('@')) {
        (Some(address), _) => vec![Address::Tcp(SocketAddr::new(*address, *port))],
        (None, Some(abstract_name)) => {
            vec![Address::Unix(format!("\0{abstract_name}/.s.PGSQL.{port}"))]
        }
        _ if name.starts_with('/') => vec![Address::Unix(format!("{name}/.s.PGSQL.{port}"))],
        _ => tokio::net::lookup_host((name.as_str(), *port)).await?.map(Address::Tcp).collect(),
    })
}

/// The encryption of the first attempt, and of a second one if the server rejects the first.
pub(super) fn get_encryption_attempts(
    mode: SslMode,
    address: &Address,
) -> (Encryption, Option<Encryption>) {
    match (address, mode) {
        (Address::Unix(_), _) | (_, SslMode::Disable) => (Encryption::Off, None),
        (_, SslMode::Allow) => (Encryption::Off, Some(Encryption::IfOffered)),
        (_, SslMode::Prefer) => (Encryption::IfOffered, Some(Encryption::Off)),
        _ => (Encryption::Required, None),
    }
}

pub(super) async fn open_socket(
    settings: &ConnectionSettings,
    host: &Host,
    address: &Address,
    encryption: Encryption,
    kind: SessionKind,
) -> Result<OpenSocket, SourceError> {
    let wrap_plaintext = |socket| Ok(OpenSocket { socket, certificate: None });
    let mut socket = match address {
        Address::Unix(path) => return wrap_plaintext(Box::new(UnixStream::connect(path).await?)),
        Address::Tcp(address) => open_tcp(settings, *address, kind).await?,
    };
    if encryption == Encryption::Off {
        return wrap_plaintext(Box::new(socket));
    }
    if !settings.tls.is_direct && !request_tls(&mut socket).await? {
        return match encryption {
            Encryption::Required => Err(SourceError::new_configuration_error(
                "sslmode requires TLS, and the server has ssl off",
                "set ssl = on, with a certificate, on the server; or set sslmode=disable",
            )),
            _ => wrap_plaintext(Box::new(socket)),
        };
    }
    let (socket, certificate) = settings.tls.connect(socket, &host.name).await?;
    Ok(OpenSocket { socket: Box::new(socket), certificate: Some(certificate) })
}

async fn open_tcp(
    settings: &ConnectionSettings,
    address: SocketAddr,
    kind: SessionKind,
) -> Result<TcpStream, SourceError> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if kind == SessionKind::Replication && address.ip().is_loopback() {
        socket.set_recv_buffer_size(LOOPBACK_WINDOW_BYTES)?;
    }
    let socket = socket.connect(address).await?;
    socket.set_nodelay(true)?;
    if let Some(keepalive) = &settings.keepalive {
        SockRef::from(&socket).set_tcp_keepalive(keepalive)?;
    }
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_user_timeout(Some(settings.tcp_user_timeout))?;
    Ok(socket)
}

/// Sends SSLRequest. Reads exactly one byte, so that no plaintext is mistaken for encrypted data.
async fn request_tls(socket: &mut TcpStream) -> Result<bool, SourceError> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await?;
    match socket.read_u8().await? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        // The server could not start a backend. Its message is unauthenticated, so it is not read.
        b'E' => Err(SourceError::Closed),
        _ => Err(SourceError::new_protocol_error("it does not speak the Postgres protocol")),
    }
}
