//! Real drivers and ORMs, unmodified. Each program in clients/programs prints what it reads, and
//! must print the same from Outrigger as from Postgres.
//!
//! The programs repeat their lookups on one connection, since some drivers switch to a named
//! prepared statement or to binary format on the fifth or sixth execution.

use std::path::{Path, PathBuf};
use std::process::Command;

use tokio_postgres::types::{FromSql, Type};

use crate::support::*;

const SCHEMA: &str = r"
    CREATE TYPE mood AS ENUM ('tense', 'calm');
    CREATE TABLE orders (
        id bigint PRIMARY KEY, customer_id bigint NOT NULL, status varchar(20) NOT NULL,
        total numeric(12, 2) NOT NULL, reference uuid NOT NULL, created_at timestamptz NOT NULL,
        paid boolean NOT NULL, due date, weight float8, note text, payload bytea, tags text[],
        details jsonb, mood mood);
    INSERT INTO orders
    SELECT i, i % 50, (ARRAY['open', 'paid', 'closed'])[1 + i % 3], i * 0.37,
           lpad(to_hex(i), 32, '0')::uuid, timestamptz '2026-01-01Z' + i * interval '61 minutes',
           i % 7 < 4, CASE WHEN i % 4 > 0 THEN date '2026-01-01' + i % 300 END, i / 7.0,
           CASE WHEN i % 9 > 0 THEN 'née ''' || i END, int4send(i), ARRAY['a b', i::text],
           jsonb_build_object('n', i), (enum_range(NULL::mood))[1 + i / 50 % 2]
    FROM generate_series(1, 1000) AS i;
    CREATE TYPE guest AS (name text, mood mood);
    CREATE TABLE bookings (id int PRIMARY KEY, during tstzrange, rooms int4multirange, guests guest[]);
    INSERT INTO bookings VALUES (1, '[2026-01-01Z,)', '{[1,3),[7,9)}', ARRAY[('Ann', 'calm')::guest]);";
const INDEXES: &str = "
    CREATE INDEX orders_by_customer ON orders (customer_id, created_at DESC) INCLUDE (total);
    CREATE INDEX orders_by_reference ON orders (reference);
    CREATE INDEX ON bookings (id) INCLUDE (during, rooms, guests);";

async fn start_fixture() -> FollowerFixture {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, INDEXES).await;
    fixture.outrigger.set_option("all_columns", "orders").start_and_wait_until_ready().await;
    fixture
}

fn get_program_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/clients/programs").join(name)
}

/// The absolute path of a file that scripts/setup-clients installs.
fn get_installed_path(path: &str) -> PathBuf {
    let path = get_tools_directory().join("clients").join(path);
    assert!(path.exists(), "{} is missing: run scripts/setup", path.display());
    path
}

/// Runs a client against the source and against Outrigger, selected by libpq's environment
/// variables.
async fn assert_same_output(client: impl Fn() -> Command) {
    let fixture = start_fixture().await;
    let run_client = async |port: u16, password| {
        let mut client = client();
        client.env("PGHOST", "127.0.0.1").env("PGPORT", port.to_string());
        client.env("PGUSER", Postgres::USER).env("PGDATABASE", Postgres::DATABASE);
        client.env("PGPASSWORD", password);
        run_command(client).await.expect_success()
    };
    let expected = run_client(fixture.postgres.get_port(), Postgres::PASSWORD).await;
    let actual = run_client(fixture.outrigger.get_port(), Outrigger::PASSWORD).await;
    assert!(expected.lines().count() > 20, "the client printed too little:\n{expected}");
    for (line, (expected, actual)) in expected.lines().zip(actual.lines()).enumerate() {
        assert_eq!(actual, expected, "at line {}", line + 1);
    }
    assert_eq!(actual.lines().count(), expected.lines().count());
}

fn create_python_command(name: &str) -> Command {
    let mut python = Command::new(get_installed_path("python/bin/python"));
    python.arg(get_program_path(name));
    python
}

fn create_node_command(name: &str) -> Command {
    let mut node = Command::new("node");
    node.env("NODE_PATH", get_installed_path("node/node_modules")).arg(get_program_path(name));
    node
}

#[tokio::test]
async fn psql_output_matches_postgres() {
    assert_same_output(|| {
        let mut psql = Version::default().build_command("psql");
        psql.args(["--no-psqlrc", "--file"]).arg(get_program_path("with_psql.sql"));
        psql
    })
    .await;
}

#[tokio::test]
async fn psycopg2_output_matches_postgres() {
    assert_same_output(|| create_python_command("with_psycopg2.py")).await;
}

#[tokio::test]
async fn psycopg3_output_matches_postgres() {
    assert_same_output(|| create_python_command("with_psycopg.py")).await;
}

#[tokio::test]
async fn asyncpg_output_matches_postgres() {
    assert_same_output(|| create_python_command("with_asyncpg.py")).await;
}

#[tokio::test]
#[ignore = "slow to start"]
async fn sqlalchemy_output_matches_postgres() {
    assert_same_output(|| create_python_command("with_sqlalchemy.py")).await;
}

