//! Converts a constant to the narrower type of the column that it is compared with.
//!
//! Postgres converts the column to the wider type. Converting the constant instead allows the use
//! of an index on the column, and is equivalent as long as widening preserves the column's order.

use crate::codec::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::codec::numeric::Numeric;
use crate::codec::{datetime, float, integer};
use crate::error::refuse;
use crate::{Kind, Result, Type, ValueError, Zone};

pub(crate) enum NarrowedValue {
    Exact(Vec<u8>),
    /// The constant is between this value and the next greater one of the column's type.
    Above(Vec<u8>),
    /// The constant is between this value and the next smaller one of the column's type.
    Below(Vec<u8>),
}

pub(crate) fn can_narrow(column: Kind, constant: Kind) -> bool {
    use Kind::*;
    matches!(
        (column, constant),
        (Int2 | Int4 | Int8, Numeric | Float8)
            | (Float4, Float8)
            | (Char, Text)
            | (Date, Timestamp | TimestampTz)
            | (Timestamp, TimestampTz)
    )
}

pub(crate) fn narrow_value(
    column: &Type,
    value: &[u8],
    constant: &Type,
    zone: Option<&Zone>,
) -> Result<NarrowedValue> {
    match (column.get_kind(), constant.get_kind()) {
        _ if column.is_comparable_with(constant) => Ok(NarrowedValue::Exact(value.to_vec())),
        (Kind::Char, _) if value.ends_with(b" ") => {
            refuse!("text that ends in a space cannot be compared with char(n); cast it to bpchar")
        }
        (Kind::Char, _) => Ok(NarrowedValue::Exact(value.to_vec())),
        (Kind::Float4, _) => Ok(narrow_to_float4(float::decode(value))),
        (_, Kind::Numeric) => Ok(narrow_to_integer(column, Numeric::decode(value).floor())),
        (kind, Kind::Float8) => match float::decode(value) {
            number if number.is_nan() => Ok(narrow_to_integer(column, (i128::MAX, false))),
            // In this range, several bigints round to the same double.
            number
                if kind == Kind::Int8
                    && (2_f64.powi(53)..=2_f64.powi(63)).contains(&number.abs()) =>
            {
                refuse!("{number} is too imprecise to compare with a bigint; cast it to bigint")
            }
            number => {
                Ok(narrow_to_integer(column, (number.floor() as i128, number.floor() == number)))
            }
        },
        (kind, constant) => narrow_datetime(kind, value, constant, zone),
    }
}

fn build_exact_or_above(is_exact: bool, value: &[u8]) -> NarrowedValue {
    if is_exact {
        NarrowedValue::Exact(value.to_vec())
    } else {
        NarrowedValue::Above(value.to_vec())
    }
}

fn narrow_to_integer(column: &Type, (floor, is_exact): (i128, bool)) -> NarrowedValue {
    let (min_value, max_value) = integer::get_range(column.get_kind());
    let nearest_value = floor.clamp(min_value.into(), max_value.into());
    let mut value = Vec::new();
    integer::encode(nearest_value as i64, column.get_size() as usize, &mut value);
    if floor < nearest_value {
        NarrowedValue::Below(value)
    } else {
        build_exact_or_above(is_exact && floor == nearest_value, &value)
    }
}

fn narrow_to_float4(number: f64) -> NarrowedValue {
    let nearest_value = number as f32;
    if number < nearest_value.into() {
        return NarrowedValue::Below(nearest_value.to_be_bytes().to_vec());
    }
    build_exact_or_above(
        number.is_nan() || number == f64::from(nearest_value),
        &nearest_value.to_be_bytes(),
    )
}

fn narrow_datetime(
    column: Kind,
    value: &[u8],
    constant: Kind,
    zone: Option<&Zone>,
) -> Result<NarrowedValue> {
    if let Some(sign) = datetime::get_infinity_sign(value) {
        let mut infinity = Vec::new();
        datetime::encode_infinity(sign, column, &mut infinity);
        return Ok(NarrowedValue::Exact(infinity));
    }
    let number = integer::decode(value);
    let (local_time, is_exact) = match (constant, zone) {
        (Kind::Timestamp, _) => (number, true),
        (_, None) => return Err(ValueError::NeedsTimeZone),
        (_, Some(zone)) => find_latest_local_time(number, zone, column == Kind::Date)?,
    };
    if !datetime::TIMESTAMP_RANGE.contains(&local_time) {
        refuse!("the timestamp is out of range in the session's time zone");
    }
    Ok(match column {
        Kind::Date => build_exact_or_above(
            is_exact && local_time % MICROS_PER_DAY == 0,
            &(local_time.div_euclid(MICROS_PER_DAY) as i32).to_be_bytes(),
        ),
        _ => build_exact_or_above(is_exact, &local_time.to_be_bytes()),
    })
}

/// The latest local time that Postgres converts to `instant` or an earlier instant, and whether it
/// converts to `instant` exactly.
fn find_latest_local_time(instant: i64, zone: &Zone, is_date_only: bool) -> Result<(i64, bool)> {
    let local_time = zone.to_local(instant);
    let offset_change = (zone.get_offset_at(instant)
        - zone.get_offset_at(instant - MICROS_PER_DAY))
        * MICROS_PER_SECOND;
    if offset_change > 0 && zone.to_instant(local_time - offset_change) == instant {
        // The offset has just increased, and the skipped local times convert to these instants too.
        if !is_date_only {
            refuse!(
                "the timestamptz value is ambiguous in time zone {}; cast it to timestamp",
                zone.get_name()
            );
        }
        let midnight = local_time - local_time.rem_euclid(MICROS_PER_DAY);
        let start = zone.to_instant(midnight);
        if start > instant || zone.to_instant(midnight - MICROS_PER_DAY) >= start {
            refuse!(
                "the timestamptz value is ambiguous in time zone {}; cast it to date",
                zone.get_name()
            );
        }
        return Ok((midnight, start == instant));
    }
    if zone.to_instant(local_time) == instant {
        return Ok((local_time, true));
    }
    // The offset is about to decrease, and the repeated local times convert to later instants. Find
    // the last local time before them by binary search.
    let (mut lower_bound, mut upper_bound) = (local_time - 2 * MICROS_PER_DAY, local_time);
    while upper_bound - lower_bound > 1 {
        let middle = lower_bound.midpoint(upper_bound);
        *(if zone.to_instant(middle) < instant { &mut lower_bound } else { &mut upper_bound }) =
            middle;
    }
    Ok((lower_bound, false))
}
