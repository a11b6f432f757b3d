//! The checked constructors of values, casts, comparisons and logic.

use super::resolve::{coerce_operands, coerce_to_type, find_common_type, get_converted_type};
use super::{Comparison, Expr, Op};
use crate::error::refuse;
use crate::{Kind, Result, Type, ValueError, cast};

impl Expr {
    /// An unquoted number, with its sign.
    pub fn parse_number(text: &str) -> Result<Expr> {
        Expr::new_string(text).cast_to(&Type::from_number_literal(text))
    }

    /// Gives an unknown literal or parameter the type text, as a select list does.
    pub fn resolve_unknown_type(self) -> Result<Expr> {
        if self.ty.get_kind() == Kind::Unknown {
            coerce_to_type(self, &Type::text())
        } else {
            Ok(self)
        }
    }

    /// Requires a boolean, as WHERE does.
    pub fn into_condition(self) -> Result<Expr> {
        match self.ty.get_kind() {
            Kind::Bool | Kind::Unknown => coerce_to_type(self, &Type::bool()),
            _ => Err(ValueError::TypeMismatch(format!(
                "a condition must be type boolean, not type {}",
                self.ty
            ))),
        }
    }

    /// `self::to`. A cast of a column is refused if it could fail for some row.
    pub fn cast_to(self, to: &Type) -> Result<Expr> {
        if to.get_declared_oid() != to.get_oid() {
            refuse!("a cast to domain {to} is not supported; cast to {}", to.to_base_type());
        }
        let value = if self.ty.get_kind() == Kind::Unknown {
            coerce_to_type(self, &to.to_base_type())?
        } else {
            self
        };
        value.convert_to(to)
    }

    /// `self::to`, under the default collation of the database that `text_type` is from. A value
    /// that is not a string has no collation for the result to inherit.
    pub fn cast_in_database(self, to: &Type, text_type: &Type) -> Result<Expr> {
        self.cast_to(&to.with_locale(to.get_locale().with_database_from(text_type.get_locale())))
    }

    /// The name in the COLLATE clause, if the expression is one.
    pub fn get_added_collation(&self) -> Option<&str> {
        let (Op::Cast, [value]) = (&self.op, &self.args[..]) else { return None };
        let name = self.ty.get_locale().get_collation_name();
        (name != value.ty.get_locale().get_collation_name()).then_some(name)
    }

    pub(super) fn convert_to(self, to: &Type) -> Result<Expr> {
        let to = get_converted_type(&self.ty, to)?;
        if self.ty == to {
            return Ok(self);
        }
        cast::check_cast(&self.ty, &to, self.has_column_reference())?;
        Expr::new(Op::Cast, vec![self], to)
    }

    /// `self COLLATE name`, for `C`, `POSIX`, `ucs_basic`, `pg_c_utf8`, `default` or its own.
    pub fn build_collate(self, name: &str) -> Result<Expr> {
        if !self.ty.get_kind().is_string() && self.ty.get_kind() != Kind::Unknown {
            let message = format!("collations are not supported by type {}", self.ty);
            return Err(ValueError::TypeMismatch(message));
        }
        let locale = self.ty.get_locale().with_collation(name)?;
        Ok(self.with_locale(locale))
    }

    pub fn build_comparison(comparison: Comparison, left: Expr, right: Expr) -> Result<Expr> {
        if right.has_column_reference() && !left.has_column_reference() {
            return Expr::build_comparison(comparison.swap_operands(), right, left);
        }
        let args = coerce_operands(left, comparison.get_symbol(), right)?;
        if !matches!(comparison, Comparison::Eq | Comparison::NotEq) {
            args[0].ty.require_order()?;
        }
        Expr::new(Op::Compare(comparison), args.into(), Type::bool())
    }

    /// IS NOT DISTINCT FROM.
    pub fn build_not_distinct(left: Expr, right: Expr) -> Result<Expr> {
        match (left, right) {
            (left, right) if right.has_column_reference() && !left.has_column_reference() => {
                Expr::build_not_distinct(right, left)
            }
            (left, right) if right == Expr::new_null() => left.build_is_null(),
            (left, right) => {
                Expr::new(Op::NotDistinct, coerce_operands(left, "=", right)?.into(), Type::bool())
            }
        }
    }

