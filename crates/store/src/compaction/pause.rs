//! Decides when compaction is paused: at the start of a burst of ingestions, and in the long run
//! for at most half the time, whatever the pattern of bursts.

use std::time::{Duration, Instant};

/// A burst ends after this long without an ingestion. It exceeds the time to accumulate one batch.
pub const BURST_IDLE_TIMEOUT: Duration = Duration::from_millis(1200);
/// Every uncompacted file slows reads down, so compaction resumes during a longer burst.
const MAX_PAUSE_DURATION: Duration = Duration::from_secs(10);

pub struct CompactionPause {
    now: Instant,
    burst_deadline: Instant,
    is_active: bool,
    /// The time spent paused, less the time for which compaction has been enabled since.
    accumulated_pause: Duration,
}

impl CompactionPause {
    pub fn new(now: Instant) -> CompactionPause {
        CompactionPause {
            now,
            burst_deadline: now,
            is_active: false,
            accumulated_pause: Duration::ZERO,
        }
    }

    pub fn is_active(&self) -> bool {
        self.is_active
    }

    pub fn is_idle(&self) -> bool {
        self.now >= self.burst_deadline
    }

    pub fn advance_time(&mut self, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.now, now);
        self.accumulated_pause = if self.is_active {
            self.accumulated_pause + elapsed
        } else {
            self.accumulated_pause.saturating_sub(elapsed)
        };
        self.is_active &= !self.is_idle() && self.accumulated_pause < MAX_PAUSE_DURATION;
    }

    pub fn record_ingestion(&mut self) {
        self.is_active |= self.is_idle() && self.accumulated_pause < MAX_PAUSE_DURATION;
        self.burst_deadline = self.now + BURST_IDLE_TIMEOUT;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the 100 ms ticks in 1,000 s at which compaction is paused. `has_ingestion` selects
    /// the ticks that have an ingestion.
    fn count_paused_ticks(has_ingestion: impl Fn(u32) -> bool) -> usize {
        let start = Instant::now();
        let mut pause = CompactionPause::new(start);
        let is_active = |&tick: &u32| {
            pause.advance_time(start + Duration::from_millis(100) * tick);
            if has_ingestion(tick) {
                pause.record_ingestion();
            }
            pause.is_active()
        };
        (0..10_000).filter(is_active).count()
    }

    #[test]
    fn pause_covers_short_burst_and_start_of_long_burst() {
        assert_eq!(count_paused_ticks(|tick| tick <= 30), 42);
        assert_eq!(count_paused_ticks(|tick| tick % 9 == 0), 100);
        assert_eq!(count_paused_ticks(|tick| tick % 1000 < 500), 10 * 100);
    }

    #[test]
    fn frequent_bursts_pause_compaction_at_most_half_the_time() {
        for (period, burst) in [(13, 1), (50, 37), (100, 87)] {
            let paused_ticks = count_paused_ticks(|tick| tick % period < burst);
            assert!(paused_ticks <= 5_050, "{paused_ticks} with {burst} in {period}");
        }
    }
}
