//! Rewrites two forms in the tokens of an indexes file, before they are parsed.
//!
//! - `pg_dump` writes a comparison of citext values as
//!   `(email OPERATOR(public.=) 'x'::public.citext)`. A schema can select another operator:
//!   `OPERATOR(pg_catalog.=)` is case-sensitive. So the schema is removed only if it is that of a
//!   citext type in the same parentheses.
//! - An index's normalized text does not quote a type or schema with a name such as `position`,
//!   where Postgres's grammar requires quotes. They are added, so that stored text always parses.

use outrigger_pg::keywords::is_column_name_keyword;
use outrigger_value::Type;

use crate::syntax::{Token, TokenKind};

/// `OPERATOR ( schema . symbol )`
const QUALIFIED_OPERATOR_TOKEN_COUNT: usize = 6;

/// The maximum distance between a qualified operator and the citext type.
const MAX_SEARCH_TOKENS: usize = 64;

pub fn rewrite_tokens<'a>(tokens: &[Token<'a>]) -> Vec<Token<'a>> {
    let mut output_tokens = Vec::with_capacity(tokens.len());
    let (mut index, mut follows_operator) = (0, false);
    while let Some(token) = tokens.get(index) {
        let symbol = match_citext_operator(tokens, index);
        let mut token = symbol.unwrap_or(token).clone();
        token.follows_space |= symbol.is_some() || follows_operator;
        if is_keyword_used_as_type(tokens, index) {
            token.text = format!("\"{}\"", token.text.to_ascii_lowercase()).into();
            token.kind = TokenKind::Ident;
        }
        output_tokens.push(token);
        follows_operator = symbol.is_some();
        index += if follows_operator { QUALIFIED_OPERATOR_TOKEN_COUNT } else { 1 };
    }
    output_tokens
}

fn is_keyword_used_as_type(tokens: &[Token<'_>], index: usize) -> bool {
    let [.., previous, token] = &tokens[..=index] else { return false };
    let is_schema = tokens.get(index + 1).is_some_and(|next| next.kind == TokenKind::Ascii46);
    matches!(previous.kind, TokenKind::Typecast | TokenKind::As)
        && is_column_name_keyword(&token.text.to_ascii_lowercase())
        && (is_schema || Type::from_sql_name(&token.text).is_none())
}

/// The symbol of the qualified citext operator that starts at `index`, if one does.
fn match_citext_operator<'t, 'a>(tokens: &'t [Token<'a>], index: usize) -> Option<&'t Token<'a>> {
    use TokenKind::{Ascii40, Ascii41, Ascii46, Operator};
    let [operator, open, schema, period, symbol, close] = tokens[index..].first_chunk()?;
    let is_qualified_operator = [operator.kind, open.kind, period.kind, close.kind]
        == [Operator, Ascii40, Ascii46, Ascii41];
    let schema =
        is_qualified_operator.then(|| fold_name(schema)).filter(|name| name != "pg_catalog")?;
    let start = index - count_tokens_at_depth(tokens[..index].iter().rev(), Ascii41, Ascii40);
    let end = index + count_tokens_at_depth(tokens[index..].iter(), Ascii40, Ascii41);
    let is_citext =
        |window: &[Token<'_>]| fold_name(&window[0]) == schema && fold_name(&window[2]) == "citext";
    tokens[start..end].windows(3).any(is_citext).then_some(symbol)
}

/// The number of `tokens` before the first `close_kind` that has no `open_kind` among them.
fn count_tokens_at_depth<'a>(
    tokens: impl Iterator<Item = &'a Token<'a>>,
    open_kind: TokenKind,
    close_kind: TokenKind,
) -> usize {
    let mut depth = 0;
    let is_inside = |token: &&Token<'_>| {
        depth += i32::from(token.kind == open_kind) - i32::from(token.kind == close_kind);
        depth >= 0
    };
    tokens.take(MAX_SEARCH_TOKENS).take_while(is_inside).count()
}

fn fold_name(token: &Token<'_>) -> String {
    match token.text.strip_prefix('"') {
        Some(quoted_name) => quoted_name.trim_suffix('"').to_owned(),
        None => token.text.to_ascii_lowercase(),
    }
}
