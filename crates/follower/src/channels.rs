//! The channels and the shared state of the tasks of one session.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use outrigger_apply::freshness::{CatalogVersion, VisibilityBarrier};
use outrigger_apply::reconcile::{TargetSchema, TargetTable};
use outrigger_index::metadata::Metadata;
use outrigger_pg::Oid;
use outrigger_pg::position::{Lsn, PgSnapshot, SnapshotPosition};
use outrigger_source::{ResumeTokenCommit, Server, SqlConnection, WalBlockSize, WatchedObjects};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use crate::commands::{QueuedCommand, WriterCommand, WriterInput};
use crate::error::{FollowError, Result};

/// How long a catalog snapshot or `verify` waits for another session to flush the WAL it needs.
const FLUSH_DELAY: Duration = Duration::from_millis(20);

/// One read of the catalog, and the schema that follows from it.
pub struct CatalogSnapshot {
    /// Increases with each snapshot of a session.
    pub sequence_number: u64,
    pub watched_objects: WatchedObjects,
    pub version: Arc<CatalogVersion>,
    pub pg_snapshot: PgSnapshot,
    pub target_schema: TargetSchema,
    /// Metadata that is known to match `target_schema`, so that it need not be reconciled again.
    pub matching_metadata: Option<Arc<Metadata>>,
    /// Omitted from `target_schema` until the stream has been restarted.
    pub postponed_tables: Vec<TargetTable>,
    /// The writer applies the snapshot once the stream has reached this position.
    pub min_lsn: Lsn,
}

pub enum CatalogRequest {
    /// Asks for a catalog snapshot that is taken after the request.
    Read(Option<oneshot::Sender<Arc<CatalogSnapshot>>>),
    /// Asks whether one of these enum labels may have been renamed.
    CheckLabelRenames(BTreeSet<Oid>, oneshot::Sender<bool>),
}

pub type CatalogRequests = mpsc::UnboundedReceiver<CatalogRequest>;

/// WAL that a task waits for and that the source has not flushed.
#[derive(Clone, Copy)]
pub struct PendingFlush {
    pub lsn: Lsn,
    /// When the probe task flushes it, unless another commit has by then.
    pub deadline: Instant,
}

pub struct SessionChannels {
    pub server: Server,
    /// The pid of this session's walsender. A query on another node does not find it on the slot.
    pub sender_pid: i32,
    pub wal_block_size: WalBlockSize,
    pub catalog_snapshot: watch::Sender<Option<Arc<CatalogSnapshot>>>,
    /// The metadata of the last published view.
    pub metadata: watch::Sender<Arc<Metadata>>,
    /// The position of the last commit, which may not be durable yet.
    pub written_lsn: watch::Sender<Lsn>,
    /// The [`Lsn`] up to which the stream has been received.
    pub received_lsn: AtomicU64,
    pub pending_flush: Mutex<Option<PendingFlush>>,
    /// Makes the probe task recompute the time of its next probe.
    pub reschedule_probe: Notify,
    /// The source has requested a standby status update.
    pub feedback_requested: Notify,
    inputs: mpsc::UnboundedSender<WriterInput>,
    catalog_requests: mpsc::UnboundedSender<CatalogRequest>,
    barrier: Mutex<VisibilityBarrier>,
    last_token: Mutex<Option<ResumeTokenCommit>>,
    is_stopping: AtomicBool,
}

impl SessionChannels {
    pub fn new(
        server: Server,
        sender_pid: i32,
        wal_block_size: WalBlockSize,
        position: Lsn,
    ) -> (Arc<SessionChannels>, mpsc::UnboundedReceiver<WriterInput>, CatalogRequests) {
        let (inputs, input_receiver) = mpsc::unbounded_channel();
        let (catalog_requests, request_receiver) = mpsc::unbounded_channel();
        let channels = SessionChannels {
            server,
            sender_pid,
            wal_block_size,
            catalog_snapshot: watch::Sender::default(),
            metadata: watch::Sender::default(),
            written_lsn: watch::Sender::new(position),
            received_lsn: AtomicU64::new(position.0),
            pending_flush: Mutex::default(),
            reschedule_probe: Notify::new(),
            feedback_requested: Notify::new(),
            inputs,
            catalog_requests,
            barrier: Mutex::default(),
            last_token: Mutex::default(),
            is_stopping: AtomicBool::new(false),
        };
        (Arc::new(channels), input_receiver, request_receiver)
    }

