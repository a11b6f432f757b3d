//! The inputs of the writer thread: frames of the stream, and the commands of other tasks.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use outrigger_apply::applier::{LoadedChunk, RowKeyValues};
use outrigger_index::ids::GenerationId;
use outrigger_pg::names::TableName;
use outrigger_pg::position::{Lsn, PgSnapshot};
use outrigger_source::FrameBatch;
use outrigger_store::ReadView;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

pub enum WriterInput {
    Stream(ReceivedFrames),
    Command(QueuedCommand),
    /// There is a new catalog snapshot, or the session is ending.
    Wake,
}

pub struct ReceivedFrames {
    pub frames: FrameBatch,
    pub received_at: Instant,
    /// Whether the source sent them long after their commit.
    pub has_backlog: bool,
    /// Whether the stream is so slow that reading ahead gains nothing.
    pub is_low_volume: bool,
    pub _queue_permit: OwnedSemaphorePermit,
}

/// The writer commits its batch, executes the command between two transactions, and commits again.
pub struct QueuedCommand {
    pub command: WriterCommand,
    /// The command waits until the stream has reached this position.
    pub min_lsn: Lsn,
    pub on_commit: oneshot::Sender<()>,
}

pub enum WriterCommand {
    /// Adds the new definitions of the accepted indexes file to the schema.
    DeclareIndexes,
    /// Gives each generation the tuple id up to which its load must read.
    SetLoadRanges(Vec<(GenerationId, u64)>),
    /// Replies false if the disk lacks space or the chunk is outdated, so it must be read again.
    ApplyChunk {
        chunk: Box<LoadedChunk>,
        reply: oneshot::Sender<bool>,
    },
    /// Ends the load of a generation, or replies with the keys of rows that are still incomplete.
    FinishLoad {
        generation_id: GenerationId,
        reply: oneshot::Sender<Vec<RowKeyValues>>,
    },
    /// Stores the position, even if no row has changed.
    WriteCheckpoint,
    PinView(PinRequest),
    /// Revokes and removes a table with corrupt rows. The next catalog snapshot loads it again.
    DiscardTable(TableName),
    /// Removes corrupt indexes by name. The next catalog snapshot backfills them.
    DiscardIndexes(Vec<String>),
}

/// Asks for the read view that equals a snapshot on the source. See `writer::pin`.
pub struct PinRequest {
    /// Signals that the writer has paused, so that the snapshot can be taken.
    pub on_pause: oneshot::Sender<()>,
    /// Delivers the snapshot, and an LSN after every commit that it sees.
    pub snapshot_receiver: mpsc::Receiver<(PgSnapshot, Lsn)>,
    /// How long the writer waits on `snapshot_receiver`.
    pub pause_timeout: Duration,
    /// Dropped if no view equals the snapshot.
    pub reply: oneshot::Sender<Arc<ReadView>>,
}
