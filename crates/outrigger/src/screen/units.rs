//! Formats sizes, counts and durations for display.

/// Divides `value` by `divisor` until it has at most three digits, and appends the matching unit.
fn format_scaled(mut value: f64, divisor: f64, units: &[&str]) -> String {
    let mut unit_index = 0;
    while value >= 999.5 && unit_index + 1 < units.len() {
        value /= divisor;
        unit_index += 1;
    }
    let decimals = usize::from(unit_index > 0 && value < 9.95);
    format!("{value:.decimals$}{}", units[unit_index])
}

/// Formats `bytes` in Postgres's units, where a kB is 1024 bytes.
pub fn format_bytes(bytes: u64) -> String {
    format_scaled(bytes as f64, 1024.0, &[" B", " kB", " MB", " GB", " TB"])
}

pub fn format_count(count: u64) -> String {
    format_scaled(count as f64, 1000.0, &["", "k", "M", "G", "T"])
}

pub fn format_seconds(seconds: f64) -> String {
    match seconds {
        ..9.95 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

/// Formats the exact `count` with its noun: `1 index`, `2 indexes`.
pub fn format_plural(count: impl TryInto<u64>, singular: &str, plural: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {singular}"),
        count => format!("{} {plural}", indicatif::HumanCount(count)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_scaled_and_rounded() {
        let sizes = [0, 999, 1000, 10_200, 512 << 20, 3 << 29].map(format_bytes);
        assert_eq!(sizes, ["0 B", "999 B", "1.0 kB", "10 kB", "512 MB", "1.5 GB"]);
        assert_eq!([7, 1500, 999_999, 42_000_000].map(format_count), ["7", "1.5k", "1.0M", "42M"]);
        let ages = [0.04, 9.99, 600.0, 36_000.0, 864_000.0].map(format_seconds);
        assert_eq!(ages, ["0.0 s", "10 s", "10 min", "10 h", "10 days"]);
    }
}
