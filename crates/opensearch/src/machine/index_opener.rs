//! Prepares the physical index that the queue will feed: continues the live index, takes it over
//! from another follower, or creates a new one and fills it from the stored rows.

use std::sync::Arc;
use std::time::Instant;

use outrigger_index::search::queue;
use outrigger_pg::position::Lsn;
use tracing::info;

use super::bulk_writer::BulkWriter;
use super::context::{Backoff, Call, Context};
use super::search_index::SearchIndex;
use super::target_index::{RowFilter, RowScan, TargetIndex};
use crate::error::{DeliverError, Result};
use crate::index_listing::{IndexListing, PhysicalIndex};
use crate::progress::{IndexMeta, Progress};
use crate::request::Request;
use crate::resume::{FollowerState, QUEUE_GAP_CAUSE, ResumeDecision, decide_resume};
use crate::storage::{DocumentSchema, TableView};

pub struct IndexOpener {
    pub target: TargetIndex,
    pub is_reindex: bool,
    pub has_live_index: bool,
    /// The stored rows to send once the index accepts writes.
    row_scan: Option<RowScan>,
    state: OpenerState,
    backoff: Backoff,
}

enum OpenerState {
    Creating(Call),
    /// The new index is listed, once a count shows that its shards are allocated.
    AwaitingShards(Call),
    /// The live index is fenced, and its `_meta` is written.
    WritingMeta(Call),
    SendingRows,
}

impl IndexOpener {
    /// `view` must have every change that an earlier holder can have sent. If `has_gap`, the queue
    /// is known not to continue the live index.
    pub fn start(
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        view: &Arc<dyn TableView>,
        listing: &IndexListing,
        has_gap: bool,
    ) -> Result<IndexOpener> {
        let (input, info, schema) = (context.input, view.get_info(), view.compute_schema());
        let follower = FollowerState {
            owner: &input.owner,
            delivery_state: &index.state,
            timeline: info.timeline,
            postmaster_start_time: input.source_history.postmaster_start_time,
            position: info.position,
            catalog_digest: &schema.catalog_digest,
        };
        let live_index = listing.live_index.as_ref();
        let decision = match live_index {
            None => ResumeDecision::Reindex("the cluster does not have it"),
            Some(_) if has_gap => ResumeDecision::Reindex(QUEUE_GAP_CAUSE),
            Some(live) => decide_resume(
                &live.meta,
                &live.details.uuid,
                input.shared_progress.as_ref(),
                &follower,
            ),
        };
        let deletes =
            listing.other_indexes.iter().map(|other| Request::Delete { index: other.name.clone() });
        let is_reindex = matches!(decision, ResumeDecision::Reindex(_));
        let (target, row_scan) = match (decision, index.state.build.clone(), live_index) {
            (ResumeDecision::Continue, Some(build), Some(live)) => {
                let mut target = create_target(context, index, &schema, build.progress, Some(live));
                // A crash can lose the cursor's last advances. Sending those entries again could
                // bring back a deleted row, which a standby that starts later would not correct.
                let progress = &mut target.meta.progress;
                for recorded in [Some(&live.meta.progress), input.shared_progress.as_ref()]
                    .into_iter()
                    .flatten()
                {
                    if recorded.has_same_writer(progress) && input.has_same_history(info, recorded)
                    {
                        let lsn = recorded.delivered_lsn.min(info.checkpoint_lsn);
                        index
                            .state
                            .discard_entries(&queue::build_key_after(info.queue, lsn), Lsn(0));
                    }
                }
                progress.delivered_lsn =
                    progress.delivered_lsn.max(live.meta.progress.delivered_lsn);
                target.sent_leaves = build.sent_leaves;
                target.update_quarantine_progress(context, index)?;
                (target, None)
            }
            (ResumeDecision::TakeOver(progress), ..) => {
                let target = create_target(context, index, &schema, progress, live_index);
                let row_scan = start_takeover(context, index, view, &target)?;
                (target, row_scan)
            }
            (decision, ..) => {
                // A reindex that fails repeatedly is logged once.
                if let (ResumeDecision::Reindex(cause), None) =
                    (decision, index.stats.reindex_progress)
                {
                    info!(
                        "filling index {} from the stored rows, because {cause}",
                        context.config.index_name
                    );
                }
                let progress = start_reindex(context, index, &**view, &schema, live_index)?;
                (
                    create_target(context, index, &schema, progress, None),
                    Some(RowScan::new(view, RowFilter::All)),
                )
            }
        };
        let write_alias = target.writer.write_alias.clone();
        let state = match live_index.filter(|_| !is_reindex) {
            Some(live) => {
                let requests =
                    [Request::new_fence(live, &write_alias), target.build_meta_request(index)];
                OpenerState::WritingMeta(context.send_requests(deletes.chain(requests)))
            }
            None => {
                let (meta, options) =
                    (Box::new(target.meta.clone()), Arc::clone(&index.spec.options));
                let request = Request::CreateIndex {
                    meta,
                    write_alias,
                    properties: schema.properties,
                    options,
                };
                OpenerState::Creating(context.send_requests(deletes.chain([request])))
            }
        };
        let has_live_index = live_index.is_some();
        Ok(IndexOpener {
            target,
            is_reindex,
            has_live_index,
            row_scan,
            state,
            backoff: Backoff::default(),
        })
    }

