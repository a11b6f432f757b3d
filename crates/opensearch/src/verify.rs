//! Compares the cluster with the stored rows, while delivery continues.
//!
//! A scroll is a snapshot of the index, and a view is taken after it. The queue is not trimmed in
//! between, so a row with no entry in the view was delivered before the scroll and has not changed
//! since. The scroll must have exactly those rows' documents. Rows with an entry are skipped.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::freshness::ReadConsistency;
use outrigger_apply::storage;
use outrigger_apply::verify_result::VerifyResult;
use outrigger_index::definition::IndexDefinition;
use tokio::sync::oneshot;
use tokio::task::{block_in_place, yield_now};
use tokio::time::{sleep, timeout};

use crate::delivery_context::DeliveryContext;
use crate::delivery_state::build_verify_hash_prefix;
use crate::document_hashes::{Comparison, DocumentHashes, RowMatch, estimate_page_size};
use crate::driver::{Command, DriverHandle};
use crate::error::{DeliverError, Result};
use crate::request::Request;
use crate::storage::TableView;
use crate::store_adapter::SearchIndexView;

const WAIT_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The result has no table or index name.
pub async fn verify_index(
    context: &DeliveryContext,
    definition: &IndexDefinition,
    driver: &DriverHandle,
) -> Result<VerifyResult> {
    let (cluster, store) = (&context.cluster, &context.store);
    let build_error = || {
        DeliverError::new_unavailable(
            format!(
                "index {} is being filled or is blocked, so it cannot be compared",
                definition.name
            ),
            "try again once `outrigger status` shows it as ready; on a standby, it also needs `takeover_ready`",
        )
    };
    let wait_until_comparable = async {
        loop {
            if let Some(comparable) = open_comparable_view(context, definition, driver).await? {
                return Result::<_>::Ok(comparable);
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let (view, index) =
        timeout(WAIT_TIMEOUT, wait_until_comparable).await.map_err(|_| build_error())??;
    let memory_bytes = context.compute_memory_per_index(&context.view_registry.get_metadata());
    let page_size = block_in_place(|| estimate_page_size(&*view, memory_bytes))?;
    let listed_index =
        cluster.list_indexes(&definition.name).await?.into_iter().find(|it| it.name == index);
    let source_rewriter = listed_index.ok_or(DeliverError::IndexLost)?.details.source_rewriter;

    let (reply, trim_pause) = oneshot::channel();
    _ = driver.commands.send(Command::PauseTrimming(reply));
    let trim_pause = trim_pause.await.map_err(|_| build_error())?;
    cluster.execute_request(Request::Refresh { index: index.clone() }).await?;
    let mut page = cluster
        .execute_request(Request::OpenScroll { index: index.clone(), page_size })
        .await?
        .into_page()?;
    let comparable = timeout(WAIT_TIMEOUT, open_comparable_view(context, definition, driver))
        .await
        .map_err(|_| build_error())??;
    let (view, _) = comparable.filter(|(_, name)| *name == index).ok_or_else(build_error)?;
    let mut cursor = trim_pause.cursor.clone();
    drop(trim_pause);

    let hashes = block_in_place(|| {
        DocumentHashes::new(store, &build_verify_hash_prefix(), Comparison::Bodies)
    })?;
    let hashes = std::mem::DropGuard::new(hashes, |hashes| _ = hashes.delete_all(store));
    while !page.hits.is_empty() {
        block_in_place(|| hashes.add_hits(store, &page.hits))?;
        page = cluster
            .execute_request(Request::ContinueScroll { scroll_id: page.scroll_id })
            .await?
            .into_page()?;
    }
    run_scan(&mut cursor, |next_key| hashes.skip_queued_rows(store, &*view, next_key)).await?;
    let mut result = VerifyResult {
        position: view.get_info().position,
        note: source_rewriter
            .map(|cause| format!("only ids are compared, because {cause} changes `_source`")),
        ..VerifyResult::default()
    };
    let format_id = |id: &[u8]| format!("_id = {:.80}", String::from_utf8_lossy(id));
    let mut count_row = |id: &[u8], _: &[u8], row_match| {
        result.checked += 1;
        match row_match {
            RowMatch::Missing => result.missing.add_mismatch(|| format_id(id)),
            RowMatch::Different if source_rewriter.is_none() => {
                result.different.add_mismatch(|| format_id(id))
            }
            RowMatch::Different | RowMatch::Equal => {}
        }
    };
    run_scan(&mut Vec::new(), |next_key| {
        hashes.compare_rows(store, &*view, next_key, &mut count_row)
    })
    .await?;
    let mut count_extra = |id: &[u8]| {
        result.extra.add_mismatch(|| format_id(id));
        ControlFlow::Continue(())
    };
    run_scan(&mut Vec::new(), |next_key| hashes.scan_extra_ids(store, next_key, &mut count_extra))
        .await?;
    Ok(result)
}

/// Returns a view with every commit so far and the live index's name, if the queue continues that index.
async fn open_comparable_view(
    context: &DeliveryContext,
    definition: &IndexDefinition,
    driver: &DriverHandle,
) -> Result<Option<(Arc<dyn TableView>, String)>> {
    let consistency =
        ReadConsistency { strong_since: Some(Instant::now()), ..ReadConsistency::default() };
    let view = context.view_registry.wait_for_view(Some(&definition.table), &consistency).await;
    let (Ok(view), Some(report)) = (view, driver.report.borrow().clone()) else { return Ok(None) };
    let is_continued =
        if report.is_standby { report.is_takeover_ready } else { report.stats.is_delivering };
    let view = SearchIndexView::open(&context.store, view, report.queue)?.filter(|_| is_continued);
    let comparable = view.zip(report.progress).filter(|(view, progress)| {
        view.get_info().is_loaded && progress.catalog_digest == view.compute_schema().catalog_digest
    });
    Ok(comparable.map(|(view, progress)| (view, progress.physical_index)))
}

/// Calls a resumable scan until it has finished.
async fn run_scan(
    next_key: &mut Vec<u8>,
    mut scan_batch: impl FnMut(&mut Vec<u8>) -> storage::Result<bool>,
) -> Result<()> {
    while !block_in_place(|| scan_batch(next_key))? {
        yield_now().await;
    }
    Ok(())
}
