//! The benchmark fixture: the source, and one interface to the two compared systems (*sides*),
//! Outrigger and a Postgres subscriber. A side is stopped unless it is being measured.

use std::path::Path;
use std::time::{Duration, Instant};

use outrigger_testbed::tokio_postgres::{Error, error::SqlState};
use outrigger_testbed::{Client, wait_until};

use super::follower::{self, Follower};
use super::options::{Options, Side};
use super::report::Report;
use super::source::{FIND_MARKER_SQL, Source};
use super::subscriber::{self, Subscriber};
use super::usage;
use crate::workload::Workload;

const POLL_INTERVAL: Duration = Duration::from_millis(5);
const POLL_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct BenchFixture<'a> {
    pub options: &'a Options,
    pub follower: Follower,
    pub subscriber: Subscriber,
    pub source: Source,
    pub report: Report,
}

impl<'a> BenchFixture<'a> {
    pub async fn start(
        binary: &Path,
        workload: Workload,
        options: &'a Options,
    ) -> BenchFixture<'a> {
        eprintln!("Preparing {} with {} rows", workload.shape, workload.row_count);
        let source = Source::start(workload).await;
        BenchFixture {
            options,
            follower: Follower::new(binary, &source, &options.set),
            subscriber: Subscriber::start(&source).await,
            report: Report::new(&source.postgres, &source.workload, options).await,
            source,
        }
    }

    pub fn get_url(&self, side: Side) -> String {
        match side {
            Side::Outrigger => self.follower.outrigger.get_url(),
            Side::Postgres => self.subscriber.postgres.get_url(),
        }
    }

    pub fn read_cpu_seconds(&self, side: Side) -> f64 {
        usage::read_cpu_seconds(match side {
            Side::Outrigger => self.follower.outrigger.get_pid(),
            Side::Postgres => self.subscriber.postgres.get_pid(),
        })
    }

    /// Connects to `side` over TCP as soon as it listens.
    pub async fn connect_to_side(&self, side: Side) -> Client {
        let config = self.get_url(side).parse().expect("the URL is valid");
        self.poll_until_some(side, async || Client::connect(&config).await.map(Some)).await
    }

    /// Resets and loads `side`. Returns the time until every index served a lookup.
    pub async fn load_side(&mut self, side: Side) -> Duration {
        match side {
            Side::Outrigger => self.follower.reset_state().await,
            Side::Postgres => self.subscriber.reset_state(&self.source).await,
        }
        let started_at = Instant::now();
        match side {
            Side::Outrigger => self.follower.outrigger.start(),
            Side::Postgres => self.subscriber.load_tables(&self.source).await,
        }
        self.wait_for_indexes(side, &self.connect_to_side(side).await).await;
        started_at.elapsed()
    }

    pub async fn start_side(&mut self, side: Side) {
        match side {
            Side::Outrigger => self.follower.outrigger.start(),
            Side::Postgres => self.subscriber.enable_subscription().await,
        }
    }

    /// Starts `side`. Returns the time until a lookup found the newest row of `markers`.
    pub async fn resume_side(&mut self, side: Side) -> Duration {
        let started_at = Instant::now();
        self.start_side(side).await;
        self.wait_for_marker(side).await;
        started_at.elapsed()
    }

    pub async fn wait_for_indexes(&self, side: Side, client: &Client) {
        for index in &self.source.indexes {
            let first_entry_sql = format!("{} LIMIT 1", index.scan_sql);
            self.poll_until_some(side, async || {
                client.try_query_rows(&first_entry_sql).await.map(Some)
            })
            .await;
        }
    }

    pub async fn wait_for_marker(&self, side: Side) {
        let client = self.connect_to_side(side).await;
        let lookup_sql = FIND_MARKER_SQL.replace("$1", &self.source.last_marker.to_string());
        self.poll_until_some(side, async || Ok(client.try_query_rows(&lookup_sql).await?.pop()))
            .await;
    }

    /// Compares `side`, which must have caught up, with the source, and stops it.
    pub async fn check_and_stop(&mut self, side: Side) {
        if !self.options.unchecked {
            let client = self.connect_to_side(side).await;
            self.source.assert_same_indexes(&client).await;
        }
        self.stop_side(side).await;
    }

    /// Stops `side` once its slot's `restart_lsn` has reached the current LSN, so that the next
    /// start decodes no WAL twice.
    pub async fn stop_side(&mut self, side: Side) {
        let slot = match side {
            Side::Outrigger => follower::SLOT,
            Side::Postgres => subscriber::SLOT,
        };
        let source = &self.source.postgres;
        let format_slot_query = |expression: &str| {
            format!("SELECT {expression} FROM pg_replication_slots WHERE slot_name = '{slot}'")
        };
        let current_lsn = source.query_value("SELECT pg_current_wal_lsn()").await;
        wait_until("the slot's restart_lsn to advance", async || {
            source.query_rows("CHECKPOINT").await;
            source.query_value(&format_slot_query(&format!("restart_lsn >= '{current_lsn}'"))).await
                == "t"
        })
        .await;
        match side {
            Side::Outrigger => self.follower.stop().await,
            Side::Postgres => self.subscriber.stop().await,
        }
        source.wait_until_true(&format_slot_query("NOT active")).await;
    }

    /// Retries `attempt` until it returns `Some`. The interval is short and constant, since the
    /// elapsed time is a measurement.
    async fn poll_until_some<T>(
        &self,
        side: Side,
        attempt: impl AsyncFn() -> Result<Option<T>, Error>,
    ) -> T {
        let started_at = Instant::now();
        loop {
            let error = match attempt().await {
                Ok(Some(value)) => return value,
                other => other.err(),
            };
            let has_exited = side == Side::Outrigger && !self.follower.outrigger.is_running();
            let code = error.as_ref().and_then(Error::code);
            let is_unexpected_error =
                code.is_some_and(|code| *code != SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE);
            assert!(
                !has_exited && !is_unexpected_error && started_at.elapsed() < POLL_TIMEOUT,
                "{side:?}: {error:?}"
            );
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}
