//! The rows of a statement that are not sent yet.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use outrigger_pg::{ClientError, SqlState};
use outrigger_query::ResultColumn;
use outrigger_value::Type;

use crate::executor::{Cursor, Row, estimate_row_bytes};

pub enum ResultSet {
    Lookup {
        cursor: Cursor,
        opened_at: Instant,
    },
    /// Computed by the session. `tag` is the command tag, if that has no row count.
    Local {
        columns: Vec<ResultColumn>,
        rows: VecDeque<Row>,
        tag: Option<&'static str>,
    },
    Expired,
}

impl ResultSet {
    pub fn get_columns(&self) -> &[ResultColumn] {
        match self {
            ResultSet::Lookup { cursor, .. } => &cursor.cached_plan.plan.columns,
            ResultSet::Local { columns, .. } => columns,
            ResultSet::Expired => &[],
        }
    }

    /// The memory of computed rows. A lookup has reservations of its own.
    pub fn estimate_local_bytes(&self) -> usize {
        let ResultSet::Local { columns, rows, .. } = self else { return 0 };
        ResultColumn::MEMORY_BYTES * columns.len()
            + rows.iter().map(estimate_row_bytes).sum::<usize>()
    }

    /// When its read view was acquired, if it still has one.
    pub fn get_snapshot_time(&self) -> Option<Instant> {
        match self {
            ResultSet::Lookup { cursor, opened_at } if cursor.has_view() => Some(*opened_at),
            _ => None,
        }
    }
}

pub fn build_text_columns(names: &[&str]) -> Vec<ResultColumn> {
    names.iter().map(|&name| ResultColumn { name: name.into(), ty: Type::text() }).collect()
}

pub fn build_snapshot_too_old_error(timeout: Duration) -> ClientError {
    ClientError::new(
        SqlState::SNAPSHOT_TOO_OLD,
        format!("snapshot too old: it was released after {timeout:?}"),
    )
    .with_hint("Start the transaction or cursor again, or raise the setting `snapshot_timeout`.")
}
