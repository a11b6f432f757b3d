//! A test client for Postgres or Outrigger, which returns and compares results as text.

use std::ops::{Deref, DerefMut};

use tokio_postgres::error::DbError;
use tokio_postgres::{Config, Error, NoTls, SimpleQueryMessage};

/// Rows in text format. `None` is NULL.
pub type Rows = Vec<Vec<Option<String>>>;

/// A `tokio_postgres::Client`, with helper methods that panic on errors.
pub struct Client(tokio_postgres::Client);

impl Client {
    pub async fn connect(config: &Config) -> Result<Client, Error> {
        let (client, connection) = config.connect(NoTls).await?;
        tokio::spawn(connection);
        Ok(Client(client))
    }

    /// Runs `sql`. Multiple statements in one string run in one transaction.
    pub async fn run(&self, sql: &str) {
        self.query_rows(sql).await;
    }

    pub async fn try_query_rows(&self, sql: &str) -> Result<Rows, Error> {
        let messages = self.simple_query(sql).await?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).map(str::to_owned)).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    pub async fn query_rows(&self, sql: &str) -> Rows {
        self.try_query_rows(sql)
            .await
            .unwrap_or_else(|error| panic!("{sql}\n{}", describe_error(&error)))
    }

    /// Returns the result of `sql`, which must be a single non-NULL value.
    pub async fn query_value(&self, sql: &str) -> String {
        match self.query_rows(sql).await.concat().as_slice() {
            [Some(value)] => value.clone(),
            other => panic!("{sql}\nreturned {other:?} instead of one value"),
        }
    }

    /// Returns the server's error for `sql`. Panics if the statement succeeds.
    pub async fn expect_error(&self, sql: &str) -> DbError {
        match self.try_query_rows(sql).await {
            Ok(rows) => panic!("{sql}\nsucceeded, but an error was expected: {rows:?}"),
            Err(error) => error.as_db_error().unwrap_or_else(|| panic!("{sql}\n{error:?}")).clone(),
        }
    }
}

impl Deref for Client {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Formats `error` with the server's SQLSTATE and message, which its `Display` omits.
pub(crate) fn describe_error(error: &Error) -> String {
    match error.as_db_error() {
        Some(db_error) => format!("{} {db_error}", db_error.code().code()),
        None => format!("{error:?}"),
    }
}

/// Asserts that `sql` returns the same rows from `source` and `outrigger`, in the same order if it
/// has an `ORDER BY`. Returns the rows.
pub async fn assert_same_result(source: &Client, outrigger: &Client, sql: &str) -> Rows {
    assert_same_rows(sql, source.query_rows(sql).await, outrigger.query_rows(sql).await)
}

pub(crate) fn assert_same_rows(sql: &str, mut expected: Rows, mut actual: Rows) -> Rows {
    if !sql.to_uppercase().contains("ORDER BY") {
        expected.sort();
        actual.sort();
    }
    if let Some(row_index) =
        (0..expected.len().max(actual.len())).find(|&i| expected.get(i) != actual.get(i))
    {
        let format_row = |rows: &Rows| {
            format!("{} rows, {:.300}", rows.len(), format!("{:?}", rows.get(row_index)))
        };
        panic!(
            "{sql}\ndiffers at row {row_index}\n   source: {}\noutrigger: {}",
            format_row(&expected),
            format_row(&actual)
        );
    }
    actual
}

/// Creates a client for plain HTTP on loopback.
pub fn create_http_client() -> reqwest::Client {
    #[expect(deprecated, reason = "reqwest requires a crypto provider even without TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // Loading the system's root certificates would take longer than most requests.
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build().expect("an HTTP client")
}

/// Parses an LSN such as `0/16B3748`.
pub fn parse_lsn(text: &str) -> u64 {
    let parse_hex = |hex| u64::from_str_radix(hex, 16).ok();
    let lsn =
        text.split_once('/').and_then(|(high, low)| Some(parse_hex(high)? << 32 | parse_hex(low)?));
    lsn.unwrap_or_else(|| panic!("{text:?} is not an LSN"))
}
