//! Bounds the depth of a statement's parse tree from its tokens, before the tree is built.
//!
//! Serializing, decoding and dropping the tree all recurse. In Postgres's grammar, a tree grows
//! deeper only by:
//!
//! - Brackets, which are counted.
//! - Operators, casts and subscripts. A chain of them ends at a comma, `AND` or `OR`, and has a
//!   token that is no operand for each of its levels. A run of `AND` or `OR` is one flat node.
//! - `CASE`, joins and set operations. Their chains continue past commas and `AND`, so they are
//!   rejected here. None of them is supported.
//!
//! The size of a tree is linear in its tokens, except that `UPDATE … SET (a, b) = value` has a copy
//! of `value` for each column. Nested, that is exponential, so it is rejected here too.

use outrigger_pg::{ClientError, SqlState};

use super::scanner::{Token, TokenKind};
use crate::error::{Result, make_too_deep_error, make_unsupported_error};
use crate::limits::{MAX_EXPRESSION_TOKENS, MAX_NESTING_DEPTH};

/// The bound overestimates the depth, since one level can have many tokens, as in
/// `IS NOT DISTINCT FROM`. The conversion of the tree enforces [`MAX_NESTING_DEPTH`] exactly.
const MAX_DEPTH_BOUND: usize = 16 * MAX_NESTING_DEPTH;

/// The levels that a pair of brackets can add with no operator: a subquery, its clause, an item of
/// the clause, `OR` and `AND`.
const LEVELS_PER_BRACKET: usize = 5;

/// The state of the statement outside all brackets, or of one open bracket.
#[derive(Default)]
struct BracketState {
    /// Counts all tokens between commas.
    length: RunCounter,
    /// Counts the tokens that are no operands, between commas, `AND` and `OR`.
    depth: RunCounter,
    /// Whether the next `AND` is part of a `BETWEEN`.
    is_inside_between: bool,
    /// Whether the word `UPDATE` has occurred since the last comma.
    follows_update: bool,
    /// Whether the `SET` of an `UPDATE` has occurred.
    is_inside_assignments: bool,
}

/// Finds the maximum, over runs of tokens, of a run's count plus that of its largest bracket.
#[derive(Default)]
struct RunCounter {
    run_count: usize,
    bracket_count: usize,
    max_count: usize,
}

impl RunCounter {
    fn add_count(&mut self, count: usize, bracket_count: usize) {
        self.run_count += count;
        self.bracket_count = self.bracket_count.max(bracket_count);
        self.max_count = self.max_count.max(self.run_count + self.bracket_count);
    }

    fn end_run(&mut self) {
        (self.run_count, self.bracket_count) = (0, 0);
    }
}

/// Returns an upper bound of the depth of the parse tree of `tokens`, if they are within the
/// limits.
pub fn check_complexity(tokens: &[Token<'_>]) -> Result<usize> {
    use TokenKind::{And, Between, Case, Except, Intersect, Join, Nul, Or, Set, Union};
    use TokenKind::{Ascii40, Ascii41, Ascii44, Ascii46, Ascii91, Ascii93};
    use TokenKind::{Fconst, Iconst, Ident, Param, Sconst};
    let (mut state, mut outer_states) = (BracketState::default(), Vec::new());
    let mut previous_kind = Nul;
    for token in tokens {
        match token.kind {
            Ascii40 if state.is_inside_assignments && matches!(previous_kind, Set | Ascii44) => {
                return Err(make_unsupported_error("UPDATE"));
            }
            Case | Join | Union | Intersect | Except => {
                return Err(make_unsupported_error(token.text.to_uppercase()));
            }
            Ascii40 | Ascii91 => outer_states.push(std::mem::take(&mut state)),
            Ascii41 | Ascii93 if let Some(outer_state) = outer_states.pop() => {
                let inner_state = std::mem::replace(&mut state, outer_state);
                state.length.add_count(1, inner_state.length.max_count);
                state.depth.add_count(1, inner_state.depth.max_count + LEVELS_PER_BRACKET);
            }
            Ascii44 => {
                state.length.end_run();
                state.depth.end_run();
                state.follows_update = false;
            }
            kind => {
                state.length.add_count(1, 0);
                match kind {
                    Ident | Iconst | Fconst | Sconst | Param | Ascii46 => {}
                    And if std::mem::take(&mut state.is_inside_between) => {}
                    And | Or => state.depth.end_run(),
                    _ => state.depth.add_count(1, 0),
                }
                state.is_inside_between |= kind == Between;
                state.is_inside_assignments |= kind == Set && state.follows_update;
                // In `PREPARE name AS UPDATE`, the keyword has the kind `Ident`.
                state.follows_update |= token.text.eq_ignore_ascii_case("update");
            }
        }
        previous_kind = token.kind;
        if outer_states.len() > MAX_NESTING_DEPTH || state.depth.max_count > MAX_DEPTH_BOUND {
            return Err(make_too_deep_error());
        }
        if state.length.max_count > MAX_EXPRESSION_TOKENS {
            let message = format!(
                "an expression has more than {MAX_EXPRESSION_TOKENS} words and symbols with no comma"
            );
            return Err(ClientError::new(SqlState::STATEMENT_TOO_COMPLEX, message)
                .with_hint("Write a long run of OR as IN (…)."));
        }
    }
    Ok(state.depth.max_count + LEVELS_PER_BRACKET)
}
