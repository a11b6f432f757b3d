//! Admission control for lookups.
//!
//! A lookup is pending from its arrival to its last row, and counts against a global limit and one
//! for its index. If it does not end within its first block, it needs one of the index's scan permits.
//! They are granted in order of arrival, so that under overload some lookups finish instead of all
//! being late. An index has only one more permit than there are scan threads, so no index starves
//! another.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::budget::{Quota, Reservation};
use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::metrics::{Labels, build_labels};
use crate::scan_threads::{acquire_permit, get_scan_thread_count};

pub struct AdmissionController {
    pending_quota: Arc<Quota>,
    max_pending_per_index: usize,
    /// Keyed by index name. Names come from the schema, never from a client, so the map stays small.
    limiters: Mutex<HashMap<String, Arc<IndexLimiter>>>,
    pub latencies: Family<Labels, Histogram>,
}

/// The limits of one index, or of the row key of one table.
pub struct IndexLimiter {
    pub name: String,
    pub pending_quota: Arc<Quota>,
    /// Seconds from arrival to the last row.
    pub latency: Histogram,
    scan_semaphore: Arc<Semaphore>,
}

/// Counts a lookup as pending until it is dropped.
pub struct PendingPermit {
    _index_reservation: Option<Reservation>,
    _global_reservation: Reservation,
}

pub type ScanPermit = OwnedSemaphorePermit;

impl AdmissionController {
    pub fn new(max_pending: usize, max_pending_per_index: usize) -> Self {
        AdmissionController {
            pending_quota: Quota::new(max_pending),
            max_pending_per_index,
            limiters: Mutex::default(),
            latencies: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.000_016, 2.5, 16))
            }),
        }
    }

    pub fn get_limiter(&self, name: &str) -> Arc<IndexLimiter> {
        let mut limiters = self.limiters.lock();
        if let Some(limiter) = limiters.get(name) {
            return limiter.clone();
        }
        let limiter = Arc::new(IndexLimiter {
            name: name.to_owned(),
            pending_quota: Quota::new(self.max_pending_per_index),
            latency: self.latencies.get_or_create(&build_labels("index", name)).clone(),
            scan_semaphore: Arc::new(Semaphore::new(get_scan_thread_count() + 1)),
        });
        limiters.insert(name.to_owned(), limiter.clone());
        limiter
    }

    pub fn list_limiters(&self) -> Vec<Arc<IndexLimiter>> {
        self.limiters.lock().values().cloned().collect()
    }

    /// `limiter` is `None` for work that precedes the choice of an index.
    pub fn admit_lookup(
        &self,
        limiter: Option<&IndexLimiter>,
    ) -> Result<PendingPermit, ClientError> {
        let overload_error = |quota: &Quota, scope: &str, setting: &str| {
            let message = format!("overloaded: {} lookups are pending {scope}", quota.get_limit());
            ClientError::new(SqlState::INSUFFICIENT_RESOURCES, message)
                .with_hint(format!("Try again shortly, or raise the setting `{setting}`."))
        };
        let reserve_for_index = |limiter: &IndexLimiter| {
            limiter.pending_quota.reserve(1).map_err(|_| {
                overload_error(
                    &limiter.pending_quota,
                    &format!("on {}", limiter.name),
                    "max_pending_per_index",
                )
            })
        };
        Ok(PendingPermit {
            _index_reservation: limiter.map(reserve_for_index).transpose()?,
            _global_reservation: (self.pending_quota.reserve(1))
                .map_err(|_| overload_error(&self.pending_quota, "in all", "max_pending"))?,
        })
    }
}

impl IndexLimiter {
    pub async fn acquire_scan_permit(&self) -> ScanPermit {
        acquire_permit(&self.scan_semaphore).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn index_at_pending_limit_does_not_block_other_indexes() {
        let admission = AdmissionController::new(3, 2);
        let (hot_limiter, other_limiter) =
            (admission.get_limiter("hot"), admission.get_limiter("other"));
        let admit = |limiter: &IndexLimiter| {
            admission.admit_lookup(Some(limiter)).map_err(|error| error.message)
        };
        let permits = [admit(&hot_limiter).unwrap(), admit(&hot_limiter).unwrap()];
        assert_eq!(admit(&hot_limiter).err().unwrap(), "overloaded: 2 lookups are pending on hot");
        let _third_permit = admit(&other_limiter).unwrap();
        assert_eq!(
            admit(&other_limiter).err().unwrap(),
            "overloaded: 3 lookups are pending in all"
        );
        assert_eq!(other_limiter.pending_quota.get_used_amount(), 1);
        drop(permits);
        assert!(admit(&hot_limiter).is_ok());
    }
}
