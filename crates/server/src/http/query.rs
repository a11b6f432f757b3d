//! `POST /v1/query`.
//!
//! A result that fits in one chunk is sent whole, with the status code of its outcome. A longer one
//! is streamed. If it then fails, the connection is closed before the body ends, so that no client
//! mistakes a partial result for a complete one.

use std::io::{self, Write};
use std::sync::Arc;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::http::{self, HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use outrigger_pg::{ClientError, ErrorReason, SqlState};
use outrigger_query::{OutputBuffer, Statement};
use outrigger_value::budget::Quota;
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::json::JsonRowEncoder;
use super::request::{parse_request, read_body};
use crate::executor::RowSink;
use crate::limits::MAX_ERROR_FIELD_BYTES;
use crate::panics::catch_task_panic;
use crate::refusal::Result;
use crate::session::{Command, CommandResult, ResultSet, Session};
use crate::socket::Peer;
use crate::state::ServerState;

const RETRY_AFTER_SECONDS: &str = "1";
/// Enough for a result of a few rows.
const INITIAL_BUFFER_BYTES: usize = 1 << 10;

/// The state that the requests of one connection share.
pub struct HttpClient<'a> {
    pub server_state: &'a Arc<ServerState>,
    pub peer: Peer,
    pub memory_quota: Arc<Quota>,
    /// If set, every lookup fails with this error. Health checks and metrics are still answered.
    pub connection_error: Option<ClientError>,
}

/// A chunk of a response's body. It keeps its reservation until hyper has written it.
type BodyChunk = Result<Bytes>;

/// Sends all chunks of a streamed body except the last.
struct ChunkSink {
    buffer: OutputBuffer,
    sender: mpsc::Sender<BodyChunk>,
}

impl HttpClient<'_> {
    pub async fn handle_query(&self, request: http::Request<Body>) -> Response {
        let (server_state, peer) = (self.server_state.clone(), self.peer.clone());
        if let Err(error) = self
            .connection_error
            .clone()
            .map_or_else(|| authorize_request(&server_state, request.headers()), Err)
        {
            return build_error_response(&error);
        }
        let (sender, mut receiver) = mpsc::channel(1);
        let memory_quota = self.memory_quota.clone();
        let mut sink =
            ChunkSink { buffer: OutputBuffer::new(&memory_quota), sender: sender.clone() };
        let mut lookup = Box::pin(async move {
            execute_request(&server_state, peer, memory_quota, request.into_body(), &mut sink)
                .await
                .inspect_err(|error| server_state.record_error(error))
                .map(|()| Bytes::from_owner(sink.buffer))
        });
        let body = tokio::select! {
            biased;
            result = &mut lookup => match result {
                Ok(complete_body) => Body::from(complete_body),
                Err(error) => return build_error_response(&error),
            },
            Some(first_chunk) = receiver.recv() => {
                // A separate task observes its deadlines even while the client reads nothing.
                let task = tokio::spawn(async move {
                    // Closing the channel without an error would end the body as if it were complete.
                    let last_chunk = catch_task_panic(lookup).await.unwrap_or_else(|| {
                        Err(ClientError::new(SqlState::INTERNAL_ERROR, "the lookup panicked"))
                    });
                    sender.send(last_chunk).await
                });
                build_streaming_body(first_chunk, receiver, AbortOnDropHandle::new(task))
            }
        };
        ([(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))], body)
            .into_response()
    }
}

fn build_streaming_body(
    first_chunk: BodyChunk,
    mut receiver: mpsc::Receiver<BodyChunk>,
    task: impl Send + 'static,
) -> Body {
    Body::from_stream(stream::iter([first_chunk]).chain(stream::poll_fn(move |cx| {
        let _task_guard = &task;
        receiver.poll_recv(cx)
    })))
}

fn authorize_request(server_state: &ServerState, headers: &HeaderMap) -> Result<()> {
    let credentials =
        headers.get(header::AUTHORIZATION).map_or(&[][..], |header_value| header_value.as_bytes());
    let (scheme, password) = credentials.split_at_checked("Bearer ".len()).unwrap_or_default();
    let expected_password = server_state.options.password.as_bytes();
    if scheme.eq_ignore_ascii_case(b"Bearer ") && password.ct_eq(expected_password).into() {
        return Ok(());
    }
    server_state.counters.failed_logins.inc();
    Err(ClientError::new(SqlState::INVALID_PASSWORD, "password authentication failed").with_hint(
        "Send the header `Authorization: Bearer <password>`, with Outrigger's password.",
    ))
}

