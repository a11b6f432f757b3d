//! The only thread that writes to the store.
//!
//! It decides when a batch ends: at once while the stream is idle, and late under a backlog. Every
//! other change to the store also runs here, between transactions: commands, catalog snapshots and
//! maintenance.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_index::metadata::Metadata;
use outrigger_source::Frame;
use outrigger_source::pgoutput::{self, Message};
use tokio::sync::mpsc::UnboundedReceiver;

use crate::channels::SessionChannels;
use crate::commands::{QueuedCommand, ReceivedFrames, WriterCommand, WriterInput};
use crate::context::FollowerContext;
use crate::disk_space;
use crate::error::{FollowError, Result};
use crate::replication_runtime::{ReplicationRuntime, RuntimeDriver};

mod catalog_snapshots;
mod changes;
mod committer;
mod decode;
mod maintenance;
mod pin;

use catalog_snapshots::CatalogSnapshotQueue;
use committer::Committer;
use decode::Decoder;
use maintenance::MaintenanceSchedule;
use pin::ViewPins;

/// How long a batch may stay open under a backlog.
const MAX_BACKLOG_BATCH_DELAY: Duration = Duration::from_millis(900);
/// How long a batch may stay open otherwise, while more input is queued.
const MAX_BATCH_DELAY: Duration = Duration::from_millis(10);
/// Frames that were queued for this long show that the writer is the bottleneck.
const QUEUE_BACKLOG_THRESHOLD: Duration = Duration::from_millis(50);
/// The minimum interval between commits that only advance the position.
const IDLE_WRITE_INTERVAL: Duration = Duration::from_millis(250);

pub struct Writer {
    committer: Committer,
    inputs: UnboundedReceiver<WriterInput>,
    decoder: Decoder,
    commands: Vec<QueuedCommand>,
    catalog_snapshots: CatalogSnapshotQueue,
    pins: ViewPins,
    maintenance: MaintenanceSchedule,
    has_backlog: bool,
}

impl Writer {
    pub fn new(
        context: Arc<FollowerContext>,
        channels: Arc<SessionChannels>,
        (checkpoint, metadata): (Checkpoint, Metadata),
        inputs: UnboundedReceiver<WriterInput>,
        replication_runtime: ReplicationRuntime,
    ) -> Result<Writer> {
        Ok(Writer {
            committer: Committer::new(
                context,
                channels,
                replication_runtime,
                checkpoint,
                metadata,
            )?,
            inputs,
            decoder: Decoder::default(),
            commands: Vec::new(),
            catalog_snapshots: CatalogSnapshotQueue::default(),
            pins: ViewPins::default(),
            maintenance: MaintenanceSchedule::default(),
            has_backlog: false,
        })
    }

    pub fn run(mut self) -> Result<()> {
        match self.process_inputs() {
            // The catalog task has ended with the session. The open transaction will be sent again.
            Err(FollowError::NotConnected) => Ok(()),
            result => result,
        }
    }

    fn process_inputs(&mut self) -> Result<()> {
        self.committer.declare_indexes();
        self.committer.commit_batch()?;
        loop {
            let is_stopping = self.committer.channels.is_stopping();
            if is_stopping && self.committer.applier.is_at_transaction_boundary() {
                return self.committer.commit_batch();
            }
            let input = match self.inputs.try_recv().ok() {
                None if is_stopping => return Ok(()),
                None => self.wait_for_input()?,
                input => input,
            };
            match input {
                Some(WriterInput::Stream(received_frames)) => {
                    self.apply_frames(&received_frames)?
                }
                Some(WriterInput::Command(command)) => self.commands.push(command),
                Some(WriterInput::Wake) | None => {}
            }
            self.run_due_work()?;
        }
    }

    /// For an empty input queue: ends the batch, then waits for input or until other work is due.
    fn wait_for_input(&mut self) -> Result<Option<WriterInput>> {
        if !self.committer.applier.is_at_transaction_boundary() {
            return Ok(self.receive_input(Duration::MAX));
        }
        if self.has_backlog
            && self.committer.applier.has_changes()
            && let Some(input) = self.receive_input(QUEUE_BACKLOG_THRESHOLD)
        {
            return Ok(Some(input));
        }
        let committer = &mut self.committer;
        committer.commit_changes()?;
        let needs_maintenance = committer.applier.needs_maintenance();
        let timeout = if needs_maintenance && self.maintenance.skip_step_delay() {
            Duration::ZERO
        } else if needs_maintenance
            || committer.last_commit.is_unvalidated
            || committer.has_unwritten_position()
        {
            IDLE_WRITE_INTERVAL
        } else {
            Duration::MAX
        };
        Ok(self.receive_input(timeout))
    }

