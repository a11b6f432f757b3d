//! Dispatches control requests to the follower and to search delivery.

use anyhow::anyhow;
use outrigger_apply::status::Status;
use outrigger_follower::{FollowerHandle, VerifyRequest, VerifyResult};
use outrigger_opensearch::QuarantineListing;

use super::QuarantineRequest;
use crate::exit::convert_delivery_error;

/// Handles to the running follower and, if `opensearch` is set, to its delivery service.
#[derive(Clone)]
pub struct ServiceHandles {
    pub follower: FollowerHandle,
    pub delivery: Option<outrigger_opensearch::Handle>,
}

impl ServiceHandles {
    pub fn get_status(&self) -> Status {
        let mut status = self.follower.get_status();
        self.delivery.iter().for_each(|delivery| delivery.add_delivery_status(&mut status));
        status
    }

    /// Compares the stored rows with the source, then the search indexes with the stored rows.
    pub async fn verify_indexes(
        &self,
        request: VerifyRequest,
        on_progress: impl Fn(f64) + Send + Sync,
    ) -> anyhow::Result<Vec<VerifyResult>> {
        let mut results = self.follower.verify_indexes(request.clone(), on_progress).await?;
        let Some(delivery) = &self.delivery else { return Ok(results) };
        let mut index = 0;
        while let Some(table_result) = results.get(index) {
            index += 1;
            // Skip tables under repair, since reloading a table also reindexes its search indexes.
            if table_result.index.is_none() && !table_result.repairing {
                let search_results = delivery
                    .verify_indexes(&table_result.table, &request.indexes, request.repair)
                    .await;
                results.splice(index..index, search_results);
            }
        }
        Ok(results)
    }

    pub async fn query_quarantine(
        &self,
        request: QuarantineRequest,
    ) -> anyhow::Result<Vec<QuarantineListing>> {
        let delivery = self.delivery.as_ref();
        let delivery = delivery.ok_or(anyhow!("the follower runs without `opensearch`"))?;
        if request.retry {
            delivery.retry_quarantine(&request.indexes).await.map_err(convert_delivery_error)?;
        }
        delivery.list_quarantine(&request.indexes, request.limit).map_err(convert_delivery_error)
    }
}
