//! The files that record a corruption, and the times of recent discards.
//!
//! Corruption that is found in an open store is written to a marker file, and the next open
//! discards the store. The times delay each further discard, so that a disk that keeps corrupting
//! data does not make the follower load the source's tables in a tight loop.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use crate::disk;

const MARKER_FILE: &str = "CORRUPT";
const HISTORY_FILE: &str = "DISCARDS";

/// Discards longer ago than this do not count towards the delay.
const HISTORY_WINDOW: Duration = Duration::from_hours(24);
const MAX_DISCARD_DELAY: Duration = Duration::from_hours(1);

/// Why the store in `directory` was marked as corrupt, if it was.
pub fn read_marker(directory: &Path) -> Option<String> {
    let message = fs::read(directory.join(MARKER_FILE)).ok()?;
    Some(match message.is_empty() {
        true => "the store is corrupt".to_owned(),
        false => String::from_utf8_lossy(&message).into_owned(),
    })
}

pub fn has_discarded(directory: &Path) -> bool {
    directory.join(HISTORY_FILE).exists()
}

/// Adds the present time to the history, and removes the marker.
pub fn record_discard(directory: &Path) -> io::Result<()> {
    let times = read_history(directory).into_iter().chain([get_unix_time()]);
    let history: String = times.map(|time| format!("{}\n", time.as_secs())).collect();
    // The marker may not have been written, in which case `destroy` removes the directory too.
    fs::create_dir_all(directory)?;
    fs::write(directory.join(HISTORY_FILE), history)?;
    disk::remove_if_exists(&directory.join(MARKER_FILE))
}

/// Writes `message` to the marker file. If that fails, the corruption is detected again later.
pub fn mark_corrupt(directory: &Path, message: &str) {
    let _ = fs::write(directory.join(MARKER_FILE), message);
}

/// The remaining time until the store in `directory` may be discarded.
pub fn get_discard_delay(directory: &Path) -> Duration {
    compute_delay(&read_history(directory), get_unix_time())
}

/// Zero for the first two discards in the window. Then 2 s after the last, doubling each time.
fn compute_delay(history: &[Duration], now: Duration) -> Duration {
    let [_, .., last] = history else { return Duration::ZERO };
    let interval = Duration::from_secs(1 << (history.len() - 1).min(16)).min(MAX_DISCARD_DELAY);
    (*last + interval).saturating_sub(now)
}

fn read_history(directory: &Path) -> Vec<Duration> {
    let (text, now) = (fs::read_to_string(directory.join(HISTORY_FILE)), get_unix_time());
    let text = text.unwrap_or_default();
    let times = text.lines().filter_map(|line| line.parse().ok()).map(Duration::from_secs);
    times.filter(|&time| now.checked_sub(time).is_some_and(|age| age < HISTORY_WINDOW)).collect()
}

fn get_unix_time() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_doubles_from_the_third_discard_up_to_the_maximum() {
        let now = Duration::from_secs(1_000_000);
        let delays = [0, 1, 2, 3, 4, 100].map(|count| compute_delay(&vec![now; count], now));
        assert_eq!(delays.map(|delay| delay.as_secs()), [0, 0, 2, 4, 8, 3600]);
        assert_eq!(compute_delay(&[now; 3], now + Duration::from_secs(4)), Duration::ZERO);
    }
}
