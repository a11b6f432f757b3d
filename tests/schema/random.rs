//! Random DDL, writes, reloads and kills, against the source as the oracle.

use rand::prelude::*;

use super::*;

const SCHEMA: &str = "CREATE TYPE mood AS ENUM ('a', 'z');
    CREATE TABLE plain (id int PRIMARY KEY, k int NOT NULL, v int, w int, m mood, big text);
    CREATE TABLE split (id int, k int, v int, w int, m mood, big text, PRIMARY KEY (id, k)) PARTITION BY LIST (k);
    ALTER TABLE plain ALTER big SET STORAGE EXTERNAL; ALTER TABLE split ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE split0 PARTITION OF split FOR VALUES IN (0);
    CREATE TABLE split1 PARTITION OF split FOR VALUES IN (1);";

/// Pairs of an index definition and a lookup that requires it. `@` is the table name placeholder.
const INDEX_TEMPLATES: [(&str, &str); 5] = [
    ("(v)", "SELECT id, v FROM @ WHERE v >= 0"),
    ("(v DESC, w) WHERE w > 3", "SELECT id, v, w FROM @ WHERE v >= 0 AND w > 3"),
    ("(w) INCLUDE (big)", "SELECT id, w, big FROM @ WHERE w >= 0"),
    ("(m, id)", "SELECT m, id FROM @ ORDER BY m, id"),
    ("(k, coalesce(v, w))", "SELECT id FROM @ WHERE k = 1 AND coalesce(v, w) > 2"),
];

struct Workload {
    rng: StdRng,
    /// For each index: its table, the number in its name, and its index in `INDEX_TEMPLATES`.
    declared_indexes: Vec<(&'static str, usize, usize)>,
}

impl Workload {
    /// Returns a random statement. The source rejects some, such as an INSERT into a missing
    /// partition.
    fn generate_statement(&mut self, step: u32) -> String {
        let rng = &mut self.rng;
        let table = *["plain", "split"].choose(rng).expect("the array is not empty");
        let (n, k) = (rng.random_range(2..7), rng.random_range(0..4));
        let column = *["v", "w"].choose(rng).expect("the array is not empty");
        let template = match rng.random_range(0..33) {
            0..6 => format!(
                "INSERT INTO @ (id, k, v, w, m, big) SELECT {step} * 100 + i, {k}, i % 9, i % 5, enum_last(NULL::mood),
                 CASE WHEN i % 8 = 0 THEN repeat(i::text, 4000) END FROM generate_series(1, 30) i"
            ),
            6..10 => format!("UPDATE @ SET {column} = {column} % 50 + 1 WHERE id % {n} = 0"),
            10 => format!("UPDATE @ SET m = (enum_range(NULL::mood))[2] WHERE id % {n} = 1"),
            11 => format!("UPDATE @ SET id = -id WHERE id % {n} = 0"),
            12 => format!("UPDATE @ SET k = {k} WHERE id % {n} = 1"),
            13 => format!("DELETE FROM @ WHERE id % {} = 0", n + 5),
            14 => format!("ALTER TABLE @ ALTER {column} TYPE int USING {column} % 50 + 2"),
            15 => format!("ALTER TABLE @ ALTER {column} TYPE bigint"),
            16 => format!("ALTER TABLE @ DROP {column}; ALTER TABLE @ ADD {column} int DEFAULT {n}"),
            17 => "ALTER TABLE @ RENAME v TO x; ALTER TABLE @ RENAME w TO v; ALTER TABLE @ RENAME x TO w".into(),
            18 => format!("ALTER TABLE @ ADD unused{step} int DEFAULT 1"),
            19 => "VACUUM FULL @".into(),
            20 => format!("ALTER TYPE mood ADD VALUE 'added{step}' BEFORE 'z'"),
            21 => format!(
                "DO $$ BEGIN EXECUTE format('ALTER TYPE mood RENAME VALUE %L TO ''a{step}''', enum_first(NULL::mood)); END $$"
            ),
            22 | 23 => format!("CREATE TABLE split{k} PARTITION OF split FOR VALUES IN ({k})"),
            24 => format!("ALTER TABLE split DETACH PARTITION split{k}; UPDATE split{k} SET v = 7"),
            25 => format!("ALTER TABLE split ATTACH PARTITION split{k} FOR VALUES IN ({k})"),
            26 => format!("TRUNCATE split{k}"),
            27 if k > 0 => format!("DROP TABLE split{k}"),
            30 => format!("ALTER TABLE plain REPLICA IDENTITY {}", ["FULL", "DEFAULT"][k % 2]),
            31 => format!("ALTER TABLE plain DROP CONSTRAINT plain_pkey, ADD PRIMARY KEY ({})", ["id", "id, k"][k % 2]),
            28 if n == 2 => "TRUNCATE @".into(),
            _ => "ANALYZE @".into(),
        };
        template.replace('@', table)
    }

    fn generate_indexes(&mut self) -> String {
        self.declared_indexes.clear();
        for table in ["plain", "split"] {
            for index_number in 0..self.rng.random_range(1..4) {
                self.declared_indexes.push((
                    table,
                    index_number,
                    self.rng.random_range(0..INDEX_TEMPLATES.len()),
                ));
            }
        }
        let format_statement = |&(table, index_number, template_index): &(&str, usize, usize)| {
            format!(
                "CREATE INDEX {table}_{index_number} ON {table} {};\n",
                INDEX_TEMPLATES[template_index].0
            )
        };
        self.declared_indexes.iter().map(format_statement).collect()
    }
}

async fn run_workload(version: Version, seed: u64, step_count: u32) {
    let mut workload = Workload { rng: StdRng::seed_from_u64(seed), declared_indexes: Vec::new() };
    let mut fixture = start_fixture(version, SCHEMA, &workload.generate_indexes()).await;
    let (source, mut accepted_count) = (fixture.postgres.connect_client().await, 0);
    for step in 1..=step_count {
        let statement = workload.generate_statement(step);
        println!("seed {seed}, step {step}: {statement}");
        accepted_count += u32::from(source.try_query_rows(&statement).await.is_ok());
        match workload.rng.random_range(0..20) {
            0 if fixture.outrigger.is_running() => fixture.outrigger.kill().await,
            1 if fixture.outrigger.is_running() => {
                let indexes = workload.generate_indexes();
                wait_until_ok("the reload", async || {
                    let output = fixture.outrigger.reload_indexes(&indexes).await;
                    if output.code == Some(0) { Ok(()) } else { Err(output.stderr) }
                })
                .await;
            }
            0..6 if !fixture.outrigger.is_running() => fixture.outrigger.start(),
            6..9 if fixture.outrigger.is_running() => {
                for &(table, _, template_index) in &workload.declared_indexes {
                    fixture
                        .assert_matches(&INDEX_TEMPLATES[template_index].1.replace('@', table))
                        .await;
                }
            }
            _ => {}
        }
    }
    assert!(
        accepted_count > step_count / 2,
        "the source accepted only {accepted_count} statements"
    );
    if !fixture.outrigger.is_running() {
        fixture.outrigger.start();
    }
    fixture.assert_verify_succeeds().await;
}

#[tokio::test]
async fn every_lookup_matches_after_random_ddl_writes_reloads_and_kills() {
    for (version, seed) in VERSIONS.into_iter().zip(1..) {
        run_workload(version, seed, 300).await;
    }
}
