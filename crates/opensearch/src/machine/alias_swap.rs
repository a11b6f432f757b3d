//! Replaces the live index with a filled one.

use std::sync::Arc;
use std::time::Instant;

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::position::Lsn;
use tracing::warn;

use super::context::{Backoff, Call, Context};
use super::search_index::SearchIndex;
use super::target_index::TargetIndex;
use crate::error::{DeliverError, Result};
use crate::request::Request;

/// The swap waits while rejections would remove more of the live index's documents from searches.
const MAX_LOST_PERCENT: u64 = 10;

/// The state between attempts. A failed swap is retried, since a new session would fill another index.
pub struct PendingSwap {
    /// The queue is then delivered before the swap, which would otherwise bring back rows that
    /// were deleted from the live index during the fill.
    pub has_live_index: bool,
    /// While there is a backlog, the swap waits until this position is delivered.
    pub backlog_end_lsn: Option<Lsn>,
    pub retry_time: Option<Instant>,
    backoff: Backoff,
}

/// One attempt.
pub struct AliasSwap {
    call: Call,
    state: SwapState,
    /// The live index's name and document count, if the new index has rejected documents.
    live_count: Option<(String, u64)>,
}

/// What the current call does.
enum SwapState {
    Listing,
    CountingLiveIndex(String),
    CountingNewIndex,
    Finalizing,
    Swapping,
}

pub enum SwapOutcome {
    Swapped,
    /// The stored rows are being reloaded, or are out of date.
    Postponed,
    Blocked(Diagnostic),
}

impl PendingSwap {
    pub fn new(has_live_index: bool) -> PendingSwap {
        PendingSwap {
            has_live_index,
            backlog_end_lsn: None,
            retry_time: None,
            backoff: Backoff::default(),
        }
    }

    /// Returns whether the alias has been swapped.
    pub fn record_result(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        result: Result<SwapOutcome>,
    ) -> Result<bool> {
        match result {
            Ok(SwapOutcome::Swapped) => return Ok(true),
            Ok(SwapOutcome::Postponed) => {}
            Ok(SwapOutcome::Blocked(diagnostic)) => {
                index.clear_error(context);
                if index.stats.swap_diagnostic.is_none() {
                    let name = &context.config.index_name;
                    warn!(
                        remedy = diagnostic.remedy,
                        "index {name} is blocked: {}", diagnostic.reason
                    );
                }
                index.stats.swap_diagnostic = Some(diagnostic);
            }
            Err(DeliverError::IndexLost) => return Err(DeliverError::IndexLost),
            Err(error) => index.record_error(context, &error),
        }
        (self.retry_time, self.backlog_end_lsn) =
            (Some(context.compute_retry_time(&mut self.backoff)), None);
        Ok(false)
    }
}

impl AliasSwap {
    pub fn start(context: &mut Context<'_>) -> AliasSwap {
        AliasSwap {
            call: context.request_listing_at(context.input.now),
            state: SwapState::Listing,
            live_count: None,
        }
    }

    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        index: &SearchIndex,
        target: &TargetIndex,
    ) -> Result<Option<SwapOutcome>> {
        let (new_index, rejected_count) =
            (target.get_name().to_owned(), index.quarantine.document_count);
        // The first count fails at once on an unassigned shard, for which a refresh would wait.
        let build_count_requests = |index: &str| {
            let count_request = Request::CountDocuments { index: index.into() };
            vec![count_request.clone(), Request::Refresh { index: index.into() }, count_request]
        };
        let (state, requests) = match &self.state {
            SwapState::Listing | SwapState::Finalizing => {
                let Some(listing) = context.take_listing(&self.call)? else { return Ok(None) };
                target.find_in_listing(&listing)?;
                match (&self.state, listing.require_ownership()?.live_index) {
                    (SwapState::Listing, Some(live))
                        if rejected_count > 0
                            && live.name != new_index
                            && !live.details.is_closed =>
                    {
                        let requests = build_count_requests(&live.name);
                        (SwapState::CountingLiveIndex(live.name), requests)
                    }
                    (SwapState::Listing, _) => {
                        (SwapState::CountingNewIndex, build_count_requests(&new_index))
                    }
                    // An earlier attempt has succeeded, but got no response.
                    (_, Some(live)) if live.name == new_index => {
                        return Ok(Some(SwapOutcome::Swapped));
                    }
                    _ if index.get_deliverable_view(context.input).is_none() => {
                        return Ok(Some(SwapOutcome::Postponed));
                    }
                    (_, live) => {
                        let (alias, old_index) =
                            (context.config.index_name.clone(), live.map(Box::new));
                        (
                            SwapState::Swapping,
                            vec![Request::SwapAlias { alias, new_index, old_index }],
                        )
                    }
                }
            }
            SwapState::CountingLiveIndex(name) => {
                let Some(response) = context.take_response(&self.call)? else { return Ok(None) };
                self.live_count = Some((name.clone(), response.into_document_count()?));
                (SwapState::CountingNewIndex, build_count_requests(&new_index))
            }
            SwapState::CountingNewIndex => {
                let Some(response) = context.take_response(&self.call)? else { return Ok(None) };
                if let Some(diagnostic) = self.check_lost_documents(
                    target,
                    response.into_document_count()?,
                    rejected_count,
                ) {
                    return Ok(Some(SwapOutcome::Blocked(diagnostic)));
                }
                let refresh_request = Request::EnableRefresh {
                    index: new_index,
                    options: Arc::clone(&index.spec.options),
                };
                (
                    SwapState::Finalizing,
                    vec![
                        refresh_request,
                        target.build_meta_request(index),
                        context.build_list_request(),
                    ],
                )
            }
            SwapState::Swapping => {
                return Ok(context.take_response(&self.call)?.map(|_| SwapOutcome::Swapped));
            }
        };
        (self.state, self.call) = (state, context.send_requests(requests));
        Ok(None)
    }

    fn check_lost_documents(
        &self,
        target: &TargetIndex,
        new_count: u64,
        rejected_count: u64,
    ) -> Option<Diagnostic> {
        let (live_index, live_count) = self.live_count.as_ref()?;
        let (alias, new_index) = (&target.meta.index, target.get_name());
        let lost_count = rejected_count.min(live_count.saturating_sub(new_count));
        (lost_count * 100 > live_count * MAX_LOST_PERCENT).then(|| {
            Diagnostic::new(
                format!(
                    "the new index {new_index} has {new_count} documents and has rejected \
                     {rejected_count}, so the alias stays on {live_index}, which has {live_count}"
                ),
                format!(
                    "`outrigger quarantine {alias}` gives the reasons; correct the rows, or the \
                     `mappings` in the indexes file and run `outrigger reload`; to swap without \
                     those documents, send POST /{live_index}/_close to the cluster"
                ),
            )
        })
    }
}
