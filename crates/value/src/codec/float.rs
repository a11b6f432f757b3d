//! `real` and `double precision`: IEEE 754, big-endian.

use smallvec::SmallVec;

use super::integer::{self, parse_digits};
use super::scan::{consume_digits, consume_prefix};
use super::{CodecError, CodecResult};
use crate::Kind;

/// Decodes a float of four or eight bytes.
pub(crate) fn decode(value: &[u8]) -> f64 {
    let bits = integer::decode(value);
    if value.len() == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits as u64) }
}

pub(crate) fn encode(number: f64, kind: Kind, out: &mut Vec<u8>) {
    match kind {
        Kind::Float4 => out.extend_from_slice(&(number as f32).to_be_bytes()),
        _ => out.extend_from_slice(&number.to_be_bytes()),
    }
}

fn from_text(text: &str, is_single_precision: bool) -> Option<f64> {
    if is_single_precision { text.parse::<f32>().ok().map(f64::from) } else { text.parse().ok() }
}

pub(super) fn parse(text: &[u8], kind: Kind, out: &mut Vec<u8>) -> CodecResult {
    let number = str::from_utf8(text).ok().and_then(|text| from_text(text, kind == Kind::Float4));
    let Some(number) = number else {
        // The C library also reads hexadecimal, and a payload after NaN.
        let is_unsupported_format = text.iter().any(|byte| b"xX(".contains(byte));
        return Err(if is_unsupported_format {
            CodecError::UnsupportedFormat
        } else {
            CodecError::InvalidSyntax
        });
    };
    let mut mantissa = text.iter().take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
    if (number.is_infinite() || number == 0.0) && mantissa.any(|byte| matches!(byte, b'1'..=b'9')) {
        return Err(CodecError::OutOfRange);
    }
    encode(number, kind, out);
    Ok(())
}

pub(crate) fn print(value: &[u8], extra_digits: i8, out: &mut Vec<u8>) {
    let (number, is_single_precision) = (decode(value), value.len() == 4);
    if number.is_nan() {
        return out.extend_from_slice(b"NaN");
    }
    if number.is_sign_negative() {
        out.push(b'-');
    }
    let exact_digit_count = if is_single_precision { f32::DIGITS } else { f64::DIGITS } as i32;
    match number.abs() {
        f64::INFINITY => out.extend_from_slice(b"Infinity"),
        0.0 => out.push(b'0'),
        magnitude if extra_digits > 0 => {
            find_shortest_decimal(magnitude, is_single_precision).print(exact_digit_count, out)
        }
        magnitude => {
            let precision = (exact_digit_count + i32::from(extra_digits)).max(1);
            Decimal::parse(&format!("{magnitude:.*e}", precision as usize - 1))
                .print(precision, out);
        }
    }
}

/// The shortest decimal that parses back to `number`. Unlike Ryū, Postgres rejects a decimal that
/// is exactly halfway to the adjacent float, so it prints 1e23 as 9.999999999999999e+22.
fn find_shortest_decimal(number: f64, is_single_precision: bool) -> Decimal {
    let mut buffer = ryu::Buffer::new();
    let text = if is_single_precision {
        buffer.format_finite(number as f32)
    } else {
        buffer.format_finite(number)
    };
    let mut decimal = Decimal::parse(text);
    let mut precision = decimal.digits.len();
    while decimal.is_halfway(is_single_precision) {
        let longer_text = format!("{number:.*e}", precision - 1);
        if from_text(&longer_text, is_single_precision) == Some(number) {
            decimal = Decimal::parse(&longer_text);
        }
        precision += 1;
    }
    decimal
}

/// A positive number: `d.ddd × 10^exponent`, with no zero at either end of its digits.
struct Decimal {
    digits: SmallVec<u8, 24>,
    exponent: i32,
}

impl Decimal {
    fn parse(text: &str) -> Decimal {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let mut rest = mantissa.as_bytes();

        let integer_part = consume_digits(&mut rest);
        consume_prefix(&mut rest, ".");
        let mut digits: SmallVec<_, _> =
            integer_part.iter().chain(rest).copied().skip_while(|&digit| digit == b'0').collect();
        let exponent = exponent.parse().unwrap_or(0) + digits.len() as i32 - rest.len() as i32 - 1;
        while digits.last() == Some(&b'0') {
            digits.pop();
        }
        Decimal { digits, exponent }
    }

    /// Whether it is exactly halfway between two floats. Such a number has exactly one more
    /// significant bit than a float.
    fn is_halfway(&self, is_single_precision: bool) -> bool {
        let float_bits =
            if is_single_precision { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
        let zero_count = u32::try_from(self.exponent + 1 - self.digits.len() as i32).ok();
        let scaled = zero_count.and_then(|zero_count| {
            5_u128.checked_pow(zero_count)?.checked_mul(parse_digits(&self.digits).into())
        });
        scaled.is_some_and(|scaled| scaled.ilog2() - scaled.trailing_zeros() == float_bits)
    }

    /// Appends the number as C's `%g` does with `precision`.
    fn print(&self, precision: i32, out: &mut Vec<u8>) {
        let is_scientific = !(-4..precision).contains(&self.exponent);
        let integer_digit_count = if is_scientific { 1 } else { self.exponent + 1 };
        let (integer_part, fraction) =
            self.digits.split_at(self.digits.len().min(integer_digit_count.max(0) as usize));
        out.extend_from_slice(integer_part);
        out.resize(out.len() + integer_digit_count.max(1) as usize - integer_part.len(), b'0');
        if !fraction.is_empty() {
            out.push(b'.');
            out.resize(out.len() + (-integer_digit_count).max(0) as usize, b'0');
            out.extend_from_slice(fraction);
        }
        if is_scientific {
            out.extend_from_slice(if self.exponent < 0 { b"e-" } else { b"e+" });
            integer::print_padded::<2>(self.exponent.abs().into(), out);
        }
    }
}
