//! Builds the status on demand, from the metadata, the views and the health record.

use std::collections::HashMap;
use std::time::Duration;

use outrigger_apply::status::{IndexState, IndexStatus, State, Status};
use outrigger_index::definition::IndexDefinition;
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::{Index, Table};
use outrigger_index::source_state::{LoadState, TableState};
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::display_identifier;
use outrigger_query::IndexStatement;

use crate::context::FollowerContext;

/// A connected follower whose staleness exceeds this is `catching_up`.
const MAX_FOLLOWING_STALENESS: Duration = Duration::from_secs(2);

pub fn build_status_with_sizes(context: &FollowerContext) -> Status {
    let mut status = build_status(context);
    let metadata = context.view_registry.get_metadata();
    let mut sizes: HashMap<&str, u64> = HashMap::new();
    for index in metadata.schema.tables.iter().flat_map(|table| &table.indexes) {
        *sizes.entry(&index.definition.name).or_default() +=
            context.store.estimate_keyspace_bytes(index.keyspace);
    }
    for index in &mut status.indexes {
        index.bytes = sizes.get(index.name.as_str()).copied().unwrap_or(0);
    }
    status
}

pub fn build_status(context: &FollowerContext) -> Status {
    let health = context.health.lock().clone();
    let metadata = context.view_registry.get_metadata();
    let statements = context.get_statements();
    let declared_indexes: HashMap<_, _> =
        metadata.schema.declared_indexes.iter().map(|it| (&it.definition, it)).collect();
    let indexes = Vec::from_iter(statements.iter().map(|IndexStatement { definition, .. }| {
        let block_reason =
            declared_indexes.get(definition).and_then(|it| it.blocking_diagnostic.clone());
        build_index_status(context, &metadata, definition, block_reason)
    }));
    // `None` sorts first, so one table of unknown staleness makes the total unknown.
    let fresh_as_of = context.view_registry.read_views(|views| {
        let served_view =
            metadata.schema.tables.iter().map(|table| (table, views.get_served_view(&table.name)));
        let expected_views = served_view
            .filter(|(table, served_view)| metadata.is_loaded(table) || served_view.is_some());
        expected_views.map(|(_, served_view)| served_view?.1).min().flatten()
    });
    let staleness = fresh_as_of.map(|instant| instant.elapsed());
    let has_index_in_state = |state| indexes.iter().any(|index| index.state == state);
    let blocked_index = indexes.iter().find(|index| index.state == IndexState::Blocked);
    let block_reason =
        blocked_index.and_then(|it| Some(Diagnostic::new(it.reason.clone()?, it.remedy.clone()?)));
    let (state, diagnostic) = if context.get_channels().is_none() {
        (health.state, health.last_error.or(health.rebuild_cause))
    } else if has_index_in_state(IndexState::Building) {
        match health.load_error {
            Some(diagnostic) if health.is_load_blocked => (State::Blocked, Some(diagnostic)),
            diagnostic => (State::Building, diagnostic.or(health.rebuild_cause)),
        }
    } else if !has_index_in_state(IndexState::Ready) {
        (State::Blocked, block_reason)
    } else if staleness.is_none_or(|staleness| staleness > MAX_FOLLOWING_STALENESS) {
        (State::CatchingUp, None)
    } else {
        (State::Following, block_reason)
    };
    let (reason, remedy) =
        diagnostic.map(|diagnostic| (diagnostic.reason, diagnostic.remedy)).unzip();
    let mut positions = health.positions;
    // The stream can be ahead of the position that the last probe read.
    positions.source =
        positions.source.map(|probed_lsn| positions.received.unwrap_or(probed_lsn).max(probed_lsn));
    Status {
        state,
        reason,
        remedy,
        staleness_seconds: staleness.map(|staleness| staleness.as_secs_f64()),
        lag_bytes: positions
            .source
            .zip(positions.applied)
            .map(|(source_lsn, applied_lsn)| source_lsn.get_bytes_since(applied_lsn)),
        progress_age_seconds: health.progressed_at.map(|instant| instant.elapsed().as_secs_f64()),
        source: health.source,
        positions,
        counters: health.counters,
        indexes,
        lease: None,
    }
}

