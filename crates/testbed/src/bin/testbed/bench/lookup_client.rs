//! Clients that send the workload's lookup over the Postgres protocol or HTTP.

use std::error::Error;

use outrigger_testbed::tokio_postgres::types::Type;
use outrigger_testbed::{Client, Outrigger, create_http_client};
use serde_json::json;

use super::source::Source;

/// Sends the lookup with random parameters, and reads its rows.
pub trait SendLookup: AsyncFn() -> Result<(), Box<dyn Error>> {}

impl<F: AsyncFn() -> Result<(), Box<dyn Error>>> SendLookup for F {}

/// `lookup.pgbench`, as a statement with parameters and the range of each.
pub struct Lookup {
    sql: String,
    ranges: Vec<(i64, i64)>,
}

impl Lookup {
    pub async fn from_source(source: &Source) -> Lookup {
        let script = source.workload.read_script("lookup.pgbench");
        let (variables, sql): (Vec<_>, Vec<_>) =
            script.lines().partition(|line| line.starts_with(r"\set "));
        let mut lookup = Lookup { sql: sql.join("\n"), ranges: Vec::new() };
        for variable in variables {
            let (name, bounds) =
                variable[r"\set ".len()..].split_once(" random").expect("a random variable");
            let bounds = format!(
                "SELECT low::bigint, high::bigint FROM (VALUES {bounds}) AS range (low, high)"
            );
            let row = source
                .postgres
                .connect_client()
                .await
                .query_one(&bounds, &[])
                .await
                .expect("the variable's bounds");
            lookup.ranges.push((row.get(0), row.get(1)));
            lookup.sql =
                lookup.sql.replace(&format!(":{name}"), &format!("${}", lookup.ranges.len()));
        }
        lookup
    }

    fn generate_parameters(&self) -> Vec<i64> {
        self.ranges.iter().map(|&(low, high)| rand::random_range(low..=high)).collect()
    }

    pub async fn create_prepared_sender(&self, client: Client) -> impl SendLookup {
        let types = vec![Type::INT8; self.ranges.len()];
        let statement =
            client.prepare_typed(&self.sql, &types).await.expect("the lookup can be prepared");
        async move || {
            let parameters = self.generate_parameters();
            let parameters: Vec<_> = parameters.iter().map(|value| value as _).collect();
            client.query(&statement, &parameters).await?;
            Ok(())
        }
    }

    pub fn create_http_sender(&self, outrigger: &Outrigger) -> impl SendLookup {
        let client = create_http_client();
        let url = outrigger.get_http_url("/v1/query");
        async move || {
            let body = json!({"sql": self.sql, "params": self.generate_parameters()});
            let request = client.post(&url).bearer_auth(Outrigger::PASSWORD).json(&body);
            request.send().await?.error_for_status()?.bytes().await?;
            Ok(())
        }
    }
}
