//! Receives a change that exceeds the size limit, without buffering all of it.
//!
//! The longest values are replaced by [`Field::Discarded`](crate::pgoutput::Field::Discarded) as
//! they arrive, until the others fit. The writer ignores those of columns that it does not store.

use bytes::{Buf, BytesMut};
use outrigger_pg::cursor::{Cursor, MalformedMessage};

use super::frames::{FrameBatch, MESSAGE_OFFSET};
use crate::pgoutput::DISCARDED_FIELD_MARKER;

/// The frame's header, the message's tag and the relation's oid.
const PREFIX_LEN: usize = MESSAGE_OFFSET + 5;

/// The frame of an Insert, Update or Delete that has been received in part.
pub(super) struct LongChange {
    max_value_bytes: usize,
    unread_frame_bytes: usize,
    /// The frame's prefix, and then each tuple header and each field.
    segments: Vec<Vec<u8>>,
    /// The length of the values in `segments`, and the index of each one's segment.
    retained_values: Vec<(usize, usize)>,
    /// The number of fields of the current tuple that remain to be read.
    unread_field_count: u16,
    /// The number of bytes of the last segment that remain to be read.
    unread_segment_bytes: usize,
    is_discarding: bool,
}

impl LongChange {
    pub fn new(frame_len: usize, max_value_bytes: usize) -> Self {
        LongChange {
            max_value_bytes,
            unread_frame_bytes: frame_len,
            segments: vec![Vec::new()],
            retained_values: Vec::new(),
            unread_field_count: 0,
            unread_segment_bytes: PREFIX_LEN,
            is_discarding: false,
        }
    }

    /// Consumes the frame's bytes from `input`. Returns the shortened frame once it is complete.
    pub fn consume_input(
        &mut self,
        input: &mut BytesMut,
    ) -> Result<Option<FrameBatch>, MalformedMessage> {
        while self.unread_frame_bytes > 0 {
            if self.unread_segment_bytes == 0 {
                match self.begin_segment(Cursor(input)) {
                    Err(MalformedMessage::Truncated) => return Ok(None),
                    result => result?,
                }
            }
            if self.unread_segment_bytes > self.unread_frame_bytes {
                return Err(MalformedMessage::Truncated);
            }
            let byte_count = self.unread_segment_bytes.min(input.len());
            if byte_count == 0 {
                return Ok(None);
            }
            if let Some(segment) = self.segments.last_mut().filter(|_| !self.is_discarding) {
                segment.extend_from_slice(&input[..byte_count]);
            }
            input.advance(byte_count);
            self.unread_segment_bytes -= byte_count;
            self.unread_frame_bytes -= byte_count;
        }
        let mut frame = std::mem::take(&mut self.segments).concat();
        let length = (frame.len() as u32 - 1).to_be_bytes();
        frame[1..][..length.len()].copy_from_slice(&length);
        Ok(Some(FrameBatch(frame.into())))
    }

    /// Reads the header of the next tuple or field. It changes nothing if `input` is too short.
    fn begin_segment(&mut self, mut input: Cursor<'_>) -> Result<(), MalformedMessage> {
        let (input_len, marker) = (input.0.len(), input.read_u8()?);
        let (value_len, unread_field_count) = match (self.unread_field_count, marker) {
            (0, _) => (0, input.read_u16()?),
            (field_count, b't' | b'b') => (input.read_u32()? as usize, field_count - 1),
            (field_count, _) => (0, field_count - 1),
        };
        self.unread_field_count = unread_field_count;
        self.unread_segment_bytes = input_len - input.0.len() + value_len;
        self.retained_values.push((value_len, self.segments.len()));
        self.segments.push(Vec::new());
        self.retained_values.sort_unstable();
        // One removal is enough, since the longest value is at least as long as the new one.
        let retained_bytes: usize = self.retained_values.iter().map(|(length, _)| length).sum();
        let discarded_value =
            self.retained_values.pop_if(|_| retained_bytes > self.max_value_bytes);
        if let Some((_, segment_index)) = discarded_value {
            self.segments[segment_index] = vec![DISCARDED_FIELD_MARKER];
        }
        let last_index = self.segments.len() - 1;
        self.is_discarding = discarded_value.is_some_and(|(_, index)| index == last_index);
        if !self.is_discarding {
            self.segments[last_index].reserve_exact(self.unread_segment_bytes);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Frame;
    use crate::pgoutput::{self, Field, Message};

    fn encode_tuple(marker: u8, value_lens: &[usize]) -> Vec<u8> {
        let mut tuple = vec![marker, 0, value_lens.len() as u8 + 1, b'u'];
        for &length in value_lens {
            tuple.extend([&b"b"[..], &(length as u32).to_be_bytes(), &vec![7; length]].concat());
        }
        tuple
    }

    #[test]
    fn longest_values_are_discarded_until_the_others_fit() {
        let tuples = [encode_tuple(b'O', &[4, 900]), encode_tuple(b'N', &[4, 5000, 300, 0, 600])];
        let body = [&b"w"[..], &[0; 24], b"U\0\0\0\x01", &tuples.concat()].concat();
        let frame = [&b"d"[..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat();
        for piece_len in [1, 7, frame.len() + 4] {
            let (mut change, mut input) = (LongChange::new(frame.len(), 1000), BytesMut::new());
            let stream = [&frame[..], b"next"].concat();
            let mut pieces = stream.chunks(piece_len);
            let frames = pieces.find_map(|piece| {
                input.extend_from_slice(piece);
                change.consume_input(&mut input).unwrap()
            });
            input.extend(pieces.flatten());
            assert_eq!(&input[..], b"next");
            let Some(Ok(Frame::Data { message, .. })) = frames.as_ref().unwrap().iter().next()
            else {
                panic!("expected a data frame");
            };
            let Ok(Message::Update { old: Some(old), new, .. }) = pgoutput::parse(message) else {
                panic!("expected an Update with an old tuple");
            };
            let (value, unchanged) =
                (|length| Field::Binary(&[7; 600][..length]), Field::Unchanged);
            assert!(old.iter().eq([unchanged, value(4), Field::Discarded]));
            let expected =
                [unchanged, value(4), Field::Discarded, value(300), value(0), value(600)];
            assert!(new.iter().eq(expected));
        }
    }
}
