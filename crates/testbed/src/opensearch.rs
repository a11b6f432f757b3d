//! An OpenSearch node, with no security plugin.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::client::create_http_client;
use crate::get_tools_directory;
use crate::port::Port;
use crate::process::{Log, Process, create_command};
use crate::temp_directory::{TempDirectory, as_server_user, chown_to_server_user};
use crate::wait::wait_until_ok_with_timeout;

/// These options minimize the start-up time and the memory, at some cost in throughput.
const SMALL_JVM_OPTIONS: &str = "-Xms512m\n-Xmx512m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1";
const FAST_JVM_OPTIONS: &str = "-Xms2g\n-Xmx2g\n-XX:+UseParallelGC";

const LOGGING_CONFIG: &str = "appender.out.type = Console\nappender.out.name = out\n\
                       rootLogger.level = warn\nrootLogger.appenderRef.out.ref = out\n";
const START_TIMEOUT: Duration = Duration::from_secs(300);

pub struct OpenSearch {
    // In the order in which they must be dropped.
    process: Option<Process>,
    log: Log,
    directory: TempDirectory,
    http_port: Port,
    transport_port: Port,
}

impl OpenSearch {
    /// One node for all of a process's tests, each of which uses its own index names.
    pub async fn get_shared_node() -> &'static OpenSearch {
        static SHARED_NODE: OnceCell<OpenSearch> = OnceCell::const_new();
        SHARED_NODE.get_or_init(|| OpenSearch::start_single_node(SMALL_JVM_OPTIONS)).await
    }

    /// A node for benchmarks.
    pub async fn start_benchmark_node() -> OpenSearch {
        OpenSearch::start_single_node(FAST_JVM_OPTIONS).await
    }

    /// Only the first node can be the cluster manager, so the cluster survives the loss of the
    /// second.
    pub async fn start_two_nodes() -> [OpenSearch; 2] {
        let mut nodes = [OpenSearch::create_stopped_node(), OpenSearch::create_stopped_node()];
        let seed = format!("discovery.seed_hosts: ['{}']", nodes[0].transport_port.get_address());
        let roles = [
            "node.name: first\ncluster.initial_cluster_manager_nodes: [first]",
            "node.roles: [data]",
        ];
        for (node, role) in nodes.iter_mut().zip(roles) {
            node.spawn_process(SMALL_JVM_OPTIONS, &format!("{seed}\n{role}"));
        }
        nodes[1].wait_for_nodes(2).await;
        nodes
    }

    async fn start_single_node(jvm_options: &str) -> OpenSearch {
        let mut node = OpenSearch::create_stopped_node();
        node.spawn_process(jvm_options, "discovery.type: single-node");
        node.wait_for_nodes(1).await;
        node
    }

    fn create_stopped_node() -> OpenSearch {
        let directory = TempDirectory::new_for_server("opensearch");
        let (log, http_port, transport_port) =
            (Log::new(directory.get_path()), Port::reserve(), Port::reserve());
        OpenSearch { process: None, log, directory, http_port, transport_port }
    }

    fn spawn_process(&mut self, jvm_options: &str, extra_settings: &str) {
        let (install_directory, directory) =
            (get_tools_directory().join("opensearch"), &self.directory);
        let [config, data, temp_path] = ["config", "data", "tmp"].map(|name| {
            let path: PathBuf = directory.join(name);
            fs::create_dir(&path).expect("a directory for the node");
            chown_to_server_user(&path);
            path
        });
        let (data, temp_path_text) = (data.display(), temp_path.display());
        // These collectors let garbage fill the heap, which the breaker would count as memory in
        // use.
        let settings = format!(
            "path.data: {data}\npath.logs: {temp_path_text}\nnetwork.host: 127.0.0.1\n\
             http.port: {}\ntransport.port: {}\nindices.breaker.total.use_real_memory: false\n\
             cluster.routing.allocation.disk.threshold_enabled: false\n{extra_settings}\n",
            self.http_port, self.transport_port
        );
        let jvm_options = format!(
            "{jvm_options}\n-javaagent:agent/opensearch-agent.jar\n-Djava.io.tmpdir={temp_path_text}\n"
        );
        directory.write_server_file("config/opensearch.yml", settings);
        directory.write_server_file("config/jvm.options", jvm_options);
        directory.write_server_file("config/log4j2.properties", LOGGING_CONFIG);
        let mut start_command = as_server_user(create_command(
            install_directory.join("libexec/opensearch/bin/opensearch"),
        ));
        start_command.env("OPENSEARCH_JAVA_HOME", install_directory.join("lib/jvm"));
        start_command.env("OPENSEARCH_PATH_CONF", config).env("OPENSEARCH_TMPDIR", &temp_path);
        self.process = Some(Process::spawn(start_command, &self.log, Signal::SIGKILL));
    }

    async fn wait_for_nodes(&self, node_count: usize) {
        let path = format!("_cluster/health?wait_for_nodes={node_count}&timeout=1s");
        wait_until_ok_with_timeout(START_TIMEOUT, "OpenSearch to start", async || {
            let exit_status = self.process.as_ref().and_then(Process::get_exit_status);
            assert_eq!(exit_status, None, "OpenSearch has exited");
            self.try_send_request("GET", &path, Value::Null).await
        })
        .await;
    }

    /// Sends SIGKILL. The node cannot be restarted.
    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn get_pid(&self) -> u32 {
        self.process.as_ref().expect("OpenSearch is stopped").get_pid()
    }

    pub fn get_port(&self) -> u16 {
        self.http_port.get_number()
    }

    pub fn get_url(&self) -> String {
        format!("http://{}", self.http_port.get_address())
    }

    /// A null `body` is not sent. The error is the body of the response.
    pub async fn try_send_request(
        &self,
        method: &str,
        path: &str,
        body: Value,
    ) -> Result<Value, String> {
        let url = format!("{}/{path}", self.get_url());
        let request =
            create_http_client().request(method.parse().expect("`method` is an HTTP method"), url);
        let request = if body.is_null() { request } else { request.json(&body) };
        let response = request.send().await.map_err(|error| error.to_string())?;
        let is_success = response.status().is_success();
        let response_body: Value = response.json().await.map_err(|error| error.to_string())?;
        if is_success { Ok(response_body) } else { Err(response_body.to_string()) }
    }

    pub async fn send_request(&self, method: &str, path: &str, body: Value) -> Value {
        let response_body = self.try_send_request(method, path, body).await;
        response_body.unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    /// The names of the indexes that a name or pattern matches.
    pub async fn list_indexes(&self, pattern: &str) -> Vec<String> {
        let path = format!("{pattern}/_settings?ignore_unavailable=true");
        let settings = self.send_request("GET", &path, Value::Null).await;
        settings.as_object().expect("`settings` is a JSON object").keys().cloned().collect()
    }

    /// The hits of every document that has been delivered, with `_id` and `_source`.
    pub async fn list_documents(&self, index: &str) -> Result<Vec<Value>, String> {
        self.try_send_request("POST", &format!("{index}/_refresh"), Value::Null).await?;
        let (mut documents, first_request) =
            (Vec::new(), json!({"size": 10_000, "sort": ["_doc"]}));
        let mut page = self
            .try_send_request("POST", &format!("{index}/_search?scroll=1m"), first_request)
            .await?;
        loop {
            let scroll_id = page["_scroll_id"].take();
            match page["hits"]["hits"].take() {
                Value::Array(hits) if !hits.is_empty() => documents.extend(hits),
                _ => {
                    self.try_send_request(
                        "DELETE",
                        "_search/scroll",
                        json!({"scroll_id": scroll_id}),
                    )
                    .await?;
                    return Ok(documents);
                }
            }
            let next_request = json!({"scroll": "1m", "scroll_id": scroll_id});
            page = self.try_send_request("POST", "_search/scroll", next_request).await?;
        }
    }
}
