//! Finds the read view that equals a snapshot on the source.
//!
//! The snapshot is taken while the writer is paused, so it sees every applied transaction. The view
//! is the one just before the first transaction that the snapshot does not see. Commits can become
//! visible in an order other than the WAL's. If the snapshot sees a later transaction, no view
//! equals it, and the caller must take another snapshot.

use std::sync::Arc;

use outrigger_pg::position::{CommitId, Lsn, PgSnapshot};
use outrigger_store::ReadView;
use tokio::sync::oneshot;

use super::committer::Committer;
use crate::commands::PinRequest;
use crate::error::Result;

struct ViewPin {
    pg_snapshot: PgSnapshot,
    /// The snapshot sees no commit at or after this position.
    end_lsn: Lsn,
    view: Option<Arc<ReadView>>,
    reply: oneshot::Sender<Arc<ReadView>>,
}

#[derive(Default)]
pub struct ViewPins(Vec<ViewPin>);

impl ViewPins {
    /// Blocks the writer until the snapshot arrives, or for the request's `pause_timeout`.
    pub fn add_pin(&mut self, committer: &Committer, request: PinRequest) {
        let PinRequest { on_pause, snapshot_receiver, pause_timeout, reply } = request;
        let view_registry = &committer.context.view_registry;
        let unseen_xids = view_registry.read_views(|views| views.get_unseen_xids().to_vec());
        let _ = on_pause.send(());
        if let Ok((pg_snapshot, end_lsn)) = snapshot_receiver.recv_timeout(pause_timeout)
            && unseen_xids.iter().all(|&xid| pg_snapshot.is_visible(xid))
        {
            self.0.push(ViewPin { pg_snapshot, end_lsn, view: None, reply });
        }
    }

    pub fn pin_before_commit(&mut self, committer: &mut Committer, commit: CommitId) -> Result<()> {
        if self.0.is_empty() || commit.lsn < committer.applier.get_position() {
            return Ok(());
        }
        self.0.retain(|pin| pin.view.is_none() || !pin.pg_snapshot.is_visible(commit.xid));
        self.pin_current_view(committer, |pin| !pin.pg_snapshot.is_visible(commit.xid))
    }

    /// Replies to the pins whose `end_lsn` the stream has reached.
    pub fn complete_pins(&mut self, committer: &mut Committer) -> Result<()> {
        let position = committer.applier.get_position();
        self.pin_current_view(committer, |pin| pin.end_lsn <= position)?;
        for pin in self.0.extract_if(.., |pin| pin.end_lsn <= position) {
            if let Some(view) = pin.view {
                let _ = pin.reply.send(view);
            }
        }
        Ok(())
    }

    fn pin_current_view(
        &mut self,
        committer: &mut Committer,
        is_due: impl Fn(&ViewPin) -> bool,
    ) -> Result<()> {
        for pin in self.0.iter_mut().filter(|pin| pin.view.is_none() && is_due(pin)) {
            committer.commit_changes()?;
            pin.view = Some(committer.create_view());
        }
        Ok(())
    }
}
