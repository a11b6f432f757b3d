//! Measures the rules of a time zone on the source, which has no function that lists them.
//!
//! The offset is sampled on a grid that is finer than the shortest period between two transitions
//! in the time zone database, and on both sides of each transition that the local databases have.
//! An interval whose ends differ is then subdivided until it is one second long.

use std::collections::BTreeMap;

use outrigger_pg::SqlState;
use outrigger_value::{ZoneRules, list_local_transitions};

use crate::error::SourceError;
use crate::sql::SqlConnection;

/// 1916. No zone had daylight saving time before it, so the grid is coarser there.
const FINE_GRID_START: i64 = -1_704_153_600;
const COARSE_STEP_SECONDS: i64 = 30 * 86_400;
const FINE_STEP_SECONDS: i64 = 6 * 86_400;
const SUBDIVISION_COUNT: i64 = 16;

/// The samples from `$1` to `$2`, `$3` seconds apart, whose offset differs from the one before.
const SAMPLE_GRID_QUERY: &str = "
    SELECT instant, utc_offset, previous_offset FROM (
        SELECT instant, utc_offset, lag(utc_offset) OVER () AS previous_offset FROM (
            SELECT instant, date_part('timezone', to_timestamp(instant))::int4 AS utc_offset
            FROM (SELECT generate_series($1::int8, $2::int8, $3::int8)) grid (instant)
            OFFSET 0) samples) pairs
    WHERE utc_offset IS DISTINCT FROM previous_offset";

const SAMPLE_INSTANTS_QUERY: &str = "
    SELECT ARRAY(SELECT date_part('timezone', to_timestamp(instant))::int4
                 FROM unnest($1::int8[]) instant)";

impl SqlConnection {
    /// Returns `None` if the source does not know the zone `name`. It leaves TimeZone changed, so
    /// the connection must be used for nothing else. A backend reads each zone's file only once.
    pub async fn measure_time_zone(&self, name: &str) -> Result<Option<ZoneRules>, SourceError> {
        match self.query_row("SELECT set_config('TimeZone', $1, false)", &[&name]).await {
            Err(error) if error.get_sqlstate() == Some(SqlState::INVALID_PARAMETER_VALUE) => {
                return Ok(None);
            }
            result => result?,
        };
        let range = ZoneRules::MEASURED_RANGE;
        let mut samples = BTreeMap::<i64, i32>::new();
        for (start, end, step) in [
            (range.start, FINE_GRID_START, COARSE_STEP_SECONDS),
            (FINE_GRID_START, range.end, FINE_STEP_SECONDS),
        ] {
            for row in self.query_rows(SAMPLE_GRID_QUERY, &[&start, &(end + step), &step]).await? {
                let instant: i64 = row.try_get(0)?;
                samples.insert(instant, row.try_get(1)?);
                let previous_offset: Option<i32> = row.try_get(2)?;
                samples.extend(previous_offset.map(|offset| (instant - step, offset)));
            }
        }

        let expected_transitions = list_local_transitions(name).into_iter();
        let mut instants = Vec::from_iter(
            expected_transitions.flat_map(|transition| [transition - 1, transition]),
        );
        loop {
            let offsets: Vec<i32> =
                self.query_row(SAMPLE_INSTANTS_QUERY, &[&instants]).await?.try_get(0)?;
            samples.extend(instants.into_iter().zip(offsets));
            instants =
                list_changes(&samples).flat_map(|(start, end, _)| subdivide(start, end)).collect();
            if instants.is_empty() {
                break;
            }
        }
        Ok(samples.values().next().map(|&initial_offset| ZoneRules {
            initial_offset,
            transitions: list_changes(&samples).map(|(_, end, offset)| (end, offset)).collect(),
        }))
    }
}

/// The instants of each two adjacent samples whose offsets differ, and the later offset.
fn list_changes(samples: &BTreeMap<i64, i32>) -> impl Iterator<Item = (i64, i64, i32)> {
    let pairs = samples.iter().zip(samples.iter().skip(1));
    pairs.filter(|(start, end)| start.1 != end.1).map(|(start, end)| (*start.0, *end.0, *end.1))
}

/// Evenly spaced instants strictly between `start` and `end`.
fn subdivide(start: i64, end: i64) -> impl Iterator<Item = i64> {
    let step = ((end - start) / SUBDIVISION_COUNT).max(1);
    (start + step..end).step_by(step as usize)
}
