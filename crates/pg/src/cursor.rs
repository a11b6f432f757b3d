//! Reads the Postgres protocol's big-endian numbers and strings from the front of a slice.

use crate::position::Lsn;
use crate::{ClientError, Oid, SqlState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MalformedMessage {
    #[error("a message is truncated")]
    Truncated,
    #[error("a message has the invalid length {0}")]
    InvalidLength(i32),
    #[error("a message has {0} trailing bytes")]
    TrailingBytes(usize),
    #[error("a message has the unknown tag {:?}", char::from(*.0))]
    UnknownKind(u8),
    #[error("a row has the unknown marker {:?}", char::from(*.0))]
    UnknownMarker(u8),
    #[error("a string is not valid UTF-8")]
    NotUtf8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn read_bytes(&mut self, count: usize) -> Result<&'a [u8], MalformedMessage> {
        self.0.split_off(..count).ok_or(MalformedMessage::Truncated)
    }

    #[inline]
    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], MalformedMessage> {
        let (first, rest) = self.0.split_first_chunk().ok_or(MalformedMessage::Truncated)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    pub fn read_u8(&mut self) -> Result<u8, MalformedMessage> {
        self.read_array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn read_u16(&mut self) -> Result<u16, MalformedMessage> {
        self.read_array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn read_u32(&mut self) -> Result<u32, MalformedMessage> {
        self.read_array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn read_i32(&mut self) -> Result<i32, MalformedMessage> {
        self.read_array().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn read_oid(&mut self) -> Result<Oid, MalformedMessage> {
        self.read_u32().map(Oid)
    }

    #[inline]
    pub fn read_i64(&mut self) -> Result<i64, MalformedMessage> {
        self.read_array().map(i64::from_be_bytes)
    }

    #[inline]
    pub fn read_lsn(&mut self) -> Result<Lsn, MalformedMessage> {
        self.read_array().map(u64::from_be_bytes).map(Lsn)
    }

    /// Reads a four-byte length and that many bytes. The length -1 means NULL.
    #[inline]
    pub fn read_nullable_bytes(&mut self) -> Result<Option<&'a [u8]>, MalformedMessage> {
        match self.read_u32()? {
            u32::MAX => Ok(None),
            length => self.read_bytes(length as usize).map(Some),
        }
    }

    pub fn read_string(&mut self) -> Result<&'a str, MalformedMessage> {
        str::from_utf8(self.read_string_bytes()?).map_err(|_| MalformedMessage::NotUtf8)
    }

    /// Reads a NUL-terminated string in any encoding, and returns it without the terminator.
    pub fn read_string_bytes(&mut self) -> Result<&'a [u8], MalformedMessage> {
        let end = memchr::memchr(0, self.0).ok_or(MalformedMessage::Truncated)?;
        Ok(&self.read_bytes(end + 1)?[..end])
    }

    /// Reads a two-byte count, and then calls `read_item` that many times.
    pub fn read_list<T, E: From<MalformedMessage>, L: FromIterator<T>>(
        &mut self,
        read_item: impl Fn(&mut Self) -> Result<T, E>,
    ) -> Result<L, E> {
        (0..self.read_u16()?).map(|_| read_item(self)).collect()
    }

    #[inline]
    pub fn expect_end(self) -> Result<(), MalformedMessage> {
        match self.0.len() {
            0 => Ok(()),
            count => Err(MalformedMessage::TrailingBytes(count)),
        }
    }
}

impl From<MalformedMessage> for ClientError {
    fn from(error: MalformedMessage) -> ClientError {
        match error {
            MalformedMessage::NotUtf8 => ClientError::new(
                SqlState::CHARACTER_NOT_IN_REPERTOIRE,
                "invalid byte sequence for encoding \"UTF8\"",
            ),
            _ => ClientError::new(SqlState::PROTOCOL_VIOLATION, "invalid message format"),
        }
    }
}
