//! Connects to a server that a fault may have stopped.

use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Config;

use crate::client::Client;

const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Retries until the server at `url` accepts the connection.
pub async fn connect_with_retry(url: &str) -> Client {
    let config: Config = url.parse().expect("`url` is valid");
    loop {
        match Client::connect(&config).await {
            Ok(client) => return client,
            Err(_) => sleep(RETRY_INTERVAL).await,
        }
    }
}
