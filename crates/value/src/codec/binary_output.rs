//! Binary output. Ranges, multiranges, composites and arrays of them are stored as text, and are
//! converted here. Each of their innermost types must have a codec.

use super::array::Array;
use crate::error::{format_excerpt, refuse};
use crate::{Kind, Result, Type, ValueError};

/// The bits of a range's first byte.
const EMPTY: u8 = 0x01;
const LOWER_INCLUSIVE: u8 = 0x02;
const UPPER_INCLUSIVE: u8 = 0x04;
const LOWER_INFINITE: u8 = 0x08;
const UPPER_INFINITE: u8 = 0x10;

impl Type {
    /// Appends the binary form that Postgres would send.
    pub fn write_binary(&self, value: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if !self.has_binary_codec() {
            self.require_binary()?;
            return self.convert_to_binary(value, out);
        }
        out.extend_from_slice(value);
        Ok(())
    }

    /// Fails if [`Type::write_binary`] would, so that the error precedes the first row.
    pub fn require_binary(&self) -> Result<()> {
        if !self.has_binary_conversion() {
            refuse!("type {self} is available in text format only");
        }
        Ok(())
    }

    /// Whether [`Type::convert_to_binary`] works.
    fn has_binary_conversion(&self) -> bool {
        self.get_kind() != Kind::Opaque
            || (self.has_component_types()
                && self.0.component_types.iter().all(Type::has_binary_conversion))
    }

    /// Appends the binary form of the source's output `text`.
    fn convert_to_binary(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let result = match &self.0.component_types[..] {
            _ if self.get_kind() != Kind::Opaque => return self.read_text(text, out),
            attributes if self.0.is_composite => convert_composite(attributes, text, out),
            // An array has no array type of its own.
            [element] if self.get_array_oid().0 == 0 => {
                return convert_array(self, element, text, out);
            }
            [range] if text.starts_with(b"{") => convert_multirange(range, text, out),
            [subtype] => convert_range(subtype, &mut &*text, out),
            _ => None,
        };
        result.ok_or_else(|| ValueError::InvalidText {
            ty: self.to_string(),
            text: format_excerpt(text),
        })
    }
}

fn convert_array(ty: &Type, element: &Type, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
    let mut text_array = Vec::new();
    Type::text().to_array_type()?.read_text(text, &mut text_array)?;
    Array::parse(&text_array)
        .and_then(|array| {
            array.map_elements(element, out, |item, out| element.convert_to_binary(item, out))
        })
        .map_err(|error| ty.convert_codec_error(error, text))
}

fn convert_composite(attributes: &[Type], text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut rest = text.strip_prefix(b"(")?;
    out.extend(u32::try_from(attributes.len()).ok()?.to_be_bytes());
    for attribute in attributes {
        out.extend(attribute.get_declared_oid().0.to_be_bytes());
        match take_field(&mut rest, b",)")? {
            Some(field) => write_field(attribute, &field, out)?,
            None => out.extend((-1_i32).to_be_bytes()),
        }
        rest.split_off_first()?;
    }
    rest.is_empty().then_some(())
}

fn convert_multirange(range: &Type, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (mut rest, subtype) = (text.strip_prefix(b"{")?, range.0.component_types.first()?);
    let (mut range_count, mut ranges) = (0_u32, Vec::new());
    while rest != b"}" {
        rest = rest.trim_prefix(b",");
        write_with_length(&mut ranges, |out| convert_range(subtype, &mut rest, out))?;
        range_count += 1;
    }
    out.extend(range_count.to_be_bytes());
    out.extend(ranges);
    Some(())
}

/// Consumes one range from the start of `text`.
fn convert_range(subtype: &Type, text: &mut &[u8], out: &mut Vec<u8>) -> Option<()> {
    if *text == b"empty" {
        out.push(EMPTY);
        return Some(());
    }
    let is_lower_inclusive = *text.split_off_first()? == b'[';
    let lower = take_field(text, b",")?;
    text.split_off_first()?;
    let upper = take_field(text, b")]")?;
    let is_upper_inclusive = *text.split_off_first()? == b']';
    let flags = [
        (is_lower_inclusive, LOWER_INCLUSIVE),
        (is_upper_inclusive, UPPER_INCLUSIVE),
        (lower.is_none(), LOWER_INFINITE),
        (upper.is_none(), UPPER_INFINITE),
    ];
    out.push(flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum());
    [lower, upper].into_iter().flatten().try_for_each(|bound| write_field(subtype, &bound, out))
}

/// Consumes a field up to one of `delimiters`, and removes its quoting. An absent field is
/// `Some(None)`.
fn take_field(text: &mut &[u8], delimiters: &[u8]) -> Option<Option<Vec<u8>>> {
    let Some(mut quoted) = text.strip_prefix(b"\"") else {
        let field = text.split_off(..text.iter().position(|byte| delimiters.contains(byte))?)?;
        return Some((!field.is_empty()).then(|| field.to_vec()));
    };
    let mut field = Vec::new();
    loop {
        quoted = match quoted {
            [b'"', escaped @ b'"', rest @ ..] | [b'\\', escaped, rest @ ..] => {
                field.push(*escaped);
                rest
            }
            [b'"', rest @ ..] => {
                *text = rest;
                return Some(Some(field));
            }
            [byte, rest @ ..] => {
                field.push(*byte);
                rest
            }
            [] => return None,
        };
    }
}

fn write_field(ty: &Type, text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    write_with_length(out, |out| ty.convert_to_binary(text, out).ok())
}

fn write_with_length(
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Option<()>,
) -> Option<()> {
    out.extend([0; 4]);
    let start = out.len();
    write(out)?;
    let length = i32::try_from(out.len() - start).ok()?;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Some(())
}
