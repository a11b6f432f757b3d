//! SQL text to index definitions and lookup plans, with no I/O and no clock.
//!
//! ```text
//! parse_indexes(text)           -> IndexStatement  once for each indexes file
//! IndexStatement::bind(columns) -> BoundIndex      once for each state of the catalog
//!
//! parse(text)                   -> Statement       once for each query string
//! Lookup::build_plan(context)   -> Plan            once for each prepared statement and schema
//! Plan::bind(parameters)        -> Scan            once for each execution
//! ```
//!
//! Texts that differ only in their literals share all but the last step, through
//! [`ParameterizedQuery`].

mod definition;
mod error;
mod execute;
pub mod limits;
mod parameterize;
mod plan;
mod statement;
mod syntax;
mod tableless_select;
mod typing;

pub use definition::{
    DefinitionError, IndexMethod, IndexStatement, SearchOptions, format_declaration,
    parse_duration, parse_indexes, parse_indexes_with_errors, parse_table_name,
};
pub use execute::{
    Entry, EntryCursor, Execution, OutputBuffer, RowEncoder, RowRequest, RowWriter, ScanDirection,
    Storage,
};
pub use parameterize::ParameterizedQuery;
pub use plan::{
    AccessMethod, Aggregate, KeyRanges, Lookup, Plan, PlanContext, ResultColumn, Scan, ScanOutput,
    ScanSource,
};
pub use statement::{
    DiscardTarget, IsolationLevel, NameOrAll, Statement, TransactionModes, parse,
    parse_with_memory_limit,
};
pub use syntax::ReserveMemory;
pub use tableless_select::{TablelessPlan, TablelessSelect, TablelessValue};
pub use typing::{SearchPath, SessionDependencies};

#[cfg(test)]
mod tests;
