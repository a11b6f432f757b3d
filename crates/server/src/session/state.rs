//! A session and its life cycle.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_index::schema::SchemaVersion;
use outrigger_pg::{ClientError, SqlState};
use outrigger_value::budget::Quota;

use super::parsed::Command;
use super::portal::{Portal, PortalState, PreparedStatement};
use super::result_set::ResultSet;
use super::transaction::{BlockState, Snapshot, Transaction};
use crate::executor::StatementContext;
use crate::interrupt::{CancelKey, Interrupt};
use crate::refusal::Result;
use crate::settings::{Settings, parse};
use crate::socket::Peer;
use crate::state::ServerState;

/// How long pipelined statements may run before the thread's other connections do.
const MAX_BUSY_TIME: Duration = Duration::from_millis(2);

pub struct Session {
    pub server_state: Arc<ServerState>,
    pub cancel_key: CancelKey,
    /// The connection's share of the memory.
    pub memory_quota: Arc<Quota>,
    interrupt: Arc<Interrupt>,
    peer: Peer,
    /// When the buffered messages were read, which is after the client sent them.
    receive_time: Instant,
    /// When the current statement began.
    pub(super) arrival_time: Instant,
    /// The time spent on statements since the last yield, up to `busy_time_end`.
    busy_time: Duration,
    busy_time_end: Instant,
    pub(super) transaction: Transaction,
    /// The schema version whose session defaults are applied.
    defaults_version: Option<SchemaVersion>,
    pub(super) statements: HashMap<String, Arc<PreparedStatement>>,
    /// Limits the named statements, including the parts that other sessions share.
    pub(super) statement_quota: Arc<Quota>,
    pub(super) portals: Vec<Portal>,
}

impl Session {
    /// `parameters` are those of the StartupMessage.
    pub fn new(
        server_state: Arc<ServerState>,
        peer: Peer,
        memory_quota: Arc<Quota>,
        parameters: &[(String, String)],
    ) -> Result<Session> {
        let user = parameters.iter().find(|(name, _)| name == "user").map_or("", |(_, user)| user);
        let metadata = server_state.executor.view_registry.get_metadata();
        let zone_registry = server_state.executor.view_registry.time_zones.get_registry().clone();
        let mut settings = Settings::new(
            user,
            server_state.options.max_staleness,
            zone_registry,
            &metadata.defaults,
        );
        for (name, value) in parameters {
            match name.as_str() {
                "user" | "database" => {}
                "replication" if matches!(&**value, "false" | "off" | "no" | "0") => {}
                "replication" => {
                    return Err(parse::build_unsupported_value_error(name, value, "off"));
                }
                "options" => (parse::parse_startup_options(value)?.iter()).try_for_each(
                    |(name, value)| settings.set(&name.to_ascii_lowercase(), value),
                )?,
                _ => settings.set(&name.to_ascii_lowercase(), value)?,
            }
        }
        let mut session =
            Session::with_settings(server_state, peer, memory_quota, Arc::new(settings));
        session.transaction.reserve_memory(0)?;
        session.server_state.interrupts.register_interrupt(session.cancel_key, &session.interrupt);
        session.defaults_version = Some(metadata.schema.version);
        Ok(session)
    }

    /// A session that no cancel request can interrupt.
    pub fn with_settings(
        server_state: Arc<ServerState>,
        peer: Peer,
        memory_quota: Arc<Quota>,
        settings: Arc<Settings>,
    ) -> Session {
        let now = Instant::now();
        Session {
            statement_quota: Quota::new(server_state.options.memory / 2),
            server_state,
            cancel_key: CancelKey::generate_random(),
            interrupt: Arc::default(),
            peer,
            receive_time: now,
            arrival_time: now,
            busy_time: Duration::ZERO,
            busy_time_end: now,
            transaction: Transaction::new(settings, &memory_quota),
            memory_quota,
            defaults_version: None,
            statements: HashMap::new(),
            portals: Vec::new(),
        }
    }

    pub fn get_settings(&self) -> &Arc<Settings> {
        self.transaction.get_settings()
    }

