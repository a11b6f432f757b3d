//! The format codes of a Bind message.

use smallvec::SmallVec;

/// Which values are binary. With no entry all are text, and a single entry applies to all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Formats(pub SmallVec<bool, 16>);

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()).is_some_and(|&binary| binary)
    }

    pub fn is_valid_for_count(&self, value_count: usize) -> bool {
        self.0.len() <= 1 || self.0.len() == value_count
    }
}
