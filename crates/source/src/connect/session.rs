//! Starts an SQL or replication session, with the settings that the rest of this crate assumes.
//!
//! Most settings are sent in the startup packet, where they override those of the role and the
//! database. No SET runs until a query confirms that they took effect: behind a pooler, which drops
//! them, a SET would remain on a server connection that the application uses next.

use outrigger_pg::SqlState;
use outrigger_pg::cursor::Cursor;
use postgres_protocol::message::frontend;

use super::authenticate::Authenticator;
use super::cancel::Canceller;
use super::server::{Server, run_with_connect_timeout};
use super::settings::{self, ConnectionSettings};
use super::socket::{self, Encryption, SessionKind};
use crate::error::SourceError;
use crate::wire::WireConnection;

pub(crate) struct Session {
    pub connection: WireConnection,
    pub canceller: Canceller,
    pub session_info: SessionInfo,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SessionInfo {
    pub backend_pid: i32,
    /// The version in the format of `server_version_num`: 170005 is 17.5.
    pub server_version: u32,
    pub wal_block_size: u64,
    pub wal_segment_size: u64,
}

const STARTUP_SETTINGS: &[&str] = &[
    // A query that row security would filter fails instead.
    "row_security=off",
    "statement_timeout=0",
    "lock_timeout=0",
    "idle_in_transaction_session_timeout=0",
    "client_min_messages=warning",
    // Each statement is planned once, and its plan must stay cheap when a catalog grows.
    "jit=off",
    "max_parallel_workers_per_gather=0",
    "plan_cache_mode=force_generic_plan",
    "enable_seqscan=off",
    "enable_indexscan=on",
    "enable_tidscan=on",
    "enable_nestloop=on",
];

/// Runs under the role's own `search_path` and isolation level, as does
/// [`RECORD_OVERRIDDEN_SETTINGS`].
const SESSION_INFO_QUERY: &str = "\
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SELECT pg_catalog.texteq(pg_catalog.current_setting('plan_cache_mode'), 'force_generic_plan') \
           AND pg_catalog.texteq(pg_catalog.current_setting('row_security'), 'off'), \
        pg_catalog.pg_is_in_recovery(), pg_catalog.pg_backend_pid(), \
        pg_catalog.current_setting('server_version_num'), \
        pg_catalog.current_setting('wal_block_size'), \
        pg_catalog.pg_size_bytes(pg_catalog.current_setting('wal_segment_size')), \
        pg_catalog.texticregexeq(pg_catalog.version(), 'windows|mingw|msvc|visual c'), \
        pg_catalog.current_setting('default_transaction_read_only')::pg_catalog.bool";

/// Records the settings whose `reset_val` is not the server's value. It must precede the SETs,
/// which overwrite `pg_settings.source`.
const RECORD_OVERRIDDEN_SETTINGS: &str = "\
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SELECT pg_catalog.set_config('outrigger.overridden', \
        pg_catalog.json_object_agg(name, source)::pg_catalog.text, false) \
    FROM pg_catalog.pg_settings \
    WHERE pg_catalog.textregexeq(source, '^(global|database|user|client)');";

/// These are not in the startup packet, because their `reset_val` must remain the value that other
/// clients get, and [`SESSION_INFO_QUERY`] must see the server's `default_transaction_read_only`.
const POST_STARTUP_SETTINGS: &str = "\
    SET search_path = pg_catalog; SET standard_conforming_strings = on; SET array_nulls = on; \
    SET transform_null_equals = off; SET default_transaction_isolation = 'read committed'; \
    SET DateStyle = ISO, MDY; SET IntervalStyle = postgres; SET TimeZone = 'UTC'; \
    SET extra_float_digits = 3; SET bytea_output = hex; SET default_transaction_read_only = off; \
    SET lc_monetary FROM CURRENT;";

impl Server {
    pub(crate) async fn start_session(&self, kind: SessionKind) -> Result<Session, SourceError> {
        let settings = self.source.load_settings()?;
        let session = Box::pin(open_session(self, &settings, kind));
        run_with_connect_timeout(&self.host, &settings, session).await
    }
}

async fn open_session(
    server: &Server,
    settings: &ConnectionSettings,
    kind: SessionKind,
) -> Result<Session, SourceError> {
    let (mut connection, canceller) =
        log_in(server, settings, kind).await.map_err(map_pooler_error)?;
    let row = connection.query_one(SESSION_INFO_QUERY).await?;
    if !row.parse_bool(0)? {
        return Err(SourceError::new_pooler_error());
    }
    if row.parse_bool(1)? {
        return Err(SourceError::Standby);
    }
    if settings.requires_read_write && row.parse_bool(7)? {
        return Err(SourceError::ReadOnly);
    }
    let session_info = SessionInfo {
        backend_pid: row.parse(2)?,
        server_version: row.parse(3)?,
        wal_block_size: row.parse(4)?,
        wal_segment_size: row.parse(5)?,
    };
    connection
        .query(&format_post_startup_settings(kind, session_info.server_version, row.parse_bool(6)?))
        .await?;
    Ok(Session { connection, canceller, session_info })
}

/// Adds the settings that depend on the server's `version` and operating system.
fn format_post_startup_settings(kind: SessionKind, version: u32, is_windows: bool) -> String {
    let statements = [
        (RECORD_OVERRIDDEN_SETTINGS, kind == SessionKind::Sql),
        (POST_STARTUP_SETTINGS, true),
        ("SET idle_session_timeout = 0;", version >= 140000),
        // Ends a blocked statement, such as the creation of a slot, after its client disconnects.
        ("SET client_connection_check_interval = 500;", version >= 140000 && !is_windows),
        ("SET transaction_timeout = 0;", version >= 170000),
    ];
    statements
        .into_iter()
        .filter_map(|(statement, is_applicable)| is_applicable.then_some(statement))
        .collect()
}

fn format_startup_options(settings: &ConnectionSettings, kind: SessionKind) -> String {
    // Backpressure on the stream would trigger `tcp_user_timeout`, so a replication session relies
    // on `wal_sender_timeout` instead.
    let user_timeout = if kind == SessionKind::Sql { settings::TCP_USER_TIMEOUT_MS } else { 0 };
    let timeouts = [
        ("tcp_keepalives_idle", settings::KEEPALIVE_IDLE_SECONDS),
        ("tcp_keepalives_interval", settings::KEEPALIVE_INTERVAL_SECONDS),
        ("tcp_keepalives_count", settings::KEEPALIVE_COUNT),
        ("tcp_user_timeout", user_timeout),
        ("wal_sender_timeout", 8000),
    ];
    let timeouts = timeouts.map(|(name, value)| format!(" -c {name}={value}"));
    let startup_settings = STARTUP_SETTINGS.iter().map(|setting| format!(" -c {setting}"));
    [settings.options.clone()].into_iter().chain(startup_settings).chain(timeouts).collect()
}

async fn log_in(
    server: &Server,
    settings: &ConnectionSettings,
    kind: SessionKind,
) -> Result<(WireConnection, Canceller), SourceError> {
    let (mut connection, encryption) = authenticate_with_fallback(server, settings, kind).await?;
    let mut cancel_key = (0, 0);
    loop {
        match connection.receive().await? {
            (b'K', body) => {
                let mut body = Cursor(&body);
                cancel_key = (body.read_u32()? as i32, body.read_u32()? as i32);
            }
            (b'Z', _) => {
                return Ok((
                    connection,
                    Canceller { server: server.clone(), encryption, cancel_key },
                ));
            }
            _ => {
                return Err(SourceError::new_protocol_error(
                    "an unexpected message during startup",
                ));
            }
        }
    }
}

/// Under `sslmode=allow` and `prefer`, makes the second attempt only where libpq does: after an
/// untrusted certificate, or after a rejection that precedes AuthenticationOk.
async fn authenticate_with_fallback(
    server: &Server,
    settings: &ConnectionSettings,
    kind: SessionKind,
) -> Result<(WireConnection, Encryption), SourceError> {
    let (first_encryption, fallback_encryption) =
        socket::get_encryption_attempts(settings.tls.mode, &server.address);
    let is_rejection =
        |error: &SourceError| error.get_sqlstate() == Some(SqlState::INVALID_AUTHORIZATION);
    match (authenticate(server, settings, kind, first_encryption).await, fallback_encryption) {
        (Err(error), Some(fallback_encryption))
            if is_rejection(&error) || matches!(error, SourceError::Tls(_)) =>
        {
            match authenticate(server, settings, kind, fallback_encryption).await {
                Err(second_error) if is_rejection(&second_error) => Err(error),
                Ok(connection) if fallback_encryption == Encryption::Off => {
                    server.source.0.plaintext_warning.call_once(|| {
                        tracing::warn!(
                            "connected to {server} without TLS, as sslmode=prefer allows: {error}"
                        );
                    });
                    Ok(connection)
                }
                result => result,
            }
        }
        (result, _) => result,
    }
}

/// Returns the connection after AuthenticationOk, and the encryption for its cancel requests.
async fn authenticate(
    server: &Server,
    settings: &ConnectionSettings,
    kind: SessionKind,
    encryption: Encryption,
) -> Result<(WireConnection, Encryption), SourceError> {
    let open_socket =
        socket::open_socket(settings, &server.host, &server.address, encryption, kind).await?;
    let mut connection = WireConnection::new(open_socket.socket);
    let options = format_startup_options(settings, kind);
    let mut parameters = Vec::from([
        ("user", settings.user.as_str()),
        ("database", &settings.database),
        ("application_name", &settings.application_name),
        ("client_encoding", "UTF8"),
        ("options", &options),
    ]);
    parameters.extend(
        server
            .source
            .0
            .environment
            .get("PGGEQO")
            .map(|value| ("geqo", value.as_str()))
            .filter(|(_, value)| !value.eq_ignore_ascii_case("default")),
    );
    parameters.extend((kind == SessionKind::Replication).then_some(("replication", "database")));
    if let Err(error) =
        connection.send(|buffer| frontend::startup_message(parameters, buffer)).await
    {
        // The server has closed the connection, and its TLS alert may still be readable.
        let alert = if error.is_transient() { connection.receive().await.err() } else { None };
        return Err(alert.filter(|alert| !alert.is_transient()).unwrap_or(error));
    }

    let certificate = open_socket.certificate.as_deref();
    Authenticator { settings, host: &server.host, certificate }.run(&mut connection).await?;
    Ok((connection, if certificate.is_some() { Encryption::Required } else { Encryption::Off }))
}

fn map_pooler_error(error: SourceError) -> SourceError {
    let is_pooler = error.get_sqlstate() == Some(SqlState::PROTOCOL_VIOLATION)
        && error.to_string().contains("startup parameter");
    if is_pooler { SourceError::new_pooler_error() } else { error }
}
