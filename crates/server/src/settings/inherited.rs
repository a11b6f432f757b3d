//! The defaults that a session inherits from the source.

use std::collections::BTreeMap;

use outrigger_index::catalog::{RESULT_AFFECTING_SETTINGS, SessionDefaults};
use outrigger_pg::{ClientError, SqlState};

use super::definitions;

/// The maps are keyed by setting names in lower case.
#[derive(Clone, Default, PartialEq)]
pub struct InheritedSettings {
    pub server_version: String,
    /// Empty until the source has been reached.
    pub database: String,
    server_settings: BTreeMap<String, String>,
    /// Those of the login's role and of the database.
    role_database_settings: BTreeMap<String, String>,
}

impl InheritedSettings {
    /// As in Postgres, a session keeps its initial role and database settings, and follows a reload
    /// of the server's configuration.
    pub fn with_source_defaults(&self, source: &SessionDefaults, user: &str) -> InheritedSettings {
        let mut settings = self.clone();
        settings.server_version.clone_from(&source.server_version);
        settings.server_settings.extend(source.server_settings.clone());
        if self.database.is_empty() {
            settings.database.clone_from(&source.database);
            let applicable_settings =
                (source.setting_overrides.iter()).filter(|setting_override| {
                    setting_override.role.as_ref().is_none_or(|role| role == user)
                });
            settings
                .role_database_settings
                .extend(applicable_settings.map(|it| (it.name.clone(), it.value.clone())));
        }
        settings
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.role_database_settings.get(name).or(self.server_settings.get(name)).map(String::as_str)
    }

    /// Whether this login would get the server's value, which a setting of the follower's role hides.
    pub fn is_hidden(&self, name: &str) -> bool {
        !self.database.is_empty()
            && RESULT_AFFECTING_SETTINGS.contains(&name)
            && self.get(name).is_none()
    }

    /// The error for a lookup that depends on an inherited value that is hidden or unsupported.
    pub fn build_unsupported_error(&self, name: &str) -> ClientError {
        let (canonical_name, supported_value) =
            definitions::find_setting(name).map_or((name, ""), |it| (it.0, it.1));
        let (message, hint) = match (name, self.get(name)) {
            (_, None) => (
                format!(
                    "the source's default {canonical_name} is hidden by the one set for Outrigger's login"
                ),
                format!(
                    "SET {canonical_name} for this session{}. Or give Outrigger a role of its own, or run \
                     ALTER ROLE ... RESET {canonical_name} for the one that it has, and keep the setting \
                     out of the options in `source`.",
                    match name {
                        "search_path" => ", or qualify each name in the statement with its schema",
                        "timezone" => ", or give `timezone` in an HTTP request",
                        _ => "",
                    }
                ),
            ),
            ("timezone", Some(zone)) => (
                format!("the source's time zone \"{zone}\" is not known here"),
                "Set another time zone for this session or HTTP request, or update the package \
                 tzdata on Outrigger's machine."
                    .to_owned(),
            ),
            (_, Some(value)) => (
                format!("the source's default {canonical_name} = '{value}' is not supported"),
                format!("SET {canonical_name} = '{supported_value}' for this session."),
            ),
        };
        ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(hint)
    }
}
