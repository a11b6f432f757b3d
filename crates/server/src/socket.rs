//! A client's socket, which fails once the client has stopped reading.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use crate::limits;

/// A plaintext or a TLS connection.
pub type Stream = Either<Socket, Box<TlsStream<Socket>>>;

/// The byte that a TLS handshake begins with.
const TLS_HANDSHAKE: u8 = 0x16;
/// Closes the connection of a client whose host is unreachable.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
/// How often a lookup that waits or scans checks whether its client has disconnected.
const DISCONNECT_CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub struct Socket {
    /// Shared only with its [`Peer`].
    tcp: Arc<Mutex<TcpStream>>,
    /// Runs only while a write is blocked.
    write_timeout: Option<Pin<Box<Sleep>>>,
}

/// Observes a socket's remote end, without reading or writing.
#[derive(Clone)]
pub struct Peer(Weak<Mutex<TcpStream>>);

impl Peer {
    /// Resolves once the client has closed its side, even if unread messages precede the close.
    /// Those keep the socket readable, so this polls instead of waiting for readiness.
    pub async fn wait_for_disconnect(&self) {
        let is_connected = |tcp: Arc<Mutex<TcpStream>>| {
            let ready = tcp.lock().ready(Interest::READABLE).now_or_never();
            ready.is_none_or(|ready| ready.is_ok_and(|ready| !ready.is_read_closed()))
        };
        sleep(DISCONNECT_CHECK_INTERVAL).await;
        while self.0.upgrade().is_some_and(is_connected) {
            sleep(DISCONNECT_CHECK_INTERVAL).await;
        }
    }
}

impl Socket {
    pub fn new(tcp: std::net::TcpStream) -> io::Result<Socket> {
        tcp.set_nodelay(true)?;
        SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE)?;
        Ok(Socket { tcp: Arc::new(Mutex::new(TcpStream::from_std(tcp)?)), write_timeout: None })
    }

    pub fn get_peer(&self) -> Peer {
        Peer(Arc::downgrade(&self.tcp))
    }

    pub fn is_loopback(&self) -> bool {
        self.tcp.lock().peer_addr().is_ok_and(|peer| peer.ip().to_canonical().is_loopback())
    }

    fn apply_write_timeout(
        &mut self,
        cx: &mut Context<'_>,
        write_result: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if write_result.is_ready() {
            self.write_timeout = None;
            return write_result;
        }
        let write_timeout =
            self.write_timeout.get_or_insert_with(|| Box::pin(sleep(limits::CLIENT_IO_TIMEOUT)));
        ready!(write_timeout.as_mut().poll(cx));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    pub async fn has_tls_handshake(&self) -> io::Result<bool> {
        let mut first_byte = [0];
        poll_fn(|cx| self.tcp.lock().poll_peek(cx, &mut ReadBuf::new(&mut first_byte))).await?;
        Ok(first_byte == [TLS_HANDSHAKE])
    }
}

/// The memory that TLS adds to the connection of `stream`.
pub fn get_tls_bytes(stream: &Stream) -> usize {
    if matches!(stream, Either::Right(_)) { limits::TLS_CONNECTION_BYTES } else { 0 }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.tcp.lock()).poll_read(cx, buf)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write_result = Pin::new(&mut *self.tcp.lock()).poll_write(cx, buf);
        self.apply_write_timeout(cx, write_result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write_result = Pin::new(&mut *self.tcp.lock()).poll_write_vectored(cx, bufs);
        self.apply_write_timeout(cx, write_result)
    }

    /// Otherwise hyper would copy each body into a buffer of its own, which no quota covers.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.tcp.lock()).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.tcp.lock()).poll_shutdown(cx)
    }
}
