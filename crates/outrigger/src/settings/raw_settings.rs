//! Collects the unparsed value of each setting from the file, the environment and the flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgMatches};
use outrigger_pg::diagnostic::Diagnostic;

use super::file::read_settings_file;
use super::setting::{RawValue, Setting};
use super::values::{SettingValue, ValueSyntax};
use crate::exit::new_usage_error;

const CONFIG_VARIABLE: &str = "OUTRIGGER_CONFIG";
const DEFAULT_FILE: &str = "outrigger.toml";

pub struct RawSettings(BTreeMap<&'static str, RawValue>);

impl RawSettings {
    pub fn from_sources(
        settings: &[Setting],
        matches: &ArgMatches,
        get_variable: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<RawSettings> {
        let get_variable = |name: &str| get_variable(name).filter(|text| !text.is_empty());
        let config_path = matches.get_one::<PathBuf>("config").cloned();
        let mut raw_values =
            match config_path.or_else(|| get_variable(CONFIG_VARIABLE).map(PathBuf::from)) {
                Some(path) => read_settings_file(&path, settings)?,
                None if Path::new(DEFAULT_FILE).exists() => {
                    read_settings_file(Path::new(DEFAULT_FILE), settings)?
                }
                None => BTreeMap::new(),
            };
        for setting in settings {
            if let Some(text) = get_variable(&setting.get_variable_name()) {
                raw_values
                    .insert(setting.key, RawValue { text, location: setting.get_variable_name() });
            }
            if let Some(values) = matches.get_many::<String>(setting.key) {
                let location = format!("--{}", setting.get_flag_name());
                if setting.syntax == ValueSyntax::Secret {
                    return Err(new_usage_error(Diagnostic::new(
                        format!("{location} would show in the list of processes"),
                        format!(
                            "set {}, or `{}` in {DEFAULT_FILE}",
                            setting.get_variable_name(),
                            setting.key
                        ),
                    )));
                }
                let text = values.map(String::as_str).collect::<Vec<_>>().join(",");
                raw_values.insert(setting.key, RawValue { text, location });
            }
        }
        Ok(RawSettings(raw_values))
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn parse_value<T: SettingValue>(
        &self,
        key: &str,
        default: &str,
    ) -> anyhow::Result<T> {
        let (text, location) = self
            .0
            .get(key)
            .map_or((default, key), |raw_value| (&raw_value.text, &raw_value.location));
        let text = if T::SYNTAX == ValueSyntax::Secret { text } else { text.trim() };
        T::parse(text).map_err(|reason| new_usage_error(format!("{location}: {reason}")))
    }
}

/// Returns the names of the `OUTRIGGER_*` environment variables that match no setting.
pub fn list_unknown_variables(settings: &[Setting]) -> impl Iterator<Item = String> {
    std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(|name| {
        // Kubernetes sets such variables for a service whose name starts with `outrigger`.
        let is_service_link = name.contains("_SERVICE_") || name.contains("_PORT");
        let is_known =
            name == CONFIG_VARIABLE || settings.iter().any(|it| it.get_variable_name() == *name);
        name.starts_with("OUTRIGGER_") && !is_known && !is_service_link
    })
}

pub fn build_config_arg() -> Arg {
    Arg::new("config")
        .long("config")
        .global(true)
        .value_name("FILE")
        .value_parser(clap::value_parser!(PathBuf))
        .help("The settings file [default: outrigger.toml, if there is one]")
}
