//! Casts. A value that depends on a row may only have a cast that cannot fail. A constant may have
//! any supported cast.

use crate::builtin::TYPMOD_OFFSET;
use crate::codec::array::Array;
use crate::codec::calendar::MICROS_PER_DAY;
use crate::codec::network::Network;
use crate::codec::numeric::{Numeric, NumericClass};
use crate::codec::{CodecError, CodecResult, ValueOrigin, datetime, float, integer, trim_padding};
use crate::error::refuse;
use crate::{Kind, Result, TextStyle, Type, ValueError, Zone};

const XML_OID: outrigger_pg::Oid = outrigger_pg::Oid(142);

/// Limits how much a cast may lengthen a constant, so that a short query cannot allocate much.
const MAX_CAST_GROWTH_BYTES: usize = 2048;

/// Whether the cast leaves the canonical form unchanged.
pub(crate) fn is_relabel(from: &Type, to: &Type) -> bool {
    use Kind::*;
    match (from.get_kind(), to.get_kind()) {
        (Text | Varchar | Name | Citext, Text | Varchar | Citext | Char) if to.get_typmod() < 0 => {
            true
        }
        (Varchar, Varchar) => (0..=to.get_typmod()).contains(&from.get_typmod()),
        _ => {
            from.get_oid() == to.get_oid()
                && (to.get_typmod() < 0 || to.get_typmod() == from.get_typmod())
        }
    }
}

/// Whether the cast succeeds for every value.
fn is_infallible(from: &Type, to: &Type) -> bool {
    use Kind::*;
    match (from.get_kind(), to.get_kind()) {
        (Float4, Float8) => true,
        // The session verifies that the stored text is valid under its settings. `xml` is excluded
        // because its cast does not use the type's output function.
        (Opaque, Text | Varchar) => from.get_oid() != XML_OID,
        (Unknown | Opaque | Array | Float4 | Float8 | TimestampTz | Bytea, _) => false,
        (_, Text | Varchar | Citext) | (Cidr, Inet) | (Timestamp, Date) => true,
        (_, Char) => to.get_typmod() < MAX_CAST_GROWTH_BYTES as i32,
        (Numeric, Float8) => get_precision_and_scale(from)
            .is_some_and(|(digits, scale)| digits.max(scale.abs()) <= 150),
        (a, b) => a.is_integer() && b.is_number() && a < b && to.get_typmod() < 0,
    }
}

fn has_cast(from: &Type, to: &Type) -> bool {
    if let (Some(from), Some(to)) = (from.get_element_type(), to.get_element_type()) {
        return has_cast(from, to);
    }
    let (a, b) = (from.get_kind(), to.get_kind());
    is_infallible(from, to)
        || from.get_oid() == to.get_oid()
        || (a == Kind::Unknown || a.is_string())
        || (a.is_number() && b.is_number())
        || (a.is_datetime() && b.is_datetime())
        || (a.is_integer() && b == Kind::Oid)
}

pub(crate) fn check_cast(from: &Type, to: &Type, is_row_dependent: bool) -> Result<()> {
    if is_relabel(from, to) || is_infallible(from, to) {
        return Ok(());
    }
    let [from_name, to_name] =
        [from, to].map(|ty| ty.to_base_type().to_string() + &ty.format_modifier());
    if !has_cast(from, to) {
        refuse!("a cast from {from_name} to {to_name} is not supported")
    } else if is_row_dependent {
        refuse!(
            "a column cannot be converted from {from_name} to {to_name}; use it without a cast, \
             together with constants and parameters of type {}",
            from.to_base_type()
        )
    } else {
        Ok(())
    }
}

