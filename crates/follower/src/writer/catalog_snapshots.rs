//! Reconciles the schema with each catalog snapshot, once the stream has passed that snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::reconcile::reconcile_schema;
use outrigger_pg::position::Lsn;

use super::committer::Committer;
use crate::channels::{CatalogRequest, CatalogSnapshot, SessionChannels};
use crate::error::Result;
use crate::replication_runtime::RuntimeDriver;

const VISIBILITY_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_VISIBILITY_POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct CatalogSnapshotQueue {
    /// A newer snapshot does not replace it: under steady DDL, a lagging stream would reach none.
    pending_snapshot: Option<Arc<CatalogSnapshot>>,
    last_sequence_number: u64,
}

impl CatalogSnapshotQueue {
    /// Makes `catalog_snapshot` the next one to apply, and skips all earlier ones.
    pub fn skip_to_snapshot(&mut self, catalog_snapshot: &Arc<CatalogSnapshot>) {
        (self.pending_snapshot, self.last_sequence_number) =
            (Some(Arc::clone(catalog_snapshot)), catalog_snapshot.sequence_number);
    }

    pub fn apply_due_snapshots(&mut self, committer: &mut Committer) -> Result<()> {
        let position = committer.applier.get_position();
        while let Some(snapshot) = self.take_due_snapshot(&committer.channels, position) {
            committer.commit_changes()?;
            let (applier, target) = (&mut committer.applier, &snapshot.target_schema);
            let matching_metadata = snapshot.matching_metadata.as_ref();
            if !matching_metadata.is_some_and(|it| Arc::ptr_eq(it, applier.get_metadata())) {
                applier.edit_schema(|draft| reconcile_schema(draft, target, position));
            }
            // The snapshot may predate a reload, whose new indexes must stay declared.
            committer.declare_indexes();
            committer.catalog_version = Some(Arc::clone(&snapshot.version));
            committer.commit_batch()?;
        }
        Ok(())
    }

    fn take_due_snapshot(
        &mut self,
        channels: &SessionChannels,
        position: Lsn,
    ) -> Option<Arc<CatalogSnapshot>> {
        if self.pending_snapshot.is_none() {
            let newest_snapshot = channels.catalog_snapshot.borrow();
            self.skip_to_snapshot(newest_snapshot.as_ref().filter(|newest_snapshot| {
                newest_snapshot.sequence_number > self.last_sequence_number
            })?);
        }
        self.pending_snapshot.take_if(|catalog_snapshot| catalog_snapshot.min_lsn <= position)
    }
}

/// Returns a catalog snapshot that sees the open transaction.
///
/// A commit is streamed before SQL sees it: by microseconds, or by as long as it waits for a
/// synchronous standby. After [`VISIBILITY_TIMEOUT`], the returned snapshot may lack its DDL.
pub fn read_catalog_after_open_transaction(committer: &Committer) -> Result<Arc<CatalogSnapshot>> {
    // The stream must still be read, and its keepalives answered, while this thread waits.
    committer.replication_runtime.set_driver(|| RuntimeDriver::DedicatedThread);
    let (started_at, xid) = (Instant::now(), committer.applier.get_open_xid());
    loop {
        let catalog_snapshot =
            committer.channels.request_from_catalog(|reply| CatalogRequest::Read(Some(reply)))?;
        let elapsed = started_at.elapsed();
        if xid.is_none_or(|xid| catalog_snapshot.pg_snapshot.is_visible(xid))
            || elapsed > VISIBILITY_TIMEOUT
        {
            return Ok(catalog_snapshot);
        }
        std::thread::sleep((elapsed / 2).min(MAX_VISIBILITY_POLL_INTERVAL));
    }
}
