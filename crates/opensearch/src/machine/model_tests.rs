//! Runs random histories against a simulated source, lease, network and cluster. Each must end with
//! the cluster equal to the source.
//!
//! `MODEL_SEEDS=1000..1001` selects histories, and a single one prints its requests.

mod cluster;
mod follower;
mod lease;
mod simulation;
mod source;

use std::ops::Range;
use std::time::Duration;

use rand::RngExt;

use self::cluster::TOMBSTONE_LIFETIME;
use self::simulation::{NetworkFault, Simulation};
use self::source::Change;

const OPERATION_COUNT: usize = 40;
const FAULT_COUNT: u32 = 24;
const CONVERGENCE_TIMEOUT: Duration = Duration::from_secs(1000);

fn run_histories(default_seeds: Range<u64>, follower_count: usize) {
    let parse_seeds = |text: String| {
        let (start, end) = text.split_once("..").expect("MODEL_SEEDS is a range");
        start.parse().unwrap()..end.parse().unwrap()
    };
    let seeds = std::env::var("MODEL_SEEDS").map_or(default_seeds, parse_seeds);
    for seed in seeds.clone() {
        let mut simulation = Simulation::new(seed, follower_count, seeds.end - seeds.start == 1);
        if simulation.random.random_bool(0.9) {
            simulation.run_until(
                "the first reindex",
                CONVERGENCE_TIMEOUT,
                Simulation::is_converged,
            );
        }
        // A reindex hides earlier faults, so each history has only some kinds of fault.
        let enabled_faults: u32 =
            simulation.random.random::<u32>() & simulation.random.random::<u32>();
        for _ in 0..OPERATION_COUNT {
            let fault = simulation.random.random_range(0..FAULT_COUNT);
            match enabled_faults & (1 << fault) != 0 && simulation.random.random_bool(0.7) {
                true => inject_fault(&mut simulation, fault),
                false => run_normal_operation(&mut simulation),
            }
        }
        assert_convergence(&mut simulation);
    }
}

fn run_normal_operation(simulation: &mut Simulation) {
    match simulation.random.random_range(0..10) {
        0..4 => {
            for _ in 0..simulation.random.random_range(1..4) {
                simulation.source.commit_random_write(&mut simulation.random);
            }
            simulation.replicate_randomly();
        }
        4..8 => (0..simulation.random.random_range(1..10))
            .for_each(|_| simulation.deliver_request(None)),
        _ => {
            let milliseconds = [20, 200, 1500, 6000][simulation.random.random_range(0..4)];
            simulation.advance_time(Duration::from_millis(milliseconds));
        }
    }
}

fn inject_fault(simulation: &mut Simulation, fault: u32) {
    let (follower_index, flag) =
        (simulation.random.random_range(0..simulation.followers.len()), simulation.random.random());
    simulation.trace(format_args!("fault {fault}, follower {follower_index}, {flag}"));
    match fault {
        0..5 => simulation.deliver_request(Some(NetworkFault::ALL[fault as usize])),
        5 => simulation.execute_late_request(),
        6 | 7 => simulation.crash_follower(follower_index, flag),
        8 => simulation.followers[follower_index].is_paused ^= true,
        9..13 => simulation.force_takeover(),
        13 if flag => simulation.cluster.take_snapshot_step(),
        13 | 14 => simulation.cluster.restore_snapshot(),
        15 if simulation.can_change_mapping => simulation.cluster.is_strict ^= true,
        16 => simulation.cluster.delete_live_index(),
        17 => {
            simulation.source.commit_change(if flag { Change::Truncate } else { Change::Redefine })
        }
        18 => simulation.source.commit_change(Change::SetBlocked(flag)),
        19 => simulation.followers[follower_index].reload_table(&simulation.source),
        20 | 21 => simulation.restart_source(flag),
        22 => simulation.request_reindex(follower_index),
        _ => simulation.followers[follower_index].is_stopping = true,
    }
}

fn assert_convergence(simulation: &mut Simulation) {
    if simulation.can_change_mapping && simulation.random.random() {
        simulation.cluster.is_strict = false;
    }
    simulation.end_faults();
    if simulation.source.is_blocked() {
        simulation.run_until("the blocked index to be closed", CONVERGENCE_TIMEOUT, |it| {
            it.cluster.search_documents().is_empty()
        });
        simulation.source.commit_change(Change::SetBlocked(false));
    }
    // Removed and outdated rows must disappear even if no reindex can finish.
    simulation.cluster.fails_index_creation = true;
    simulation.run_until(
        "outdated documents to be removed",
        CONVERGENCE_TIMEOUT,
        Simulation::has_only_current_documents,
    );
    simulation.cluster.fails_index_creation = false;
    simulation.run_until("convergence", CONVERGENCE_TIMEOUT, Simulation::is_converged);
    if simulation.can_change_mapping {
        simulation.cluster.is_strict = false;
    }
    // Every request that got no response arrives after its rows' tombstones have expired.
    simulation.source.delete_random_rows(&mut simulation.random);
    simulation.run_until("the last deletes", CONVERGENCE_TIMEOUT, Simulation::is_converged);
    simulation.advance_time(TOMBSTONE_LIFETIME);
    while simulation.has_late_requests() {
        simulation.execute_late_request();
    }
    simulation.run_until(
        "convergence after the late requests",
        CONVERGENCE_TIMEOUT,
        Simulation::is_converged,
    );
}

#[test]
fn single_follower_converges() {
    run_histories(0..1000, 1);
}

#[test]
fn pair_converges() {
    run_histories(1000..3000, 2);
}