    pub fn build_statement_context(&self) -> StatementContext<'_> {
        let settings = self.get_settings();
        StatementContext {
            arrival_time: self.arrival_time,
            consistency: settings.get_read_consistency(self.receive_time),
            snapshot: match &self.transaction.snapshot {
                Snapshot::Held(view, _) => Some(view),
                Snapshot::NotTaken | Snapshot::Expired => None,
            },
            settings,
            memory_quota: &self.memory_quota,
            interrupt: &self.interrupt,
            peer: &self.peer,
        }
    }

    /// Replaces the settings of a session that has run no statement.
    pub fn set_initial_settings(&mut self, settings: Arc<Settings>) {
        self.transaction = Transaction::new(settings, &self.memory_quota);
    }

    pub fn get_block_state(&self) -> BlockState {
        self.transaction.block_state
    }

    /// Called after each read from the client.
    pub fn record_receive(&mut self) {
        self.receive_time = Instant::now();
        (self.arrival_time, self.busy_time_end) = (self.receive_time, self.receive_time);
        self.interrupt.clear();
        let metadata = self.server_state.executor.view_registry.get_metadata();
        if self.defaults_version != Some(metadata.schema.version) {
            self.defaults_version = Some(metadata.schema.version);
            let Settings { inherited_settings: source, user, .. } = &**self.get_settings();
            if source.with_source_defaults(&metadata.defaults, user) != **source {
                self.transaction.apply_source_defaults(&metadata.defaults);
            }
        }
    }

    /// Called after each statement. A pipelined statement's deadlines are measured from this call.
    pub async fn begin_next_statement(&mut self) {
        self.arrival_time = self.yield_if_due().await;
        self.expire_snapshots(self.arrival_time);
    }

    /// Lets the thread's other connections run after [`MAX_BUSY_TIME`]. Returns the current time.
    pub async fn yield_if_due(&mut self) -> Instant {
        let now = Instant::now();
        self.busy_time += now - std::mem::replace(&mut self.busy_time_end, now);
        if self.busy_time >= MAX_BUSY_TIME {
            tokio::task::yield_now().await;
            (self.busy_time, self.busy_time_end) = (Duration::ZERO, Instant::now());
        }
        self.busy_time_end
    }

    /// Makes the statements of one query string one transaction.
    pub fn begin_implicit_transaction(&mut self) {
        if self.transaction.block_state == BlockState::None {
            self.transaction.block_state = BlockState::Implicit;
        }
    }

    /// Called at a Sync, and at the end of a query string.
    pub fn handle_sync(&mut self) {
        if !self.transaction.is_explicit() {
            self.end_transaction(true);
        }
    }

    pub fn handle_error(&mut self, error: &ClientError) {
        self.server_state.record_error(error);
        self.interrupt.clear();
        if self.transaction.is_explicit() {
            self.transaction.block_state = BlockState::Failed;
        } else {
            self.end_transaction(false);
        }
    }

    pub(super) fn end_transaction(&mut self, is_commit: bool) {
        let last_retained_serial = self.transaction.end(is_commit);
        self.portals.retain(|portal| portal.is_holdable && portal.serial <= last_retained_serial);
    }

    /// When the session's oldest read view expires.
    pub fn get_snapshot_expiry(&self) -> Option<Instant> {
        let transaction_snapshot_time = match self.transaction.snapshot {
            Snapshot::Held(_, acquired_at) => Some(acquired_at),
            Snapshot::NotTaken | Snapshot::Expired => None,
        };
        let portal_snapshot_times = self.portals.iter().filter_map(|portal| match &portal.state {
            PortalState::Open(rows) => rows.get_snapshot_time(),
            _ => None,
        });
        portal_snapshot_times
            .chain(transaction_snapshot_time)
            .min()?
            .checked_add(self.server_state.options.snapshot_timeout)
    }

    pub fn expire_snapshots(&mut self, now: Instant) {
        let is_expired = |acquired_at| {
            now.duration_since(acquired_at) >= self.server_state.options.snapshot_timeout
        };
        if matches!(self.transaction.snapshot, Snapshot::Held(_, since) if is_expired(since)) {
            self.transaction.snapshot = Snapshot::Expired;
        }
        for portal in &mut self.portals {
            if matches!(&portal.state, PortalState::Open(rows) if rows.get_snapshot_time().is_some_and(is_expired))
            {
                portal.state = PortalState::Open(ResultSet::Expired);
            }
        }
    }

    pub(super) fn check_command_allowed(&self, command: &Command) -> Result<()> {
        if command.is_allowed_in_aborted_transaction() {
            Ok(())
        } else {
            self.check_transaction_not_aborted()
        }
    }

    pub(super) fn check_transaction_not_aborted(&self) -> Result<()> {
        if self.transaction.block_state != BlockState::Failed {
            return Ok(());
        }
        let message =
            "current transaction is aborted, commands ignored until end of transaction block";
        Err(ClientError::new(SqlState::IN_FAILED_SQL_TRANSACTION, message))
    }
}
