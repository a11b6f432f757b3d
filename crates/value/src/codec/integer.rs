//! Integers, oids and booleans: big-endian, in one to eight bytes.

use super::scan::consume_sign;
use super::{CodecError, CodecResult};
use crate::{Kind, Type};

/// Decodes a signed integer of two, four or eight bytes, or a boolean.
pub(crate) fn decode(value: &[u8]) -> i64 {
    match *value {
        [a, b, c, d, e, f, g, h] => i64::from_be_bytes([a, b, c, d, e, f, g, h]),
        [a, b, c, d] => i32::from_be_bytes([a, b, c, d]).into(),
        [a, b] => i16::from_be_bytes([a, b]).into(),
        [a] => a.into(),
        _ => 0,
    }
}

pub(crate) fn encode(number: i64, width: usize, out: &mut Vec<u8>) {
    // A copy of eight bytes is inlined, whereas one of variable length would call `memcpy`.
    let end = out.len() + width;
    out.extend_from_slice(&(number << (64 - 8 * width)).to_be_bytes());
    out.truncate(end);
}

pub(crate) fn encode_checked(number: i128, ty: &Type, out: &mut Vec<u8>) -> CodecResult {
    let (min_value, max_value) = get_range(ty.get_kind());
    if !(min_value.into()..=max_value.into()).contains(&number) {
        return Err(CodecError::OutOfRange);
    }
    encode(number as i64, ty.get_size() as usize, out);
    Ok(())
}

pub(crate) fn get_range(kind: Kind) -> (i64, i64) {
    match kind {
        Kind::Int2 => (i16::MIN.into(), i16::MAX.into()),
        Kind::Int4 => (i32::MIN.into(), i32::MAX.into()),
        Kind::Oid => (0, u32::MAX.into()),
        _ => (i64::MIN, i64::MAX),
    }
}

/// The value of the ASCII `digits`, saturated at `u64::MAX`.
pub(super) fn parse_digits(digits: &[u8]) -> u64 {
    digits.iter().fold(0, |sum, digit| sum.saturating_mul(10).saturating_add((digit - b'0').into()))
}

pub(super) fn parse(mut text: &[u8], ty: &Type, out: &mut Vec<u8>) -> CodecResult {
    let is_negative = consume_sign(&mut text);
    if text.is_empty() || !text.iter().all(u8::is_ascii_digit) {
        return Err(classify_number_error(text));
    }
    // An oid may be written negative, and from Postgres 16 a leading zero makes it octal.
    if ty.get_kind() == Kind::Oid && (is_negative || matches!(text, [b'0', _, ..])) {
        return Err(CodecError::UnsupportedFormat);
    }
    let magnitude = i128::from(parse_digits(text));
    encode_checked(if is_negative { -magnitude } else { magnitude }, ty, out)
}

/// Postgres 16 and later accept other bases and underscores between digits, so those are
/// unsupported and not invalid.
pub(super) fn classify_number_error(unsigned_text: &[u8]) -> CodecError {
    match unsigned_text {
        [b'0', b'x' | b'X' | b'o' | b'O' | b'b' | b'B', ..] => CodecError::UnsupportedFormat,
        _ if unsigned_text.contains(&b'_') => CodecError::UnsupportedFormat,
        _ => CodecError::InvalidSyntax,
    }
}

pub(crate) fn print(number: i64, out: &mut Vec<u8>) {
    out.extend_from_slice(number.format_into(&mut core::fmt::NumBuffer::new()).as_bytes());
}

/// Appends a non-negative `number`, padded with leading zeros to at least `WIDTH` digits.
#[inline]
pub(super) fn print_padded<const WIDTH: usize>(number: i64, out: &mut Vec<u8>) {
    if number >= 10_i64.pow(WIDTH as u32) {
        return print(number, out);
    }
    let (mut digits, mut rest) = ([0; WIDTH], number as u32);
    for digit in digits.iter_mut().rev() {
        (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
    }
    out.extend_from_slice(&digits);
}

pub(super) fn parse_bool(text: &[u8], out: &mut Vec<u8>) -> CodecResult {
    const BOOLEAN_LITERALS: [(&str, u8); 8] = [
        ("true", 1),
        ("false", 0),
        ("yes", 1),
        ("no", 0),
        ("on", 1),
        ("off", 0),
        ("1", 1),
        ("0", 0),
    ];
    let is_prefix_of = |word: &str| {
        word.as_bytes().get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text))
    };
    match BOOLEAN_LITERALS.iter().find(|(word, _)| is_prefix_of(word)) {
        Some(&(_, boolean)) if !matches!(text, b"" | b"o" | b"O") => out.push(boolean),
        _ => return Err(CodecError::InvalidSyntax),
    }
    Ok(())
}