    /// Returns true once the queue may be delivered to `target`.
    pub fn poll(&mut self, context: &mut Context<'_>, index: &mut SearchIndex) -> Result<bool> {
        loop {
            self.state = match (&self.state, &mut self.row_scan) {
                (OpenerState::Creating(call), _) => {
                    let Some(_) = context.take_response(call)? else { return Ok(false) };
                    self.request_shard_check(context, context.input.now)
                }
                (OpenerState::AwaitingShards(call), _) => match context.take_listing(call) {
                    Ok(None) => return Ok(false),
                    Ok(Some(listing)) => {
                        let uuid = self.target.find_in_listing(&listing)?.details.uuid.clone();
                        self.target.meta.progress.index_uuid = Some(uuid);
                        index.clear_error(context);
                        OpenerState::SendingRows
                    }
                    Err(DeliverError::IndexLost) => return Err(DeliverError::IndexLost),
                    Err(error) => {
                        index.record_error(context, &error);
                        let retry_time = context.compute_retry_time(&mut self.backoff);
                        self.request_shard_check(context, retry_time)
                    }
                },
                (OpenerState::WritingMeta(call), _) => {
                    let Some(_) = context.take_response(call)? else { return Ok(false) };
                    OpenerState::SendingRows
                }
                (OpenerState::SendingRows, Some(scan)) => {
                    if !self.target.send_rows(context, index, scan)? {
                        return Ok(false);
                    } else if self.is_reindex {
                        return Ok(true);
                    }
                    self.row_scan = None;
                    self.target.update_quarantine_progress(context, index)?;
                    OpenerState::WritingMeta(
                        context.send_requests([self.target.build_meta_request(index)]),
                    )
                }
                (OpenerState::SendingRows, None) => {
                    return self.target.save_build_state(context, index).map(|()| true);
                }
            };
        }
    }

    fn request_shard_check(&self, context: &mut Context<'_>, start_time: Instant) -> OpenerState {
        let count_request = Request::CountDocuments { index: self.target.get_name().to_owned() };
        OpenerState::AwaitingShards(
            context.send_requests_at(start_time, [count_request, context.build_list_request()]),
        )
    }
}

/// `live_index` is the index that `progress` describes, unless that is yet to be created.
fn create_target(
    context: &mut Context<'_>,
    index: &SearchIndex,
    schema: &DocumentSchema,
    mut progress: Progress,
    live_index: Option<&PhysicalIndex>,
) -> TargetIndex {
    if progress.writer_id != index.state.writer_id {
        progress.writer_id.clone_from(&index.state.writer_id);
        progress.postmaster_start_time = context.input.source_history.postmaster_start_time;
    }
    progress.index_uuid = live_index.map(|live| live.details.uuid.clone());
    let write_alias = context.generate_write_alias(&progress.physical_index);
    TargetIndex {
        writer: BulkWriter::new(&progress.physical_index, write_alias, context.config.worker_count),
        sent_leaves: schema.leaves.clone(),
        meta: IndexMeta {
            index: context.config.index_name.clone(),
            definition: index.spec.definition_text.clone(),
            owner: (*context.input.owner).clone(),
            epoch: context.input.term.map_or(0, |term| term.epoch),
            id_format: Some(schema.id_format.clone()),
            progress,
        },
    }
}

/// Returns the scan that rebuilds the last holder's quarantine, by sending those rows again.
fn start_takeover(
    context: &Context<'_>,
    index: &mut SearchIndex,
    view: &Arc<dyn TableView>,
    target: &TargetIndex,
) -> Result<Option<RowScan>> {
    let progress = &target.meta.progress;
    info!("index {} continues from {}", context.config.index_name, progress.delivered_lsn);
    // Earlier entries may date from the table's load, and be wrong. Later ones are sent even if
    // this follower has sent them before, since the last holder may have sent older ones since.
    let start_lsn = progress.delivered_lsn.min(view.get_info().checkpoint_lsn);
    index.state.cursor = queue::build_key_after(index.spec.queue, start_lsn);
    index.state.complete_since = index.state.complete_since.max(start_lsn);
    index.quarantine.delete_all(context.storage)?;
    if progress.rejected_ids.is_empty() {
        return target.save_build_state(context, index).map(|()| None);
    }
    index.state.build = None;
    index.save_state(context)?;
    let ids = progress.rejected_ids.iter().map(|id| id.clone().into_bytes()).collect();
    Ok(Some(RowScan::new(view, RowFilter::Ids(ids))))
}

/// Returns the progress that the new index has once it is filled from `view`.
fn start_reindex(
    context: &mut Context<'_>,
    index: &mut SearchIndex,
    view: &dyn TableView,
    schema: &DocumentSchema,
    live_index: Option<&PhysicalIndex>,
) -> Result<Progress> {
    let info = view.get_info();
    context.share_progress(None);
    (index.state.build, index.stats.reindex_progress) = (None, Some(0.0));
    // The stored rows contain the effect of every entry so far.
    index.state.discard_entries(&info.get_queue_end_key(), Lsn(0));
    index.save_state(context)?;
    index.quarantine.delete_all(context.storage)?;
    let live_build_count = live_index.map_or(0, |live| live.meta.progress.build_count);
    Ok(Progress {
        physical_index: format!(
            "outrigger-{}-{}",
            context.config.index_name,
            context.generate_token()
        ),
        index_uuid: None,
        writer_id: index.state.writer_id.clone(),
        timeline: info.timeline,
        postmaster_start_time: context.input.source_history.postmaster_start_time,
        catalog_digest: schema.catalog_digest.clone(),
        delivered_lsn: info.checkpoint_lsn,
        build_count: live_build_count.max(index.state.build_count) + 1,
        quarantined_count: 0,
        rejected_ids: Vec::new(),
    })
}
