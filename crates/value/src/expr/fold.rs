//! Constant folding, which brings an expression into the normal forms that planners rely on.

use std::borrow::Cow;

use super::operators::LIST_VALUE_OVERHEAD_BYTES;
use super::resolve::is_narrower_datetime;
use super::{Comparison, Expr, Op, like};
use crate::budget::{NODE_WORK, charge_bytes, charge_work, check_budget};
use crate::codec::array::{self, Array};
use crate::codec::{datetime, integer};
use crate::collation::Locale;
use crate::error::refuse;
use crate::narrowing::{NarrowedValue, narrow_value};
use crate::{Case, Datum, Kind, Result, Type, ValueError, Zone, cast};

/// The work of constructing and folding one node, or of converting one array element.
const FOLD_WORK: usize = 8 * NODE_WORK;

impl Expr {
    pub(super) fn new(op: Op, mut args: Vec<Expr>, ty: Type) -> Result<Expr> {
        let locales = args.iter().map(|arg| arg.ty.get_locale());
        if let Some(locale) = locales.into_iter().find(|locale| locale.has_database()).cloned() {
            args = args
                .into_iter()
                .map(|arg| arg.apply_database_locale(&locale))
                .collect::<Result<_>>()?;
        }
        Expr { op, args, ty }.fold_root(None)
    }

    pub(super) fn change_case(self, case: Case) -> Result<Expr> {
        let locale = self.ty.get_locale().clone();
        let map = locale.get_case_map().cloned();
        if map.is_none() && (locale.is_known() || self.has_column_reference()) {
            refuse!(
                "letter case cannot be changed exactly under collation \"{}\"; \
                 COLLATE \"C\" changes ASCII letters only",
                locale.get_collation_name()
            );
        }
        Expr::new(Op::ChangeCase(case, map), vec![self], Type::text().with_locale(locale))
    }

    /// Resolves `lower` and `upper` of constants under the default collation of `locale`'s database.
    fn apply_database_locale(self, locale: &Locale) -> Result<Expr> {
        if self.args.is_empty() || self.has_column_reference() {
            return Ok(self);
        }
        let Expr { op, args, ty } = self;
        let mut args: Vec<Expr> =
            args.into_iter().map(|arg| arg.apply_database_locale(locale)).collect::<Result<_>>()?;
        match op {
            Op::ChangeCase(case, None) => {
                let text = args.swap_remove(0);
                let locale = text.ty.get_locale().with_database_from(locale);
                text.with_locale(locale).change_case(case)
            }
            op => Expr { op, args, ty }.fold_root(None),
        }
    }

    /// Folds the root node, whose arguments are already folded. `zone` is `None` before binding.
    pub(super) fn fold_root(self, zone: Option<&Zone>) -> Result<Expr> {
        let constants = self.args.iter().filter_map(|arg| arg.as_constant().flatten());
        let constant_bytes: usize = constants.map(<[u8]>::len).sum();
        charge_work(FOLD_WORK + NODE_WORK * self.args.len() + constant_bytes)?;
        let folded_expr = self.fold_operation(zone);
        check_budget()?;
        folded_expr
    }

