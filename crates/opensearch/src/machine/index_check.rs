//! A periodic check that the live index is still the one that the queue continues.

use super::context::{Call, Context};
use super::search_index::SearchIndex;
use super::target_index::TargetIndex;
use crate::error::{DeliverError, Result};
use crate::request::Request;

pub enum IndexCheck {
    Listing {
        call: Call,
        is_idle: bool,
    },
    /// Without writes, only a search reveals that the index is closed or has lost a shard.
    Counting(Call),
}

impl IndexCheck {
    /// `is_idle` is whether nothing has been sent since the last check.
    pub fn start(context: &mut Context<'_>, is_idle: bool) -> IndexCheck {
        IndexCheck::Listing { call: context.request_listing_at(context.input.now), is_idle }
    }

    /// Returns whether the check has finished.
    pub fn poll(
        &mut self,
        context: &mut Context<'_>,
        index: &mut SearchIndex,
        target: &TargetIndex,
    ) -> Result<bool> {
        match self {
            IndexCheck::Listing { call, is_idle } => {
                let Some(listing) = context.take_listing(call)? else { return Ok(false) };
                let listing = listing.require_ownership()?;
                let (listed_index, alias) = (target.find_in_listing(&listing)?, &target.meta.index);
                let recorded_lsn = index.state.build.as_ref().map(|build| build.recorded_lsn);
                let is_reverted = Some(listed_index.meta.progress.delivered_lsn) < recorded_lsn;
                let is_alias_exclusive = listing
                    .iter_owned_indexes()
                    .all(|it| it.has_alias(alias) == (it.name == listed_index.name));
                if is_reverted || !is_alias_exclusive {
                    return Err(DeliverError::IndexLost);
                } else if *is_idle {
                    let request = Request::CountDocuments { index: listed_index.name.clone() };
                    *self = IndexCheck::Counting(context.send_requests([request]));
                    return Ok(false);
                }
                index.clear_error(context);
            }
            IndexCheck::Counting(call) => match context.take_response(call) {
                Ok(None) => return Ok(false),
                Ok(Some(_)) => index.clear_error(context),
                Err(error) => index.record_error(context, &error),
            },
        }
        Ok(true)
    }
}
