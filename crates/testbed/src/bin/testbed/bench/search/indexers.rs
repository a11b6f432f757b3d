//! The fixture of the search benchmark: runs and times each indexer until its index matches the
//! table.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use outrigger_testbed::{OpenSearch, Outrigger, Postgres, create_http_client};
use serde_json::{Value, json};

use super::peers::{Documents, Pgsync, build_bulk_requests, send_bulk_requests};
use crate::bench::options::Options;
use crate::bench::{source, usage};
use crate::workload::Workload;

const INDEX_SQL: &str = r#"CREATE INDEX ours ON orders USING opensearch
    (customer_id, merchant_id, status, total, reference, created_at, updated_at, note)
    WITH (replicas = 0, settings = '{"refresh_interval": "-1"}')"#;
const DELIVERED_METRIC_PREFIX: &str = r#"outrigger_delivered_position_bytes{index="ours"} "#;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
const POLL_TIMEOUT: Duration = Duration::from_secs(3600);

pub const PGSYNC_INDEXERS: &[Indexer] = &[Indexer::Pgsync, Indexer::PgsyncWal];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Indexer {
    Outrigger,
    Bulk,
    /// pgsync in its default mode, which exits after the load and after each backlog.
    Pgsync,
    /// pgsync with `--wal` for backlogs. That mode cannot load, so bulk requests do the load.
    PgsyncWal,
}

/// The count of indexed rows or changes, and the duration for each indexer.
pub struct StageResult {
    pub item_count: f64,
    pub durations: BTreeMap<Indexer, Duration>,
}

pub struct SearchFixture {
    /// Whether the index is compared with the table after each indexer run.
    pub is_checked: bool,
    cluster: OpenSearch,
    outrigger: Outrigger,
    pgsync: Pgsync,
    pub postgres: Postgres,
    /// The request body that creates a peer's index.
    create_index_body: Value,
    /// The documents that the indexes contain after the previous stage.
    indexed_documents: Documents,
}

impl Indexer {
    fn get_index_name(self) -> &'static str {
        match self {
            Indexer::Outrigger => "ours",
            Indexer::Bulk => "bulk",
            Indexer::Pgsync => "pgsync",
            Indexer::PgsyncWal => "pgsync_wal",
        }
    }
}

impl SearchFixture {
    pub async fn start(binary: &Path, workload: &Workload, options: &Options) -> SearchFixture {
        let postgres = source::start_server(workload, Postgres::builder()).await;
        let cluster = OpenSearch::start_benchmark_node().await;
        let mut outrigger = Outrigger::new(binary, &postgres.get_url(), INDEX_SQL);
        outrigger.set_option("opensearch", cluster.get_url());
        options.set.iter().for_each(|(name, value)| _ = outrigger.set_option(name, value));
        let (pgsync, indexed_documents) = (Pgsync::new(&postgres, &cluster), Documents::new());
        SearchFixture {
            is_checked: false,
            cluster,
            outrigger,
            pgsync,
            postgres,
            create_index_body: Value::Null,
            indexed_documents,
        }
    }

    /// Runs loads and backlogs so that the JVM compiles their code paths, which would otherwise
    /// slow the first indexer. Also copies Outrigger's mappings for the peers.
    pub async fn warm_up(&mut self, workload: &Workload) {
        eprintln!("Warming up");
        for indexer in [Indexer::Outrigger, Indexer::Bulk, Indexer::Outrigger] {
            self.measure_load(&[indexer], workload).await;
            self.measure_backlog(&[indexer], workload).await;
            if self.create_index_body.is_null() {
                self.create_index_body = self.build_create_index_body().await;
            }
            self.reset_state().await;
        }
        eprintln!("Measuring");
    }

    async fn build_create_index_body(&self) -> Value {
        let mapping = self.cluster.send_request("GET", "ours/_mapping", Value::Null).await;
        let mapping = mapping
            .as_object()
            .and_then(|mapping| mapping.values().next())
            .expect("the mapping response has an index");
        json!({
            "mappings": {"properties": mapping["mappings"]["properties"]},
            "settings": {"number_of_replicas": 0, "refresh_interval": "-1"},
        })
    }

    pub async fn measure_load(&mut self, indexers: &[Indexer], workload: &Workload) -> StageResult {
        self.postgres.run("TRUNCATE orders").await;
        workload.run_script(&self.postgres, "fill.sql").await;
        source::vacuum_and_checkpoint(&self.postgres).await;
        StageResult {
            item_count: workload.row_count as f64,
            durations: self.run_indexers(indexers).await,
        }
    }

    pub async fn measure_backlog(
        &mut self,
        indexers: &[Indexer],
        workload: &Workload,
    ) -> StageResult {
        let initial_change_count = source::count_changes(&self.postgres).await;
        workload.run_script(&self.postgres, "churn.sql").await;
        let item_count = source::count_changes(&self.postgres).await - initial_change_count;
        // Make the last change insert the greatest id, so that an index that has it has caught up.
        let last_change_sql = "DO $$ DECLARE id bigint := (SELECT max(id) + 100 FROM orders);
                    BEGIN CALL add_orders(id, id, 1); END $$";
        self.postgres.run(last_change_sql).await;
        StageResult { item_count, durations: self.run_indexers(indexers).await }
    }

