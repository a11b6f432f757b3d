//! `bytea` and `uuid`, whose canonical form is their raw bytes.

use super::scan::{consume_prefix, consume_while, validate_utf8};
use super::{CodecError, CodecResult};
use crate::ByteaOutput;

fn take_hex_byte(text: &mut &[u8]) -> CodecResult<u8> {
    let decode_nibble = |digit: u8| char::from(digit).to_digit(16).ok_or(CodecError::InvalidSyntax);
    let pair = text.split_off(..2).ok_or(CodecError::InvalidSyntax)?;
    Ok((decode_nibble(pair[0])? << 4 | decode_nibble(pair[1])?) as u8)
}

fn print_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let encode_nibble = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.extend(bytes.iter().flat_map(|byte| [encode_nibble(byte >> 4), encode_nibble(byte & 0xf)]));
}

pub(super) fn parse_bytea(text: &[u8], out: &mut Vec<u8>) -> CodecResult {
    let Some(mut hex) = text.strip_prefix(b"\\x") else {
        return parse_escapes(validate_utf8(text)?.as_bytes(), out);
    };
    loop {
        consume_while(&mut hex, |byte| matches!(byte, b' ' | b'\n' | b'\t' | b'\r'));
        if hex.is_empty() {
            return Ok(());
        }
        out.push(take_hex_byte(&mut hex)?);
    }
}

fn parse_escapes(mut text: &[u8], out: &mut Vec<u8>) -> CodecResult {
    loop {
        let byte;
        (byte, text) = match text {
            [] => return Ok(()),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a & 7) << 6 | (b & 7) << 3 | c & 7, rest)
            }
            [b'\\', ..] => return Err(CodecError::InvalidSyntax),
            [byte, rest @ ..] => (*byte, rest),
        };
        out.push(byte);
    }
}

pub(super) fn print_bytea(value: &[u8], format: ByteaOutput, out: &mut Vec<u8>) {
    if format == ByteaOutput::Hex {
        out.extend_from_slice(b"\\x");
        return print_hex(value, out);
    }
    for &byte in value {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b' '..=b'~' => out.push(byte),
            _ => out.extend([b'\\', b'0' + (byte >> 6), b'0' + (byte >> 3 & 7), b'0' + (byte & 7)]),
        }
    }
}

/// Braces are optional, and so is a hyphen after any group of four digits.
pub(super) fn parse_uuid(text: &[u8], out: &mut Vec<u8>) -> CodecResult {
    let mut rest = text.strip_prefix(b"{").and_then(|text| text.strip_suffix(b"}")).unwrap_or(text);
    for group in 0..8 {
        if group > 0 {
            consume_prefix(&mut rest, "-");
        }
        out.extend([take_hex_byte(&mut rest)?, take_hex_byte(&mut rest)?]);
    }
    if rest.is_empty() { Ok(()) } else { Err(CodecError::InvalidSyntax) }
}

pub(super) fn print_uuid(mut value: &[u8], out: &mut Vec<u8>) -> CodecResult {
    for length in [4, 2, 2, 2] {
        print_hex(value.split_off(..length).ok_or(CodecError::InvalidBinary)?, out);
        out.push(b'-');
    }
    print_hex(value, out);
    Ok(())
}
