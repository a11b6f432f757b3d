//! The catalog entries that resolve the type, function and operator names in a statement.

use outrigger_pg::Oid;
use outrigger_value::Type;
use serde::{Deserialize, Serialize};

/// All fields are empty until the catalog has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CatalogNames {
    /// The types of the columns, their components and their arrays, and every type that has one of
    /// `type_names`. Built-in types that have a codec are omitted.
    pub types: Vec<CatalogType>,
    /// The names for which `types` is complete.
    pub type_names: Vec<String>,
    pub overloads: Vec<Overload>,
    /// `text` under the database's default collation.
    #[serde(skip)]
    pub text_type: Option<Type>,
}

/// A row of `pg_type`, with its attributes, labels and range subtype. An absent oid is 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogType {
    pub oid: Oid,
    pub schema: String,
    pub name: String,
    /// The result of `format_type` for a type in `pg_catalog`; otherwise the name, quoted as
    /// needed.
    pub sql_name: String,
    /// `typtype`.
    pub class: char,
    pub delimiter: char,
    pub is_array: bool,
    pub array_oid: Oid,
    pub element_oid: Oid,
    /// `typbasetype`.
    pub base_oid: Oid,
    /// The subtype of a range or a multirange.
    pub subtype_oid: Oid,
    /// `typrelid`.
    pub relation_oid: Oid,
    /// Whether a column uses this type or its element type. Only then are `attributes` and `labels`
    /// set.
    pub is_used: bool,
    /// The type and name of each attribute of a composite type.
    pub attributes: Vec<(Oid, String)>,
    /// The labels of an enum, in sort order.
    pub labels: Vec<String>,
}

/// A user-defined function or operator that has the name of one that lookups implement, and whose
/// arguments are built-in types, enums or domains.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overload {
    pub schema: String,
    pub name: String,
    pub argument_oids: Vec<Oid>,
    /// Whether `pg_catalog` has one with the same name and argument types.
    pub has_builtin_signature: bool,
}
