//! The local time zone databases: the operating system's, and the one bundled with jiff.

use jiff::Timestamp;
use jiff::tz::{TimeZone, TimeZoneDatabase};

use super::rules::ZoneRules;

/// The zones named `name` in the machine's database, and in the bundled one.
fn list_local_zones(name: &str) -> impl Iterator<Item = TimeZone> {
    // `localtime` names this machine's zone, which may differ from the source's.
    let is_portable = !name.eq_ignore_ascii_case("localtime");
    let databases = [jiff::tz::db().clone(), TimeZoneDatabase::bundled()];
    databases
        .into_iter()
        .filter(move |_| is_portable)
        .filter_map(|database| database.get(name).ok())
}

pub(super) fn find_local_zone(name: &str) -> Option<TimeZone> {
    list_local_zones(name).next()
}

/// The Unix times in [`ZoneRules::MEASURED_RANGE`] at which the local databases have a transition
/// of the zone `name`. The source most likely has the same ones.
pub fn list_local_transitions(name: &str) -> Vec<i64> {
    let mut instants = Vec::new();
    for zone in list_local_zones(name) {
        let transitions =
            zone.following(Timestamp::MIN).map(|transition| transition.timestamp().as_second());
        instants.extend(transitions.take_while(|&instant| instant < ZoneRules::MEASURED_RANGE.end));
    }
    instants.retain(|&instant| instant > ZoneRules::MEASURED_RANGE.start);
    instants.sort_unstable();
    instants.dedup();
    instants
}
