//! The parsed output of `outrigger status --json`.

use std::fmt;
use std::ops::Deref;

use serde_json::Value;

use crate::client::parse_lsn;

/// Dereferences to the JSON value: `status["source"]["timeline"] == 2`.
#[derive(Clone, Debug)]
pub struct Status(pub(super) Value);

impl Status {
    pub fn get_state(&self) -> &str {
        self["state"].as_str().unwrap_or_default()
    }

    /// Returns the JSON object of the index `name`, or null if there is none.
    pub fn get_index(&self, name: &str) -> &Value {
        self.get_indexes().iter().find(|index| index["name"] == name).unwrap_or(&Value::Null)
    }

    pub fn get_indexes(&self) -> &[Value] {
        self["indexes"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Returns the number of completed builds of the index `name`.
    pub fn get_build_count(&self, name: &str) -> u64 {
        self.get_index(name)["builds"]
            .as_u64()
            .unwrap_or_else(|| panic!("no index {name} in {self}"))
    }

    /// Returns the field `name` of `positions`, such as `durable`, or 0 while it is unknown.
    pub fn get_position(&self, name: &str) -> u64 {
        self["positions"][name].as_str().map_or(0, parse_lsn)
    }

    /// Returns whether the state is `following` and every index is ready.
    pub fn is_ready(&self) -> bool {
        self.get_state() == "following"
            && self.get_indexes().iter().all(|index| index["state"] == "ready")
    }
}

impl Deref for Status {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
