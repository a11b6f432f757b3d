//! Lookups in the frozen tables of Unicode 17.

mod mappings;
mod properties;

use self::mappings::{LOWER_EXPANSIONS, LOWER_SHIFTS, UPPER_EXPANSIONS, UPPER_SHIFTS};
pub(super) use self::properties::{CASE_IGNORABLE, CASED};

/// The class of a character in Unicode's `Final_Sigma` condition, which decides whether a `Σ` ends
/// a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SigmaContext {
    Uncased,
    Cased,
    Ignorable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Lower,
    Upper,
}

/// The offset that `case` adds to the code point of `letter`: 0 if it is unchanged or has an
/// expansion.
pub(super) fn get_shift(case: Case, letter: char) -> i32 {
    let shifts = if case == Case::Lower { LOWER_SHIFTS } else { UPPER_SHIFTS };
    let code = u32::from(letter);
    match shifts.get(shifts.partition_point(|&(_, last, ..)| last < code)) {
        Some(&(first, _, step, shift)) if first <= code && (code - first) % step == 0 => shift,
        _ => 0,
    }
}

/// The result of `case` for a `letter` that it converts to several characters.
pub(super) fn get_expansion(case: Case, letter: char) -> Option<&'static str> {
    let expansions = if case == Case::Lower { LOWER_EXPANSIONS } else { UPPER_EXPANSIONS };
    let index = expansions.binary_search_by_key(&u32::from(letter), |&(code, _)| code).ok()?;
    Some(expansions[index].1)
}

pub(super) fn get_sigma_context(character: char) -> SigmaContext {
    let code = u32::from(character);
    let is_in = |ranges: &[(u32, u32)]| {
        let range = ranges.get(ranges.partition_point(|&(_, last)| last < code));
        range.is_some_and(|&(first, _)| first <= code)
    };
    if is_in(CASE_IGNORABLE) {
        SigmaContext::Ignorable
    } else if is_in(CASED) {
        SigmaContext::Cased
    } else {
        SigmaContext::Uncased
    }
}
