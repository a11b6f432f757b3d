//! The store's contents depend neither on the batch size nor on whether rows were loaded or
//! streamed.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::disk::MockDisk;
use crate::follower::Session;
use crate::for_each_seed;
use crate::oracle::normalize_contents;
use crate::schema::Indexes;
use crate::source::MockSource;

/// Loads the table, and then streams twelve commits, which depend only on `seed`.
fn load_and_stream(seed: u64, batch_bytes: usize) -> (MockDisk, MockSource, Indexes) {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let (disk, mut source, indexes) =
        (MockDisk::default(), MockSource::new(rng), Indexes::generate_random(rng));
    let schedule_rng = &mut SmallRng::seed_from_u64(seed);
    let mut session = Session::connect(&disk, &mut source, batch_bytes, false).unwrap();
    session.run_until_built(&mut source, &indexes, schedule_rng);
    (0..12).for_each(|_| source.commit(rng));
    session.run_until_built(&mut source, &indexes, schedule_rng);
    (disk, source, indexes)
}

#[test]
fn the_batch_size_never_changes_the_result() {
    for_each_seed(150, |rng| {
        let seed = rng.random();
        let get_result =
            |batch_bytes| normalize_contents(&load_and_stream(seed, batch_bytes).0.get_contents());
        let single_batch_result = get_result(1 << 20);
        assert_eq!(get_result(1), single_batch_result);
        assert_eq!(get_result(rng.random_range(100..3000)), single_batch_result);
    });
}

#[test]
fn incremental_indexes_equal_a_rebuild() {
    for_each_seed(300, |rng| {
        let (incremental_disk, mut source, indexes) =
            load_and_stream(rng.random(), rng.random_range(1..5000));
        let rebuilt_disk = MockDisk::default();
        let mut session = Session::connect(&rebuilt_disk, &mut source, 1 << 20, false).unwrap();
        session.run_until_built(&mut source, &indexes, rng);
        assert_eq!(
            normalize_contents(&incremental_disk.get_contents()),
            normalize_contents(&rebuilt_disk.get_contents())
        );
    });
}
