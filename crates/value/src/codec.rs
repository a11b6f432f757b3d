//! Reading and writing values. One codec per type serves COPY, the stream, parameters and results.
//!
//! Each `read_*` method appends the canonical form to `out`, and leaves `out` unchanged on an
//! error.

pub(crate) mod array;
mod array_literal;
mod binary_output;
mod bytes;
pub(crate) mod calendar;
pub(crate) mod datetime;
mod datetime_fields;
mod error;
pub(crate) mod float;
pub(crate) mod integer;
mod interval;
mod json;
mod name;
pub(crate) mod network;
pub(crate) mod numeric;
mod opaque;
mod origin;
mod scan;

use std::borrow::Cow;

pub(crate) use self::error::{CodecError, CodecResult};
pub(crate) use self::origin::ValueOrigin;
pub(crate) use self::scan::trim_padding;
use self::scan::{trim_whitespace, validate_utf8};
use crate::{Kind, Result, TextStyle, Type, ValueError, Zone};

pub(crate) const JSONB_VERSION: u8 = 1;

impl Type {
    /// Reads the source's text output.
    pub fn read_text(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.read_text_from(text, ValueOrigin::Source, out)
    }

    /// Reads a client's literal or text parameter exactly as Postgres would, or refuses it. The
    /// type's modifier is not applied.
    pub fn read_input(&self, text: &[u8], zone: &Zone, out: &mut Vec<u8>) -> Result<()> {
        self.read_text_from(text, ValueOrigin::Client(Some(zone)), out)
    }

    pub(crate) fn read_text_from(
        &self,
        text: &[u8],
        origin: ValueOrigin<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        self.parse(text, origin, out).map_err(|error| {
            out.truncate(start);
            self.convert_codec_error(error, text)
        })
    }

    fn parse(&self, text: &[u8], origin: ValueOrigin<'_>, out: &mut Vec<u8>) -> CodecResult {
        use Kind::*;
        match (self.get_kind(), origin) {
            (Bool, _) => integer::parse_bool(trim_whitespace(text), out),
            (Int2 | Int4 | Int8 | Oid, _) => integer::parse(trim_whitespace(text), self, out),
            (Float4 | Float8, _) => float::parse(trim_whitespace(text), self.get_kind(), out),
            (Numeric, _) => numeric::parse(trim_whitespace(text), out),
            (Date | Time | TimeTz | Timestamp | TimestampTz, _) => {
                datetime::parse(trim_whitespace(text), self.get_kind(), origin, out)
            }
            (Interval, _) => interval::parse(text, origin, out),
            (Bytea, _) => bytes::parse_bytea(text, out),
            (Uuid, _) => bytes::parse_uuid(text, out),
            (Inet | Cidr, _) => network::parse(text, self.get_kind(), out),
            (Array, _) => {
                let element = self.get_input_element_type();
                array_literal::parse(text, &element, out, &|item, out| {
                    element.read_text_from(item, origin, out)
                })
            }
            (Json | Jsonb | Opaque, ValueOrigin::Client(_)) => {
                Err(CodecError::Other(ValueError::Unsupported(format!(
                    "values of type {self} are not supported as input"
                ))))
            }
            (Jsonb, _) => {
                out.push(JSONB_VERSION);
                self.copy_string(text, out)
            }
            (Name, ValueOrigin::Client(_)) => self.copy_string(
                name::truncate_name(validate_utf8(text)?, self.get_locale())?.as_bytes(),
                out,
            ),
            (Opaque, _) if self.is_alterable() => {
                opaque::check_members(self, text)?;
                self.copy_string(text, out)
            }
            (Unknown | Opaque | Text | Varchar | Char | Name | Citext | Json | Enum, _) => {
                self.copy_string(text, out)
            }
        }
    }

    /// Reads a client's binary parameter.
    pub fn read_binary(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.read_binary_from(bytes, ValueOrigin::Client(None), out)
    }

    /// Reads the source's binary output.
    pub fn read_source_binary(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.read_binary_from(bytes, ValueOrigin::Source, out)
    }

    fn read_binary_from(
        &self,
        bytes: &[u8],
        origin: ValueOrigin<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let start = out.len();
        self.parse_binary(bytes, origin, out).map_err(|error| {
            out.truncate(start);
            self.convert_codec_error(error, &[])
        })
    }

