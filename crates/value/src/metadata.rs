//! The catalog rows that describe a column's type. Fields that the JSON omits have their defaults.

use std::sync::Arc;

use outrigger_pg::Oid;
use serde::Deserialize;

use crate::CaseMap;

/// One row of `pg_type`, with the rows that it refers to.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct TypeMetadata {
    pub oid: Oid,
    /// `atttypmod`; in `base`, the domain's `typtypmod`.
    pub typmod: i32,
    /// `typname`.
    pub name: String,
    /// `typlen`.
    pub size: i16,
    /// `typtype`: `b`ase, `c`omposite, `d`omain, `e`num, `r`ange or `m`ultirange.
    pub class: char,
    /// `typarray`.
    pub array_oid: Oid,
    /// The extension that the type belongs to.
    pub extension: Option<String>,
    /// Whether its own `typsend` is set, regardless of the types that it is composed of.
    pub has_send_function: bool,
    /// Whether its text output can differ between sessions in a way that is not tracked. That is
    /// true of a user-defined base type whose `typoutput` is not IMMUTABLE, and of `money` if the
    /// source's roles differ in `lc_monetary`.
    pub has_mutable_output: bool,
    /// A domain's `typbasetype`.
    pub base: Option<Box<TypeMetadata>>,
    /// `typelem`, of true arrays only: those that are their element's `typarray`.
    pub element: Option<Box<TypeMetadata>>,
    /// A composite's attributes in order, a range's subtype, or a multirange's range.
    pub component_types: Vec<TypeMetadata>,
    /// An enum's labels, in any order.
    pub labels: Vec<EnumLabel>,
    /// Any other property whose change alters the text of stored values: a composite's `attnum`s,
    /// or the locale of `money`.
    pub ddl_marker: String,
    /// The column's `attcollation`, unless that is none or `default`. Read at the top level only.
    pub collation: Option<CollationMetadata>,
    /// Read at the top level only.
    pub database: Arc<DatabaseMetadata>,
}

impl Default for TypeMetadata {
    fn default() -> Self {
        TypeMetadata {
            oid: Oid(0),
            typmod: -1,
            name: String::new(),
            size: -1,
            class: 'b',
            array_oid: Oid(0),
            extension: None,
            has_send_function: false,
            has_mutable_output: false,
            base: None,
            element: None,
            component_types: Vec::new(),
            labels: Vec::new(),
            ddl_marker: String::new(),
            collation: None,
            database: Arc::default(),
        }
    }
}

/// One row of `pg_enum`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct EnumLabel {
    pub oid: Oid,
    pub label: String,
    pub sort_order: f32,
    /// The transaction that added or last renamed it.
    pub xmin: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DatabaseMetadata {
    /// `server_encoding`, such as `UTF8`.
    pub encoding: String,
    /// The default collation, from `pg_database`.
    pub collation: CollationMetadata,
}

/// One row of `pg_collation`, or the corresponding fields of `pg_database`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct CollationMetadata {
    /// `collname`, or `default`.
    pub name: String,
    /// `collprovider`: lib`c`, `i`cu or `b`uiltin.
    pub provider: char,
    /// `collcollate` under libc; otherwise `colllocale` (`colliculocale` before 17).
    pub locale: String,
    /// `collctype` under libc.
    pub ctype: String,
    #[serde(rename = "deterministic")]
    pub is_deterministic: bool,
    /// The behaviour of `lower` and `upper`, measured with [`CaseMap::get_probe`]. If it is `None`,
    /// these functions and citext are refused, except under the C locale.
    #[serde(skip)]
    pub case_map: Option<CaseMap>,
}

impl Default for CollationMetadata {
    fn default() -> Self {
        CollationMetadata {
            name: "default".to_owned(),
            provider: 'c',
            locale: String::new(),
            ctype: String::new(),
            is_deterministic: true,
            case_map: None,
        }
    }
}
