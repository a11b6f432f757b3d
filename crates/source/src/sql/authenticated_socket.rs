//! Passes an authenticated session to tokio-postgres.
//!
//! tokio-postgres always runs the startup exchange itself. This adapter discards its startup packet
//! and simulates a successful response, so that TLS, authentication and settings have one
//! implementation.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::wire::{Socket, WireConnection};

/// AuthenticationOk and ReadyForQuery.
const STARTUP_RESPONSE: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";

pub(super) struct AuthenticatedSocket {
    socket: Box<dyn Socket>,
    read_buffer: Bytes,
    is_startup_complete: bool,
}

impl AuthenticatedSocket {
    pub fn new(WireConnection { socket, read_buffer }: WireConnection) -> Self {
        AuthenticatedSocket {
            socket,
            read_buffer: [STARTUP_RESPONSE, &read_buffer].concat().into(),
            is_startup_complete: false,
        }
    }
}

impl AsyncRead for AuthenticatedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.read_buffer.is_empty() {
            return Pin::new(&mut self.socket).poll_read(context, buffer);
        }
        let byte_count = self.read_buffer.len().min(buffer.remaining());
        buffer.put_slice(&self.read_buffer[..byte_count]);
        self.read_buffer.advance(byte_count);
        self.is_startup_complete = true;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for AuthenticatedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match self.is_startup_complete {
            true => Pin::new(&mut self.socket).poll_write(context, bytes),
            false => Poll::Ready(Ok(bytes.len())),
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
