//! The extraction operators of jsonb.
//!
//! They work on Postgres's own text of the document, in which keys are unique and every nested value
//! has the same text as it would alone. The scan does not recurse, so depth has no limit.

use memchr::memchr2;

use super::JsonStep;
use crate::Kind;
use crate::budget::{NODE_WORK, charge_bytes, charge_work};
use crate::codec::array::Array;
use crate::codec::{JSONB_VERSION, integer};

/// Also returns `None` once a charge has failed.
pub(super) fn extract_value(
    step: JsonStep,
    jsonb: &[u8],
    key: &[u8],
    key_kind: Kind,
) -> Option<Vec<u8>> {
    let document = jsonb.get(1..)?;
    let value = match key_kind {
        Kind::Array => {
            charge_work(key.len()).ok()?;
            Array::parse(key).ok()?.iter_elements().try_fold(document, apply_path_step)?
        }
        // Postgres stores a top-level scalar as a one-element array, so it can be subscripted.
        Kind::Int4 if !matches!(document.first()?, b'[' | b'{') => {
            matches!(integer::decode(key), 0 | -1).then_some(document)?
        }
        Kind::Int4 => find_element(document, integer::decode(key))?,
        _ => find_field(document, key)?,
    };
    charge_bytes(value.len()).ok()?;
    match (step, value) {
        (JsonStep::Field | JsonStep::Path, _) => Some([&[JSONB_VERSION], value].concat()),
        (_, b"null") => None,
        (_, [b'"', ..]) => unquote_string(value),
        _ => Some(value.to_vec()),
    }
}

fn apply_path_step<'a>(value: &'a [u8], step: Option<&[u8]>) -> Option<&'a [u8]> {
    if value.starts_with(b"[") {
        let index =
            str::from_utf8(step?).ok()?.trim_start_matches(|c| matches!(c, ' ' | '\t'..='\r'));
        find_element(value, index.parse::<i32>().ok()?.into())
    } else {
        find_field(value, step?)
    }
}

fn find_element(array: &[u8], index: i64) -> Option<&[u8]> {
    charge_work(NODE_WORK + 2 * array.len()).ok()?;
    let contents = array.strip_prefix(b"[")?.strip_suffix(b"]")?;
    let absolute_index =
        if index < 0 { index + iter_items(contents).count() as i64 } else { index };
    iter_items(contents).nth(usize::try_from(absolute_index).ok()?)
}

fn find_field<'a>(object: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    charge_work(NODE_WORK + object.len()).ok()?;
    let mut items = iter_items(object.strip_prefix(b"{")?.strip_suffix(b"}")?);
    loop {
        let (key, value) = (items.next()?, items.next()?);
        let is_match = match key.get(1..key.len() - 1)? {
            escaped_key if escaped_key.contains(&b'\\') => unquote_string(key)? == name,
            plain_key => plain_key == name,
        };
        if is_match {
            return Some(value);
        }
    }
}

fn unquote_string(string: &[u8]) -> Option<Vec<u8>> {
    serde_json::from_slice::<String>(string).ok().map(String::into_bytes)
}

/// The values, or the keys and values, between a container's brackets.
fn iter_items(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let item = rest.split_off(..get_value_length(rest)?).filter(|item| !item.is_empty())?;
        rest = rest.get(", ".len()..).unwrap_or_default();
        Some(item)
    })
}

fn get_value_length(text: &[u8]) -> Option<usize> {
    let (mut offset, mut depth) = (0, 0_isize);
    while let Some(&byte) = text.get(offset) {
        match byte {
            b',' | b':' if depth == 0 => break,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            b'"' => loop {
                offset += 1 + memchr2(b'"', b'\\', text.get(offset + 1..)?)?;
                if text[offset] == b'"' {
                    break;
                }
                offset += 1;
            },
            _ => {}
        }
        offset += 1;
    }
    Some(offset)
}
