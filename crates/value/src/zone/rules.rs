//! The UTC offsets of a named time zone, as determined by querying the source.
//!
//! Instants are Unix times in seconds, and offsets are seconds east of UTC.

use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::date;
use jiff::tz::Offset;

/// Years after every explicit transition of the time zone database. They include each combination
/// of leap year and first weekday.
const REFERENCE_YEARS: Range<i16> = 2101..2129;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ZoneRules {
    /// The offset before the first transition.
    pub initial_offset: i32,
    /// Each instant in [`ZoneRules::MEASURED_RANGE`] at which the offset changes, in ascending
    /// order, with the new offset.
    pub transitions: Vec<(i64, i32)>,
}

impl ZoneRules {
    /// From 1800, before any zone's first transition, to the end of [`REFERENCE_YEARS`].
    pub const MEASURED_RANGE: Range<i64> = -5_364_662_400..5_017_593_600;

    pub(super) fn get_offset(&self, instant: Timestamp) -> i32 {
        let second = match instant.as_second() {
            second if second < Self::MEASURED_RANGE.end => second,
            second => second - get_reference_shift(instant),
        };
        let past_transition_count = self.transitions.partition_point(|&(start, _)| start <= second);
        self.transitions[..past_transition_count]
            .last()
            .map_or(self.initial_offset, |&(_, offset)| offset)
    }
}

/// The seconds from a reference year to the year of `instant`, which has the same calendar and
/// therefore the same yearly transitions.
fn get_reference_shift(instant: Timestamp) -> i64 {
    let first_day = date(Offset::UTC.to_datetime(instant).year(), 1, 1);
    REFERENCE_YEARS
        .map(|year| date(year, 1, 1))
        .find(|day| {
            day.weekday() == first_day.weekday() && day.in_leap_year() == first_day.in_leap_year()
        })
        .map_or(0, |reference_day| first_day.duration_since(reference_day).as_secs())
}
