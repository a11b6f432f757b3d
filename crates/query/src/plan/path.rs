//! The choice between a table's indexes and its row key.
//!
//! A path must not read the whole table to find a few rows. So it is usable only if it narrows the
//! keys, is a partial index, needs no filter, or is an index in the requested order with a limit.

use std::sync::Arc;

use outrigger_index::definition::KeyPart;
use outrigger_index::entry::EntryCodec;
use outrigger_index::schema::{Index, Table};
use outrigger_value::budget::with_temporary_bytes;
use outrigger_value::{Expr, Op};

use super::aggregates::MinMaxEnds;
use super::context::BindArguments;
use super::field::{KeyMatchKind, get_conjuncts};
use super::implication::is_implication;
use super::order::{PresortedPrefix, find_presorted_prefix, is_constrained, list_row_key_parts};
use super::query::TypedQuery;
use super::range_tree::{KeyMatch, RangeTree, match_conditions, score_condition};
use super::ranges::KeyRanges;
use super::scan::{AccessMethod, ScanSource};
use crate::error::Result;

/// Weights on the scale of [`KeyMatch::selectivity_score`].
const UNIQUE_KEY_SCORE: u32 = 100;
const ORDER_WITH_LIMIT_SCORE: u32 = 4;
const PARTIAL_INDEX_SCORE: u32 = 2;

#[derive(Clone, Debug)]
pub struct AccessPath {
    pub access: Arc<AccessMethod>,
    /// The conditions that the ranges do not guarantee.
    pub filter: Option<Arc<Expr>>,
    /// Whether the first row has the requested minimum or maximum.
    pub needs_first_row_only: bool,
    /// The indexes of the conjuncts that the ranges or the index's predicate guarantee.
    pub satisfied_conditions: Vec<usize>,
    keyspace_range: KeyRanges,
    fields: Vec<KeyPart>,
    range_tree: Option<RangeTree>,
}

impl AccessPath {
    pub fn compute_ranges(&self, arguments: BindArguments<'_>) -> Result<KeyRanges> {
        Ok(match &self.range_tree {
            Some(range_tree) => self.keyspace_range.concat_product(&range_tree.compute_ranges(
                &self.fields,
                arguments,
                &mut 0,
            )?),
            None => self.keyspace_range.clone(),
        })
    }
}

/// Whether `index` has the entries of all stored rows.
pub fn is_ready(index: &Index) -> bool {
    index.is_backfilled
}

/// The best path through the row key or an index that `is_eligible` accepts.
pub fn choose_path(
    table: &Table,
    query: &TypedQuery,
    is_eligible: fn(&Index) -> bool,
) -> Result<Option<AccessPath>> {
    let has_all_rows = |index: &&Index| {
        index
            .bound_index
            .predicate
            .as_ref()
            .is_none_or(|predicate| is_implication(&query.filter, predicate))
    };

    let indexes = table
        .indexes
        .iter()
        .filter(|index| is_eligible(index) && index.bound_index.kind.as_btree().is_some());
    let indexes = Vec::from_iter(indexes.filter(has_all_rows));
    let predicates =
        Vec::from_iter(indexes.iter().filter_map(|index| index.bound_index.predicate.as_ref()));
    let best_candidate = (indexes.into_iter().map(Some).rev().chain([None]))
        // All candidates but the best are dropped at once.
        .filter_map(|index| {
            with_temporary_bytes(|| PathCandidate::new(table, index, query, &predicates))
        })
        .max_by_key(|candidate| candidate.rank);
    best_candidate.map(|best_candidate| best_candidate.into_path(table, query)).transpose()
}

/// Whether parameter values or the time zone could make a further path usable.
pub fn is_value_dependent(table: &Table, query: &TypedQuery) -> bool {
    let list_unbound_conditions =
        || get_conjuncts(&query.filter).iter().filter(|condition| !condition.is_bound());
    let can_serve = |index: &Index| {
        let needs_values = |predicate: &Expr| {
            let columns = predicate.list_columns();
            list_unbound_conditions()
                .flat_map(Expr::list_columns)
                .any(|column| columns.contains(&column))
                && !is_implication(&query.filter, predicate)
        };
        is_ready(index) && index.bound_index.predicate.as_ref().is_some_and(needs_values)
    };
    query.order.iter().any(|key| !key.expr.is_bound())
        || list_unbound_conditions().any(can_change_when_bound)
        || table.indexes.iter().any(can_serve)
}

/// Whether binding could drop an arm of OR, or complete an expression that an index holds.
fn can_change_when_bound(expr: &Expr) -> bool {
    let is_unbound_constant = |arg: &Expr| !arg.has_column_reference() && !arg.is_bound();
    (matches!(expr.get_op(), Op::Or | Op::Json(_) | Op::Coalesce)
        && expr.get_args().iter().any(is_unbound_constant))
        || expr.get_args().iter().any(can_change_when_bound)
}

struct PathCandidate<'a> {
    index: Option<&'a Index>,
    fields: Vec<KeyPart>,
    range_tree: Option<RangeTree>,
    satisfied_conditions: Vec<usize>,
    presorted_prefix: PresortedPrefix,
    /// Greater is better: selectivity, then no sort, more satisfied conditions, and no row fetch.
    rank: (u32, bool, usize, bool),
}

