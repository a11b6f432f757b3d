//! `numeric`.
//!
//! ```text
//! count, weight, sign, scale, digits…      each of two bytes
//! ```
//!
//! Digits are in base 10000, with no leading or trailing zero. The first is multiplied by
//! 10000^weight. `scale` is the number of decimal places in the output, and does not affect
//! comparison.

use std::cmp::Ordering;

use super::integer::{self, classify_number_error, parse_digits};
use super::scan::{consume_digits, consume_prefix, consume_sign};
use super::{CodecError, CodecResult};

const HEADER_BYTES: usize = 8;
const SIGN_POSITIVE: u16 = 0x0000;
const SIGN_NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xc000;
const INFINITY: u16 = 0xd000;
const MINUS_INFINITY: u16 = 0xf000;
const MAX_SCALE: i64 = 0x3fff;
const POWERS_OF_TEN: [u16; 4] = [1, 10, 100, 1000];

/// The classes of numeric values, in ascending order. The discriminants are stored in keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum NumericClass {
    MinusInfinity = 1,
    Negative = 2,
    Zero = 3,
    Positive = 4,
    Infinity = 5,
    NaN = 6,
}

pub(crate) struct Numeric<'a> {
    pub class: NumericClass,
    pub weight: i16,
    scale: u16,
    digits: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    pub fn decode(value: &'a [u8]) -> Self {
        let (header, digits) =
            value.as_chunks().0.split_first_chunk().unwrap_or((&[[0; 2]; 4], &[]));
        let [_, weight, sign, scale] = header.map(u16::from_be_bytes);
        let class = match sign {
            NAN => NumericClass::NaN,
            INFINITY => NumericClass::Infinity,
            MINUS_INFINITY => NumericClass::MinusInfinity,
            _ if digits.is_empty() => NumericClass::Zero,
            SIGN_NEGATIVE => NumericClass::Negative,
            _ => NumericClass::Positive,
        };
        Numeric { class, weight: weight as i16, scale, digits }
    }

    pub fn is_finite(&self) -> bool {
        (NumericClass::Negative..=NumericClass::Positive).contains(&self.class)
    }

    pub fn iter_digits(&self) -> impl Iterator<Item = u16> {
        self.digits.iter().map(|&digit| u16::from_be_bytes(digit))
    }

    /// The digit that is multiplied by 10000^`weight`.
    fn get_digit(&self, weight: i64) -> u16 {
        let index = usize::try_from(i64::from(self.weight) - weight).ok();
        index.and_then(|index| self.digits.get(index)).map_or(0, |&digit| u16::from_be_bytes(digit))
    }

    /// The decimal digit that is multiplied by 10^`position`.
    fn get_decimal_digit(&self, position: i64) -> u8 {
        (self.get_digit(position.div_euclid(4)) / POWERS_OF_TEN[position.rem_euclid(4) as usize]
            % 10) as u8
    }

    /// The number of decimal digits before the point. Below 1, it is minus the number of zeros that
    /// follow the point. `None` for zero.
    pub fn get_magnitude(&self) -> Option<i64> {
        let first = self.iter_digits().next()?.checked_ilog10()?;
        Some(i64::from(self.weight) * 4 + i64::from(first) + 1)
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        let compare_magnitudes = || (self.weight, self.digits).cmp(&(other.weight, other.digits));
        self.class.cmp(&other.class).then_with(|| match self.class {
            NumericClass::Positive => compare_magnitudes(),
            NumericClass::Negative => compare_magnitudes().reverse(),
            _ => Ordering::Equal,
        })
    }

    /// The floor, saturated to `i128`, and whether it equals the number.
    pub fn floor(&self) -> (i128, bool) {
        if !self.is_finite() || self.weight > 8 {
            return (if self.class < NumericClass::Zero { i128::MIN } else { i128::MAX }, false);
        }
        let weights = (0..=self.weight.into()).rev();
        let integer_part =
            weights.fold(0, |sum, weight| sum * 10_000 + i128::from(self.get_digit(weight)));
        let is_exact = self.digits.len() as i64 <= i64::from(self.weight) + 1;
        (
            if self.class == NumericClass::Negative {
                -integer_part - i128::from(!is_exact)
            } else {
                integer_part
            },
            is_exact,
        )
    }

    /// Appends a finite number rounded to `scale` places, halves away from zero.
    pub fn round(&self, scale: i64, out: &mut Vec<u8>) -> CodecResult {
        let positions = (-scale..=self.get_magnitude().unwrap_or(0).max(0)).rev();
        let mut digits: Vec<u8> =
            positions.map(|position| b'0' + self.get_decimal_digit(position)).collect();
        if self.get_decimal_digit(-scale - 1) >= 5 {
            for digit in digits.iter_mut().rev() {
                *digit = if *digit == b'9' { b'0' } else { *digit + 1 };
                if *digit != b'0' {
                    break;
                }
            }
        }
        encode_decimal(self.class == NumericClass::Negative, &digits, &[], -scale, out)
    }
}

