//! Runs random queries, over random tables and indexes, on Postgres and on Outrigger. The rows,
//! their order, the column names and types, or the SQLSTATEs, must be equal, unless Outrigger
//! refuses with `0A000`. It must answer at least 80% of the valid queries.
//!
//! `DIFFERENTIAL_SEEDS=100..150` tries other seeds.

mod column_types;
mod conditions;
mod literals;
mod queries;
mod query_result;
mod schema;
mod syntax;

use std::collections::BTreeMap;

use rand::prelude::*;
use tokio_postgres::error::SqlState;

use self::queries::Query;
use self::query_result::run_query;
use self::schema::Table;
use crate::support::*;

const TABLE_COUNT: usize = 12;
const QUERY_COUNT: usize = 2_000;

#[derive(Default)]
struct ComparisonStats {
    /// The number of queries that Postgres answered.
    valid_count: usize,
    match_count: usize,
    multi_row_count: usize,
    refusal_counts: BTreeMap<String, usize>,
    differences: Vec<String>,
}

impl ComparisonStats {
    async fn compare_results(&mut self, source: &Client, outrigger: &Client, query: &Query) {
        let (expected, actual) =
            tokio::join!(run_query(source, query), run_query(outrigger, query));
        self.valid_count += usize::from(expected.is_ok());
        match (&expected, &actual) {
            (Ok(expected), Ok(actual)) if expected == actual => {
                self.match_count += 1;
                self.multi_row_count += usize::from(actual.rows.len() > 1);
            }
            (Ok(_), Err(refusal)) if refusal.code() == Some(&SqlState::FEATURE_NOT_SUPPORTED) => {
                let message = refusal.as_db_error().unwrap().message();
                *self
                    .refusal_counts
                    .entry(message.replace(|c: char| c.is_ascii_digit(), ""))
                    .or_default() += 1;
            }
            (Err(expected), Err(actual))
                if actual.code().is_some_and(|code| {
                    Some(code) == expected.code() || *code == SqlState::FEATURE_NOT_SUPPORTED
                }) => {}
            _ => self.differences.push(format!(
                "{} with {:?}\n  Postgres:  {:.600}\n  Outrigger: {:.600}",
                query.sql,
                query.parameters,
                format!("{expected:?}"),
                format!("{actual:?}")
            )),
        }
    }
}

/// The indexes as Postgres prints them, under the names that it gives them.
async fn dump_index_definitions(postgres: &Postgres, indexes: &str) -> String {
    let client = postgres.connect_client().await;
    client.run(&format!("BEGIN; {indexes} SET LOCAL search_path = ''")).await;
    let dump = "SELECT string_agg(pg_get_indexdef(indexrelid), E';\\n' ORDER BY indexrelid)
                FROM pg_index JOIN pg_class ON oid = indrelid
                WHERE relname ~ '^t[0-9]+$' AND NOT indisprimary";
    let dump = client.query_value(dump).await;
    client.run("ROLLBACK").await;
    let parse_index_names = |file| {
        let definitions =
            outrigger_query::parse_indexes(file).unwrap_or_else(|e| panic!("{e}\n{file}"));
        Vec::from_iter(definitions.into_iter().map(|definition| definition.definition.name))
    };
    assert_eq!(parse_index_names(indexes), parse_index_names(&dump));
    dump
}

/// Half of the rows arrive through the initial load, and half through the replication stream.
async fn start_fixture(version: Version, tables: &[Table], rng: &mut StdRng) -> FollowerFixture {
    let builder =
        Postgres::builder().with_version(version).with_setting("log_min_messages", "fatal");
    let postgres = builder.with_setting("jit", "off").start().await;
    let schema =
        String::from_iter(tables.iter().map(|table| {
            table.build_create_table_sql() + &table.generate_insert_sql(-5..120, rng)
        }));
    postgres.run(&format!("{}{schema}", column_types::SCHEMA)).await;
    let (handwritten_tables, dumped_tables) = tables.split_at(TABLE_COUNT / 2);
    let indexes =
        |tables: &[Table]| String::from_iter(tables.iter().map(Table::build_create_indexes_sql));
    let indexes = indexes(handwritten_tables)
        + &dump_index_definitions(&postgres, &indexes(dumped_tables)).await;
    let mut fixture = FollowerFixture::prepare(postgres, "", &indexes).await;
    let all_columns_tables =
        tables.iter().filter(|table| table.stores_all_columns).map(|table| &*table.name);
    fixture
        .outrigger
        .set_option("all_columns", Vec::from_iter(all_columns_tables).join(","))
        .start_and_wait_until_ready()
        .await;
    fixture
        .run(&String::from_iter(tables.iter().map(|table| {
            table.generate_insert_sql(120..260, rng) + &table.generate_update_and_delete_sql(rng)
        })))
        .await;
    for table in tables {
        fixture.assert_matches(&format!("SELECT count(*) FROM {}", table.name)).await;
    }
    fixture
}

async fn run_seed(seed: u64) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let tables: Vec<Table> =
        (0..TABLE_COUNT).map(|number| Table::generate_random(number, rng)).collect();
    let fixture =
        start_fixture(Version::ALL[seed as usize % Version::ALL.len()], &tables, rng).await;
    let (source, outrigger) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    let zone = format!("SET TimeZone = '{}'", ["UTC", "Europe/Berlin"][seed as usize % 2]);
    tokio::join!(source.run(&zone), outrigger.run(&zone));

    let mut stats = ComparisonStats::default();
    for _ in 0..QUERY_COUNT {
        let table = tables.choose(rng).unwrap();
        let difference_index = stats.differences.len();
        stats.compare_results(&source, &outrigger, &Query::generate_random(table, rng)).await;
        if let Some(difference) = stats.differences.get_mut(difference_index) {
            *difference += &format!(
                "\n{}\n{}",
                table.build_create_table_sql(),
                table.build_create_indexes_sql()
            );
        }
    }

    let ComparisonStats { valid_count, match_count, multi_row_count, refusal_counts, differences } =
        stats;
    let summary = format!(
        "seed {seed}: {valid_count} valid, {match_count} answered, {multi_row_count} with several rows"
    );
    println!("{summary}; refused: {refusal_counts:#?}");
    let first_differences = differences[..differences.len().min(8)].join("\n");
    assert!(
        differences.is_empty(),
        "seed {seed}: {} differ\n{first_differences}",
        differences.len()
    );
    assert!(valid_count * 100 >= QUERY_COUNT * 95, "{summary}");
    assert!(match_count * 100 >= valid_count * 80, "{summary}");
    assert!(multi_row_count * 100 >= match_count * 25, "{summary}");
}

#[tokio::test]
async fn random_lookups_match_postgres_or_are_refused() {
    let seeds = std::env::var("DIFFERENTIAL_SEEDS").unwrap_or_else(|_| "0..3".to_owned());
    let (first, end) = seeds.split_once("..").expect("seeds such as 100..150");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        run_seed(seed).await;
    }
}
