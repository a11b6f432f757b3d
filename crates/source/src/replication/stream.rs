//! The two directions of a running replication stream.
//!
//! The reader fills one buffer sequentially and returns slices of it. So a queue of [`FrameBatch`],
//! however small each is, retains only their bytes and at most two partly used buffers.

use std::time::{Duration, Instant, SystemTime};

use bytes::{BufMut, BytesMut};
use futures_util::FutureExt;
use outrigger_pg::SqlState;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::framing::HEADER_BYTES;
use outrigger_pg::position::Lsn;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::frames::{FrameBatch, MESSAGE_OFFSET};
use super::long_change::LongChange;
use crate::error::{ServerError, SourceError};
use crate::wire::{Socket, WireConnection, parse_header};

/// The server cannot build a longer message.
const MAX_FRAME_LEN: usize = (1 << 30) + HEADER_BYTES;
const BUFFER_LEN: usize = 512 << 10;
const MIN_READ_LEN: usize = 16 << 10;
const NOTICE_INTERVAL: Duration = Duration::from_secs(10);
/// The frame of a resume token is always shorter, so a longer logical message can be discarded.
const MAX_LOGICAL_MESSAGE_LEN: usize = 1 << 10;
/// 2000-01-01, the epoch of the protocol's timestamps, in Unix time.
const POSTGRES_EPOCH: Duration = Duration::from_secs(946_684_800);

pub struct ReplicationStream(WireConnection);

impl ReplicationStream {
    pub(super) fn new(connection: WireConnection) -> Self {
        ReplicationStream(connection)
    }

    /// The connection closes when both halves are dropped.
    pub fn split(self) -> (StreamReader, StreamWriter) {
        let (input, output) = tokio::io::split(self.0.socket);
        let reader = StreamReader {
            input,
            read_buffer: self.0.read_buffer,
            max_change_bytes: MAX_FRAME_LEN,
            long_change: None,
            skip_len: 0,
            pending_error: None,
            last_notice_time: None,
        };
        (reader, StreamWriter { output, write_buffer: BytesMut::new() })
    }
}

pub struct StreamReader {
    input: ReadHalf<Box<dyn Socket>>,
    read_buffer: BytesMut,
    max_change_bytes: usize,
    long_change: Option<LongChange>,
    /// How many more bytes of a long logical message are discarded as they arrive.
    skip_len: usize,
    /// An error from reading ahead, which is returned after the frames that preceded it.
    pending_error: Option<SourceError>,
    last_notice_time: Option<Instant>,
}

impl StreamReader {
    /// Limits the values of one change to `max_bytes` in total, by discarding the longest.
    pub fn set_max_change_bytes(&mut self, max_bytes: usize) {
        self.max_change_bytes = max_bytes;
    }

    /// Waits for a frame, and returns it with all later frames that have arrived. Cancel-safe.
    pub async fn read_frames(&mut self) -> Result<FrameBatch, SourceError> {
        loop {
            if let Some(long_change) = &mut self.long_change {
                if let Some(frames) = long_change.consume_input(&mut self.read_buffer)? {
                    self.long_change = None;
                    return Ok(frames);
                }
                self.fill_buffer(0).await?;
                continue;
            }
            if self.skip_len > 0 {
                let skipped_len = self.skip_len.min(self.read_buffer.len());
                _ = self.read_buffer.split_to(skipped_len);
                self.skip_len -= skipped_len;
            }
            let complete_len = self.get_complete_frames_len();
            if complete_len > 0 {
                return Ok(FrameBatch(self.read_buffer.split_to(complete_len).freeze()));
            }
            let message_tag = match self.read_buffer.get(HEADER_BYTES..=MESSAGE_OFFSET) {
                Some(&[b'w', .., message_tag]) => Some(message_tag),
                _ => None,
            };
            match (parse_header(&self.read_buffer, MAX_FRAME_LEN)?, message_tag) {
                (Some((tag, length)), _) if length <= self.read_buffer.len() => {
                    self.handle_control_message(tag, length)?
                }
                (Some((b'd', length)), Some(b'M')) if length > MAX_LOGICAL_MESSAGE_LEN => {
                    self.skip_len = length;
                }
                (Some((b'd', length)), Some(b'I' | b'U' | b'D'))
                    if length > self.max_change_bytes =>
                {
                    self.long_change = Some(LongChange::new(length, self.max_change_bytes));
                }
                (header, _) => self.fill_buffer(header.map_or(0, |(_, length)| length)).await?,
            }
        }
    }

