//! Flushes the store after builds, and stops the follower when it must be reopened or discarded.
//!
//! The error may come from the writer, a lookup, delivery or a compaction: the store records them
//! all. A full disk needs no reopening, unless RocksDB fails to resume once there is space.

use std::time::{Duration, Instant};

use outrigger_store::{Failure, FailureKind, Store, StoreError};
use tokio_util::sync::CancellationToken;

use crate::context::FollowerContext;
use crate::disk_space;
use crate::error::{FollowError, Result};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// RocksDB tries to resume every 5 s. It never does after an exceeded quota or a failed fsync.
const RESUME_TIMEOUT: Duration = Duration::from_secs(6);

/// Cancels `cancel` once [`get_fatal_error`] returns an error.
pub async fn run(context: &FollowerContext, cancel: &CancellationToken) -> ! {
    let (mut has_space_since, mut build_count) = (None, count_builds(context));
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        // On another thread, since the disk may hang.
        let store = context.store.clone();
        let has_new_build =
            std::mem::replace(&mut build_count, count_builds(context)) != build_count;
        let check = tokio::task::spawn_blocking(move || {
            // The size of an index counts only table files. The store records a failure.
            let _ = has_new_build.then(|| store.flush(false));
            check_store(&store)
        });
        let persistent_failure = check.await;
        match persistent_failure.ok().flatten() {
            None => has_space_since = None,
            Some(failure) => {
                if has_space_since.get_or_insert_with(Instant::now).elapsed() > RESUME_TIMEOUT {
                    request_reopen(context, failure);
                }
            }
        }
        if get_fatal_error(context).is_some() {
            cancel.cancel();
        }
    }
}

fn count_builds(context: &FollowerContext) -> u64 {
    let metadata = context.view_registry.get_metadata();
    metadata.source_state.build_histories.values().map(|it| u64::from(it.build_count)).sum()
}

/// Returns the failure if the store refuses writes for lack of space although there is space.
fn check_store(store: &Store) -> Option<Failure> {
    let Err(error) = store.check_writable() else {
        if !store.is_disk_full() {
            store.allocate_reserve_file();
        }
        return None;
    };
    let failure = error.to_failure().filter(|failure| failure.kind == FailureKind::DiskFull)?;
    (!store.is_disk_full() && store.probe_disk().is_ok()).then_some(failure)
}

/// Fails if no further session can run on the open store.
pub fn handle_session_error(context: &FollowerContext, error: &FollowError) -> Result<()> {
    match error.to_store_failure() {
        Some(failure) if failure.kind != FailureKind::DiskFull => {
            context.store.record_failure(failure);
        }
        // The views of this process keep the dropped data, and RocksDB may refuse every write.
        Some(failure) if disk_space::has_dropped_indexes(context)? => {
            request_reopen(context, failure)
        }
        _ => {}
    }
    get_fatal_error(context).map_or(Ok(()), Err)
}

pub fn get_fatal_error(context: &FollowerContext) -> Option<FollowError> {
    let failure = context.store.get_failure().filter(|it| it.kind != FailureKind::DiskFull)?;
    Some(StoreError::Failed(failure).into())
}

fn request_reopen(context: &FollowerContext, failure: Failure) {
    context.store.record_failure(Failure { kind: FailureKind::Io, ..failure });
}