fn build_index_status(
    context: &FollowerContext,
    metadata: &Metadata,
    definition: &IndexDefinition,
    block_reason: Option<Diagnostic>,
) -> IndexStatus {
    let mut builds = (metadata.schema.iter_copies(&definition.table))
        .filter_map(|table| Some((table, table.find_index(definition)?)));
    // While a shadow table loads for another index, the active table still serves this one.
    let build = builds.next();
    let column_load = find_column_load(context, metadata, definition);
    let block_reason = block_reason.or_else(|| {
        let (table, index) = column_load.as_ref().map(|(build, _)| *build).or(build)?;
        context.paused_builds.get_diagnostic(metadata, table, index)
    });
    let is_ready = |(table, index): (&Table, &Index)| {
        // Until the first catalog snapshot is applied, a finished build is stale, but not building.
        let is_served = context.view_registry.read_views(|views| {
            views.is_index_served(metadata.get_state(table), index)
                || views.get_reconciled_view().is_none()
        });
        metadata.is_loaded(table) && index.is_backfilled && is_served
    };
    let state = match build {
        _ if block_reason.is_some() => IndexState::Blocked,
        Some(build) if is_ready(build) && column_load.is_none() => IndexState::Ready,
        _ => IndexState::Building,
    };
    let (build, diagnostic) = match column_load {
        Some((build, diagnostic)) if block_reason.is_none() => (Some(build), Some(diagnostic)),
        _ => (build, block_reason),
    };
    let progress = (state == IndexState::Building).then(|| {
        build.map_or(0.0, |(table, index)| {
            compute_build_progress(context, table, metadata.get_state(table), index)
        })
    });
    let (reason, remedy) =
        diagnostic.map(|diagnostic| (diagnostic.reason, diagnostic.remedy)).unzip();
    IndexStatus {
        name: definition.name.clone(),
        table: definition.table.to_string(),
        state,
        reason,
        remedy,
        builds: metadata.source_state.get_build_history(&definition.name).build_count,
        progress,
        seconds_left: (build.zip(progress)).and_then(|((_, index), fraction)| {
            context.build_estimates.lock().estimate_remaining_seconds(index.keyspace, fraction)
        }),
        bytes: 0,
        delivery: None,
    }
}

/// Under `all_columns`, a new column belongs to every index of its table. Returns the shadow
/// table's build of `definition`, and a diagnostic that names the columns that cannot be read yet.
fn find_column_load<'a>(
    context: &FollowerContext,
    metadata: &'a Metadata,
    definition: &IndexDefinition,
) -> Option<((&'a Table, &'a Index), Diagnostic)> {
    let name = context.options.all_columns.iter().find(|name| **name == definition.table)?;
    let mut copies = metadata.schema.iter_copies(name);
    let (active_table, shadow_table) = (copies.next()?, copies.next()?);
    let columns = shadow_table
        .columns
        .iter()
        .filter(|stored_column| !stored_column.is_dropped)
        .map(|it| &it.column.name);
    let missing_columns = columns.filter(|column| active_table.find_column(column).is_none());
    let missing_columns =
        Vec::from_iter(missing_columns.map(|column| display_identifier(column))).join(", ");
    let diagnostic = Diagnostic::new(
        format!(
            "{name} is being loaded again, and lookups that read {missing_columns} are refused"
        ),
        "none is needed: wait for the load. Other lookups are answered meanwhile",
    );
    (!missing_columns.is_empty())
        .then_some(((shadow_table, shadow_table.find_index(definition)?), diagnostic))
}

fn compute_build_progress(
    context: &FollowerContext,
    table: &Table,
    state: &TableState,
    index: &Index,
) -> f64 {
    let to_fraction =
        |completed_count: u64, total: u64| (completed_count as f64 / total.max(1) as f64).min(1.0);
    if !state.is_loaded() {
        let loads = || state.generations.iter().map(|generation| &generation.load_state);
        let size: u64 = loads().map(LoadState::get_tuple_id_count).sum();
        return to_fraction(size - loads().map(LoadState::get_unread_count).sum::<u64>(), size);
    }
    if index.is_backfilled {
        return 1.0;
    }
    let start = table.row_keyspace.to_prefix();
    let cursor = [&start, state.get_backfill_cursor(index.keyspace)].concat();
    let read_bytes = context.store.estimate_range_bytes(&start, &cursor);
    to_fraction(read_bytes, context.store.estimate_keyspace_bytes(table.row_keyspace))
}
