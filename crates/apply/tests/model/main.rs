//! Runs the rules of `outrigger_apply` against a model of Postgres and a model of the disk.
//!
//! Each history derives from a seed, which a failure prints. `SEED=17` runs only that history, and
//! `HISTORIES=100000` runs more of them.

mod batches;
mod disk;
mod follower;
mod freshness;
mod oracle;
mod schema;
mod simulation;
mod source;

use rand::SeedableRng;
use rand::rngs::SmallRng;

/// Calls `run_history` once for each seed. Returns false if `SEED` selected a single one.
fn for_each_seed(seed_count: u64, mut run_history: impl FnMut(&mut SmallRng)) -> bool {
    let read_env_number =
        |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seed_range = 0..read_env_number("HISTORIES").unwrap_or(seed_count);
    for seed in read_env_number("SEED").map_or(seed_range, |seed| seed..seed + 1) {
        let _seed_reporter = SeedReporter(seed);
        run_history(&mut SmallRng::seed_from_u64(seed));
    }
    read_env_number("SEED").is_none()
}

struct SeedReporter(u64);

impl Drop for SeedReporter {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat this history with SEED={}", self.0);
        }
    }
}
