//! Values as JSON.

use super::array::Array;
use super::calendar::DatetimeFormat;
use super::scan::validate_utf8;
use super::{CodecError, CodecResult, datetime, float, integer};
use crate::{Kind, Result, TextStyle, Type};

/// JavaScript's `Number.MAX_SAFE_INTEGER`. A JSON parser that uses doubles can round greater
/// integers.
const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

impl Type {
    /// Appends the value as `to_json` would, except that numerics and integers beyond 2⁵³ are
    /// strings, so that no parser rounds them. Opaque values are strings too.
    pub fn write_json(&self, value: &[u8], style: &TextStyle, out: &mut Vec<u8>) -> Result<()> {
        self.require_text(style)?;
        self.print_json(value, style, out).map_err(|error| self.convert_codec_error(error, &[]))
    }

    fn print_json(&self, value: &[u8], style: &TextStyle, out: &mut Vec<u8>) -> CodecResult {
        use Kind::*;
        if let Some(element) = self.get_element_type() {
            return self::Array::parse(value)?.print_nested(*b"[]", out, |item, out| match item {
                Some(item) => element.print_json(item, style, out),
                None => Type::json().print(b"null", style, out),
            });
        }
        match self.get_kind() {
            Bool => out.extend_from_slice(if value == [0] { b"false" } else { b"true" }),
            Float4 | Float8 if float::decode(value).is_finite() => self.print(value, style, out)?,
            Int8 if integer::decode(value).unsigned_abs() <= MAX_SAFE_INTEGER => {
                self.print(value, style, out)?
            }
            Int2 | Int4 | Oid | Json | Jsonb => self.print(value, style, out)?,
            Timestamp | TimestampTz => {
                out.push(b'"');
                datetime::print(value, self.get_kind(), &style.zone, DatetimeFormat::Json, out)?;
                out.push(b'"');
            }
            kind if kind.is_string() => serde_json::to_writer(out, validate_utf8(value)?)
                .map_err(|_| CodecError::InvalidBinary)?,
            _ => {
                let start = out.len();
                self.print(value, style, out)?;
                let text = out.split_off(start);
                serde_json::to_writer(out, validate_utf8(&text)?)
                    .map_err(|_| CodecError::InvalidBinary)?;
            }
        }
        Ok(())
    }
}