    fn receive_input(&mut self, timeout: Duration) -> Option<WriterInput> {
        let input = async { tokio::time::timeout(timeout, self.inputs.recv()).await.ok()? };
        self.committer.replication_runtime.block_on(input)
    }

    fn apply_frames(&mut self, received_frames: &ReceivedFrames) -> Result<()> {
        self.has_backlog = received_frames.has_backlog
            || received_frames.received_at.elapsed() > QUEUE_BACKLOG_THRESHOLD;
        self.select_runtime_driver(received_frames.is_low_volume);
        for frame in received_frames.frames.iter() {
            let committer = &mut self.committer;
            let (message, lsn) = match frame? {
                Frame::Data { start_lsn, message, .. } => (message, start_lsn),
                Frame::Keepalive { wal_end, .. } => {
                    committer.applier.advance_position(wal_end);
                    continue;
                }
            };
            match pgoutput::parse(message)? {
                Message::Begin(commit) => {
                    self.pins.pin_before_commit(committer, commit)?;
                    committer.applier.begin_transaction(commit);
                }
                Message::Commit { end_lsn } => {
                    committer.end_transaction(end_lsn)?;
                    self.run_due_work()?;
                    if self.committer.channels.is_stopping() {
                        break;
                    }
                }
                message => {
                    let (decoder, snapshots) = (&mut self.decoder, &mut self.catalog_snapshots);
                    changes::apply_message(committer, decoder, snapshots, message, lsn)?;
                }
            }
        }
        Ok(())
    }

    fn select_runtime_driver(&self, is_low_volume: bool) {
        let Committer { applier, channels, .. } = &self.committer;
        let has_spare_capacity = is_low_volume && !self.has_backlog && !applier.needs_maintenance();
        self.committer.replication_runtime.set_driver(|| {
            match has_spare_capacity && !channels.is_stopping() {
                true => RuntimeDriver::Writer,
                false => RuntimeDriver::DedicatedThread,
            }
        });
    }

    /// Between transactions: commits the batch if it is due, then runs all other work that is due.
    fn run_due_work(&mut self) -> Result<()> {
        let committer = &mut self.committer;
        if !committer.applier.is_at_transaction_boundary() {
            return Ok(());
        }
        let now = Instant::now();
        let is_commit_due = if committer.applier.has_changes() {
            let max_delay =
                if self.has_backlog { MAX_BACKLOG_BATCH_DELAY } else { MAX_BATCH_DELAY };
            committer.applier.is_batch_full()
                || now >= *committer.batch_started_at.get_or_insert(now) + max_delay
        } else {
            now >= committer.last_commit.committed_at + IDLE_WRITE_INTERVAL
                && committer.has_unwritten_position()
        };
        if is_commit_due {
            committer.commit_batch()?;
        }
        self.catalog_snapshots.apply_due_snapshots(committer)?;
        self.pins.complete_pins(committer)?;
        let position = committer.applier.get_position();
        while let Some(index) = self.commands.iter().position(|it| it.min_lsn <= position) {
            let QueuedCommand { command, on_commit, .. } = self.commands.remove(index);
            self.committer.commit_changes()?;
            self.execute_command(command)?;
            self.committer.commit_changes()?;
            let _ = on_commit.send(());
        }
        self.maintenance.run_due_step(&mut self.committer, now)
    }

    fn execute_command(&mut self, command: WriterCommand) -> Result<()> {
        let committer = &mut self.committer;
        match command {
            WriterCommand::DeclareIndexes => committer.declare_indexes(),
            WriterCommand::SetLoadRanges(ends) => committer.applier.set_load_ranges(&ends),
            WriterCommand::ApplyChunk { chunk, reply } => {
                let metadata = committer.applier.get_metadata();
                let has_space = disk_space::admit_chunk(&committer.context, metadata, &chunk);
                let _ = reply.send(has_space && committer.applier.apply_chunk(*chunk)?);
            }
            WriterCommand::FinishLoad { generation_id, reply } => {
                let _ = reply.send(committer.applier.finish_load(generation_id)?);
            }
            WriterCommand::WriteCheckpoint => committer.commit_batch()?,
            WriterCommand::PinView(request) => self.pins.add_pin(committer, request),
            WriterCommand::DiscardTable(name) => {
                let view_registry = &committer.context.view_registry;
                view_registry.update_views(|views| views.revoke_tables(|table| *table == name));
                committer.discard_from_schema(|draft| _ = draft.tables.remove(&name));
            }
            WriterCommand::DiscardIndexes(names) => committer.discard_from_schema(|draft| {
                for copy in draft.iter_tables_mut() {
                    copy.table.indexes.retain(|index| !names.contains(&index.definition.name));
                }
            }),
        }
        Ok(())
    }
}
