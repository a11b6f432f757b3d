//! Commits the applier's batch, and publishes the read view that results.

use std::sync::Arc;
use std::time::{Instant, UNIX_EPOCH};

use outrigger_apply::applier::{Applier, CommitResult};
use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::freshness::{CatalogVersion, FreshnessTracker, ViewChanges};
use outrigger_index::draft::MetadataDraft;
use outrigger_index::metadata::Metadata;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Lsn;
use outrigger_store::{ReadView, Snapshot};
use tracing::warn;

use crate::channels::SessionChannels;
use crate::context::FollowerContext;
use crate::error::Result;
use crate::replication_runtime::ReplicationRuntime;

/// The time of the last commit, and fields of its checkpoint.
#[derive(Clone, Copy)]
pub struct LastCommit {
    pub committed_at: Instant,
    position: Lsn,
    pub is_unvalidated: bool,
}

pub struct Committer {
    pub context: Arc<FollowerContext>,
    pub channels: Arc<SessionChannels>,
    pub replication_runtime: ReplicationRuntime,
    pub applier: Applier<outrigger_store::Writer>,
    /// The version of the last catalog snapshot that was applied.
    pub catalog_version: Option<Arc<CatalogVersion>>,
    /// How the next view differs from the last published one.
    pub view_changes: ViewChanges,
    pub last_commit: LastCommit,
    pub batch_started_at: Option<Instant>,
    /// The number of row changes since the last commit.
    pub change_count: u64,
    /// Shared by all views of the last commit that changed data. Taken on demand.
    snapshot: Option<Snapshot>,
    published_lsn: Lsn,
}

impl Committer {
    pub fn new(
        context: Arc<FollowerContext>,
        channels: Arc<SessionChannels>,
        replication_runtime: ReplicationRuntime,
        checkpoint: Checkpoint,
        metadata: Metadata,
    ) -> Result<Committer> {
        let Checkpoint { lsn: position, is_unvalidated, .. } = checkpoint;
        let mut view_changes = ViewChanges::default();
        if is_unvalidated {
            view_changes.xids.clone_from(&checkpoint.invisible_xids);
            view_changes.unvalidated_tables =
                metadata.schema.tables.iter().map(|table| table.name.clone()).collect();
        }
        let (storage, options) = (context.store.create_writer()?, &context.options);
        let mut applier = Applier::new(storage, checkpoint, metadata, options.get_batch_bytes());
        applier.row_limits = options.get_row_limits();
        Ok(Committer {
            context,
            channels,
            replication_runtime,
            applier,
            catalog_version: None,
            view_changes,
            last_commit: LastCommit { committed_at: Instant::now(), position, is_unvalidated },
            batch_started_at: None,
            change_count: 0,
            snapshot: None,
            published_lsn: position,
        })
    }

    pub fn end_transaction(&mut self, end_lsn: Lsn) -> Result<()> {
        if let Some(commit) = self.applier.end_transaction(end_lsn)? {
            self.view_changes.xids.push(commit.xid);
            self.view_changes.may_have_ddl |=
                self.channels.wal_block_size.may_have_ddl(commit.lsn, end_lsn);
        }
        Ok(())
    }

    pub fn declare_indexes(&mut self) {
        let statements = self.context.get_statements();
        self.applier.edit_schema(|draft| {
            draft.declare_indexes(statements.iter().map(|statement| &statement.definition))
        });
    }

    /// Applies an edit that does not follow from a catalog snapshot. The tables that it changes
    /// count as stale until the next snapshot is applied.
    pub fn edit_schema(&mut self, edit: impl FnOnce(&mut MetadataDraft)) {
        let old_metadata = Arc::clone(self.applier.get_metadata());
        self.applier.edit_schema(edit);
        let new_metadata = Arc::clone(self.applier.get_metadata());
        self.invalidate_tables(|name| {
            let [new_copies, old_copies] = [&new_metadata, &old_metadata].map(|metadata| {
                metadata.schema.iter_copies(name).map(|table| (table, metadata.get_state(table)))
            });
            new_copies.ne(old_copies)
        });
    }

