//! `outrigger query`: sends an HTTP lookup to the running follower, whose address and password come
//! from the control socket.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use console::Alignment::{Left, Right};
use outrigger_pg::diagnostic::Diagnostic;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use crate::control::{Client, Endpoint};
use crate::data_dir::DataDir;
use crate::exit::ExitStatus;
use crate::screen::table::Table;
use crate::screen::{self, units};
use crate::settings::Settings;

/// Send a lookup to the running follower, with no psql at hand
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  outrigger query 'SELECT id, total FROM orders WHERE customer_id = 42'
  outrigger query --strong --json 'SELECT id FROM users WHERE lower(email) = $1' a@example.com")]
pub struct Query {
    /// A SELECT on an indexed table
    sql: String,
    /// The values of $1, $2 and so on
    #[arg(value_name = "PARAMETER", allow_negative_numbers = true)]
    parameters: Vec<String>,
    /// See every commit made before the lookup
    #[arg(long)]
    strong: bool,
    /// Print the JSON that /v1/query gives
    #[arg(long)]
    json: bool,
}

/// The body of a successful response. Values remain raw JSON, since a number may not fit an `f64`.
#[derive(Deserialize)]
struct QueryResponse<'a> {
    #[serde(borrow)]
    rows: Vec<BTreeMap<String, &'a RawValue>>,
}

#[derive(Deserialize)]
struct ErrorResponse {
    error: ClientError,
}

#[derive(Deserialize)]
struct ClientError {
    code: String,
    message: String,
    hint: Option<String>,
}

impl Query {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        let endpoint = Client::connect(&DataDir::new(settings), "query")?.get_endpoint().await?;
        let (is_success, body) = self.send_query(&endpoint).await.context("the lookup failed")?;
        if self.json {
            screen::print_line(&body)?;
        }
        if !is_success {
            let ClientError { code, message, hint } =
                serde_json::from_str::<ErrorResponse>(&body)?.error;
            let reason = format!("{message} (SQLSTATE {code})");
            return Err(match hint {
                Some(hint) => Diagnostic::new(reason, hint).into(),
                None => anyhow!(reason),
            });
        }
        if !self.json {
            screen::print_line(format_table(&serde_json::from_str(&body)?))?;
        }
        Ok(ExitStatus::Success)
    }

    async fn send_query(&self, endpoint: &Endpoint) -> reqwest::Result<(bool, String)> {
        #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // The follower reported this local address over the control socket. Skip certificate
        // verification, since its certificate is for a different host name.
        let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
        let consistency = if self.strong { "strong" } else { "bounded" };
        let response = (client.build()?.post(format!("{}/v1/query", endpoint.url)))
            .bearer_auth(&endpoint.password)
            .json(&json!({"sql": self.sql, "params": self.parameters, "consistency": consistency}))
            .send()
            .await?;
        Ok((response.status().is_success(), response.text().await?))
    }
}

fn format_table(QueryResponse { rows }: &QueryResponse) -> String {
    let row_count_text = format!("({})", units::format_plural(rows.len(), "row", "rows"));
    let Some(first_row) = rows.first() else { return row_count_text };
    let mut column_names: Vec<&String> = first_row.keys().collect();
    // Restore the column order from the offsets of the values in the response body.
    column_names.sort_by_key(|name| first_row[*name].get().as_ptr());
    let is_number = |value: &&RawValue| value.get().parse::<f64>().is_ok();
    let mut table = Table::new(column_names.iter().map(|name| {
        let is_numeric = rows.iter().filter_map(|row| row.get(*name)).any(is_number);
        (name.as_str(), if is_numeric { Right } else { Left })
    }));
    for row in rows {
        table.push(
            column_names
                .iter()
                .filter_map(|name| row.get(*name))
                .map(format_cell)
                .collect::<Vec<_>>(),
        );
    }
    table.render_lines().chain([row_count_text]).collect()
}

/// Formats `value` with control characters escaped, so that a row takes one line and cannot inject
/// terminal escape sequences.
fn format_cell(value: &&RawValue) -> String {
    let text = match serde_json::from_str::<Option<String>>(value.get()) {
        Ok(text) => text.unwrap_or_else(|| "NULL".to_owned()),
        Err(_) => value.get().to_owned(),
    };
    let escape_char =
        |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape_char).collect()
}
