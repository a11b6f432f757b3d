//! Parses the text of an array: `[0:1][1:2]={{a,"b c"},{NULL,""}}`.

use super::array::{Dimension, Dimensions, MAX_DIMENSIONS, encode_header, put_element};
use super::integer::parse_digits;
use super::scan::{
    consume_digits, consume_prefix, consume_sign, consume_while, is_space, trim_whitespace,
};
use super::{CodecError, CodecResult};
use crate::{Result, Type};

/// Appends the canonical form of one element, given its unquoted text.
type ElementReader<'a> = &'a dyn Fn(&[u8], &mut Vec<u8>) -> Result<()>;

pub(super) fn parse(
    text: &[u8],
    element_type: &Type,
    out: &mut Vec<u8>,
    read_element: ElementReader<'_>,
) -> CodecResult {
    let mut rest = trim_whitespace(text);
    let declared_dimensions = take_bounds(&mut rest)?;
    let opening_bytes = rest.iter().take_while(|&&byte| byte == b'{' || is_space(byte));
    let depth = opening_bytes.filter(|&&byte| byte == b'{').count();
    if !(1..=MAX_DIMENSIONS).contains(&depth) {
        return Err(CodecError::InvalidSyntax);
    }
    if declared_dimensions.is_empty() && trim_whitespace(&rest[1..]) == b"}" {
        out.extend(encode_header(element_type, &[], false));
        return Ok(());
    }
    let dimensions = match declared_dimensions.len() {
        0 => Dimensions::from_elem(Dimension { length: 0, lower_bound: 1 }, depth),
        count if count == depth => declared_dimensions,
        _ => return Err(CodecError::InvalidSyntax),
    };
    let start = out.len();
    out.extend(encode_header(element_type, &dimensions, false));
    let mut parser = ArrayParser { rest, read_element, dimensions, has_null: false };
    parser.parse_list(0, out)?;
    let header = encode_header(element_type, &parser.dimensions, parser.has_null);
    out[start..].iter_mut().zip(header).for_each(|(slot, byte)| *slot = byte);
    if parser.rest.is_empty() { Ok(()) } else { Err(CodecError::InvalidSyntax) }
}

/// Consumes a prefix such as `[0:1][1:3]=`.
fn take_bounds(text: &mut &[u8]) -> CodecResult<Dimensions> {
    let parse_bound = |text: &mut &[u8], end| {
        let sign = if consume_sign(text) { -1 } else { 1 };
        let digits = consume_digits(text);
        let number = i32::try_from(sign * i128::from(parse_digits(digits))).ok();
        number
            .filter(|_| !digits.is_empty() && consume_prefix(text, end))
            .ok_or(CodecError::UnsupportedFormat)
    };
    let mut dimensions = Dimensions::new();
    while dimensions.len() < MAX_DIMENSIONS && consume_prefix(text, "[") {
        let (lower, upper) = (parse_bound(text, ":")?, parse_bound(text, "]")?);
        let length = upper.checked_add(1).and_then(|end| end.checked_sub(lower));
        dimensions.push(Dimension {
            length: length.filter(|&n| n > 0).ok_or(CodecError::InvalidSyntax)?,
            lower_bound: lower,
        });
    }
    if dimensions.is_empty() || consume_prefix(text, "=") {
        Ok(dimensions)
    } else {
        Err(CodecError::UnsupportedFormat)
    }
}

struct ArrayParser<'a> {
    rest: &'a [u8],
    read_element: ElementReader<'a>,
    /// A length is 0 until it is known.
    dimensions: Dimensions,
    has_null: bool,
}

impl ArrayParser<'_> {
    fn consume_token(&mut self, token: &str) -> bool {
        consume_while(&mut self.rest, is_space);
        consume_prefix(&mut self.rest, token)
    }

    fn parse_list(&mut self, level: usize, out: &mut Vec<u8>) -> CodecResult {
        let mut length = 0;
        while self.consume_token(if length == 0 { "{" } else { "," }) {
            if level + 1 < self.dimensions.len() {
                self.parse_list(level + 1, out)?
            } else {
                self.parse_item(out)?
            }
            length += 1;
        }
        let expected_length = std::mem::replace(&mut self.dimensions[level].length, length);
        // Versions of Postgres differ in which non-rectangular and partly quoted forms they accept.
        let is_rectangular = length > 0 && (expected_length == 0 || expected_length == length);
        if is_rectangular && self.consume_token("}") {
            Ok(())
        } else {
            Err(CodecError::UnsupportedFormat)
        }
    }

    fn parse_item(&mut self, out: &mut Vec<u8>) -> CodecResult {
        let mut unescaped = Vec::new();
        let text = if self.consume_token("\"") {
            let is_plain_byte = |byte| byte != b'"' && byte != b'\\';
            let mut text = consume_while(&mut self.rest, is_plain_byte);
            while consume_prefix(&mut self.rest, "\\") {
                unescaped.extend_from_slice(text);
                unescaped.extend(self.rest.split_off_first());
                text = consume_while(&mut self.rest, is_plain_byte);
            }
            if !consume_prefix(&mut self.rest, "\"") {
                return Err(CodecError::InvalidSyntax);
            }
            if !unescaped.is_empty() {
                unescaped.extend_from_slice(text);
                text = &unescaped;
            }
            Some(text)
        } else {
            match trim_whitespace(consume_while(&mut self.rest, |byte| !b"{},\"\\".contains(&byte)))
            {
                [] => return Err(CodecError::UnsupportedFormat),
                text => Some(text).filter(|text| !text.eq_ignore_ascii_case(b"null")),
            }
        };
        self.has_null |= text.is_none();
        put_element(text, out, self.read_element)
    }
}
