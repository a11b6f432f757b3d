//! The framing of protocol messages after the startup packet, which is the same in both directions.
//!
//! ```text
//! message = tag (1 byte), length (4 bytes; counts itself and the body), body
//! ```

use crate::cursor::MalformedMessage;

pub const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, Debug)]
pub struct MessageHeader {
    pub tag: u8,
    length: i32,
}

impl MessageHeader {
    /// The header at the start of `buffer`, or `None` if it is incomplete.
    #[inline]
    pub fn parse(buffer: &[u8]) -> Option<MessageHeader> {
        let &[tag, length @ ..] = buffer.first_chunk::<HEADER_BYTES>()?;
        Some(MessageHeader { tag, length: i32::from_be_bytes(length) })
    }

    /// The size of the message with its header. Fails if that is above `max_bytes`.
    #[inline]
    pub fn get_message_bytes(self, max_bytes: usize) -> Result<usize, MalformedMessage> {
        (usize::try_from(self.length).ok().map(|length| length + 1))
            .filter(|message_bytes| (HEADER_BYTES..=max_bytes).contains(message_bytes))
            .ok_or(MalformedMessage::InvalidLength(self.length))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn length_must_cover_itself_and_respect_the_limit() {
        assert!(MessageHeader::parse(b"Q\0\0\0").is_none());
        for (length, expected) in [(-1, None), (3, None), (4, Some(5)), (9, Some(10)), (10, None)] {
            let header = MessageHeader::parse(&[&b"Q"[..], &i32::to_be_bytes(length)].concat());
            assert_eq!(header.unwrap().get_message_bytes(10).ok(), expected, "{length}");
        }
    }
}
