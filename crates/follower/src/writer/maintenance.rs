//! Schedules maintenance steps between the writer's batches: backfills, which build an index from
//! stored rows, and purges, which delete the keys of dropped leaf generations.

use std::time::{Duration, Instant};

use super::committer::Committer;
use crate::disk_space;
use crate::error::Result;

/// No streamed change is applied during a step, so `step_key_count` is scaled to take this long.
const TARGET_STEP_DURATION: Duration = Duration::from_millis(150);
/// The minimum delay after a step that made no progress.
const STALLED_RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct MaintenanceSchedule {
    /// How many keys the next step scans.
    step_key_count: usize,
    next_step_at: Instant,
    /// The last step made no progress, for lack of disk space or because of an oversized key.
    is_stalled: bool,
}

impl Default for MaintenanceSchedule {
    fn default() -> Self {
        let next_step_at = Instant::now();
        MaintenanceSchedule { step_key_count: 10_000, next_step_at, is_stalled: false }
    }
}

impl MaintenanceSchedule {
    /// Makes the next step due now and returns true, unless `is_stalled`. The writer calls this
    /// when it has no streamed changes to apply.
    pub fn skip_step_delay(&mut self) -> bool {
        if !self.is_stalled {
            self.next_step_at = Instant::now();
        }
        !self.is_stalled
    }

    /// Runs one step if maintenance is pending and `now` has reached `next_step_at`. The next step
    /// is delayed by this step's duration, which leaves half of the time for streamed changes.
    pub fn run_due_step(&mut self, committer: &mut Committer, now: Instant) -> Result<()> {
        if now < self.next_step_at || !committer.applier.needs_maintenance() {
            return Ok(());
        }
        committer.commit_changes()?;
        let (started_at, Committer { context, applier, .. }) = (Instant::now(), &mut *committer);
        if disk_space::admit_backfill(context, applier.get_metadata()) {
            let blocked_backfills = applier.run_maintenance_step(self.step_key_count)?;
            context.paused_builds.set_blocked_backfills(&context.options, &blocked_backfills);
        } else {
            applier.purge_keys(self.step_key_count)?;
        }
        self.is_stalled = !applier.has_changes();
        committer.commit_changes()?;
        let elapsed = started_at.elapsed();
        if self.is_stalled {
            self.next_step_at = Instant::now() + STALLED_RETRY_DELAY.max(elapsed * 10);
        } else {
            let scale = TARGET_STEP_DURATION.div_duration_f64(elapsed).min(2.0);
            self.step_key_count =
                ((self.step_key_count as f64 * scale) as usize).clamp(2_000, 200_000);
            self.next_step_at = Instant::now() + elapsed;
        }
        Ok(())
    }
}
