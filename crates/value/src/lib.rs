//! Postgres values: their types, formats and keys, and expressions over them.
//!
//! A value is held in its *canonical form*: Postgres's binary send format where there is a codec
//! for its type, and otherwise its text output under DateStyle ISO, IntervalStyle postgres,
//! TimeZone UTC, `extra_float_digits` 3, `bytea_output` hex, UTF8 and `search_path` pg_catalog.
//!
//! | To | See |
//! |---|---|
//! | Describe a column | [`TypeMetadata`], [`Type::from_metadata`] |
//! | Read and write values | [`Type::read_text`], [`Type::read_input`], [`Type::write_text`] |
//! | Compare them, and encode them as keys | [`Type::compare`], [`KeyCodec`] |
//! | Compute with them | [`Expr`] |
//! | Store types and expressions | [`record`] |

pub mod budget;
mod builtin;
mod case;
mod cast;
mod codec;
mod collation;
mod encoding;
mod error;
mod expr;
mod from_metadata;
mod key;
mod kind;
mod metadata;
mod narrowing;
#[cfg(test)]
mod property_tests;
pub mod record;
mod size_estimate;
mod style;
mod types;
mod zone;

pub use case::{Case, CaseMap, CaseProbe};
pub use error::{REWRITE_STATEMENT_HINT, ValueError};
pub use expr::{BindZones, Comparison, Expr, JsonStep, Op, get_like_prefix};
pub use key::{KeyCapability, KeyCodec, NOT_NULL_KEYS, Order, get_prefix_end};
pub use kind::Kind;
pub use metadata::{CollationMetadata, DatabaseMetadata, EnumLabel, TypeMetadata};
pub use style::{ByteaOutput, TextStyle};
pub use types::Type;
pub use zone::{NamedZone, Zone, ZoneRegistry, ZoneRules, list_local_transitions};

/// A value in canonical form, or `None` for NULL.
pub type Datum<'a> = Option<&'a [u8]>;

type Result<T, E = ValueError> = std::result::Result<T, E>;
