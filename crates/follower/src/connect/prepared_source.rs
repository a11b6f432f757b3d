//! Checks the source, decides whether to resume, publishes the tables and starts the stream.

use std::time::Duration;

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::resume::{self, HistoryCheck, RebuildCause, ResumeDecision};
use outrigger_index::metadata::Metadata;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::position::Lsn;
use outrigger_source::{
    ReplicationConnection, ReplicationStream, Server, Slot, SourceError, SqlConnection,
    WatchedObjects,
};
use outrigger_store::CommittedState;
use outrigger_value::CaseMap;

use super::primary::{PrimarySelector, PrimaryState};
use crate::check::{check_server, check_slot_is_free};
use crate::context::FollowerContext;
use crate::error::{FollowError, Result};
use crate::indexes_file::list_table_names;
use crate::ownership::check_ownership;
use crate::replication_runtime::ReplicationRuntime;
use crate::target_schema::IndexBindings;

/// The timeout for all queries that precede the creation of the slot, and for those that follow it.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The state that persists from one connection attempt to the next.
pub struct ConnectAttempt {
    /// This process has not streamed yet.
    pub is_first: bool,
    pub is_text_only: bool,
}

pub struct SourceConnections {
    pub server: Server,
    pub probe_sql: SqlConnection,
    /// It has read the catalog before, which makes its next read much cheaper.
    pub catalog_sql: SqlConnection,
    pub stream: ReplicationStream,
    /// The stream must pass this check before the session's other tasks start.
    pub history_check: HistoryCheck,
    pub sender_pid: i32,
    pub checkpoint: Checkpoint,
    pub metadata: Metadata,
}

/// A source that has passed the checks, with its tables published.
pub struct PreparedSource {
    server: Server,
    pub sql: SqlConnection,
    probe_sql: SqlConnection,
    pub replication: ReplicationConnection,
    pub slot: Option<Slot>,
    /// On the server's timeline. It has `is_invalidated` if the store cannot resume.
    pub checkpoint: Checkpoint,
    pub metadata: Metadata,
    is_binary: bool,
    /// Whether the slot is to be synchronized to standbys.
    pub is_failover_slot: bool,
    pub has_created_publication: bool,
}

impl PreparedSource {
    pub async fn new(
        context: &FollowerContext,
        replication_runtime: &ReplicationRuntime,
        attempt: &ConnectAttempt,
    ) -> Result<PreparedSource> {
        let options = &context.options;
        let CommittedState { checkpoint, metadata } = context.store.read_committed_state()?;
        // Precompute the strings with which the first catalog read measures case mappings.
        tokio::task::spawn_blocking(CaseMap::get_probe);
        let selector =
            PrimarySelector { options, checkpoint: checkpoint.as_ref(), replication_runtime };
        let mut primary = selector.connect_to_primary().await?;
        let known_state = primary.state.take();
        let read_state = async {
            match known_state {
                Some(state) => Ok(state),
                None => selector.read_state(&primary).await,
            }
        };
        let check_settings = async {
            // Refusing to consume an existing slot would only make it retain more WAL.
            let allow_unbounded_wal = options.allow_unbounded_wal
                || (!attempt.is_first && primary.sql.read_slot(&options.slot).await?.is_some());
            check_server(options, &primary.sql, allow_unbounded_wal).await
        };
        let (state, diagnostics) = tokio::join!(read_state, check_settings);
        let diagnostics = diagnostics?;
        let PrimaryState { replication, slot, server_state } = match state {
            Err(_) if !diagnostics.is_empty() => {
                return Err(FollowError::UnsupportedSource(diagnostics));
            }
            result => result?,
        };
        let (server, sql) = (primary.server, primary.sql);
        let decision = match resume::decide_resume(checkpoint.as_ref(), &server_state) {
            ResumeDecision::Stop(mismatch) => return Err(mismatch.into()),
            ResumeDecision::Reject(cause) => {
                return Err(FollowError::NoCurrentPrimary(Diagnostic::new(
                    format!("{server} accepts writes, but {cause}"),
                    "start the current primary, or add it to `source`. If this server was restored \
                     on purpose, stop the follower, delete `store` in its data directory, and \
                     start it again",
                )));
            }
            decision => decision,
        };
        // This also applies during a rebuild, since lookups still read the views from before it.
        match &checkpoint {
            Some(checkpoint) if server_state.has_diverged_from(checkpoint) => {
                context.abandon_history()
            }
            Some(checkpoint)
                if server_state.may_be_restored(checkpoint)
                    && decision != ResumeDecision::Resume =>
            {
                context.revoke_views();
            }
            _ => {}
        }
        if !diagnostics.is_empty()
            && !matches!(decision, ResumeDecision::Rebuild(RebuildCause::Forked(_)))
        {
            return Err(FollowError::UnsupportedSource(diagnostics));
        }
        if let Some(slot) = &slot {
            check_slot_is_free(&options.slot, slot, &server_state.source_id.database)?;
        }
        let statements = context.get_statements();
        let tables = list_table_names(&statements);
        let has_followed = checkpoint.is_some() || context.store.has_discarded();
        check_ownership(options, &sql, &tables, slot.is_some(), has_followed).await?;
        let timeline = server_state.history.current;
        let mut checkpoint = match (decision, checkpoint) {
            (ResumeDecision::Rebuild(cause), _) => return Err(cause.into()),
            (ResumeDecision::Resume, Some(checkpoint)) => Checkpoint { timeline, ..checkpoint },
            _ => Checkpoint {
                is_invalidated: true,
                ..Checkpoint::new(server_state.source_id, timeline, Lsn(0))
            },
        };
        checkpoint.postmaster_start_time = Some(server_state.postmaster_start_time);

        let ((catalog, _), probe_sql) = tokio::try_join!(
            sql.read_catalog(&options.slot, &tables),
            open_probe_connection(&server, &options.slot)
        )?;
        let bindings = IndexBindings::new(options, &statements, &catalog);
        if attempt.is_first {
            bindings.validate_new_indexes(&Vec::from_iter(
                metadata.schema.iter_definitions().cloned(),
            ))?;
        }
        // The publication must be older than the slot. Later, `catalog_reader` updates it.
        let has_created_publication =
            checkpoint.is_invalidated && !sql.has_publication(&options.slot).await?;
        if has_created_publication || metadata.schema.declared_indexes.is_empty() {
            sql.publish_tables(
                &options.slot,
                &bindings.list_unpublished_tables(),
                &bindings.list_published_tables(),
            )
            .await?;
        }
        sql.write_instance(&options.slot, &options.instance).await?;
        let is_binary = bindings.can_stream_binary() && !attempt.is_text_only;
        let is_failover_slot = options.failover_slot && sql.supports_failover_slots();
        Ok(PreparedSource {
            server,
            sql,
            probe_sql,
            replication,
            slot,
            checkpoint,
            metadata,
            is_binary,
            is_failover_slot,
            has_created_publication,
        })
    }

