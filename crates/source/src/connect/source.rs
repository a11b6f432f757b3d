//! The `source` setting, with the environment that completes it.

use std::fmt;
use std::sync::{Arc, Once};

use super::conninfo;
use super::keywords::{Environment, KeywordValues, Keywords};
use super::settings::{ConnectionSettings, Host};
use crate::error::SourceError;

/// The connection parameters of the source.
#[derive(Clone)]
pub struct Source(pub(super) Arc<SourceConfig>);

pub(super) struct SourceConfig {
    explicit_keywords: Keywords,
    pub environment: Environment,
    description: String,
    /// Logs the first fallback to plaintext.
    pub plaintext_warning: Once,
}

impl Source {
    pub fn new(conninfo: Option<&str>) -> Result<Source, SourceError> {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Source::with_environment(conninfo, variables)
    }

    /// Like [`Source::new`], with `variables` in place of the process's environment.
    pub fn with_environment(
        conninfo: Option<&str>,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Source, SourceError> {
        let explicit_keywords = conninfo::parse(conninfo.unwrap_or_default())?;
        let environment = variables.into_iter().collect();
        let settings = ConnectionSettings::new(&KeywordValues::resolve_keywords(
            &explicit_keywords,
            &environment,
        )?)?;
        let hosts: Vec<_> = settings.hosts.iter().map(Host::to_string).collect();
        let description = format!("{}@{}/{}", settings.user, hosts.join(","), settings.database);
        Ok(Source(Arc::new(SourceConfig {
            explicit_keywords,
            environment,
            description,
            plaintext_warning: Once::new(),
        })))
    }

    pub(crate) fn list_hosts(&self) -> Result<Vec<Host>, SourceError> {
        Ok(self.load_settings()?.hosts)
    }

    pub(super) fn load_settings(&self) -> Result<ConnectionSettings, SourceError> {
        ConnectionSettings::new(&self.resolve_keyword_values()?)
    }

    pub(super) fn resolve_keyword_values(&self) -> Result<KeywordValues, SourceError> {
        KeywordValues::resolve_keywords(&self.0.explicit_keywords, &self.0.environment)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.description)
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
