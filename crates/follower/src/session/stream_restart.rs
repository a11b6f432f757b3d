//! Restarts the stream before loading a partitioned table that `TABLES IN SCHEMA` publishes.
//!
//! The walsender caches whether each relation is published. `ALTER TABLE … SET SCHEMA` invalidates
//! the entry of a partitioned table and not those of its partitions, so their changes may never be
//! sent. A new walsender has an empty cache, and fills it correctly unless it decodes a change from
//! before the `SET SCHEMA`. So the new stream must start after every transaction that could have
//! made such a change.

use std::time::Duration;

use outrigger_apply::reconcile::{TargetSchema, TargetTable};
use outrigger_index::metadata::Metadata;

use crate::channels::SessionChannels;
use crate::commands::WriterCommand;
use crate::context::FollowerContext;
use crate::error::{FollowError, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Removes from `target`, and returns, the partitioned tables that are published through their
/// schema, unless they are already in `metadata` or the stream was already restarted for them.
pub fn postpone_tables(
    context: &FollowerContext,
    metadata: &Metadata,
    target: &mut TargetSchema,
) -> Vec<TargetTable> {
    let restarted_tables = context.restarted_tables.lock();
    let needs_restart = |table: &mut TargetTable| {
        let key = (table.source.oid, table.membership);
        table.source.is_partitioned
            && table.membership.is_by_schema()
            && !restarted_tables.contains(&key)
            && !metadata
                .source_state
                .tables
                .values()
                .any(|state| (state.oid, state.membership) == key)
    };
    target.tables.extract_if(.., needs_restart).collect()
}

/// Waits until a catalog snapshot has tables from [`postpone_tables`], and the open transactions
/// that may have written to them have ended. Then writes a checkpoint after those transactions, and
/// ends the session with [`FollowError::NeedsNewStream`].
pub async fn run(context: &FollowerContext, channels: &SessionChannels) -> Result<!> {
    let mut catalog_snapshots = channels.catalog_snapshot.subscribe();
    let tables = loop {
        let tables =
            catalog_snapshots.borrow_and_update().as_ref().map(|it| it.postponed_tables.clone());
        if let Some(tables) = tables.filter(|tables| !tables.is_empty()) {
            break tables;
        }
        catalog_snapshots.changed().await.map_err(|_| FollowError::NotConnected)?;
    };
    let sql = channels.server.connect_sql().await?;
    let leaves = tables.iter().flat_map(|table| &table.source.leaves).map(|leaf| leaf.oid);
    let mut writer_xids = sql.list_open_writers(&Vec::from_iter(leaves)).await?;
    while !writer_xids.is_empty() {
        tokio::time::sleep(POLL_INTERVAL).await;
        writer_xids = sql.filter_open_transactions(&writer_xids).await?;
    }
    let position = channels.write_resume_token(&sql, &context.options.slot).await?;
    channels.send_command(position, WriterCommand::WriteCheckpoint).await?;
    let keys = tables.iter().map(|table| (table.source.oid, table.membership));
    context.restarted_tables.lock().extend(keys);
    Err(FollowError::NeedsNewStream)
}