async fn execute_request(
    server_state: &Arc<ServerState>,
    peer: Peer,
    memory_quota: Arc<Quota>,
    body: Body,
    sink: &mut ChunkSink,
) -> Result<()> {
    // After parsing, the reservation covers the request's copy of the statement text.
    let (body, _reservation) = read_body(body, &memory_quota).await?;
    let (executor, max_staleness) = (&server_state.executor, server_state.options.max_staleness);
    let mut settings =
        server_state.http_settings_cache.get_settings(&executor.view_registry, max_staleness)?;
    let mut session =
        Session::with_settings(server_state.clone(), peer, memory_quota, settings.clone());
    let request =
        executor.run_step(&session.build_statement_context(), move || parse_request(&body)).await?;
    let arguments = request.arguments.into_shared(&session.memory_quota)?;
    for (name, value) in request.settings {
        if let Some(value) = value {
            Arc::make_mut(&mut settings).set(name, &value)?;
        }
    }
    session.set_initial_settings(settings);
    let style = session.get_settings().style.clone();
    let parsed = session.parse_unnamed(&request.sql, &[]).await?;
    let unsupported_statement_error = || {
        ClientError::new(
            SqlState::FEATURE_NOT_SUPPORTED,
            "only SELECT, EXPLAIN and SHOW are answered over HTTP",
        )
    };
    use Statement::{Explain, Lookup, Show, TablelessSelect};
    if !matches!(
        parsed.command,
        Command::Sql(Lookup(_) | Explain(_) | TablelessSelect(_) | Show(_))
    ) {
        return Err(unsupported_statement_error());
    }
    let CommandResult::Rows(mut rows) = session.start_statement(&parsed, &arguments, None).await?
    else {
        return Err(unsupported_statement_error());
    };
    let position = match &rows {
        ResultSet::Lookup { cursor, .. } => cursor.position,
        _ => session.get_position(),
    };
    sink.buffer.reserve(INITIAL_BUFFER_BYTES)?;
    sink.buffer.extend_from_slice(br#"{"rows":["#);
    session.fetch_rows(&mut rows, Some(JsonRowEncoder(style)), None, sink).await?;
    writeln!(sink.buffer, r#"],"position":"{position}"}}"#).expect("writing to a Vec cannot fail");
    Ok(())
}

impl RowSink for ChunkSink {
    fn get_buffer(&mut self) -> &mut OutputBuffer {
        &mut self.buffer
    }

    async fn flush(&mut self) -> io::Result<()> {
        let broken_pipe_error = |_| io::ErrorKind::BrokenPipe;
        self.sender
            .reserve()
            .await
            .map_err(broken_pipe_error)?
            .send(Ok(Bytes::from_owner(self.buffer.take_contents())));
        // Wait until the chunk is received, which commits the response to streaming.
        self.sender.reserve().await.map_err(broken_pipe_error)?;
        Ok(())
    }
}

fn build_error_response(refusal: &ClientError) -> Response {
    let retry_header = Some([(header::RETRY_AFTER, RETRY_AFTER_SECONDS)]);
    let (status, extra_headers) = match (refusal.code, refusal.reason) {
        (SqlState::INVALID_PASSWORD, _) => {
            (StatusCode::UNAUTHORIZED, Some([(header::WWW_AUTHENTICATE, "Bearer")]))
        }
        (SqlState::INVALID_AUTHORIZATION, _) => (StatusCode::FORBIDDEN, None),
        (_, ErrorReason::Invalid | ErrorReason::Unsupported) => (StatusCode::BAD_REQUEST, None),
        (_, ErrorReason::NotReady | ErrorReason::Overloaded | ErrorReason::IngressDeadline) => {
            (StatusCode::SERVICE_UNAVAILABLE, retry_header)
        }
        (_, ErrorReason::ProcessingTimeout | ErrorReason::Canceled) => {
            (StatusCode::GATEWAY_TIMEOUT, retry_header)
        }
        (_, ErrorReason::Internal) => (StatusCode::INTERNAL_SERVER_ERROR, None),
    };
    let ClientError { code, message, hint, reason, .. } = refusal;
    let message = &message[..message.floor_char_boundary(MAX_ERROR_FIELD_BYTES)];
    let error_json =
        json!({"code": code.as_str(), "reason": reason.as_str(), "message": message, "hint": hint});
    (status, extra_headers, Json(json!({ "error": error_json }))).into_response()
}
