//! Converts a condition on one field of a key to ranges of that field's bytes.
//!
//! A condition is true, false or NULL. Each function takes the `truth_value` whose keys it describes,
//! so NOT is pushed down without treating NULL as either value.

use outrigger_index::definition::KeyPart;
use outrigger_value::budget::with_temporary_bytes;
use outrigger_value::{
    Comparison, Datum, Expr, NOT_NULL_KEYS, Op, get_like_prefix, get_prefix_end,
};

use super::ranges::KeyRanges;

/// The form of the keys that satisfy a condition, for any parameter values. Ordered by selectivity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyMatchKind {
    /// At most one value, or NULL.
    Point,
    /// A list of values.
    PointList,
    Range,
    /// All but a few values.
    Complement,
    /// Ranges that also hold keys that do not satisfy the condition.
    Inexact,
}

/// `None` unless `condition` depends only on `field`, and its keys can be expressed as ranges.
pub fn classify_key_match(
    condition: &Expr,
    truth_value: bool,
    field: &Expr,
) -> Option<KeyMatchKind> {
    if condition.is_equivalent(field) {
        return Some(KeyMatchKind::Point);
    }
    let kind_if_true =
        |match_kind| Some(if truth_value { match_kind } else { KeyMatchKind::Complement });
    match (condition.get_op(), condition.get_args()) {
        (Op::Constant(value), _) if is_boolean_value(value.as_deref(), truth_value) => {
            Some(KeyMatchKind::Complement)
        }
        (Op::Constant(_), _) => Some(KeyMatchKind::PointList),
        (Op::Not, [inner]) => classify_key_match(inner, !truth_value, field),
        (Op::Is(expected), [inner]) => match classify_key_match(inner, *expected, field)? {
            KeyMatchKind::Inexact if !truth_value => None,
            inner => kind_if_true(inner),
        },
        (Op::And | Op::Or, conditions) => {
            let narrowest_kind = if is_union(condition, truth_value) {
                KeyMatchKind::PointList
            } else {
                KeyMatchKind::Range
            };
            conditions.iter().try_fold(narrowest_kind, |widest_kind, condition| {
                Some(widest_kind.max(classify_key_match(condition, truth_value, field)?))
            })
        }
        (_, [subject, operands @ ..]) if is_condition_on_field(subject, operands, field) => {
            match condition.get_op() {
                Op::IsNull | Op::NotDistinct => kind_if_true(KeyMatchKind::Point),
                Op::In { values, .. } if values.len() == 1 => kind_if_true(KeyMatchKind::Point),
                Op::In { .. } | Op::Any => kind_if_true(KeyMatchKind::PointList),
                Op::Compare(comparison) => Some(match negate_unless(*comparison, truth_value) {
                    Comparison::Eq => KeyMatchKind::Point,
                    Comparison::NotEq => KeyMatchKind::Complement,
                    _ => KeyMatchKind::Range,
                }),
                Op::Like { escape } if truth_value => match operands.first()?.as_constant() {
                    Some(Some(pattern)) if get_like_prefix(pattern, *escape).is_empty() => None,
                    _ => Some(KeyMatchKind::Inexact),
                },
                _ => None,
            }
        }
        _ => None,
    }
}