    fn parse_binary(
        &self,
        bytes: &[u8],
        origin: ValueOrigin<'_>,
        out: &mut Vec<u8>,
    ) -> CodecResult {
        use Kind::*;
        match self.get_kind() {
            Opaque => {
                let message = format!("values of type {self} are not supported as input");
                return Err(ValueError::Unsupported(message).into());
            }
            Numeric => return numeric::read_binary(bytes, out),
            Inet | Cidr => return network::read_binary(bytes, self.get_kind(), out),
            Array => {
                let element = self.get_input_element_type();
                return array::read_binary(bytes, &element, out, |item, out| {
                    element.read_binary_from(item, origin, out)
                });
            }
            Name if name::is_too_long(validate_utf8(bytes)?, self.get_locale()) => {
                return Err(CodecError::OutOfRange);
            }
            Jsonb if bytes.first() != Some(&JSONB_VERSION) => {
                return Err(CodecError::InvalidBinary);
            }
            Unknown | Text | Varchar | Char | Name | Citext | Json | Jsonb | Enum => {
                return self.copy_string(bytes, out);
            }
            Bytea => {}
            _ if bytes.len() != self.get_size() as usize => return Err(CodecError::InvalidBinary),
            Bool => {
                out.push(u8::from(bytes != [0]));
                return Ok(());
            }
            Date | Time | TimeTz | Timestamp | TimestampTz => {
                datetime::check_range(bytes, self.get_kind(), origin)?
            }
            Int2 | Int4 | Int8 | Oid | Float4 | Float8 | Interval | Uuid => {}
        }
        out.extend_from_slice(bytes);
        Ok(())
    }

    /// The element type, with the array type's locale if it is `name`, whose length limit depends
    /// on the encoding.
    fn get_input_element_type(&self) -> Cow<'_, Type> {
        match &self.0.component_types[0] {
            name if name.get_kind() == Kind::Name => {
                Cow::Owned(name.with_locale(self.get_locale().clone()))
            }
            other => Cow::Borrowed(other),
        }
    }

    fn copy_string(&self, text: &[u8], out: &mut Vec<u8>) -> CodecResult {
        validate_utf8(text)?;
        if self.get_kind() == Kind::Enum {
            opaque::check_label(self, text)?;
        }
        out.extend_from_slice(text);
        Ok(())
    }

    /// Appends the text that Postgres would send to a session with these settings.
    pub fn write_text(&self, value: &[u8], style: &TextStyle, out: &mut Vec<u8>) -> Result<()> {
        self.require_text(style)?;
        self.print(value, style, out).map_err(|error| self.convert_codec_error(error, &[]))
    }

    fn print(&self, value: &[u8], style: &TextStyle, out: &mut Vec<u8>) -> CodecResult {
        use Kind::*;
        match self.get_kind() {
            Bool => out.push(if value == [0] { b'f' } else { b't' }),
            Int2 | Int4 | Int8 => integer::print(integer::decode(value), out),
            Oid => integer::print(integer::decode(value) & 0xffff_ffff, out),
            Float4 | Float8 => float::print(value, style.extra_float_digits, out),
            Numeric => numeric::print(value, out),
            Date | Time | TimeTz | Timestamp | TimestampTz => {
                datetime::print(
                    value,
                    self.get_kind(),
                    &style.zone,
                    calendar::DatetimeFormat::Sql,
                    out,
                )?;
            }
            Interval => interval::print(value, out)?,
            Bytea => bytes::print_bytea(value, style.bytea_output, out),
            Uuid => bytes::print_uuid(value, out)?,
            Inet | Cidr => network::Network::decode(value).print(self.get_kind() == Cidr, out),
            Array => {
                let element = &self.0.component_types[0];
                array::print(value, out, |item, out| element.print(item, style, out))?
            }
            Jsonb => out.extend_from_slice(value.get(1..).ok_or(CodecError::InvalidBinary)?),
            Unknown | Opaque | Text | Varchar | Char | Name | Citext | Json | Enum => {
                out.extend_from_slice(value);
            }
        }
        Ok(())
    }
}
