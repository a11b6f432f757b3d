//! A limit on an amount that threads share, such as bytes or pending lookups.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::error::BudgetError;

/// The granularity of [`Reservation::ensure_bytes`], which limits updates of the shared counter.
const RESERVATION_INCREMENT_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub struct Quota {
    used_amount: AtomicUsize,
    limit: usize,
    /// Every reservation also counts against this quota.
    parent: Option<Arc<Quota>>,
}

/// Part of a quota, released on drop.
#[derive(Debug)]
pub struct Reservation {
    quota: Arc<Quota>,
    amount: usize,
}

impl Quota {
    pub fn new(limit: usize) -> Arc<Quota> {
        Arc::new(Quota { used_amount: AtomicUsize::new(0), limit, parent: None })
    }

    /// A quota for one connection, within this one.
    pub fn create_child(self: &Arc<Self>, limit: usize) -> Arc<Quota> {
        Arc::new(Quota { used_amount: AtomicUsize::new(0), limit, parent: Some(self.clone()) })
    }

    pub fn reserve(self: &Arc<Self>, amount: usize) -> Result<Reservation, BudgetError> {
        let mut reservation = self.create_empty_reservation();
        reservation.resize(amount).map(|()| reservation)
    }

    pub fn create_empty_reservation(self: &Arc<Self>) -> Reservation {
        Reservation { quota: self.clone(), amount: 0 }
    }

    /// Succeeds even beyond the limit. For amounts that another limit bounds.
    pub fn force_reserve(self: &Arc<Self>, amount: usize) -> Reservation {
        for quota in self.iter_ancestors() {
            quota.used_amount.fetch_add(amount, Relaxed);
        }
        Reservation { quota: self.clone(), amount }
    }

    pub fn get_used_amount(&self) -> usize {
        self.used_amount.load(Relaxed)
    }

    pub fn get_limit(&self) -> usize {
        self.limit
    }

    /// The limit of the outermost quota.
    pub fn get_root_limit(&self) -> usize {
        self.parent.as_deref().map_or(self.limit, Quota::get_root_limit)
    }

    /// This quota, then its parents.
    fn iter_ancestors(&self) -> impl Iterator<Item = &Quota> {
        std::iter::successors(Some(self), |quota| quota.parent.as_deref())
    }

    fn add_amount(&self, amount: usize) -> Result<(), BudgetError> {
        let add_within_limit =
            |used_amount: usize| used_amount.checked_add(amount).filter(|&sum| sum <= self.limit);
        let is_granted = self.used_amount.try_update(Relaxed, Relaxed, add_within_limit).is_ok();
        match (&self.parent, is_granted) {
            (None, true) => Ok(()),
            (None, false) if amount <= self.limit => Err(BudgetError::OutOfMemory),
            (_, false) => Err(BudgetError::MemoryLimitExceeded(self.limit)),
            (Some(parent), true) => parent.add_amount(amount).inspect_err(|_| {
                self.used_amount.fetch_sub(amount, Relaxed);
            }),
        }
    }
}

impl Reservation {
    pub fn get_amount(&self) -> usize {
        self.amount
    }

    pub fn get_quota(&self) -> &Arc<Quota> {
        &self.quota
    }

    /// Leaves the reservation unchanged on failure.
    #[inline]
    pub fn resize(&mut self, amount: usize) -> Result<(), BudgetError> {
        if amount > self.amount {
            self.quota.add_amount(amount - self.amount)?;
            self.amount = amount;
        }
        self.shrink_to(amount);
        Ok(())
    }

    #[inline]
    pub fn shrink_to(&mut self, amount: usize) {
        if amount < self.amount {
            for quota in self.quota.iter_ancestors() {
                quota.used_amount.fetch_sub(self.amount - amount, Relaxed);
            }
            self.amount = amount;
        }
    }

    /// Moves up to `amount` to a new reservation of the same quota.
    pub fn split_off(&mut self, amount: usize) -> Reservation {
        let amount = amount.min(self.amount);
        self.amount -= amount;
        Reservation { quota: self.quota.clone(), amount }
    }

    /// Grows the reservation to at least `byte_count`, for a buffer that grows in small steps.
    #[inline]
    pub fn ensure_bytes(&mut self, byte_count: usize) -> Result<(), BudgetError> {
        if byte_count <= self.amount {
            return Ok(());
        }
        self.resize(byte_count.max(self.amount + RESERVATION_INCREMENT_BYTES))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
