//! The budget of work and bytes for one step of a client's statement: parsing, planning, binding,
//! or reading and encoding a block of rows.
//!
//! [`Budget::run`] installs a budget on the current thread, as tokio does with its cooperative
//! budget. So the constructors and the evaluator of [`Expr`](crate::Expr) are the same with and
//! without one. On a thread with no budget, such as the writer's, every charge succeeds.
//!
//! - Work and bytes are charged before they are spent.
//! - The first failed charge is recorded, and every later one fails too. A function that cannot
//!   return an error may then return early with an arbitrary value. [`Budget::run`] discards the
//!   step's result, and a step must call [`check_budget`] before it stores or sends a value.
//! - A step reads no clock. It learns of a deadline or a cancel request from its yield callback.

mod error;
mod quota;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::mem::DropGuard;
use std::ops::ControlFlow;
use std::sync::Arc;

pub use self::error::{BudgetError, BudgetResult};
pub use self::quota::{Quota, Reservation};

/// The work of visiting one node of an expression. A unit of work is about a nanosecond, or one
/// byte that is searched or converted.
pub const NODE_WORK: usize = 32;
/// How far a step may overdraw its time slice before it has to yield or fail.
const MAX_OVERDRAFT_WORK: i64 = 1 << 20;
/// Temporary bytes that need no reservation. Each thread runs only one step at a time.
const UNRESERVED_BYTES: usize = 256 << 10;

type YieldCallback = Box<dyn FnMut() -> ControlFlow<()>>;

pub struct Budget {
    slice_work: u32,
    /// Covers the peak of the step's temporary bytes.
    reservation: Reservation,
    yield_callback: Option<YieldCallback>,
}

/// The state that every charge reads. It has no destructor, which makes access to it a plain load.
struct Counters {
    remaining_work: Cell<i64>,
    used_bytes: Cell<usize>,
    available_bytes: Cell<usize>,
    error: Cell<Option<BudgetError>>,
}

thread_local! {
    static ACTIVE_BUDGET: RefCell<Option<Budget>> = const { RefCell::new(None) };
    static COUNTERS: Counters = const {
        Counters {
            remaining_work: Cell::new(i64::MAX),
            used_bytes: Cell::new(0),
            available_bytes: Cell::new(usize::MAX),
            error: Cell::new(None),
        }
    };
}

impl Budget {
    /// A step that overdraws `slice_work` fails with [`BudgetError::WorkExhausted`].
    pub fn new(slice_work: u32, memory_quota: &Arc<Quota>) -> Budget {
        let reservation = memory_quota.create_empty_reservation();
        Budget { slice_work, reservation, yield_callback: None }
    }

    /// A step that overdraws its slice calls `callback` instead of failing. The callback may block
    /// while other steps run, and returns `Break` to cancel the step.
    pub fn with_yield_callback(self, callback: impl FnMut() -> ControlFlow<()> + 'static) -> Self {
        Budget { yield_callback: Some(Box::new(callback)), ..self }
    }

    /// Runs `step`, and returns its result unless a charge failed. Calls must not be nested.
    pub fn run<T>(self, step: impl FnOnce() -> T) -> Result<T, BudgetError> {
        reset_counters(self.slice_work.into(), UNRESERVED_BYTES);
        let outer_budget = ACTIVE_BUDGET.replace(Some(self));
        debug_assert!(outer_budget.is_none(), "Budget::run was called inside a step");
        let _uninstall_guard = DropGuard::new((), |()| {
            reset_counters(i64::MAX, usize::MAX);
            ACTIVE_BUDGET.set(None);
        });
        let output = step();
        check_budget().map(|()| output)
    }
}

fn reset_counters(remaining_work: i64, available_bytes: usize) {
    COUNTERS.with(|counters| {
        counters.remaining_work.set(remaining_work);
        counters.used_bytes.set(0);
        counters.available_bytes.set(available_bytes);
        counters.error.set(None);
    });
}

/// Fails if any charge of the current step has failed.
#[inline]
pub fn check_budget() -> Result<(), BudgetError> {
    COUNTERS.with(|counters| counters.error.get()).map_or(Ok(()), Err)
}

/// Whether a resumable step should return to its caller now.
#[inline]
pub fn is_slice_spent() -> bool {
    COUNTERS.with(|counters| counters.remaining_work.get() <= 0)
}

#[inline]
pub fn charge_work(work: usize) -> Result<(), BudgetError> {
    let remaining_work = COUNTERS.with(|counters| {
        counters.remaining_work.update(|remaining| remaining.saturating_sub_unsigned(work as u64));
        counters.remaining_work.get()
    });
    if remaining_work >= -MAX_OVERDRAFT_WORK { Ok(()) } else { handle_overdraft() }
}

/// Charges an allocation, and the work of filling it. The bytes count until the step or the
/// enclosing [`with_temporary_bytes`] ends.
#[inline]
pub fn charge_bytes(byte_count: usize) -> Result<(), BudgetError> {
    charge_work(byte_count)?;
    let (used_bytes, available_bytes) = COUNTERS.with(|counters| {
        counters.used_bytes.update(|used_bytes| used_bytes.saturating_add(byte_count));
        (counters.used_bytes.get(), counters.available_bytes.get())
    });
    if used_bytes <= available_bytes { Ok(()) } else { grow_reservation(used_bytes) }
}

/// Refunds the bytes that `compute` charges. Its result must be small, or be dropped or charged
/// again before the next allocation.
#[inline]
pub fn with_temporary_bytes<T>(compute: impl FnOnce() -> T) -> T {
    let used_bytes = COUNTERS.with(|counters| counters.used_bytes.get());
    let output = compute();
    COUNTERS.with(|counters| counters.used_bytes.set(used_bytes));
    output
}

#[cold]
fn handle_overdraft() -> Result<(), BudgetError> {
    update_budget(|budget, counters| {
        let callback = budget.yield_callback.as_mut().ok_or(BudgetError::WorkExhausted)?;
        // The slice stays spent, so that a resumable step returns after the current row.
        counters.remaining_work.set(0);
        callback().continue_value().ok_or(BudgetError::Canceled)
    })
}

#[cold]
fn grow_reservation(used_bytes: usize) -> Result<(), BudgetError> {
    update_budget(|budget, counters| {
        budget.reservation.ensure_bytes(used_bytes - UNRESERVED_BYTES)?;
        counters.available_bytes.set(UNRESERVED_BYTES + budget.reservation.get_amount());
        Ok(())
    })
}

/// Applies `update` to the active budget, if any, and records its error.
fn update_budget(
    update: impl FnOnce(&mut Budget, &Counters) -> Result<(), BudgetError>,
) -> Result<(), BudgetError> {
    check_budget()?;
    ACTIVE_BUDGET.with_borrow_mut(|budget| {
        let Some(budget) = budget else { return Ok(()) };
        COUNTERS.with(|counters| {
            update(budget, counters).inspect_err(|&error| {
                counters.error.set(Some(error));
                counters.remaining_work.set(i64::MIN);
            })
        })
    })
}
