//! The named time zones that sessions use, with the rules that the source applies to each.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use jiff::tz::TimeZone;

use super::local::find_local_zone;
use super::rules::ZoneRules;

/// The size is bounded, because only names from the local time zone databases are registered.
#[derive(Debug, Default)]
pub struct ZoneRegistry {
    /// Keyed by the name in lower case.
    zones: RwLock<HashMap<String, Arc<NamedZone>>>,
}

#[derive(Debug)]
pub struct NamedZone {
    name: String,
    first_version: OnceLock<Box<RulesVersion>>,
    /// Whether the rules were measured through an earlier connection, perhaps to another server.
    is_outdated: AtomicBool,
    was_used: AtomicBool,
}

/// A node of an append-only list, which lets a reader find the current rules without a lock.
#[derive(Debug)]
struct RulesVersion {
    /// `None` if the source does not know the zone.
    rules: Option<ZoneRules>,
    next: OnceLock<Box<RulesVersion>>,
}

impl ZoneRegistry {
    /// The zone named `name`, in any letter case. `None` if the name is unknown, or if its offset
    /// is fixed by definition and needs no measurement.
    pub fn find_zone(&self, name: &str) -> Option<Arc<NamedZone>> {
        let key = name.to_ascii_lowercase();
        let registered_zone =
            self.zones.read().unwrap_or_else(PoisonError::into_inner).get(&key).cloned();
        registered_zone.or_else(|| {
            let local_zone = find_local_zone(name).filter(|zone| !has_fixed_offset(zone))?;
            Some(self.register_zone(local_zone.iana_name()?))
        })
    }

    /// The zone with the canonical name `name`. It reads no time zone database.
    pub fn register_zone(&self, name: &str) -> Arc<NamedZone> {
        let mut zones = self.zones.write().unwrap_or_else(PoisonError::into_inner);
        let zone = zones.entry(name.to_ascii_lowercase()).or_insert_with(|| {
            Arc::new(NamedZone {
                name: name.to_owned(),
                first_version: OnceLock::new(),
                is_outdated: AtomicBool::new(false),
                was_used: AtomicBool::new(false),
            })
        });
        Arc::clone(zone)
    }

    pub fn list_zones(&self) -> Vec<Arc<NamedZone>> {
        self.zones.read().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }
}

/// `UTC`, its aliases, and names such as `Etc/GMT+5`. `EST` is fixed only in older releases.
fn has_fixed_offset(zone: &TimeZone) -> bool {
    let has_transition = zone.following(jiff::Timestamp::MIN).next().is_some();
    let is_offset_name = zone.iana_name().is_some_and(|name| name.starts_with("Etc/"));
    !has_transition && (is_offset_name || zone.to_offset(jiff::Timestamp::MIN).seconds() == 0)
}

impl NamedZone {
    pub fn get_name(&self) -> &str {
        &self.name
    }

    fn get_latest_version(&self) -> Option<&RulesVersion> {
        let first = self.first_version.get();
        std::iter::successors(first, |version| version.next.get()).last().map(Box::as_ref)
    }

    pub fn get_rules(&self) -> Option<&ZoneRules> {
        self.get_latest_version()?.rules.as_ref()
    }

    /// Whether a measurement has finished, even one that found the name unknown to the source.
    pub fn was_measured(&self) -> bool {
        self.first_version.get().is_some()
    }

    /// `None` means that the source does not know the zone. Only one thread may call this.
    pub fn set_rules(&self, rules: Option<ZoneRules>) {
        let latest_version = self.get_latest_version();
        if latest_version.is_none_or(|latest_version| latest_version.rules != rules) {
            let next =
                latest_version.map_or(&self.first_version, |latest_version| &latest_version.next);
            next.get_or_init(|| Box::new(RulesVersion { rules, next: OnceLock::new() }));
        }
    }

    pub fn is_outdated(&self) -> bool {
        self.is_outdated.load(Acquire)
    }

    pub fn set_outdated(&self, is_outdated: bool) {
        self.is_outdated.store(is_outdated, Release);
    }

    /// Records a use, and returns whether the zone has current rules.
    pub fn try_use(&self) -> bool {
        if !self.was_used.load(Relaxed) {
            self.was_used.store(true, Relaxed);
        }
        !self.is_outdated() && self.get_rules().is_some()
    }

    /// Whether [`NamedZone::try_use`] was called since the previous call of this method.
    pub fn take_used_flag(&self) -> bool {
        self.was_used.swap(false, Relaxed)
    }
}
