//! A parsed statement.
//!
//! Names are folded as Postgres folds them. The names of settings are always in lower case.

use std::sync::Arc;

use crate::{Lookup, TablelessSelect};

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// A `SELECT` that reads a table.
    Lookup(Arc<Lookup>),
    /// One text column named `QUERY PLAN`, with a row for each line of [`crate::Plan::explain`].
    Explain(Arc<Lookup>),
    /// A `SELECT` that reads no table.
    TablelessSelect(Arc<TablelessSelect>),
    /// `SET`. A list is joined with `, `, and `None` means `DEFAULT`.
    ///
    /// `SET TIME ZONE`, `SET NAMES` and `SET SCHEMA` have the names `timezone`, `client_encoding`
    /// and `search_path`. The items of `search_path` are quoted where they need it.
    Set {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
    /// `SET TRANSACTION`, or with `is_session_default`,
    /// `SET SESSION CHARACTERISTICS AS TRANSACTION`.
    SetTransaction {
        modes: TransactionModes,
        is_session_default: bool,
    },
    Reset(NameOrAll),
    /// `SHOW TRANSACTION ISOLATION LEVEL` has the name `transaction_isolation`, and
    /// `SHOW TIME ZONE` has `timezone`.
    Show(NameOrAll),
    /// `BEGIN`, or with `is_start_transaction`, `START TRANSACTION`, which differs only in its
    /// command tag.
    Begin {
        modes: TransactionModes,
        is_start_transaction: bool,
    },
    Commit {
        has_chain: bool,
    },
    Rollback {
        has_chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// A forward-only cursor with text results, on a [`Statement::Lookup`] or
    /// [`Statement::TablelessSelect`].
    Declare {
        cursor_name: String,
        is_holdable: bool,
        query: Box<Statement>,
    },
    /// `FETCH`, or with `is_move`, `MOVE`. `row_count` is positive, and `None` means `ALL`.
    Fetch {
        cursor_name: String,
        row_count: Option<u64>,
        is_move: bool,
    },
    Close(NameOrAll),
    Deallocate(NameOrAll),
    Discard(DiscardTarget),
    Unlisten,
}

/// The name of a setting, cursor or prepared statement, or `ALL`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NameOrAll {
    All,
    Named(String),
}

/// A mode is `None` if the statement does not specify it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionModes {
    pub isolation: Option<IsolationLevel>,
    pub read_only: Option<bool>,
    pub deferrable: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsolationLevel {
    ReadUncommitted,
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiscardTarget {
    All,
    Plans,
    Sequences,
    Temp,
}
