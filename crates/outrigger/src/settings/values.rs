//! The value types of settings, and their parsers.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use outrigger_pg::names::TableName;
pub use outrigger_query::parse_duration;
use serde::{Deserialize, Serialize};
use tracing::level_filters::LevelFilter;

use crate::logging::LogFormat;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ValueSyntax {
    /// A single value, with its placeholder in `--help`.
    Text(&'static str),
    /// A path. In the settings file, a relative path is resolved against that file's directory.
    Path,
    /// Comma-separated values, a repeated flag, or a TOML array.
    List(&'static str),
    /// A boolean. The flag without a value means `on`.
    Switch,
    /// A value that is rejected as a flag, since it would be visible in the process list.
    Secret,
}

pub trait SettingValue: Sized {
    const SYNTAX: ValueSyntax;

    fn parse(text: &str) -> Result<Self, String>;
}

/// Implements [`SettingValue`] for a type.
macro_rules! value {
    ($ty:ty, $syntax:expr, |$text:ident| $parse:expr) => {
        impl SettingValue for $ty {
            const SYNTAX: ValueSyntax = $syntax;

            fn parse($text: &str) -> Result<Self, String> {
                $parse
            }
        }
    };
}

impl<T: SettingValue> SettingValue for Option<T> {
    const SYNTAX: ValueSyntax = T::SYNTAX;

    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }
}

/// A connection string. It may contain a password, so it implements neither `Debug` nor `Display`.
pub struct Conninfo(pub String);

value!(Conninfo, ValueSyntax::Text("URL"), |text| Ok(Conninfo(text.to_owned())));

#[derive(Clone)]
pub struct Password(pub String);

value!(Password, ValueSyntax::Secret, |text| Ok(Password(text.to_owned())));

/// The name that distinguishes the followers of one Postgres cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowerName(pub String);

impl FollowerName {
    pub const PREFIX: &str = "outrigger_";
    /// Postgres truncates identifiers to 63 bytes.
    const MAX_LENGTH_BYTES: usize = 63 - FollowerName::PREFIX.len();

    /// Returns the name of the follower's slot, which is also that of its publication.
    pub fn get_slot_name(&self) -> String {
        format!("{}{}", FollowerName::PREFIX, self.0)
    }
}

value!(FollowerName, ValueSyntax::Text("NAME"), |text| {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if (1..=FollowerName::MAX_LENGTH_BYTES).contains(&text.len()) && text.chars().all(is_allowed) {
        return Ok(FollowerName(text.to_owned()));
    }
    Err(format!(
        "{text:?} cannot name a slot: use up to {} lower-case letters, digits and underscores",
        FollowerName::MAX_LENGTH_BYTES
    ))
});

pub struct MemorySize(pub usize);

value!(
    MemorySize,
    ValueSyntax::Text("SIZE"),
    |text| match usize::try_from(parse_byte_size(text)?) {
        Ok(bytes) if bytes >= 32 << 20 => Ok(MemorySize(bytes)),
        _ => Err(format!("{text} is too little: the least is 32MB")),
    }
);

/// Comma-separated URLs. They may contain passwords, so this implements neither `Debug` nor
/// `Display`.
pub struct Urls(pub String);

value!(Urls, ValueSyntax::List("URLS"), |text| Ok(Urls(text.to_owned())));

pub struct LeaseGroup(pub String);

value!(LeaseGroup, ValueSyntax::Text("NAME"), |text| match text.len() <= 63
    && !text.contains(char::is_control)
{
    true => Ok(LeaseGroup(text.to_owned())),
    false => Err("a group's name has up to 63 bytes, and no control character".to_owned()),
});

pub struct QueueSize(pub u64);

value!(QueueSize, ValueSyntax::Text("SIZE"), |text| match parse_byte_size(text)? {
    bytes if bytes >= 1 << 10 => Ok(QueueSize(bytes)),
    _ => Err(format!("{text} is too little: the least is 1kB")),
});

/// Bytes per second. `None` is unlimited.
pub struct ByteRate(pub Option<u64>);

value!(ByteRate, ValueSyntax::Text("SIZE"), |text| {
    if is_off(text) || text == "0" {
        return Ok(ByteRate(None));
    }
    Ok(ByteRate(Some(parse_byte_size(text.trim_end_matches("/s"))?).filter(|bytes| *bytes > 0)))
});

value!(Duration, ValueSyntax::Text("DURATION"), |text| match parse_duration(text)? {
    Duration::ZERO => Err("must be longer than 0".to_owned()),
    duration => Ok(duration),
});

pub struct Timeout(pub Option<Duration>);

value!(Timeout, ValueSyntax::Text("DURATION"), |text| {
    let limit = if is_off(text) { Duration::ZERO } else { parse_duration(text)? };
    Ok(Timeout(Some(limit).filter(|limit| !limit.is_zero())))
});

pub struct Staleness(pub Option<Duration>);

value!(Staleness, ValueSyntax::Text("DURATION"), |text| match Timeout::parse(text)? {
    // Reject 0: the user may mean "no staleness", but a timeout of 0 means "no limit".
    Timeout(None) if !is_off(text) => Err("nothing is ever 0 s old: write off for no bound, or \
        ask for outrigger.consistency = 'strong' in lookups that must see every commit"
        .to_owned()),
    Timeout(limit) => Ok(Staleness(limit)),
});

value!(bool, ValueSyntax::Switch, |text| match text.to_lowercase().as_str() {
    "on" | "true" | "yes" | "1" => Ok(true),
    "off" | "false" | "no" | "0" => Ok(false),
    _ => Err(format!("{text:?} is neither on nor off")),
});

value!(NonZeroUsize, ValueSyntax::Text("COUNT"), |text| {
    let count = text.replace('_', "").parse().ok();
    count
        .filter(|count: &NonZeroUsize| count.get() <= 1_000_000)
        .ok_or_else(|| format!("{text:?} is not a whole number from 1 to 1000000"))
});

value!(PathBuf, ValueSyntax::Path, |text| match text {
    "" => Err("the path is empty".to_owned()),
    path => Ok(path.into()),
});

value!(SocketAddr, ValueSyntax::Text("HOST:PORT"), |text| {
    let addresses = text.to_socket_addrs().ok().into_iter().flatten();
    (addresses.min_by_key(SocketAddr::is_ipv6))
        .ok_or_else(|| format!("{text:?} is not an address and port such as 127.0.0.1:5544"))
});

value!(Vec<TableName>, ValueSyntax::List("TABLES"), |text| {
    let mut is_quoted = false;
    let names = text.split(|c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    (names.map(str::trim).filter(|name| !name.is_empty()))
        .map(|name| outrigger_query::parse_table_name(name).map_err(|error| error.to_string()))
        .collect()
});

value!(LogFormat, ValueSyntax::Text("FORMAT"), |text| match text.to_lowercase().as_str() {
    "text" => Ok(LogFormat::Text),
    "json" => Ok(LogFormat::Json),
    _ => Err(format!("{text:?} is neither text nor json")),
});

value!(LevelFilter, ValueSyntax::Text("LEVEL"), |text| match text.to_lowercase().as_str() {
    "error" => Ok(LevelFilter::ERROR),
    "warn" | "warning" => Ok(LevelFilter::WARN),
    "info" => Ok(LevelFilter::INFO),
    "debug" => Ok(LevelFilter::DEBUG),
    _ => Err(format!("{text:?} is not error, warn, info or debug")),
});

fn is_off(text: &str) -> bool {
    ["off", "false"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Parses a size with a unit. As in `postgresql.conf`, a kB is 1024 bytes.
fn parse_byte_size(text: &str) -> Result<u64, String> {
    let has_unit = text.ends_with(char::is_alphabetic);
    let bytes = parse_size::Config::new().with_binary().parse_size(text).ok();
    (bytes.filter(|_| has_unit))
        .ok_or_else(|| format!("{text:?} is not a size with a unit, such as 512MB or 2GB"))
}
