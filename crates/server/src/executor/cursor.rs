//! An open lookup, and the read view as the storage of its execution.

use std::ops::{Deref, Range};
use std::sync::Arc;

use outrigger_index::source_state::TableState;
use outrigger_pg::ClientError;
use outrigger_pg::position::Lsn;
use outrigger_query::{
    Entry, EntryCursor, Execution, OutputBuffer, RowEncoder, RowRequest, RowWriter, ScanDirection,
    Storage,
};
use outrigger_store::{Direction, ReadView, Scan};

use super::plan_cache::CachedPlan;
use crate::admission::{IndexLimiter, PendingPermit};
use crate::refusal::Result;

pub struct Cursor {
    pub cached_plan: Arc<CachedPlan>,
    pub position: Lsn,
    pub(super) limiter: Arc<IndexLimiter>,
    /// Dropped, and the read view with it, as soon as the result ends or fails.
    pub(super) reader: Option<Box<ViewReader>>,
    /// Held until the first fetch ends. Each later fetch is admitted separately.
    pub(super) permit: Option<PendingPermit>,
}

/// Owns everything that a block reads, so that it can move to a scan thread.
pub(super) struct ViewReader {
    pub view: Arc<ReadView>,
    /// The index of the plan's table in the view's schema.
    pub table_index: usize,
    pub cached_plan: Arc<CachedPlan>,
    pub execution: Execution,
}

struct ViewStorage<'a> {
    view: &'a ReadView,
    table_state: &'a TableState,
}

struct ViewCursor<'a> {
    view: &'a ReadView,
    scan: Option<Scan>,
}

impl Cursor {
    pub fn has_view(&self) -> bool {
        self.reader.is_some()
    }

    /// For a cursor that is not fetched from immediately.
    pub fn release_permit(&mut self) {
        self.permit = None;
    }
}

impl ViewReader {
    pub fn read_block(
        &mut self,
        request: &mut RowRequest<impl RowEncoder>,
        buffer: &mut OutputBuffer,
    ) -> Result<()> {
        // Checked for every block, so it also covers rows that a sort or an aggregate holds.
        if self.view.is_revoked() {
            return Err(ClientError::revoked_snapshot());
        }
        let metadata = self.view.get_metadata();
        let table_state = metadata.get_state(&metadata.schema.tables[self.table_index]);
        let mut writer = RowWriter { request, columns: &self.cached_plan.plan.columns, buffer };
        self.execution.read_block(&ViewStorage { view: &self.view, table_state }, &mut writer)
    }
}

impl Storage for ViewStorage<'_> {
    fn open_cursor(&self) -> impl EntryCursor {
        ViewCursor { view: self.view, scan: None }
    }

    fn fetch_row(&self, row_key: &[u8]) -> Result<Option<impl Deref<Target = [u8]>>> {
        Ok(self.view.get(row_key)?)
    }

    fn has_dropped_generations(&self) -> bool {
        self.table_state.purge_cursor.is_some()
    }

    fn is_live_key(&self, key: &[u8]) -> bool {
        self.table_state.is_live_key(key)
    }
}

impl EntryCursor for ViewCursor<'_> {
    fn seek(&mut self, range: Range<&[u8]>, direction: ScanDirection) {
        let direction = match direction {
            ScanDirection::Forward => Direction::Forward,
            ScanDirection::Backward => Direction::Backward,
        };
        self.scan = Some(self.view.scan(range.start.to_vec()..range.end.to_vec(), direction));
    }

    /// RocksDB lends one entry at a time.
    #[inline]
    fn next_batch(&mut self) -> Result<Option<impl ExactSizeIterator<Item = Entry<'_>>>> {
        let Some(scan) = &mut self.scan else { return Ok(None) };
        Ok(scan.next()?.map(std::iter::once))
    }
}
