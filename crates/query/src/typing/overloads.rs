//! Rejects a use of a function or operator that `search_path` could resolve to another than the
//! built-in one.

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::{Expr, Kind, Type};

use super::checker::TypeChecker;
use super::session::is_exact_match;
use crate::error::Result;
use crate::syntax::quote_identifier;

/// Negation and commutation do not preserve an operator's name, so each list is treated as one.
const COMPARISON_OPERATORS: &[&str] = &["=", "<>", "<", "<=", ">", ">="];
pub const LIKE_OPERATORS: &[&str] = &["~~", "!~~", "~~*", "!~~*"];

impl TypeChecker<'_> {
    /// Refuses a call of a function or operator in `names` that Postgres might resolve to a
    /// user-defined one.
    pub fn check_overloads(&mut self, names: &[&str], types: &[&Type]) -> Result<()> {
        let Some(session) = self.session else { return Ok(()) };
        let overloads = session.defaults.names.overloads.iter();
        for overload in overloads.filter(|candidate| names.contains(&candidate.name.as_str())) {
            // An untyped operand is first assumed to have the type of the other.
            let known_type = types.iter().find(|ty| ty.get_kind() != Kind::Unknown);
            let assume_type = |ty| {
                known_type.filter(|_| Type::get_kind(ty) == Kind::Unknown).unwrap_or(&ty).to_owned()
            };
            let types = Vec::from_iter(types.iter().copied().map(assume_type));
            if overload.has_builtin_signature || is_exact_match(overload, &types) {
                self.dependencies.settings.insert("search_path");
            }
            if session.can_choose_overload(overload, &types) {
                let (schema, name) = (quote_identifier(&overload.schema), &overload.name);
                let message =
                    format!("{name} may resolve to the user-defined {schema}.{name} here");
                return Err(ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(
                    format!(
                        "Send this statement to Postgres, or remove {schema} from search_path."
                    ),
                ));
            }
        }
        Ok(())
    }

    /// Checks the operator of a comparison between `left` and `right`, or the elements of `right`.
    pub(super) fn check_comparison(&mut self, left: &Expr, right: &Expr) -> Result<()> {
        let (left, right) = (left.get_result_type(), right.get_result_type());
        let types = [left, right.get_element_type().unwrap_or(right)];
        if types.iter().all(|ty| matches!(ty.get_kind(), Kind::Citext | Kind::Unknown)) {
            types.iter().try_for_each(|ty| self.require_citext_operators(ty))?;
        }
        self.check_overloads(COMPARISON_OPERATORS, &types)
    }

    /// Postgres finds the operators and aggregates of citext only through `search_path`. Without
    /// them it compares the values as text. Any other `ty` passes.
    pub fn require_citext_operators(&mut self, ty: &Type) -> Result<()> {
        let session = self.session.filter(|_| ty.get_kind() == Kind::Citext);
        let Some((session, schema)) =
            session.and_then(|session| Some((session, session.get_schema(ty)?)))
        else {
            return Ok(());
        };
        self.dependencies.settings.insert("search_path");
        if session.search_path.find_index(schema).is_some() {
            return Ok(());
        }
        let schema = quote_identifier(schema);
        let message = format!(
            "the operators of citext are in schema {schema}, which is not in search_path, so \
             Postgres would compare case-sensitively"
        );
        Err(ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(format!(
            "Add {schema} to search_path to ignore case, or cast the column to text to respect it."
        )))
    }
}
