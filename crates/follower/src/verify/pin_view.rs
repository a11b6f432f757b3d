//! Opens a snapshot on the source, and gets the read view that equals it from the writer.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use outrigger_apply::freshness::ViewMetadata;
use outrigger_pg::position::Lsn;
use outrigger_source::SqlConnection;
use outrigger_store::ReadView;
use tokio::sync::oneshot;

use crate::channels::SessionChannels;
use crate::commands::{PinRequest, WriterCommand, WriterInput};
use crate::error::{FollowError, Result};

/// How long the snapshot stays open on the source while the stream catches up with it.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(120);
/// How long the writer pauses for the snapshot, in addition to twice the time of the last attempt.
const MIN_PAUSE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_PAUSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ATTEMPT_COUNT: usize = 100;

/// On success, the snapshot stays open on `sql`.
pub async fn pin_view(
    channels: &SessionChannels,
    slot: &str,
    sql: &mut SqlConnection,
) -> Result<Arc<ReadView>> {
    let create_error = |reason: &str| FollowError::Unverifiable(reason.to_owned());
    let mut pause_timeout = MIN_PAUSE_TIMEOUT;
    for _ in 0..MAX_ATTEMPT_COUNT {
        let (on_pause, pause_receiver) = oneshot::channel();
        let (snapshot_sender, snapshot_receiver) = mpsc::channel();
        let (reply, view_receiver) = oneshot::channel();
        let request = PinRequest { on_pause, snapshot_receiver, pause_timeout, reply };
        let command_result = channels.send_command(Lsn(0), WriterCommand::PinView(request));
        pause_receiver.await?;
        let paused_at = Instant::now();
        let snapshot_position = sql.begin_snapshot().await?;
        pause_timeout = (MIN_PAUSE_TIMEOUT + 2 * paused_at.elapsed()).min(MAX_PAUSE_TIMEOUT);
        let end_lsn = channels.request_visible_lsn(&snapshot_position);
        let _ = snapshot_sender.send((snapshot_position.snapshot, end_lsn));
        command_result.await?;
        channels.send_input(WriterInput::Wake);
        let Ok(view) = tokio::time::timeout(CATCH_UP_TIMEOUT, view_receiver).await else {
            return Err(create_error("the follower is too far behind the source"));
        };
        let Ok(view) = view else {
            sql.end_snapshot().await?;
            continue;
        };
        // The view's schema may lack DDL that the snapshot already sees.
        let catalog_snapshot = channels.catalog_snapshot.borrow().clone();
        let watched_objects = catalog_snapshot.map(|it| it.watched_objects.clone());
        let probe = sql.probe_freshness(slot, &watched_objects.unwrap_or_default()).await?;
        let version = view.get_catalog_version().filter(|version| version.is_complete);
        if version.is_none_or(|version| version.fingerprint.tables != probe.fingerprint.tables) {
            return Err(create_error("the schema is changing"));
        }
        return Ok(view);
    }
    Err(create_error("no snapshot on the source matched a position"))
}
