//! `lower` and `upper` as one collation of the source computes them.
//!
//! The result depends on the provider, the language and the Unicode version of the source's
//! libraries, which its catalog does not report. So the source is measured (see [`measure`]), and a
//! map holds the differences between its results and a frozen copy of Unicode 17. Nothing here
//! reads the Unicode tables of the compiler or of a dependency.

mod measure;
#[cfg(test)]
mod tests;
mod unicode;

use std::sync::Arc;

pub use self::measure::CaseProbe;
pub use self::unicode::Case;
pub(crate) use self::unicode::SigmaContext;

const CAPITAL_SIGMA: char = 'Σ';
const SMALL_SIGMA: char = 'σ';
const FINAL_SIGMA: char = 'ς';

#[derive(Clone, Debug)]
pub struct CaseMap {
    pub(crate) rule: CaseRule,
    pub(crate) lower: Arc<[CodePointRun<i32>]>,
    pub(crate) upper: Arc<[CodePointRun<i32>]>,
    /// Only under [`CaseRule::Full`], and not in a map from format 1, which did not measure them.
    /// A thin pointer keeps every [`Op`](crate::Op) small.
    pub(crate) sigma_contexts: Option<Arc<Vec<CodePointRun<SigmaContext>>>>,
}

/// A map from format 1 equals a measured one whatever its `sigma_contexts`. So an upgrade keeps the
/// stored map, and with it the keys that were computed from it.
impl PartialEq for CaseMap {
    fn eq(&self, other: &CaseMap) -> bool {
        let contexts = self.sigma_contexts.as_ref().zip(other.sigma_contexts.as_ref());
        (self.rule, &self.lower, &self.upper) == (other.rule, &other.lower, &other.upper)
            && contexts.is_none_or(|(left, right)| left == right)
    }
}

impl Eq for CaseMap {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CaseRule {
    Ascii,
    /// Maps each character to one character, as libc and `pg_c_utf8` do.
    Simple,
    /// Also maps `ß` to `SS` and has the final sigma rule, as ICU does.
    Full,
}

/// Consecutive code points for which the source differs from Unicode 17 in the same way: by the
/// offset that it adds to them, or by their [`SigmaContext`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CodePointRun<T> {
    pub first: u32,
    pub last: u32,
    pub value: T,
}

impl CaseMap {
    pub(crate) fn new_ascii() -> CaseMap {
        let (lower, upper) = (Arc::default(), Arc::default());
        CaseMap { rule: CaseRule::Ascii, lower, upper, sigma_contexts: None }
    }

    /// A map without `sigma_contexts`, from the code points that the source converts to one
    /// character, in ascending order and each with the offset that it adds.
    pub(crate) fn from_shifts(
        rule: CaseRule,
        lower: impl IntoIterator<Item = (char, i32)>,
        upper: impl IntoIterator<Item = (char, i32)>,
    ) -> CaseMap {
        let differs_from_unicode = |case| {
            move |&(letter, shift): &(char, i32)| match unicode::get_expansion(case, letter) {
                Some(_) if rule == CaseRule::Full => true,
                _ => shift != unicode::get_shift(case, letter),
            }
        };
        CaseMap {
            rule,
            lower: collect_runs(lower.into_iter().filter(differs_from_unicode(Case::Lower))).into(),
            upper: collect_runs(upper.into_iter().filter(differs_from_unicode(Case::Upper))).into(),
            sigma_contexts: None,
        }
    }

    pub(crate) fn convert_case(&self, case: Case, text: &[u8]) -> Vec<u8> {
        let runs = if case == Case::Lower { &self.lower } else { &self.upper };
        let has_default_ascii_mapping = runs.first().is_none_or(|run| run.first > 0x7f);
        if self.rule == CaseRule::Ascii || (has_default_ascii_mapping && text.is_ascii()) {
            return match case {
                Case::Lower => text.to_ascii_lowercase(),
                Case::Upper => text.to_ascii_uppercase(),
            };
        }
        let (text, is_full) = (String::from_utf8_lossy(text), self.rule == CaseRule::Full);
        let mut out = String::with_capacity(text.len());
        for (offset, letter) in text.char_indices() {
            match case {
                Case::Lower if has_default_ascii_mapping && letter.is_ascii() => {
                    out.push(letter.to_ascii_lowercase());
                }
                Case::Upper if has_default_ascii_mapping && letter.is_ascii() => {
                    out.push(letter.to_ascii_uppercase());
                }
                _ if let Some(shift) = find_run(runs, letter) => out.push(add_shift(letter, shift)),
                Case::Lower if is_full && letter == CAPITAL_SIGMA => {
                    out.push(self.convert_sigma_to_lower(&text, offset));
                }
                _ => match unicode::get_shift(case, letter) {
                    0 if is_full && let Some(expansion) = unicode::get_expansion(case, letter) => {
                        out.push_str(expansion);
                    }
                    shift => out.push(add_shift(letter, shift)),
                },
            }
        }
        out.into_bytes()
    }

    /// The lower case of the `Σ` at `offset`, by Unicode's `Final_Sigma` condition.
    fn convert_sigma_to_lower(&self, text: &str, offset: usize) -> char {
        let (before, after) = (&text[..offset], &text[offset + CAPITAL_SIGMA.len_utf8()..]);
        let is_final =
            self.starts_with_cased(before.chars().rev()) && !self.starts_with_cased(after.chars());
        if is_final { FINAL_SIGMA } else { SMALL_SIGMA }
    }

    fn starts_with_cased(&self, characters: impl Iterator<Item = char>) -> bool {
        let mut contexts = characters.map(|character| self.get_sigma_context(character));
        contexts.find(|context| *context != SigmaContext::Ignorable) == Some(SigmaContext::Cased)
    }

    fn get_sigma_context(&self, character: char) -> SigmaContext {
        let difference = match &self.sigma_contexts {
            Some(runs) => find_run(runs, character),
            // A map from format 1: use the rule that its stored keys were computed with.
            None => find_run(&self.lower, character).map(|_| SigmaContext::Uncased),
        };
        difference.unwrap_or_else(|| unicode::get_sigma_context(character))
    }
}

fn add_shift(letter: char, shift: i32) -> char {
    char::from_u32(u32::from(letter).wrapping_add_signed(shift)).unwrap_or(letter)
}

fn find_run<T: Copy>(runs: &[CodePointRun<T>], character: char) -> Option<T> {
    let code = u32::from(character);
    let run = runs.get(runs.partition_point(|run| run.last < code))?;
    (run.first <= code).then_some(run.value)
}

/// `values` must be in ascending order of their characters.
fn collect_runs<T: PartialEq>(values: impl Iterator<Item = (char, T)>) -> Vec<CodePointRun<T>> {
    let mut runs: Vec<CodePointRun<T>> = Vec::new();
    for (character, value) in values {
        let code = u32::from(character);
        match runs.last_mut() {
            Some(run) if run.last + 1 == code && run.value == value => run.last = code,
            _ => runs.push(CodePointRun { first: code, last: code, value }),
        }
    }
    runs
}
