//! Golden tests of planning and execution over in-memory storage.
//!
//! After an intended change, run them with `INSTA_UPDATE=always` and review the difference.

mod fixture;
mod memory_storage;

use insta::assert_snapshot;
use outrigger_index::ids::GenerationId;

use self::fixture::{ExecutionFixture, Schedule};

const MEGABYTE: usize = 1 << 20;

fn run_script(script: &str) -> String {
    ExecutionFixture::new(12, 0, MEGABYTE).run_script(script)
}

#[test]
fn ranges_and_backward_scans() {
    let transcript = run_script(
        "SELECT id, a, b, code, live, top FROM t ORDER BY id
         SELECT code FROM t WHERE id = 7
         SELECT id FROM t WHERE id > 3 AND id <= 6 ORDER BY id DESC
         SELECT id, b FROM t WHERE a = 1 AND b >= 8
         SELECT id FROM t WHERE a = 2 AND b IS NULL
         SELECT a, b FROM t WHERE a IN (3, 0, 3, 9) ORDER BY a DESC, b DESC
         SELECT id FROM t WHERE a IN (1, 2) AND b IN (1, 7, 11)
         SELECT id FROM t WHERE id NOT IN (2, 3, 11) AND id BETWEEN 2 AND 5
         SELECT id FROM t WHERE id < 3 OR id <= 1 OR id >= 12
         SELECT a, b FROM t WHERE (a, b) > (2, 3) ORDER BY a, b
         SELECT code, top FROM t WHERE code LIKE 'ba%'
         SELECT b FROM t WHERE live AND b < 7 ORDER BY b
         SELECT id FROM t WHERE id = 2.5",
    );
    assert_snapshot!(transcript);
}

#[test]
fn filters_and_row_fetches() {
    let transcript = run_script(
        "SELECT id, upper(code) FROM t WHERE a = 3
         SELECT id FROM t WHERE a >= 2 AND b <> 3
         SELECT id, code FROM t WHERE a < 2 AND code ILIKE 'ap_%'
         SELECT id, coalesce(b, -1) FROM t WHERE id > 8 AND (live OR top > 5)
         SELECT id FROM t WHERE top = 1.5",
    );
    assert_snapshot!(transcript);
}

#[test]
fn sorts_and_limits() {
    let transcript = run_script(
        "SELECT id, b FROM t WHERE id <= 6 ORDER BY b DESC NULLS LAST
         SELECT id, top FROM t WHERE a > 0 ORDER BY top, id DESC LIMIT 3 OFFSET 1
         SELECT a, code FROM t WHERE a >= 1 ORDER BY a, code DESC LIMIT 4
         SELECT id FROM t WHERE id > 0 ORDER BY id LIMIT 2 OFFSET 3
         SELECT id FROM t WHERE a = 1 OFFSET 5
         SELECT id FROM t WHERE a = 1 LIMIT 0",
    );
    assert_snapshot!(transcript);
}

#[test]
fn aggregates() {
    let transcript = run_script(
        "SELECT count(*) FROM t WHERE a > 0
         SELECT count(*), count(b), min(code), max(top) FROM t WHERE id > 2
         SELECT max(b) FROM t WHERE a = 2
         SELECT min(b), max(b) FROM t WHERE a = 1
         SELECT min(b), count(*) FROM t WHERE a = 9
         SELECT count(*) FROM (SELECT id FROM t WHERE a >= 0 LIMIT 20 OFFSET 7) AS page
         SELECT min(id) FROM (SELECT id FROM t WHERE id > 0 ORDER BY top DESC, id LIMIT 3) AS page
         SELECT EXISTS (SELECT 1 FROM t WHERE a = 3 AND NOT live)
         SELECT 1 WHERE EXISTS (SELECT 1 FROM t WHERE a = 9)
         SELECT count(*) FROM t WHERE a = 1 OFFSET 1",
    );
    assert_snapshot!(transcript);
}

#[test]
fn dropped_leaf_generation() {
    let mut fixture = ExecutionFixture::new(12, 0, MEGABYTE);
    fixture.storage.dropped_generation = Some(GenerationId(2));
    let transcript = fixture.run_script(
        "SELECT id FROM t WHERE id >= 8
         SELECT code FROM t WHERE a = 2
         SELECT count(*) FROM t WHERE a >= 0
         SELECT max(id) FROM t WHERE id > 0",
    );
    assert_snapshot!(transcript);
}

#[test]
fn budget_refusals() {
    let repeat = |item: &str, count| vec![item; count].join(", ");
    let (keys, long_text) =
        (Vec::from_iter((0..50_000).map(|id| id.to_string())), "x".repeat(20_000));
    let script = [
        "SELECT id, top FROM t WHERE id > 0 ORDER BY lower(code) DESC LIMIT 1".to_owned(),
        "SELECT code FROM t WHERE id > 0 ORDER BY top".to_owned(),
        format!("SELECT {} FROM t WHERE id = 1", repeat("code", 20)),
        format!("SELECT {} FROM t WHERE id = 1", repeat("1e131071", 20)),
        format!("SELECT {} FROM t WHERE id > 0", repeat("max(code)", 30)),
        format!("SELECT id FROM t WHERE id = ANY('{{{}}}')", keys.join(",")),
        format!("SELECT id FROM t WHERE code = ANY(ARRAY[{}])", repeat("'a'::char(2000)", 1000)),
        format!("SELECT '{long_text}' FROM t WHERE id = 1 ORDER BY {}", repeat("1", 100)),
    ];
    let transcript = ExecutionFixture::new(12, 60_000, MEGABYTE).run_script(&script.join("\n"));
    assert_snapshot!(transcript);
}

#[test]
fn row_that_exhausts_the_work_of_a_step_is_processed_exactly_once() {
    let mut fixture = ExecutionFixture::new(6, 600_000, 64 * MEGABYTE);
    for sql in [
        "SELECT id FROM t WHERE id > 0 AND code ILIKE 'ap%' ORDER BY id DESC OFFSET 1",
        "SELECT id, code, code FROM t WHERE id > 0 LIMIT 4",
        "SELECT count(id), count(lower(code)), count(upper(code)), count(*) FROM t WHERE id > 0",
        "SELECT id, code, code FROM t WHERE a >= 0 ORDER BY a, top LIMIT 5",
    ] {
        let expected = fixture.execute(sql, Schedule::SINGLE_BLOCK).unwrap();
        for slice_work in [1, 200_000, 1_500_000] {
            let actual = fixture.execute(sql, Schedule { slice_work, ..Schedule::SINGLE_BLOCK });
            assert!(actual.unwrap() == expected, "{sql} with a slice of {slice_work}");
        }
        assert!(fixture.exhausted_step_count.take() > 0, "{sql}");
    }
}
