//! A Postgres server that provides the expected results for values and expressions.

use std::error::Error;

use outrigger_pg::names::TableName;
use outrigger_source::{Source, SqlConnection};
use outrigger_value::{Expr, Type, ValueError, Zone};
use tokio_postgres::types::{self, FromSql};

use crate::support::*;

const SCHEMA: &str = r#"
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'very "happy"');
    ALTER TYPE mood ADD VALUE 'meh' BEFORE 'ok';
    ALTER TYPE mood ADD VALUE 'awful' BEFORE 'sad';
    CREATE DOMAIN code AS varchar(8);
    CREATE TYPE visit AS (at timestamptz, felt mood)"#;

/// A value's binary form, or NULL.
pub type Value = Option<Vec<u8>>;

struct BinaryValue(Vec<u8>);

impl FromSql<'_> for BinaryValue {
    fn from_sql(_: &types::Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(BinaryValue(raw.to_vec()))
    }

    fn accepts(_: &types::Type) -> bool {
        true
    }
}

pub struct Oracle {
    pub client: Client,
    pub zone: Zone,
    pub version: Version,
    source: SqlConnection,
    postgres: Postgres,
}

impl Oracle {
    /// Starts an oracle on the oldest and on the newest supported Postgres version.
    pub async fn start_both_versions() -> [Oracle; 2] {
        [Oracle::start(Version::V15).await, Oracle::start(Version::V18).await]
    }

    async fn start(version: Version) -> Oracle {
        let postgres = Postgres::builder().with_version(version).start().await;
        Oracle::connect(postgres, Postgres::DATABASE).await
    }

    /// Creates the database `name` with `options`, and connects to it.
    pub async fn switch_to_new_database(self, name: &str, options: &str) -> Oracle {
        let create =
            format!("CREATE DATABASE {name} TEMPLATE template0 LOCALE_PROVIDER libc {options}");
        self.client.run(&create).await;
        Oracle::connect(self.postgres, name).await
    }

    async fn connect(postgres: Postgres, database: &str) -> Oracle {
        let client = postgres.connect("postgres", database).await;
        client.run(SCHEMA).await;
        client.run("SET TimeZone = 'UTC'; SET jit = off; SELECT setseed(0.5)").await;
        let url = format!("{}?dbname={database}", postgres.get_url());
        let (_, source) = Source::new(Some(&url)).unwrap().connect_to_primary().await.unwrap();
        Oracle { client, zone: Zone::new_utc(), version: postgres.get_version(), source, postgres }
    }

    pub async fn set_zone(&mut self, name: &str) {
        self.client.run(&format!("SET TimeZone = '{name}'")).await;
        self.zone = Zone::parse(name).unwrap();
        assert_eq!(self.zone.get_name(), self.client.query_value("SHOW TimeZone").await);
    }

    /// Reads the type of `t.v` from the catalog, as a follower does.
    pub async fn read_column_type(&self) -> Type {
        let (catalog, _) =
            self.source.read_catalog("none", &[TableName::new("public", "t")]).await.unwrap();
        catalog.tables[0].columns[1].ty.clone()
    }

    /// Returns the first column of `sql` in binary format, or the SQLSTATE of its error.
    pub async fn try_query_values(&self, sql: &str) -> Result<Vec<Value>, String> {
        // Avoid `query_typed`: it deadlocks if its type lookup is queued behind a large result.
        match self.client.query(sql, &[]).await {
            Ok(rows) => Ok(rows
                .iter()
                .map(|row| row.get::<_, Option<BinaryValue>>(0).map(|raw| raw.0))
                .collect()),
            Err(error) => {
                Err(error.code().unwrap_or_else(|| panic!("{sql}: {error}")).code().to_owned())
            }
        }
    }

    /// Creates the table `t (n, v)`, where `v` has type `ty` and contains a NULL, `literals` and
    /// the results of `queries`.
    pub async fn create_table(&self, ty: &str, literals: &[&str], queries: &[String]) -> Table {
        let rows: String =
            literals.iter().map(|text| format!(", ({})", quote_literal(text))).collect();
        let mut sql = format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (n serial, v {ty}); INSERT INTO t (v) VALUES (NULL){rows};"
        );
        sql.extend(queries.iter().map(|query| format!("INSERT INTO t (v) {query};")));
        self.client.run(&sql).await;
        let values = self.try_query_values("SELECT v FROM t ORDER BY n").await.unwrap();
        Table { ty: self.read_column_type().await, values }
    }

    /// Asserts that `expr` gives the same result as `sql` in Postgres for each row of `table`, or
    /// that both fail. Returns false if Postgres accepts `sql` but `expr` is unsupported.
    pub async fn check_expression(
        &self,
        table: &Table,
        sql: &str,
        expr: Result<Expr, ValueError>,
    ) -> bool {
        let context =
            format!("{sql} on {:?} in {} on {}", table.ty, self.zone.get_name(), self.version);
        let expected = self.try_query_values(&format!("SELECT {sql} FROM t ORDER BY n")).await;
        match (
            expr.and_then(Expr::resolve_unknown_type).and_then(|expr| expr.bind(&[], &self.zone)),
            expected,
        ) {
            (Ok(expr), Ok(expected)) => {
                assert!(expr.is_bound(), "{context}");
                for (value, expected) in table.values.iter().zip(expected) {
                    let actual = expr.eval(&[value.as_deref()]);
                    assert_eq!(
                        actual.as_deref(),
                        expected.as_deref(),
                        "{context}, for {}",
                        table.format_value(value)
                    );
                }
            }
            (Ok(_), Err(sqlstate)) => panic!("{context}: Postgres fails with {sqlstate}"),
            (Err(error), Ok(_)) if error.get_sqlstate().as_str() == "0A000" => return false,
            (Err(error), Ok(_)) => panic!("{context}: {error}"),
            (Err(_), Err(_)) => {}
        }
        true
    }
}

pub struct Table {
    pub ty: Type,
    pub values: Vec<Value>,
}

impl Table {
    pub fn get_column_expression(&self) -> Expr {
        Expr::new_column(0, self.ty.clone())
    }

    pub fn format_value(&self, value: &Value) -> String {
        let Some(value) = value else { return "NULL".to_owned() };
        let mut text = Vec::new();
        self.ty.write_text(value, &Default::default(), &mut text).unwrap();
        format!("{:.100}", String::from_utf8(text).unwrap())
    }
}

pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}
