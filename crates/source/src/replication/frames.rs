//! A sequence of complete CopyData messages (*frames*) of the replication stream.
//!
//! ```text
//! d length w start(8) end(8) sent_at(8) pgoutput message
//! d length k wal_end(8) sent_at(8) reply_requested(1)
//! ```

use bytes::Bytes;
use outrigger_pg::cursor::{Cursor, MalformedMessage};
use outrigger_pg::framing::HEADER_BYTES;
use outrigger_pg::position::Lsn;

/// The offset of the pgoutput message in a data frame: after `w`, two LSNs and a timestamp.
pub(super) const MESSAGE_OFFSET: usize = HEADER_BYTES + 25;

#[derive(Clone, Debug)]
pub struct FrameBatch(pub(super) Bytes);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame<'a> {
    Data {
        /// For a change, the LSN at which its WAL record starts.
        start_lsn: Lsn,
        /// Microseconds from 2000-01-01 UTC, by the server's clock.
        send_time: i64,
        message: &'a [u8],
    },
    Keepalive {
        wal_end: Lsn,
        reply_requested: bool,
    },
}

impl FrameBatch {
    /// The total size of the frames, in bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Frame<'_>, MalformedMessage>> {
        let mut input = Cursor(&self.0);
        std::iter::from_fn(move || (!input.0.is_empty()).then(|| take_frame(&mut input)))
    }

    /// Copies the frames for which `predicate` returns true.
    pub fn filter_frames<E: From<MalformedMessage>>(
        &self,
        mut predicate: impl FnMut(Frame<'_>) -> Result<bool, E>,
    ) -> Result<FrameBatch, E> {
        let (mut input, mut retained_bytes) = (Cursor(&self.0), Vec::new());
        while let rest @ [_, ..] = input.0 {
            if predicate(take_frame(&mut input)?)? {
                retained_bytes.extend_from_slice(&rest[..rest.len() - input.0.len()]);
            }
        }
        Ok(FrameBatch(retained_bytes.into()))
    }
}

#[inline]
fn take_frame<'a>(input: &mut Cursor<'a>) -> Result<Frame<'a>, MalformedMessage> {
    let (_tag, length) = (input.read_u8()?, input.read_u32()? as usize);
    let mut body = Cursor(input.read_bytes(length - size_of::<u32>())?);
    match body.read_u8()? {
        b'w' => {
            let (start_lsn, _end) = (body.read_lsn()?, body.read_lsn()?);
            Ok(Frame::Data { start_lsn, send_time: body.read_i64()?, message: body.0 })
        }
        b'k' => {
            let (wal_end, _sent_at, reply) = (body.read_lsn()?, body.read_i64()?, body.read_u8()?);
            body.expect_end().map(|()| Frame::Keepalive { wal_end, reply_requested: reply != 0 })
        }
        other => Err(MalformedMessage::UnknownKind(other)),
    }
}
