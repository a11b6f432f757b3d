//! Splits text into tokens with Postgres's scanner.

use std::borrow::Cow;

use outrigger_pg::{ClientError, SqlState};
use pg_query::protobuf::KeywordKind;
pub use pg_query::protobuf::Token as TokenKind;

use super::threads::call_pg_query;
use crate::error::{Result, make_too_large_error, make_unexpected_token_error};
use crate::limits::{MAX_RESCANNED_BYTES, MAX_TOKENS};

/// The scanner holds three copies of each 16-byte token, beside which a [`Token`] is built.
const SCAN_BYTES_PER_TOKEN: usize = 64;

const WHITE_SPACE: [char; 6] = [' ', '\t', '\n', '\r', '\x0b', '\x0c'];

#[derive(Clone, Debug)]
pub struct Token<'a> {
    /// A punctuation character is named by its code: `Ascii40` is `(`. A keyword that follows `.`
    /// or `AS` is an `Ident`, as in `t.order`.
    pub kind: TokenKind,
    pub text: Cow<'a, str>,
    /// The byte offset in the scanned text.
    pub offset: usize,
    /// Whether white space or a comment precedes the token.
    pub follows_space: bool,
}

/// An upper bound of the memory that [`scan_tokens`] needs for `text`.
pub fn estimate_scan_bytes(text: &str) -> usize {
    let separator_count = text.bytes().filter(|byte| !byte.is_ascii_alphanumeric()).count();
    SCAN_BYTES_PER_TOKEN * text.len().min(2 * separator_count + 1)
}

/// The tokens of `text`, without its comments.
pub fn scan_tokens(text: &str) -> Result<Vec<Token<'_>>> {
    use TokenKind::{As, Ascii46, CComment, Ident, Param, SqlComment};
    // For text with no token or comment, `pg_query` builds a slice from a null pointer.
    if text.trim_start_matches(WHITE_SPACE).is_empty() {
        return Ok(Vec::new());
    }
    check_operator_runs(text)?;
    let raw_tokens = call_pg_query(text, pg_query::scan_tokens)?;
    let mut tokens: Vec<Token<'_>> = Vec::with_capacity(raw_tokens.len().min(MAX_TOKENS));
    for (index, raw_token) in raw_tokens.iter().enumerate() {
        if matches!(raw_token.token(), CComment | SqlComment) {
            continue;
        }
        if tokens.len() == MAX_TOKENS {
            let message = format!("the text has more than {MAX_TOKENS} words and symbols");
            return Err(make_too_large_error(message));
        }
        let offset = raw_token.start as usize;
        let next_offset = raw_tokens.get(index + 1).map_or(text.len(), |next| next.start as usize);
        let text = text[offset..next_offset].trim_end_matches(WHITE_SPACE);
        let previous = tokens.last();
        let follows_space = previous.is_none_or(|token| token.offset + token.text.len() < offset);
        let is_keyword = raw_token.keyword_kind() != KeywordKind::NoKeyword;
        let kind = match previous.map(|token| token.kind) {
            Some(Ascii46 | As) if is_keyword => Ident,
            // Postgres rejects `$1a`, but `pg_query` reads it as `$1 a`.
            Some(Param) if !follows_space && (is_keyword || raw_token.token() == Ident) => {
                return Err(make_unexpected_token_error(text));
            }
            _ => raw_token.token(),
        };
        tokens.push(Token { kind, text: text.into(), offset, follows_space });
    }
    Ok(tokens)
}

/// The tokens of each statement that has any.
pub fn split_statements<'a>(tokens: &'a [Token<'a>]) -> impl Iterator<Item = &'a [Token<'a>]> {
    tokens.split(|token| token.kind == TokenKind::Ascii59).filter(|tokens| !tokens.is_empty())
}

/// Rejects text that takes quadratic time to scan. In a run of operator characters, the scanner
/// reads to the end of the run again after each `+` and each `/*`.
fn check_operator_runs(text: &str) -> Result<()> {
    let count_rescanned_bytes = |run: &[u8]| {
        let sign_count = run.iter().filter(|&&byte| byte == b'+').count();
        run.len() * (sign_count + run.windows(2).filter(|pair| pair == b"/*").count())
    };
    let runs = text.as_bytes().split(|byte| !b"+-*/<>=~!@#%^&|`?".contains(byte));
    if runs.map(count_rescanned_bytes).sum::<usize>() <= MAX_RESCANNED_BYTES {
        return Ok(());
    }
    let message = "the text has too long a run of operator characters that contains + or /*";
    Err(ClientError::new(SqlState::STATEMENT_TOO_COMPLEX, message)
        .with_hint("If the run is inside a string, pass that string as a parameter."))
}
