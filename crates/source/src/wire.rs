//! The subset of the frontend protocol that authentication and replication commands need.

use std::io;
use std::str::FromStr;

use bytes::{Buf, Bytes, BytesMut};
use outrigger_pg::cursor::Cursor;
use outrigger_pg::framing::{HEADER_BYTES, MessageHeader};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::error::{ServerError, SourceError};

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// Outside the stream, the longest message is a timeline history.
const MAX_REPLY_BYTES: usize = 16 << 20;

/// The tag and total size of the message at the start of `bytes`, or `None` if its header is
/// incomplete.
pub(crate) fn parse_header(
    bytes: &[u8],
    max_bytes: usize,
) -> Result<Option<(u8, usize)>, SourceError> {
    let Some(header) = MessageHeader::parse(bytes) else { return Ok(None) };
    Ok(Some((header.tag, header.get_message_bytes(max_bytes)?)))
}

pub(crate) struct WireConnection {
    pub socket: Box<dyn Socket>,
    /// Bytes that were read from the socket and are not consumed yet.
    pub read_buffer: BytesMut,
}

impl WireConnection {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        WireConnection { socket, read_buffer: BytesMut::with_capacity(4096) }
    }

    pub async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<(), SourceError> {
        let mut message = BytesMut::new();
        write(&mut message).map_err(|_| {
            SourceError::new_configuration_error(
                "a name or setting contains a NUL character",
                "remove it",
            )
        })?;
        self.socket.write_all(&message).await?;
        Ok(self.socket.flush().await?)
    }

    /// The next message's tag and body. An ErrorResponse is an error.
    pub async fn receive(&mut self) -> Result<(u8, Bytes), SourceError> {
        loop {
            let next_header = parse_header(&self.read_buffer, MAX_REPLY_BYTES)?;
            let Some((tag, length)) =
                next_header.filter(|(_, length)| *length <= self.read_buffer.len())
            else {
                if self.socket.read_buf(&mut self.read_buffer).await? == 0 {
                    return Err(SourceError::Closed);
                }
                continue;
            };
            let mut body = self.read_buffer.split_to(length).freeze();
            body.advance(HEADER_BYTES);
            match tag {
                b'E' => return Err(ServerError::parse(&body).into()),
                b'N' => tracing::debug!("notice from the source: {}", ServerError::parse(&body)),
                b'S' => {}
                _ => return Ok((tag, body)),
            }
        }
    }

    /// Runs a simple query. After an error of the statement, the connection is ready again.
    pub async fn query(&mut self, text: &str) -> Result<Vec<TextRow>, SourceError> {
        self.send(|buffer| frontend::query(text, buffer)).await?;
        let mut rows = Vec::new();
        let mut failure = None;
        loop {
            match self.receive().await {
                Ok((b'D', body)) => rows.push(TextRow::new(&body)?),
                Ok((b'T' | b'C', _)) => {}
                Ok((b'Z', _)) => return failure.map_or(Ok(rows), Err),
                Ok(_) => {
                    return Err(SourceError::new_protocol_error(
                        "an unexpected message in a reply",
                    ));
                }
                Err(error @ SourceError::Server(_)) => failure = Some(error),
                Err(error) => return Err(failure.unwrap_or(error)),
            }
        }
    }

    pub async fn query_one(&mut self, text: &str) -> Result<TextRow, SourceError> {
        self.query(text)
            .await?
            .pop()
            .ok_or_else(|| SourceError::new_protocol_error("a reply with no row"))
    }
}

/// A row in text format, with NULL as the empty string.
pub(crate) struct TextRow(Vec<String>);

impl TextRow {
    fn new(body: &[u8]) -> Result<Self, SourceError> {
        let parse_field = |body: &mut Cursor<'_>| {
            Ok(String::from_utf8_lossy(body.read_nullable_bytes()?.unwrap_or_default()).into())
        };
        Cursor(body).read_list(parse_field).map(TextRow)
    }

    pub fn parse<T: FromStr>(&self, index: usize) -> Result<T, SourceError> {
        let value = self.0.get(index).and_then(|field| field.parse().ok());
        value.ok_or_else(|| SourceError::Protocol(format!("the row {:?}", self.0)))
    }

    pub fn parse_bool(&self, index: usize) -> Result<bool, SourceError> {
        Ok(self.parse::<char>(index)? == 't')
    }
}
