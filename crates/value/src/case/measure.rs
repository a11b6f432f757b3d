//! Measures a collation's case conversion: builds probe texts for the source to convert, and a
//! [`CaseMap`] from the results.
//!
//! There is no map for a collation with other context-dependent rules than the final sigma, such as
//! ICU's Turkish, Lithuanian and Greek.

use std::sync::LazyLock;

use super::unicode::{self, CASE_IGNORABLE, CASED};
use super::{
    CAPITAL_SIGMA, Case, CaseMap, CaseRule, FINAL_SIGMA, SMALL_SIGMA, SigmaContext, collect_runs,
};

/// Words whose conversion reveals context-dependent rules.
const CONTEXT_WORDS: &str = "'Σ ΑΣ Α'Σ ΑΣ'Α ΑΣ' ΣΑ I\u{307} i\u{307} J\u{301} άι ή";

/// The code point ranges that can contain an alphabet. Unicode allocates the others to ideographs,
/// syllabaries, hieroglyphs, pictographs, format characters and private use.
const ALPHABET_BLOCKS: [(u32, u32); 6] = [
    (0x1, 0x33ff),
    (0xa4d0, 0xabff),
    (0xfb00, 0x11fff),
    (0x16100, 0x16fff),
    (0x1d000, 0x1efff),
    (0x1f100, 0x1f1ff),
];

/// The code point ranges that can contain a letter, a mark or a format character.
const SIGMA_CONTEXT_BLOCKS: [(u32, u32); 4] =
    [(0x1, 0x33ff), (0xa000, 0xabff), (0xfb00, 0x1ffff), (0xe0000, 0xe0fff)];

/// Cased or case-ignorable in a version of Unicode before 17, and neither in 17.
const RECLASSIFIED_RANGES: [(u32, u32); 3] = [(0x295, 0x295), (0x1734, 0x1734), (0x1171e, 0x1171e)];

/// The texts that measure a collation, or the source's `lower` or `upper` of them.
#[derive(Clone, Copy, Debug)]
pub struct CaseProbe<'a> {
    /// `CONTEXT_WORDS` and then every cased letter of Unicode 17, separated by spaces.
    pub letters: &'a str,
    /// Every other code point that a later Unicode or a custom locale may give a case.
    pub other_characters: &'a str,
}

static LETTERS: LazyLock<String> = LazyLock::new(|| {
    CONTEXT_WORDS.chars().chain(expand_ranges(CASED).flat_map(|letter| [' ', letter])).collect()
});

static OTHER_CHARACTERS: LazyLock<String> = LazyLock::new(|| {
    let mut cased = expand_ranges(CASED).peekable();
    expand_ranges(&ALPHABET_BLOCKS).filter(|other| cased.next_if_eq(other).is_none()).collect()
});

