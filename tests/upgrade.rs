//! After an upgrade, a follower resumes an interrupted load and delivery without a rebuild.
//!
//! The fixture contains the store, the source's data directory and the search index, as they were
//! when the follower was killed. `UPGRADE_FROM=path/to/outrigger` writes it with that binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const SCHEMA: &str = "
    CREATE EXTENSION citext;
    CREATE TYPE size AS ENUM ('small', 'large');
    CREATE TYPE address AS (city text, zip int);
    CREATE TABLE people (name text PRIMARY KEY, email citext, size size, home address, at timestamptz);
    INSERT INTO people
    SELECT 'Ünal Şahin ' || i, 'ÉMILE' || i || '@example.org', (enum_range(NULL::size))[1 + i % 2],
        ROW('Łódź', i)::address, timestamptz '2020-01-01Z' + i * interval '1 day'
    FROM generate_series(1, 40) i;
    CREATE TABLE events (id int, region text, label text, PRIMARY KEY (id, region))
        PARTITION BY LIST (region);
    CREATE TABLE events_north PARTITION OF events FOR VALUES IN ('north');
    CREATE TABLE events_other PARTITION OF events DEFAULT;
    INSERT INTO events SELECT i, (ARRAY['north', 'süd'])[1 + i % 2], 'Σοφός' || i % 4
    FROM generate_series(1, 40) i;
    CREATE TABLE loading (id text PRIMARY KEY, v text);
    INSERT INTO loading SELECT 'row ' || i, 'value ' || i % 50 FROM generate_series(1, 5000) i";

const BUILT_INDEXES: &str = "
    CREATE INDEX people_name ON people (lower(name)) INCLUDE (home);
    CREATE INDEX people_email ON people (email, size) WHERE at IS NOT NULL;
    CREATE INDEX events_label ON events (upper(label));
    CREATE INDEX upgraded ON people USING opensearch (name, email);";
const LOADING_INDEX: &str = "CREATE INDEX loading_v ON loading (v);";
const SEARCH_INDEX: &str = "upgraded";

const LOOKUPS: [&str; 4] = [
    "SELECT name, home FROM people WHERE lower(name) = 'ünal şahin 7'",
    "SELECT name FROM people WHERE email = 'émile8@example.org' AND at IS NOT NULL",
    "SELECT id, region FROM events WHERE upper(label) = 'ΣΟΦΌΣ1'",
    "SELECT id FROM loading WHERE v = 'value 1'",
];

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/upgrade-v1").join(name)
}

async fn run_tar(flags: &str, archive_name: &str, directory: &Path, members: &[&str]) {
    let mut tar = Command::new("tar");
    tar.args([flags.as_ref(), get_fixture_path(archive_name).as_os_str()]);
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--no-same-owner", "-C"]);
    tar.arg(directory).args(members);
    run_command(tar).await.expect_success();
}

async fn write_fixture(binary: &Path, cluster: &OpenSearch) {
    assert!(!get_fixture_path("").exists(), "the fixture exists and must not be overwritten");
    fs::create_dir_all(get_fixture_path("")).unwrap();
    let mut postgres = Postgres::builder().with_version(Version::V18).start().await;
    postgres.stop().await;
    // Small WAL segments and a single copy of the catalog keep the archive small.
    postgres.reset_wal_segment_size(1).await;
    postgres.start_process().await;
    let admin = postgres.connect("postgres", "postgres").await;
    admin.run("DROP DATABASE app").await;
    let locale = "LOCALE_PROVIDER libc LOCALE 'en_US.UTF-8'";
    admin
        .run(&format!(
            "CREATE DATABASE app OWNER app TEMPLATE template0 {locale} STRATEGY file_copy"
        ))
        .await;
    postgres.run(SCHEMA).await;

    let proxy = Proxy::start(cluster.get_port()).await;
    let mut outrigger = Outrigger::new(binary, &postgres.get_url(), BUILT_INDEXES);
    outrigger.set_option("opensearch", format!("http://127.0.0.1:{}", proxy.get_port()));
    outrigger.set_option("load_rate", "32kB").start_and_wait_until_ready().await;
    proxy.refuse_connections();
    postgres.run("DELETE FROM people WHERE name LIKE '% 1_'; UPDATE people SET email = 'new' WHERE name LIKE '% 2_'").await;
    outrigger.reload_indexes(&format!("{BUILT_INDEXES} {LOADING_INDEX}")).await.expect_success();
    let is_loading =
        |status: &Status| status.get_index("loading_v")["progress"].as_f64() > Some(0.2);
    outrigger.wait_for_status("load progress above 20%", is_loading).await;
    postgres.run("UPDATE loading SET v = 'value 1' WHERE id LIKE '%00'").await;
    let position = postgres.get_flush_lsn().await;
    let status = outrigger
        .wait_for_status("the update", |status| status.get_position("durable") >= position)
        .await;
    assert!(
        status.get_index(SEARCH_INDEX)["delivery"]["queue_depth"].as_u64() > Some(0),
        "{status}"
    );
    assert_eq!(status.get_index("loading_v")["state"], "building");
    outrigger.kill().await;
    postgres.stop().await;

    let store_files = ["--exclude=LOG*", "--exclude=OPTIONS*", "--exclude=IDENTITY", "store"];
    run_tar("-cJf", "store.tar.xz", &outrigger.get_data_dir(), &store_files).await;
    let source_files = ["--exclude=*.conf", "--exclude=postmaster.opts", "."];
    run_tar("-cJf", "source.tar.xz", &postgres.get_data_dir(), &source_files).await;
    let indexes = cluster.send_request("GET", SEARCH_INDEX, Value::Null).await;
    let (name, index) = indexes.as_object().unwrap().iter().next().unwrap();
    cluster.send_request("POST", &format!("{name}/_refresh"), Value::Null).await;
    let all_documents = json!({"size": 100, "version": true});
    let hits = cluster.send_request("POST", &format!("{name}/_search"), all_documents).await;
    let definition = json!({"aliases": index["aliases"], "mappings": index["mappings"]});
    let dump = json!({"name": name, "definition": definition, "documents": hits["hits"]["hits"]});
    fs::write(get_fixture_path("search.json"), dump.to_string()).unwrap();
    cluster.send_request("DELETE", name, Value::Null).await;
}

