//! The server encodings in which different strings convert to the same UTF-8.
//!
//! The source sends UTF-8, in which such strings are equal, although Postgres compares them as
//! unequal. Every other encoding that converts to UTF-8 has one code for each character.

use crate::codec::array::Array;
use crate::collation::is_ambiguous_encoding;
use crate::error::refuse;
use crate::{Expr, Kind, Op, Result};

/// The characters that have several codes in EUC_JP, from vendors' extensions, and U+00A6, which a
/// round trip converts to U+FFE4.
const AMBIGUOUS_IN_EUC_JP: &str = "№℡ⅠⅡⅢⅣⅤⅥⅦⅧⅨⅩ√∠∩∪∫∵≒≡⊥㈱\u{a6}";
/// EUC_JIS_2004 has 25 characters that are pairs of code points in Unicode. These constants list
/// the first and the second code points of the pairs.
const FIRST_IN_EUC_JIS_2004_PAIRS: &str = "æɔʌəɚ˥˩かきくけこカキクケコセツトㇷ";
const SECOND_IN_EUC_JIS_2004_PAIRS: &str = "\u{300}\u{301}˥˩\u{309a}";

impl Expr {
    /// Refuses an operation whose result on UTF-8 can differ from that in the database's encoding.
    pub(crate) fn require_exact_in_encoding(&self) -> Result<()> {
        let [left, other_args @ ..] = self.get_args() else { return Ok(()) };
        let left_type = left.get_result_type();
        let encoding =
            left_type.get_locale().get_known_encoding().filter(|name| is_ambiguous_encoding(name));
        let Some(encoding) = encoding else { return Ok(()) };
        let (op, ty) = (self.get_op(), self.get_result_type());
        let right = match (op, other_args) {
            (Op::Cast, _) if encoding == "EUC_JIS_2004" && ty.get_kind().is_string() => {
                if ty.get_typmod() >= 0 && ty.get_typmod() != left_type.get_typmod() {
                    refuse!("characters cannot be counted in {encoding}; cast to text");
                }
                return Ok(());
            }
            (
                Op::Compare(_) | Op::NotDistinct | Op::Any | Op::Like { .. } | Op::Json(_),
                [right],
            ) => right,
            _ => return Ok(()),
        };
        let right_type = right.get_result_type();
        let kind = right_type.get_element_type().unwrap_or(right_type).get_kind();
        if kind.is_string() && right.has_column_reference() {
            refuse!("two text columns cannot be compared exactly in {encoding}; query the source");
        }
        let Some(Some(value)) = right.as_constant() else { return Ok(()) };
        let is_pattern = matches!(op, Op::Like { .. });
        let check_text = |text| require_unambiguous(encoding, text, is_pattern);
        match right_type.get_element_type() {
            _ if !kind.is_string() && kind != Kind::Enum => Ok(()),
            Some(_) => {
                let array = Array::parse(value)
                    .map_err(|error| right_type.convert_codec_error(error, &[]))?;
                array.iter_elements().flatten().try_for_each(check_text)
            }
            None => check_text(value),
        }
    }
}

fn require_unambiguous(encoding: &str, text: &[u8], is_pattern: bool) -> Result<()> {
    let text = String::from_utf8_lossy(text);
    let is_ambiguous = |&(offset, character): &(usize, char)| match encoding {
        "EUC_JP" => AMBIGUOUS_IN_EUC_JP.contains(character),
        // Every character of its first plane has a code of two bytes and one of four.
        "EUC_TW" => !character.is_ascii(),
        // On UTF-8, a wildcard could match one code point of a pair.
        _ if is_pattern && character == '_' => true,
        _ if is_pattern && text[offset + character.len_utf8()..].starts_with('%') => {
            FIRST_IN_EUC_JIS_2004_PAIRS.contains(character)
                || SECOND_IN_EUC_JIS_2004_PAIRS.contains(character)
        }
        _ => SECOND_IN_EUC_JIS_2004_PAIRS.contains(character),
    };
    match text.char_indices().find(is_ambiguous) {
        Some((_, character)) => refuse!(
            "\"{character}\" cannot be matched exactly in a database whose encoding is {encoding}; \
             query the source"
        ),
        None => Ok(()),
    }
}
