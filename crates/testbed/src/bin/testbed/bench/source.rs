//! The source Postgres that both sides follow.
//!
//! In addition to the workload's tables, it has the table `markers`. A side has caught up when a
//! lookup finds the newest marker. That test is the same for both sides, and is what a user sees.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::pin::pin;

use futures_util::TryStreamExt;
use outrigger_testbed::tokio_postgres::SimpleQueryMessage;
use outrigger_testbed::{Client, Postgres, PostgresBuilder, Version};

use crate::workload::Workload;

/// A *marker* is a row of this table. A side that returns it has applied every earlier commit.
const MARKERS_TABLE_SQL: &str =
    "CREATE TABLE markers (id bigint PRIMARY KEY, number bigint NOT NULL)";
const MARKERS_INDEX_SQL: &str = "CREATE INDEX markers_by_number ON markers (number)";
pub const INSERT_MARKER_SQL: &str = "INSERT INTO markers VALUES ($1, $1)";
pub const FIND_MARKER_SQL: &str = "SELECT number FROM markers WHERE number = $1";
pub const PUBLICATION: &str = "peers";

/// Lists the secondary indexes from the catalog, each with a query that scans the entire index.
const LIST_INDEXES_SQL: &str = "
    SELECT indexrelid::regclass, indrelid::regclass,
           replace(pg_get_indexdef(indexrelid), ' ON ONLY ', ' ON '),
           format('SELECT %s FROM %s %s ORDER BY %s',
                  (SELECT string_agg(pg_get_indexdef(indexrelid, n, true), ', ')
                   FROM generate_series(1, indnatts) AS n),
                  indrelid::regclass, 'WHERE ' || pg_get_expr(indpred, indrelid),
                  pg_get_indexdef(indexrelid, 1, true))
    FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
    WHERE relnamespace = 'public'::regnamespace AND NOT indisunique AND NOT relispartition
    ORDER BY indexrelid";

pub struct Index {
    pub name: String,
    pub table: String,
    pub definition: String,
    pub scan_sql: String,
}

pub struct Source {
    pub postgres: Postgres,
    pub workload: Workload,
    pub indexes: Vec<Index>,
    /// The number of the newest marker.
    pub last_marker: i64,
    /// The marker at which the digests were computed, and the digest of each index.
    digests: (i64, Vec<Digest>),
}

/// Starts a server with `fsync = on` and the workload's empty tables. It uses the C collation,
/// which is the fastest, and is vacuumed and checkpointed only between measurements.
pub async fn start_server(workload: &Workload, builder: PostgresBuilder) -> Postgres {
    let postgres = builder
        .with_version(Version::find_newest_installed())
        .with_setting("fsync", "on")
        .with_setting("shared_buffers", "2GB")
        .with_setting("maintenance_work_mem", "1GB")
        .with_setting("dynamic_shared_memory_type", "posix")
        .with_setting("max_wal_size", "16GB")
        .with_setting("checkpoint_timeout", "1d")
        .with_setting("autovacuum", "off")
        .with_setting("random_page_cost", "1.1")
        .with_setting("jit", "off")
        .start()
        .await;
    let admin = postgres.connect("postgres", "postgres").await;
    admin.run("DROP DATABASE app").await;
    admin
        .run("CREATE DATABASE app OWNER app TEMPLATE template0 LOCALE_PROVIDER libc LOCALE 'C'")
        .await;
    workload.run_script(&postgres, "table.sql").await;
    postgres.run(MARKERS_TABLE_SQL).await;
    postgres
}

pub async fn vacuum_and_checkpoint(postgres: &Postgres) {
    let admin = postgres.connect_admin().await;
    admin.run("VACUUM ANALYZE").await;
    admin.run("CHECKPOINT").await;
}

/// Returns the cumulative count of inserted, updated and deleted rows.
pub async fn count_changes(postgres: &Postgres) -> f64 {
    let sql = "SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables";
    postgres.query_value(sql).await.parse().expect("the query returns a number")
}

