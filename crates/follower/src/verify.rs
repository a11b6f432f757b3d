//! Compares the store with the source at one position, while writes continue.
//!
//! One snapshot on the source is paired with the read view that equals it. Each table is then read
//! as a load reads it, and each key that the load would write is looked up in the view. Every other
//! key of the view is reported as extra.

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use outrigger_apply::verify_result::{MismatchSummary, VerifyResult};
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::{DeclaredIndex, Table};
use outrigger_pg::position::Lsn;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::channels::SessionChannels;
use crate::chunks::{ChunkReader, ChunkSelection, ChunkSize, ReadOutcome};
use crate::commands::WriterCommand;
use crate::context::FollowerContext;
use crate::error::{FollowError, Result};

mod compare;
mod pin_view;
mod sketch;

use compare::TableComparison;
use pin_view::pin_view;

/// How long to retry while a table is locked or altered, or while the follower reconnects.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct VerifyRequest {
    /// If empty, all indexes that are not blocked are verified.
    pub indexes: Vec<String>,
    pub repair: bool,
}

type ProgressCallback<'a> = &'a (dyn Fn(f64) + Send + Sync);

pub async fn run(
    context: &Arc<FollowerContext>,
    request: &VerifyRequest,
    report_progress: ProgressCallback<'_>,
) -> Result<Vec<VerifyResult>> {
    let statements = context.get_statements();
    let is_known =
        |name: &&String| statements.iter().any(|statement| statement.definition.name == **name);
    if let Some(unknown_name) = request.indexes.iter().find(|name| !is_known(name)) {
        return Err(FollowError::UnknownIndex(unknown_name.clone()));
    }
    let started_at = Instant::now();
    loop {
        match try_verify(context, request, report_progress).await {
            Err(
                FollowError::Unverifiable(_)
                | FollowError::NotConnected
                | FollowError::WalSenderLost,
            ) if started_at.elapsed() < RETRY_TIMEOUT => {
                tokio::time::sleep(RETRY_DELAY).await;
            }
            result => return result,
        }
    }
}

async fn try_verify(
    context: &Arc<FollowerContext>,
    request: &VerifyRequest,
    report_progress: ProgressCallback<'_>,
) -> Result<Vec<VerifyResult>> {
    let channels = context.get_channels().ok_or(FollowError::NotConnected)?;
    let mut reader = ChunkReader::connect(context, &channels).await?;
    let view = pin_view(&channels, &context.options.slot, &mut reader.sql).await?;
    let metadata = view.get_metadata();
    let table_indexes = select_tables(context, metadata, request)?;
    let mut end_tuple_ids = Vec::new();
    for table in table_indexes.iter().map(|&table_index| &metadata.schema.tables[table_index]) {
        let generations = &metadata.get_state(table).generations;
        let leaves = Vec::from_iter(generations.iter().map(|generation| generation.leaf.clone()));
        let ends = Option::<Vec<u64>>::from_iter(reader.sql.read_leaf_ends(&leaves).await?);
        end_tuple_ids.push(ends.ok_or_else(|| create_table_changed_error(table))?);
    }
    let total_id_count = end_tuple_ids.iter().flatten().sum::<u64>().max(1);
    let (mut results, mut read_id_count) = (Vec::new(), 0);
    for (table_index, end_tuple_ids) in table_indexes.into_iter().zip(end_tuple_ids) {
        let mut comparison = TableComparison::new(Arc::clone(&view), table_index, &request.indexes);
        let (table, mut chunk_size) = (&metadata.schema.tables[table_index], ChunkSize::default());
        for (generation, end) in metadata.get_state(table).generations.iter().zip(end_tuple_ids) {
            let (mut unread_range, mut locked_since) = (0..end, None);
            while !unread_range.is_empty() {
                let range = chunk_size.limit_range(&unread_range);
                let selection = ChunkSelection::Range(range.clone());
                let outcome = reader.read_chunk(metadata, generation.id, selection).await?;
                chunk_size = outcome.get_next_chunk_size(chunk_size, &range);
                match outcome {
                    ReadOutcome::Read(chunk) => {
                        let compare = move || comparison.compare_chunk(&chunk.writes);
                        comparison = spawn_blocking(compare).await??;
                        (unread_range.start, locked_since) = (range.end, None);
                        read_id_count += range.end - range.start;
                        report_progress(read_id_count as f64 / total_id_count as f64);
                    }
                    ReadOutcome::LimitExceeded { .. } => {}
                    ReadOutcome::Locked
                        if locked_since.get_or_insert_with(Instant::now).elapsed()
                            < RETRY_TIMEOUT =>
                    {
                        tokio::time::sleep(RETRY_DELAY).await;
                    }
                    ReadOutcome::Locked | ReadOutcome::TableChanged => {
                        return Err(create_table_changed_error(table));
                    }
                }
            }
        }
        results.push((table, spawn_blocking(move || comparison.into_results()).await??));
    }
    drop(reader);
    if request.repair {
        for (table, results) in &mut results {
            repair_table(&channels, table, results).await?;
        }
    }
    Ok(results.into_iter().flat_map(|(_, results)| results).collect())
}

fn create_table_changed_error(table: &Table) -> FollowError {
    FollowError::Unverifiable(format!("table {} is locked or being altered", table.name))
}

/// Returns the index in `schema.tables` of each table that has a requested index.
fn select_tables(
    context: &FollowerContext,
    metadata: &Metadata,
    request: &VerifyRequest,
) -> Result<Vec<usize>> {
    let (schema, mut table_indexes) = (&metadata.schema, Vec::new());
    for DeclaredIndex { definition, blocking_diagnostic } in &schema.declared_indexes {
        let name = &definition.name;
        let mut copies = schema.iter_copies(&definition.table);
        let build = copies.find_map(|table| Some((table, table.find_index(definition)?)));
        let is_blocked = blocking_diagnostic.is_some()
            || build.is_some_and(|(table, index)| {
                context.paused_builds.get_diagnostic(metadata, table, index).is_some()
            });
        if !request.indexes.contains(name) && (!request.indexes.is_empty() || is_blocked) {
            continue;
        }
        let table_index = schema.find_table_index(&definition.table).filter(|&table_index| {
            metadata.source_state.get_build_history(name).is_built
                && metadata.is_loaded(&schema.tables[table_index])
        });
        let Some(table_index) = table_index else {
            let state = if is_blocked { "blocked" } else { "being built" };
            return Err(FollowError::Unverifiable(format!("index {name} is {state}")));
        };
        if !table_indexes.contains(&table_index) {
            table_indexes.push(table_index);
        }
    }
    if table_indexes.is_empty() {
        return Err(FollowError::Unverifiable("no index is ready".into()));
    }
    Ok(table_indexes)
}

/// Corrupt rows cause a reload of their table. A corrupt index is backfilled from the stored rows.
async fn repair_table(
    channels: &SessionChannels,
    table: &Table,
    results: &mut [VerifyResult],
) -> Result<()> {
    results.iter_mut().for_each(|result| result.repairing = !result.is_clean());
    let corrupt_results = results.iter().filter(|result| result.repairing);
    let command = match corrupt_results.map(|result| result.index.clone()).collect() {
        None => WriterCommand::DiscardTable(table.name.clone()),
        Some::<Vec<_>>(names) if names.is_empty() => return Ok(()),
        Some(names) => WriterCommand::DiscardIndexes(names),
    };
    channels.send_command(Lsn(0), command).await
}
