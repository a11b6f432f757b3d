//! `interval`: microseconds in eight bytes, then days and months in four each.
//!
//! Its text is that of IntervalStyle postgres: `-1 years -2 mons +3 days -04:05:06`.

use super::calendar::print_time;
use super::datetime_fields::take_time;
use super::integer::{self, parse_digits};
use super::scan::{consume_digits, consume_prefix, consume_sign};
use super::{CodecError, CodecResult, ValueOrigin};

/// Microseconds, days and months.
type IntervalFields = (i64, i64, i64);

const INFINITIES: [(&[u8], IntervalFields); 2] = [
    (b"infinity", (i64::MAX, i32::MAX as i64, i32::MAX as i64)),
    (b"-infinity", (i64::MIN, i32::MIN as i64, i32::MIN as i64)),
];

pub(super) fn parse(text: &[u8], origin: ValueOrigin<'_>, out: &mut Vec<u8>) -> CodecResult {
    let (time, days, months) = match INFINITIES.iter().find(|(word, _)| *word == text) {
        Some(&(_, fields)) => fields,
        None => parse_finite(text)?,
    };
    let start = out.len();
    for (field, width) in [(time, 8), (days, 4), (months, 4)] {
        integer::encode(field, width, out);
    }
    if let ValueOrigin::Client(_) = origin {
        // Accept only Postgres's output format. Other input may have a different meaning there.
        let mut canonical_text = Vec::new();
        print(&out[start..], &mut canonical_text)?;
        if canonical_text != text {
            return Err(CodecError::UnsupportedFormat);
        }
    }
    Ok(())
}

fn parse_finite(mut text: &[u8]) -> CodecResult<IntervalFields> {
    let mut counts = [0; 3];
    for (count, unit) in counts.iter_mut().zip([" year", " mon", " day"]) {
        let mut rest = text;
        let sign = if consume_sign(&mut rest) { -1 } else { 1 };
        let digits = consume_digits(&mut rest);
        if digits.len() <= 10 && consume_prefix(&mut rest, unit) {
            *count = sign * parse_digits(digits) as i64;
            consume_prefix(&mut rest, "s");
            consume_prefix(&mut rest, " ");
            text = rest;
        }
    }
    let sign = if consume_sign(&mut text) { -1 } else { 1 };
    let time = if text.is_empty() { 0 } else { sign * take_time(&mut text, 2..11)? };
    if !text.is_empty() {
        return Err(CodecError::UnsupportedFormat);
    }
    let [years, months, days] = counts;
    Ok((time.try_into().map_err(|_| CodecError::OutOfRange)?, days, years * 12 + months))
}

pub(super) fn print(value: &[u8], out: &mut Vec<u8>) -> CodecResult {
    let decode_field =
        |range| value.get(range).map(integer::decode).ok_or(CodecError::InvalidBinary);
    let fields @ (time, days, months) =
        (decode_field(0..8)?, decode_field(8..12)?, decode_field(12..16)?);
    if let Some((word, _)) =
        INFINITIES.iter().find(|(_, infinity_fields)| *infinity_fields == fields)
    {
        out.extend_from_slice(word);
        return Ok(());
    }
    // A positive field that follows a negative one has an explicit plus sign.
    let mut previous = 0;
    let mut print_separator = |part: i64, out: &mut Vec<u8>| {
        out.extend_from_slice(match std::mem::replace(&mut previous, part) {
            0 => b"",
            ..0 if part > 0 => b" +",
            _ => b" ",
        });
    };
    for (count, unit) in [(months / 12, " year"), (months % 12, " mon"), (days, " day")] {
        if count != 0 {
            print_separator(count, out);
            integer::print(count, out);
            out.extend_from_slice(unit.as_bytes());
            out.extend((count != 1).then_some(b's'));
        }
    }
    if time != 0 || (days, months) == (0, 0) {
        print_separator(time, out);
        out.extend((time < 0).then_some(b'-'));
        print_time(time.unsigned_abs(), out);
    }
    Ok(())
}
