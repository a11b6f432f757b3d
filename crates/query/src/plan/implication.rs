//! Proves that one condition implies another. A result of `false` means only that no proof was found.

use outrigger_index::definition::KeyPart;
use outrigger_value::budget::{NODE_WORK, charge_work, with_temporary_bytes};
use outrigger_value::{Expr, Op, Order};

use super::field::{
    KeyMatchKind, build_not_null_ranges, classify_key_match, compute_key_ranges, intersect_all,
};
use super::ranges::KeyRanges;

pub fn is_implication(premise: &Expr, conclusion: &Expr) -> bool {
    if charge_work(NODE_WORK).is_err() {
        return false;
    }
    if *conclusion.get_op() == Op::And {
        return conclusion.get_args().iter().all(|conclusion| is_implication(premise, conclusion));
    }
    if premise.is_equivalent(conclusion)
        || with_temporary_bytes(|| is_implied_by_key_ranges(premise, conclusion))
    {
        return true;
    }
    let is_implied_by_operands = match premise.get_op() {
        Op::And => premise.get_args().iter().any(|premise| is_implication(premise, conclusion)),
        Op::Or => premise.get_args().iter().all(|premise| is_implication(premise, conclusion)),
        _ => false,
    };
    is_implied_by_operands
        || (*conclusion.get_op() == Op::Or
            && conclusion.get_args().iter().any(|conclusion| is_implication(premise, conclusion)))
}

pub fn is_null_excluded(premise: &Expr, value: &Expr) -> bool {
    with_temporary_bytes(|| {
        compute_possible_keys(premise, &make_ascending_key(value))
            .is_subset(&build_not_null_ranges())
    })
}

/// For a `conclusion` about one value: every key that `premise` allows satisfies it.
fn is_implied_by_key_ranges(premise: &Expr, conclusion: &Expr) -> bool {
    let field = make_ascending_key(get_tested_expr(conclusion));
    classify_key_match(conclusion, true, &field.expr)
        .is_some_and(|match_kind| match_kind != KeyMatchKind::Inexact)
        && compute_key_ranges(conclusion, true, &field, &[]).is_some_and(|matching_keys| {
            compute_possible_keys(premise, &field).is_subset(&matching_keys)
        })
}

fn make_ascending_key(value: &Expr) -> KeyPart {
    KeyPart { expr: value.clone(), order: Order::ASCENDING }
}

/// The first value that a condition tests.
pub fn get_tested_expr(condition: &Expr) -> &Expr {
    match (condition.get_op(), condition.get_args()) {
        (Op::Not | Op::Is(_) | Op::And | Op::Or, [first, ..]) => get_tested_expr(first),
        (Op::Compare(_) | Op::NotDistinct | Op::IsNull, [value, ..]) => value,
        (Op::In { .. } | Op::Any | Op::Like { .. }, [value, ..]) => value,
        _ => condition,
    }
}

/// A superset of the keys that `field` has in rows where `premise` is true.
fn compute_possible_keys(premise: &Expr, field: &KeyPart) -> KeyRanges {
    let compute_operand_keys =
        || premise.get_args().iter().map(|operand| compute_possible_keys(operand, field));
    let compute_exact_keys = || {
        classify_key_match(premise, true, &field.expr)
            .and_then(|_| compute_key_ranges(premise, true, field, &[]))
    };
    match premise.get_op() {
        Op::And => intersect_all(compute_operand_keys().collect()),
        Op::Or => KeyRanges::union(compute_operand_keys()),
        _ if let Some(keys) = compute_exact_keys() => keys,
        // = ANY of an empty array is false for NULL, so ANY is strict only where it is true.
        Op::Any if premise.get_args().iter().any(|arg| is_strict_in(arg, &field.expr)) => {
            build_not_null_ranges()
        }
        _ if is_strict_in(premise, &field.expr) => build_not_null_ranges(),
        _ => KeyRanges::new_unbounded(),
    }
}

/// Whether `expr` is NULL wherever `value` is.
fn is_strict_in(expr: &Expr, value: &Expr) -> bool {
    let is_strict = matches!(
        expr.get_op(),
        Op::Cast
            | Op::ChangeCase(..)
            | Op::Host
            | Op::Json(_)
            | Op::Compare(_)
            | Op::In { .. }
            | Op::Like { .. }
            | Op::Not
    );
    expr.is_equivalent(value)
        || (is_strict && expr.get_args().iter().any(|arg| is_strict_in(arg, value)))
}
