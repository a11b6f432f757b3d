//! Postgres's rules for choosing the type of an operator's operands and of a list.

use super::{Expr, Op};
use crate::collation::Locale;
use crate::error::refuse;
use crate::{Kind, Result, Type, ValueError, narrowing};

/// Gives an unknown literal or parameter a type, and converts any other value to it.
pub(super) fn coerce_to_type(value: Expr, to: &Type) -> Result<Expr> {
    match (&value.op, value.ty.get_kind()) {
        (Op::Parameter(index), Kind::Unknown) => {
            Ok(Expr::new_parameter(*index, get_converted_type(&value.ty, to)?))
        }
        _ if value.ty.get_oid() == to.get_oid() => Ok(value),
        _ => value.convert_to(to),
    }
}

/// A converted value keeps its collation. A literal of type `name` gets the collation "C".
pub(super) fn get_converted_type(from: &Type, to: &Type) -> Result<Type> {
    Ok(to.with_locale(
        match (from.get_kind(), to.get_kind()) {
            (Kind::Unknown, Kind::Name) => from.get_locale().merge(&Locale::new_c())?,
            _ => from.get_locale().clone(),
        }
        .with_database_from(to.get_locale()),
    ))
}

pub(super) fn merge_locales<'a>(values: impl IntoIterator<Item = &'a Expr>) -> Result<Locale> {
    values
        .into_iter()
        .try_fold(Locale::default(), |locale, value| locale.merge(value.ty.get_locale()))
}

/// Coerces the operands of a comparison. The left operand's type gets the comparison's collation.
pub(super) fn coerce_operands(
    left: Expr,
    operator: &'static str,
    right: Expr,
) -> Result<[Expr; 2]> {
    let locale = merge_locales([&left, &right])?;
    let Some(operand_type) = find_comparison_type(&left.ty, &right.ty) else {
        for operand in [&left.ty, &right.ty].into_iter().filter(|ty| !ty.get_kind().is_string()) {
            operand.require_equality()?;
        }
        let (left, right) = (left.ty.to_string(), right.ty.to_string());
        return Err(ValueError::NoOperator { left, operator, right });
    };
    let operand_type = operand_type.with_locale(locale.clone());
    operand_type.require_equality()?;
    let convert = |operand: Expr| {
        if operand.ty.is_comparable_with(&operand_type) {
            Ok(operand)
        } else {
            coerce_to_type(operand, &operand_type)
        }
    };
    let keep_left = !right.has_column_reference()
        && narrowing::can_narrow(left.ty.get_kind(), operand_type.get_kind());
    let left = if keep_left { left } else { convert(left)? };
    let left = if operand_type.get_kind().is_string() { left.with_locale(locale) } else { left };
    // A date can be beyond the range of timestamps, so folding converts it.
    let keep_right = !right.has_column_reference() && is_narrower_datetime(&right.ty, &left.ty);
    let right = if keep_right { right } else { convert(right)? };
    Ok([left, right])
}

pub(super) fn is_narrower_datetime(ty: &Type, other: &Type) -> bool {
    ty.get_kind().is_datetime()
        && other.get_kind().is_datetime()
        && ty.get_kind() < other.get_kind()
}

/// The type in which Postgres compares the two, or an equivalent where it has a mixed operator.
fn find_comparison_type(left: &Type, right: &Type) -> Option<Type> {
    use Kind::*;
    let (narrower_type, wider_type) =
        if left.get_kind() <= right.get_kind() { (left, right) } else { (right, left) };
    Some(match (narrower_type.get_kind(), wider_type.get_kind()) {
        // varchar and cidr use the operators of text and inet.
        (Unknown, Unknown | Varchar) => Type::text(),
        (Unknown | Inet | Cidr, Cidr) => Type::inet(),
        (Unknown, _) | (Varchar, Char) | (Int2 | Int4 | Int8, Oid) => wider_type.to_base_type(),
        (Int2 | Int4 | Int8 | Numeric, Float4) => Type::float8(),
        _ if narrower_type.get_oid() == wider_type.get_oid() => wider_type.to_base_type(),
        (a, b) if a.is_number() && b.is_number() || a.is_datetime() && b.is_datetime() => {
            wider_type.to_base_type()
        }
        (a, b) if a.is_string() && b.is_string() => Type::text(),
        _ => return None,
    })
}

/// The type of COALESCE, ARRAY or an IN list: the first one, unless a later one is wider.
pub(super) fn find_common_type<'a>(
    construct: &str,
    values: impl Iterator<Item = &'a Expr> + Clone,
) -> Result<Type> {
    let types = values.clone().map(|value| &value.ty);
    let known_types = types.filter(|ty| ty.get_kind() != Kind::Unknown);
    let text = Type::text();
    let mut common_type = known_types.clone().next().unwrap_or(&text);
    for ty in known_types.clone() {
        if get_category(ty) != get_category(common_type) {
            let message = format!("{construct} types {common_type} and {ty} cannot be matched");
            return Err(ValueError::TypeMismatch(message));
        }
        // Text is its category's preferred type, so no later type replaces it.
        let is_wider = has_implicit_cast(common_type, ty) && !has_implicit_cast(ty, common_type);
        if is_wider && common_type.get_kind() != Kind::Text {
            common_type = ty;
        }
    }
    if let Some(ty) = known_types.into_iter().find(|ty| !has_implicit_cast(ty, common_type)) {
        refuse!("{construct} of types {common_type} and {ty} is not supported");
    }
    Ok(common_type.to_base_type().with_locale(merge_locales(values)?))
}

/// A representative kind for the `pg_type.typcategory` of `ty`.
fn get_category(ty: &Type) -> Kind {
    use Kind::*;
    match ty.get_kind() {
        kind if kind.is_number() || kind == Oid => Numeric,
        kind if kind.is_string() => Text,
        Date | Timestamp | TimestampTz | Time | TimeTz => Date,
        Inet | Cidr => Inet,
        Bytea | Uuid | Json | Jsonb | Opaque => Opaque,
        other => other,
    }
}

fn has_implicit_cast(from: &Type, to: &Type) -> bool {
    use Kind::*;
    match (from.get_kind(), to.get_kind()) {
        _ if from.get_oid() == to.get_oid() => true,
        (a, b) if a.is_number() && b.is_number() || a.is_datetime() && b.is_datetime() => a < b,
        (Text | Varchar | Char, Text | Varchar | Char | Name) => true,
        (Name, Text) | (Citext, Text | Varchar) | (Cidr, Inet) | (Int2 | Int4 | Int8, Oid) => true,
        _ => false,
    }
}

impl Expr {
    /// The same value under another collation.
    pub(super) fn with_locale(self, locale: Locale) -> Expr {
        let ty = self.ty.with_locale(locale);
        match self.op {
            _ if ty == self.ty => self,
            Op::Constant(_) | Op::Parameter(_) => Expr { ty, ..self },
            _ => Expr { op: Op::Cast, args: vec![self], ty },
        }
    }
}