    fn get_complete_frames_len(&self) -> usize {
        let mut end = 0;
        while let Ok(Some((b'd', length))) = parse_header(&self.read_buffer[end..], MAX_FRAME_LEN)
            && end + length <= self.read_buffer.len()
        {
            end += length;
        }
        end
    }

    /// Handles a message that is not a frame. One that ends the stream stays in the buffer, so that
    /// no later frame is ever returned.
    fn handle_control_message(&mut self, tag: u8, length: usize) -> Result<(), SourceError> {
        let parse_error = || ServerError::parse(&self.read_buffer[HEADER_BYTES..length]);
        match tag {
            b'E' => return Err(parse_error().into()),
            b'c' | b'C' => return Err(SourceError::Closed),
            b'N' => self.handle_notice(parse_error())?,
            b'S' => {}
            _ => {
                return Err(SourceError::new_protocol_error("an unexpected message in the stream"));
            }
        }
        _ = self.read_buffer.split_to(length);
        Ok(())
    }

    fn handle_notice(&mut self, notice: ServerError) -> Result<(), SourceError> {
        // If the publication is missing, Postgres 18 warns and skips the change. Earlier versions
        // fail with this SQLSTATE.
        if notice.routine.as_deref() == Some("LoadPublications") {
            return Err(SourceError::Diagnosed {
                sqlstate: SqlState::UNDEFINED_OBJECT,
                diagnostic: Diagnostic::new(notice.to_string(), "do not drop the publication"),
            });
        }
        if self.last_notice_time.is_none_or(|last_time| last_time.elapsed() >= NOTICE_INTERVAL) {
            self.last_notice_time = Some(Instant::now());
            tracing::warn!("the source warns: {notice}");
        }
        Ok(())
    }

    /// Waits for at least one byte of a message of `length` bytes, then reads all available bytes.
    async fn fill_buffer(&mut self, length: usize) -> Result<(), SourceError> {
        if let Some(failure) = self.pending_error.take() {
            return Err(failure);
        }
        self.reserve_capacity(length);
        if self.input.read_buf(&mut self.read_buffer).await? == 0 {
            return Err(SourceError::Closed);
        }
        // A TLS read returns one record, and the server writes a record for each message.
        while self.read_buffer.len() < self.read_buffer.capacity() {
            match self.input.read_buf(&mut self.read_buffer).now_or_never() {
                Some(Ok(1..)) => continue,
                Some(Err(error)) => self.pending_error = Some(error.into()),
                _ => {}
            }
            break;
        }
        Ok(())
    }

    /// The buffer for a long message doubles as bytes arrive, so a false `length` allocates
    /// nothing.
    fn reserve_capacity(&mut self, length: usize) {
        let buffered_len = self.read_buffer.len();
        let missing_len = length.saturating_sub(buffered_len);
        let required_len =
            if length > BUFFER_LEN { missing_len.min(MIN_READ_LEN) } else { MIN_READ_LEN };
        if self.read_buffer.capacity() - buffered_len < required_len {
            let capacity = (length.min(2 * buffered_len) + MIN_READ_LEN).max(BUFFER_LEN);
            let mut new_buffer = BytesMut::with_capacity(capacity);
            new_buffer.extend_from_slice(&self.read_buffer);
            self.read_buffer = new_buffer;
        }
    }
}

