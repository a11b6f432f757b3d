//! Limits the size of a COPY row below tokio-postgres, which buffers a message of any size.
//!
//! A CopyData message over the limit is truncated to [`TRUNCATED_BODY_LEN`] bytes, and the rest is
//! discarded as it arrives. Its last bytes are overwritten with [`TRUNCATION_MARKER`] and the
//! original length. The row then fails to parse, and its first columns can still be read.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use outrigger_pg::framing::HEADER_BYTES;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use crate::wire::{WireConnection, parse_header};

const TRUNCATED_BODY_LEN: usize = 16 << 10;
const TRUNCATED_LEN: usize = HEADER_BYTES + TRUNCATED_BODY_LEN;
/// As a field's length it exceeds the message, so it is never parsed as a value's header.
const TRUNCATION_MARKER: [u8; 4] = *b"\x7fCUT";
const READ_LEN: usize = 64 << 10;

/// The maximum size of a COPY row on one connection. It can be changed between reads.
#[derive(Clone, Debug, Default)]
pub struct RowLimit(Arc<AtomicUsize>);

impl RowLimit {
    pub fn set_max_bytes(&self, max_bytes: usize) {
        self.0.store(max_bytes, Ordering::Relaxed);
    }

    /// `connection` must be between two messages.
    pub(crate) fn wrap_connection(&self, connection: WireConnection) -> WireConnection {
        let (reader, writer) = tokio::io::split(connection.socket);
        let (limit, input) = (self.clone(), connection.read_buffer);
        let reader = TruncatingReader { reader, limit, input, forward_len: 0, discard_len: 0 };
        WireConnection::new(Box::new(tokio::io::join(reader, writer)))
    }
}

/// The original length of a CopyData message, if `body` is a truncated one.
pub(super) fn get_untruncated_len(body: &[u8]) -> Option<usize> {
    let (prefix, length) = body.split_last_chunk()?;
    (body.len() == TRUNCATED_BODY_LEN && prefix.ends_with(&TRUNCATION_MARKER))
        .then(|| u32::from_be_bytes(*length) as usize)
}

struct TruncatingReader<R> {
    reader: R,
    limit: RowLimit,
    input: BytesMut,
    /// How many bytes to forward before the next message header. It can exceed `input`.
    forward_len: usize,
    /// How many bytes to discard after those.
    discard_len: usize,
}

impl<R> TruncatingReader<R> {
    /// Advances `forward_len` over the messages whose headers are in `input`.
    fn scan_messages(&mut self) -> io::Result<()> {
        let max_len = self.limit.0.load(Ordering::Relaxed).max(TRUNCATED_LEN);
        while self.discard_len == 0
            && let Some(message) = self.input.get_mut(self.forward_len..)
            && let Some((tag, length)) =
                parse_header(message, usize::MAX).map_err(io::Error::other)?
        {
            if tag != b'd' || length <= max_len {
                self.forward_len += length;
                continue;
            }
            let Some(message) = message.get_mut(..TRUNCATED_LEN) else { break };
            message[1..HEADER_BYTES].copy_from_slice(&(TRUNCATED_LEN as u32 - 1).to_be_bytes());
            let trailer = [TRUNCATION_MARKER, (length as u32).to_be_bytes()].concat();
            message[TRUNCATED_LEN - trailer.len()..].copy_from_slice(&trailer);
            self.forward_len += TRUNCATED_LEN;
            self.discard_len = length - TRUNCATED_LEN;
        }
        Ok(())
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for TruncatingReader<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        loop {
            if this.forward_len == 0 {
                let byte_count = this.discard_len.min(this.input.len());
                this.input.advance(byte_count);
                this.discard_len -= byte_count;
            }
            this.scan_messages()?;
            if let available_len @ 1.. = this.forward_len.min(this.input.len()) {
                let byte_count = available_len.min(output.remaining());
                output.put_slice(&this.input[..byte_count]);
                this.input.advance(byte_count);
                this.forward_len -= byte_count;
                return Poll::Ready(Ok(()));
            }
            this.input.reserve(READ_LEN);
            if ready!(pin!(this.reader.read_buf(&mut this.input)).poll(context))? == 0 {
                return Poll::Ready(Ok(()));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;

    #[tokio::test]
    async fn only_copy_data_over_the_limit_is_truncated() {
        let messages =
            [(b'd', 10), (b'd', 300_000), (b'D', 50_000), (b'd', 39_995), (b'd', 39_996)];
        for pipe_len in [3, 5000, 1 << 20] {
            let ((mut server, client), limit) = (tokio::io::duplex(pipe_len), RowLimit::default());
            limit.set_max_bytes(40_000);
            let mut connection = limit.wrap_connection(WireConnection::new(Box::new(client)));
            tokio::spawn(async move {
                for (tag, body_len) in messages.into_iter().chain([(b'Z', 1)]) {
                    let length = (body_len as u32 + 4).to_be_bytes();
                    let message = [&[tag][..], &length, &vec![tag; body_len]].concat();
                    server.write_all(&message).await.unwrap();
                }
            });
            let mut actual = Vec::new();
            for _ in 0..=messages.len() {
                let (_, body) = connection.receive().await.unwrap();
                actual.push(get_untruncated_len(&body).ok_or(body.len()));
            }
            assert_eq!(
                actual,
                [Err(10), Ok(300_005), Err(50_000), Err(39_995), Ok(40_001), Err(1)]
            );
        }
    }
}