    fn fold_operation(mut self, zone: Option<&Zone>) -> Result<Expr> {
        self.require_exact_in_encoding()?;
        // Dropping a branch before binding would lose the types of the parameters in it.
        let can_drop = |expr: &Expr| zone.is_some() || !expr.has_parameters();
        let constant = self.args.last().and_then(Expr::as_constant);
        let result = match (&self.op, constant) {
            (Op::Column(_) | Op::Constant(_) | Op::Parameter(_) | Op::ChangeCase(_, None), _) => {
                return Ok(self);
            }
            (Op::And | Op::Or, _) => return Ok(self.flatten_and_or(can_drop)),
            (Op::Not, None) => return Ok(self.args.swap_remove(0).negate_condition()),
            (Op::Cast, Some(Some(value))) => {
                charge_bytes(self.ty.estimate_cast_bytes(value, &self.args[0].ty))?;
                (cast::cast_constant(value, &self.args[0].ty, &self.ty, zone)).map(|value| {
                    Expr::from_parts(Op::Constant(Some(value)), vec![], self.ty.clone())
                })
            }
            (Op::Compare(_) | Op::NotDistinct | Op::Any, Some(_)) if !can_drop(&self) => {
                return Ok(self);
            }
            (Op::Compare(comparison), Some(value)) => {
                self.fold_comparison(*comparison, value, zone)
            }
            (Op::NotDistinct, Some(None)) => {
                Ok(Expr::new_condition(Op::IsNull, vec![self.args[0].clone()]))
            }
            (Op::NotDistinct, Some(value)) => {
                self.fold_comparison(Comparison::Eq, value, zone).map(|equality| {
                    Expr::new_condition(Op::Is(true), vec![equality.evaluate_if_constant()])
                })
            }
            (Op::Any, Some(values)) => self.fold_any(values, zone),
            (Op::Like { escape }, Some(Some(pattern))) => {
                like::check_pattern(pattern, *escape)?;
                return Ok(self.evaluate_if_constant());
            }
            _ => return Ok(self.evaluate_if_constant()),
        };
        match result {
            Err(ValueError::NeedsTimeZone) if zone.is_none() => Ok(self),
            result => result.map(Expr::evaluate_if_constant),
        }
    }

    /// Replaces the node with its value if all of its arguments are constants.
    fn evaluate_if_constant(self) -> Expr {
        let Some(values) = self.args.iter().map(Expr::as_constant).collect::<Option<Vec<_>>>()
        else {
            return self;
        };
        let value = match (&self.op, self.ty.get_element_type()) {
            (Op::Column(_) | Op::Constant(_) | Op::Parameter(_), _) => return self,
            (Op::Array, Some(element)) => Some(array::from_list(element, &values)),
            _ => self.eval(&[]).map(Cow::into_owned),
        };
        Expr { op: Op::Constant(value), args: Vec::new(), ty: self.ty }
    }

    fn new_condition(op: Op, args: Vec<Expr>) -> Expr {
        Expr { op, args, ty: Type::bool() }
    }

    fn negate_condition(mut self) -> Expr {
        match self.op {
            Op::Compare(comparison) => Expr { op: Op::Compare(comparison.to_negated()), ..self },
            Op::Not => self.args.swap_remove(0),
            _ => Expr::new_condition(Op::Not, vec![self]).evaluate_if_constant(),
        }
    }

    fn flatten_and_or(self, can_drop: impl Fn(&Expr) -> bool) -> Expr {
        let short_circuit_value = self.op == Op::Or;
        let is_constant_boolean =
            |expr: &Expr, expected| expr.as_constant() == Some(Some(&[u8::from(expected)]));
        if self.args.iter().any(|arg| is_constant_boolean(arg, short_circuit_value))
            && can_drop(&self)
        {
            return Expr::new_boolean(short_circuit_value);
        }
        let mut args = Vec::new();
        for arg in
            self.args.into_iter().filter(|arg| !is_constant_boolean(arg, !short_circuit_value))
        {
            match arg {
                nested_expr if nested_expr.op == self.op && args.is_empty() => {
                    args = nested_expr.args
                }
                nested_expr if nested_expr.op == self.op => args.extend(nested_expr.args),
                other => args.push(other),
            }
        }
        match <[Expr; 1]>::try_from(args) {
            Ok([only_arg]) => only_arg,
            Err(args) => Expr::new_condition(self.op, args).evaluate_if_constant(),
        }
    }