/// Casts a constant.
pub(crate) fn cast_constant(
    value: &[u8],
    from: &Type,
    to: &Type,
    zone: Option<&Zone>,
) -> Result<Vec<u8>> {
    if let (Some(from_element), Some(to_element)) = (from.get_element_type(), to.get_element_type())
    {
        let (element, mut out) = (to_element.with_typmod(to.get_typmod()), Vec::new());
        let convert = |item: &[u8], out: &mut Vec<u8>| {
            cast_constant(item, from_element, &element, zone).map(|item| out.extend(item))
        };
        let result =
            Array::parse(value).and_then(|array| array.map_elements(to_element, &mut out, convert));
        return result.map(|()| out).map_err(|error| to.convert_codec_error(error, &[]));
    }
    if to.get_element_type().is_some() && to.get_typmod() >= 0 {
        return cast_constant(
            &cast_constant(value, from, &to.to_base_type(), zone)?,
            &to.to_base_type(),
            to,
            zone,
        );
    }
    let out = cast_value(value, from, to, zone)?;
    if to.get_kind().is_string() && out.len() > 2 * value.len() + MAX_CAST_GROWTH_BYTES {
        refuse!("a cast to {to} may lengthen a constant by at most {MAX_CAST_GROWTH_BYTES} bytes");
    }
    Ok(out)
}

pub(crate) fn cast_value(
    value: &[u8],
    from: &Type,
    to: &Type,
    zone: Option<&Zone>,
) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    let result =
        convert_value(value, from, to, zone, &mut out).and_then(|()| apply_modifier(out, to));
    result.map_err(|error| to.convert_codec_error(error, &[]))
}

fn convert_value(
    value: &[u8],
    from: &Type,
    to: &Type,
    zone: Option<&Zone>,
    out: &mut Vec<u8>,
) -> CodecResult {
    use Kind::*;
    match (from.get_kind(), to.get_kind()) {
        _ if from.get_oid() == to.get_oid() => out.extend_from_slice(value),
        (Char, b) if b.is_string() => {
            to.read_text_from(trim_padding(value), ValueOrigin::Client(zone), out)?
        }
        (Bool, _) => out.extend_from_slice(if value == [0] { b"false" } else { b"true" }),
        (Cidr, Inet) => Network::decode(value).write(Inet, out),
        (Inet | Cidr, _) => Network::decode(value).print(true, out),
        (a, b) if a.is_datetime() && b.is_datetime() => convert_datetime(value, a, b, zone, out)?,
        // A negative integer wraps around. A negative bigint is out of range.
        (Int2 | Int4, Oid) => integer::encode(integer::decode(value), 4, out),
        (Int2 | Int4 | Int8, Int2 | Int4 | Int8 | Oid) => {
            integer::encode_checked(integer::decode(value).into(), to, out)?
        }
        (Numeric, Int2 | Int4 | Int8) => {
            let (number, mut rounded) = (self::Numeric::decode(value), Vec::new());
            // Postgres reports this as 0A000 too.
            if !number.is_finite() {
                let message = format!("cannot convert NaN or infinity to {to}");
                return Err(ValueError::Unsupported(message).into());
            }
            number.round(0, &mut rounded)?;
            integer::encode_checked(self::Numeric::decode(&rounded).floor().0, to, out)?;
        }
        (Float4 | Float8, _) => convert_float(value, to, out)?,
        // Convert through text. Postgres does that too, or has the same result.
        _ => {
            let mut text = Vec::new();
            from.write_text(value, &TextStyle::default(), &mut text)?;
            to.read_session_input(&text, zone, out)?;
        }
    }
    Ok(())
}

fn convert_float(value: &[u8], to: &Type, out: &mut Vec<u8>) -> CodecResult {
    let number = float::decode(value);
    let overflows = || {
        let single_precision = number as f32;
        single_precision.is_infinite() != number.is_infinite()
            || (single_precision == 0.0) != (number == 0.0)
    };
    match to.get_kind() {
        Kind::Numeric => {
            let mut text = Vec::new();
            float::print(value, 0, &mut text);
            to.read_text(&text, out)?;
        }
        Kind::Float4 if overflows() => return Err(CodecError::OutOfRange),
        Kind::Float4 | Kind::Float8 => float::encode(number, to.get_kind(), out),
        _ if number.is_nan() => return Err(CodecError::OutOfRange),
        _ => integer::encode_checked(number.round_ties_even() as i128, to, out)?,
    }
    Ok(())
}

