//! A session's transaction: its snapshot, its savepoints and the settings that a rollback restores.
//!
//! As in Postgres, statements outside a block also run in a transaction, which ends with their
//! query string or at the next Sync.

use std::sync::Arc;
use std::time::Instant;

use outrigger_apply::freshness::ReadConsistency;
use outrigger_index::catalog::SessionDefaults;
use outrigger_pg::{ClientError, SqlState};
use outrigger_store::ReadView;
use outrigger_value::budget::{Quota, Reservation};

use crate::limits;
use crate::refusal::Result;
use crate::settings::Settings;

/// The estimate for typical settings, which the connection is charged for. Copies that share their
/// memory are counted separately, so this exceeds their real size.
const UNRESERVED_BYTES: usize = 24 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockState {
    None,
    /// Several statements in one query string.
    Implicit,
    Open,
    Failed,
}

/// The read view of a REPEATABLE READ transaction.
pub enum Snapshot {
    NotTaken,
    Held(Arc<ReadView>, Instant),
    Expired,
}

/// Numbers a session's portals, so that a rollback can close those created after its savepoint.
pub type PortalSerial = u64;

pub struct Transaction {
    pub block_state: BlockState,
    pub snapshot: Snapshot,
    /// The consistency that was required when the snapshot was taken.
    pub snapshot_consistency: ReadConsistency,
    /// Whether a lookup has run, after which the isolation level cannot change.
    pub has_read: bool,
    /// The settings at session start, which RESET restores.
    initial_settings: Arc<Settings>,
    current_state: SavepointState,
    start_state: SavepointState,
    savepoints: Vec<(String, SavepointState)>,
    /// Covers all copies of the settings.
    reservation: Reservation,
}

#[derive(Clone)]
struct SavepointState {
    settings: Arc<Settings>,
    /// `settings` without the changes of SET LOCAL.
    session_settings: Arc<Settings>,
    serial: PortalSerial,
}

impl SavepointState {
    fn estimate_memory_bytes(&self) -> usize {
        self.settings.estimate_memory_bytes() + self.session_settings.estimate_memory_bytes()
    }
}

impl Transaction {
    pub fn new(initial_settings: Arc<Settings>, memory_quota: &Arc<Quota>) -> Transaction {
        let current_state = SavepointState {
            settings: initial_settings.clone(),
            session_settings: initial_settings.clone(),
            serial: 0,
        };
        Transaction {
            block_state: BlockState::None,
            snapshot: Snapshot::NotTaken,
            snapshot_consistency: ReadConsistency::default(),
            has_read: false,
            initial_settings,
            start_state: current_state.clone(),
            current_state,
            savepoints: Vec::new(),
            reservation: memory_quota.create_empty_reservation(),
        }
    }

    /// Reserves the current state, and `additional_bytes` for a change that is about to be made.
    pub fn reserve_memory(&mut self, additional_bytes: usize) -> Result<()> {
        let size_bytes = self.estimate_memory_bytes() + additional_bytes;
        Ok(self.reservation.resize(size_bytes.saturating_sub(UNRESERVED_BYTES))?)
    }

    /// Counts shared settings once for each reference, because new source defaults unshare them.
    fn estimate_memory_bytes(&self) -> usize {
        let savepoint_sizes =
            self.savepoints.iter().map(|(name, state)| name.len() + state.estimate_memory_bytes());
        self.initial_settings.estimate_memory_bytes()
            + self.current_state.estimate_memory_bytes()
            + self.start_state.estimate_memory_bytes()
            + savepoint_sizes.sum::<usize>()
    }

    /// Returns a different `Arc` after each change.
    pub fn get_settings(&self) -> &Arc<Settings> {
        &self.current_state.settings
    }

    pub fn allocate_serial(&mut self) -> PortalSerial {
        self.current_state.serial += 1;
        self.current_state.serial
    }

