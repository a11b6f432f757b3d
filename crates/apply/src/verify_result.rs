//! The results that `verify` reports.

use outrigger_pg::position::Lsn;
use serde::{Deserialize, Serialize};

/// The result of comparing one index, or the stored rows of one table, with the source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct VerifyResult {
    pub table: String,
    /// `None` for the stored rows.
    pub index: Option<String>,
    pub position: Lsn,
    /// The expected number of rows or entries.
    pub checked: u64,
    pub missing: MismatchSummary,
    pub extra: MismatchSummary,
    pub different: MismatchSummary,
    pub repairing: bool,
    /// Why a search index was not compared, or not repaired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// Why only the ids of a search index's documents were compared.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MismatchSummary {
    pub count: u64,
    /// The row keys of up to [`Self::MAX_EXAMPLES`] mismatches.
    pub examples: Vec<String>,
}

impl VerifyResult {
    pub fn is_clean(&self) -> bool {
        !self.has_mismatches() && self.failure.is_none()
    }

    pub fn has_mismatches(&self) -> bool {
        self.missing.count + self.extra.count + self.different.count > 0
    }
}

impl MismatchSummary {
    pub const MAX_EXAMPLES: usize = 5;

    pub fn add_mismatch(&mut self, describe: impl FnOnce() -> String) {
        self.count += 1;
        if self.examples.len() < MismatchSummary::MAX_EXAMPLES {
            self.examples.push(describe());
        }
    }
}
