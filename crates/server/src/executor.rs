//! Schedules lookups for both front ends.
//!
//! ```text
//! plan, bind -> admit -> wait for a view -> first block -> wait for a scan permit -> further blocks
//! |---------------------------- ingress deadline -------------------------------|   |-- processing --|
//! ```
//!
//! Planning, binding and each block are *steps*, which run under a budget of work and bytes. A step
//! starts on the connection's thread. If it exhausts its work there, it is repeated or resumed on a
//! scan thread, where it yields and can be canceled. Most lookups end within the first block, without
//! waiting and without setting a timer.

mod arguments;
mod context;
mod cursor;
mod fetch;
mod open;
mod plan_cache;
mod scheduler;

pub use self::arguments::{Arguments, check_parameter_count};
pub use self::context::StatementContext;
pub use self::cursor::Cursor;
pub use self::fetch::{Row, RowSink, estimate_row_bytes};
pub use self::plan_cache::{CachedPlan, LookupDescription, PlanMemory, Query};
pub use self::scheduler::Executor;
