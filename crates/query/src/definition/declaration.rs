//! Formats a stored definition as a statement that declares an index with the same identity.
//!
//! The normalized text is such a statement, with two exceptions:
//!
//! - `b BETWEEN 1 AND 2 AND c` is normalized to `((b >= 1) AND (b <= 2)) AND c`, in which the
//!   grammar merges the two runs of `AND`. So only `BETWEEN` produces a run that starts with
//!   another run.
//! - `a::"varchar"(007)` is normalized to `a::varchar(007)`, which is normalized to
//!   `a::varchar(7)`.

use std::ops::Range;

use outrigger_index::definition::IndexDefinition;

use crate::syntax::{Token, TokenKind, list_outer_tokens, scan_tokens};

/// A byte range of the text, and its replacement.
type Edit = (Range<usize>, &'static str);

/// Returns a `CREATE INDEX` statement whose normalized text is `definition.text`.
pub fn format_declaration(definition: &IndexDefinition) -> String {
    let tokens = scan_tokens(&definition.text).unwrap_or_default();
    let mut edits = Vec::new();
    for index in 0..tokens.len() {
        edits.extend(find_between_edits(&tokens[index..]).into_iter().flatten());
        edits.extend(find_type_name_edits(&tokens[index..]).into_iter().flatten());
    }
    edits.sort_by_key(|(range, _)| range.start);
    let mut text = definition.text.clone();
    edits.into_iter().rev().for_each(|(range, new_text)| text.replace_range(range, new_text));
    text
}

/// If `tokens` are a token that precedes an expression, and then `((x >= a) AND (x <= b)) AND`,
/// returns the edits that give `(x BETWEEN a AND b) AND`.
fn find_between_edits(tokens: &[Token<'_>]) -> Option<[Edit; 4]> {
    use TokenKind::{And, Ascii40, Ascii44, Ascii91, GreaterEquals, LessEquals, Where};
    let (previous, tokens) = tokens.split_first()?;
    matches!(previous.kind, Where | Ascii40 | Ascii44 | Ascii91).then_some(())?;
    let (run, _, tokens) = split_group(tokens)?;
    skip_token(tokens, And)?;
    let (lower, lower_close, tokens) = split_group(run)?;
    let (upper, upper_close, []) = split_group(skip_token(tokens, And)?)? else { return None };
    let find_operator = |tokens: &[Token<'_>], operator| {
        let (index, _) = list_outer_tokens(tokens).find(|(_, kind)| *kind == operator)?;
        Some(get_byte_range(&tokens[index]))
    };
    Some([
        (get_byte_range(&run[0]), ""),
        (find_operator(lower, GreaterEquals)?, "BETWEEN"),
        (lower_close.offset..find_operator(upper, LessEquals)?.end, " AND"),
        (get_byte_range(upper_close), ""),
    ])
}

/// If `tokens` start with a cast whose type modifiers have a spelling such as `007`, returns the
/// edits that quote the first part of the type's name.
fn find_type_name_edits(tokens: &[Token<'_>]) -> Option<[Edit; 2]> {
    let (name, tokens) = skip_token(tokens, TokenKind::Typecast)?.split_first()?;
    let tokens = skip_token(tokens, TokenKind::Ascii46).map_or(Some(tokens), |it| it.get(1..))?;
    let has_other_spelling = split_group(tokens)?.0.iter().any(|Token { kind, text, .. }| {
        *kind == TokenKind::Iconst && !text.parse().is_ok_and(|it: i32| it.to_string() == *text)
    });
    let Range { start, end } = get_byte_range(name);
    (has_other_spelling && !name.text.starts_with('"'))
        .then_some([(start..start, "\""), (end..end, "\"")])
}

/// If `tokens` start with `(`: the tokens inside, the matching `)`, and the tokens after it.
fn split_group<'t, 'a>(
    tokens: &'t [Token<'a>],
) -> Option<(&'t [Token<'a>], &'t Token<'a>, &'t [Token<'a>])> {
    let tokens = skip_token(tokens, TokenKind::Ascii40)?;
    let (length, _) = list_outer_tokens(tokens).find(|(_, kind)| *kind == TokenKind::Ascii41)?;
    Some((&tokens[..length], &tokens[length], &tokens[length + 1..]))
}

/// The tokens after the first, if that has the kind `kind`.
fn skip_token<'t, 'a>(tokens: &'t [Token<'a>], kind: TokenKind) -> Option<&'t [Token<'a>]> {
    tokens.split_first().filter(|(first, _)| first.kind == kind).map(|(_, rest)| rest)
}

fn get_byte_range(token: &Token<'_>) -> Range<usize> {
    token.offset..token.offset + token.text.len()
}