    /// Runs each of `indexers` until its index matches the table. Returns their durations.
    async fn run_indexers(&mut self, indexers: &[Indexer]) -> BTreeMap<Indexer, Duration> {
        let (end_lsn, documents) =
            (self.postgres.get_flush_lsn().await, self.read_source_documents().await);
        let mut durations = BTreeMap::new();
        for &indexer in indexers {
            let elapsed = self.run_indexer(indexer, &documents, end_lsn).await;
            eprintln!("  {indexer:?} took {elapsed:.2?}");
            if self.is_checked {
                self.check_documents(indexer, &documents).await;
            }
            durations.insert(indexer, elapsed);
            self.cluster.send_request("POST", "_flush", Value::Null).await;
            // Otherwise merges and JIT compilation would overlap the next indexer's run.
            usage::wait_until_idle(self.cluster.get_pid()).await;
        }
        self.indexed_documents = documents;
        durations
    }

    /// Updates the index of `indexer` to `documents`, the table's contents at `end_lsn`. Returns
    /// the time until they were searchable.
    async fn run_indexer(
        &mut self,
        indexer: Indexer,
        documents: &Documents,
        end_lsn: u64,
    ) -> Duration {
        let (index, is_load) = (indexer.get_index_name(), self.indexed_documents.is_empty());
        let is_bulk = indexer == Indexer::Bulk || (indexer == Indexer::PgsyncWal && is_load);
        let requests = if is_bulk {
            build_bulk_requests(&self.indexed_documents, documents)
        } else {
            Vec::new()
        };
        if is_load && indexer != Indexer::Outrigger {
            self.cluster.send_request("PUT", index, self.create_index_body.clone()).await;
        }
        if is_load && PGSYNC_INDEXERS.contains(&indexer) {
            self.pgsync.prepare_index(&self.postgres, index).await;
        }
        let last_id = documents.keys().last().expect("`documents` is not empty");
        let started_at = Instant::now();
        match indexer {
            Indexer::Outrigger => {
                self.outrigger.start();
                self.wait_for_delivery(end_lsn).await;
            }
            Indexer::Bulk => send_bulk_requests(&self.cluster, index, requests).await,
            Indexer::PgsyncWal if is_bulk => {
                send_bulk_requests(&self.cluster, index, requests).await
            }
            Indexer::Pgsync => self.pgsync.run(index, &[]).await,
            Indexer::PgsyncWal => tokio::select! {
                () = self.pgsync.run(index, &["--wal"]) => panic!("pgsync --wal has ended"),
                () = self.wait_for_document(index, *last_id) => {}
            },
        }
        self.cluster.send_request("POST", &format!("{index}/_refresh"), Value::Null).await;
        let elapsed = started_at.elapsed();
        if indexer == Indexer::Outrigger {
            self.outrigger.terminate().await;
        }
        elapsed
    }

    /// Waits until delivery has reached `end_lsn`. Polls `/metrics`, since spawning `status` at
    /// this rate would use much of a core.
    async fn wait_for_delivery(&self, end_lsn: u64) {
        let (client, url) = (create_http_client(), self.outrigger.get_http_url("/metrics"));
        poll_until_some("Outrigger's delivery", async || {
            assert!(self.outrigger.is_running(), "outrigger has exited");
            let metrics = client.get(&url).send().await.ok()?.text().await.ok()?;
            let delivered_lsn =
                metrics.lines().find_map(|line| line.strip_prefix(DELIVERED_METRIC_PREFIX))?;
            (delivered_lsn.parse::<f64>().expect("`delivered_lsn` is a number") >= end_lsn as f64)
                .then_some(())
        })
        .await;
    }

    async fn wait_for_document(&self, index: &str, id: u64) {
        let path = format!("{index}/_doc/{id}");
        poll_until_some(&path, async || {
            self.cluster.try_send_request("GET", &path, Value::Null).await.ok()
        })
        .await;
    }

    /// Compares the document count and the text columns with `expected`. Each indexer formats
    /// numbers and timestamps differently.
    async fn check_documents(&self, indexer: Indexer, expected: &Documents) {
        let hits = self
            .cluster
            .list_documents(indexer.get_index_name())
            .await
            .expect("the documents can be listed");
        assert_eq!(hits.len(), expected.len(), "the documents of {indexer:?}");
        for document in hits.iter().map(|hit| &hit["_source"]) {
            let row = document["id"].as_u64().and_then(|id| expected.get(&id));
            let is_same = row.is_some_and(|row| {
                ["status", "note"].iter().all(|&column| row[column] == document[column])
            });
            assert!(is_same, "{indexer:?} has {document}, and the source {row:?}");
        }
    }

    async fn read_source_documents(&self) -> Documents {
        let rows = self.postgres.query_rows("SELECT to_json(orders) FROM orders").await;
        let rows = rows.iter().flatten().flatten().map(|row| row.parse::<Value>().expect("JSON"));
        rows.map(|row| (row["id"].as_u64().expect("`id` is an integer"), row)).collect()
    }

    pub async fn reset_state(&mut self) {
        self.indexed_documents.clear();
        self.outrigger.run_cli(&["teardown", "--yes"]).await.expect_success();
        for index in self.cluster.list_indexes("bulk,pgsync*").await {
            self.cluster.send_request("DELETE", &index, Value::Null).await;
        }
        self.postgres
            .wait_until_true("SELECT NOT EXISTS (SELECT FROM pg_replication_slots WHERE active)")
            .await;
        self.postgres
            .run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
            .await;
    }
}

/// Retries `attempt` until it returns `Some`. The interval is short and constant, since the elapsed
/// time is a measurement.
async fn poll_until_some<T>(description: &str, attempt: impl AsyncFn() -> Option<T>) {
    let started_at = Instant::now();
    while attempt().await.is_none() {
        assert!(started_at.elapsed() < POLL_TIMEOUT, "timed out waiting for {description}");
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}
