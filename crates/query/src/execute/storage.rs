//! What execution needs from a store.

use std::ops::{Deref, Range};

use crate::error::Result;

/// The key and value of an index entry or a stored row.
pub type Entry<'a> = (&'a [u8], &'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanDirection {
    Forward,
    Backward,
}

/// The rows and index entries of one table at one commit.
pub trait Storage {
    /// Several cursors may be open at once. None is kept between the blocks of an execution.
    fn open_cursor(&self) -> impl EntryCursor;

    fn fetch_row(&self, row_key: &[u8]) -> Result<Option<impl Deref<Target = [u8]>>>;

    /// If `false`, [`Storage::is_live_key`] is `true` for every key.
    fn has_dropped_generations(&self) -> bool;

    /// `false` for a key of a dropped leaf generation that is not purged yet.
    fn is_live_key(&self, key: &[u8]) -> bool;
}

pub trait EntryCursor {
    /// Positions the cursor before the first entry of `range` in `direction`.
    fn seek(&mut self, range: Range<&[u8]>, direction: ScanDirection);

    /// The next entries of the range in scan order, or `None` at its end. A batch holds as many
    /// entries as the storage can lend without copying, such as one page.
    fn next_batch(&mut self) -> Result<Option<impl ExactSizeIterator<Item = Entry<'_>>>>;
}