#[tokio::test]
#[ignore = "slow to start"]
async fn django_output_matches_postgres() {
    assert_same_output(|| create_python_command("with_django.py")).await;
}

#[tokio::test]
async fn node_postgres_output_matches_postgres() {
    assert_same_output(|| create_node_command("with_node_postgres.js")).await;
}

#[tokio::test]
async fn postgres_js_output_matches_postgres() {
    assert_same_output(|| create_node_command("with_postgres_js.js")).await;
}

#[tokio::test]
#[ignore = "slow to start"]
async fn jdbc_output_matches_postgres() {
    assert_same_output(|| {
        let mut java = Command::new("java");
        java.args(["-cp", "/usr/share/java/postgresql.jar"]).arg(get_program_path("WithJdbc.java"));
        java
    })
    .await;
}

#[tokio::test]
async fn pgbench_completes_in_every_query_mode() {
    let fixture = start_fixture().await;
    for mode in ["simple", "extended", "prepared"] {
        let mut pgbench = fixture.postgres.build_command("pgbench");
        pgbench
            .args(["-n", "-c", "4", "-t", "50", "-M", mode, "-f"])
            .arg(get_program_path("with_pgbench.sql"));
        pgbench.arg(fixture.outrigger.get_url());
        let report = run_command(pgbench).await.expect_success();
        assert!(report.contains("actually processed: 200/200"), "{report}");
    }
}

/// A value in binary format, with the type that the driver has read from the catalog.
#[derive(Debug, PartialEq)]
struct RawValue(Type, Vec<u8>);

impl FromSql<'_> for RawValue {
    fn from_sql(
        ty: &Type,
        raw: &[u8],
    ) -> Result<RawValue, Box<dyn std::error::Error + Sync + Send>> {
        Ok(RawValue(ty.clone(), raw.into()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[tokio::test]
async fn rust_postgres_rows_match_postgres() {
    let fixture = start_fixture().await;
    let read_rows = async |mut client: Client| {
        let sql = "SELECT * FROM orders WHERE customer_id = ANY($1) AND status <> $2 ORDER BY id LIMIT $3";
        let statement = client.prepare(sql).await.unwrap();
        let mut rows = Vec::new();
        for customer in 1..8i64 {
            rows.extend(
                client.query(&statement, &[&vec![customer, 40], &"open", &9i64]).await.unwrap(),
            );
        }
        let transaction = client.transaction().await.unwrap();
        let portal = transaction.bind(&statement, &[&vec![1i64], &"", &9i64]).await.unwrap();
        for _ in 0..3 {
            rows.extend(transaction.query_portal(&portal, 4).await.unwrap());
        }
        let values = rows.iter().flat_map(|row| (0..row.len()).map(|index| row.get(index)));
        (statement.params().to_vec(), rows.len(), values.collect::<Vec<Option<RawValue>>>())
    };
    let actual = read_rows(fixture.outrigger.connect_client().await).await;
    assert_eq!(actual.1, 8 * 9);
    assert_eq!(actual, read_rows(fixture.postgres.connect_client().await).await);
}

#[tokio::test]
async fn postgres_fdw_rows_match_postgres() {
    // Without OFFSET 0, Postgres plans a join that fetches the whole foreign table.
    const LATERAL_JOIN: &str = "SELECT c, o.id FROM generate_series($1, 9) c,
        LATERAL (SELECT id FROM {} WHERE customer_id = c OFFSET 0) o ORDER BY 1, 2";
    let fixture = start_fixture().await;
    let (admin, port, password) =
        (fixture.postgres.connect_admin().await, fixture.outrigger.get_port(), Outrigger::PASSWORD);
    let setup = format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER outrigger FOREIGN DATA WRAPPER postgres_fdw
             OPTIONS (host '127.0.0.1', port '{port}', fetch_size '7');
         CREATE USER MAPPING FOR CURRENT_USER SERVER outrigger OPTIONS (password '{password}');
         CREATE FOREIGN TABLE indexed (id bigint, customer_id bigint, total numeric(12, 2),
             created_at timestamptz) SERVER outrigger OPTIONS (table_name 'orders')"
    );
    admin.run(&setup).await;
    let explain = format!("EXPLAIN VERBOSE {}", LATERAL_JOIN.replace("{}", "indexed"));
    let plan = format!("{:?}", admin.query_rows(&explain.replace("$1", "1")).await);
    assert!(plan.contains("FROM public.orders WHERE ((customer_id = $1::integer))"), "{plan}");
    for customer in 1..8 {
        for sql in [
            "SELECT id, total, created_at FROM {} WHERE customer_id = $1 ORDER BY created_at DESC LIMIT 9",
            "SELECT count(*) FROM {} WHERE customer_id IN ($1, 40) AND created_at > '2026-01-09Z'",
            "SELECT (SELECT max(total) FROM {} WHERE customer_id = c) FROM generate_series($1, 9) c",
            LATERAL_JOIN,
        ] {
            let build_sql = |table| sql.replace("{}", table).replace("$1", &customer.to_string());
            assert_eq!(
                admin.query_rows(&build_sql("indexed")).await,
                admin.query_rows(&build_sql("orders")).await,
                "{sql}"
            );
        }
    }
}
