//! Logs the changes of the status, and resets its fields about builds once all have finished.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use outrigger_apply::status::{IndexState, IndexStatus};
use tracing::{info, warn};

use crate::build_estimates::BuildEstimates;
use crate::change_filter::ChangeFilter;
use crate::context::FollowerContext;
use crate::status::build_status;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(context: &FollowerContext) -> ! {
    let initial_status = build_status(context);
    let mut state_filter =
        ChangeFilter::new(initial_status.state, initial_status.reason.as_deref());
    let mut index_filters =
        IndexLogFilters::from_iter(initial_status.indexes.iter().map(|index| {
            (index.name.clone(), ChangeFilter::new(Some(index.state), index.reason.as_deref()))
        }));
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let current_status = build_status(context);
        index_filters = log_index_changes(context, index_filters, &current_status.indexes);
        if state_filter.record_change(
            current_status.state,
            current_status.reason.as_deref(),
            Instant::now(),
        ) {
            log_change(
                &current_status.state.to_string(),
                &current_status.reason,
                &current_status.remedy,
            );
        }
        reset_finished_builds(context, &current_status.indexes);
    }
}

/// By the name of the index. A new index has the state `None`.
type IndexLogFilters = HashMap<String, ChangeFilter<Option<IndexState>>>;

/// Returns the filters of the indexes that still exist.
fn log_index_changes(
    context: &FollowerContext,
    mut previous_filters: IndexLogFilters,
    indexes: &[IndexStatus],
) -> IndexLogFilters {
    let mut filters = IndexLogFilters::with_capacity(indexes.len());
    for index @ IndexStatus { name, state, reason, remedy, .. } in indexes {
        let mut filter =
            previous_filters.remove(name).unwrap_or_else(|| ChangeFilter::new(None, None));
        if filter.record_change(Some(*state), reason.as_deref(), Instant::now())
            && !is_awaiting_delivery(context, index)
        {
            log_change(&format!("index {name} is {state}"), reason, remedy);
        }
        filters.insert(name.clone(), filter);
    }
    filters
}

fn reset_finished_builds(context: &FollowerContext, indexes: &[IndexStatus]) {
    if indexes.iter().all(|index| index.state != IndexState::Building) {
        context.health.lock().rebuild_cause.take_if(|_| context.get_channels().is_some());
        *context.build_estimates.lock() = BuildEstimates::default();
    }
}

/// A search index is not ready when its rows are stored. Delivery logs when it is.
fn is_awaiting_delivery(context: &FollowerContext, status: &IndexStatus) -> bool {
    let metadata = context.view_registry.get_metadata();
    let mut indexes = metadata.schema.tables.iter().flat_map(|table| &table.indexes);
    status.state == IndexState::Ready
        && indexes
            .any(|index| index.definition.name == status.name && index.bound_index.kind.has_queue())
}

fn log_change(change: &str, reason: &Option<String>, remedy: &Option<String>) {
    match reason {
        Some(reason) => warn!(remedy = remedy.as_deref(), "{change}: {reason}"),
        None => info!("{change}"),
    }
}