    /// `None` resets the setting.
    pub fn set_setting(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Result<()> {
        self.reserve_memory(
            2 * (name.len() + value.map_or(0, str::len)).min(limits::MAX_SETTING_BYTES),
        )?;
        let apply_change = |settings: &Settings| {
            let mut settings = settings.clone();
            match value {
                Some(value) => settings.set(name, value)?,
                None => settings.reset(name, &self.initial_settings)?,
            }
            Ok::<_, ClientError>(Arc::new(settings))
        };
        let settings = apply_change(&self.current_state.settings)?;
        let is_transaction_isolation = name == "transaction_isolation";
        if is_transaction_isolation
            && self.has_read
            && settings.get_isolation() != self.get_settings().get_isolation()
        {
            let message = "SET TRANSACTION ISOLATION LEVEL must be called before any query";
            return Err(ClientError::new(SqlState::ACTIVE_SQL_TRANSACTION, message));
        }
        if !is_local && !is_transaction_isolation {
            self.current_state.session_settings =
                apply_change(&self.current_state.session_settings)?;
        }
        self.replace_settings(settings, !is_transaction_isolation);
        Ok(())
    }

    pub fn reset_all_settings(&mut self) {
        self.current_state.session_settings = self.initial_settings.clone();
        self.replace_settings(self.initial_settings.clone(), true);
    }

    /// With `preserves_isolation`, a change of the default level does not affect this transaction.
    fn replace_settings(&mut self, mut settings: Arc<Settings>, preserves_isolation: bool) {
        let level = self.get_settings().get_isolation();
        if preserves_isolation && settings.get_isolation() != level {
            Arc::make_mut(&mut settings).isolation = Some(level);
        }
        self.current_state.settings = settings;
    }

    pub fn apply_source_defaults(&mut self, source_defaults: &SessionDefaults) {
        let states = self.savepoints.iter_mut().map(|(_, state)| state);
        let states = states.chain([&mut self.current_state, &mut self.start_state]);
        let all_settings =
            states.flat_map(|state| [&mut state.settings, &mut state.session_settings]);
        all_settings
            .chain([&mut self.initial_settings])
            .for_each(|settings| Arc::make_mut(settings).apply_source_defaults(source_defaults));
    }

    /// Returns the serial of the last portal that the caller keeps.
    pub fn end(&mut self, is_commit: bool) -> PortalSerial {
        let serial = self.current_state.serial;
        let retained_state = if is_commit { &self.current_state } else { &self.start_state };
        let last_retained_serial = retained_state.serial;
        let is_unchanged =
            |state: &SavepointState| Arc::ptr_eq(&state.settings, &retained_state.session_settings);
        if !is_unchanged(&self.current_state)
            || !is_unchanged(&self.start_state)
            || !Arc::ptr_eq(&self.current_state.session_settings, &retained_state.session_settings)
        {
            self.current_state = SavepointState {
                settings: retained_state.session_settings.clone(),
                session_settings: retained_state.session_settings.clone(),
                serial,
            };
            self.start_state = self.current_state.clone();
        }
        self.start_state.serial = serial;
        (self.block_state, self.snapshot, self.has_read) =
            (BlockState::None, Snapshot::NotTaken, false);
        self.savepoints.clear();
        if self.reservation.get_amount() > 0 {
            self.reservation
                .shrink_to(self.estimate_memory_bytes().saturating_sub(UNRESERVED_BYTES));
        }
        last_retained_serial
    }

    pub fn create_savepoint(&mut self, name: &str) -> Result<()> {
        self.require_block("SAVEPOINT")?;
        if self.savepoints.len() >= limits::MAX_SAVEPOINTS {
            return Err(ClientError::limit_exceeded("savepoints", limits::MAX_SAVEPOINTS));
        }
        self.reserve_memory(name.len() + self.current_state.estimate_memory_bytes())?;
        self.savepoints.push((name.to_owned(), self.current_state.clone()));
        Ok(())
    }

    pub fn release_savepoint(&mut self, name: &str) -> Result<()> {
        self.require_block("RELEASE SAVEPOINT")?;
        self.savepoints.truncate(self.find_savepoint(name)?);
        Ok(())
    }

    /// Returns the serial of the last portal that the caller keeps.
    pub fn roll_back_to_savepoint(&mut self, name: &str) -> Result<PortalSerial> {
        self.require_block("ROLLBACK TO SAVEPOINT")?;
        let index = self.find_savepoint(name)?;
        self.savepoints.truncate(index + 1);
        let (state, preserves_isolation) = (self.savepoints[index].1.clone(), self.has_read);
        self.current_state.session_settings = state.session_settings;
        self.replace_settings(state.settings, preserves_isolation);
        self.block_state = BlockState::Open;
        Ok(state.serial)
    }

    pub fn is_explicit(&self) -> bool {
        matches!(self.block_state, BlockState::Open | BlockState::Failed)
    }

    pub fn require_block(&self, command: &str) -> Result<()> {
        let message = || format!("{command} can only be used in transaction blocks");
        self.is_explicit()
            .then_some(())
            .ok_or_else(|| ClientError::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, message()))
    }

    fn find_savepoint(&self, name: &str) -> Result<usize> {
        let not_found_error = || {
            ClientError::new(
                SqlState::INVALID_SAVEPOINT_SPECIFICATION,
                format!("savepoint \"{name}\" does not exist"),
            )
        };
        self.savepoints
            .iter()
            .rposition(|(savepoint_name, _)| savepoint_name == name)
            .ok_or_else(not_found_error)
    }
}
