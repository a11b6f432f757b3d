//! How the meaning of a statement depends on its session: on `search_path`, which resolves the
//! names of types, operators and functions, and on the settings for input and output.

use std::collections::BTreeSet;

use outrigger_index::catalog::SessionDefaults;
use outrigger_index::catalog_names::Overload;
use outrigger_value::{Kind, Type};

const CATALOG_SCHEMA: &str = "pg_catalog";

/// What the session must check before it runs a statement, beside the types of the result columns.
#[derive(Clone, Debug, Default)]
pub struct SessionDependencies {
    /// The names, in lower case, of the settings that affect the statement's meaning.
    pub settings: BTreeSet<&'static str>,
    /// The types that the statement casts to a string type.
    pub formatted_types: Vec<Type>,
}

/// The schemas in which unqualified names are resolved, with `$user` and the implicit `pg_catalog`.
#[derive(Clone, Copy)]
pub struct SearchPath<'a> {
    schemas: &'a [String],
    user: &'a str,
}

impl<'a> SearchPath<'a> {
    pub fn new(schemas: &'a [String], user: &'a str) -> Self {
        SearchPath { schemas, user }
    }

    pub fn list_schemas(self) -> impl Iterator<Item = &'a str> + Clone {
        let explicit_schemas = self
            .schemas
            .iter()
            .map(move |schema| if schema == "$user" { self.user } else { schema });
        let implicit_schema = explicit_schemas
            .clone()
            .all(|schema| schema != CATALOG_SCHEMA)
            .then_some(CATALOG_SCHEMA);
        implicit_schema.into_iter().chain(explicit_schemas)
    }

    pub fn find_index(self, schema: &str) -> Option<usize> {
        self.list_schemas().position(|candidate| candidate == schema)
    }
}

#[derive(Clone, Copy)]
pub struct Session<'a> {
    pub defaults: &'a SessionDefaults,
    pub search_path: SearchPath<'a>,
}

impl<'a> Session<'a> {
    pub fn get_schema(self, ty: &Type) -> Option<&'a str> {
        let entry = self.defaults.type_schemas.iter().find(|(oid, _)| *oid == ty.get_oid());
        entry.map(|(_, schema)| schema.as_str())
    }

    /// The schema of the type that the unqualified `name` resolves to, among the known types and
    /// one of that name in `type_schema`.
    pub fn resolve_type_schema(self, name: &str, type_schema: &'a str) -> Option<&'a str> {
        let is_listed = |schema: &str| {
            self.defaults
                .names
                .types
                .iter()
                .any(|entry| entry.name == name && entry.schema == schema)
        };
        self.search_path.list_schemas().find(|&schema| schema == type_schema || is_listed(schema))
    }

    /// Whether Postgres could choose `overload` for operands of these `types`.
    pub fn can_choose_overload(self, overload: &Overload, types: &[&Type]) -> bool {
        let Some(index) = self.search_path.find_index(&overload.schema) else { return false };
        let is_before_builtins = Some(index) < self.search_path.find_index(CATALOG_SCHEMA);
        let mut pairs = overload.argument_oids.iter().zip(types);
        if is_before_builtins {
            let is_string = |oid| {
                Type::from_oid(oid).is_some_and(|builtin_type| builtin_type.get_kind().is_string())
            };
            return overload.has_builtin_signature
                && pairs.all(|(&oid, ty)| {
                    oid == ty.get_oid()
                        || ty.get_kind() == Kind::Enum
                        || is_string(oid) && is_text(ty)
                })
                || is_exact_match(overload, types);
        }
        !overload.has_builtin_signature && is_exact_match(overload, types)
    }
}

fn is_text(ty: &Type) -> bool {
    ty.get_kind().is_string() || ty.get_kind() == Kind::Unknown
}

pub fn is_exact_match(overload: &Overload, types: &[&Type]) -> bool {
    let mut pairs = overload.argument_oids.iter().zip(types);
    pairs.all(|(oid, ty)| [ty.get_oid(), ty.get_declared_oid()].contains(oid))
}
