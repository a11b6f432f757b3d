//! A proxy for the real cluster, which adds what that cannot do on demand: TLS and a password without
//! its security plugin, a 429 for one item, a refusal by size, a failed swap, and a request that
//! arrives late.

use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::*;

pub struct OpenSearchProxy {
    port: Port,
    state: Arc<ProxyState>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Default)]
pub struct ProxyRules {
    /// The `Authorization` header that every request must have.
    pub authorization: Option<&'static str>,
    /// A bulk request of more bytes is refused with this status.
    pub max_bulk_bytes: Option<(usize, StatusCode)>,
    /// A document id, and the number of bulk requests in which its item gets 429.
    pub throttled_document: Option<(&'static str, usize)>,
    /// Changes of aliases fail with a 503.
    pub alias_swap_failure: Option<FailurePoint>,
    /// Requests that create an index fail with a 503, which keeps a reindex from finishing.
    pub fails_index_creation: bool,
    /// Bulk requests wait, and are forwarded afterwards even if their sender has disconnected.
    pub pauses_bulk_requests: bool,
    /// A bulk request that contains this text gets this status, and is not forwarded.
    pub refused_text: Option<(&'static str, StatusCode)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FailurePoint {
    BeforeForwarding,
    AfterForwarding,
}

struct ProxyState {
    cluster_url: String,
    rules: watch::Sender<ProxyRules>,
    /// The bodies of the bulk requests that have arrived, and the responses to those that were forwarded.
    bulk_requests: Mutex<Vec<String>>,
    bulk_responses: Mutex<Vec<String>>,
    /// The last request that `refused_text` has matched.
    refused_request: Mutex<Option<(Uri, String)>>,
}

impl OpenSearchProxy {
    pub async fn start(cluster: &OpenSearch) -> OpenSearchProxy {
        let (rules, bulk_requests, bulk_responses) = Default::default();
        let state = Arc::new(ProxyState {
            cluster_url: cluster.get_url(),
            rules,
            bulk_requests,
            bulk_responses,
            refused_request: Mutex::default(),
        });
        let port = Port::reserve();
        let listener = TcpListener::bind(port.get_address()).await.unwrap();
        let router = axum::Router::new().fallback(handle_request).with_state(Arc::clone(&state));
        let router = router.layer(axum::extract::DefaultBodyLimit::disable());
        let task = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
        OpenSearchProxy { port, state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn get_port(&self) -> u16 {
        self.port.get_number()
    }

    pub fn update_rules(&self, change: impl FnOnce(&mut ProxyRules)) {
        self.state.rules.send_modify(change);
    }

    /// The number of occurrences of `text` in bulk requests.
    pub fn count_in_requests(&self, text: &str) -> usize {
        self.state.bulk_requests.lock().unwrap().iter().map(|body| body.matches(text).count()).sum()
    }

    pub fn take_refused_request(&self) -> Option<(Uri, String)> {
        self.state.refused_request.lock().unwrap().take()
    }

    /// Returns the body of the response.
    pub async fn forward_bulk_request(&self, (uri, body): (Uri, String)) -> String {
        self.state.forward_request(Method::POST, &uri, body).await.1
    }

    pub fn has_response_containing(&self, text: &str) -> bool {
        self.state.bulk_responses.lock().unwrap().iter().any(|body| body.contains(text))
    }

    /// Also listens with TLS, for as long as the handle lives.
    pub async fn start_tls_listener(&self, identity: &Identity) -> (Port, AbortOnDropHandle<()>) {
        let chain = vec![CertificateDer::from_pem_file(&identity.certificate).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&identity.key).unwrap();
        #[expect(deprecated, reason = "ring is the only provider")]
        let config = rustls::ServerConfig::builder().with_no_client_auth();
        let config = config.with_single_cert(chain, key);
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
        let (port, plaintext_address) = (Port::reserve(), self.port.get_address());
        let listener = TcpListener::bind(port.get_address()).await.unwrap();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let handshake = acceptor.accept(client);
                tokio::spawn(async move {
                    let (mut client, mut server) =
                        (handshake.await?, TcpStream::connect(plaintext_address).await?);
                    tokio::io::copy_bidirectional(&mut client, &mut server).await
                });
            }
        });
        (port, AbortOnDropHandle::new(task))
    }
}

async fn handle_request(
    State(state): State<Arc<ProxyState>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, String) {
    let (rules, body) = (state.rules.borrow().clone(), String::from_utf8(body.into()).unwrap());
    let actual_authorization =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    if rules
        .authorization
        .is_some_and(|expected_authorization| Some(expected_authorization) != actual_authorization)
    {
        (StatusCode::UNAUTHORIZED, "Unauthorized".to_owned())
    } else if let Some(failure_point) =
        rules.alias_swap_failure.filter(|_| uri.path() == "/_aliases")
    {
        if failure_point == FailurePoint::AfterForwarding {
            state.forward_request(method, &uri, body).await;
        }
        (StatusCode::SERVICE_UNAVAILABLE, "no manager".to_owned())
    } else if rules.fails_index_creation && method == Method::PUT && !uri.path()[1..].contains('/')
    {
        (StatusCode::SERVICE_UNAVAILABLE, "no manager".to_owned())
    } else if !uri.path().ends_with("/_bulk") {
        state.forward_request(method, &uri, body).await
    } else if let Some((_, status)) = rules.refused_text.filter(|rule| body.contains(rule.0)) {
        *state.refused_request.lock().unwrap() = Some((uri, body));
        (status, String::new())
    } else if let Some((_, status)) = rules.max_bulk_bytes.filter(|limit| body.len() > limit.0) {
        (status, String::new())
    } else {
        tokio::spawn(async move { state.handle_bulk_request(&uri, body).await }).await.unwrap()
    }
}

impl ProxyState {
    async fn handle_bulk_request(&self, uri: &Uri, body: String) -> (StatusCode, String) {
        self.bulk_requests.lock().unwrap().push(body.clone());
        let rules = self
            .rules
            .subscribe()
            .wait_for(|rules| !rules.pauses_bulk_requests)
            .await
            .unwrap()
            .clone();
        // The tests that use this send no deletes, so an item is two lines.
        let mut lines = Vec::from_iter(body.split_inclusive('\n'));
        let rejected_line_index =
            rules.throttled_document.filter(|&(_, remaining_count)| remaining_count > 0).and_then(
                |(id, _)| lines.iter().position(|line| line.contains(&format!(r#""_id":"{id}""#))),
            );
        if let Some(line) = rejected_line_index {
            lines.drain(line..line + 2);
            self.rules.send_modify(|rules| {
                rules.throttled_document.iter_mut().for_each(|throttle| throttle.1 -= 1)
            });
        }
        let (status, mut response_body) = match lines.is_empty() {
            true => (StatusCode::OK, json!({"items": []}).to_string()),
            false => self.forward_request(Method::POST, uri, lines.concat()).await,
        };
        if let Some(line) = rejected_line_index {
            let mut json: Value = serde_json::from_str(&response_body).unwrap();
            let error =
                json!({"type": "rejected_execution_exception", "reason": "the queue is full"});
            let item = json!({"index": {"status": 429, "error": error}});
            json["items"].as_array_mut().unwrap().insert(line / 2, item);
            response_body = json.to_string();
        }
        self.bulk_responses.lock().unwrap().push(response_body.clone());
        (status, response_body)
    }

    async fn forward_request(
        &self,
        method: Method,
        uri: &Uri,
        body: String,
    ) -> (StatusCode, String) {
        let request = create_http_client().request(method, format!("{}{uri}", self.cluster_url));
        let response = request.header(header::CONTENT_TYPE, "application/json").body(body).send();
        let response = response.await.unwrap();
        (response.status(), response.text().await.unwrap())
    }
}
