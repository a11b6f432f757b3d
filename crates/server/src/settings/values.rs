//! The values of a session's settings, as text for SHOW and in the typed form that lookups use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::freshness::ReadConsistency;
use outrigger_index::catalog::{RESULT_AFFECTING_SETTINGS, SessionDefaults};
use outrigger_pg::position::Lsn;
use outrigger_pg::{ClientError, SqlState};
use outrigger_query::{IsolationLevel, parse_duration};
use outrigger_value::{ByteaOutput, TextStyle, Zone, ZoneRegistry};

use super::definitions::{self, SettingRule};
use super::inherited::InheritedSettings;
use super::parse;
use crate::limits;
use crate::refusal::Result;

/// Reported until the source's version is known.
const FALLBACK_SERVER_VERSION: &str = "15.0";

/// The map node and the string headers of one setting.
const ENTRY_OVERHEAD_BYTES: usize = 96;

#[derive(Clone)]
pub struct Settings {
    /// By name in lower case, as SHOW gives them.
    pub(super) values: BTreeMap<String, String>,
    /// The names that the client has set. The others follow `inherited_settings`.
    client_set_names: BTreeSet<String>,
    pub user: String,
    pub inherited_settings: Arc<InheritedSettings>,
    pub style: TextStyle,
    pub search_path: Arc<[String]>,
    pub statement_timeout: Option<Duration>,
    default_isolation: IsolationLevel,
    /// The current transaction's level, if it was set.
    pub isolation: Option<IsolationLevel>,
    is_strong: bool,
    min_lsn: Option<Lsn>,
    max_staleness: Option<Duration>,
    /// The names whose inherited value is hidden, or cannot be honoured.
    pub(super) unsupported_names: BTreeSet<String>,
    zone_registry: Arc<ZoneRegistry>,
}

impl Settings {
    pub fn new(
        user: &str,
        max_staleness: Option<Duration>,
        zone_registry: Arc<ZoneRegistry>,
        source_defaults: &SessionDefaults,
    ) -> Settings {
        let mut settings = Settings {
            values: BTreeMap::new(),
            client_set_names: BTreeSet::new(),
            user: user.to_owned(),
            inherited_settings: Arc::default(),
            style: TextStyle {
                zone: Zone::new_utc_with_registry(&zone_registry),
                ..TextStyle::default()
            },
            search_path: [user.to_owned(), "public".to_owned()].into(),
            statement_timeout: None,
            default_isolation: IsolationLevel::ReadCommitted,
            isolation: None,
            is_strong: false,
            min_lsn: None,
            max_staleness,
            unsupported_names: BTreeSet::new(),
            zone_registry,
        };
        settings.apply_source_defaults(source_defaults);
        settings
    }

    pub fn estimate_memory_bytes(&self) -> usize {
        let values = self.values.iter().map(|(name, value)| 2 * name.len() + value.len());
        let schemas = self.search_path.iter().map(String::len);
        size_of::<Settings>()
            + values.chain(schemas).map(|it| it + ENTRY_OVERHEAD_BYTES).sum::<usize>()
    }

    pub fn require_supported(&self, name: &str) -> Result<()> {
        if self.unsupported_names.contains(name) {
            Err(self.inherited_settings.build_unsupported_error(name))
        } else {
            Ok(())
        }
    }

    /// Applies the source's defaults to every setting that the client has not set.
    pub fn apply_source_defaults(&mut self, source_defaults: &SessionDefaults) {
        self.inherited_settings =
            Arc::new(self.inherited_settings.with_source_defaults(source_defaults, &self.user));
        for &name in RESULT_AFFECTING_SETTINGS {
            if !self.client_set_names.contains(name) {
                self.inherit_setting(name);
            }
        }
    }

    fn inherit_setting(&mut self, name: &str) {
        let inherited_settings = self.inherited_settings.clone();
        let is_supported = match inherited_settings.get(name) {
            Some(value) => self.apply_setting(name, value).is_ok(),
            None => !inherited_settings.is_hidden(name),
        };
        if is_supported {
            self.unsupported_names.remove(name);
        } else {
            self.unsupported_names.insert(name.to_owned());
        }
    }

    /// `receive_time` is an instant after the client sent the statement.
    pub fn get_read_consistency(&self, receive_time: Instant) -> ReadConsistency {
        ReadConsistency {
            max_staleness: self.max_staleness,
            strong_since: self.is_strong.then_some(receive_time),
            min_lsn: self.min_lsn,
        }
    }

    pub fn get_isolation(&self) -> IsolationLevel {
        self.isolation.unwrap_or(self.default_isolation)
    }

    /// `name` is in lower case.
    pub fn get(&self, name: &str) -> Option<String> {
        let version = Some(&*self.inherited_settings.server_version).filter(|it| !it.is_empty());
        let version = version.unwrap_or(FALLBACK_SERVER_VERSION);
        Some(match name {
            "timezone" => self.style.zone.get_name().to_owned(),
            "transaction_isolation" => parse::get_isolation_name(self.get_isolation()).to_owned(),
            "server_version" => version.to_owned(),
            "server_version_num" => parse::parse_version_number(version).to_string(),
            "session_authorization" => self.user.clone(),
            _ if self.values.contains_key(name) => self.values[name].clone(),
            "outrigger.max_staleness" => parse::format_duration(self.max_staleness),
            _ => definitions::find_setting(name)?.1.to_owned(),
        })
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        if name.len() + value.len() > limits::MAX_SETTING_BYTES {
            return Err(ClientError::limit_exceeded(
                "bytes in a setting",
                limits::MAX_SETTING_BYTES,
            ));
        }
        if self.client_set_names.len() >= limits::MAX_SETTINGS
            && !self.client_set_names.contains(name)
        {
            return Err(ClientError::limit_exceeded(
                "settings in one session",
                limits::MAX_SETTINGS,
            ));
        }
        self.apply_setting(name, value)?;
        self.client_set_names.insert(name.to_owned());
        self.unsupported_names.remove(name);
        Ok(())
    }

