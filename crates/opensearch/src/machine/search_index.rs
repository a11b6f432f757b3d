//! The state of one search index and its queue that outlasts a lease term.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::storage::StorageError;
use outrigger_index::ids::KeyspaceId;
use outrigger_index::writes::Writes;
use outrigger_pg::diagnostic::Diagnostic;
use tracing::{info, warn};

use super::context::Context;
use super::input::{IndexSpec, Input};
use crate::delivery_state::DeliveryState;
use crate::error::{DeliverError, Result};
use crate::progress::Progress;
use crate::quarantine::Quarantine;
use crate::storage::TableView;

/// `status` shows the index as blocked once a transient error has lasted this long.
const TRANSIENT_ERROR_TIMEOUT: Duration = Duration::from_secs(5);

pub struct SearchIndex {
    pub spec: Arc<IndexSpec>,
    pub state: DeliveryState,
    pub quarantine: Quarantine,
    pub is_quarantine_retry_requested: bool,
    pub stats: SearchIndexStats,
}

/// What `status`, `verify` and `quarantine` need to know of an index.
#[derive(Clone)]
pub struct IndexReport {
    pub queue: KeyspaceId,
    pub stats: SearchIndexStats,
    pub quarantine: Quarantine,
    /// Of the live index, if this follower or the lease holder delivers to it.
    pub progress: Option<Progress>,
    pub build_count: u32,
    pub is_standby: bool,
    /// Whether the queue continues the live index from `progress`.
    pub is_takeover_ready: bool,
}

#[derive(Clone, Default)]
pub struct SearchIndexStats {
    pub queue_entry_count: u64,
    pub queue_bytes: u64,
    pub sent_count: u64,
    /// Whether the queue is being delivered to the live index.
    pub is_delivering: bool,
    /// The fraction of the stored rows that a reindex has sent.
    pub reindex_progress: Option<f64>,
    /// With the time from which the index counts as blocked.
    pub last_error: Option<(Diagnostic, Instant)>,
    /// Why a filled index does not replace the live index.
    pub swap_diagnostic: Option<Diagnostic>,
}

impl SearchIndex {
    pub fn load(context: &mut Context<'_>, spec: &Arc<IndexSpec>) -> Result<SearchIndex> {
        let name = &context.config.index_name;
        let state = match DeliveryState::load(context.storage, name)? {
            Some(state) if state.queue == spec.queue => state,
            state => DeliveryState::new(
                spec.queue,
                context.generate_token(),
                state.map_or(0, |it| it.build_count),
            ),
        };
        let quarantine = Quarantine::load(context.storage, name)?;
        let index = SearchIndex {
            spec: Arc::clone(spec),
            state,
            is_quarantine_retry_requested: quarantine.document_count > 0,
            quarantine,
            stats: SearchIndexStats::default(),
        };
        index.save_state(context).map(|()| index)
    }

    /// Makes `state` durable, and with it everything in the store.
    pub fn save_state(&self, context: &Context<'_>) -> Result<()> {
        let mut writes = Writes::default();
        self.state.add_to_writes(&context.config.index_name, &mut writes);
        context.storage.apply_writes(&[], &writes)?;
        Ok(context.storage.sync_writes()?)
    }

    /// The view to deliver from. It has complete transactions, every row, and no change on top of
    /// DDL that has not been seen.
    pub fn get_deliverable_view<'a>(&self, input: &'a Input) -> Option<&'a Arc<dyn TableView>> {
        let view = input.served_view.as_ref()?;
        (view.get_info().is_loaded && view.get_info().get_queue_end_key() >= self.state.cursor)
            .then_some(view)
    }

    pub fn build_report(&self, input: &Input) -> IndexReport {
        let progress = match input.term {
            Some(_) => self.state.build.as_ref().map(|build| &build.progress),
            None => input.shared_progress.as_ref(),
        };
        IndexReport {
            queue: self.spec.queue,
            stats: self.stats.clone(),
            quarantine: self.quarantine.clone(),
            progress: progress.cloned(),
            build_count: self.state.build_count,
            is_standby: input.term.is_none(),
            is_takeover_ready: progress.is_some_and(|progress| {
                self.state.is_complete_since(progress.delivered_lsn)
                    && !progress
                        .is_from_other_postmaster(input.source_history.postmaster_start_time)
            }),
        }
    }

    pub fn reset_session_status(&mut self) {
        let stats = &mut self.stats;
        (stats.is_delivering, stats.reindex_progress) = (false, None);
        (stats.last_error, stats.swap_diagnostic) = (None, None);
    }

    pub fn record_error(&mut self, context: &Context<'_>, error: &DeliverError) {
        if let DeliverError::Storage(StorageError::Corruption(cause)) = error {
            context.storage.report_corruption(cause);
        }
        let (diagnostic, name) = (error.to_diagnostic(), &context.config.index_name);
        let timeout = if error.is_transient() { TRANSIENT_ERROR_TIMEOUT } else { Duration::ZERO };
        let mut blocked_time = context.input.now + timeout;
        match &self.stats.last_error {
            Some((_, earlier_time)) => blocked_time = blocked_time.min(*earlier_time),
            None => warn!(
                remedy = diagnostic.remedy,
                "index {name} cannot be delivered: {}", diagnostic.reason
            ),
        }
        self.stats.last_error = Some((diagnostic, blocked_time));
    }

    pub fn clear_error(&mut self, context: &Context<'_>) {
        if self.stats.last_error.take().is_some() {
            info!("index {} is being delivered again", context.config.index_name);
        }
    }
}
