//! The read and write buffers of a Postgres connection.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use outrigger_pg::{ClientError, SqlState};
use outrigger_query::OutputBuffer;
use outrigger_value::budget::{Quota, Reservation};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use super::frontend::build_protocol_error;
use crate::executor::RowSink;
use crate::limits;
use crate::socket::Stream;

/// The capacity of the read buffer that needs no reservation.
const IDLE_BUFFER_BYTES: usize = 8 << 10;
const HEADER_BYTES: usize = 5;
/// The tags of every message that a client may send after the login.
const FRONTEND_MESSAGE_TAGS: &[u8] = b"QPBDECHSXFdcf";

/// Why a connection ends.
#[derive(Debug)]
pub enum Disconnect {
    /// The client has disconnected, or cannot be sent an error.
    Silent,
    Fatal(ClientError),
}

impl From<io::Error> for Disconnect {
    fn from(_: io::Error) -> Self {
        Disconnect::Silent
    }
}

impl From<ClientError> for Disconnect {
    fn from(error: ClientError) -> Self {
        Disconnect::Fatal(error)
    }
}

pub struct BufferedSocket {
    pub stream: Stream,
    pub output_buffer: OutputBuffer,
    /// How much of `output_buffer` is written, which makes `flush` cancel safe.
    sent_bytes: usize,
}

impl BufferedSocket {
    pub fn new(stream: Stream, memory_quota: &Arc<Quota>) -> BufferedSocket {
        BufferedSocket { stream, output_buffer: OutputBuffer::new(memory_quota), sent_bytes: 0 }
    }
}

impl RowSink for BufferedSocket {
    fn get_buffer(&mut self) -> &mut OutputBuffer {
        &mut self.output_buffer
    }

    async fn flush(&mut self) -> io::Result<()> {
        while self.sent_bytes < self.output_buffer.len() {
            match self.stream.write(&self.output_buffer[self.sent_bytes..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written_bytes => self.sent_bytes += written_bytes,
            }
        }
        self.output_buffer.clear();
        self.output_buffer.shrink();
        self.sent_bytes = 0;
        self.stream.flush().await
    }
}

/// Splits a client's input into messages.
pub struct MessageReader {
    buffer: Vec<u8>,
    read_offset: usize,
    /// The unread length of a message that was refused for its size.
    bytes_to_discard: usize,
    /// When the partly received message must be complete.
    message_deadline: Option<Instant>,
    memory_quota: Arc<Quota>,
    /// Covers `buffer` while it is enlarged for one large message.
    buffer_reservation: Option<Reservation>,
}

pub struct Frame<'a> {
    pub tag: u8,
    /// A message that is too large is refused, and the connection stays open.
    pub body: Result<&'a [u8], ClientError>,
}

impl MessageReader {
    pub fn new(memory_quota: Arc<Quota>) -> MessageReader {
        let buffer = Vec::with_capacity(IDLE_BUFFER_BYTES);
        MessageReader {
            buffer,
            read_offset: 0,
            bytes_to_discard: 0,
            message_deadline: None,
            memory_quota,
            buffer_reservation: None,
        }
    }

    /// The next complete message. After `None`, call [`MessageReader::fill_buffer`].
    pub fn next(&mut self) -> Result<Option<Frame<'_>>, ClientError> {
        let discarded_bytes = self.bytes_to_discard.min(self.buffer.len() - self.read_offset);
        (self.read_offset, self.bytes_to_discard) =
            (self.read_offset + discarded_bytes, self.bytes_to_discard - discarded_bytes);
        let Some(&[tag, length @ ..]) =
            self.buffer[self.read_offset..].first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        if !FRONTEND_MESSAGE_TAGS.contains(&tag) {
            return Err(build_protocol_error(format!("invalid frontend message type {tag}")));
        }
        let size = (usize::try_from(i32::from_be_bytes(length)).ok())
            .map(|length| length + 1)
            .filter(|&size| size >= HEADER_BYTES)
            .ok_or_else(|| build_protocol_error("invalid message length"))?;
        if let Some(body) = self.take_body_range(size) {
            return Ok(Some(Frame { tag, body: Ok(&self.buffer[body]) }));
        }
        Ok(self.reserve_capacity(size).err().map(|error| {
            self.bytes_to_discard = size;
            Frame { tag, body: Err(error) }
        }))
    }

    /// Reads from `stream` once. It is cancel safe.
    pub async fn fill_buffer(&mut self, stream: &mut Stream) -> Result<(), Disconnect> {
        self.compact_buffer();
        let is_between_messages = self.buffer.is_empty() && self.bytes_to_discard == 0;
        let read = stream.read_buf(&mut self.buffer);
        let byte_count = if is_between_messages {
            self.message_deadline = None;
            read.await?
        } else {
            let deadline = self
                .message_deadline
                .get_or_insert_with(|| Instant::now() + limits::CLIENT_IO_TIMEOUT);
            let timeout_error = |_| build_protocol_error("the client left a message unfinished");
            timeout_at(*deadline, read).await.map_err(timeout_error)??
        };
        if byte_count == 0 { Err(Disconnect::Silent) } else { Ok(()) }
    }

    fn take_body_range(&mut self, size: usize) -> Option<Range<usize>> {
        let body = self.read_offset + HEADER_BYTES..self.read_offset + size;
        (body.end <= self.buffer.len()).then(|| {
            (self.read_offset, self.message_deadline) = (body.end, None);
            body
        })
    }

    fn compact_buffer(&mut self) {
        self.buffer.drain(..self.read_offset);
        if self.read_offset > 0
            && self.buffer.len() < IDLE_BUFFER_BYTES
            && self.buffer_reservation.take().is_some()
        {
            self.buffer.shrink_to(IDLE_BUFFER_BYTES);
        }
        self.read_offset = 0;
    }

    fn reserve_capacity(&mut self, size: usize) -> Result<(), ClientError> {
        self.compact_buffer();
        if size > limits::MAX_MESSAGE_BYTES {
            let limit = limits::MAX_MESSAGE_BYTES >> 20;
            let message = format!("a message of {size} bytes is over the limit of {limit} MB");
            return Err(ClientError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        if size > self.buffer.capacity() {
            self.buffer_reservation = Some(self.memory_quota.reserve(size)?);
            self.buffer.reserve_exact(size - self.buffer.len());
        }
        Ok(())
    }
}
