//! HTTP connections to the cluster's nodes, with failover between them.

use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, iter};

use reqwest::{Certificate, Client, Method, Url, header, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cluster_error::ClusterError;
use crate::error::{DeliverError, Result};
use crate::options::Options;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct HttpClient {
    client: Client,
    node_urls: Vec<Url>,
    /// Modulo the number of nodes, the index of the node to use.
    failure_count: AtomicUsize,
}

impl HttpClient {
    pub fn new(options: &Options) -> Result<HttpClient> {
        let node_urls: Vec<Url> =
            options.cluster_urls.split(',').map(parse_node_url).collect::<Result<_>>()?;
        let build_tls_error = |cause: &dyn Error| {
            let reason =
                format!("TLS to the cluster cannot be set up: {}", format_root_cause(cause));
            DeliverError::new_blocked(
                reason,
                "set opensearch_ca to a readable file of PEM certificates",
            )
        };
        #[expect(deprecated, reason = "ring is the one provider that the program links")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut client = (Client::builder().no_proxy().redirect(redirect::Policy::none()))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        if let Some(path) = &options.ca_file {
            let pem = fs::read(path).map_err(|error| build_tls_error(&error))?;
            let authorities =
                Certificate::from_pem_bundle(&pem).map_err(|error| build_tls_error(&error))?;
            if authorities.is_empty() {
                return Err(build_tls_error(&std::io::Error::other("the file has no certificate")));
            }
            client = client.tls_certs_only(authorities);
        } else if node_urls.iter().all(|node| node.scheme() == "http") {
            // The system's root certificates are not needed, and may be missing.
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|error| build_tls_error(&error))?;
        Ok(HttpClient { client, node_urls, failure_count: AtomicUsize::default() })
    }

    pub async fn send_json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<T> {
        self.send_request(
            method,
            path,
            body.map(|body| ("application/json", body.to_string().into())),
        )
        .await
    }

    /// `body` has a content type and the content.
    pub async fn send_request<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&'static str, Vec<u8>)>,
    ) -> Result<T> {
        let failure_count = self.failure_count.load(Relaxed);
        let node_url = &self.node_urls[failure_count % self.node_urls.len()];
        let mut request = self
            .client
            .request(method, format!("{}/{path}", node_url.as_str().trim_end_matches('/')));
        if let Some((content_type, content)) = body {
            request = request.header(header::CONTENT_TYPE, content_type).body(content);
        }
        let exchange = async {
            let response = request.send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.bytes().await?))
        };
        let result = exchange.await;
        if result.as_ref().map_or(true, |(status, _)| is_possible_node_failure(status.as_u16())) {
            _ = self.failure_count.compare_exchange(
                failure_count,
                failure_count.wrapping_add(1),
                Relaxed,
                Relaxed,
            );
        }
        let (status, bytes) = result.map_err(|error| {
            let node = node_url.origin().ascii_serialization();
            match error.is_timeout() && !error.is_connect() {
                true => DeliverError::Timeout { node, timeout: REQUEST_TIMEOUT },
                false => DeliverError::Unreachable {
                    node,
                    cause: format_root_cause(&error.without_url()),
                },
            }
        })?;
        // An error's reason can quote part of a character.
        let text = String::from_utf8_lossy(&bytes);
        if !status.is_success() {
            return Err(DeliverError::from_response(
                status.as_u16(),
                ClusterError::from_response_body(&text),
            ));
        }
        serde_json::from_str(&text)
            .map_err(|error| DeliverError::InvalidResponse(error.to_string()))
    }
}

fn is_possible_node_failure(status: u16) -> bool {
    matches!(status, 401 | 404 | 429 | 500..)
}

/// The error omits `text`, which may contain a password.
fn parse_node_url(text: &str) -> Result<Url> {
    // An @ after the host shows that a / in the password has ended the host early.
    let is_plain =
        |url: &Url| url.query().is_none() && url.fragment().is_none() && !url.path().contains('@');
    let url = Url::parse(text.trim()).ok().filter(is_plain);
    url.filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(|| {
        DeliverError::new_blocked(
            "`opensearch` is not a list of URLs such as https://user:password@search:9200",
            "correct it, with any of , / ? # in the password percent-encoded",
        )
    })
}

fn format_root_cause(error: &dyn Error) -> String {
    iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn url_with_unescaped_password_is_rejected_without_leaking_it() {
        for separator in ['/', '\\', '?', '#'] {
            let error =
                parse_node_url(&format!("https://admin:123{separator}abc@host")).unwrap_err();
            let message = format!("{error:?}");
            assert!(!message.contains("123") && !message.contains("abc"), "{message}");
        }
        let url = parse_node_url("https://admin:123%2Fabc@host/prefix").unwrap();
        assert_eq!((url.host_str(), url.path()), (Some("host"), "/prefix"));
    }
}
