//! Parses and formats the values of settings.

use std::time::Duration;

use outrigger_pg::{ClientError, SqlState};
use outrigger_query::IsolationLevel;

use crate::refusal::Result;

pub fn build_unknown_setting_error(name: &str) -> ClientError {
    ClientError::new(
        SqlState::UNDEFINED_OBJECT,
        format!("unrecognized configuration parameter \"{name}\""),
    )
    .with_hint("SHOW ALL lists the settings that Outrigger knows.")
}

/// A name with no dot may be one of Postgres's own settings, whose value is unknown here.
pub fn build_unsupported_show_error(name: &str) -> ClientError {
    if name.contains('.') {
        return build_unknown_setting_error(name);
    }
    ClientError::new(
        SqlState::FEATURE_NOT_SUPPORTED,
        format!("showing the parameter \"{name}\" is not supported"),
    )
    .with_hint("Ask the source. SHOW ALL lists the settings that Outrigger knows.")
}

pub fn build_invalid_value_error(name: &str, value: &str, expected: &str) -> ClientError {
    ClientError::new(
        SqlState::INVALID_PARAMETER_VALUE,
        format!("invalid value for parameter \"{name}\": \"{value}\""),
    )
    .with_hint(format!("Use {expected}."))
}

pub fn build_unsupported_value_error(
    name: &str,
    value: &str,
    supported_value: &str,
) -> ClientError {
    ClientError::new(
        SqlState::FEATURE_NOT_SUPPORTED,
        format!("{name} = '{value}' is not supported"),
    )
    .with_hint(format!("Lookups are answered with {name} = '{supported_value}'."))
}

/// Letters and digits only, in lower case, which is how Postgres compares the names of encodings.
pub fn normalize_value(value: &str) -> String {
    value.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

pub fn format_duration(limit: Option<Duration>) -> String {
    limit.map_or("off".to_owned(), |limit| format!("{limit:?}"))
}

/// Any order of day and month is accepted, since only dates with the year first are read.
/// The order in `current_style` remains unless `value` names one.
pub fn parse_date_style(value: &str, current_style: &str) -> Result<String> {
    let mut order = current_style.trim_prefix("ISO, ");
    for word in value.split(',') {
        match &*normalize_value(word) {
            "iso" => {}
            "mdy" | "us" | "noneuropean" | "noneuro" => order = "MDY",
            "dmy" | "european" | "euro" => order = "DMY",
            "ymd" => order = "YMD",
            _ => return Err(build_unsupported_value_error("DateStyle", value, "ISO")),
        }
    }
    Ok(format!("ISO, {order}"))
}

pub fn get_isolation_name(level: IsolationLevel) -> &'static str {
    match level {
        IsolationLevel::ReadUncommitted => "read uncommitted",
        IsolationLevel::ReadCommitted => "read committed",
        IsolationLevel::RepeatableRead => "repeatable read",
        IsolationLevel::Serializable => "serializable",
    }
}

pub fn parse_isolation(name: &str, value: &str) -> Result<IsolationLevel> {
    if value == get_isolation_name(IsolationLevel::Serializable) {
        // A snapshot can show a state that no serial order has, so a standby refuses this too.
        return Err(build_unsupported_value_error(
            name,
            value,
            get_isolation_name(IsolationLevel::RepeatableRead),
        ));
    }
    [IsolationLevel::ReadUncommitted, IsolationLevel::ReadCommitted, IsolationLevel::RepeatableRead]
        .into_iter()
        .find(|&level| get_isolation_name(level) == value)
        .ok_or_else(|| {
            build_invalid_value_error(name, value, "'read committed' or 'repeatable read'")
        })
}

/// Converts a version such as `17.2 (Debian 17.2-1)` or `18beta1` to its `server_version_num`.
pub fn parse_version_number(version: &str) -> u32 {
    let release = version.split(|c: char| !c.is_ascii_digit() && c != '.').next();
    let mut numbers =
        release.unwrap_or_default().split('.').map(|component| component.parse().unwrap_or(0));
    numbers.next().unwrap_or(0) * 10_000 + numbers.next().unwrap_or(0)
}

/// Parses a comma-separated list of schemas. A name in double quotes keeps its case.
pub fn parse_search_path(value: &str, user: &str) -> Option<Vec<String>> {
    let mut schemas = Vec::new();
    let mut remaining_text = value.trim();
    while !remaining_text.is_empty() {
        let mut name = String::new();
        if !remaining_text.starts_with('"') {
            let end = remaining_text
                .find(|c: char| c == ',' || c.is_whitespace())
                .unwrap_or(remaining_text.len());
            (name, remaining_text) =
                (remaining_text[..end].to_ascii_lowercase(), &remaining_text[end..]);
        }
        while let Some(quoted_text) = remaining_text.strip_prefix('"') {
            let (part, suffix) = quoted_text.split_once('"')?;
            name.extend([part, if suffix.starts_with('"') { "\"" } else { "" }]);
            remaining_text = suffix;
        }
        schemas.push(if name == "$user" { user.to_owned() } else { name });
        remaining_text = match remaining_text.trim_start() {
            "" => "",
            suffix => suffix.strip_prefix(',')?.trim_start(),
        };
    }
    Some(schemas)
}

/// The settings in the start-up parameter `options`: `-c name=value`, `-cname=value` or
/// `--name=value`, where a backslash keeps the next character from ending the word.
pub fn parse_startup_options(text: &str) -> Result<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let last_index = words.len() - 1;
        match character {
            '\\' => words[last_index].extend(characters.next()),
            _ if character.is_whitespace() => words.push(String::new()),
            _ => words[last_index].push(character),
        }
    }
    let mut words = words.iter().map(String::as_str).filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let setting = match word {
            "-c" => words.next(),
            _ => word.strip_prefix("-c").or(word.strip_prefix("--")),
        };
        let (name, value) = (setting.and_then(|setting| setting.split_once('=')))
            .ok_or_else(|| build_invalid_value_error("options", word, "-c name=value"))?;
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn search_path_parsing_matches_postgres() {
        let parse = |value| parse_search_path(value, "ann");
        assert_eq!(parse(r#""$user", Public ,"A,""b""#).unwrap(), ["ann", "public", "A,\"b"]);
        assert_eq!(parse(" "), Some(Vec::new()));
        assert_eq!((parse("a b"), parse("\"a")), (None, None));
    }

    #[test]
    fn startup_options_accept_each_syntax() {
        let actual = parse_startup_options(r"-c a=1  -cb=x\ y --c-d=e=f").unwrap();
        let expected = [("a", "1"), ("b", "x y"), ("c_d", "e=f")];
        assert_eq!(actual, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
        assert!(parse_startup_options("-c").is_err() && parse_startup_options("-x").is_err());
    }

    #[test]
    fn formatted_durations_round_trip() {
        let duration = |text: &str| outrigger_query::parse_duration(text).ok();
        for (text, millis) in [("1h", 3_600_000), ("5min", 300_000), ("1.5s", 1500), ("20 ms", 20)]
        {
            let limit = Some(Duration::from_millis(millis));
            assert_eq!(
                (duration(text), duration(&format_duration(limit))),
                (limit, limit),
                "{text}"
            );
        }
        assert_eq!((duration("5"), duration("-1s")), (None, None));
    }

    #[test]
    fn version_strings_parse_to_version_numbers() {
        assert_eq!(
            ["15.18 (Debian 15.18-0)", "18beta1"].map(parse_version_number),
            [150_018, 180_000]
        );
    }
}