    /// [`Self::edit_schema`] for a removal. It requests the snapshot that rebuilds what is removed.
    pub fn discard_from_schema(&mut self, edit: impl FnOnce(&mut MetadataDraft)) {
        self.edit_schema(edit);
        self.channels.request_catalog_read();
    }

    fn invalidate_tables(&mut self, is_edited: impl Fn(&TableName) -> bool) {
        if let Some(version) = &mut self.catalog_version {
            Arc::make_mut(version).invalidate_tables(is_edited);
        }
    }

    /// Whether the stored checkpoint is outdated: by its position, or by its `is_unvalidated`.
    pub fn has_unwritten_position(&self) -> bool {
        let LastCommit { position, is_unvalidated, .. } = self.last_commit;
        position != self.applier.get_position()
            || (is_unvalidated
                && !self.context.view_registry.read_views(|views| self.is_unvalidated(views)))
    }

    fn is_unvalidated(&self, views: &FreshnessTracker<ReadView>) -> bool {
        views.needs_validation(&self.view_changes) || views.has_pending_validation()
    }

    /// Commits if data has changed. If only the position has, it publishes a view with no commit.
    pub fn commit_changes(&mut self) -> Result<()> {
        if self.applier.has_changes() {
            return self.commit_batch();
        }
        if self.published_lsn != self.applier.get_position() {
            self.publish_view();
        }
        Ok(())
    }

    pub fn commit_batch(&mut self) -> Result<()> {
        let (is_unvalidated, invisible_xids) = self.context.view_registry.read_views(|views| {
            (self.is_unvalidated(views), views.get_invisible_xids(&self.view_changes))
        });
        self.applier.set_invisible_xids(invisible_xids);
        let has_changes = self.applier.has_changes();
        self.applier.set_time(UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64));
        let CommitResult { position, corrupt_tables } = self.applier.commit(is_unvalidated)?;
        for table in corrupt_tables {
            warn!("rebuilding the indexes on {table}: a row that the source updated is not stored");
            self.invalidate_tables(|name| *name == table);
            self.channels.request_catalog_read();
        }
        self.last_commit = LastCommit { committed_at: Instant::now(), position, is_unvalidated };
        self.batch_started_at = None;
        if has_changes {
            self.snapshot = None;
        }
        if self.applier.is_at_transaction_boundary() {
            self.publish_view();
        }
        self.channels.written_lsn.send_replace(position);
        let counters = &mut self.context.health.lock().counters;
        counters.batches += u64::from(has_changes);
        counters.changes += std::mem::take(&mut self.change_count);
        Ok(())
    }

    pub fn create_view(&mut self) -> Arc<ReadView> {
        let snapshot =
            self.snapshot.get_or_insert_with(|| self.context.store.take_snapshot()).clone();
        let metadata = Arc::clone(self.applier.get_metadata());
        Arc::new(ReadView::new(
            snapshot,
            metadata,
            self.applier.get_position(),
            self.catalog_version.clone(),
        ))
    }

    fn publish_view(&mut self) {
        let (view, view_changes) = (self.create_view(), std::mem::take(&mut self.view_changes));
        self.published_lsn = view.get_position();
        self.context.health.lock().set_applied_lsn(view.get_position());
        let needs_validation = self.context.view_registry.update_views(|views| {
            views.publish_view(Arc::clone(&view), view_changes);
            views.has_pending_validation()
        });
        if needs_validation {
            self.channels.reschedule_probe.notify_one();
        }
        self.channels.metadata.send_if_modified(|published_metadata| {
            !Arc::ptr_eq(
                &std::mem::replace(published_metadata, Arc::clone(view.get_metadata())),
                view.get_metadata(),
            )
        });
    }
}
