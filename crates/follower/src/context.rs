//! The state that all sessions of a follower share.

use std::sync::Arc;

use outrigger_index::catalog::PublicationMembership;
use outrigger_pg::Oid;
use outrigger_query::IndexStatement;
use outrigger_store::{Store, ViewRegistry};
use parking_lot::Mutex;

use crate::Options;
use crate::build_estimates::BuildEstimates;
use crate::channels::SessionChannels;
use crate::health::Health;
use crate::paused_builds::PausedBuilds;

pub struct FollowerContext {
    pub options: Options,
    pub store: Store,
    pub view_registry: Arc<ViewRegistry>,
    /// The indexes file as it was last accepted.
    pub statements: Mutex<Arc<[IndexStatement]>>,
    /// The channels of the current session, if there is one.
    pub channels: Mutex<Option<Arc<SessionChannels>>>,
    pub health: Mutex<Health>,
    pub build_estimates: Mutex<BuildEstimates>,
    pub paused_builds: PausedBuilds,
    /// Held by the one connection that may read large rows. See `chunks`.
    pub large_row_lock: Arc<tokio::sync::Mutex<()>>,
    /// The tables that the stream has been restarted for. See `session::stream_restart`.
    pub restarted_tables: Mutex<Vec<(Oid, PublicationMembership)>>,
}

impl FollowerContext {
    pub fn get_statements(&self) -> Arc<[IndexStatement]> {
        Arc::clone(&self.statements.lock())
    }

    /// Stops all reads of the stored tables, in open transactions and cursors too, because they
    /// may hold commits that the source has lost.
    pub fn revoke_views(&self) {
        self.view_registry.update_views(|views| {
            views.supersede_views();
            views.revoke_tables(|_| true);
        });
        self.store.revoke_snapshots();
    }

    /// [`Self::revoke_views`] for a source that has certainly lost commits. It also closes the
    /// search indexes.
    pub fn abandon_history(&self) {
        self.revoke_views();
        // Inside `update_views`, so that delivery is woken after the count has changed.
        let registry = &self.view_registry;
        registry.update_views(|_| registry.source_history.lock().divergence_count += 1);
    }

    pub fn get_channels(&self) -> Option<Arc<SessionChannels>> {
        self.channels.lock().clone()
    }
}
