//! Parses the fields of a date or time.
//!
//! Only ISO 8601 is supported, because no other format has the same meaning under every DateStyle:
//!
//! ```text
//! YYYY-MM-DD [T] HH:MM[:SS[.f]] [Z | UTC | GMT | ±HH[[:]MM[:SS]] | Area/City] [BC]
//! ```

use std::ops::Range;

use super::calendar::{CivilDate, MICROS_PER_DAY, MICROS_PER_SECOND};
use super::integer::parse_digits;
use super::scan::{
    consume_digits, consume_prefix, consume_sign, consume_while, is_space, validate_utf8,
};
use super::{CodecError, CodecResult};
use crate::Zone;

pub(super) enum Offset {
    Fixed(i64),
    Named(Zone),
}

/// Returns the day, the time of day in microseconds, and the offset.
pub(super) fn parse_fields(mut text: &[u8]) -> CodecResult<(i64, i64, Option<Offset>)> {
    let text = &mut text;
    let year = take_field(text, "", 4..8)?;
    let (month, day) = (take_field(text, "-", 1..3)?, take_field(text, "-", 1..3)?);
    let has_time = consume_prefix(text, "T") || {
        if consume_while(text, is_space).is_empty() && !text.is_empty() {
            return Err(CodecError::UnsupportedFormat);
        }
        text.first().is_some_and(u8::is_ascii_digit)
    };
    let time = if has_time { take_time_of_day(text)? } else { 0 };
    let has_leading_era = take_era(text);
    let offset = take_offset(text)?;
    let is_bc = has_leading_era || take_era(text);
    if !text.is_empty() {
        return Err(CodecError::UnsupportedFormat);
    }
    let civil_date = CivilDate { year: if is_bc { 1 - year } else { year }, month, day };
    Ok((civil_date.to_days().filter(|_| year > 0).ok_or(CodecError::OutOfRange)?, time, offset))
}

/// Consumes `separator` and then a number whose digit count is in `digits`.
pub(super) fn take_field(
    text: &mut &[u8],
    separator: &str,
    digits: Range<usize>,
) -> CodecResult<i64> {
    let number = consume_prefix(text, separator).then(|| consume_digits(text));
    let number = number
        .filter(|number| digits.contains(&number.len()))
        .ok_or(CodecError::UnsupportedFormat)?;
    Ok(parse_digits(number) as i64)
}

fn take_era(text: &mut &[u8]) -> bool {
    consume_while(text, is_space);
    let is_bc = text.get(2).is_none_or(|&next| is_space(next)) && consume_prefix(text, "BC");
    consume_while(text, is_space);
    is_bc
}

pub(super) fn take_time_of_day(text: &mut &[u8]) -> CodecResult<i64> {
    match take_time(text, 1..3)? {
        time if time <= MICROS_PER_DAY.into() => Ok(time as i64),
        _ => Err(CodecError::OutOfRange),
    }
}

/// Consumes `H:MM[:SS[.f]]`, and returns it in microseconds.
pub(super) fn take_time(text: &mut &[u8], hour_digits: Range<usize>) -> CodecResult<i128> {
    let (hours, minutes) = (take_field(text, "", hour_digits)?, take_field(text, ":", 1..3)?);
    let (mut seconds, mut fraction) = (0, 0);
    if text.starts_with(b":") {
        seconds = take_field(text, ":", 1..3)?;
        if consume_prefix(text, ".") {
            fraction = match consume_digits(text) {
                digits @ [_, ..] if digits.len() <= 6 => {
                    parse_digits(digits) * 10_u64.pow(6 - digits.len() as u32)
                }
                // Postgres rounds through a double.
                digits @ [_, ..] if digits.len() <= 15 => {
                    let exact_fraction =
                        parse_digits(digits) as f64 / 10_u64.pow(digits.len() as u32) as f64;
                    (exact_fraction * 1e6).round_ties_even() as u64
                }
                _ => return Err(CodecError::UnsupportedFormat),
            };
        }
    }
    if minutes > 59 || seconds > 60 {
        return Err(CodecError::OutOfRange);
    }
    Ok(i128::from(hours * 3600 + minutes * 60 + seconds) * i128::from(MICROS_PER_SECOND)
        + i128::from(fraction))
}

pub(super) fn take_offset(text: &mut &[u8]) -> CodecResult<Option<Offset>> {
    if matches!(text.first(), Some(b'+' | b'-')) {
        return take_numeric_offset(text).map(|offset_seconds| Some(Offset::Fixed(offset_seconds)));
    }
    let name = validate_utf8(consume_while(text, |byte| !is_space(byte)))?;
    match name {
        "" => Ok(None),
        _ if ["Z", "UTC", "GMT"].iter().any(|utc| name.eq_ignore_ascii_case(utc)) => {
            Ok(Some(Offset::Fixed(0)))
        }
        // Any other name without a slash may be an abbreviation, whose meaning is a setting.
        _ if name.contains('/') => {
            Ok(Some(Offset::Named(Zone::from_name(name).ok_or(CodecError::UnsupportedFormat)?)))
        }
        _ => Err(CodecError::UnsupportedFormat),
    }
}

fn take_numeric_offset(text: &mut &[u8]) -> CodecResult<i64> {
    let sign = if consume_sign(text) { -1 } else { 1 };
    let mut parts = [0; 3];
    match consume_digits(text) {
        digits @ [_, _, _, _] => {
            parts = [parse_digits(&digits[..2]) as i64, parse_digits(&digits[2..]) as i64, 0]
        }
        digits @ ([_] | [_, _]) => {
            parts[0] = parse_digits(digits) as i64;
            for part in &mut parts[1..] {
                if text.starts_with(b":") {
                    *part = take_field(text, ":", 2..3)?;
                }
            }
        }
        _ => return Err(CodecError::UnsupportedFormat),
    }
    match parts {
        [hours @ ..16, minutes @ ..60, seconds @ ..60] => {
            Ok(sign * (hours * 3600 + minutes * 60 + seconds))
        }
        _ => Err(CodecError::OutOfRange),
    }
}
