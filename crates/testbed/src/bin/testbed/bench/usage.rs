//! Reads the resource usage of processes from Linux's /proc.

use std::fs;
use std::time::Duration;

/// Bytes per megabyte, as in Postgres and in the `memory` setting.
pub const MEGABYTE: f64 = 1024.0 * 1024.0;

/// `USER_HZ`, which Linux fixes for /proc whatever the kernel's own rate is.
const TICKS_PER_SECOND: f64 = 100.0;

/// Returns the CPU time of the process `pid` and of its running and exited children.
pub fn read_cpu_seconds(pid: u32) -> f64 {
    loop {
        // Retry if a child exits meanwhile, since it would be counted twice or not at all.
        let child_pids = list_child_pids(pid);
        let ticks: Option<f64> =
            child_pids.iter().chain([&pid]).map(|&pid| read_cpu_ticks(pid)).sum();
        if let Some(ticks) = ticks.filter(|_| list_child_pids(pid) == child_pids) {
            return ticks / TICKS_PER_SECOND;
        }
    }
}

fn list_child_pids(pid: u32) -> Vec<u32> {
    let list = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    list.expect("a running server").split_whitespace().flat_map(str::parse).collect()
}

/// The sum of the fields `utime`, `stime`, `cutime` and `cstime`.
fn read_cpu_ticks(pid: u32) -> Option<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (_, after_name) = stat.rsplit_once(')')?;
    after_name.split_whitespace().skip(11).take(4).map(|field| field.parse::<f64>().ok()).sum()
}

pub fn count_open_files(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).expect("a running server").count()
}

/// Waits until a process uses less than a tenth of a core.
pub async fn wait_until_idle(pid: u32) {
    /// Longer than Outrigger pauses compaction after its last large batch.
    const SAMPLE_INTERVAL: Duration = Duration::from_millis(1500);
    loop {
        let cpu_before = read_cpu_seconds(pid);
        tokio::time::sleep(SAMPLE_INTERVAL).await;
        if read_cpu_seconds(pid) - cpu_before < SAMPLE_INTERVAL.as_secs_f64() / 10.0 {
            return;
        }
    }
}