    /// `self IN (items)`. NOT IN is its negation.
    pub fn build_in_list(self, items: Vec<Expr>) -> Result<Expr> {
        let (mut separate_items, constant_items): (Vec<_>, Vec<_>) =
            items.into_iter().partition(Expr::has_column_reference);
        let mut conditions = Vec::new();
        match find_common_type("IN", [&self].into_iter().chain(&constant_items)) {
            Ok(element) if constant_items.len() > 1 => {
                conditions.push(
                    self.clone().build_any(Expr::build_typed_array(constant_items, &element)?)?,
                );
            }
            _ => separate_items.extend(constant_items),
        }
        // Each comparison clones the left operand, so nested lists would grow exponentially.
        let is_cheap_to_copy =
            self.as_column().is_some() || (self.args.is_empty() && separate_items.len() <= 32);
        if conditions.len() + separate_items.len() > 1 && !is_cheap_to_copy {
            refuse!("IN with columns or mixed types in its list needs a column on its left");
        }
        for item in separate_items {
            conditions.push(Expr::build_comparison(Comparison::Eq, self.clone(), item)?);
        }
        Expr::build_or(conditions)
    }

    /// `self = ANY (array)`. `<> ALL` is its negation.
    pub fn build_any(self, array: Expr) -> Result<Expr> {
        if array.has_column_reference() {
            refuse!("ANY is supported only over constants and parameters");
        }
        let element = match (array.ty.get_kind(), array.ty.get_element_type()) {
            (Kind::Unknown, _) => Type::unknown(),
            (_, Some(element)) => element.with_locale(array.ty.get_locale().clone()),
            _ => refuse!("ANY requires an array, not type {}", array.ty),
        };
        let [value, element] = coerce_operands(self, "=", Expr::new_parameter(0, element))?;
        let array = coerce_to_type(array, &element.ty.to_array_type()?)?;
        Expr::new(Op::Any, vec![value, array], Type::bool())
    }

    /// `ARRAY[items]`, of constants and parameters.
    pub fn build_array(items: Vec<Expr>) -> Result<Expr> {
        if items.is_empty() {
            refuse!("an empty ARRAY needs a cast to an array type");
        }
        let element = find_common_type("ARRAY", items.iter())?;
        Expr::build_typed_array(items, &element)
    }

    fn build_typed_array(items: Vec<Expr>, element: &Type) -> Result<Expr> {
        if items.iter().any(Expr::has_column_reference) {
            refuse!("ARRAY is supported only over constants and parameters");
        }
        let items =
            items.into_iter().map(|item| coerce_to_type(item, element)).collect::<Result<_>>()?;
        Expr::new(Op::Array, items, element.to_array_type()?)
    }

    /// IS NULL, and IS UNKNOWN.
    pub fn build_is_null(self) -> Result<Expr> {
        if self.ty.0.is_composite {
            refuse!("IS NULL is not supported on composite type {}", self.ty);
        }
        Expr::new(Op::IsNull, vec![self.resolve_unknown_type()?], Type::bool())
    }

    /// IS TRUE or IS FALSE.
    pub fn build_boolean_test(self, expected: bool) -> Result<Expr> {
        Expr::new(Op::Is(expected), vec![self.into_condition()?], Type::bool())
    }

    /// NOT.
    pub fn build_not(self) -> Result<Expr> {
        Expr::new(Op::Not, vec![self.into_condition()?], Type::bool())
    }

    pub fn build_and(conditions: Vec<Expr>) -> Result<Expr> {
        Expr::build_and_or(Op::And, conditions)
    }

    pub fn build_or(conditions: Vec<Expr>) -> Result<Expr> {
        Expr::build_and_or(Op::Or, conditions)
    }

    fn build_and_or(op: Op, conditions: Vec<Expr>) -> Result<Expr> {
        let args = conditions.into_iter().map(Expr::into_condition).collect::<Result<_>>()?;
        Expr::new(op, args, Type::bool())
    }
}