    /// Folds the comparison of the first argument with `value`, which has the second one's type.
    fn fold_comparison(
        &self,
        comparison: Comparison,
        value: Datum<'_>,
        zone: Option<&Zone>,
    ) -> Result<Expr> {
        use Comparison::*;
        let (left, right) = (&self.args[0], &self.args[1]);
        let Some(value) = value else { return Ok(Expr::new_constant(None, Type::bool())) };
        let build_empty_in = || {
            Expr::new_condition(Op::In { values: Vec::new(), has_null: false }, vec![left.clone()])
        };
        let (comparison, bound) =
            match (narrow_constant(&left.ty, value, &right.ty, zone)?, comparison) {
                (NarrowedValue::Exact(bound), _) => (comparison, bound),
                (_, Eq) => return Ok(build_empty_in()),
                (_, NotEq) => {
                    return Ok(build_empty_in().evaluate_if_constant().negate_condition());
                }
                (NarrowedValue::Above(bound), Lt | LtEq) => (LtEq, bound),
                (NarrowedValue::Above(bound), Gt | GtEq) => (Gt, bound),
                (NarrowedValue::Below(bound), Lt | LtEq) => (Lt, bound),
                (NarrowedValue::Below(bound), Gt | GtEq) => (GtEq, bound),
            };
        let ty = if left.ty.is_comparable_with(&right.ty) { &right.ty } else { &left.ty };
        let bound = Expr { op: Op::Constant(Some(bound)), args: Vec::new(), ty: ty.clone() };
        Ok(Expr::new_condition(Op::Compare(comparison), vec![left.clone(), bound]))
    }

    /// Folds `= ANY (array)` into [`Op::In`]. `array` has the type of the second argument.
    fn fold_any(&self, array: Datum<'_>, zone: Option<&Zone>) -> Result<Expr> {
        let (left, array_type) = (&self.args[0], &self.args[1].ty);
        let (Some(array), Some(element)) = (array, array_type.get_element_type()) else {
            return Ok(Expr::new_constant(None, Type::bool()));
        };
        let array =
            Array::parse(array).map_err(|error| array_type.convert_codec_error(error, &[]))?;
        if array.is_empty() {
            return Ok(Expr::new_boolean(false));
        }
        let (mut values, mut has_null) = (Vec::new(), false);
        for item in array.iter_elements() {
            charge_work(FOLD_WORK)?;
            charge_bytes(item.map_or(0, <[u8]>::len) + LIST_VALUE_OVERHEAD_BYTES)?;
            match item.map(|item| narrow_constant(&left.ty, item, element, zone)).transpose()? {
                Some(NarrowedValue::Exact(value)) => values.push(value),
                Some(_) => {}
                None => has_null = true,
            }
        }
        values.sort_by(|a, b| {
            // The charge lets the thread yield. The order must stay total even if it fails.
            let _ = charge_work(NODE_WORK + a.len().min(b.len()));
            left.ty.compare(a, b)
        });
        values.dedup_by(|a, b| left.ty.compare(a, b).is_eq());
        Ok(Expr::new_condition(Op::In { values, has_null }, vec![left.clone()]))
    }
}

/// Converts `value` from type `ty` to type `column`, or finds the nearest value of that type.
fn narrow_constant(
    column: &Type,
    value: &[u8],
    ty: &Type,
    zone: Option<&Zone>,
) -> Result<NarrowedValue> {
    if is_narrower_datetime(ty, column) {
        return match cast::cast_constant(value, ty, &column.to_base_type(), zone) {
            Err(ValueError::TimeOutOfRange { .. }) if integer::decode(value) > 0 => {
                Ok(NarrowedValue::Above(datetime::TIMESTAMP_RANGE.end.to_be_bytes().into()))
            }
            Err(ValueError::TimeOutOfRange { .. }) => {
                Ok(NarrowedValue::Below(datetime::TIMESTAMP_RANGE.start.to_be_bytes().into()))
            }
            result => result.map(NarrowedValue::Exact),
        };
    }
    if let Some(zone) =
        zone.filter(|_| ty.get_kind() == Kind::TimestampTz && ty.get_kind() != column.get_kind())
    {
        zone.require_rules()?;
    }
    narrow_value(column, value, ty, zone)
}
