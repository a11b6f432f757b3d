//! The supported settings, and the rule for each.
//!
//! A setting that could change an answer is honoured or refused. One that is not here is refused.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SettingRule {
    /// [`super::Settings`] reads it.
    Applied,
    /// It changes no answer, so any value is kept for SHOW.
    Ignored,
    /// It accepts only these spellings of its default, in lower case, with letters and digits only.
    DefaultOnly(&'static [&'static str]),
    /// SET is refused.
    ReadOnly,
}

use SettingRule::*;

const ON: SettingRule = DefaultOnly(&["on", "true", "yes", "1"]);
const OFF: SettingRule = DefaultOnly(&["off", "false", "no", "0"]);
/// Both values are accepted, but writes are always refused, as on a standby.
const ALWAYS_ON: SettingRule = DefaultOnly(&["on", "true", "yes", "1", "off", "false", "no", "0"]);

/// Name as Postgres spells it, default and rule. An empty default is computed, unless
/// the rule is `Ignored`.
pub const SETTINGS: &[(&str, &str, SettingRule)] = &[
    ("application_name", "", Ignored),
    ("array_nulls", "on", ON),
    ("backslash_quote", "safe_encoding", Ignored),
    ("bytea_output", "hex", Applied),
    ("check_function_bodies", "on", Ignored),
    ("client_connection_check_interval", "0", Ignored),
    // SQL_ASCII asks for no conversion.
    ("client_encoding", "UTF8", DefaultOnly(&["utf8", "unicode", "sqlascii"])),
    ("client_min_messages", "notice", Ignored),
    ("cursor_tuple_fraction", "0.1", Ignored),
    ("DateStyle", "ISO, MDY", Applied),
    ("default_transaction_deferrable", "off", Ignored),
    ("default_transaction_isolation", "read committed", Applied),
    ("default_transaction_read_only", "on", ALWAYS_ON),
    ("effective_cache_size", "4GB", Ignored),
    ("escape_string_warning", "on", Ignored),
    ("extra_float_digits", "1", Applied),
    ("geqo", "on", Ignored),
    ("idle_in_transaction_session_timeout", "0", Ignored),
    ("idle_session_timeout", "0", Ignored),
    ("in_hot_standby", "off", ReadOnly),
    ("integer_datetimes", "on", ReadOnly),
    ("IntervalStyle", "postgres", Applied),
    ("is_superuser", "off", ReadOnly),
    ("jit", "off", Ignored),
    ("lock_timeout", "0", Ignored),
    ("max_identifier_length", "63", ReadOnly),
    ("max_parallel_workers_per_gather", "0", Ignored),
    ("outrigger.consistency", "bounded", Applied),
    ("outrigger.max_staleness", "", Applied),
    ("outrigger.min_lsn", "0/0", Applied),
    ("outrigger.position", "", ReadOnly),
    ("plan_cache_mode", "auto", Ignored),
    ("random_page_cost", "4", Ignored),
    ("role", "none", DefaultOnly(&["none"])),
    ("row_security", "on", Ignored),
    ("search_path", "\"$user\", public", Applied),
    ("server_encoding", "UTF8", ReadOnly),
    ("server_version", "", ReadOnly),
    ("server_version_num", "", ReadOnly),
    ("session_authorization", "", DefaultOnly(&[])),
    ("standard_conforming_strings", "on", ON),
    ("statement_timeout", "0", Applied),
    ("synchronous_commit", "on", Ignored),
    ("TimeZone", "", Applied),
    ("transaction_deferrable", "off", Ignored),
    ("transaction_isolation", "", Applied),
    ("transaction_read_only", "on", ALWAYS_ON),
    ("transaction_timeout", "0", Ignored),
    ("transform_null_equals", "off", OFF),
    ("work_mem", "4MB", Ignored),
];

/// Prefixes of settings that affect only Postgres's planner, log or sockets.
const IGNORED_PREFIXES: [&str; 4] = ["enable_", "jit_", "log_", "tcp_"];

/// The settings whose changes are reported in ParameterStatus messages.
pub const REPORTED_SETTINGS: [&str; 14] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "search_path",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

pub fn find_setting(name: &str) -> Option<(&'static str, &'static str, SettingRule)> {
    SETTINGS.iter().copied().find(|(canonical_name, ..)| canonical_name.eq_ignore_ascii_case(name))
}

/// `name` is in lower case.
pub fn get_rule(name: &str) -> Option<SettingRule> {
    let is_custom = name.contains('.') && !name.starts_with("outrigger.");
    let is_ignored = is_custom || IGNORED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    find_setting(name).map(|(.., rule)| rule).or(is_ignored.then_some(Ignored))
}