impl CaseMap {
    /// Have a UTF8 database convert both texts, and pass the results to [`CaseMap::from_probe`].
    pub fn get_probe() -> CaseProbe<'static> {
        CaseProbe { letters: &LETTERS, other_characters: &OTHER_CHARACTERS }
    }

    /// The map is complete unless [`CaseMap::build_sigma_probe`] returns a text.
    pub fn from_probe(lower_output: CaseProbe<'_>, upper_output: CaseProbe<'_>) -> Option<CaseMap> {
        let matches_output = |map: &CaseMap| {
            map.convert_case(Case::Lower, LETTERS.as_bytes()) == lower_output.letters.as_bytes()
                && map.convert_case(Case::Upper, LETTERS.as_bytes())
                    == upper_output.letters.as_bytes()
        };
        let are_others_unchanged = lower_output.other_characters == *OTHER_CHARACTERS
            && upper_output.other_characters == *OTHER_CHARACTERS;
        if are_others_unchanged && matches_output(&CaseMap::new_ascii()) {
            return Some(CaseMap::new_ascii());
        }
        let rule =
            if upper_output.letters.contains('ß') { CaseRule::Simple } else { CaseRule::Full };
        Some(CaseMap::from_shifts(rule, list_shifts(lower_output)?, list_shifts(upper_output)?))
            .filter(matches_output)
    }

    /// If the source has the final sigma rule, returns a text whose `lower` reveals the
    /// [`SigmaContext`] of each character. Pass that result to [`CaseMap::with_sigma_contexts`].
    pub fn build_sigma_probe(&self) -> Option<String> {
        let build_words = |c| [c, CAPITAL_SIGMA, ' ', 'A', c, CAPITAL_SIGMA, ' '];
        (self.rule == CaseRule::Full)
            .then(|| self.list_sigma_neighbours().into_iter().flat_map(build_words).collect())
    }

    pub fn with_sigma_contexts(self, lower_output: &str) -> Option<CaseMap> {
        let neighbours = self.list_sigma_neighbours();
        let sigmas = Vec::from_iter(lower_output.chars().filter(|&character| is_sigma(character)));
        if sigmas.len() != 2 * neighbours.len() {
            return None;
        }
        let contexts = sigmas.as_chunks().0.iter().map(|pair| match pair {
            [FINAL_SIGMA, _] => SigmaContext::Cased,
            [_, FINAL_SIGMA] => SigmaContext::Ignorable,
            _ => SigmaContext::Uncased,
        });
        let differences = (neighbours.into_iter().zip(contexts))
            .filter(|&(character, context)| context != unicode::get_sigma_context(character));
        Some(CaseMap { sigma_contexts: Some(collect_runs(differences).into()), ..self })
    }

    /// The characters whose [`SigmaContext`] may differ from Unicode 17's, in ascending order.
    fn list_sigma_neighbours(&self) -> Vec<char> {
        // Only a later Unicode converts a character that 17 has as uncased.
        let is_later_unicode = (self.lower.iter().chain(&*self.upper))
            .filter_map(|run| char::from_u32(run.first).filter(|_| run.value != 0))
            .any(|letter| unicode::get_sigma_context(letter) == SigmaContext::Uncased);
        let mut neighbours = Vec::new();
        if is_later_unicode {
            neighbours.extend(expand_ranges(&SIGMA_CONTEXT_BLOCKS));
        } else {
            neighbours
                .extend(expand_ranges(CASE_IGNORABLE).chain(expand_ranges(&RECLASSIFIED_RANGES)));
            neighbours
                .extend(expand_ranges(CASED).filter(|&letter| !self.has_case_mapping(letter)));
        }
        neighbours.retain(|&character| !is_sigma(character));
        neighbours.sort_unstable();
        neighbours.dedup();
        neighbours
    }

    /// Whether the source maps `letter` to another character, which implies that it is cased there.
    fn has_case_mapping(&self, letter: char) -> bool {
        [(Case::Lower, &self.lower), (Case::Upper, &self.upper)].into_iter().any(|(case, runs)| {
            super::find_run(runs, letter).unwrap_or_else(|| unicode::get_shift(case, letter)) != 0
        })
    }
}

fn is_sigma(character: char) -> bool {
    matches!(character, CAPITAL_SIGMA | SMALL_SIGMA | FINAL_SIGMA)
}

fn expand_ranges(ranges: &[(u32, u32)]) -> impl Iterator<Item = char> {
    ranges.iter().flat_map(|&(first, last)| first..=last).filter_map(char::from_u32)
}

/// The offset that the source adds to each code point that it converts to one character, in
/// ascending order. `None` if it expands one of `other_characters`.
fn list_shifts(probe_output: CaseProbe<'_>) -> Option<Vec<(char, i32)>> {
    let with_shift = |(letter, result): (char, char)| (letter, result as i32 - letter as i32);
    let results = probe_output.letters.split(' ').skip(CONTEXT_WORDS.split(' ').count());
    let letters = expand_ranges(CASED).zip(results);
    let letters = letters.filter_map(|(letter, result)| Some((letter, result.parse().ok()?)));
    let mut shifts = Vec::from_iter(letters.map(with_shift));
    if probe_output.other_characters != *OTHER_CHARACTERS {
        if probe_output.other_characters.chars().count() != OTHER_CHARACTERS.chars().count() {
            return None;
        }
        shifts.extend(
            OTHER_CHARACTERS.chars().zip(probe_output.other_characters.chars()).map(with_shift),
        );
        shifts.sort_unstable();
    }
    Some(shifts)
}
