//! Time zones, as Postgres names and applies them.
//!
//! The rules of a named zone differ between releases of the time zone database, so a session takes
//! them from a [`ZoneRegistry`], which holds the source's. The local databases supply the names.
//!
//! Instants and local times are microseconds since 2000-01-01. Offsets are seconds east of UTC.

mod input;
mod local;
mod registry;
mod rules;

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};

use self::local::find_local_zone;
pub use self::local::list_local_transitions;
pub use self::registry::{NamedZone, ZoneRegistry};
pub use self::rules::ZoneRules;
use crate::codec::calendar::{CYCLE_DAYS, MICROS_PER_DAY, MICROS_PER_SECOND};
use crate::{Result, ValueError};

const POSTGRES_EPOCH_UNIX_SECONDS: i64 = 946_684_800;
const CYCLE_SECONDS: i64 = CYCLE_DAYS * 86_400;

/// A session's TimeZone.
#[derive(Clone, Debug)]
pub struct Zone(Arc<ZoneData>);

#[derive(Debug)]
struct ZoneData {
    name: String,
    offsets: Offsets,
    /// Resolves the zone names in literals. Without it, the local databases do.
    registry: Option<Arc<ZoneRegistry>>,
}

#[derive(Debug)]
enum Offsets {
    Unset,
    /// A fixed offset, a POSIX rule, or a zone of the local databases.
    Local(TimeZone),
    Measured(Arc<NamedZone>),
}

impl PartialEq for Zone {
    fn eq(&self, other: &Zone) -> bool {
        self.get_name() == other.get_name()
    }
}

impl Zone {
    fn new(name: &str, offsets: Offsets, registry: Option<&Arc<ZoneRegistry>>) -> Zone {
        Zone(Arc::new(ZoneData { name: name.to_owned(), offsets, registry: registry.cloned() }))
    }

    pub fn new_utc() -> Zone {
        Zone::new("UTC", Offsets::Local(TimeZone::UTC), None)
    }

    /// UTC, for a session whose literals resolve zone names through `registry`.
    pub fn new_utc_with_registry(registry: &Arc<ZoneRegistry>) -> Zone {
        Zone::new("UTC", Offsets::Local(TimeZone::UTC), Some(registry))
    }

    /// The zone of an expression that belongs to no session. An operation that needs the session's
    /// offset fails with [`ValueError::NeedsTimeZone`].
    pub fn new_unset(registry: Option<&Arc<ZoneRegistry>>) -> Zone {
        Zone::new("", Offsets::Unset, registry)
    }

    /// Like [`Zone::parse_with_registry`], with the rules of the local databases.
    pub fn parse(setting: &str) -> Result<Zone> {
        Zone::parse_with_registry(setting, None)
    }

    /// Reads a value of the TimeZone setting: a name in any letter case, a number of hours east, or
    /// a POSIX zone such as `GMT-05:30` or `+03:00`, whose offset counts westwards.
    pub fn parse_with_registry(
        setting: &str,
        registry: Option<&Arc<ZoneRegistry>>,
    ) -> Result<Zone> {
        let build = |(name, rules): (String, _)| Zone::new(&name, Offsets::Local(rules), registry);
        let zone = match setting.parse::<f64>() {
            Ok(hours) => Zone::from_hours(hours).map(build),
            Err(_) if setting == "UTC" => Some(build((setting.to_owned(), TimeZone::UTC))),
            Err(_) => Zone::find_by_name(setting, registry)
                .or_else(|| Zone::parse_posix_zone(&setting.to_ascii_uppercase()).map(build)),
        };
        zone.ok_or_else(|| ValueError::UnknownTimeZone(setting.to_owned()))
    }

    /// The name that `SHOW TimeZone` returns.
    pub fn get_name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn from_name(name: &str) -> Option<Zone> {
        Zone::find_by_name(name, None)
    }

    fn find_by_name(name: &str, registry: Option<&Arc<ZoneRegistry>>) -> Option<Zone> {
        if let Some(zone) = registry.and_then(|registry| registry.find_zone(name)) {
            return Some(Zone::new(zone.get_name(), Offsets::Measured(zone.clone()), registry));
        }
        let zone = find_local_zone(name)?;
        Some(Zone::new(zone.iana_name()?, Offsets::Local(zone.clone()), registry))
    }

    /// Must succeed before an offset of the zone is used. It fails with
    /// [`ValueError::UnknownTimeZone`] until the source's rules are measured.
    pub fn require_rules(&self) -> Result<()> {
        match &self.0.offsets {
            Offsets::Unset => Err(ValueError::NeedsTimeZone),
            Offsets::Measured(zone) if !zone.try_use() => {
                Err(ValueError::UnknownTimeZone(self.get_name().to_owned()))
            }
            Offsets::Local(_) | Offsets::Measured(_) => Ok(()),
        }
    }

