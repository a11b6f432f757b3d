//! Selects the server to follow, among the listed hosts that accept writes.

use std::time::Duration;

use futures_util::StreamExt;
use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::resume::{self, SlotState, SplitBrain};
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_source::{ReplicationConnection, Server, Slot, SourceError, SqlConnection};
use tokio::time::{Instant, timeout_at};

use crate::Options;
use crate::error::{FollowError, Result};
use crate::replication_runtime::ReplicationRuntime;

/// How long the other hosts may take once the expected primary has answered, so that an unreachable
/// host delays neither a reconnect nor a failover.
const OTHER_HOSTS_TIMEOUT: Duration = Duration::from_millis(300);

/// A server that accepts writes.
pub struct Primary {
    pub server: Server,
    pub sql: SqlConnection,
    /// `Some` if selecting this server required reading it.
    pub state: Option<PrimaryState>,
}

pub struct PrimaryState {
    pub replication: ReplicationConnection,
    pub slot: Option<Slot>,
    pub server_state: resume::ServerState,
}

pub struct PrimarySelector<'a> {
    pub options: &'a Options,
    pub checkpoint: Option<&'a Checkpoint>,
    pub replication_runtime: &'a ReplicationRuntime,
}

impl PrimarySelector<'_> {
    pub async fn connect_to_primary(&self) -> Result<Primary> {
        let mut attempts = self.options.source.connect_to_primaries();
        let (mut primaries, mut errors, mut deadline) = (Vec::new(), Vec::new(), None);
        loop {
            let attempt = match deadline {
                Some(deadline) => timeout_at(deadline, attempts.next()).await,
                None => Ok(attempts.next().await),
            };
            match attempt {
                Ok(Some(Ok((server, sql)))) => {
                    deadline = Some(Instant::now() + OTHER_HOSTS_TIMEOUT);
                    primaries.push(Primary { server, sql, state: None });
                }
                Ok(Some(Err(error))) => errors.push(error),
                Ok(None) => break,
                Err(_) => {
                    let latest_index = primaries.len() - 1;
                    let state = self.load_server_state(&mut primaries[latest_index]).await?;
                    if self.checkpoint.is_some_and(|it| state.is_expected_primary(it)) {
                        break;
                    }
                    // It may be a former primary, so each other host gets its `connect_timeout`.
                    deadline = None;
                }
            }
        }
        if primaries.len() <= 1 {
            return Ok(primaries.pop().ok_or_else(|| SourceError::combine(errors))?);
        }
        let mut states = Vec::new();
        for primary in &mut primaries {
            states.push(self.load_server_state(primary).await?);
        }
        match resume::select_primary(self.checkpoint, &states) {
            Ok(index) => Ok(primaries.swap_remove(index)),
            Err(SplitBrain { newest_index, resumable_index }) => {
                let [newest, resumable] =
                    [newest_index, resumable_index].map(|index| &primaries[index].server);
                Err(FollowError::NoCurrentPrimary(Diagnostic::new(
                    format!(
                        "both {newest} and {resumable} accept writes: {newest} was promoted later, \
                         but only {resumable} can continue from this store's position"
                    ),
                    "stop the one that is not the primary, or remove it from `source`",
                )))
            }
        }
    }

    /// Reads `primary.state`, unless it is known.
    async fn load_server_state(&self, primary: &mut Primary) -> Result<resume::ServerState> {
        let state = match primary.state.take() {
            Some(state) => state,
            None => self.read_state(primary).await?,
        };
        Ok(primary.state.insert(state).server_state.clone())
    }

    pub async fn read_state(&self, Primary { server, sql, .. }: &Primary) -> Result<PrimaryState> {
        let server = server.clone();
        let login =
            self.replication_runtime.spawn_task(async move { server.connect_replication().await });
        let slot = sql.read_slot(&self.options.slot).await?;
        let mut replication = login.await??;
        let server_state =
            read_server_state(sql, &mut replication, slot.as_ref(), self.checkpoint).await?;
        Ok(PrimaryState { replication, slot, server_state })
    }
}

async fn read_server_state(
    sql: &SqlConnection,
    replication: &mut ReplicationConnection,
    slot: Option<&Slot>,
    checkpoint: Option<&Checkpoint>,
) -> Result<resume::ServerState> {
    let (identity, postmaster_start_time) =
        tokio::try_join!(replication.identify_system(), sql.get_postmaster_start_time())?;
    let mut server = resume::ServerState {
        source_id: identity.source_id,
        history: identity.history,
        end_of_wal: identity.flush_lsn,
        slot: match slot {
            Some(Slot { invalidation_reason: Some(reason), .. }) => {
                SlotState::Invalidated { reason: reason.clone() }
            }
            Some(&Slot { confirmed_flush_lsn: Some(confirmed_lsn), .. }) => {
                SlotState::Usable { confirmed_lsn }
            }
            _ => SlotState::Missing,
        },
        postmaster_start_time,
        postmaster_start_lsn: None,
    };
    if checkpoint.is_some_and(|checkpoint| server.may_be_restored(checkpoint)) {
        server.postmaster_start_lsn = sql.get_postmaster_start_lsn().await?;
    }
    Ok(server)
}
