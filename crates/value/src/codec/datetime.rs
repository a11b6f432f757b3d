//! `date`, `time`, `timetz`, `timestamp` and `timestamptz`.
//!
//! A date counts days from 2000-01-01 in four bytes, and a timestamp microseconds in eight. The
//! least and greatest integers are the infinities. A time counts microseconds from midnight, and a
//! timetz adds its offset, in seconds *west*.

use std::ops::Range;

use super::calendar::{
    CivilDate, DatetimeFormat, MICROS_PER_DAY, MICROS_PER_SECOND, print_offset, print_time,
};
use super::datetime_fields::{
    Offset, parse_fields, take_field, take_offset, take_time, take_time_of_day,
};
use super::scan::{consume_sign, consume_while, is_space};
use super::{CodecError, CodecResult, ValueOrigin, integer};
use crate::{Kind, Type, ValueError, Zone};

pub(crate) const DATE_RANGE: Range<i64> = -2_451_545..2_145_031_949;
pub(crate) const TIMESTAMP_RANGE: Range<i64> =
    DATE_RANGE.start * MICROS_PER_DAY..106_751_983 * MICROS_PER_DAY;
const MAX_OFFSET_SECONDS: i64 = 16 * 3600;

/// 1 or -1 for an infinite date or timestamp.
pub(crate) fn get_infinity_sign(value: &[u8]) -> Option<i64> {
    let (min_value, max_value) =
        integer::get_range(if value.len() == 4 { Kind::Int4 } else { Kind::Int8 });
    let number = integer::decode(value);
    (number == min_value || number == max_value).then_some(number.signum())
}

pub(crate) fn encode_infinity(sign: i64, kind: Kind, out: &mut Vec<u8>) {
    let (width, integer) = if kind == Kind::Date { (4, Kind::Int4) } else { (8, Kind::Int8) };
    let (min_value, max_value) = integer::get_range(integer);
    integer::encode(if sign < 0 { min_value } else { max_value }, width, out);
}

/// Appends a finite date or timestamp.
pub(crate) fn encode(number: i64, kind: Kind, out: &mut Vec<u8>) -> CodecResult {
    let (width, range) = if kind == Kind::Date { (4, DATE_RANGE) } else { (8, TIMESTAMP_RANGE) };
    range
        .contains(&number)
        .then(|| integer::encode(number, width, out))
        .ok_or(CodecError::OutOfRange)
}

fn split_time(value: &[u8]) -> (i64, i64) {
    let (time, west_offset_bytes) = value.split_at(value.len().min(8));
    (integer::decode(time), -integer::decode(west_offset_bytes))
}

/// The source can store values that it rejects as input: a timestamp that was rounded up past the
/// maximum, a leap second after 24:00 from Postgres 12 or earlier, and an offset of any size.
pub(super) fn check_range(value: &[u8], kind: Kind, origin: ValueOrigin<'_>) -> CodecResult {
    let is_source = matches!(origin, ValueOrigin::Source);
    let is_valid = match kind {
        Kind::Time | Kind::TimeTz => {
            let (time, offset_seconds) = split_time(value);
            let (max_time, offset_limit) = if is_source {
                (MICROS_PER_DAY + MICROS_PER_SECOND, 1 << 31)
            } else {
                (MICROS_PER_DAY, MAX_OFFSET_SECONDS)
            };
            (0..=max_time).contains(&time) && offset_seconds.unsigned_abs() < offset_limit as u64
        }
        _ if get_infinity_sign(value).is_some() => true,
        Kind::Date => DATE_RANGE.contains(&integer::decode(value)),
        _ => {
            let number = integer::decode(value);
            TIMESTAMP_RANGE.contains(&number) || (is_source && number == TIMESTAMP_RANGE.end)
        }
    };
    if is_valid { Ok(()) } else { Err(CodecError::OutOfRange) }
}