    fn apply_setting(&mut self, name: &str, value: &str) -> Result<()> {
        let display_value = match definitions::get_rule(name)
            .ok_or_else(|| parse::build_unknown_setting_error(name))?
        {
            SettingRule::Applied => self.apply_typed_setting(name, value)?,
            SettingRule::Ignored => value.to_owned(),
            SettingRule::DefaultOnly(spellings)
                if spellings.contains(&&*parse::normalize_value(value)) =>
            {
                return Ok(());
            }
            SettingRule::DefaultOnly(_) => {
                return Err(parse::build_unsupported_value_error(
                    name,
                    value,
                    &self.get(name).unwrap_or_default(),
                ));
            }
            SettingRule::ReadOnly => {
                let message = format!("parameter \"{name}\" cannot be changed");
                return Err(ClientError::new(SqlState::CANT_CHANGE_RUNTIME_PARAM, message));
            }
        };
        self.values.insert(name.to_owned(), display_value);
        Ok(())
    }

    /// Gives a setting the value that it has in `initial_settings`.
    pub fn reset(&mut self, name: &str, initial_settings: &Settings) -> Result<()> {
        if name == "session_authorization" {
            return Ok(());
        }
        if name == "timezone" {
            self.style.zone = initial_settings.style.zone.clone();
            self.unsupported_names.remove(name);
        } else {
            self.set(name, &initial_settings.get(name).unwrap_or_default())?;
        }
        if !initial_settings.client_set_names.contains(name) {
            self.client_set_names.remove(name);
            self.inherit_setting(name);
        }
        Ok(())
    }

    /// Returns the value as SHOW gives it.
    fn apply_typed_setting(&mut self, name: &str, value: &str) -> Result<String> {
        let invalid_value_error =
            |expected: &str| parse::build_invalid_value_error(name, value, expected);
        let normalized_value = value.trim().to_ascii_lowercase();
        match (name, &*normalized_value) {
            ("bytea_output", "hex") => self.style.bytea_output = ByteaOutput::Hex,
            ("bytea_output", "escape") => self.style.bytea_output = ByteaOutput::Escape,
            ("bytea_output", _) => return Err(invalid_value_error("hex or escape")),
            ("datestyle", _) => {
                // Without `ISO`, the value changes only the order of the inherited style.
                if !normalized_value.contains("iso") {
                    self.require_supported(name)?;
                }
                return parse::parse_date_style(value, &self.get(name).unwrap_or_default());
            }
            ("default_transaction_isolation", _) => {
                self.default_isolation = parse::parse_isolation(name, &normalized_value)?
            }
            ("transaction_isolation", _) => {
                self.isolation = Some(parse::parse_isolation(name, &normalized_value)?)
            }
            ("extra_float_digits", _) => {
                let digits =
                    normalized_value.parse().ok().filter(|digits| (-15..=3).contains(digits));
                self.style.extra_float_digits =
                    digits.ok_or_else(|| invalid_value_error("-15 to 3"))?;
            }
            ("intervalstyle", "postgres" | "postgres_verbose" | "sql_standard" | "iso_8601") => {}
            ("outrigger.consistency", "bounded" | "strong") => {
                self.is_strong = normalized_value == "strong"
            }
            ("outrigger.consistency", _) => {
                return Err(invalid_value_error("'bounded' or 'strong'"));
            }
            ("outrigger.max_staleness", "off") => self.max_staleness = None,
            ("outrigger.max_staleness", _) => {
                let limit = parse_duration(&normalized_value).ok().filter(|limit| !limit.is_zero());
                self.max_staleness = Some(
                    limit.ok_or_else(|| invalid_value_error("a time such as '5s', or 'off'"))?,
                );
            }
            ("outrigger.min_lsn", _) => {
                let lsn = normalized_value
                    .parse()
                    .map_err(|_| invalid_value_error("a position such as '0/16B3748'"))?;
                self.min_lsn = Some(lsn).filter(|&lsn| lsn != Lsn::default());
                return Ok(normalized_value.to_ascii_uppercase());
            }
            ("search_path", _) => {
                let schemas = parse::parse_search_path(value, &self.user);
                self.search_path =
                    schemas.ok_or_else(|| invalid_value_error("a list of schemas"))?.into();
                return Ok(value.to_owned());
            }
            ("statement_timeout", _) => {
                let limit = normalized_value
                    .parse()
                    .map(Duration::from_millis)
                    .ok()
                    .or_else(|| parse_duration(&normalized_value).ok());
                let limit = limit
                    .ok_or_else(|| invalid_value_error("milliseconds, or a time such as '5s'"))?;
                self.statement_timeout = Some(limit).filter(|limit| !limit.is_zero());
            }
            ("timezone", _) => {
                self.style.zone = Zone::parse_with_registry(value, Some(&self.zone_registry))?;
            }
            _ => return Err(invalid_value_error("one that Postgres takes")),
        }
        Ok(normalized_value)
    }
}
