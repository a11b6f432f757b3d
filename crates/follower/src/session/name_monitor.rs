//! Requests a catalog read after DDL on a type, function or operator that no followed table
//! refers to. While the source writes no WAL, it sends no query.

use std::time::Duration;

use outrigger_source::SqlConnection;

use super::probe;
use crate::channels::SessionChannels;
use crate::error::{Result, run_with_timeout};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A commit can be streamed before it is visible, so one check after it is not enough.
const CHECKS_PER_COMMIT: usize = 2;

pub async fn run(channels: &SessionChannels, sql: &SqlConnection) -> Result<()> {
    let mut commits = channels.written_lsn.subscribe();
    while commits.changed().await.is_ok() {
        for _ in 0..CHECKS_PER_COMMIT {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let Some(catalog_snapshot) = channels.catalog_snapshot.borrow().clone() else {
                continue;
            };
            if run_with_timeout(
                probe::PROBE_TIMEOUT,
                sql.has_names_digest_changed(&catalog_snapshot.watched_objects),
            )
            .await?
            {
                channels.request_catalog_read();
            }
        }
    }
    Ok(())
}
