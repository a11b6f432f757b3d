//! The state that all connections share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use outrigger_apply::status::Status;
use outrigger_pg::{ClientError, SqlState};
use outrigger_scram::Verifier;
use outrigger_store::ViewRegistry;
use outrigger_value::budget::{Quota, Reservation};

use crate::descriptors::OPEN_FILES_REMEDY;
use crate::executor::Executor;
use crate::interrupt::InterruptRegistry;
use crate::metrics::Counters;
use crate::options::Options;
use crate::refusal::Result;
use crate::session::StatementCache;
use crate::settings::HttpSettingsCache;
use crate::socket::Socket;
use crate::tls::Tls;

pub type StatusSource = Arc<dyn Fn() -> Status + Send + Sync>;

pub struct ServerState {
    pub options: Options,
    pub executor: Executor,
    pub statement_cache: StatementCache,
    pub http_settings_cache: HttpSettingsCache,
    pub get_status: StatusSource,
    pub counters: Counters,
    pub interrupts: InterruptRegistry,
    pub scram_verifier: Verifier,
    pub tls: Option<Tls>,
    pub postgres_connection_quota: Arc<Quota>,
    pub http_connection_quota: Arc<Quota>,
    /// Whether `/readyz` has ever returned 200.
    pub was_ready: AtomicBool,
    /// `options.memory`. Everything that clients make the process retain is reserved from it.
    pub memory_quota: Arc<Quota>,
    /// Limits the part of `memory_quota` that idle connections take.
    idle_memory_quota: Arc<Quota>,
}

/// Counts a connection and its idle memory until it is dropped.
pub struct ConnectionPermit {
    _reservations: [Reservation; 3],
}

impl ServerState {
    pub fn new(
        options: Options,
        max_connections: usize,
        tls: Option<Tls>,
        view_registry: Arc<ViewRegistry>,
        get_status: StatusSource,
    ) -> ServerState {
        let memory_quota = Quota::new(options.memory);
        ServerState {
            executor: Executor::new(view_registry, &options, memory_quota.clone()),
            statement_cache: StatementCache::default(),
            http_settings_cache: HttpSettingsCache::default(),
            get_status,
            counters: Counters::new(),
            interrupts: InterruptRegistry::default(),
            scram_verifier: Verifier::new(&options.password),
            tls,
            postgres_connection_quota: Quota::new(max_connections),
            http_connection_quota: Quota::new(max_connections),
            was_ready: AtomicBool::new(false),
            memory_quota,
            idle_memory_quota: Quota::new(options.memory / 4 * 3),
            options,
        }
    }

    /// The memory quota of one connection. Its limit leaves a quarter for the other connections.
    pub fn create_connection_quota(&self) -> Arc<Quota> {
        self.memory_quota.create_child(self.options.memory / 4 * 3)
    }

    /// Admits a connection that takes `idle_bytes` to the listener with `connection_quota`.
    pub fn admit_connection(
        &self,
        connection_quota: &Arc<Quota>,
        idle_bytes: usize,
    ) -> Result<ConnectionPermit> {
        let count_reservation = connection_quota.reserve(1).map_err(|_| {
            let (error, limit) =
                (ClientError::too_many_connections(), connection_quota.get_limit());
            if limit == self.options.max_connections {
                return error;
            }
            error.with_hint(format!(
                "The follower's limit on open files allows {limit} clients. Use smaller pools, or \
                 {OPEN_FILES_REMEDY}."
            ))
        })?;
        let idle_reservation = self.idle_memory_quota.reserve(idle_bytes).map_err(|_| {
            ClientError::too_many_connections()
                .with_hint("Use smaller pools, or raise the setting `memory`.")
        })?;
        // Forced, so that the statements of other clients cannot prevent a login.
        let memory_reservation = self.memory_quota.force_reserve(idle_bytes);
        Ok(ConnectionPermit {
            _reservations: [count_reservation, idle_reservation, memory_reservation],
        })
    }

    /// Counts a failed statement. If it ran out of memory, frees cached statements for its retry.
    pub fn record_error(&self, error: &ClientError) {
        self.counters.record_refusal(error);
        if error.code == SqlState::OUT_OF_MEMORY {
            self.statement_cache.evict_unused(&self.executor.plan_memory);
        }
    }

    /// Whether the client of `socket` may run lookups without TLS.
    pub fn is_plaintext_allowed(&self, socket: &Socket) -> bool {
        self.options.allow_plaintext || socket.is_loopback()
    }
}