    /// Whether it is a POSIX zone that gives `abbreviation` an offset other than zero.
    fn has_redefined_abbreviation(&self, abbreviation: &str) -> bool {
        let is_posix = matches!(&self.0.offsets, Offsets::Local(it) if it.iana_name().is_none());
        is_posix && has_abbreviation(self.get_name(), abbreviation) && !self.is_utc()
    }

    fn build_fixed_zone(name: &str, offset_seconds: i32) -> Option<(String, TimeZone)> {
        let offset =
            Offset::from_seconds(offset_seconds).ok().filter(|_| offset_seconds % 60 == 0)?;
        Some((name.to_owned(), TimeZone::fixed(offset)))
    }

    fn from_hours(hours: f64) -> Option<(String, TimeZone)> {
        let offset_seconds = hours.is_finite().then_some((hours * 3600.0) as i32)?;
        let minutes = offset_seconds.unsigned_abs() / 60;
        let offset_text = match (minutes / 60, minutes % 60) {
            (hours, 0) => format!("{hours:02}"),
            (hours, minutes) => format!("{hours:02}:{minutes:02}"),
        };
        let (iso_sign, posix_sign) = if offset_seconds < 0 { ('-', '+') } else { ('+', '-') };
        Zone::build_fixed_zone(
            &format!("<{iso_sign}{offset_text}>{posix_sign}{offset_text}"),
            offset_seconds,
        )
    }

    fn parse_posix_zone(name: &str) -> Option<(String, TimeZone)> {
        // From Postgres 18, it would change the meaning of a literal that ends in `Z`.
        if has_abbreviation(name, "Z") {
            return None;
        }
        let offset = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?.1,
            None => name.trim_start_matches(|c: char| c.is_ascii_alphabetic()),
        };
        let offset_text = offset.strip_prefix(['+', '-']).unwrap_or(offset);
        if !offset_text.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
            return Some((name.to_owned(), TimeZone::posix(name).ok()?));
        }
        let (hours, minutes) = offset_text.split_once(':').unwrap_or((offset_text, "0"));
        let minutes = minutes.parse::<u8>().ok().filter(|&minutes| minutes < 60)?;
        let west_offset_seconds =
            (i32::from(hours.parse::<u8>().ok()?) * 60 + i32::from(minutes)) * 60;
        Zone::build_fixed_zone(
            name,
            if offset.starts_with('-') { west_offset_seconds } else { -west_offset_seconds },
        )
    }

    /// Whether its offset is zero at all times.
    pub(crate) fn is_utc(&self) -> bool {
        let Offsets::Local(zone) = &self.0.offsets else { return false };
        self.get_offset_at(0) == 0 && zone.following(Timestamp::MIN).next().is_none()
    }

    pub(crate) fn get_offset_at(&self, instant: i64) -> i64 {
        let mut seconds = instant.div_euclid(MICROS_PER_SECOND);
        // jiff ends at the year 9999. In the far future a zone has only its yearly rule, so use the
        // same point in an earlier 400-year cycle.
        if seconds > 2 * CYCLE_SECONDS {
            seconds = seconds % CYCLE_SECONDS + CYCLE_SECONDS;
        }
        let timestamp =
            Timestamp::from_second(seconds + POSTGRES_EPOCH_UNIX_SECONDS).unwrap_or(Timestamp::MIN);
        match &self.0.offsets {
            Offsets::Unset => 0,
            Offsets::Local(zone) => zone.to_offset(timestamp).seconds().into(),
            Offsets::Measured(zone) => {
                zone.get_rules().map_or(0, |rules| rules.get_offset(timestamp).into())
            }
        }
    }

    pub(crate) fn to_local(&self, instant: i64) -> i64 {
        instant.saturating_add(self.get_offset_at(instant) * MICROS_PER_SECOND)
    }

    /// As in Postgres, a repeated local time converts to the later instant, and a skipped one uses
    /// the offset from before the gap.
    pub(crate) fn to_instant(&self, local_time: i64) -> i64 {
        let next_day_offset = self.get_offset_at(local_time.saturating_add(MICROS_PER_DAY));
        let candidate_instant = local_time.saturating_sub(next_day_offset * MICROS_PER_SECOND);
        if self.get_offset_at(candidate_instant) == next_day_offset {
            return candidate_instant;
        }
        local_time.saturating_sub(
            self.get_offset_at(local_time.saturating_sub(MICROS_PER_DAY)) * MICROS_PER_SECOND,
        )
    }
}

fn has_abbreviation(posix_zone: &str, abbreviation: &str) -> bool {
    posix_zone
        .split(|character: char| !character.is_ascii_alphabetic())
        .any(|word| word == abbreviation)
}
