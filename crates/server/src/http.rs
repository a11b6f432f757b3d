//! The HTTP front end: lookups, health and metrics.

mod json;
mod query;
mod request;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use outrigger_apply::freshness::ReadConsistency;
use outrigger_apply::status::IndexState;
use outrigger_pg::ClientError;
use serde_json::json;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use crate::refusal::Result;
use crate::socket::{Socket, Stream, get_tls_bytes};
use crate::state::ServerState;
use crate::tls::accept_tls;
use crate::{limits, metrics};

const QUERY_PATH: &str = "/v1/query";
/// The limit on the request line with the headers, and on reading ahead.
const MAX_READ_BUFFER_BYTES: usize = 64 << 10;

/// The routes other than [`QUERY_PATH`].
pub fn build_router(server_state: Arc<ServerState>) -> Router {
    Router::new()
        .route("/healthz", get(async || Json(json!({"alive": true}))))
        .route("/readyz", get(handle_readiness))
        .route("/metrics", get(handle_metrics))
        .with_state(server_state)
}

pub async fn serve_connection(
    socket: Socket,
    server_state: Arc<ServerState>,
    router: Router,
    cancel: CancellationToken,
) {
    let (peer, is_plaintext_allowed) =
        (socket.get_peer(), server_state.is_plaintext_allowed(&socket));
    let tls_negotiation = timeout(limits::STARTUP_TIMEOUT, negotiate_tls(socket, &server_state));
    let Some(Ok(Ok(stream))) = cancel.run_until_cancelled(tls_negotiation).await else { return };
    let idle_bytes = limits::HTTP_CONNECTION_BYTES + get_tls_bytes(&stream);
    let permit = server_state.admit_connection(&server_state.http_connection_quota, idle_bytes);
    let client = query::HttpClient {
        server_state: &server_state,
        peer,
        memory_quota: server_state.create_connection_quota(),
        connection_error: match stream {
            Either::Left(_) if !is_plaintext_allowed => {
                Some(ClientError::tls_required().with_hint("Use https."))
            }
            _ => permit.as_ref().err().cloned(),
        },
    };
    let router = TowerToHyperService::new(router);
    // Lookups bypass the router, whose allocations would measurably slow them.
    let service = service_fn(|request: Request<_>| async {
        match (request.uri().path(), request.method()) {
            (QUERY_PATH, &Method::POST) => Ok(client.handle_query(request.map(Body::new)).await),
            (QUERY_PATH, _) => {
                Ok((StatusCode::METHOD_NOT_ALLOWED, [(header::ALLOW, "POST")]).into_response())
            }
            _ => router.call(request).await,
        }
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::CLIENT_IO_TIMEOUT)
        .max_buf_size(MAX_READ_BUFFER_BYTES)
        .keep_alive(permit.is_ok())
        .serve_connection(TokioIo::new(stream), service);
    if let Some(Err(error)) = cancel.run_until_cancelled(pin!(connection)).await {
        tracing::debug!(%error, "closing an HTTP connection");
    }
}

async fn negotiate_tls(socket: Socket, server_state: &ServerState) -> std::io::Result<Stream> {
    match &server_state.tls {
        Some(tls) if socket.has_tls_handshake().await? => {
            Ok(Either::Right(accept_tls(&tls.http_acceptor, socket).await?))
        }
        _ => Ok(Either::Left(socket)),
    }
}

/// Not ready until every index has been answerable once, so that a new follower gets no lookups
/// that it must refuse. From then on it is ready while any table is answerable, so that one index
/// that is added or blocked does not take the others out of service.
async fn handle_readiness(State(server_state): State<Arc<ServerState>>) -> Response {
    let (status, view_registry) =
        ((server_state.get_status)(), &server_state.executor.view_registry);
    let consistency = ReadConsistency {
        max_staleness: server_state.options.max_staleness,
        ..ReadConsistency::default()
    };
    let metadata = view_registry.get_metadata();
    let table_readiness: Vec<_> = metadata
        .schema
        .tables
        .iter()
        .map(|table| view_registry.get_view(&table.name, &consistency).is_ok())
        .collect();
    // A search index answers no lookups, so its state does not affect readiness.
    let mut embedded_indexes = status.indexes.iter().filter(|index| index.delivery.is_none());
    let is_building = embedded_indexes.any(|index| index.state == IndexState::Building);
    let is_ready = table_readiness.contains(&true)
        && (server_state.was_ready.load(Relaxed)
            || !(is_building || table_readiness.contains(&false)));
    server_state.was_ready.fetch_or(is_ready, Relaxed);
    let code = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (code, Json(json!({"ready": is_ready, "state": status.state}))).into_response()
}

async fn handle_metrics(
    State(server_state): State<Arc<ServerState>>,
) -> Result<impl IntoResponse, StatusCode> {
    let text = metrics::render_metrics(&server_state, &(server_state.get_status)());
    let text = text.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
}
