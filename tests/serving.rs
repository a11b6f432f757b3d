//! Lookups as a service: sessions, consistency, overload, HTTP, TLS and clients that misbehave.

mod budget;
mod composed_types;
mod consistency;
mod defaults;
mod dialect;
mod faulty_clients;
mod http;
mod open_files;
mod overload;
mod protocol;
mod raw_client;
mod results;
mod revocation;
mod session_dependence;
mod sessions;
mod time_zones;
mod tls;
mod type_catalog;

use serde_json::Value;

use crate::support::*;

/// Two indexes, on `row_count` rows with a text of 200 bytes each.
async fn start_items_fixture(row_count: u32, settings: &[(&str, &str)]) -> FollowerFixture {
    let schema = format!(
        "CREATE TABLE items (id int PRIMARY KEY, shelf int NOT NULL, price int, label text);
         INSERT INTO items SELECT i, i % 10, nullif(i * 7919 % 1009, 0), rpad(md5(i::text), 200, '.')
         FROM generate_series(1, {row_count}) AS i"
    );
    let indexes = "CREATE INDEX by_shelf ON items (shelf) INCLUDE (label);
                   CREATE INDEX by_price ON items (price);";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, &schema, indexes).await;
    for (setting, value) in settings {
        fixture.outrigger.set_option(setting, value);
    }
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture
}

const SHELF_LOOKUP: &str = "SELECT id FROM items WHERE shelf = 1 LIMIT 1";
const PRICE_LOOKUP: &str = "SELECT id FROM items WHERE price > 5 LIMIT 1";
const ALL_ITEMS: &str = "SELECT id, label FROM items WHERE shelf >= 0";
/// Makes lookups wait for a position that the source never reaches.
const SET_UNREACHABLE_MIN_LSN: &str = "SET outrigger.min_lsn = 'FFFF/0'";

/// A lookup whose result exceeds the buffers of both sockets.
fn format_wide_query(column_count: usize) -> String {
    let columns: Vec<_> =
        (0..column_count).map(|column_index| format!("label AS l{column_index}")).collect();
    format!("SELECT {} FROM items WHERE shelf >= 0", columns.join(", "))
}

async fn get_sqlstate(client: &Client, sql: &str) -> String {
    client.expect_error(sql).await.code().code().to_owned()
}

async fn send_get_request(fixture: &FollowerFixture, path: &str) -> reqwest::Response {
    create_http_client().get(fixture.outrigger.get_http_url(path)).send().await.unwrap()
}

fn build_query_request(fixture: &FollowerFixture, body: impl ToString) -> reqwest::RequestBuilder {
    let request = create_http_client().post(fixture.outrigger.get_http_url("/v1/query"));
    request.bearer_auth(Outrigger::PASSWORD).body(body.to_string())
}

/// The status code of an error response, whether it has `Retry-After`, and its SQLSTATE.
async fn get_http_error(request: reqwest::RequestBuilder) -> (u16, bool, String) {
    let response = request.send().await.unwrap();
    let (status, has_retry_after) =
        (response.status().as_u16(), response.headers().contains_key("retry-after"));
    let body: Value = response.json().await.unwrap();
    (
        status,
        has_retry_after,
        body["error"]["code"].as_str().unwrap_or_else(|| panic!("{body}")).to_owned(),
    )
}

/// The value of a series, such as `lookups_pending{index="by_shelf"}`; 0 until it exists.
async fn get_metric(fixture: &FollowerFixture, series: &str) -> f64 {
    let text = send_get_request(fixture, "/metrics").await.text().await.unwrap();
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("outrigger_{series} ")));
    value.map_or(0.0, |value| value.parse().unwrap())
}

async fn get_refusal_count(fixture: &FollowerFixture, reason: &str) -> f64 {
    get_metric(fixture, &format!("refusals_total{{reason=\"{reason}\"}}")).await
}

async fn wait_for_pending(fixture: &FollowerFixture, index: &str, expected_count: u32) {
    let series = format!("lookups_pending{{index=\"{index}\"}}");
    wait_until(&format!("{series} to be {expected_count}"), async || {
        get_metric(fixture, &series).await == f64::from(expected_count)
    })
    .await;
}

/// The follower's peak resident set size.
fn get_peak_megabytes(fixture: &FollowerFixture) -> u64 {
    read_peak_resident_bytes(fixture.outrigger.get_pid()) as u64 >> 20
}
