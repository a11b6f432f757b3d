//! Executes a [`Scan`](crate::Scan) over a [`Storage`], with no I/O of its own and no clock.
//!
//! ```text
//! scan -> decode -> filter -> sort -> limit -> project or aggregate -> writer
//! ```
//!
//! The storage supplies entries in batches. Each operator takes a batch, and either wraps it in
//! another or consumes it. Batches are lazy and statically dispatched, so the pipeline compiles to
//! one loop over the entries, and `count(*)` reads only the length of each batch.
//!
//! [`Execution::read_block`] is one step of a [`Budget`](outrigger_value::budget::Budget). It can be
//! resumed after it has exhausted its work: every operator changes its state only after the charges
//! for a row have succeeded, and the scan then supplies that row again.

mod aggregate;
mod batch;
mod decode;
mod execution;
mod filter;
mod limit;
mod output_buffer;
mod project;
mod scan;
mod sort;
mod storage;
mod writer;

pub use self::execution::Execution;
pub use self::output_buffer::OutputBuffer;
pub use self::storage::{Entry, EntryCursor, ScanDirection, Storage};
pub use self::writer::{RowEncoder, RowRequest, RowWriter};
