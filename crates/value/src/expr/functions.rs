//! The checked constructors of LIKE, functions and the jsonb operators.

use super::resolve::{coerce_to_type, find_common_type, merge_locales};
use super::{Expr, JsonStep, Op};
use crate::error::refuse;
use crate::{Case, Kind, Result, Type};

impl Expr {
    /// `self LIKE pattern`. The escape is a backslash unless an ESCAPE clause gives another or none.
    pub fn build_like(self, pattern: Expr, escape: Option<char>) -> Result<Expr> {
        // An untyped value takes the type of a citext pattern, and with it the operator.
        let text = match (self.ty.get_kind(), pattern.ty.get_kind()) {
            (Kind::Unknown, Kind::Citext) => coerce_to_type(self, &pattern.ty.to_base_type())?,
            _ => self,
        };
        let ignore_case = text.ty.get_kind() == Kind::Citext;
        text.build_pattern_match(pattern, escape, ignore_case)
    }

    pub fn build_ilike(self, pattern: Expr, escape: Option<char>) -> Result<Expr> {
        self.build_pattern_match(pattern, escape, true)
    }

    fn build_pattern_match(
        self,
        pattern: Expr,
        escape: Option<char>,
        ignore_case: bool,
    ) -> Result<Expr> {
        let mut text = self.resolve_unknown_type()?;
        // citext has operators of its own, so an untyped pattern resolves to citext.
        let mut pattern = match (text.ty.get_kind(), pattern.ty.get_kind()) {
            (Kind::Citext, Kind::Unknown) => coerce_to_type(pattern, &text.ty.to_base_type())?,
            _ => pattern.resolve_unknown_type()?,
        };
        if !text.ty.get_kind().is_string() || !pattern.ty.get_kind().is_string() {
            refuse!("LIKE is not supported between {} and {}", text.ty, pattern.ty);
        }
        if pattern.has_column_reference() {
            refuse!("the pattern of LIKE must be a constant or a parameter");
        }
        let locale = merge_locales([&text, &pattern])?;
        Type::text().with_locale(locale.clone()).require_equality()?;
        pattern = coerce_to_type(pattern, &Type::text())?;
        if ignore_case {
            if escape.is_some_and(|escape| !escape.is_ascii_punctuation()) {
                refuse!("the escape character of ILIKE must be punctuation");
            }
            // Not through a cast to text, since char(n) is matched with its padding.
            text = text.with_locale(locale.clone()).change_case(Case::Lower)?;
            pattern = pattern.with_locale(locale).change_case(Case::Lower)?;
        }
        Expr::new(Op::Like { escape }, vec![text, pattern], Type::bool())
    }

    pub fn build_lower(self) -> Result<Expr> {
        self.coerce_string_argument("lower")?.change_case(Case::Lower)
    }

    pub fn build_upper(self) -> Result<Expr> {
        self.coerce_string_argument("upper")?.change_case(Case::Upper)
    }

    /// `host(self)`, under the default collation of the database that `text_type` is from.
    pub fn build_host(self, text_type: &Type) -> Result<Expr> {
        if !matches!(self.ty.get_kind(), Kind::Inet | Kind::Cidr | Kind::Unknown) {
            refuse!("function host({}) is not supported", self.ty);
        }
        let text = Type::text();
        let ty = text.with_locale(text.get_locale().with_database_from(text_type.get_locale()));
        Expr::new(Op::Host, vec![coerce_to_type(self, &Type::inet())?], ty)
    }

    fn coerce_string_argument(self, function: &str) -> Result<Expr> {
        if !self.ty.get_kind().is_string() && self.ty.get_kind() != Kind::Unknown {
            refuse!("function {function}({}) is not supported", self.ty);
        }
        coerce_to_type(self, &Type::text())
    }

    /// `self || other`, as ORMs write the pattern of LIKE.
    pub fn build_concat(self, other: Expr) -> Result<Expr> {
        let is_text = |operand: &Expr| {
            operand.ty.get_kind().is_string() || operand.ty.get_kind() == Kind::Unknown
        };
        if [&self, &other]
            .into_iter()
            .any(|operand| !is_text(operand) || operand.has_column_reference())
        {
            refuse!("the operator || is supported only between text constants and parameters");
        }
        let args =
            vec![coerce_to_type(self, &Type::text())?, coerce_to_type(other, &Type::text())?];
        let ty = Type::text().with_locale(merge_locales(&args)?);
        Expr::new(Op::Concat, args, ty)
    }

    pub fn build_coalesce(values: Vec<Expr>) -> Result<Expr> {
        let mut ty = find_common_type("COALESCE", values.iter())?;
        // The result keeps a type modifier only if all values have the same declared type.
        let get_declared_type = |value: &Expr| (value.ty.get_declared_oid(), value.ty.get_typmod());
        if let Some(first) = values.first()
            && values.iter().all(|value| get_declared_type(value) == get_declared_type(first))
        {
            ty = ty.with_typmod(first.ty.get_typmod());
        }
        let args = values
            .into_iter()
            .map(|value| coerce_to_type(value, &ty.to_base_type()))
            .collect::<Result<_>>()?;
        Expr::new(Op::Coalesce, args, ty)
    }

    /// `self -> key`, or the other jsonb operator that `step` selects.
    pub fn build_json_extraction(self, step: JsonStep, key: Expr) -> Result<Expr> {
        if self.ty.get_kind() != Kind::Jsonb {
            refuse!("JSON operators are supported on jsonb only, not on {}", self.ty);
        }
        let is_path = matches!(step, JsonStep::Path | JsonStep::PathText);
        let is_text = |ty: &Type| ty.get_kind().is_string() || ty.get_kind() == Kind::Unknown;
        let key_type = match key.ty.get_kind() {
            Kind::Int2 | Kind::Int4 if !is_path => Type::int4(),
            _ if !is_path && is_text(&key.ty) => Type::text(),
            Kind::Unknown => Type::text().to_array_type()?,
            _ if is_path && key.ty.get_element_type().is_some_and(is_text) => {
                Type::text().to_array_type()?
            }
            _ => refuse!("a key or path of type {} is not supported", key.ty),
        };
        let returns_text = matches!(step, JsonStep::FieldText | JsonStep::PathText);
        let ty = if returns_text { Type::text() } else { Type::jsonb() };
        let ty = ty.with_locale(merge_locales([&self, &key])?);
        Expr::new(Op::Json(step), vec![self, coerce_to_type(key, &key_type)?], ty)
    }
}
