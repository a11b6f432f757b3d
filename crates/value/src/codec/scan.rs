//! Functions that trim text, or consume tokens from its front.

use crate::{Result, ValueError};

/// C's `isspace`, which unlike Rust's includes the vertical tab.
pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

pub(super) fn trim_whitespace(mut text: &[u8]) -> &[u8] {
    while let [first, rest @ ..] = text
        && is_space(*first)
    {
        text = rest;
    }
    while let [rest @ .., last] = text
        && is_space(*last)
    {
        text = rest;
    }
    text
}

/// A char(n) without its padding.
pub(crate) fn trim_padding(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// Consumes `prefix`, in any letter case, and returns whether `text` started with it.
pub(super) fn consume_prefix(text: &mut &[u8], prefix: &str) -> bool {
    let has_prefix =
        text.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()));
    has_prefix && text.split_off(..prefix.len()).is_some()
}

/// Consumes an optional sign, and returns whether it was a minus.
pub(super) fn consume_sign(text: &mut &[u8]) -> bool {
    !consume_prefix(text, "+") && consume_prefix(text, "-")
}

pub(super) fn consume_while<'a>(text: &mut &'a [u8], predicate: impl Fn(u8) -> bool) -> &'a [u8] {
    let (prefix, rest) = text.split_at(text.iter().take_while(|&&byte| predicate(byte)).count());
    *text = rest;
    prefix
}

pub(super) fn consume_digits<'a>(text: &mut &'a [u8]) -> &'a [u8] {
    consume_while(text, |byte| byte.is_ascii_digit())
}

/// Also rejects NUL bytes, which Postgres does not allow in text.
pub(super) fn validate_utf8(text: &[u8]) -> Result<&str> {
    let valid_text = str::from_utf8(text).ok().filter(|_| memchr::memchr(0, text).is_none());
    valid_text.ok_or(ValueError::InvalidEncoding)
}
