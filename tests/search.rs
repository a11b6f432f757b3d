//! Search indexes, on one real OpenSearch node that all these tests share.

mod bulk_failures;
mod connection;
mod delivery;
mod history;
mod lease_group;
mod migrations;
mod opensearch_proxy;
mod outages;
mod ownership;
mod recovery;
mod reindex;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::support::*;

const ALL_ROWS: &str = "SELECT id, v FROM t";

/// A source, and one search index on the shared cluster.
struct SearchFixture {
    postgres: Postgres,
    cluster: &'static OpenSearch,
    name: &'static str,
    /// The indexes file.
    indexes: String,
}

impl SearchFixture {
    /// `definition` is what follows `USING opensearch`, for an index on `t`.
    async fn new(name: &'static str, schema: &str, definition: &str) -> SearchFixture {
        let (cluster, postgres) = (OpenSearch::get_shared_node().await, Postgres::start().await);
        postgres.run(schema).await;
        let indexes = format!("CREATE INDEX {name} ON t USING opensearch {definition};");
        SearchFixture { postgres, cluster, name, indexes }
    }

    /// A follower that is not started yet, and connects to the cluster through `port`.
    fn create_follower_via(&self, port: u16) -> Outrigger {
        let mut outrigger = Outrigger::new(BINARY, &self.postgres.get_url(), &self.indexes);
        outrigger.set_option("opensearch", format!("http://127.0.0.1:{port}"));
        outrigger
    }

    async fn start_follower(&self) -> Outrigger {
        self.start_follower_via(self.cluster.get_port()).await
    }

    async fn start_follower_via(&self, port: u16) -> Outrigger {
        let mut outrigger = self.create_follower_via(port);
        outrigger.start_and_wait_until_ready().await;
        outrigger
    }

    async fn run(&self, sql: &str) {
        self.postgres.run(sql).await;
    }

    async fn wait_until_matches(&self, query: &str) {
        wait_until_equal(&self.postgres, self.cluster, self.name, query).await;
    }

    /// A real-time read, which needs no refresh.
    async fn get_document(&self, id: &str) -> Option<Value> {
        let path = format!("{}/_doc/{id}", self.name);
        self.cluster.try_send_request("GET", &path, Value::Null).await.ok()
    }

    /// The index that the alias points at.
    async fn get_physical_index(&self) -> String {
        let [physical_index] =
            self.cluster.list_indexes(self.name).await.try_into().expect("one index");
        physical_index
    }

    async fn list_physical_indexes(&self) -> Vec<String> {
        self.cluster.list_indexes(&format!("outrigger-{}-*", self.name)).await
    }

    /// Waits until the `delivery` of the index's status meets the condition, and returns it.
    async fn wait_for_delivery_status(
        &self,
        outrigger: &Outrigger,
        description: &str,
        condition: impl Fn(&Value) -> bool,
    ) -> Value {
        let status = outrigger
            .wait_for_status(description, |status| {
                condition(&status.get_index(self.name)["delivery"])
            })
            .await;
        status.get_index(self.name)["delivery"].clone()
    }

    /// Waits until this follower knows that all commits so far are delivered.
    async fn wait_until_delivered(&self, outrigger: &Outrigger) -> Value {
        let source_lsn = self.postgres.get_flush_lsn().await;
        self.wait_for_delivery_status(outrigger, "delivery", |delivery| {
            delivery["delivered"].as_str().is_some_and(|position| parse_lsn(position) >= source_lsn)
                && delivery["queue_depth"] == 0
        })
        .await
    }
}

/// Waits until the index has exactly one document for each of the query's rows.
pub async fn wait_until_equal(source: &Postgres, cluster: &OpenSearch, index: &str, query: &str) {
    let sort_documents = |documents: &mut dyn Iterator<Item = String>| {
        let mut documents = Vec::from_iter(documents);
        documents.sort();
        documents
    };
    let rows = source.query_rows(&format!("SELECT to_json(q) FROM ({query}) AS q")).await;
    let normalize_json = |text: String| serde_json::from_str::<Value>(&text).unwrap().to_string();
    let expected = sort_documents(&mut rows.into_iter().flatten().flatten().map(normalize_json));
    wait_until_ok("the cluster to equal the source", async || {
        let actual = sort_documents(
            &mut cluster
                .list_documents(index)
                .await?
                .iter()
                .map(|document| document["_source"].to_string()),
        );
        let find_difference = |documents: &[String], other_documents: &[String]| {
            documents
                .iter()
                .find(|document| other_documents.binary_search(document).is_err())
                .cloned()
        };
        (actual == expected).then_some(()).ok_or_else(|| {
            let (missing, extra) =
                (find_difference(&expected, &actual), find_difference(&actual, &expected));
            format!(
                "{} for {} rows; missing {missing:?}, extra {extra:?}",
                actual.len(),
                expected.len()
            )
        })
    })
    .await;
}

/// Inserts, updates and deletes among 200 rows of `t`, until `operation` finishes.
async fn run_with_concurrent_writes(source: &Postgres, operation: impl Future<Output = ()>) {
    let (client, is_done) = (source.connect_client().await, AtomicBool::new(false));
    let write_rows = async {
        while !is_done.load(Relaxed) {
            client
                .run(
                    "INSERT INTO t SELECT DISTINCT (random() * 200)::int, md5(now()::text)
                     FROM generate_series(1, 4) ON CONFLICT (id) DO UPDATE SET v = excluded.v;
                     DELETE FROM t WHERE id = (SELECT (random() * 200)::int);
                     SELECT pg_sleep(0.02)",
                )
                .await;
        }
    };
    tokio::join!(write_rows, async {
        operation.await;
        is_done.store(true, Relaxed);
    });
}

fn format_table_with_rows(row_count: u32) -> String {
    format!("{TABLE} INSERT INTO t SELECT n, 'row ' || n FROM generate_series(1, {row_count}) AS n")
}
