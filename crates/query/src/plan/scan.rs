//! A plan with its parameters bound: the input of an [`Execution`](crate::Execution).
//!
//! ```text
//! ranges -> live keys -> filter -> sort -> offset, limit -> output
//! ```
//!
//! Every expression here is bound, and refers to the table's stored columns by position.

use std::sync::Arc;

use outrigger_index::definition::KeyPart;
use outrigger_index::entry::EntryCodec;
use outrigger_index::ids::KeyspaceId;
use outrigger_value::Expr;

use super::ranges::KeyRanges;
use crate::error::Result;

/// The size of an [`AccessMethod`] without its sort keys.
const ACCESS_METHOD_BYTES: usize = 1 << 10;

#[derive(Clone, Debug)]
pub struct Scan {
    pub access: Arc<AccessMethod>,
    pub ranges: KeyRanges,
    /// The conditions that `ranges` do not guarantee.
    pub filter: Option<Arc<Expr>>,
    pub offset: u64,
    pub limit: Option<u64>,
    pub output: Arc<ScanOutput>,
}

/// Where the rows come from, and in what order.
#[derive(Debug)]
pub struct AccessMethod {
    /// The index's name; for the row key, the table's.
    pub name: String,
    pub source: ScanSource,
    pub row_keyspace: KeyspaceId,
    /// The number of datums in a stored row.
    pub column_count: usize,
    /// Read the last range first, and each from its end.
    pub is_backward: bool,
    /// Empty if the scan produces the required order. Otherwise they are sorted by the
    /// concatenation of these keys; with a limit, only the first `offset + limit` need be kept.
    pub sort_keys: Vec<KeyPart>,
    /// The scan is ordered by this many leading `sort_keys`, so the sort may emit its rows
    /// whenever those keys change. Ignoring this gives the same answer.
    pub presorted_key_count: usize,
    /// The aggregates need only the first and the last row that pass the filter. Reading every
    /// row gives the same answer.
    pub needs_endpoints_only: bool,
}

#[derive(Debug)]
pub enum ScanSource {
    /// The keys are those of the stored rows.
    Rows,
    /// The keys are those of an index. With `needs_row_fetch`, the entry lacks a column that is
    /// read, so the stored row is fetched by the entry's row id.
    Index { codec: EntryCodec, needs_row_fetch: bool },
}

#[derive(Debug)]
pub enum ScanOutput {
    /// A result row for each row.
    Rows(Vec<Expr>),
    /// One result row, over the rows left after the offset and the limit.
    Aggregates(Vec<Aggregate>),
}

#[derive(Debug)]
pub enum Aggregate {
    /// A `bigint`: the number of rows, or of those where the expression is not NULL.
    Count(Option<Expr>),
    /// The least non-NULL value; NULL if there is none.
    Min(Expr),
    Max(Expr),
    /// A `boolean`: whether there is a row; or with `is_negated`, whether there is none.
    Exists {
        is_negated: bool,
    },
}

impl Scan {
    /// The memory that binding allocated. Parts that are shared with the plan are not counted.
    pub(crate) fn estimate_bound_bytes(&self) -> usize {
        let mut byte_count = self.ranges.get_size_bytes();
        if let Some(filter) = self.filter.as_ref().filter(|filter| Arc::strong_count(filter) == 1) {
            byte_count += filter.estimate_memory_bytes();
        }
        if Arc::strong_count(&self.output) == 1 {
            byte_count +=
                self.output.list_expressions().map(Expr::estimate_memory_bytes).sum::<usize>();
        }
        if Arc::strong_count(&self.access) == 1 {
            let key_sizes =
                self.access.sort_keys.iter().map(|key| key.expr.estimate_memory_bytes());
            byte_count += ACCESS_METHOD_BYTES + key_sizes.sum::<usize>();
        }
        byte_count
    }
}

impl ScanOutput {
    /// The result columns and the aggregates. At least one of the two is empty.
    pub(crate) fn split_kinds(&self) -> (&[Expr], &[Aggregate]) {
        match self {
            ScanOutput::Rows(columns) => (columns, &[]),
            ScanOutput::Aggregates(aggregates) => (&[], aggregates),
        }
    }

    pub(super) fn list_expressions(&self) -> impl Iterator<Item = &Expr> {
        let (columns, aggregates) = self.split_kinds();
        columns.iter().chain(aggregates.iter().filter_map(Aggregate::get_argument))
    }

    pub(super) fn map_expressions(
        &self,
        map: impl Fn(&Expr) -> Result<Expr>,
    ) -> Result<ScanOutput> {
        let aggregate = |aggregate: &Aggregate| {
            Ok(match aggregate {
                Aggregate::Count(argument) => {
                    Aggregate::Count(argument.as_ref().map(&map).transpose()?)
                }
                Aggregate::Min(argument) => Aggregate::Min(map(argument)?),
                Aggregate::Max(argument) => Aggregate::Max(map(argument)?),
                Aggregate::Exists { is_negated } => Aggregate::Exists { is_negated: *is_negated },
            })
        };
        Ok(match self {
            ScanOutput::Rows(rows) => {
                ScanOutput::Rows(rows.iter().map(&map).collect::<Result<_>>()?)
            }
            ScanOutput::Aggregates(aggregates) => {
                ScanOutput::Aggregates(aggregates.iter().map(aggregate).collect::<Result<_>>()?)
            }
        })
    }
}

impl Aggregate {
    /// `None` for `count(*)` and EXISTS.
    pub fn get_argument(&self) -> Option<&Expr> {
        match self {
            Aggregate::Count(argument) => argument.as_ref(),
            Aggregate::Min(argument) | Aggregate::Max(argument) => Some(argument),
            Aggregate::Exists { .. } => None,
        }
    }
}
