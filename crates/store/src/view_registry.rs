//! The registry in which the follower publishes read views and probe results, and from which
//! lookups get a read view.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::freshness::{FreshnessTracker, ReadConsistency, ViewUnavailable};
use outrigger_apply::source_history::SourceHistory;
use outrigger_index::metadata::Metadata;
use outrigger_pg::names::TableName;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::{ReadView, TimeZones};

/// How long a lookup waits for a transient condition to end: the load of a new partition, or a
/// reconnect.
const TRANSIENT_ERROR_TIMEOUT: Duration = Duration::from_secs(1);

/// How long `wait_for_view` with no `table` waits for tables with unvalidated DDL, before it
/// returns a view that excludes them.
const DDL_TIMEOUT: Duration = Duration::from_millis(500);

type ViewTracker = FreshnessTracker<ReadView>;

#[derive(Default)]
pub struct ViewRegistry {
    pub source_history: Mutex<SourceHistory>,
    pub time_zones: TimeZones,
    views: RwLock<ViewTracker>,
    change_notify: Notify,
    probe_request_notify: Notify,
}

impl ViewRegistry {
    /// The newest metadata that has been published.
    pub fn get_metadata(&self) -> Arc<Metadata> {
        self.views.read().get_metadata()
    }

    /// The view that a lookup on `table` may read now.
    pub fn get_view(
        &self,
        table: &TableName,
        consistency: &ReadConsistency,
    ) -> Result<Arc<ReadView>, ViewUnavailable> {
        self.views.read().get_view(table, consistency, Instant::now()).cloned()
    }

    /// Returns a view that satisfies `consistency`, and waits while the store is only behind or
    /// unvalidated. If `table` is `None`, the view is valid for each of its loaded tables, and no
    /// older than any view served so far.
    pub async fn wait_for_view(
        &self,
        table: Option<&TableName>,
        consistency: &ReadConsistency,
    ) -> Result<Arc<ReadView>, ViewUnavailable> {
        let content_sequence = self.views.read().get_content_sequence();
        let started_at = Instant::now();
        let (transient_deadline, ddl_deadline) =
            (started_at + TRANSIENT_ERROR_TIMEOUT, started_at + DDL_TIMEOUT);
        let mut is_probe_requested = false;
        loop {
            let change_notification = pin!(self.change_notify.notified());
            let now = Instant::now();
            let find_view = |consistency: &ReadConsistency| match table {
                Some(table) => self.get_view(table, consistency),
                None => {
                    let views = self.views.read();
                    views
                        .get_view_of_all_tables(content_sequence, consistency, now)
                        .cloned()
                        .or_else(|error| {
                            let partial_view = views.get_partially_validated_view(
                                content_sequence,
                                consistency,
                                now,
                            );
                            let (view, tables) =
                                partial_view.filter(|_| now >= ddl_deadline).ok_or(error)?;
                            Ok(Arc::new(view.exclude_tables(tables)))
                        })
                }
            };
            // `min_lsn` can be in WAL that has no commit and that no process flushes. A strong read
            // does not wait for such WAL, and satisfies `consistency` too.
            let result = match find_view(consistency) {
                Err(ViewUnavailable::Behind) if consistency.strong_since.is_none() => {
                    find_view(&ReadConsistency { strong_since: Some(started_at), ..*consistency })
                }
                result => result,
            };
            let needs_probe = match result {
                Err(ViewUnavailable::Unvalidated) => true,
                Err(ViewUnavailable::Behind) => !is_probe_requested,
                Err(ViewUnavailable::Loading(_) | ViewUnavailable::Disconnected)
                    if consistency.needs_probe() && now < transient_deadline =>
                {
                    !is_probe_requested
                }
                final_result => return final_result,
            };
            if needs_probe {
                self.probe_request_notify.notify_one();
                is_probe_requested = true;
            }
            // After a timeout, request a probe again: the follower may have reconnected.
            is_probe_requested &=
                tokio::time::timeout(TRANSIENT_ERROR_TIMEOUT / 4, change_notification)
                    .await
                    .is_ok();
        }
    }

    pub fn read_views<T>(&self, read: impl FnOnce(&ViewTracker) -> T) -> T {
        read(&self.views.read())
    }

    /// Resolves at the first view or probe result that is published after this call.
    pub fn wait_for_change(&self) -> impl Future<Output = ()> {
        self.change_notify.notified()
    }

    /// Called by the follower before each probe. It wakes no lookup, since no served view changes.
    pub fn begin_probe(&self) {
        self.views.write().begin_probe();
    }

    /// Called by the follower. Applies `update`, and wakes the waiting lookups.
    pub fn update_views<T>(&self, update: impl FnOnce(&mut ViewTracker) -> T) -> T {
        let result = update(&mut self.views.write());
        self.change_notify.notify_waiters();
        result
    }

    /// Called by the follower. Resolves once a lookup has requested a probe since this last
    /// resolved.
    pub async fn wait_for_probe_request(&self) {
        self.probe_request_notify.notified().await;
    }
}