pub struct StreamWriter {
    output: WriteHalf<Box<dyn Socket>>,
    write_buffer: BytesMut,
}

impl StreamWriter {
    /// Lets the server remove the WAL before `durable_lsn`. Cancel-safe.
    pub async fn send_status_update(
        &mut self,
        received_lsn: Lsn,
        durable_lsn: Lsn,
        is_reply_requested: bool,
    ) -> Result<(), SourceError> {
        let now = (SystemTime::UNIX_EPOCH + POSTGRES_EPOCH).elapsed().unwrap_or_default();
        let (write_lsn, flush_lsn, apply_lsn) = (received_lsn.0, durable_lsn.0, durable_lsn.0);
        self.write_buffer.put_slice(b"d\0\0\0\x26r");
        for number in [write_lsn, flush_lsn, apply_lsn, now.as_micros() as u64] {
            self.write_buffer.put_u64(number);
        }
        self.write_buffer.put_u8(is_reply_requested.into());
        self.output.write_all_buf(&mut self.write_buffer).await?;
        Ok(self.output.flush().await?)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::DuplexStream;

    use super::*;
    use crate::Frame;

    fn open_stream() -> (DuplexStream, StreamReader) {
        let (server, client) = tokio::io::duplex(4 * BUFFER_LEN);
        (server, ReplicationStream::new(WireConnection::new(Box::new(client))).split().0)
    }

    fn encode_message(tag: u8, body: &[u8]) -> Vec<u8> {
        [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
    }

    fn encode_data_frame(payload: &[u8]) -> Vec<u8> {
        encode_message(b'd', &[&b"w"[..], &[0; 24], payload].concat())
    }

    #[tokio::test]
    async fn frames_are_reassembled_across_splits_and_cancelled_reads() {
        let payloads = [vec![1], vec![2; 300], vec![3; 3 * BUFFER_LEN], vec![], vec![4; 9000]];
        let notice = encode_message(b'N', b"Mslow standby\0\0");
        let mut bytes: Vec<u8> =
            payloads.iter().flat_map(|p| [encode_data_frame(p), notice.clone()].concat()).collect();
        bytes.extend(
            encode_message(b'E', b"C57P01\0\0").into_iter().chain(encode_data_frame(b"too late")),
        );
        for chunk_len in [3, 4093, bytes.len()] {
            let (mut server, mut reader) = open_stream();
            let (mut received_payloads, mut failure) = (Vec::new(), None);
            let (start, rest) = bytes.split_at(400);
            for chunk in start.chunks(chunk_len).chain(rest.chunks(chunk_len.max(1000))) {
                server.write_all(chunk).await.unwrap();
                tokio::task::yield_now().await;
                while let Some(Ok(frames)) = reader
                    .read_frames()
                    .now_or_never()
                    .map(|read| read.map_err(|e| failure = Some(e)))
                {
                    received_payloads.extend(frames.iter().map(|frame| match frame {
                        Ok(Frame::Data { message, .. }) => message.to_vec(),
                        other => panic!("{other:?}"),
                    }));
                }
            }
            assert!(received_payloads == payloads, "in pieces of {chunk_len}");
            assert_eq!(failure.unwrap().get_sqlstate(), Some(SqlState::ADMIN_SHUTDOWN));
        }
    }

    #[tokio::test]
    async fn declared_length_allocates_nothing_until_bytes_arrive() {
        let (mut server, mut reader) = open_stream();
        server.write_all(b"d\x3f\xff\xff\xffw").await.unwrap();
        assert!(reader.read_frames().now_or_never().is_none());
        assert!(reader.read_buffer.capacity() <= BUFFER_LEN);

        for header in [b"d\x7f\0\0\0", b"d\0\0\0\x03"] {
            let (mut server, mut reader) = open_stream();
            server.write_all(header).await.unwrap();
            assert!(matches!(reader.read_frames().await, Err(SourceError::Protocol(_))));
        }
    }
}
