//! Builds the SQL text and the `Expr` of an expression together.

use outrigger_value::{Comparison, Expr, Type, ValueError};

use super::oracle::{Table, quote_literal};

type ExprResult = Result<Expr, ValueError>;

/// An expression's SQL text, and the result of building its `Expr`.
#[derive(Clone)]
pub struct Term(pub String, pub ExprResult);

impl Term {
    pub fn from_column(table: &Table) -> Term {
        Term("v".into(), Ok(table.get_column_expression()))
    }

    /// Parses `spec`, which has the form `NULL`, `number`, `'text` or `'text::type`.
    pub fn parse_constant(spec: &str) -> Term {
        match (spec.rsplit_once("::"), spec.strip_prefix('\'')) {
            (Some((value, ty)), _) => Term::parse_constant(value).cast_to(ty),
            (_, Some(text)) => Term(quote_literal(text), Ok(Expr::new_string(text))),
            _ if spec == "NULL" => Term(spec.into(), Ok(Expr::new_null())),
            _ => Term(format!("({spec})"), Expr::parse_number(spec)),
        }
    }

    pub fn cast_to(&self, ty: &str) -> Term {
        self.apply_unary(&format!("#::{ty}"), |value| {
            value.cast_to(&Type::from_sql_name(ty).unwrap())
        })
    }

    pub fn apply_unary(&self, template: &str, build: impl FnOnce(Expr) -> ExprResult) -> Term {
        Term(format!("({})", template.replacen('#', &self.0, 1)), self.1.clone().and_then(build))
    }

    pub fn apply_with_operands(
        &self,
        template: &str,
        operands: &[&Term],
        build: impl FnOnce(Expr, Vec<Expr>) -> ExprResult,
    ) -> Term {
        let list = operands.iter().map(|term| &*term.0).collect::<Vec<_>>().join(", ");
        let operands: Result<_, _> = operands.iter().map(|term| term.1.clone()).collect();
        self.apply_unary(&template.replace('@', &list), |left| build(left, operands?))
    }

    pub fn apply_infix(
        &self,
        operator: &str,
        right: &Term,
        build: impl FnOnce(Expr, Expr) -> ExprResult,
    ) -> Term {
        self.apply_with_operands(&format!("# {operator} @"), &[right], |left, mut right| {
            build(left, right.remove(0))
        })
    }

    pub fn compare_with(&self, comparison: Comparison, right: &Term) -> Term {
        self.apply_infix(comparison.get_symbol(), right, |left, right| {
            Expr::build_comparison(comparison, left, right)
        })
    }
}
