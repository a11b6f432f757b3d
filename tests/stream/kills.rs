//! SIGKILL at random times, under concurrent writers, causes no wrong result and no rebuild.

use std::cell::Cell;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

const KILL_COUNT: usize = 20;
const WRITER_COUNT: u64 = 3;
const ROWS_PER_WRITER: u64 = 1000;

const SCHEMA: &str = "
    CREATE TABLE t (id bigint PRIMARY KEY, owner int, state text, amount numeric, note text);
    ALTER TABLE t ALTER note SET STORAGE EXTERNAL;
    INSERT INTO t SELECT n, n % 50, 'open', n, 'loaded' FROM generate_series(0, 2999, 2) AS n;";
const INDEXES: &str = "
    CREATE INDEX by_owner ON t (owner, amount DESC) INCLUDE (note);
    CREATE INDEX by_state ON t (state, owner);
    CREATE INDEX live_by_amount ON t (amount) WHERE state <> 'closed';";
/// Pairs of an index and a query that scans all of it.
const SCANS: [(&str, &str); 4] = [
    ("Row Key", "SELECT id, owner, state, amount, note FROM t WHERE id >= 0"),
    ("by_owner", "SELECT id, owner, amount, note FROM t WHERE owner >= 0"),
    ("by_state", "SELECT id, state, owner FROM t WHERE state IN ('open', 'paid', 'closed')"),
    (
        "live_by_amount",
        "SELECT id, amount FROM t WHERE state <> 'closed' AND amount >= 0 ORDER BY amount, id",
    ),
];

/// One change to the rows from `first_id` on. Each writer has its own range, so none deadlocks.
fn generate_random_change(rng: &mut StdRng, first_id: u64) -> String {
    let [id, other_id] = [(); 2].map(|()| first_id + rng.random_range(0..ROWS_PER_WRITER));
    let state = ["open", "paid", "closed"][rng.random_range(0..3)];
    let (owner, length) = (rng.random_range(0..50), [1, 1, 1, 3000][rng.random_range(0..4)]);
    match rng.random_range(0..100) {
        0..35 => format!(
            "INSERT INTO t VALUES ({id}, {owner}, '{state}', {other_id}, repeat('x', {length})) ON CONFLICT DO NOTHING;"
        ),
        35..70 => format!("UPDATE t SET state = '{state}', amount = amount + 0.5 WHERE id = {id};"),
        70..85 => format!(
            "UPDATE t SET id = {other_id} WHERE id = {id} AND NOT EXISTS (SELECT FROM t WHERE id = {other_id});"
        ),
        85..99 => format!("DELETE FROM t WHERE id = {id};"),
        _ => format!("UPDATE t SET owner = {owner} WHERE id BETWEEN {first_id} AND {id};"),
    }
}

async fn write_until_stopped(is_stopped: &Cell<bool>, client: Client, writer_index: u64) {
    let mut rng = StdRng::seed_from_u64(writer_index);
    while !is_stopped.get() {
        let change_count = rng.random_range(1..8);
        let transaction: String = (0..change_count)
            .map(|_| generate_random_change(&mut rng, writer_index * ROWS_PER_WRITER))
            .collect();
        client.run(&transaction).await;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn kill_repeatedly(outrigger: &mut Outrigger) {
    let mut rng = StdRng::seed_from_u64(WRITER_COUNT);
    for kill_index in 0..KILL_COUNT {
        // Every other kill hits a following process, and the rest one that starts or catches up.
        if kill_index % 2 == 0 {
            outrigger.query_rows("SELECT id FROM t WHERE id = 0").await;
        }
        tokio::time::sleep(Duration::from_millis(rng.random_range(0..400))).await;
        outrigger.kill().await;
        outrigger.start();
    }
}

#[tokio::test]
async fn twenty_kills_under_concurrent_writers_cause_no_difference_and_no_rebuild() {
    let mut fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    let is_stopped = Cell::new(false);
    let run_writer = async |writer_index| {
        write_until_stopped(&is_stopped, fixture.postgres.connect_client().await, writer_index)
            .await
    };
    tokio::join!(run_writer(0), run_writer(1), run_writer(2), async {
        kill_repeatedly(&mut fixture.outrigger).await;
        is_stopped.set(true);
    });
    for (index, scan) in SCANS {
        assert!(fixture.assert_matches(scan).await.len() > 100, "{scan}");
        let plan = format!("{:?}", fixture.outrigger.query_rows(&format!("EXPLAIN {scan}")).await);
        assert!(plan.contains(index), "{plan}");
    }
    fixture.assert_build_count(1).await;
}