pub(super) fn parse(
    mut text: &[u8],
    kind: Kind,
    origin: ValueOrigin<'_>,
    out: &mut Vec<u8>,
) -> CodecResult {
    if matches!(kind, Kind::Time | Kind::TimeTz) {
        return parse_time(text, kind, origin, out);
    }
    for (word, sign) in [("infinity", 1), ("-infinity", -1)] {
        if text.eq_ignore_ascii_case(word.as_bytes()) {
            encode_infinity(sign, kind, out);
            return Ok(());
        }
    }
    if text.eq_ignore_ascii_case(b"epoch") {
        text = b"1970-01-01 00:00Z";
    }
    let (days, time, offset) = parse_fields(text)?;
    if kind == Kind::Date {
        return encode(days, kind, out);
    }
    let local_time = days.saturating_mul(MICROS_PER_DAY).saturating_add(time);
    let number = match (offset, origin) {
        _ if kind == Kind::Timestamp => local_time,
        (Some(Offset::Fixed(offset_seconds)), _) => {
            local_time.saturating_sub(offset_seconds * MICROS_PER_SECOND)
        }
        (Some(Offset::Named(zone)), _) => zone.to_instant(local_time),
        (None, ValueOrigin::Client(Some(zone))) => zone.to_instant(local_time),
        (None, _) => return Err(ValueError::NeedsTimeZone.into()),
    };
    integer::encode(number, 8, out);
    let is_finite = number.unsigned_abs() < i64::MAX as u64;
    check_range(&number.to_be_bytes(), kind, origin)
        .and(is_finite.then_some(()).ok_or(CodecError::OutOfRange))
}

fn parse_time(
    mut text: &[u8],
    kind: Kind,
    origin: ValueOrigin<'_>,
    out: &mut Vec<u8>,
) -> CodecResult {
    if let ValueOrigin::Source = origin {
        return parse_source_time(text, kind, out);
    }
    integer::encode(take_time_of_day(&mut text)?, 8, out);
    consume_while(&mut text, is_space);
    match (take_offset(&mut text)?, kind) {
        _ if !text.is_empty() => return Err(CodecError::UnsupportedFormat),
        (Some(Offset::Fixed(offset_seconds)), Kind::TimeTz) => {
            integer::encode(-offset_seconds, 4, out)
        }
        (Some(Offset::Fixed(_)) | None, Kind::Time) => {}
        _ => return Err(CodecError::UnsupportedFormat),
    }
    Ok(())
}

/// `HH:MM:SS[.f]`, and for a timetz `±H…[:MM[:SS]]`.
fn parse_source_time(mut text: &[u8], kind: Kind, out: &mut Vec<u8>) -> CodecResult {
    let (text, start) = (&mut text, out.len());
    integer::encode(take_time(text, 1..3)? as i64, 8, out);
    if kind == Kind::TimeTz {
        let sign = if consume_sign(text) { -1 } else { 1 };
        let mut seconds = take_field(text, "", 1..7)? * 3600;
        for unit in [60, 1] {
            if !text.is_empty() {
                seconds += take_field(text, ":", 2..3)? * unit;
            }
        }
        integer::encode_checked((-sign * seconds).into(), &Type::int4(), out)?;
    }
    if text.is_empty() {
        check_range(&out[start..], kind, ValueOrigin::Source)
    } else {
        Err(CodecError::UnsupportedFormat)
    }
}

pub(super) fn print(
    value: &[u8],
    kind: Kind,
    zone: &Zone,
    format: DatetimeFormat,
    out: &mut Vec<u8>,
) -> CodecResult {
    check_range(value, kind, ValueOrigin::Source)?;
    match (kind, get_infinity_sign(value)) {
        (Kind::Time | Kind::TimeTz, _) => {
            let (time, offset_seconds) = split_time(value);
            print_time(time.unsigned_abs(), out);
            if kind == Kind::TimeTz {
                print_offset(offset_seconds, DatetimeFormat::Sql, out);
            }
        }
        (_, Some(sign)) => out.extend_from_slice(if sign < 0 { b"-infinity" } else { b"infinity" }),
        (_, None) => print_finite(integer::decode(value), kind, zone, format, out),
    }
    Ok(())
}

fn print_finite(number: i64, kind: Kind, zone: &Zone, format: DatetimeFormat, out: &mut Vec<u8>) {
    let offset_seconds = (kind == Kind::TimestampTz).then(|| zone.get_offset_at(number));
    let local_time = number + offset_seconds.unwrap_or(0) * MICROS_PER_SECOND;
    let civil_date = CivilDate::from_days(if kind == Kind::Date {
        number
    } else {
        local_time.div_euclid(MICROS_PER_DAY)
    });
    civil_date.print(out);
    if kind != Kind::Date {
        out.push(if format == DatetimeFormat::Json { b'T' } else { b' ' });
        print_time(local_time.rem_euclid(MICROS_PER_DAY) as u64, out);
    }
    if let Some(offset_seconds) = offset_seconds {
        print_offset(offset_seconds, format, out);
    }
    if civil_date.year <= 0 {
        out.extend_from_slice(b" BC");
    }
}
