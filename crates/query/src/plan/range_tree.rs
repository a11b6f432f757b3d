//! Converts the conditions of a lookup to ranges of an index's keys.
//!
//! The conditions are matched with the fields of the key once. The result is a small tree, which
//! each execution evaluates with its parameters.

use outrigger_index::definition::KeyPart;
use outrigger_value::{Expr, Kind, Op, Order};

use super::context::BindArguments;
use super::field::{
    KeyMatchKind, classify_key_match, compute_key_ranges, get_conjuncts, intersect_all,
};
use super::ranges::KeyRanges;
use crate::error::{Result, make_unsupported_error};
use crate::limits::MAX_RANGE_BYTES;
use outrigger_pg::{ClientError, SqlState};

/// How many levels of OR across several fields are followed. Deeper ones are left to the filter.
const MAX_UNION_DEPTH: usize = 4;

/// Beyond this size, further ranges cost more than evaluating the filter.
const MAX_OPTIONAL_RANGE_BYTES: usize = 2 << 20;

/// A set of key suffixes that start at one field.
#[derive(Clone, Debug)]
pub enum RangeTree {
    /// A condition on that field.
    Condition(Expr),
    Intersection(Vec<RangeTree>),
    Union(Vec<RangeTree>),
    /// The values that `condition` lists for that field, each followed by `suffix` from the next
    /// field. If `is_optional`, the filter also checks `suffix`, so it may be omitted.
    Product {
        condition: Expr,
        suffix: Box<RangeTree>,
        is_optional: bool,
    },
}

pub struct KeyMatch<'a> {
    pub range_tree: RangeTree,
    /// The conditions that every key in the ranges satisfies.
    pub satisfied_conditions: Vec<&'a Expr>,
    /// A heuristic estimate of log2(all rows / matching rows).
    pub selectivity_score: u32,
}

/// `None` if no condition narrows the first field.
pub fn match_conditions<'a>(conditions: &[&'a Expr], fields: &[KeyPart]) -> Option<KeyMatch<'a>> {
    match_fields(conditions, fields, 0)
}

/// The selectivity score of `condition` alone, on an index of its left operand.
pub fn score_condition(condition: &Expr) -> u32 {
    let expr = condition.get_args().first().unwrap_or(condition).clone();
    match_conditions(&[condition], &[KeyPart { expr, order: Order::ASCENDING }])
        .map_or(0, |key_match| key_match.selectivity_score)
}

fn match_fields<'a>(
    conditions: &[&'a Expr],
    fields: &[KeyPart],
    union_depth: usize,
) -> Option<KeyMatch<'a>> {
    let (field, remaining_fields) = fields.split_first()?;
    let (mut field_conditions, mut parts, mut other_conditions) =
        (Vec::new(), Vec::new(), Vec::new());
    for &condition in conditions {
        if let Some(match_kind) = classify_key_match(condition, true, &field.expr) {
            field_conditions.push((match_kind, condition));
        } else if let Some(union) = match_union(condition, fields, union_depth) {
            parts.push(union);
        } else {
            other_conditions.push(condition);
        }
    }
    field_conditions.sort_by_key(|(match_kind, _)| *match_kind);
    for (index, (match_kind, condition)) in field_conditions.into_iter().enumerate() {
        let mut part = KeyMatch {
            range_tree: RangeTree::Condition(condition.clone()),
            satisfied_conditions: Vec::from_iter(
                (match_kind != KeyMatchKind::Inexact).then_some(condition),
            ),
            selectivity_score: estimate_selectivity(match_kind, condition, field),
        };
        if index == 0
            && match_kind <= KeyMatchKind::PointList
            && let Some(suffix) = match_fields(&other_conditions, remaining_fields, union_depth)
        {
            let is_optional = match_kind == KeyMatchKind::PointList;
            part.range_tree = RangeTree::Product {
                condition: condition.clone(),
                suffix: Box::new(suffix.range_tree),
                is_optional,
            };
            part.satisfied_conditions
                .extend(suffix.satisfied_conditions.into_iter().filter(|_| !is_optional));
            part.selectivity_score += suffix.selectivity_score;
        }
        parts.push(part);
    }
    intersect_matches(parts)
}

