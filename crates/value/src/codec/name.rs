//! The type `name`. Its length limit is in bytes of the database's encoding, so a value can exceed
//! it in UTF-8.

use crate::Result;
use crate::collation::Locale;
use crate::error::{format_excerpt, refuse};

const MAX_NAME_BYTES: usize = 63;
/// The maximum width of a character in any server encoding.
const MAX_CHARACTER_BYTES: usize = 4;

/// Whether no such name can exist in the database.
pub(super) fn is_too_long(name: &str, locale: &Locale) -> bool {
    match locale.get_known_encoding() {
        None | Some("UTF8") => name.len() > MAX_NAME_BYTES,
        Some(_) => name.chars().count() > MAX_NAME_BYTES,
    }
}

/// Truncates `text` as Postgres does, or fails if its encoded length is unknown.
pub(super) fn truncate_name<'a>(text: &'a str, locale: &Locale) -> Result<&'a str> {
    let characters =
        &text[..text.char_indices().nth(MAX_NAME_BYTES).map_or(text.len(), |(offset, _)| offset)];
    let get_max_width =
        |character: char| if character.is_ascii() { 1 } else { MAX_CHARACTER_BYTES };
    match locale.get_known_encoding() {
        Some("UTF8") => Ok(&text[..text.floor_char_boundary(MAX_NAME_BYTES)]),
        // Among the other supported encodings, only the EUC ones have multibyte characters.
        Some(encoding) if !encoding.starts_with("EUC_") => Ok(characters),
        _ if characters.chars().map(get_max_width).sum::<usize>() <= MAX_NAME_BYTES => {
            Ok(characters)
        }
        _ => refuse!(
            "\"{}\" may be too long for type name; give it type text",
            format_excerpt(text.as_bytes())
        ),
    }
}
