//! The name and the `WITH` options of an opensearch index.

use std::time::Duration;

use jiff::SpanRelativeTo;
use jiff::fmt::friendly::SpanParser;
use outrigger_pg::{ClientError, SqlState};
use serde_json::{Map, Value};

use crate::error::{Result, make_syntax_error};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SearchOptions {
    pub delay: Duration,
    pub mappings: Map<String, Value>,
    /// Keyed by full dotted names, such as `index.number_of_shards`.
    pub settings: Map<String, Value>,
}

impl SearchOptions {
    pub(super) fn from_sorted_pairs(pairs: &[(String, String)]) -> Result<SearchOptions> {
        if let Some([(name, _), _]) = pairs.array_windows().find(|[left, right]| left.0 == right.0)
        {
            return Err(make_syntax_error(format!("the option {name} is given twice")));
        }
        let mut options = SearchOptions::default();
        for (name, text) in pairs {
            options.set_option(name, text).map_err(|cause| {
                ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("option {name}: {cause}"))
                    .with_hint(
                        "The options are delay = '2s', shards = 3, replicas = 1, \
                     mappings = '{…}' and settings = '{…}'.",
                    )
            })?;
        }
        Ok(options)
    }

    fn set_option(&mut self, name: &str, text: &str) -> std::result::Result<(), String> {
        let parse_object = || {
            serde_json::from_str::<Map<String, Value>>(text)
                .map_err(|error| format!("it is not a JSON object: {error}"))
        };
        match name {
            "delay" => self.delay = parse_duration(text)?,
            "shards" | "replicas" => {
                let min_count = u16::from(name == "shards");
                let count = text.parse().ok().filter(|count| (min_count..=1024).contains(count));
                let count =
                    count.ok_or(format!("{text:?} is not a number from {min_count} to 1024"))?;
                self.add_setting(&format!("number_of_{name}"), count.into())?;
            }
            "settings" => parse_object()?
                .into_iter()
                .try_for_each(|(key, value)| self.add_setting(&key, value))?,
            "mappings" => {
                self.mappings = parse_object()?;
                let is_object = |key| self.mappings.get(key).is_none_or(Value::is_object);
                if !is_object("properties") || !is_object("_meta") {
                    return Err("`properties` and `_meta` must be JSON objects".to_owned());
                }
            }
            _ => return Err("an opensearch index has no such option".to_owned()),
        }
        Ok(())
    }

    /// OpenSearch accepts settings nested or dotted, with or without the prefix `index.`.
    fn add_setting(&mut self, key: &str, value: Value) -> std::result::Result<(), String> {
        if let Value::Object(nested_settings) = value {
            let mut nested_settings = nested_settings.into_iter();
            return nested_settings.try_for_each(|(name, nested_value)| {
                self.add_setting(&format!("{key}.{name}"), nested_value)
            });
        }
        let key = format!("index.{}", key.strip_prefix("index.").unwrap_or(key));
        match self.settings.insert(key.clone(), value) {
            Some(_) => Err(format!("{key} is set twice")),
            None => Ok(()),
        }
    }
}

/// `name` becomes an OpenSearch alias, and the prefix of the OpenSearch indexes behind it.
pub(super) fn check_alias_name(name: &str) -> Result<()> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_' || c == '-';
    if !name.is_empty() && name.chars().all(is_allowed) && !name.starts_with(['_', '-']) {
        return Ok(());
    }
    Err(ClientError::new(
        SqlState::FEATURE_NOT_SUPPORTED,
        "an opensearch index needs a name that is a valid alias",
    )
    .with_hint("Name it with a to z, digits, _ and -, starting with a letter or digit."))
}

/// Parses a duration in an option or a setting: `500ms`, `30s`, `1h`.
pub fn parse_duration(text: &str) -> std::result::Result<Duration, String> {
    const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    (SpanParser::new().parse_span(text.to_lowercase()))
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .ok()
        .filter(|duration| *duration <= MAX_DURATION)
        .ok_or_else(|| format!("{text:?} is not a duration with a unit, such as 500ms, 30s or 1h"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse_indexes;

    fn parse_options(name: &str, with_clause: &str) -> std::result::Result<SearchOptions, String> {
        let text = format!("CREATE INDEX {name} ON t USING opensearch (v) WITH ({with_clause});");
        let index_statements = parse_indexes(&text).map_err(|error| error.reason)?;
        Ok(SearchOptions::from_definition(&index_statements[0].definition).unwrap())
    }

    #[test]
    fn settings_are_flattened_to_dotted_names() {
        let with_clause = r#"delay = '30 min', shards = 3, settings = '{"index": {"codec": "it''s"},
                      "analysis": {"analyzer.a": {"filter": ["lowercase"]}}}'"#;
        let options = parse_options("s", with_clause).unwrap();
        assert_eq!(options.delay, Duration::from_secs(1800));
        let expected = json!({"index.number_of_shards": 3, "index.codec": "it's",
                              "index.analysis.analyzer.a.filter": ["lowercase"]});
        assert_eq!(Value::Object(options.settings), expected);
    }

    #[test]
    fn invalid_options_report_their_cause() {
        for (name, with_clause, expected) in [
            ("s", "delay = 2", "not a duration with a unit"),
            ("s", "delay = '-2s'", "not a duration"),
            ("s", "dealy = '2s'", "option dealy"),
            ("s", "shards = 0", "from 1 to 1024"),
            ("s", "mappings = '[]'", "not a JSON object"),
            ("s", r#"mappings = '{"properties": 1}'"#, "must be JSON objects"),
            ("s", r#"shards = 2, settings = '{"number_of_shards": 3}'"#, "set twice"),
            ("\"Search\"", "shards = 1", "a valid alias"),
            ("\"a,*\"", "shards = 1", "a valid alias"),
            ("", "shards = 1", "a valid alias"),
        ] {
            let error = parse_options(name, with_clause).unwrap_err();
            assert!(error.contains(expected), "{with_clause}: {error}");
        }
    }
}
