//! One comparison of the outgoing index with the stored rows, which corrects each difference.
//!
//! It finds the changes that have no queue entry: TRUNCATE, a detached partition, a gap in the
//! stream, a discarded queue, or an abandoned history. A write has the version of the view that
//! shows it to be correct, so it never replaces a later entry that was forwarded meanwhile.

use std::time::{Duration, Instant};

use outrigger_pg::position::Lsn;

use super::bulk_writer::BulkWriter;
use super::context::{Call, Context};
use super::search_index::SearchIndex;
use crate::delivery_state::build_outgoing_hash_prefix;
use crate::document_hashes::{Comparison, DocumentHashes, RowMatch, estimate_page_size};
use crate::error::Result;
use crate::index_listing::PhysicalIndex;
use crate::request::Request;

/// A reindex that finishes within this time needs no comparison.
const START_DELAY: Duration = Duration::from_secs(1);

/// Added to every version in the outgoing index, because documents of an abandoned history can
/// have later positions than the changes that must replace them.
const VERSION_OFFSET: u64 = 1 << 62;

pub fn to_outgoing_version(position: Lsn) -> Lsn {
    Lsn(position.0 + VERSION_OFFSET)
}

pub struct Resync {
    physical_index: String,
    hashes: DocumentHashes,
    /// Whether `_source` is not what was sent, so that any document may be outdated.
    is_source_rewritten: bool,
    state: ResyncState,
    next_key: Vec<u8>,
}

enum ResyncState {
    Waiting(Instant),
    Scrolling(Call),
    /// Each batch of rows is read from the current view, because a row from an old view could
    /// outlast the tombstone of its delete. The position is that of the first view.
    ComparingRows(Option<Lsn>),
    DeletingExtraDocuments(Lsn),
    Finished,
}

impl Resync {
    pub fn new(
        context: &Context<'_>,
        index: &SearchIndex,
        outgoing: &PhysicalIndex,
    ) -> Result<Resync> {
        let has_same_definition = outgoing.meta.definition == index.spec.definition_text;
        let comparison =
            if has_same_definition { Comparison::Bodies } else { Comparison::CommonFields };
        let prefix = build_outgoing_hash_prefix(&context.config.index_name);
        Ok(Resync {
            physical_index: outgoing.name.clone(),
            hashes: DocumentHashes::new(context.storage, &prefix, comparison)?,
            is_source_rewritten: outgoing.details.source_rewriter.is_some(),
            state: ResyncState::Waiting(context.input.now + START_DELAY),
            next_key: Vec::new(),
        })
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.state, ResyncState::Finished)
    }

    pub fn delete_hashes(&self, context: &Context<'_>) -> Result<()> {
        Ok(self.hashes.delete_all(context.storage)?)
    }

    /// Reads the outgoing index.
    pub fn poll_scroll(&mut self, context: &mut Context<'_>, index: &SearchIndex) -> Result<()> {
        self.state = match (&self.state, index.get_deliverable_view(context.input)) {
            (ResyncState::Waiting(start_time), Some(view)) if context.poll_timer(*start_time) => {
                let page_size = estimate_page_size(&**view, context.input.memory_bytes)?;
                let index = self.physical_index.clone();
                let requests = [
                    Request::Refresh { index: index.clone() },
                    Request::OpenScroll { index, page_size },
                ];
                ResyncState::Scrolling(context.send_requests(requests))
            }
            (ResyncState::Scrolling(call), _) => {
                let Some(response) = context.take_response(call)? else { return Ok(()) };
                let page = response.into_page()?;
                self.hashes.add_hits(context.storage, &page.hits)?;
                match page.hits.is_empty() {
                    true => ResyncState::ComparingRows(None),
                    false => ResyncState::Scrolling(
                        context
                            .send_requests([Request::ContinueScroll { scroll_id: page.scroll_id }]),
                    ),
                }
            }
            _ => return Ok(()),
        };
        Ok(())
    }

    /// Adds one batch of corrections to `writer`, which has forwarded the entries before `cursor`.
    pub fn read_corrections(
        &mut self,
        context: &mut Context<'_>,
        index: &SearchIndex,
        cursor: &[u8],
        writer: &mut BulkWriter,
    ) -> Result<()> {
        let view = index
            .get_deliverable_view(context.input)
            .filter(|view| *view.get_info().get_queue_end_key() >= *cursor);
        match (&mut self.state, view) {
            (ResyncState::ComparingRows(first_lsn), Some(view)) => {
                let lsn = view.get_info().checkpoint_lsn;
                let first_lsn = *first_lsn.get_or_insert(lsn);
                let add_correction = |id: &[u8], body: &[u8], row_match| {
                    if row_match == RowMatch::Different
                        || (row_match == RowMatch::Equal && self.is_source_rewritten)
                    {
                        writer.add_item(id, to_outgoing_version(lsn), body);
                    }
                };
                if self.hashes.compare_rows(
                    context.storage,
                    &**view,
                    &mut self.next_key,
                    add_correction,
                )? {
                    (self.state, self.next_key) =
                        (ResyncState::DeletingExtraDocuments(first_lsn), Vec::new());
                }
            }
            // A row that was inserted behind the scan has an entry with a later position.
            (ResyncState::DeletingExtraDocuments(first_lsn), _) => {
                let version = to_outgoing_version(*first_lsn);
                if self.hashes.scan_extra_ids(context.storage, &mut self.next_key, |id| {
                    writer.try_add_item(id, version, &[])
                })? {
                    self.state = ResyncState::Finished;
                }
            }
            _ => return Ok(()),
        }
        context.wake_now();
        Ok(())
    }
}