async fn restore_source() -> Postgres {
    let mut postgres = Postgres::builder().with_version(Version::V18).start().await;
    postgres.stop().await;
    let data_directory = postgres.get_data_dir();
    for entry in fs::read_dir(&data_directory).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }
    run_tar("-xJf", "source.tar.xz", &data_directory, &[]).await;
    let mut chown = Command::new("chown");
    chown.args(["-R", "--reference"]).arg(postgres.get_socket_dir()).arg(data_directory);
    run_command(chown).await.expect_success();
    postgres.start_process().await;
    postgres
}

/// Recreates the search index from search.json, and returns its name.
async fn restore_search_index(cluster: &OpenSearch) -> String {
    let dump: Value =
        serde_json::from_slice(&fs::read(get_fixture_path("search.json")).unwrap()).unwrap();
    let name = dump["name"].as_str().unwrap();
    cluster.send_request("PUT", name, dump["definition"].clone()).await;
    for document in dump["documents"].as_array().unwrap() {
        let (id, version) = (document["_id"].as_str().unwrap(), &document["_version"]);
        let mut url = reqwest::Url::parse(&cluster.get_url()).unwrap();
        url.path_segments_mut().unwrap().extend([name, "_doc", id]);
        let path = format!("{}?version_type=external&version={version}", &url.path()[1..]);
        cluster.send_request("PUT", &path, document["_source"].clone()).await;
    }
    name.to_owned()
}

#[tokio::test]
async fn a_format_1_follower_continues_its_load_and_its_queue() {
    let cluster = OpenSearch::get_shared_node().await;
    if let Some(binary) = std::env::var_os("UPGRADE_FROM") {
        write_fixture(binary.as_ref(), cluster).await;
    }
    let (postgres, search_index) = (restore_source().await, restore_search_index(cluster).await);
    let indexes = format!("{BUILT_INDEXES} {LOADING_INDEX}");
    let mut outrigger = Outrigger::new(BINARY, &postgres.get_url(), &indexes);
    fs::create_dir(outrigger.get_data_dir()).unwrap();
    run_tar("-xJf", "store.tar.xz", &outrigger.get_data_dir(), &[]).await;
    postgres.run("UPDATE events SET label = 'Σοφός1' WHERE id = 2").await;

    let status =
        outrigger.set_option("opensearch", cluster.get_url()).start_and_wait_until_ready().await;
    assert!(status.get_indexes().iter().all(|index| index["builds"] == 1), "{status}");
    let loaded_row_count = status["counters"]["loaded_rows"].as_u64().unwrap();
    assert!((1..4500).contains(&loaded_row_count), "{status}");
    for lookup in LOOKUPS {
        assert!(!outrigger.assert_matches_source(&postgres, lookup).await.is_empty(), "{lookup}");
    }
    let documents_query = "SELECT name, email FROM people";
    crate::search::wait_until_equal(&postgres, cluster, SEARCH_INDEX, documents_query).await;
    assert_eq!(cluster.list_indexes(SEARCH_INDEX).await, [search_index]);
    outrigger.run_cli(&["verify"]).await.expect_success();
}
