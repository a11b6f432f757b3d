//! The encodings of non-NULL values as keys, and the choice of one for a type and collation.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::format::{
    ESCAPE, KeyReader, NOT_NULL_TAG, TERMINATOR, encode_ordered_f32, encode_ordered_f64,
    push_integer, push_network, push_numeric, push_unterminated_string,
};
use crate::codec::network::Network;
use crate::codec::numeric::Numeric;
use crate::codec::{float, integer, trim_padding};
use crate::{Case, Kind, Type};

/// Which comparisons of keys, byte by byte, give the result that the source gives for their values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyCapability {
    /// None. The type cannot be an index key or be compared.
    None,
    /// `=` and `<>` only, as for text under `en_US.UTF-8`.
    Equality,
    /// Equality and order.
    Order,
}

/// The `ty` parameter of each method is the type that the encoding was derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyEncoding {
    Integer(IntegerMapping),
    Numeric,
    Uuid,
    Network,
    String(StringMapping),
}

/// How a value maps to the integer that its key encodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IntegerMapping {
    /// Integers, booleans, dates and times.
    Signed,
    Oid,
    Float4,
    Float8,
    /// The label's `enumsortorder`.
    EnumLabel,
}

/// How a value maps to the byte string that its key encodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StringMapping {
    /// The canonical form. Text has this key under every collation.
    Bytes,
    /// `char(n)`, without its trailing spaces.
    Unpadded,
    /// `citext`, converted to lower case under the database's default collation.
    Lowercase,
}

impl KeyEncoding {
    #[inline]
    pub fn from_type(ty: &Type) -> KeyEncoding {
        use Kind::*;
        match ty.get_kind() {
            Bool | Int2 | Int4 | Int8 | Date | Time | Timestamp | TimestampTz => {
                Self::Integer(IntegerMapping::Signed)
            }
            Oid => Self::Integer(IntegerMapping::Oid),
            Float4 => Self::Integer(IntegerMapping::Float4),
            Float8 => Self::Integer(IntegerMapping::Float8),
            Enum => Self::Integer(IntegerMapping::EnumLabel),
            Numeric => Self::Numeric,
            Uuid => Self::Uuid,
            Inet | Cidr => Self::Network,
            Char => Self::String(StringMapping::Unpadded),
            Citext => Self::String(StringMapping::Lowercase),
            Text | Varchar | Name | Bytea | Unknown | Opaque | TimeTz | Interval | Json | Jsonb
            | Array => Self::String(StringMapping::Bytes),
        }
    }

    pub fn get_capability(self, ty: &Type) -> KeyCapability {
        let locale = ty.get_locale();
        match self {
            Self::Integer(_) | Self::Numeric | Self::Uuid | Self::Network => KeyCapability::Order,
            Self::String(_) if ty.get_kind() == Kind::Bytea => KeyCapability::Order,
            Self::String(_) if !ty.get_kind().is_string() || !locale.is_deterministic() => {
                KeyCapability::None
            }
            Self::String(StringMapping::Lowercase) if locale.get_default_case_map().is_none() => {
                KeyCapability::None
            }
            Self::String(_) if locale.has_bytewise_order() => KeyCapability::Order,
            Self::String(_) => KeyCapability::Equality,
        }
    }

    pub fn is_lossless(self) -> bool {
        match self {
            Self::Integer(IntegerMapping::Float4 | IntegerMapping::Float8) | Self::Numeric => false,
            Self::Integer(_) | Self::Uuid | Self::Network => true,
            Self::String(mapping) => mapping == StringMapping::Bytes,
        }
    }

