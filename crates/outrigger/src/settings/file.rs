//! The settings file: TOML with one key for each setting.
//!
//! Error messages give a line's number but never its text, which may contain a password.

use std::collections::BTreeMap;
use std::path::Path;

use outrigger_pg::diagnostic::{Diagnostic, get_lookalike_character_remedy};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::setting::{RawValue, Setting};
use super::values::ValueSyntax;
use crate::exit::new_usage_error;

const SYNTAX_REMEDY: &str = "give each setting one line, with quotes as in memory = \"512MB\"";

pub fn read_settings_file(
    path: &Path,
    settings: &[Setting],
) -> anyhow::Result<BTreeMap<&'static str, RawValue>> {
    let contents = std::fs::read_to_string(path)
        .map_err(|error| new_usage_error(format!("cannot read {}: {error}", path.display())))?;
    let count_lines_before =
        |offset| contents.bytes().take(offset).filter(|it| *it == b'\n').count();
    let format_location =
        |offset| format!("{}, line {}", path.display(), count_lines_before(offset) + 1);
    let table = DeTable::parse(&contents).map_err(|error| {
        let offset = error.span().unwrap_or_default().start;
        let pasted_text_hint = contents
            .lines()
            .nth(count_lines_before(offset))
            .and_then(get_lookalike_character_remedy);
        let remedy = pasted_text_hint.as_deref().unwrap_or(SYNTAX_REMEDY);
        new_usage_error(Diagnostic::new(
            format!("{}: {}", format_location(offset), error.message()),
            remedy,
        ))
    })?;

    let mut raw_values = BTreeMap::new();
    for (key, value) in table.get_ref() {
        let line = format_location(key.span().start);
        let setting =
            settings.iter().find(|setting| setting.key == key.get_ref()).ok_or_else(|| {
                new_usage_error(format!(
                    "{line}: {}",
                    describe_unknown_key(key.get_ref(), value, settings)
                ))
            })?;
        let location = format!("{line}: {}", setting.key);
        let mut text = to_flag_text(setting, value, &contents)
            .ok_or_else(|| new_usage_error(format!("{location}: takes a single value")))?;
        if setting.syntax == ValueSyntax::Path && !text.is_empty() {
            text = path.with_file_name("").join(text).display().to_string();
        }
        raw_values.insert(setting.key, RawValue { text, location });
    }
    Ok(raw_values)
}

/// Converts `value` to the text of the equivalent flag. Returns `None` for a table, or for an array
/// unless `setting` is a list.
fn to_flag_text(setting: &Setting, value: &Spanned<DeValue>, contents: &str) -> Option<String> {
    match value.get_ref() {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Array(items) if matches!(setting.syntax, ValueSyntax::List(_)) => {
            let items = items.iter().map(|item| to_flag_text(setting, item, contents));
            Some(items.collect::<Option<Vec<_>>>()?.join(","))
        }
        DeValue::Array(_) | DeValue::Table(_) => None,
        _ => contents.get(value.span()).map(str::to_owned),
    }
}

fn describe_unknown_key(key: &str, value: &Spanned<DeValue>, settings: &[Setting]) -> String {
    if value.get_ref().is_table() {
        return Diagnostic::new("the settings file has no sections", format!("remove [{key}]"))
            .to_string();
    }
    let get_similarity = |setting: &Setting| strsim::jaro(setting.key, &key.to_lowercase());
    let closest_setting =
        settings.iter().max_by(|a, b| get_similarity(a).total_cmp(&get_similarity(b)));
    match closest_setting.filter(|setting| get_similarity(setting) > 0.8) {
        Some(setting) => format!("no setting is called {key:?}; did you mean {:?}?", setting.key),
        None => format!("no setting is called {key:?}; `outrigger run --help` lists them"),
    }
}
