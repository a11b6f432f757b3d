//! The Gregorian calendar over Postgres's range, which is far wider than jiff's, and the printing
//! of dates, clock times and offsets. Days and microseconds count from 2000-01-01. Year 0 is 1 BC.

use super::integer::print_padded;

pub(crate) const MICROS_PER_SECOND: i64 = 1_000_000;
pub(crate) const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
/// The calendar repeats itself, weekdays included, every 400 years.
pub(crate) const CYCLE_DAYS: i64 = 146_097;

/// Counting years from March puts the leap day last.
const DAYS_BEFORE_MARCH: i64 = 60;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum DatetimeFormat {
    /// DateStyle ISO.
    Sql,
    /// As `to_json` writes: a `T` before the time, and always the offset's minutes.
    Json,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct CivilDate {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

fn count_days_before_year(year_of_cycle: i64) -> i64 {
    year_of_cycle * 365 + year_of_cycle / 4 - year_of_cycle / 100
}

/// Counted from March, each group of five months has 153 days.
fn count_days_before_month(months_since_march: i64) -> i64 {
    (153 * months_since_march + 2) / 5
}

impl CivilDate {
    pub fn from_days(days: i64) -> CivilDate {
        let days = days - DAYS_BEFORE_MARCH;
        let (cycle, day_of_cycle) = (days.div_euclid(CYCLE_DAYS), days.rem_euclid(CYCLE_DAYS));
        let estimated_year = (day_of_cycle / 365).min(399);
        let year =
            estimated_year - i64::from(count_days_before_year(estimated_year) > day_of_cycle);
        let day_of_year = day_of_cycle - count_days_before_year(year);
        let months_since_march = (5 * day_of_year + 2) / 153;
        CivilDate {
            year: 2000 + cycle * 400 + year + i64::from(months_since_march >= 10),
            month: (months_since_march + 2) % 12 + 1,
            day: day_of_year - count_days_before_month(months_since_march) + 1,
        }
    }

    /// `None` if there is no such day.
    pub fn to_days(self) -> Option<i64> {
        let year = self.year - 2000 - i64::from(self.month < 3);
        let days = year.div_euclid(400) * CYCLE_DAYS
            + count_days_before_year(year.rem_euclid(400))
            + count_days_before_month((self.month + 9) % 12)
            + (self.day - 1 + DAYS_BEFORE_MARCH);
        let is_always_valid = (1..=12).contains(&self.month) && (1..=28).contains(&self.day);
        (is_always_valid || CivilDate::from_days(days) == self).then_some(days)
    }

    /// Appends `YYYY-MM-DD`, without the `BC` suffix.
    pub fn print(self, out: &mut Vec<u8>) {
        print_padded::<4>(if self.year > 0 { self.year } else { 1 - self.year }, out);
        for part in [self.month, self.day] {
            out.push(b'-');
            print_padded::<2>(part, out);
        }
    }
}

pub(super) fn print_time(microseconds: u64, out: &mut Vec<u8>) {
    let (seconds, fraction) =
        ((microseconds / 1_000_000) as i64, (microseconds % 1_000_000) as i64);
    print_padded::<2>(seconds / 3600, out);
    for part in [seconds / 60 % 60, seconds % 60] {
        out.push(b':');
        print_padded::<2>(part, out);
    }
    if fraction != 0 {
        out.push(b'.');
        print_padded::<6>(fraction, out);
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}

pub(super) fn print_offset(offset_seconds: i64, format: DatetimeFormat, out: &mut Vec<u8>) {
    out.push(if offset_seconds < 0 { b'-' } else { b'+' });
    print_time((offset_seconds * MICROS_PER_SECOND).unsigned_abs(), out);
    let optional_field_count = if format == DatetimeFormat::Json { 1 } else { 2 };
    for _ in 0..optional_field_count {
        if out.ends_with(b":00") {
            out.truncate(out.len() - 3);
        }
    }
}
