//! Upper bounds on the size of a converted value, so that a budget is charged before the
//! conversion.

use crate::codec::array::Array;
use crate::codec::numeric::Numeric;
use crate::kind::Kind;
use crate::types::Type;

/// Bounds the text of a value whose type has a fixed size, with quotes and separators.
const MAX_SCALAR_TEXT_BYTES: usize = 128;
/// Bounds the canonical form of an array element whose type has a fixed size, with its length.
const MAX_SCALAR_ELEMENT_BYTES: usize = 24;
/// An array's brackets and bounds, or its binary header.
const MAX_ARRAY_HEADER_BYTES: usize = 192;

impl Type {
    /// Bounds the length of `value` as text or JSON. A `bytea` is counted in the hex format.
    pub fn estimate_text_bytes(&self, value: &[u8]) -> usize {
        if let Some(element_type) = self.get_element_type() {
            let elements = Array::parse(value).into_iter().flat_map(|array| array.iter_elements());
            let sizes = elements.map(|element| {
                element.map_or(0, |element| element_type.estimate_text_bytes(element)) + 8
            });
            return MAX_ARRAY_HEADER_BYTES + sizes.sum::<usize>();
        }
        match self.get_kind() {
            Kind::Bool | Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Oid => 3 * value.len() + 2,
            Kind::Numeric => {
                let scale = value.get(6..).and_then(<[u8]>::first_chunk).copied();
                let weight = Numeric::decode(value).weight.max(0).unsigned_abs();
                4 * usize::from(weight) + usize::from(scale.map_or(0, u16::from_be_bytes)) + 12
            }
            Kind::Bytea => 2 * value.len() + 8,
            Kind::Json | Kind::Jsonb => value.len(),
            kind if kind.is_string()
                || matches!(kind, Kind::Unknown | Kind::Opaque | Kind::Enum) =>
            {
                let escape_bytes = value.iter().map(|byte| match byte {
                    b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 1,
                    ..b' ' => 5,
                    _ => 0,
                });
                value.len() + escape_bytes.sum::<usize>() + 2
            }
            _ => MAX_SCALAR_TEXT_BYTES,
        }
    }

    /// Bounds the canonical form of the input `text`, including the padding of `char(n)`.
    pub fn estimate_input_bytes(&self, text: &[u8]) -> usize {
        let element_count = match self.get_kind() {
            Kind::Array => memchr::memchr_iter(b',', text).count() + 1,
            _ => 1,
        };
        text.len() + element_count * (MAX_SCALAR_ELEMENT_BYTES + self.get_max_padding_bytes())
    }

    /// Bounds the result of casting `value` from `from` to this type, and the text in between.
    pub(crate) fn estimate_cast_bytes(&self, value: &[u8], from: &Type) -> usize {
        match from.get_kind() {
            Kind::Array => {
                let element_count = Array::parse(value).map_or(0, |it| it.iter_elements().count());
                from.estimate_text_bytes(value) + element_count * self.get_max_padding_bytes()
            }
            kind if kind.is_string() || kind == Kind::Unknown => self.estimate_input_bytes(value),
            _ => from.estimate_text_bytes(value) + self.get_max_padding_bytes(),
        }
    }

    fn get_max_padding_bytes(&self) -> usize {
        match self.get_element_type().unwrap_or(self).get_kind() {
            Kind::Char => usize::try_from(self.get_typmod()).unwrap_or(0),
            _ => 0,
        }
    }
}
