//! Reads and decodes the body of `POST /v1/query`.

use std::sync::Arc;

use axum::body::Body;
use futures_util::StreamExt;
use outrigger_pg::{ClientError, SqlState};
use outrigger_value::budget::{Quota, Reservation, charge_bytes};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::json::parse_arguments;
use crate::executor::Arguments;
use crate::limits;
use crate::refusal::Result;

/// The size of a body that needs no reservation, because the connection is charged for it.
const UNRESERVED_BYTES: usize = 2 << 10;
/// The temporary memory for each item of `params`, or of an array in it.
const BYTES_PER_ITEM: usize = 48;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RawRequest<'a> {
    sql: String,
    #[serde(borrow)]
    params: Option<Vec<&'a RawValue>>,
    consistency: Option<String>,
    min_lsn: Option<String>,
    max_staleness: Option<String>,
    timezone: Option<String>,
}

pub struct QueryRequest {
    pub sql: String,
    pub arguments: Arguments,
    /// The names of session settings, and the values that the request gives them.
    pub settings: [(&'static str, Option<String>); 4],
}

/// Returns the body, and a reservation of its size.
pub async fn read_body(body: Body, memory_quota: &Arc<Quota>) -> Result<(Vec<u8>, Reservation)> {
    let read_chunks = async {
        let (mut bytes, mut reservation) = (Vec::new(), memory_quota.create_empty_reservation());
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(ClientError::client_disconnected)?;
            let length = bytes.len() + chunk.len();
            if length > limits::MAX_MESSAGE_BYTES {
                return Err(ClientError::limit_exceeded(
                    "bytes in a request",
                    limits::MAX_MESSAGE_BYTES,
                ));
            }
            reservation.ensure_bytes(length.saturating_sub(UNRESERVED_BYTES))?;
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, reservation))
    };
    timeout(limits::CLIENT_IO_TIMEOUT, read_chunks).await.map_err(|_| {
        ClientError::new(SqlState::PROTOCOL_VIOLATION, "the client left its request unfinished")
    })?
}

pub fn parse_request(body: &[u8]) -> Result<QueryRequest> {
    // A value is unescaped, quoted as an array element, and appended to the arguments.
    charge_bytes(3 * body.len())?;
    charge_bytes(BYTES_PER_ITEM * body.iter().filter(|&&byte| byte == b',').count())?;
    let convert_error =
        |error| ClientError::new(SqlState::PROTOCOL_VIOLATION, format!("invalid request: {error}"));
    let request: RawRequest = serde_json::from_slice(body).map_err(convert_error)?;
    Ok(QueryRequest {
        sql: request.sql,
        arguments: parse_arguments(&request.params.unwrap_or_default()).map_err(convert_error)?,
        settings: [
            ("outrigger.consistency", request.consistency),
            ("outrigger.min_lsn", request.min_lsn),
            ("outrigger.max_staleness", request.max_staleness),
            ("timezone", request.timezone),
        ],
    })
}
