//! Waits for the writers that were open when a generation was added, then measures its leaf.
//!
//! Such a writer may have changed rows before the table was published, or its changes may have been
//! streamed before the generation recorded dirty rows. Only a snapshot that is taken after the
//! writer has ended has those rows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_index::catalog::Leaf;
use outrigger_index::ids::GenerationId;
use outrigger_index::metadata::Metadata;
use outrigger_index::source_state::TableState;
use outrigger_index::source_state::{LeafGeneration, LoadState};
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Xid;
use outrigger_source::{SqlConnection, TableLock, describe_wait};

use super::errors::record_load_error;
use crate::channels::SessionChannels;
use crate::commands::WriterCommand;
use crate::context::FollowerContext;
use crate::error::Result;

/// A wait that lasts this long is reported in the status.
const WAIT_REPORT_DELAY: Duration = Duration::from_secs(1);

/// Generations of one table that were added together.
struct LoadGroup {
    table: TableName,
    generations: Vec<(GenerationId, Leaf)>,
    writer_xids: Vec<Xid>,
    started_at: Instant,
}

pub async fn run(context: Arc<FollowerContext>, channels: Arc<SessionChannels>) -> Result<!> {
    let mut metadata_versions = channels.metadata.subscribe();
    loop {
        let _ = metadata_versions
            .wait_for(|metadata| {
                metadata
                    .source_state
                    .tables
                    .values()
                    .any(|state| list_unmeasured_generations(state).next().is_some())
            })
            .await;
        if let Err(error) = measure_generations(&context, &channels).await {
            record_load_error(&context, error).await?;
        }
    }
}

fn list_unmeasured_generations(state: &TableState) -> impl Iterator<Item = &Arc<LeafGeneration>> {
    state.generations.iter().filter(|generation| generation.load_state == LoadState::Unmeasured)
}

async fn measure_generations(context: &FollowerContext, channels: &SessionChannels) -> Result<()> {
    let mut sql = channels.server.connect_sql().await?;
    let mut groups: Vec<LoadGroup> = Vec::new();
    loop {
        let metadata = Arc::clone(&channels.metadata.borrow());
        for group in &mut groups {
            group.generations.retain(|(id, _)| {
                metadata
                    .get_generation(*id)
                    .is_some_and(|(_, generation)| generation.load_state == LoadState::Unmeasured)
            });
        }
        groups.retain(|group| !group.generations.is_empty());
        add_groups(&sql, &metadata, &mut groups).await?;
        let longest_wait = groups.first().map(|group| group.started_at.elapsed());
        let Some(longest_wait) = longest_wait else { return Ok(()) };

        let mut end_tuple_ids = Vec::new();
        for group in &mut groups {
            if !group.writer_xids.is_empty() {
                group.writer_xids = sql.filter_open_transactions(&group.writer_xids).await?;
            }
            if group.writer_xids.is_empty() {
                let (ids, leaves): (Vec<_>, Vec<_>) = group.generations.iter().cloned().unzip();
                let leaf_ends = ids.into_iter().zip(sql.read_leaf_ends(&leaves).await?);
                end_tuple_ids.extend(leaf_ends.filter_map(|(id, end)| Some((id, end?))));
            }
        }
        if end_tuple_ids.is_empty() {
            if longest_wait > WAIT_REPORT_DELAY {
                let diagnostic = groups[0].describe_wait(&sql).await?;
                context.health.lock().load_error = Some(diagnostic);
            }
            tokio::time::sleep((longest_wait / 4).min(WAIT_REPORT_DELAY / 4)).await;
        } else {
            context.health.lock().load_error = None;
            // The commits of those writers may be in no streamed transaction.
            let position = channels.write_resume_token(&sql, &context.options.slot).await?;
            channels.send_command(position, WriterCommand::SetLoadRanges(end_tuple_ids)).await?;
        }
    }
}

async fn add_groups(
    sql: &SqlConnection,
    metadata: &Metadata,
    groups: &mut Vec<LoadGroup>,
) -> Result<()> {
    // Generation ids only increase, so those above the highest id in `groups` are new.
    let max_known_id = groups.iter().flat_map(|group| &group.generations).map(|(id, _)| *id).max();
    for (table, state) in metadata.iter_tables() {
        let new_generations = list_unmeasured_generations(state)
            .filter(|generation| Some(generation.id) > max_known_id);
        let generations: Vec<_> =
            new_generations.map(|generation| (generation.id, generation.leaf.clone())).collect();
        if !generations.is_empty() {
            let leaves: Vec<_> = generations.iter().map(|(_, leaf)| leaf.oid).collect();
            let writer_xids = sql.list_open_writers(&leaves).await?;
            groups.push(LoadGroup {
                table: table.name.clone(),
                generations,
                writer_xids,
                started_at: Instant::now(),
            });
        }
    }
    Ok(())
}

impl LoadGroup {
    async fn describe_wait(&self, sql: &SqlConnection) -> Result<Diagnostic> {
        let table = &self.table;
        let (wait_description, blocker) = match self.writer_xids.first() {
            Some(&xid) => (
                format!("transaction {}, which has written to it", xid.0),
                sql.find_transaction(xid).await?,
            ),
            None => {
                let leaves = Vec::from_iter(self.generations.iter().map(|(_, leaf)| leaf.oid));
                let holders = sql.list_lock_holders(&leaves, TableLock::Read).await?;
                ("a lock on it".to_owned(), holders.into_iter().next())
            }
        };
        Ok(describe_wait(
            format!("the load of {table} waits for {wait_description}"),
            blocker.as_ref(),
        ))
    }
}