    pub async fn start_stream(self, context: &FollowerContext) -> Result<SourceConnections> {
        let PreparedSource {
            server,
            sql,
            probe_sql,
            mut replication,
            slot,
            checkpoint,
            metadata,
            is_binary,
            is_failover_slot,
            ..
        } = self;
        let name = &context.options.slot;
        if slot.as_ref().is_some_and(|slot| slot.failover != is_failover_slot) {
            replication.set_failover(name, is_failover_slot).await?;
        }
        // The session begins by acknowledging this position.
        context.store.sync()?;
        let sender_pid = replication.get_backend_pid();
        let confirmed_lsn =
            slot.and_then(|slot| slot.confirmed_flush_lsn).unwrap_or(checkpoint.lsn);
        let start_lsn = HistoryCheck::get_start_lsn(&checkpoint, confirmed_lsn);
        let stream = replication.start_replication(name, name, start_lsn, is_binary).await?;
        // Another client may have advanced the slot before this walsender acquired it. The server
        // would then skip those changes with no error.
        let confirmed_lsn = match wait_for_confirmed_lsn(&sql, name, sender_pid).await {
            Err(FollowError::WalSenderLost) => return Err(read_sender_error(context, stream).await),
            result => result?,
        };
        let history_check = HistoryCheck::new(&checkpoint, confirmed_lsn)?;
        Ok(SourceConnections {
            server,
            probe_sql,
            catalog_sql: sql,
            stream,
            history_check,
            sender_pid,
            checkpoint,
            metadata,
        })
    }
}

/// Opens a connection and runs its first probe, which is much slower than later ones.
async fn open_probe_connection(server: &Server, slot: &str) -> Result<SqlConnection, SourceError> {
    let sql = server.connect_sql().await?;
    sql.probe_freshness(slot, &WatchedObjects::default()).await?;
    Ok(sql)
}

/// The server answers START_REPLICATION before it acquires the slot, so this waits until it has.
async fn wait_for_confirmed_lsn(sql: &SqlConnection, name: &str, sender_pid: i32) -> Result<Lsn> {
    // Two seconds in all.
    for delay in (1..64).map(Duration::from_millis) {
        match sql.read_slot(name).await? {
            Some(Slot { holder: None, invalidation_reason: None, .. }) => {}
            Some(slot @ Slot { confirmed_flush_lsn: Some(lsn), .. })
                if slot.is_held_by(sender_pid) =>
            {
                return Ok(lsn);
            }
            _ => break,
        }
        tokio::time::sleep(delay).await;
    }
    Err(FollowError::WalSenderLost)
}

/// A walsender can fail before any query has seen it on the slot, as when the publication is
/// missing. It would then fail at every reconnect, so this looks for an error that needs a remedy.
async fn read_sender_error(context: &FollowerContext, stream: ReplicationStream) -> FollowError {
    let (mut reader, _writer) = stream.split();
    reader.set_max_change_bytes(context.options.get_row_limits().max_row_bytes);
    let read_error = async {
        loop {
            if let Err(error) = reader.read_frames().await {
                break FollowError::from_stream_error(error);
            }
        }
    };
    match tokio::time::timeout(Duration::from_secs(1), read_error).await {
        Ok(FollowError::Source(_)) | Err(_) => FollowError::WalSenderLost,
        Ok(error) => error,
    }
}
