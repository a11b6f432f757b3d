//! LIKE patterns.
//!
//! `%` splits a pattern into segments that each match a fixed number of characters. The first is
//! anchored at the start of the text and the last at its end. For each of the others, the leftmost
//! match leaves the most text for the rest, so the matcher never backtracks across segments.
//!
//! Searching for a segment takes linear time unless it contains `_`. Then each candidate position
//! is tried, and charged to the budget.

use std::str::Chars;

use memchr::memmem;
use smallvec::SmallVec;

use crate::budget::charge_work;
use crate::error::refuse;
use crate::{Result, ValueError};

const MAX_PATTERN_BYTES: usize = 4096;
/// The work of decoding and comparing one byte of a pattern.
const PATTERN_BYTE_WORK: usize = 4;

#[derive(PartialEq)]
enum Token {
    Literal(char),
    AnyCharacter,
    AnySequence,
    DanglingEscape,
}

#[derive(Clone)]
struct Tokens<'a> {
    characters: Chars<'a>,
    escape: Option<char>,
}

impl Iterator for Tokens<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        Some(match self.characters.next()? {
            c if Some(c) == self.escape => {
                self.characters.next().map_or(Token::DanglingEscape, Token::Literal)
            }
            '_' => Token::AnyCharacter,
            '%' => Token::AnySequence,
            c => Token::Literal(c),
        })
    }
}

impl<'a> Tokens<'a> {
    fn new(pattern: &'a [u8], escape: Option<char>) -> Self {
        Tokens { characters: str::from_utf8(pattern).unwrap_or_default().chars(), escape }
    }

    /// Removes and returns the segment before the next `%`. `None` if there is no `%`.
    fn split_off_segment(&mut self) -> Option<Tokens<'a>> {
        let (pattern, mut rest) = (self.characters.as_str(), self.clone());
        rest.find(|token| *token == Token::AnySequence)?;
        let segment = &pattern[..pattern.len() - rest.characters.as_str().len() - 1];
        *self = rest;
        Some(Tokens { characters: segment.chars(), escape: self.escape })
    }
}

pub(super) fn check_pattern(pattern: &[u8], escape: Option<char>) -> Result<()> {
    if pattern.len() > MAX_PATTERN_BYTES {
        refuse!("a LIKE pattern may have at most {MAX_PATTERN_BYTES} bytes");
    }
    match Tokens::new(pattern, escape).last() {
        Some(Token::DanglingEscape) => Err(ValueError::DanglingEscape),
        _ => Ok(()),
    }
}

/// The text that every match of the pattern starts with, for `KeyCodec::encode_prefix`.
pub fn get_like_prefix(pattern: &[u8], escape: Option<char>) -> Vec<u8> {
    let to_literal = |token| if let Token::Literal(c) = token { Some(c) } else { None };
    Tokens::new(pattern, escape).map_while(to_literal).collect::<String>().into_bytes()
}

/// `None` if `text` is not UTF-8. The result is arbitrary once a charge has failed.
pub(super) fn is_match(text: &[u8], pattern: &[u8], escape: Option<char>) -> Option<bool> {
    charge_work(text.len() + PATTERN_BYTE_WORK * pattern.len()).ok()?;
    Some(match_segments(str::from_utf8(text).ok()?, Tokens::new(pattern, escape)) == Some(""))
}

/// Returns the text that is left after the last segment, or `None` if a segment does not match.
fn match_segments<'t>(text: &'t str, mut pattern: Tokens<'_>) -> Option<&'t str> {
    let Some(first_segment) = pattern.split_off_segment() else {
        return strip_segment(text, pattern);
    };
    let mut text = strip_segment(text, first_segment)?;
    while let Some(segment) = pattern.split_off_segment() {
        text = skip_past_segment(text, segment)?;
    }
    let mut prefix = text.chars();
    pattern.clone().try_for_each(|_| prefix.next_back().map(drop))?;
    strip_segment(&text[prefix.as_str().len()..], pattern)
}

/// Returns the text after `segment`, if `text` starts with a match of it.
fn strip_segment<'t>(text: &'t str, mut segment: Tokens<'_>) -> Option<&'t str> {
    let mut characters = text.chars();
    let is_match = segment.all(|token| {
        characters
            .next()
            .is_some_and(|c| token == Token::AnyCharacter || token == Token::Literal(c))
    });
    is_match.then_some(characters.as_str())
}

/// Returns the text after the leftmost match of `segment`.
fn skip_past_segment<'t>(mut text: &'t str, mut segment: Tokens<'_>) -> Option<&'t str> {
    let mut literal_prefix = SmallVec::<u8, 64>::new();
    while let mut rest = segment.clone()
        && let Some(token) = rest.next()
    {
        match token {
            Token::Literal(c) => literal_prefix.extend(c.encode_utf8(&mut [0; 4]).bytes()),
            // `%_` is equivalent to `_%`.
            _ if literal_prefix.is_empty() => text = skip_character(text)?,
            _ => break,
        }
        segment = rest;
    }
    let attempt_work = literal_prefix.len() + PATTERN_BYTE_WORK * segment.characters.as_str().len();
    loop {
        charge_work(attempt_work).ok()?;
        text = &text[memmem::find(text.as_bytes(), &literal_prefix)?..];
        if let Some(rest) = strip_segment(&text[literal_prefix.len()..], segment.clone()) {
            return Some(rest);
        }
        text = skip_character(text)?;
    }
}

fn skip_character(text: &str) -> Option<&str> {
    let mut characters = text.chars();
    characters.next().map(|_| characters.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The definition of LIKE, in exponential time.
    fn is_match_by_definition(text: &str, mut pattern: Tokens<'_>) -> bool {
        let matches_rest = |pattern: &Tokens<'_>| {
            skip_character(text).is_some_and(|rest| is_match_by_definition(rest, pattern.clone()))
        };
        let whole_pattern = pattern.clone();
        match pattern.next() {
            None => text.is_empty(),
            Some(Token::AnySequence) => {
                is_match_by_definition(text, pattern) || matches_rest(&whole_pattern)
            }
            Some(Token::AnyCharacter) => matches_rest(&pattern),
            Some(Token::Literal(c)) => text.starts_with(c) && matches_rest(&pattern),
            Some(Token::DanglingEscape) => false,
        }
    }

    fn list_strings(alphabet: &str, max_length: usize) -> Vec<String> {
        let suffixes =
            if max_length == 0 { vec![] } else { list_strings(alphabet, max_length - 1) };
        let strings =
            alphabet.chars().flat_map(|c| suffixes.iter().map(move |s| format!("{c}{s}")));
        strings.chain([String::new()]).collect()
    }

    #[test]
    fn matcher_agrees_with_the_definition_on_all_short_inputs() {
        let texts = list_strings("aé%", 4);
        for pattern in list_strings("aé%_", 5) {
            for escape in [None, Some('é'), Some('%')] {
                let tokens = Tokens::new(pattern.as_bytes(), escape);
                for text in &texts {
                    assert_eq!(
                        is_match(text.as_bytes(), pattern.as_bytes(), escape),
                        Some(is_match_by_definition(text, tokens.clone())),
                        "{text:?} LIKE {pattern:?} ESCAPE {escape:?}"
                    );
                }
            }
        }
    }
}