/// The keys of a condition that [`classify_key_match`] accepts. `None` if the condition must be bound
/// first, which is unnecessary if its parameters have the field's type.
pub fn compute_key_ranges(
    condition: &Expr,
    truth_value: bool,
    field: &KeyPart,
    parameters: &[Datum<'_>],
) -> Option<KeyRanges> {
    let compute_inner_ranges =
        |condition, truth_value| compute_key_ranges(condition, truth_value, field, parameters);
    if condition.is_equivalent(&field.expr) {
        return Some(build_point_range(Some(&[u8::from(truth_value)]), field));
    }
    match (condition.get_op(), condition.get_args()) {
        (Op::Constant(value), _) if is_boolean_value(value.as_deref(), truth_value) => {
            Some(KeyRanges::new_unbounded())
        }
        (Op::Constant(_), _) => Some(KeyRanges::default()),
        (Op::Not, [condition]) => compute_inner_ranges(condition, !truth_value),
        (Op::Is(expected), [condition]) if truth_value => {
            compute_inner_ranges(condition, *expected)
        }
        (Op::Is(expected), [condition]) => {
            compute_inner_ranges(condition, *expected).map(|ranges| ranges.complement())
        }
        (Op::And | Op::Or, conditions) => {
            let sets = conditions
                .iter()
                .map(|condition| compute_inner_ranges(condition, truth_value))
                .collect::<Option<Vec<_>>>()?;
            Some(if is_union(condition, truth_value) {
                KeyRanges::union(sets)
            } else {
                intersect_all(sets)
            })
        }
        (op, [subject, operands @ ..]) if is_condition_on_field(subject, operands, &field.expr) => {
            let operand = match operands.first().map(|operand| (operand.get_op(), operand)) {
                None => None,
                Some((Op::Constant(value), operand_expr))
                    if is_operand_compatible(op, operand_expr, subject) =>
                {
                    value.as_deref()
                }
                Some((Op::Parameter(index), operand_expr))
                    if is_operand_compatible(op, operand_expr, subject) =>
                {
                    *parameters.get(*index)?
                }
                Some(_) => return None,
            };
            compute_operator_ranges(op, truth_value, operand, field)
        }
        _ => None,
    }
}

fn compute_operator_ranges(
    op: &Op,
    truth_value: bool,
    operand: Datum<'_>,
    field: &KeyPart,
) -> Option<KeyRanges> {
    Some(match (op, operand) {
        (Op::IsNull, _) if truth_value => build_point_range(None, field),
        (Op::IsNull, _) => build_not_null_ranges(),
        (Op::In { has_null: true, .. }, _) if !truth_value => KeyRanges::default(),
        (Op::In { values, .. }, _) => {
            let value_ranges =
                KeyRanges::union(values.iter().map(|value| build_point_range(Some(value), field)));
            if truth_value {
                value_ranges
            } else {
                build_not_null_ranges().intersection(&value_ranges.complement())
            }
        }
        (Op::Compare(_) | Op::Like { .. }, None) => KeyRanges::default(),
        (Op::Compare(comparison), value) => {
            let comparison = negate_unless(*comparison, truth_value);
            let byte_comparison =
                if field.order.is_descending { comparison.swap_operands() } else { comparison };
            build_comparison_ranges(byte_comparison, &encode_field_key(value, field))
        }
        (Op::Like { escape }, Some(pattern)) if truth_value => {
            let mut prefix = Vec::new();
            field.get_codec().encode_prefix(&get_like_prefix(pattern, *escape), &mut prefix);
            KeyRanges::from_prefix(&prefix)
        }
        _ => return None,
    })
}

fn build_comparison_ranges(comparison: Comparison, key: &[u8]) -> KeyRanges {
    let (min_key, max_key) = (&[NOT_NULL_KEYS.start], Some(&[NOT_NULL_KEYS.end][..]));
    match comparison {
        Comparison::Eq => KeyRanges::from_prefix(key),
        Comparison::NotEq => {
            build_not_null_ranges().intersection(&KeyRanges::from_prefix(key).complement())
        }
        Comparison::Lt => KeyRanges::from_bounds(min_key, Some(key)),
        Comparison::LtEq => KeyRanges::from_bounds(min_key, get_prefix_end(key).as_deref()),
        Comparison::Gt => get_prefix_end(key)
            .map_or_else(KeyRanges::default, |start| KeyRanges::from_bounds(&start, max_key)),
        Comparison::GtEq => KeyRanges::from_bounds(key, max_key),
    }
}

pub fn build_not_null_ranges() -> KeyRanges {
    KeyRanges::from_bounds(&[NOT_NULL_KEYS.start], Some(&[NOT_NULL_KEYS.end]))
}

pub fn intersect_all(mut sets: Vec<KeyRanges>) -> KeyRanges {
    // Short sets come first, so that one long list is not copied once for each of many short conditions.
    sets.sort_unstable_by_key(KeyRanges::len);
    // An intersection is no larger than its inputs, which are already charged.
    let intersect = |left: KeyRanges, right| with_temporary_bytes(|| left.intersection(&right));
    sets.into_iter().reduce(intersect).unwrap_or_else(KeyRanges::new_unbounded)
}

fn build_point_range(value: Datum<'_>, field: &KeyPart) -> KeyRanges {
    KeyRanges::from_prefix(&encode_field_key(value, field))
}

fn encode_field_key(value: Datum<'_>, field: &KeyPart) -> Vec<u8> {
    let mut key = Vec::with_capacity(32);
    field.get_codec().encode(value, &mut key);
    key
}

fn is_condition_on_field(subject: &Expr, operands: &[Expr], field: &Expr) -> bool {
    subject.is_equivalent(field) && !operands.iter().any(Expr::has_column_reference)
}

/// Whether the value of `operand` can be encoded as a key without a conversion.
fn is_operand_compatible(op: &Op, operand: &Expr, subject: &Expr) -> bool {
    matches!(op, Op::Like { .. })
        || operand.get_result_type().is_comparable_with(subject.get_result_type())
}

fn negate_unless(comparison: Comparison, truth_value: bool) -> Comparison {
    if truth_value { comparison } else { comparison.to_negated() }
}

fn is_boolean_value(value: Datum<'_>, truth_value: bool) -> bool {
    value == Some(&[u8::from(truth_value)])
}

/// OR is true, and AND is false, where any one operand is.
fn is_union(junction: &Expr, truth_value: bool) -> bool {
    (*junction.get_op() == Op::Or) == truth_value
}

/// The operands of AND; none for TRUE.
pub fn get_conjuncts(condition: &Expr) -> &[Expr] {
    match condition.get_op() {
        Op::And => condition.get_args(),
        Op::Constant(value) if is_boolean_value(value.as_deref(), true) => &[],
        _ => std::slice::from_ref(condition),
    }
}