    /// Drops `input` if the writer has ended, which also ends the session.
    pub fn send_input(&self, input: WriterInput) {
        let _ = self.inputs.send(input);
    }

    /// Fails unless `slot_holder` is this session's walsender, so the query ran on the followed node.
    pub fn check_sender(&self, slot_holder: Option<i32>) -> Result<()> {
        if slot_holder == Some(self.sender_pid) { Ok(()) } else { Err(FollowError::WalSenderLost) }
    }

    pub fn stop_writer(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
        self.send_input(WriterInput::Wake);
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Queues `command` at once. The future resolves when its effects are committed.
    pub fn send_command(
        &self,
        min_lsn: Lsn,
        command: WriterCommand,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (on_commit, commit_receiver) = oneshot::channel();
        self.send_input(WriterInput::Command(QueuedCommand { command, min_lsn, on_commit }));
        async { Ok(commit_receiver.await?) }
    }

    /// [`Self::send_command`] for a command that has a reply.
    pub async fn request_from_writer<T>(
        &self,
        min_lsn: Lsn,
        create_command: impl FnOnce(oneshot::Sender<T>) -> WriterCommand,
    ) -> Result<T> {
        let (reply, reply_receiver) = oneshot::channel();
        self.send_command(min_lsn, create_command(reply)).await?;
        Ok(reply_receiver.await?)
    }

    pub fn request_catalog_read(&self) {
        let _ = self.catalog_requests.send(CatalogRequest::Read(None));
    }

    /// Blocks the thread until the catalog task replies to a request.
    pub fn request_from_catalog<T>(
        &self,
        create_request: impl FnOnce(oneshot::Sender<T>) -> CatalogRequest,
    ) -> Result<T> {
        let (reply, reply_receiver) = oneshot::channel();
        let _ = self.catalog_requests.send(create_request(reply));
        Ok(reply_receiver.blocking_recv()?)
    }

    /// The position at which the stream has every commit that `snapshot_position` sees.
    pub fn get_visible_lsn(&self, snapshot_position: &SnapshotPosition) -> Lsn {
        self.barrier.lock().compute_position(snapshot_position)
    }

    /// [`Self::get_visible_lsn`], and makes sure that the source flushes its WAL up to that position.
    pub fn request_visible_lsn(&self, snapshot_position: &SnapshotPosition) -> Lsn {
        let lsn = self.get_visible_lsn(snapshot_position);
        if lsn > snapshot_position.flush_lsn {
            self.schedule_flush(lsn, FLUSH_DELAY);
        }
        lsn
    }

    /// Commits a resume token. Returns the position at which the stream has it.
    pub async fn write_resume_token(&self, sql: &SqlConnection, slot: &str) -> Result<Lsn> {
        let token = sql.write_resume_token(slot).await?;
        self.check_sender(token.slot_active_pid)?;
        Ok(self.last_token.lock().insert(token).position)
    }

    /// [`Self::write_resume_token`], unless the last token follows every commit that `snapshot` sees.
    pub async fn ensure_resume_token(
        &self,
        sql: &SqlConnection,
        slot: &str,
        snapshot: &PgSnapshot,
    ) -> Result<Lsn> {
        let last_token = self.last_token.lock().clone();
        match last_token.filter(|token| token.covers_snapshot(snapshot)) {
            Some(token) => Ok(token.position),
            None => self.write_resume_token(sql, slot).await,
        }
    }

    pub fn schedule_flush(&self, lsn: Lsn, delay: Duration) {
        let mut pending_flush = self.pending_flush.lock();
        let deadline = Instant::now() + delay;
        let previous_flush = pending_flush.unwrap_or(PendingFlush { lsn, deadline });
        *pending_flush = Some(PendingFlush {
            lsn: lsn.max(previous_flush.lsn),
            deadline: deadline.min(previous_flush.deadline),
        });
        self.reschedule_probe.notify_one();
    }
}
