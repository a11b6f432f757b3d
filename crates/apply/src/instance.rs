//! Distinguishes two followers that have the same `name`.

use std::fmt;

use outrigger_index::ids::InstanceId;
use serde::{Deserialize, Serialize};

/// A data directory, as it is recorded on the source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    pub id: InstanceId,
    /// The host name and the absolute path of the data directory, as `host:path`.
    pub location: String,
}

impl Instance {
    /// A data directory that was moved keeps its id, and one that was deleted and created again
    /// keeps its location. Either replaces the earlier one, which can no longer be started.
    pub fn is_same_follower(&self, other: &Instance) -> bool {
        self.id == other.id || self.location == other.location
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the follower with the data directory {}", self.location)
    }
}
