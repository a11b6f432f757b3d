//! Replaces the literals of a `SELECT` by parameters in one pass, without the parser, so that texts
//! which differ only in their values share a cached plan.
//!
//! A literal is replaced if it is the right operand of a condition in WHERE, or follows LIMIT or
//! OFFSET. Any other stays in the text, so `doc ->> 'k'` still matches its index and `ORDER BY 1`
//! its column. The pass returns `None` for any text that it might tokenize differently from
//! Postgres's scanner.

use std::borrow::Cow;
use std::fmt::Write;

use outrigger_pg::Oid;
use outrigger_value::Type;
use smallvec::SmallVec;

use crate::{Lookup, Statement, parse};

/// A query whose literals are replaced by parameters, and whose comments are removed.
#[derive(Debug, Default)]
pub struct ParameterizedQuery<'a> {
    pub template: String,
    /// For a number, the type that Postgres gives it. For a string, 0, so that it is inferred.
    pub types: SmallVec<Oid, 8>,
    /// The value of each parameter, as text.
    pub values: SmallVec<Cow<'a, str>, 8>,
}

impl<'a> ParameterizedQuery<'a> {
    /// Returns `None` unless `text` is one `SELECT` with a FROM and no parameter.
    pub fn new(text: &'a str) -> Option<Self> {
        if text.contains('\0') {
            return None;
        }
        let body = text.trim_ascii_end().trim_end_matches(';');
        let mut query =
            ParameterizedQuery { template: String::with_capacity(text.len()), ..Self::default() };
        let (mut state, mut offset, mut copied_offset) = (LexerState::default(), 0, 0);
        while offset < body.len() {
            let (token, length) = scan_token(&body[offset..], state.is_value_expected)?;
            let lexeme = &body[offset..offset + length];
            let is_parameterized = state.consume_token(token, lexeme)?;
            if is_parameterized || token == TokenKind::Comment {
                query.template.extend([&body[copied_offset..offset], " "]);
                copied_offset = offset + length;
            }
            if is_parameterized {
                query.push_parameter(token, lexeme);
            }
            offset += length;
        }
        query.template.push_str(&body[copied_offset..]);
        state.has_from.then_some(query)
    }

    /// Parses the template. Its plan binds only values for which the original text would get the
    /// same plan. After `None` or any later error, the caller must parse the original text.
    pub fn parse(&self) -> Option<Lookup> {
        match &parse(&self.template).ok()?[..] {
            [Statement::Lookup(lookup)] => Some(lookup.as_template()),
            _ => None,
        }
    }

    fn push_parameter(&mut self, token: TokenKind, lexeme: &'a str) {
        let (ty, value) = match token {
            TokenKind::Number => (Type::from_number_literal(lexeme).get_oid(), lexeme.into()),
            _ => match &lexeme[1..lexeme.len() - 1] {
                text if text.contains('\'') => (Oid(0), text.replace("''", "'").into()),
                text => (Oid(0), text.into()),
            },
        };
        self.types.push(ty);
        self.values.push(value);
        write!(self.template, "${} ", self.values.len()).expect("writing to a String cannot fail");
    }
}

#[derive(Clone, Copy, PartialEq)]
enum TokenKind {
    Space,
    Comment,
    /// Digits, with an optional sign and decimal point.
    Number,
    String,
    Other,
}