fn convert_datetime(
    value: &[u8],
    from: Kind,
    to: Kind,
    zone: Option<&Zone>,
    out: &mut Vec<u8>,
) -> CodecResult {
    if let Some(sign) = datetime::get_infinity_sign(value) {
        datetime::encode_infinity(sign, to, out);
        return Ok(());
    }
    let require_zone = || {
        let zone = zone.ok_or(ValueError::NeedsTimeZone)?;
        zone.require_rules().map(|()| zone)
    };
    let local_time = match (from, integer::decode(value)) {
        (Kind::Date, days) => days.saturating_mul(MICROS_PER_DAY),
        (Kind::TimestampTz, instant) => require_zone()?.to_local(instant),
        (_, local_time) => local_time,
    };
    let number = match to {
        Kind::Date => local_time.div_euclid(MICROS_PER_DAY),
        Kind::TimestampTz => require_zone()?.to_instant(local_time),
        _ => local_time,
    };
    datetime::encode(number, to, out)
}

fn get_precision_and_scale(ty: &Type) -> Option<(i64, i64)> {
    let packed_modifier = i64::from(ty.get_typmod()) - i64::from(TYPMOD_OFFSET);
    // The scale is signed, in eleven bits.
    (packed_modifier >= 0)
        .then_some((packed_modifier >> 16, ((packed_modifier & 0x7ff) ^ 1024) - 1024))
}

impl Type {
    /// The modifier as it follows the type's name in a cast, such as `(10,2)`; or an empty string.
    pub fn format_modifier(&self) -> String {
        match (self.get_kind(), get_precision_and_scale(self)) {
            _ if self.get_typmod() < 0 => String::new(),
            (Kind::Numeric, Some((precision, scale))) => format!("({precision},{scale})"),
            (Kind::Varchar | Kind::Char, _) => format!("({})", self.get_typmod() - TYPMOD_OFFSET),
            (Kind::Time | Kind::Timestamp | Kind::TimestampTz, _) => {
                format!("({})", self.get_typmod())
            }
            _ => String::new(),
        }
    }
}

fn apply_modifier(mut value: Vec<u8>, ty: &Type) -> CodecResult<Vec<u8>> {
    match (ty.get_kind(), get_precision_and_scale(ty)) {
        _ if ty.get_typmod() < 0 => {}
        (Kind::Varchar | Kind::Char, _) => {
            let length = (ty.get_typmod() - TYPMOD_OFFSET) as usize;
            let truncated_text: String =
                String::from_utf8_lossy(&value).chars().take(length).collect();
            let padding = if ty.get_kind() == Kind::Char {
                length - truncated_text.chars().count()
            } else {
                0
            };
            value.truncate(truncated_text.len());
            value.resize(truncated_text.len() + padding, b' ');
        }
        (Kind::Numeric, Some((precision, scale)))
            if Numeric::decode(&value).class != NumericClass::NaN =>
        {
            let (number, mut rounded) = (Numeric::decode(&value), Vec::new());
            number.round(scale, &mut rounded)?;
            if !number.is_finite()
                || Numeric::decode(&rounded).get_magnitude() > Some(precision - scale)
            {
                return Err(CodecError::OutOfRange);
            }
            return Ok(rounded);
        }
        (Kind::Time | Kind::Timestamp | Kind::TimestampTz, _)
            if datetime::get_infinity_sign(&value).is_none() =>
        {
            let (unit, time) =
                (10_i64.pow(6 - ty.get_typmod().min(6) as u32), integer::decode(&value));
            value =
                (time.signum() * ((time.abs() + unit / 2) / unit * unit)).to_be_bytes().to_vec();
        }
        _ => {}
    }
    Ok(value)
}
