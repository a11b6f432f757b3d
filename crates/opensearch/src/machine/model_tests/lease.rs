//! The lease row of a pair.

use std::time::{Duration, Instant};

use outrigger_pg::position::Lsn;

use crate::machine::{Input, LeaseTerm};
use crate::progress::Progress;

pub const LEASE_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Lease {
    pub holder_index: usize,
    pub expires_at: Instant,
    epoch: u64,
    progress: Option<Progress>,
}

impl Lease {
    pub fn new(now: Instant) -> Lease {
        Lease { holder_index: 0, expires_at: now, epoch: 0, progress: None }
    }

    /// The follower `index`, whose input is `input`, renews, loses, reads or acquires the lease.
    pub fn update_follower(
        &mut self,
        index: usize,
        input: &mut Input,
        source_lsn: Lsn,
        timeout: Duration,
    ) {
        let expires_at = input.now + timeout;
        if let Some(term) = input.term.as_mut().filter(|term| term.epoch == self.epoch) {
            (term.expires_at, self.expires_at) = (Some(expires_at), expires_at);
            return self.progress.clone_from(&input.shared_progress);
        }
        (input.term, input.shared_progress) = (None, self.progress.clone());
        if self.expires_at <= input.now || self.holder_index == index {
            (self.holder_index, self.epoch, self.expires_at) = (index, self.epoch + 1, expires_at);
            input.term = Some(LeaseTerm {
                epoch: self.epoch,
                start_lsn: source_lsn,
                expires_at: Some(expires_at),
            });
        }
    }
}
