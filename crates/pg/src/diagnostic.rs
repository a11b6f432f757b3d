//! The description of a problem, with its remedy, for an operator.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{reason}\n  fix: {remedy}")]
pub struct Diagnostic {
    pub reason: String,
    /// The statement, setting or action that resolves the problem.
    pub remedy: String,
}

/// The remedy for a `line` that failed to parse, if it has a Unicode character that is invisible or
/// looks like an ASCII quote or space.
pub fn get_lookalike_character_remedy(line: &str) -> Option<String> {
    let (character, name) =
        line.trim_start_matches('\u{feff}').chars().find_map(|character| match character {
            '\u{2018}'..='\u{201f}' => Some((character, "a curly quote")),
            '\u{200b}' | '\u{feff}' => Some((character, "an invisible character")),
            _ => (character.is_whitespace() && !character.is_ascii())
                .then_some((character, "a special space")),
        })?;
    let code = u32::from(character);
    Some(format!("retype the line: it holds {name} (U+{code:04X}), as pasted text often does"))
}

impl Diagnostic {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Diagnostic { reason: reason.into(), remedy: remedy.into() }
    }
}
