//! The counts, recovery times and violations of a chaos run.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use super::Fault;

#[derive(Default)]
pub struct ChaosReport {
    pub fault_count: u64,
    /// The follower's complete log output.
    pub follower_log: String,
    pub(super) transfer_count: u64,
    result_count: u64,
    error_count: u64,
    violation_count: u64,
    /// The first violation during each fault, by the fault's number.
    violations: BTreeMap<u64, String>,
    current_fault: Option<Fault>,
    statistics_by_kind: BTreeMap<Fault, KindStatistics>,
}

#[derive(Default)]
struct KindStatistics {
    fault_count: u32,
    rebuild_count: u32,
    /// The total duration of these faults, including preparation and recovery.
    total_time: Duration,
    /// The times from the end of a fault until a strong lookup saw a new commit, sorted.
    recovery_times: Vec<Duration>,
}

impl ChaosReport {
    /// Returns whether the run had no violation, and at least one transfer and one lookup result.
    pub fn has_passed(&self) -> bool {
        self.violations.is_empty() && self.transfer_count > 0 && self.result_count > 0
    }

    /// Formats the current counts as one line.
    pub fn format_totals(&self) -> String {
        let ChaosReport {
            fault_count,
            transfer_count,
            result_count,
            error_count,
            violation_count,
            ..
        } = self;
        format!(
            "{fault_count} faults, {transfer_count} transfers, {result_count} answers, \
             {error_count} refusals, {violation_count} wrong"
        )
    }

    pub(super) fn begin_fault(&mut self, fault: Fault) {
        self.fault_count += 1;
        self.current_fault = Some(fault);
    }

    pub(super) fn record_recovery(&mut self, fault: Fault, time: Duration, has_rebuilt: bool) {
        let kind = self.statistics_by_kind.entry(fault).or_default();
        kind.rebuild_count += u32::from(has_rebuilt);
        kind.recovery_times.push(time);
        kind.recovery_times.sort();
    }

    pub(super) fn end_fault(&mut self, fault: Fault, total_time: Duration) {
        let kind = self.statistics_by_kind.entry(fault).or_default();
        kind.fault_count += 1;
        kind.total_time += total_time;
    }

    pub(super) fn record_lookup(&mut self, is_success: bool, violation: Option<String>) {
        *(if is_success { &mut self.result_count } else { &mut self.error_count }) += 1;
        violation.into_iter().for_each(|description| self.record_violation(description));
    }

    pub(super) fn record_violation(&mut self, description: String) {
        self.violation_count += 1;
        let kind = self.current_fault.map(|fault| format!(" ({fault:?})")).unwrap_or_default();
        self.violations.entry(self.fault_count).or_insert_with(|| {
            let line = format!("fault {}{kind}: {description:.600}", self.fault_count);
            // Print immediately: if the follower does not recover, the run panics without a report.
            eprintln!("WRONG at {line}");
            line
        });
    }
}

impl fmt::Display for ChaosReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "FAULT               COUNT  TIMED  REBUILT   MEDIAN    WORST     COST")?;
        for (fault, kind) in &self.statistics_by_kind {
            let KindStatistics { fault_count, rebuild_count, total_time, recovery_times } = kind;
            let (name, timed_count) = (format!("{fault:?}"), recovery_times.len());
            write!(f, "{name:<18} {fault_count:>6} {timed_count:>6} {rebuild_count:>8}")?;
            let mean_time = total_time.checked_div(*fault_count);
            for time in
                [recovery_times.get(timed_count / 2), recovery_times.last(), mean_time.as_ref()]
            {
                match time {
                    Some(time) => write!(f, " {:>6.2} s", time.as_secs_f64())?,
                    None => write!(f, " {:>8}", "-")?,
                }
            }
            writeln!(f)?;
        }
        writeln!(
            f,
            "\nA recovery is timed from the fault's end until a lookup sees a new commit."
        )?;
        writeln!(f, "Where faults overlap, it and any rebuild count for the last of them.")?;
        writeln!(f, "COST is the mean time that a fault takes of the run.")?;
        writeln!(f, "\n{}", self.format_totals())?;
        self.violations.values().take(20).try_for_each(|description| writeln!(f, "  {description}"))
    }
}