/// The first token of `text`, and its length. A number includes a leading `-` if `can_be_signed`.
fn scan_token(text: &str, can_be_signed: bool) -> Option<(TokenKind, usize)> {
    let bytes = text.as_bytes();
    let find_run_end = |start: usize, is_part: fn(&u8) -> bool| {
        start + bytes[start..].iter().take_while(|byte| is_part(byte)).count()
    };
    Some(match bytes {
        [b' ' | b'\t' | b'\n' | b'\r', ..] => (TokenKind::Space, 1),
        [b'-', b'-', ..] => (TokenKind::Comment, find_run_end(0, |byte| !b"\n\r".contains(byte))),
        [b'/', b'*', ..] => {
            let end = 2 + text[2..].find("*/")? + 2;
            (!text[2..end].contains("/*")).then_some((TokenKind::Comment, end))?
        }
        [b'\'', ..] => (TokenKind::String, get_quoted_length(text, '\'')?),
        [b'"', ..] => (TokenKind::Other, get_quoted_length(text, '"')?),
        [b'(' | b')' | b'[' | b']' | b',' | b':', ..] => (TokenKind::Other, 1),
        [first, rest @ ..]
            if is_word_byte(first)
                || (can_be_signed
                    && *first == b'-'
                    && rest.first().is_some_and(u8::is_ascii_digit)) =>
        {
            let (word, remainder) = text.split_at(find_run_end(1, is_word_byte));
            // A cast binds tighter than a sign, and a comment could precede its `::`.
            let can_be_cast = || remainder.trim_ascii_start().starts_with([':', '/', '-']);
            match word.strip_prefix('-') {
                // A string with a prefix, such as E'…'.
                _ if remainder.starts_with('\'') => return None,
                None if is_number(word) => (TokenKind::Number, word.len()),
                Some(digits) if is_number(digits) && !can_be_cast() => {
                    (TokenKind::Number, word.len())
                }
                _ => (TokenKind::Other, word.len()),
            }
        }
        _ => match &text[..find_run_end(0, |byte| b"+-*/<>=~!#|".contains(byte))] {
            operator
                if operator.is_empty()
                    || ["--", "/*"]
                        .iter()
                        .any(|comment_start| operator.contains(comment_start)) =>
            {
                return None;
            }
            operator @ ("=-" | "<-" | "<=-" | ">-" | ">=-" | "<>-") => {
                (TokenKind::Other, operator.len() - 1)
            }
            operator => (TokenKind::Other, operator.len()),
        },
    })
}

/// Includes the period, so that the second part of `t.limit` is not read as a keyword.
fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.".contains(byte)
}

fn is_number(word: &str) -> bool {
    word.splitn(2, '.')
        .all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The length of the quoted token at the start of `text`, in which a doubled `quote` is an escape.
fn get_quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut end = 0;
    while let Some(quoted_text) = text[end..].strip_prefix(quote) {
        end += quoted_text.find(quote)? + 2;
    }
    Some(end)
}

/// The context of the next token.
#[derive(Default)]
struct LexerState {
    has_select: bool,
    has_from: bool,
    /// Whether the current clause is WHERE, LIMIT or OFFSET.
    can_parameterize: bool,
    /// Whether the next token starts the right operand of a condition, or a row count.
    is_value_expected: bool,
    /// `is_value_expected` for the items of each open bracket.
    bracket_stack: SmallVec<bool, 16>,
    /// Whether the next AND is part of a BETWEEN.
    is_inside_between: bool,
    previous_token: Option<TokenKind>,
}

impl LexerState {
    /// Advances past a token, and returns whether to replace it by a parameter.
    fn consume_token(&mut self, token: TokenKind, lexeme: &str) -> Option<bool> {
        if matches!(token, TokenKind::Space | TokenKind::Comment) {
            return Some(false);
        }
        // Whether two strings are concatenated depends on the comments between them.
        if token == TokenKind::String && self.previous_token == Some(token) {
            return None;
        }
        let mut buffer = [0; "between".len()];
        let word = buffer.get_mut(..lexeme.len()).map_or(&[][..], |word| {
            word.copy_from_slice(lexeme.as_bytes());
            word.make_ascii_lowercase();
            word
        });
        match word {
            b"select" => (self.has_select, self.can_parameterize) = (true, false),
            _ if !self.has_select => return None,
            b"from" => self.has_from = true,
            b"where" | b"limit" | b"offset" => self.can_parameterize = true,
            b"order" => self.can_parameterize = false,
            b"between" => self.is_inside_between = true,
            b"(" | b"[" => self.bracket_stack.push(self.is_value_expected),
            b")" | b"]" => self.bracket_stack.pop().map(drop)?,
            _ => {}
        }
        let is_parameterized =
            token != TokenKind::Other && self.is_value_expected && self.can_parameterize;
        self.is_value_expected = match word {
            // `1 = 1` keeps its literals, so that the planner can fold it.
            b"=" | b"<>" | b"!=" | b"<" | b"<=" | b">" | b">=" => {
                self.previous_token != Some(TokenKind::Number)
            }
            b"in" | b"between" | b"like" | b"ilike" | b"||" | b"limit" | b"offset" => true,
            b"and" => std::mem::take(&mut self.is_inside_between),
            b"," => self.bracket_stack.last() == Some(&true),
            b"(" | b"[" | b"any" | b"all" | b"array" | b"row" | b"cast" | b"lower" | b"upper" => {
                self.is_value_expected
            }
            _ => false,
        };
        self.previous_token = Some(token);
        Some(is_parameterized)
    }
}