pub(super) fn parse(mut text: &[u8], out: &mut Vec<u8>) -> CodecResult {
    if text.eq_ignore_ascii_case(b"nan") {
        return encode_special_value(NAN, out);
    }
    let is_negative = consume_sign(&mut text);
    if text.eq_ignore_ascii_case(b"infinity") || text.eq_ignore_ascii_case(b"inf") {
        return encode_special_value(if is_negative { MINUS_INFINITY } else { INFINITY }, out);
    }
    let mut rest = text;
    let integer_part = consume_digits(&mut rest);
    let fraction = if consume_prefix(&mut rest, ".") { consume_digits(&mut rest) } else { &[] };
    let mut exponent = 0;
    if consume_prefix(&mut rest, "e") {
        let sign = if consume_sign(&mut rest) { -1 } else { 1 };
        exponent = match consume_digits(&mut rest) {
            [] => {
                return Err(if rest.is_empty() {
                    CodecError::InvalidSyntax
                } else {
                    CodecError::UnsupportedFormat
                });
            }
            digits if parse_digits(digits) >= (1 << 30) - 1 => return Err(CodecError::OutOfRange),
            digits => sign * parse_digits(digits) as i64,
        };
    }
    if !rest.is_empty() || integer_part.len() + fraction.len() == 0 {
        return Err(classify_number_error(text));
    }
    encode_decimal(is_negative, integer_part, fraction, exponent, out)
}

/// Appends `integer_part.fraction × 10^exponent`.
fn encode_decimal(
    is_negative: bool,
    integer_part: &[u8],
    fraction: &[u8],
    exponent: i64,
    out: &mut Vec<u8>,
) -> CodecResult {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    let first_position = integer_part.len() as i64 + exponent - 1;
    let (mut position, mut group) = (first_position.rem_euclid(4) as usize, 0);
    for digit in integer_part.iter().chain(fraction) {
        group += u16::from(digit - b'0') * POWERS_OF_TEN[position];
        if position == 0 {
            out.extend_from_slice(&std::mem::take(&mut group).to_be_bytes());
        }
        position = (position + 3) % 4;
    }
    out.extend_from_slice(&group.to_be_bytes());
    let scale = (fraction.len() as i64 - exponent).max(0);
    write_header(start, is_negative, first_position.div_euclid(4), scale, out)
}

/// Removes leading and trailing zero digits after the placeholder header at `start`, and writes the
/// header.
fn write_header(
    start: usize,
    is_negative: bool,
    weight: i64,
    scale: i64,
    out: &mut Vec<u8>,
) -> CodecResult {
    let digits_start = start + HEADER_BYTES;
    while out.len() > digits_start && out.ends_with(&[0, 0]) {
        out.truncate(out.len() - 2);
    }
    let zero_count = out[digits_start..].chunks(2).take_while(|digit| *digit == [0, 0]).count();
    out.drain(digits_start..digits_start + 2 * zero_count);
    let digit_count = (out.len() - digits_start) / 2;
    let weight = if digit_count == 0 { Ok(0) } else { i16::try_from(weight - zero_count as i64) };
    let weight = weight.ok().filter(|_| scale <= MAX_SCALE).ok_or(CodecError::OutOfRange)?;
    let sign = if is_negative && digit_count > 0 { SIGN_NEGATIVE } else { SIGN_POSITIVE };
    let header = [digit_count as u16, weight as u16, sign, scale as u16].map(u16::to_be_bytes);
    out[start..digits_start].copy_from_slice(header.as_flattened());
    Ok(())
}

fn encode_special_value(sign: u16, out: &mut Vec<u8>) -> CodecResult {
    // Postgres sends the scale 32 for an infinity, as a side effect of its packed header.
    let scale = if sign == NAN { 0 } else { 32 };
    out.extend_from_slice([0, 0, sign, scale].map(u16::to_be_bytes).as_flattened());
    Ok(())
}

/// Clients may send leading and trailing zeros, and digits beyond the scale, which Postgres
/// truncates.
pub(super) fn read_binary(bytes: &[u8], out: &mut Vec<u8>) -> CodecResult {
    let (header, _) =
        bytes.as_chunks().0.split_first_chunk::<4>().ok_or(CodecError::InvalidBinary)?;
    let [digit_count, weight, sign, scale] = header.map(u16::from_be_bytes);
    let (number, weight, scale) =
        (Numeric::decode(bytes), i64::from(weight as i16), i64::from(scale));
    let has_expected_length = bytes.len() == HEADER_BYTES + 2 * usize::from(digit_count);
    if !has_expected_length || scale > MAX_SCALE || number.iter_digits().any(|digit| digit > 9999) {
        return Err(CodecError::InvalidBinary);
    }
    match sign {
        NAN | INFINITY | MINUS_INFINITY => return encode_special_value(sign, out),
        SIGN_POSITIVE | SIGN_NEGATIVE => {}
        _ => return Err(CodecError::InvalidBinary),
    }
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    for (digit, index) in number.iter_digits().zip(0..) {
        let truncated_digit_count = ((index - weight) * 4 - scale).max(0) as usize;
        let truncated_digit =
            POWERS_OF_TEN.get(truncated_digit_count).map_or(0, |unit| digit - digit % unit);
        out.extend_from_slice(&truncated_digit.to_be_bytes());
    }
    write_header(start, sign == SIGN_NEGATIVE, weight, scale, out)
}

pub(super) fn print(value: &[u8], out: &mut Vec<u8>) {
    let number = Numeric::decode(value);
    match number.class {
        NumericClass::NaN => return out.extend_from_slice(b"NaN"),
        NumericClass::Infinity => return out.extend_from_slice(b"Infinity"),
        NumericClass::MinusInfinity => return out.extend_from_slice(b"-Infinity"),
        NumericClass::Negative => out.push(b'-'),
        NumericClass::Zero | NumericClass::Positive => {}
    }
    let max_weight = i64::from(number.weight.max(0));
    integer::print(number.get_digit(max_weight).into(), out);
    for weight in (0..max_weight).rev() {
        integer::print_padded::<4>(number.get_digit(weight).into(), out);
    }
    if number.scale > 0 {
        out.push(b'.');
        out.extend(
            (1..=i64::from(number.scale))
                .map(|position| b'0' + number.get_decimal_digit(-position)),
        );
    }
}