impl<'a> PathCandidate<'a> {
    /// `predicates` are those of all the partial indexes that could serve.
    fn new(
        table: &Table,
        index: Option<&'a Index>,
        query: &TypedQuery,
        predicates: &[&Expr],
    ) -> Option<Self> {
        let btree = index.and_then(|index| index.bound_index.kind.as_btree());
        let keys = btree.iter().flat_map(|btree| btree.keys.iter().cloned());
        let fields: Vec<KeyPart> = keys.chain(list_row_key_parts(table)).collect();
        let conditions = Vec::from_iter(get_conjuncts(&query.filter));
        let predicate = index.and_then(|index| index.bound_index.predicate.as_ref());
        let (range_tree, range_conditions, mut selectivity_score) =
            match match_conditions(&conditions, &fields) {
                Some(KeyMatch { range_tree, satisfied_conditions, selectivity_score }) => {
                    (Some(range_tree), satisfied_conditions, selectivity_score)
                }
                None => (None, Vec::new(), 0),
            };
        // A value that a partial index is defined on is assumed to be frequent. It must not score
        // higher as a key than as a predicate.
        let is_common = |condition: &Expr| {
            predicates.iter().any(|predicate| is_implication(predicate, condition))
        };
        for condition in range_conditions.iter().filter(|condition| is_common(condition)) {
            let excess_score = score_condition(condition).saturating_sub(PARTIAL_INDEX_SCORE);
            selectivity_score = selectivity_score
                .saturating_sub(excess_score)
                .max(selectivity_score.min(PARTIAL_INDEX_SCORE));
        }
        let mut range_conditions: Vec<*const Expr> =
            range_conditions.into_iter().map(std::ptr::from_ref).collect();
        range_conditions.sort_unstable();
        let (satisfied_conditions, residual_conditions): (Vec<usize>, Vec<usize>) =
            (0..conditions.len()).partition(|&condition_index| {
                range_conditions
                    .binary_search(&std::ptr::from_ref(conditions[condition_index]))
                    .is_ok()
                    || predicate.is_some_and(|predicate| {
                        is_implication(predicate, conditions[condition_index])
                    })
            });
        selectivity_score += predicate.map_or(0, |_| PARTIAL_INDEX_SCORE);

        let presorted_prefix = find_presorted_prefix(&query.order, &fields, &query.filter, table);
        let can_stop_early = presorted_prefix.key_count > 0 && query.can_stop_early();
        let needs_filter = residual_conditions
            .iter()
            .any(|&condition_index| conditions[condition_index].has_column_reference());
        let is_usable = selectivity_score > 0
            || (!needs_filter
                && (range_tree.is_some()
                    || query.order.is_empty()
                    || presorted_prefix.key_count > 0))
            || (can_stop_early && index.is_some());
        if !is_usable {
            return None;
        }

        selectivity_score += if can_stop_early { ORDER_WITH_LIMIT_SCORE } else { 0 };
        let has_point_match =
            |field: &KeyPart| is_constrained(&field.expr, &query.filter, KeyMatchKind::PointList);
        selectivity_score += if index.is_none() && fields.iter().all(has_point_match) {
            UNIQUE_KEY_SCORE
        } else {
            0
        };
        let is_covering = btree.is_none_or(|btree| {
            let has_column = |column| {
                btree.include.contains(&column)
                    || fields.iter().any(|field| field.expr.as_column() == Some(column))
            };
            query.output.list_expressions().flat_map(Expr::list_columns).all(has_column)
        });
        let rank = (
            selectivity_score,
            presorted_prefix.key_count == query.order.len(),
            satisfied_conditions.len(),
            is_covering,
        );
        Some(PathCandidate {
            index,
            fields,
            range_tree,
            satisfied_conditions,
            presorted_prefix,
            rank,
        })
    }

    fn into_path(self, table: &Table, query: &TypedQuery) -> Result<AccessPath> {
        let PathCandidate {
            index,
            fields,
            range_tree,
            satisfied_conditions,
            presorted_prefix,
            rank: _,
        } = self;
        let residual_conditions: Vec<Expr> = (get_conjuncts(&query.filter).iter().enumerate())
            .filter(|(condition_index, _)| {
                satisfied_conditions.binary_search(condition_index).is_err()
            })
            .map(|(_, condition)| condition.clone())
            .collect();
        let filter = (!residual_conditions.is_empty())
            .then(|| Expr::build_and(residual_conditions))
            .transpose()?;
        let is_ordered = presorted_prefix.key_count == query.order.len();
        let min_max_ends = query.min_max_ends.filter(|_| is_ordered);
        let sort = if is_ordered || query.min_max_ends.is_some() {
            Vec::new()
        } else {
            query.order.clone()
        };

        let codec = index.and_then(|index| EntryCodec::new(table, index));
        let source = codec.map_or(ScanSource::Rows, |codec| {
            let read_exprs = query
                .output
                .list_expressions()
                .chain(&filter)
                .chain(sort.iter().map(|key| &key.expr));
            let needs_row_fetch =
                !read_exprs.flat_map(Expr::list_columns).all(|column| codec.covers_column(column));
            ScanSource::Index { codec, needs_row_fetch }
        });
        let access = AccessMethod {
            name: index
                .map_or_else(|| table.name.to_string(), |index| index.definition.name.clone()),
            source,
            row_keyspace: table.row_keyspace,
            column_count: table.columns.len(),
            is_backward: presorted_prefix.is_backward,
            presorted_key_count: if sort.is_empty() { 0 } else { presorted_prefix.key_count },
            sort_keys: sort,
            needs_endpoints_only: min_max_ends == Some(MinMaxEnds::Both),
        };
        Ok(AccessPath {
            access: Arc::new(access),
            filter: filter.map(Arc::new),
            needs_first_row_only: min_max_ends == Some(MinMaxEnds::One),
            satisfied_conditions,
            keyspace_range: KeyRanges::from_prefix(
                &index.map_or(table.row_keyspace, |index| index.keyspace).to_prefix(),
            ),
            fields,
            range_tree,
        })
    }
}
