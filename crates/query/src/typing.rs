//! Converts syntax trees to typed expressions.
//!
//! The constructors of [`outrigger_value::Expr`] implement Postgres's type rules. This module
//! resolves names, infers the types of parameters, and expands row comparisons.
//!
//! The methods of [`TypeChecker`] are in layers, each of which calls only those before it:
//! [`checker`], [`overloads`], [`casts`] and [`expression`].

mod casts;
mod checker;
mod expression;
mod overloads;
mod parameters;
mod rows;
mod session;

pub use checker::TypeChecker;
pub use expression::{ColumnResolver, NO_COLUMNS, make_undefined_column_error, normalize_number};
pub use parameters::{ParameterUseCounts, Parameters};
pub use session::{SearchPath, SessionDependencies};
