//! Decides which changes of a state and its reason are logged.
//!
//! Every change of the state is logged. Within one state, a reason can change each second: it may
//! contain a count, a position or a pid, or alternate with another. So reasons that differ only in their
//! numbers are logged at most once in [`REPEAT_INTERVAL`].

use std::collections::HashMap;
use std::time::{Duration, Instant};

const REPEAT_INTERVAL: Duration = Duration::from_secs(60);

pub struct ChangeFilter<S> {
    state: S,
    /// The reason that was logged last.
    reason: Option<String>,
    /// The key is the reason without its words that contain a digit.
    logged_at: HashMap<String, Instant>,
}

impl<S: PartialEq> ChangeFilter<S> {
    pub fn new(state: S, reason: Option<&str>) -> Self {
        ChangeFilter { state, reason: reason.map(str::to_owned), logged_at: HashMap::new() }
    }

    /// Returns whether `state` and `reason` are to be logged at `now`.
    pub fn record_change(&mut self, state: S, reason: Option<&str>, now: Instant) -> bool {
        if self.state != state {
            self.logged_at.clear();
        } else if self.reason.as_deref() == reason {
            return false;
        }
        self.logged_at.retain(|_, logged_at| now - *logged_at < REPEAT_INTERVAL);
        let words = reason.unwrap_or_default().split(' ');
        let key = String::from_iter(words.filter(|word| !word.contains(char::is_numeric)));
        if self.logged_at.contains_key(&key) {
            return false;
        }
        self.logged_at.insert(key, now);
        (self.state, self.reason) = (state, reason.map(str::to_owned));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reason_that_keeps_changing_is_logged_once_a_minute() {
        let (mut filter, start) = (ChangeFilter::new("starting", None), Instant::now());
        for (second, state, reason, expected) in [
            (0, "starting", None, false),
            (1, "starting", Some("backend 7 is active at 0/AB1"), true),
            (2, "starting", Some("backend 8 is active at 0/CD2"), false),
            (3, "starting", Some("backend 8 is idle"), true),
            (4, "starting", Some("backend 9 is active at 0/EF3"), false),
            (61, "starting", Some("backend 9 is active at 0/EF3"), true),
            (200, "starting", Some("backend 9 is active at 0/EF3"), false),
            (201, "following", None, true),
            (202, "starting", Some("backend 9 is active at 0/EF3"), true),
        ] {
            let now = start + Duration::from_secs(second);
            assert_eq!(filter.record_change(state, reason, now), expected, "second {second}");
        }
    }
}
