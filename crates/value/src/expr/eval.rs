//! The evaluator, for lookups and for the writer.
//!
//! Every operation whose cost grows with its input charges the budget first. If the charge fails,
//! the operation returns NULL, so a caller that has a budget uses [`Expr::try_eval`].

use std::borrow::Cow;
use std::cmp::Ordering;

use super::{Expr, Op, json, like};
use crate::budget::{
    BudgetError, NODE_WORK, charge_bytes, charge_work, check_budget, with_temporary_bytes,
};
use crate::codec::network::Network;
use crate::{Datum, Kind, Type, cast};

/// The work of mapping the case of one byte of non-ASCII text.
const CASE_MAPPING_WORK: usize = 16;
/// Comparing values up to this length is covered by the charge for the node.
const MAX_UNCHARGED_COMPARISON_BYTES: usize = 64;

impl Expr {
    /// [`Expr::eval`] under a budget. The caller must drop or charge the value before it allocates.
    #[inline]
    pub fn try_eval<'a>(&'a self, row: &[Datum<'a>]) -> Result<Option<Cow<'a, [u8]>>, BudgetError> {
        if let Op::Column(position) = self.op {
            return Ok(row.get(position).copied().flatten().map(Cow::Borrowed));
        }
        let value = with_temporary_bytes(|| self.eval(row));
        check_budget().map(|()| value)
    }

    /// [`Expr::is_true`] under a budget.
    #[inline]
    pub fn try_is_true(&self, row: &[Datum<'_>]) -> Result<bool, BudgetError> {
        let is_true = with_temporary_bytes(|| self.is_true(row));
        check_budget().map(|()| is_true)
    }

    /// The value for `row`, in canonical form. Requires [`Expr::is_bound`].
    pub fn eval<'a>(&'a self, row: &[Datum<'a>]) -> Option<Cow<'a, [u8]>> {
        match (&self.op, &self.args[..]) {
            (Op::Column(position), _) => row.get(*position).copied()?.map(Cow::Borrowed),
            (Op::Constant(value), _) => value.as_deref().map(Cow::Borrowed),
            (Op::Cast, [value]) if cast::is_relabel(&value.ty, &self.ty) => value.eval(row),
            (Op::Cast, [value]) => {
                let input = value.eval(row)?;
                charge_work(4 * NODE_WORK + input.len()).ok()?;
                // A cast builds the text of its input, and then the result.
                charge_bytes(2 * self.ty.estimate_cast_bytes(&input, &value.ty)).ok()?;
                cast::cast_value(&input, &value.ty, &self.ty, None).ok().map(Cow::Owned)
            }
            (Op::ChangeCase(case, Some(map)), [text]) => {
                let text = text.eval(row)?;
                charge_case_mapping(&text).ok()?;
                Some(Cow::Owned(map.convert_case(*case, &text)))
            }
            (Op::Concat, [left, right]) => {
                let parts = [left.eval(row)?, right.eval(row)?];
                charge_bytes(parts[0].len() + parts[1].len()).ok()?;
                Some(Cow::Owned(parts.concat()))
            }
            (Op::Host, [address]) => {
                let mut text = Vec::new();
                Network::decode(&address.eval(row)?).print(false, &mut text);
                text.truncate(memchr::memchr(b'/', &text).unwrap_or(text.len()));
                Some(Cow::Owned(text))
            }
            (Op::Coalesce, values) => {
                charge_work(NODE_WORK * values.len()).ok()?;
                values.iter().find_map(|value| with_temporary_bytes(|| value.eval(row)))
            }
            (Op::Json(step), [document, key]) => {
                json::extract_value(*step, &document.eval(row)?, &key.eval(row)?, key.ty.get_kind())
                    .map(Cow::Owned)
            }
            (
                Op::Parameter(_)
                | Op::Any
                | Op::Array
                | Op::ChangeCase(..)
                | Op::Cast
                | Op::Host
                | Op::Json(_),
                _,
            ) => None,
            _ => self
                .eval_condition(row)
                .map(|boolean| Cow::Borrowed(if boolean { &[1][..] } else { &[0] })),
        }
    }

    /// Whether the condition is true for `row`. As in WHERE, NULL counts as false.
    pub fn is_true(&self, row: &[Datum<'_>]) -> bool {
        self.eval_condition(row) == Some(true)
    }

    fn eval_condition(&self, row: &[Datum<'_>]) -> Option<bool> {
        match &self.op {
            Op::Compare(comparison) => {
                let [left, right] = &self.args[..] else { return None };
                let ordering = compare_values(&left.ty, &left.eval(row)?, &right.eval(row)?);
                Some(comparison.is_satisfied_by(ordering))
            }
            Op::NotDistinct => {
                let [left, right] = &self.args[..] else { return None };
                Some(match (left.eval(row), right.eval(row)) {
                    (Some(a), Some(b)) => compare_values(&left.ty, &a, &b).is_eq(),
                    (a, b) => a.is_none() && b.is_none(),
                })
            }
            Op::In { values, has_null } => {
                let left = self.args.first()?;
                let value = left.eval(row)?;
                let is_member =
                    values.binary_search_by(|item| compare_values(&left.ty, item, &value)).is_ok();
                (is_member || !has_null).then_some(is_member)
            }
            Op::IsNull => Some(self.args.first()?.eval(row).is_none()),
            Op::Is(boolean) => Some(self.args.first()?.eval_condition(row) == Some(*boolean)),
            Op::Not => self.args.first()?.eval_condition(row).map(|boolean| !boolean),
            Op::And => self.eval_and_or(false, row),
            Op::Or => self.eval_and_or(true, row),
            Op::Like { escape } => {
                let [text, pattern] = &self.args[..] else { return None };
                like::is_match(&text.eval(row)?, &pattern.eval(row)?, *escape)
            }
            _ => self.eval(row).map(|value| *value == [1]),
        }
    }

    /// Returns `short_circuit_value` if any argument has it, and otherwise NULL if any is NULL.
    fn eval_and_or(&self, short_circuit_value: bool, row: &[Datum<'_>]) -> Option<bool> {
        let mut result = Some(!short_circuit_value);
        for arg in &self.args {
            charge_work(NODE_WORK).ok()?;
            match with_temporary_bytes(|| arg.eval_condition(row)) {
                Some(boolean) if boolean == short_circuit_value => {
                    return Some(short_circuit_value);
                }
                Some(_) => {}
                None => result = None,
            }
        }
        result
    }
}

/// The result is arbitrary once a charge has failed.
#[inline]
fn compare_values(ty: &Type, left: &[u8], right: &[u8]) -> Ordering {
    let charge = || match ty.get_kind() {
        Kind::Citext => {
            with_temporary_bytes(|| charge_case_mapping(left).and(charge_case_mapping(right)))
        }
        Kind::Char => charge_work(left.len() + right.len()),
        _ => charge_work(left.len().min(right.len())),
    };
    if left.len() + right.len() > MAX_UNCHARGED_COMPARISON_BYTES && charge().is_err() {
        return Ordering::Equal;
    }
    ty.compare(left, right)
}

fn charge_case_mapping(text: &[u8]) -> Result<(), BudgetError> {
    charge_bytes(text.len())?;
    if text.is_ascii() {
        return Ok(());
    }
    charge_work(CASE_MAPPING_WORK * text.len())?;
    // A character can expand to three times its length.
    charge_bytes(2 * text.len())
}
