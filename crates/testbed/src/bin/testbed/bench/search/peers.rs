//! The peers of the search benchmark: prebuilt bulk requests and pgsync.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use futures_util::{StreamExt, stream};
use outrigger_testbed::{
    OpenSearch, Port, Postgres, TempDirectory, create_http_client, get_tools_directory, run_command,
};
use serde_json::{Value, json};

/// The table's rows as JSON, by id.
pub type Documents = BTreeMap<u64, Value>;

const BULK_BATCH_SIZE: usize = 5000;
const MAX_CONCURRENT_REQUESTS: usize = 4;

/// Builds the minimal bulk request bodies that change `old_documents` to `new_documents`.
pub fn build_bulk_requests(old_documents: &Documents, new_documents: &Documents) -> Vec<String> {
    let changed_documents =
        new_documents.iter().filter(|(id, row)| old_documents.get(id) != Some(row));
    let puts =
        changed_documents.map(|(id, row)| format!("{{\"index\":{{\"_id\":\"{id}\"}}}}\n{row}\n"));
    let deleted_ids = old_documents.keys().filter(|id| !new_documents.contains_key(id));
    let deletes = deleted_ids.map(|id| format!("{{\"delete\":{{\"_id\":\"{id}\"}}}}\n"));
    Vec::from_iter(puts.chain(deletes)).chunks(BULK_BATCH_SIZE).map(<[_]>::concat).collect()
}

pub async fn send_bulk_requests(cluster: &OpenSearch, index: &str, requests: Vec<String>) {
    let (client, url) =
        (create_http_client(), format!("{}/{index}/_bulk?filter_path=errors", cluster.get_url()));
    let send = async |body| {
        let request = client.post(&url).header("content-type", "application/x-ndjson").body(body);
        let response: Value =
            request.send().await.expect("a bulk response").json().await.expect("JSON");
        assert_eq!(response, json!({"errors": false}));
    };
    stream::iter(requests).for_each_concurrent(MAX_CONCURRENT_REQUESTS, send).await;
}

/// pgsync with no triggers and no Redis, neither of which its fast modes use.
pub struct Pgsync {
    directory: TempDirectory,
    environment: Vec<(&'static str, String)>,
    _unused_redis_port: Port,
}

impl Pgsync {
    pub fn new(postgres: &Postgres, cluster: &OpenSearch) -> Pgsync {
        let unused_redis_port = Port::reserve();
        let environment = vec![
            ("PG_HOST", "127.0.0.1".to_owned()),
            ("PG_PORT", postgres.get_port().to_string()),
            ("PG_USER", Postgres::USER.to_owned()),
            ("PG_PASSWORD", Postgres::PASSWORD.to_owned()),
            ("OPENSEARCH", "true".to_owned()),
            ("ELASTICSEARCH_URL", cluster.get_url()),
            ("ELASTICSEARCH_HTTP_COMPRESS", "false".to_owned()),
            ("ELASTICSEARCH_TIMEOUT", "600".to_owned()),
            ("LOGICAL_SLOT_CHUNK_SIZE", "100000".to_owned()),
            ("GENERAL_LOGGING_LEVEL", "WARNING".to_owned()),
            ("REDIS_URL", format!("redis://{}", unused_redis_port.get_address())),
        ];
        Pgsync {
            directory: TempDirectory::new("pgsync"),
            environment,
            _unused_redis_port: unused_redis_port,
        }
    }

    /// Resets pgsync's state for `index`, and creates the slot that pgsync's bootstrap would
    /// create.
    pub async fn prepare_index(&self, postgres: &Postgres, index: &str) {
        let index_directory = self.directory.join(index);
        _ = fs::remove_dir_all(&index_directory);
        fs::create_dir(&index_directory).expect("a directory for pgsync's checkpoints");
        let schema =
            json!([{"database": Postgres::DATABASE, "index": index, "nodes": {"table": "orders"}}]);
        fs::write(index_directory.join("schema.json"), schema.to_string())
            .expect("writing schema.json");
        let slot = format!("{}_{index}", Postgres::DATABASE);
        postgres
            .run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'test_decoding')"))
            .await;
    }

    /// Runs pgsync until it exits. Dropping the future kills the process.
    pub async fn run(&self, index: &str, arguments: &[&str]) {
        let mut command = Command::new(get_tools_directory().join("pgsync/bin/pgsync"));
        command.env_clear().envs(self.environment.iter().cloned());
        command
            .current_dir(self.directory.join(index))
            .args(["--config", "schema.json"])
            .args(arguments);
        run_command(command).await.expect_success();
    }
}
