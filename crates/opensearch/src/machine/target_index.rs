//! The physical index that the queue feeds, and the records of its progress.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use outrigger_pg::Oid;
use tracing::warn;

use super::bulk_writer::BulkWriter;
use super::context::Context;
use super::search_index::SearchIndex;
use crate::delivery_state::BuildState;
use crate::error::{DeliverError, Result};
use crate::index_listing::{IndexListing, PhysicalIndex};
use crate::progress::{IndexMeta, MAX_SHARED_REJECTED_IDS};
use crate::request::Request;
use crate::storage::TableView;

pub struct TargetIndex {
    /// With the current progress, which `_meta` on the cluster trails.
    pub meta: IndexMeta,
    /// The leaves whose stored rows have been sent.
    pub sent_leaves: BTreeSet<Oid>,
    pub writer: BulkWriter,
}

/// A scan that sends the documents of stored rows.
pub struct RowScan {
    view: Arc<dyn TableView>,
    filter: RowFilter,
    next_key: Vec<u8>,
}

pub enum RowFilter {
    All,
    Leaves(BTreeSet<Oid>),
    Ids(BTreeSet<Vec<u8>>),
}

impl RowScan {
    pub fn new(view: &Arc<dyn TableView>, filter: RowFilter) -> RowScan {
        RowScan { view: Arc::clone(view), filter, next_key: Vec::new() }
    }
}

impl TargetIndex {
    pub fn get_name(&self) -> &str {
        &self.meta.progress.physical_index
    }

    /// Fails if the index was deleted, restored from a snapshot, or fenced by another follower.
    pub fn find_in_listing<'a>(&self, listing: &'a IndexListing) -> Result<&'a PhysicalIndex> {
        let index = listing.find_index(self.get_name())?;
        let is_restored =
            self.meta.progress.index_uuid.as_ref().is_some_and(|uuid| *uuid != index.details.uuid);
        (!is_restored && index.has_alias(&self.writer.write_alias))
            .then_some(index)
            .ok_or(DeliverError::IndexLost)
    }

    /// `BulkWriter::poll`, with the results applied to the quarantine and the status. Returns
    /// whether the cluster or the quarantine has every item.
    pub fn send_items(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        read_items: impl FnOnce(&mut BulkWriter, &mut Context<'_>, &mut SearchIndex) -> Result<bool>,
    ) -> Result<bool> {
        let outcome =
            self.writer.poll(context, |writer, context| read_items(writer, context, index))?;
        for transfer in &outcome.finished_transfers {
            let (batch, rejected_items) = (&transfer.batch, &transfer.rejected_items);
            // The reasons quote rows, so they stay out of the log.
            if !rejected_items.is_empty() && index.quarantine.document_count == 0 {
                warn!(
                    "index {}: the cluster rejects documents; see `outrigger quarantine`",
                    self.meta.index
                );
            }
            index.stats.sent_count += (batch.get_item_count() - rejected_items.len()) as u64;
            index.quarantine.apply_batch_results(context.storage, batch, rejected_items)?;
        }
        match &outcome.error {
            Some(error) => index.record_error(context, error),
            None if !outcome.finished_transfers.is_empty() && !self.writer.is_retrying() => {
                index.clear_error(context)
            }
            None => {}
        }
        Ok(outcome.is_complete)
    }

    /// Returns whether `scan` is complete.
    pub fn send_rows(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        scan: &mut RowScan,
    ) -> Result<bool> {
        let RowScan { view, filter, next_key } = scan;
        self.send_items(context, index, |writer, context, index| {
            // The cluster must not get a change that a crash could remove from the store.
            if next_key.is_empty() {
                index.save_state(context)?;
            }
            let version =
                context.input.get_document_version(view.get_info(), view.get_info().checkpoint_lsn);
            let is_finished = view.scan_rows(next_key, &mut |leaf, id, body| match filter {
                RowFilter::Leaves(leaves) if !leaves.contains(&leaf) => ControlFlow::Continue(()),
                RowFilter::Ids(ids) if !ids.contains(id) => ControlFlow::Continue(()),
                _ => writer.try_add_item(id, version, body),
            })?;
            if let (RowFilter::All, Some(progress)) = (filter, &mut index.stats.reindex_progress) {
                *progress = view.estimate_scanned_fraction(next_key);
            }
            Ok(is_finished)
        })
    }

    /// Copies the quarantine's size and ids into `meta`.
    pub fn update_quarantine_progress(
        &mut self,
        context: &Context<'_>,
        index: &SearchIndex,
    ) -> Result<()> {
        let progress = &mut self.meta.progress;
        progress.quarantined_count = index.quarantine.document_count;
        progress.rejected_ids.clear();
        if (1..=MAX_SHARED_REJECTED_IDS).contains(&progress.quarantined_count) {
            let documents = index.quarantine.list_documents(context.storage, usize::MAX)?;
            progress.rejected_ids.extend(documents.into_iter().map(|document| document.id));
        }
        Ok(())
    }

    pub fn build_meta_request(&self, index: &SearchIndex) -> Request {
        Request::WriteMeta {
            write_alias: self.writer.write_alias.clone(),
            meta: Box::new(self.meta.clone()),
            user_meta: index.spec.options.mappings.get("_meta").cloned().unwrap_or_default(),
        }
    }

    /// Records durably that the queue continues this index, and that `_meta` equals `meta`.
    pub fn save_build_state(&self, context: &Context<'_>, index: &mut SearchIndex) -> Result<()> {
        let (progress, sent_leaves) = (self.meta.progress.clone(), self.sent_leaves.clone());
        index.state.build_count = progress.build_count;
        index.state.build =
            Some(BuildState { recorded_lsn: progress.delivered_lsn, progress, sent_leaves });
        index.save_state(context)
    }

    /// Copies the progress to the `DeliveryState` in memory, and to the lease.
    pub fn publish_progress(&self, context: &mut Context<'_>, index: &mut SearchIndex) {
        if let Some(build) = &mut index.state.build {
            build.progress.clone_from(&self.meta.progress);
            if build.sent_leaves.len() != self.sent_leaves.len() {
                build.sent_leaves.clone_from(&self.sent_leaves);
            }
        }
        context.share_progress(Some(&self.meta.progress));
    }
}
