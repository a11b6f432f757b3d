//! The fixture that most tests use. `use crate::support::*` also imports all of the testbed.
//!
//! ```ignore
//! let fixture = FollowerFixture::start(TABLE, INDEX).await;
//! fixture.run("INSERT INTO t VALUES (1, 'a')").await;
//! fixture.assert_matches("SELECT id FROM t WHERE v = 'a'").await;
//! ```

pub use outrigger_testbed::*;

pub const BINARY: &str = env!("CARGO_BIN_EXE_outrigger");

pub const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v text);";
pub const INDEX: &str = "CREATE INDEX t_v ON t (v);";

/// Defines one test on Postgres 15 and one on Postgres 18 for each `async fn(Version)`. With a
/// leading `Fixture =>`, each function instead receives the result of `Fixture::start(version)`.
macro_rules! on_15_and_18 {
    ($($test:ident),+ $(,)?) => {
        $(on_15_and_18!(@define $test, std::future::ready);)+
    };
    ($fixture:ident => $($test:ident),+ $(,)?) => {
        $(on_15_and_18!(@define $test, super::$fixture::start);)+
    };
    (@define $test:ident, $create_argument:expr) => {
        mod $test {
            #[tokio::test]
            async fn on_15() {
                super::$test($create_argument(crate::support::Version::V15).await).await;
            }

            #[tokio::test]
            async fn on_18() {
                super::$test($create_argument(crate::support::Version::V18).await).await;
            }
        }
    };
}

/// A source and its follower.
pub struct FollowerFixture {
    pub outrigger: Outrigger,
    pub postgres: Postgres,
}

impl FollowerFixture {
    /// Starts a default server with `schema` and a follower, and waits until all `indexes` are
    /// ready.
    pub async fn start(schema: &str, indexes: &str) -> FollowerFixture {
        FollowerFixture::start_on(Postgres::start().await, schema, indexes).await
    }

    /// Like [`FollowerFixture::start`], but uses `postgres` as the source.
    pub async fn start_on(postgres: Postgres, schema: &str, indexes: &str) -> FollowerFixture {
        let mut fixture = FollowerFixture::prepare(postgres, schema, indexes).await;
        fixture.outrigger.start_and_wait_until_ready().await;
        fixture
    }

    /// Creates `schema` as the application role. The caller configures and starts the follower.
    pub async fn prepare(postgres: Postgres, schema: &str, indexes: &str) -> FollowerFixture {
        postgres.run(schema).await;
        FollowerFixture {
            outrigger: Outrigger::new(BINARY, &postgres.get_url(), indexes),
            postgres,
        }
    }

    /// Runs `sql` on the source as the application role, in one transaction.
    pub async fn run(&self, sql: &str) {
        self.postgres.run(sql).await;
    }

    /// See [`Outrigger::assert_matches_source`].
    pub async fn assert_matches(&self, sql: &str) -> Rows {
        self.outrigger.assert_matches_source(&self.postgres, sql).await
    }

    /// Waits until every index is ready, and asserts that each was built `expected_count` times.
    pub async fn assert_build_count(&self, expected_count: u64) {
        let status = self.outrigger.wait_until_ready().await;
        assert!(!status.get_indexes().is_empty(), "{status}");
        assert!(
            status.get_indexes().iter().all(|index| index["builds"] == expected_count),
            "{status}"
        );
    }

    /// Asserts that the source has no logical slot and no publication.
    pub async fn assert_no_slot_or_publication(&self) {
        let replication_objects_query =
            "SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'logical'
                    UNION ALL SELECT pubname FROM pg_publication";
        assert_eq!(
            self.postgres.query_rows(replication_objects_query).await,
            Rows::new(),
            "a slot or a publication remains on the source"
        );
    }
}

/// Builds expected rows that contain no NULL: `create_rows(&[&["1", "a"]])`.
pub fn create_rows(rows: &[&[&str]]) -> Rows {
    rows.iter().map(|row| row.iter().map(|&value| Some(value.to_owned())).collect()).collect()
}

/// Replaces each run of whitespace with one space, so that line wrapping does not affect matching.
pub fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
