//! The inputs of planning and of binding.

use outrigger_index::metadata::Metadata;
use outrigger_pg::Oid;
use outrigger_value::{BindZones, Datum, Expr};

use crate::error::Result;

/// What a plan depends on. A plan is invalid once the schema version or another field changes.
#[derive(Clone, Copy, Debug)]
pub struct PlanContext<'a> {
    pub metadata: &'a Metadata,
    /// The schemas in which an unqualified table name is resolved, in order.
    pub search_path: &'a [String],
    /// The session's user, which `$user` in `search_path` refers to.
    pub user: &'a str,
    /// The types that the client declared. Those that are 0, `unknown` or missing are inferred.
    pub parameter_types: &'a [Oid],
}

/// The parameter values and time zones of one execution.
#[derive(Clone, Copy)]
pub struct BindArguments<'a> {
    pub parameters: &'a [Datum<'a>],
    pub zones: BindZones<'a>,
}

impl BindArguments<'_> {
    pub fn bind(self, expr: &Expr) -> Result<Expr> {
        Ok(expr.bind(self.parameters, self.zones)?)
    }
}