fn match_union<'a>(
    condition: &'a Expr,
    fields: &[KeyPart],
    union_depth: usize,
) -> Option<KeyMatch<'a>> {
    if *condition.get_op() != Op::Or || union_depth == MAX_UNION_DEPTH {
        return None;
    }
    let (mut branches, mut is_exact, mut selectivity_score) = (Vec::new(), true, u32::MAX);
    for branch in condition.get_args() {
        let conditions = Vec::from_iter(get_conjuncts(branch));
        let branch = match_fields(&conditions, fields, union_depth + 1)?;
        is_exact &= branch.satisfied_conditions.len() == conditions.len();
        selectivity_score = selectivity_score.min(branch.selectivity_score);
        branches.push(branch.range_tree);
    }
    let satisfied_conditions = Vec::from_iter(is_exact.then_some(condition));
    Some(KeyMatch {
        range_tree: RangeTree::Union(branches),
        satisfied_conditions,
        selectivity_score,
    })
}

fn intersect_matches(mut parts: Vec<KeyMatch<'_>>) -> Option<KeyMatch<'_>> {
    if parts.len() <= 1 {
        return parts.pop();
    }
    // Two bounds on one field score higher than one bound, but lower than an equality.
    let list_scores = || parts.iter().map(|part| part.selectivity_score);
    let selectivity_score = list_scores().max()?.max(list_scores().sum::<u32>().min(4));
    let satisfied_conditions =
        parts.iter_mut().flat_map(|part| std::mem::take(&mut part.satisfied_conditions)).collect();
    let range_tree =
        RangeTree::Intersection(parts.into_iter().map(|part| part.range_tree).collect());
    Some(KeyMatch { range_tree, satisfied_conditions, selectivity_score })
}

fn estimate_selectivity(match_kind: KeyMatchKind, condition: &Expr, field: &KeyPart) -> u32 {
    let is_low_cardinality =
        matches!(field.expr.get_result_type().get_kind(), Kind::Bool | Kind::Enum);
    match match_kind {
        KeyMatchKind::Complement => 0,
        _ if is_low_cardinality || *condition.get_op() == Op::IsNull => 2,
        KeyMatchKind::Point => 7,
        KeyMatchKind::PointList => 6,
        KeyMatchKind::Inexact => 4,
        KeyMatchKind::Range => 2,
    }
}

impl RangeTree {
    /// `used_bytes` accumulates the estimated size of the products computed so far.
    pub fn compute_ranges(
        &self,
        fields: &[KeyPart],
        arguments: BindArguments<'_>,
        used_bytes: &mut usize,
    ) -> Result<KeyRanges> {
        let mut compute_each = |parts: &[RangeTree]| -> Result<Vec<KeyRanges>> {
            parts.iter().map(|part| part.compute_ranges(fields, arguments, used_bytes)).collect()
        };
        match self {
            RangeTree::Condition(condition) => {
                compute_condition_ranges(condition, &fields[0], arguments)
            }
            RangeTree::Intersection(parts) => compute_each(parts).map(intersect_all),
            RangeTree::Union(parts) => compute_each(parts).map(KeyRanges::union),
            RangeTree::Product { condition, suffix, is_optional } => {
                let values = compute_condition_ranges(condition, &fields[0], arguments)?;
                let suffix = suffix.compute_ranges(&fields[1..], arguments, used_bytes)?;
                let total_bytes = used_bytes.saturating_add(values.estimate_product_bytes(&suffix));
                if *is_optional && total_bytes > MAX_OPTIONAL_RANGE_BYTES {
                    return Ok(values);
                }
                if total_bytes > MAX_RANGE_BYTES {
                    let message =
                        format!("the keys to look up take more than {MAX_RANGE_BYTES} bytes");
                    return Err(ClientError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                        .with_hint("Split the lookup."));
                }
                *used_bytes = total_bytes;
                Ok(values.concat_product(&suffix))
            }
        }
    }
}

fn compute_condition_ranges(
    condition: &Expr,
    field: &KeyPart,
    arguments: BindArguments<'_>,
) -> Result<KeyRanges> {
    if let Some(ranges) = compute_key_ranges(condition, true, field, arguments.parameters) {
        return Ok(ranges);
    }
    compute_key_ranges(&arguments.bind(condition)?, true, field, &[])
        .ok_or_else(|| make_unsupported_error("this condition on an indexed column"))
}
