//! Reads the stream up to the checkpoint, if the slot is behind it. See [`HistoryCheck`].
//!
//! This runs before all other tasks of a session, so that nothing is acknowledged, delivered or
//! marked fresh because of a source with a different history.

use std::collections::VecDeque;
use std::time::Duration;

use outrigger_apply::resume::HistoryCheck;
use outrigger_apply::status::State;
use outrigger_pg::position::Lsn;
use outrigger_source::pgoutput::{self, Message};
use outrigger_source::{Frame, FrameBatch, SourceError, SqlConnection, StreamReader, StreamWriter};

use super::{catalog_reader, probe};
use crate::channels::SessionChannels;
use crate::context::FollowerContext;
use crate::error::{FollowError, Result, run_with_timeout};

const KEEPALIVE_INTERVAL: Duration = Duration::from_millis(250);

/// The stream from the checkpoint on.
pub struct CheckedStream {
    /// Frames after the checkpoint, and earlier Relation messages, which are sent only once.
    buffered_frames: VecDeque<FrameBatch>,
    reader: StreamReader,
}

impl CheckedStream {
    pub async fn read_frames(&mut self) -> Result<FrameBatch, SourceError> {
        match self.buffered_frames.pop_front() {
            Some(frames) => Ok(frames),
            None => self.reader.read_frames().await,
        }
    }
}

pub async fn run(
    context: &FollowerContext,
    channels: &SessionChannels,
    sql: &SqlConnection,
    history_check: HistoryCheck,
    reader: StreamReader,
    feedback: &mut StreamWriter,
) -> Result<CheckedStream> {
    tokio::select! {
        biased;
        result = read_to_checkpoint(history_check, reader) => result,
        Err(error) = send_keepalives(context, channels, sql, feedback) => Err(error),
    }
}

async fn read_to_checkpoint(
    mut history_check: HistoryCheck,
    mut reader: StreamReader,
) -> Result<CheckedStream> {
    let mut buffered_frames = VecDeque::new();
    while !history_check.is_done() {
        let frames = reader.read_frames().await.map_err(FollowError::from_stream_error)?;
        let needed_frames = frames.filter_frames(|frame| check_frame(&mut history_check, frame))?;
        buffered_frames.extend((!needed_frames.is_empty()).then_some(needed_frames));
    }
    Ok(CheckedStream { buffered_frames, reader })
}

/// Checks `frame`, and returns whether the writer must receive it.
fn check_frame(history_check: &mut HistoryCheck, frame: Frame<'_>) -> Result<bool> {
    match frame {
        _ if history_check.is_done() => {}
        Frame::Keepalive { wal_end, .. } => history_check.advance_position(wal_end)?,
        Frame::Data { message, .. } => match pgoutput::parse(message)? {
            Message::Begin(commit) => history_check.begin_transaction(commit)?,
            Message::Commit { end_lsn } => {
                history_check.advance_position(end_lsn)?;
                return Ok(false);
            }
            Message::Relation(_) => return Ok(true),
            Message::Logical { .. } | Message::Ignored => return Ok(false),
            _ => history_check.check_change()?,
        },
    }
    Ok(history_check.is_done())
}

/// Prevents `wal_sender_timeout`, updates the slot's status, and detects an unreachable source.
async fn send_keepalives(
    context: &FollowerContext,
    channels: &SessionChannels,
    sql: &SqlConnection,
    feedback: &mut StreamWriter,
) -> Result<!> {
    {
        let mut health = context.health.lock();
        (health.state, health.last_error) = (State::CatchingUp, None);
    }
    loop {
        // The server ignores a flush position of 0, so this acknowledges nothing.
        feedback.send_status_update(Lsn(0), Lsn(0), true).await?;
        tokio::time::sleep(KEEPALIVE_INTERVAL).await;
        run_with_timeout(
            probe::PROBE_TIMEOUT,
            catalog_reader::update_slot_status(context, channels, sql),
        )
        .await?;
    }
}
