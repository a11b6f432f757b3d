//! Compares a whole statement with a known one, token by token.
//!
//! White space, the letter case of unquoted words, the schema `pg_catalog` and a final semicolon
//! are ignored.

use std::borrow::Cow;

const FNV_OFFSET_BASIS: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x100_0000_01b3;

pub enum Pattern {
    /// The statement. A literal can replace its `$1`.
    Text(&'static str),
    /// For a long statement: the 64-bit FNV-1a hash of its tokens, each followed by a space.
    Hash(u64),
}

/// Where the one argument of a statement comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Argument {
    Absent,
    Parameter,
    Literal(String),
}

impl Pattern {
    /// `tokens` is the result of [`split_tokens`]. Returns `None` if they do not match.
    pub fn match_tokens(&self, tokens: &[Cow<'_, str>]) -> Option<Argument> {
        let expected_tokens = match *self {
            Pattern::Text(text) => split_tokens(text),
            Pattern::Hash(hash) => {
                return (compute_hash(tokens) == hash).then_some(Argument::Parameter);
            }
        };
        if expected_tokens.len() != tokens.len() {
            return None;
        }
        let mut argument = Argument::Absent;
        for (expected, token) in expected_tokens.iter().zip(tokens) {
            match (&**expected, &**token) {
                ("$1", "$1") => argument = Argument::Parameter,
                ("$1", literal) => argument = Argument::Literal(parse_literal(literal)?),
                _ if expected == token => {}
                _ => return None,
            }
        }
        Some(argument)
    }
}

fn compute_hash(tokens: &[Cow<'_, str>]) -> u64 {
    let bytes = tokens.iter().flat_map(|token| token.bytes().chain(*b" "));
    bytes.fold(FNV_OFFSET_BASIS, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME))
}

/// The value of an unsigned integer, or of a string with no quote or backslash in it.
fn parse_literal(token: &str) -> Option<String> {
    if token.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(token.to_owned());
    }
    let text = token.strip_prefix('\'')?.strip_suffix('\'')?;
    (!text.contains('\\')).then(|| text.to_owned())
}

/// Words, strings and single other characters. No pattern contains a comment or a quoted name, so
/// those need no token of their own.
pub fn split_tokens(sql: &str) -> Vec<Cow<'_, str>> {
    let is_in_word =
        |character: char| character.is_ascii_alphanumeric() || matches!(character, '_' | '$');
    let mut tokens: Vec<Cow<'_, str>> = Vec::new();
    let mut remaining_sql = sql.trim_ascii_start();
    while let Some(first_character) = remaining_sql.chars().next() {
        let length = match first_character {
            '\'' => remaining_sql[1..].find('\'').map_or(1, |index| index + 2),
            _ if is_in_word(first_character) => remaining_sql
                .find(|character| !is_in_word(character))
                .unwrap_or(remaining_sql.len()),
            _ => first_character.len_utf8(),
        };
        let (token, suffix) = remaining_sql.split_at(length);
        remaining_sql = suffix.trim_ascii_start();
        tokens.push(match token {
            "'pg_catalog.array_in'" => "'array_in'".into(),
            _ if first_character == '\'' => token.into(),
            _ => token.to_ascii_lowercase().into(),
        });
        if tokens.ends_with(&["pg_catalog", "."].map(Cow::from)) {
            tokens.truncate(tokens.len() - 2);
        } else if tokens.ends_with(&["operator", "(", "=", ")"].map(Cow::from)) {
            tokens.splice(tokens.len() - 4.., ["=".into()]);
        } else if tokens.ends_with(&["operator", "(", ">", ")"].map(Cow::from)) {
            tokens.splice(tokens.len() - 4.., [">".into()]);
        }
    }
    while tokens.pop_if(|token| token == ";").is_some() {}
    tokens
}