    /// Appends the ascending key of `value`.
    #[inline]
    pub fn encode(self, ty: &Type, value: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Integer(mapping) => push_integer(mapping.map_value(ty, value), out),
            Self::Numeric => push_numeric(value, out),
            Self::Uuid => {
                out.push(NOT_NULL_TAG);
                out.extend_from_slice(value.first_chunk().unwrap_or(&[0; 16]));
            }
            Self::Network => push_network(value, out),
            Self::String(mapping) => {
                push_unterminated_string(&mapping.map_value(ty, value), out);
                out.push(TERMINATOR);
            }
        }
    }

    /// Appends a prefix of the ascending key of every string that starts with `prefix`.
    pub fn encode_prefix(self, ty: &Type, prefix: &[u8], out: &mut Vec<u8>) {
        // The empty prefix matches every key.
        let Self::String(mapping) = self else { return };
        // The lower case of a non-ASCII letter can depend on the characters that follow it.
        let is_context_free = |byte: &&u8| mapping != StringMapping::Lowercase || byte.is_ascii();
        let length = prefix.iter().take_while(is_context_free).count();
        push_unterminated_string(&mapping.map_value(ty, &prefix[..length]), out);
    }

    /// Compares two values as their ascending keys compare, without encoding them.
    #[inline]
    pub fn compare(self, ty: &Type, left: &[u8], right: &[u8]) -> Ordering {
        match self {
            Self::Integer(mapping) => {
                mapping.map_value(ty, left).cmp(&mapping.map_value(ty, right))
            }
            Self::Numeric => Numeric::decode(left).compare(&Numeric::decode(right)),
            Self::Uuid => left.cmp(right),
            Self::Network => {
                Network::decode(left).get_sort_key().cmp(&Network::decode(right).get_sort_key())
            }
            Self::String(mapping) => mapping.map_value(ty, left).cmp(&mapping.map_value(ty, right)),
        }
    }

    /// Consumes one key and appends its value. `None` if the key is malformed or not lossless.
    #[inline]
    pub fn decode(self, ty: &Type, reader: &mut KeyReader<'_>, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Integer(IntegerMapping::Signed | IntegerMapping::Oid) => {
                integer::encode(reader.read_integer()?, ty.get_size() as usize, out)
            }
            Self::Integer(IntegerMapping::EnumLabel) => {
                let sort_key = reader.read_integer()?;
                let label = ty.0.labels.iter().find(|label| label.sort_key == sort_key)?;
                out.extend_from_slice(label.text.as_bytes());
            }
            Self::Uuid => out.extend(reader.read_bytes(17)?.skip(1)),
            Self::Network => reader.read_network()?.write(ty.get_kind(), out),
            Self::String(StringMapping::Bytes) => {
                let mut bytes = reader.read_string()?;
                out.reserve(bytes.len());
                while let Some(byte) = bytes.next() {
                    out.push(if byte == ESCAPE { bytes.next()? - 1 } else { byte });
                }
            }
            Self::Integer(_) | Self::Numeric | Self::String(_) => return None,
        }
        Some(())
    }

    /// Consumes one key. `None` if it is malformed.
    #[inline]
    pub fn skip(self, reader: &mut KeyReader<'_>) -> Option<()> {
        match self {
            Self::Integer(_) => reader.read_integer().map(drop),
            Self::Numeric => reader.skip_numeric(),
            Self::Uuid => reader.read_bytes(17).map(drop),
            Self::Network => reader.read_network().map(drop),
            Self::String(_) => reader.read_string().map(drop),
        }
    }
}

impl IntegerMapping {
    #[inline]
    fn map_value(self, ty: &Type, value: &[u8]) -> i64 {
        match self {
            Self::Signed => integer::decode(value),
            Self::Oid => integer::decode(value) & 0xffff_ffff,
            Self::Float4 => encode_ordered_f32(float::decode(value) as f32),
            Self::Float8 => encode_ordered_f64(float::decode(value)),
            Self::EnumLabel => ty.find_label(value).map_or(i64::MAX, |label| label.sort_key),
        }
    }
}

impl StringMapping {
    #[inline]
    fn map_value<'v>(self, ty: &Type, value: &'v [u8]) -> Cow<'v, [u8]> {
        match self {
            Self::Bytes => value.into(),
            Self::Unpadded => trim_padding(value).into(),
            Self::Lowercase => (ty.get_locale().get_default_case_map())
                .map_or(value.into(), |map| map.convert_case(Case::Lower, value).into()),
        }
    }
}
