//! The two tasks of the replication connection: receiving frames, and sending status updates.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use outrigger_pg::position::Lsn;
use outrigger_source::pgoutput::{self, Message};
use outrigger_source::{Frame, FrameBatch, StreamWriter};
use tokio::sync::{Semaphore, watch};

use super::history_check::CheckedStream;
use crate::channels::SessionChannels;
use crate::commands::{ReceivedFrames, WriterInput};
use crate::context::FollowerContext;
use crate::error::{FollowError, Result, run_with_timeout};

/// Each periodic status update requests a reply, but a walsender that is decoding can be slow to
/// send one. The probe detects an unreachable source much sooner.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(60);
const FEEDBACK_INTERVAL: Duration = Duration::from_secs(1);

/// A change that is sent this long after its commit is part of a backlog.
const BACKLOG_THRESHOLD_MICROS: i64 = 50_000;

/// The walsender makes one system call per message, and a reader that wakes for each halves its
/// speed. So under a backlog, a short read is followed by a pause in which its buffer fills.
const BACKLOG_READ_DELAY: Duration = Duration::from_millis(20);
const SHORT_READ_BYTES: usize = 8 << 10;

/// The memory of one queued [`ReceivedFrames`], apart from its frames.
const QUEUE_OVERHEAD_BYTES: usize = 256;

/// Queues the stream's frames for the writer, and stops reading while that queue is full.
pub async fn receive_frames(
    context: Arc<FollowerContext>,
    channels: Arc<SessionChannels>,
    mut reader: CheckedStream,
) -> Result<()> {
    let capacity = context.options.get_queue_bytes();
    let queue_permits = Arc::new(Semaphore::new(capacity));
    let mut progress = StreamProgress::default();
    loop {
        let frames = run_with_timeout(RECEIVE_TIMEOUT, async {
            reader.read_frames().await.map_err(FollowError::from_stream_error)
        })
        .await?;
        if progress.record_frames(&frames)? {
            channels.feedback_requested.notify_one();
        }
        channels.received_lsn.fetch_max(progress.received_lsn.0, Ordering::Relaxed);
        context.health.lock().set_received_lsn(progress.received_lsn);
        let byte_count = frames.len();
        let permit_count = (byte_count + QUEUE_OVERHEAD_BYTES).min(capacity) as u32;
        let Ok(queue_permits) = Arc::clone(&queue_permits).acquire_many_owned(permit_count).await
        else {
            return Ok(());
        };
        let (received_at, has_backlog, is_short) =
            (Instant::now(), progress.has_backlog, byte_count < SHORT_READ_BYTES);
        let is_low_volume = is_short && !has_backlog;
        channels.send_input(WriterInput::Stream(ReceivedFrames {
            frames,
            received_at,
            has_backlog,
            is_low_volume,
            _queue_permit: queue_permits,
        }));
        if has_backlog && is_short {
            tokio::time::sleep(BACKLOG_READ_DELAY).await;
        }
    }
}

#[derive(Default)]
struct StreamProgress {
    received_lsn: Lsn,
    committed_at: i64,
    has_backlog: bool,
}

impl StreamProgress {
    /// Returns whether the source requested a status update.
    fn record_frames(&mut self, frames: &FrameBatch) -> Result<bool> {
        let mut is_reply_requested = false;
        for frame in frames.iter() {
            match frame? {
                Frame::Keepalive { wal_end, reply_requested } => {
                    self.received_lsn = self.received_lsn.max(wal_end);
                    self.has_backlog = false;
                    is_reply_requested |= reply_requested;
                }
                Frame::Data { send_time: sent_at, message, .. } => {
                    if let [b'B' | b'C', ..] = message {
                        match pgoutput::parse(message)? {
                            Message::Begin(commit) => self.committed_at = commit.time,
                            Message::Commit { end_lsn } => {
                                self.received_lsn = self.received_lsn.max(end_lsn)
                            }
                            _ => {}
                        }
                    }
                    self.has_backlog =
                        sent_at.saturating_sub(self.committed_at) > BACKLOG_THRESHOLD_MICROS;
                }
            }
        }
        Ok(is_reply_requested)
    }
}

/// Acknowledges `durable_lsn` to the source. It never waits for the store.
pub async fn send_feedback(
    context: &FollowerContext,
    channels: &SessionChannels,
    feedback: &mut StreamWriter,
    mut durable_lsn: watch::Receiver<Lsn>,
) -> Result<()> {
    let mut ticks = tokio::time::interval(FEEDBACK_INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let needs_reply = tokio::select! {
            _ = ticks.tick() => true,
            _ = durable_lsn.changed() => false,
            () = channels.feedback_requested.notified() => false,
        };
        let durable_lsn = *durable_lsn.borrow_and_update();
        let received_lsn = Lsn(channels.received_lsn.load(Ordering::Relaxed));
        feedback.send_status_update(received_lsn, durable_lsn, needs_reply).await?;
        context.health.lock().positions.acknowledged = Some(durable_lsn);
    }
}