impl Source {
    pub async fn start(workload: Workload) -> Source {
        let builder = Postgres::builder().with_setting("max_slot_wal_keep_size", "200GB");
        let postgres = start_server(&workload, builder).await;
        workload.run_script(&postgres, "indexes.sql").await;
        postgres.run(MARKERS_INDEX_SQL).await;
        let indexes = postgres.query_rows(LIST_INDEXES_SQL).await.into_iter().map(|row| {
            let row: Vec<_> = row.into_iter().flatten().collect();
            let [name, table, definition, scan_sql] = row.try_into().expect("four columns");
            Index { name, table, definition, scan_sql }
        });
        let indexes = indexes.collect();
        let mut source =
            Source { postgres, workload, indexes, last_marker: 0, digests: (0, Vec::new()) };
        source.postgres.run(&source.format_drop_indexes()).await;
        let tables = source.list_tables().join(", ");
        source.postgres.run(&format!("CREATE PUBLICATION {PUBLICATION} FOR TABLE {tables}")).await;
        source.workload.run_script(&source.postgres, "fill.sql").await;
        source.insert_marker().await;
        vacuum_and_checkpoint(&source.postgres).await;
        source
    }

    /// Returns the names of the followed tables.
    pub fn list_tables(&self) -> Vec<&str> {
        let mut tables: Vec<_> = self.indexes.iter().map(|index| index.table.as_str()).collect();
        tables.sort_unstable();
        tables.dedup();
        tables
    }

    pub fn format_create_indexes(&self) -> String {
        self.indexes.iter().map(|index| format!("{};\n", index.definition)).collect()
    }

    pub fn format_drop_indexes(&self) -> String {
        self.indexes.iter().map(|index| format!("DROP INDEX IF EXISTS {};", index.name)).collect()
    }

    /// Runs the workload's churn and adds a marker. Returns how many rows it changed.
    pub async fn run_churn(&mut self) -> f64 {
        let initial_change_count = count_changes(&self.postgres).await;
        self.workload.run_script(&self.postgres, "churn.sql").await;
        let change_count = count_changes(&self.postgres).await - initial_change_count;
        self.insert_marker().await;
        change_count
    }

    async fn insert_marker(&mut self) {
        self.last_marker += 1;
        self.postgres
            .connect_client()
            .await
            .execute(INSERT_MARKER_SQL, &[&self.last_marker])
            .await
            .expect("the marker is inserted");
    }

    /// Panics unless a scan of each index through `client` returns the same rows as the source.
    pub async fn assert_same_indexes(&mut self, client: &Client) {
        if self.digests.0 != self.last_marker {
            let source_client = self.postgres.connect_client().await;
            self.digests = (self.last_marker, Vec::new());
            for index in &self.indexes {
                let (unsorted_sql, _) =
                    index.scan_sql.rsplit_once(" ORDER BY ").expect("`scan_sql` has ORDER BY");
                self.digests.1.push(Digest::from_query(&source_client, unsorted_sql).await);
            }
        }
        for (index, expected) in self.indexes.iter().zip(&self.digests.1) {
            let actual = Digest::from_query(client, &index.scan_sql).await;
            assert_eq!(&actual, expected, "{} differs from the source", index.name);
        }
    }
}

/// An order-independent digest of a query's rows.
#[derive(Debug, Default, PartialEq)]
struct Digest {
    row_count: u64,
    hash_sum: u64,
}

impl Digest {
    async fn from_query(client: &Client, sql: &str) -> Digest {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let mut digest = Digest::default();
        let mut messages = pin!(client.simple_query_raw(sql).await.expect(sql));
        while let Some(message) = messages.try_next().await.expect(sql) {
            if let SimpleQueryMessage::Row(row) = message {
                let values: Vec<_> = (0..row.len()).map(|column| row.get(column)).collect();
                digest.row_count += 1;
                digest.hash_sum = digest.hash_sum.wrapping_add(hasher.hash_one(values));
            }
        }
        digest
    }
}
