//! The catalog queries that drivers send, and the functions that compute their results.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use outrigger_index::catalog_names::CatalogType;
use outrigger_pg::Oid;

use super::pattern::Pattern::{self, Hash, Text};
use super::types::{TypeCatalog, build_unknown_type_error, is_builtin, parse_oids};
use crate::refusal::Result;

/// Postgres's `FirstNormalObjectId`: the minimum OID of a user-defined type.
const FIRST_USER_OID: Oid = Oid(16384);

type TextRows = Vec<Vec<Option<String>>>;

pub struct TypeQuery {
    pub pattern: Pattern,
    /// The type of `$1`, if the statement has that parameter and not a literal.
    pub parameter_type: &'static str,
    /// The result columns, each as `name:type`, separated by spaces.
    pub columns: &'static str,
    /// The second argument is the parameter or literal, as text.
    pub build_rows: fn(&TypeCatalog<'_>, &str) -> Result<TextRows>,
}

/// A row of values that are not NULL.
macro_rules! row {
    ($($value:expr),*) => { vec![$(to_text_value($value)),*] };
}

pub(super) const DRIVER_QUERIES: &[TypeQuery] = &[
    // asyncpg's `INTRO_LOOKUP_TYPES`, for every type that it has no codec for.
    TypeQuery {
        pattern: Hash(0xc07e_9c91_975b_e392),
        parameter_type: "oid[]",
        columns: "oid:oid ns:name name:name kind:\"char\" basetype:oid elemtype:oid \
                  elemdelim:\"char\" range_subtype:oid attrtypoids:oid[] attrnames:text[] \
                  depth:int4 basetype_name:text elemtype_name:text range_subtype_name:text",
        build_rows: describe_type_tree,
    },
    // tokio-postgres, for a type, an enum's labels and a composite's attributes.
    TypeQuery {
        pattern: Text(
            "select t.typname, t.typtype, t.typelem, r.rngsubtype, t.typbasetype, n.nspname, \
             t.typrelid from pg_type t left outer join pg_range r on r.rngtypid = t.oid \
             inner join pg_namespace n on t.typnamespace = n.oid where t.oid = $1",
        ),
        parameter_type: "oid",
        columns: "typname:name typtype:\"char\" typelem:oid rngsubtype:oid typbasetype:oid \
                  nspname:name typrelid:oid",
        build_rows: |types, oid| {
            let describe = |ty: &CatalogType| {
                let subtype = to_text_value(ty.subtype_oid).filter(|_| ty.class == 'r');
                let rest = row![ty.base_oid, &ty.schema, ty.relation_oid];
                [row![&ty.name, ty.class, ty.element_oid], vec![subtype], rest].concat()
            };
            Ok(types.list_by_oids(oid)?.into_iter().map(describe).collect())
        },
    },
    TypeQuery {
        pattern: Text("select enumlabel from pg_enum where enumtypid = $1 order by enumsortorder"),
        parameter_type: "oid",
        columns: "enumlabel:name",
        build_rows: |types, oid| {
            let labels = types.list_by_oids(oid)?.into_iter().flat_map(|ty| &ty.labels);
            Ok(labels.map(|label| row![label]).collect())
        },
    },
    TypeQuery {
        pattern: Text(
            "select attname, atttypid from pg_attribute where attrelid = $1 and not attisdropped \
             and attnum > 0 order by attnum",
        ),
        parameter_type: "oid",
        columns: "attname:name atttypid:oid",
        build_rows: |types, text| {
            let oid = parse_oids(text).next().transpose()?;
            let is_match = |ty: &&CatalogType| ty.class == 'c' && Some(ty.relation_oid) == oid;
            let composite = (types.list_all().filter(is_match).find(|ty| ty.is_used))
                .ok_or_else(|| build_unknown_type_error(&format!("for the relation {text}")))?;
            Ok(composite.attributes.iter().map(|(oid, name)| row![name, oid]).collect())
        },
    },
    // JDBC, for a type's name; and by hash, for its class and for the oid of a name.
    TypeQuery {
        pattern: Text(
            "select n.nspname = any(current_schemas(true)), n.nspname, t.typname from pg_type t \
             join pg_namespace n on t.typnamespace = n.oid where t.oid = $1",
        ),
        parameter_type: "oid",
        columns: "?column?:bool nspname:name typname:name",
        build_rows: |types, oid| {
            let describe = |ty: &CatalogType| {
                if !is_builtin(ty) {
                    types.require_search_path()?;
                }
                Ok(row![types.find_path_index(ty).is_some(), &ty.schema, &ty.name])
            };
            types.list_by_oids(oid)?.into_iter().map(describe).collect()
        },
    },
    TypeQuery {
        pattern: Hash(0x45cf_93bd_6cc0_b57f),
        parameter_type: "oid",
        columns: "is_array:bool typtype:\"char\" typname:name oid:oid",
        build_rows: |types, oid| {
            let describe = |ty: &CatalogType| row![ty.is_array, ty.class, &ty.name, ty.oid];
            Ok(types.list_by_oids(oid)?.into_iter().map(describe).collect())
        },
    },
    TypeQuery {
        pattern: Hash(0x8cdd_95f2_f697_d0e1),
        parameter_type: "name",
        columns: "oid:oid typname:name",
        build_rows: |types, name| {
            let same_name_types = types.list_by_name(name)?;
            if same_name_types.len() > 1 {
                types.require_search_path()?;
            }
            let first_match = same_name_types.into_iter().min_by_key(|ty| {
                (types.find_explicit_path_index(ty).unwrap_or(usize::MAX), Reverse(ty.oid))
            });
            Ok(first_match.into_iter().map(|ty| row![ty.oid, &ty.name]).collect())
        },
    },
    // psycopg 3, and through it SQLAlchemy and Django, for hstore and citext.
    TypeQuery {
        pattern: Text(
            "select typname as name, oid, typarray as array_oid, oid::regtype::text as regtype, \
             typdelim as delimiter from pg_type t where t.oid = to_regtype($1) order by t.oid",
        ),
        parameter_type: "text",
        columns: "name:name oid:oid array_oid:oid regtype:text delimiter:\"char\"",
        build_rows: |types, name| {
            let describe = |ty: &CatalogType| {
                row![&ty.name, ty.oid, ty.array_oid, types.format_type(ty.oid), ty.delimiter]
            };
            Ok(types.resolve_name(name)?.into_iter().map(describe).collect())
        },
    },
    // psycopg2, and through it Django, for hstore and citext.
    TypeQuery {
        pattern: Text(
            "select t.oid, typarray from pg_type t join pg_namespace ns on typnamespace = ns.oid \
             where typname = $1",
        ),
        parameter_type: "name",
        columns: "oid:oid typarray:oid",
        build_rows: list_oids_by_name,
    },
    TypeQuery {
        pattern: Text("select oid, typarray from pg_type where typname = $1"),
        parameter_type: "name",
        columns: "oid:oid typarray:oid",
        build_rows: list_oids_by_name,
    },
    // postgres.js sends one of these on every connection. The results list the known types only,
    // which include every type that a lookup can return.
    TypeQuery {
        pattern: Text(
            "select b.oid, b.typarray from pg_type a left join pg_type b on b.oid = a.typelem \
             where a.typcategory = 'A' group by b.oid, b.typarray order by b.oid",
        ),
        parameter_type: "",
        columns: "oid:oid typarray:oid",
        build_rows: |types, _| {
            let elements = types.list_all().filter(|ty| ty.array_oid != Oid(0));
            Ok(elements.map(|ty| row![ty.oid, ty.array_oid]).collect())
        },
    },
    TypeQuery {
        pattern: Text(
            "select oid::int, typelem::int as element, typdelim as delimiter, \
             typbasetype::int as base, typtype as kind from pg_type \
             where typtype = 'd' or (typcategory = 'A' and oid >= 16384)",
        ),
        parameter_type: "",
        columns: "oid:int4 element:int4 delimiter:\"char\" base:int4 kind:\"char\"",
        build_rows: |types, _| {
            let is_listed =
                |ty: &&CatalogType| ty.class == 'd' || (ty.is_array && ty.oid >= FIRST_USER_OID);
            let describe = |ty: &CatalogType| {
                let [oid, element, base] =
                    [ty.oid, ty.element_oid, ty.base_oid].map(|oid| oid.0.cast_signed());
                row![oid, element, ty.delimiter, base, ty.class]
            };
            Ok(types.list_all().filter(is_listed).map(describe).collect())
        },
    },
];

fn list_oids_by_name(types: &TypeCatalog<'_>, name: &str) -> Result<TextRows> {
    Ok(types.list_by_name(name)?.into_iter().map(|ty| row![ty.oid, ty.array_oid]).collect())
}

/// The types in `oids` and, recursively, their components, the deepest first.
fn describe_type_tree(types: &TypeCatalog<'_>, oids: &str) -> Result<TextRows> {
    let mut levels: Vec<TextRows> = Vec::new();
    let mut level: BTreeSet<Oid> = parse_oids(oids).collect::<Result<_>>()?;
    while !level.is_empty() {
        let mut rows = Vec::new();
        for oid in std::mem::take(&mut level) {
            let ty = types.get_by_oid(oid)?;
            let base = (ty.class == 'd').then(|| find_final_base(types, ty)).transpose()?;
            let subtype = Some(ty.subtype_oid).filter(|&oid| oid != Oid(0));
            let attribute_oids = ty.attributes.iter().map(|(oid, _)| *oid);
            let element = ty.is_array.then_some(ty.element_oid);
            level.extend(attribute_oids.clone().chain(element).chain(base).chain(subtype));

            let attribute_names = ty.attributes.iter().map(|(_, name)| name.clone());
            let details = vec![
                base.and_then(to_text_value),
                to_text_value(ty.element_oid),
                element.and(to_text_value(ty.delimiter)),
                subtype.and_then(to_text_value),
                format_array(attribute_oids.map(|oid| oid.to_string())),
                format_array(attribute_names),
                to_text_value(levels.len()),
                base.map(|oid| types.format_type(oid)),
                to_text_value(types.format_type(ty.element_oid)),
                subtype.map(|oid| types.format_type(oid)),
            ];
            rows.push([row![ty.oid, &ty.schema, &ty.name, ty.class], details].concat());
        }
        levels.push(rows);
    }
    Ok(levels.into_iter().rev().flatten().collect())
}

/// Follows the base types of the domain `ty` to the first that is not a domain.
fn find_final_base<'a>(types: &'a TypeCatalog<'_>, mut ty: &'a CatalogType) -> Result<Oid> {
    while ty.class == 'd' {
        ty = types.get_by_oid(ty.base_oid)?;
    }
    Ok(ty.oid)
}

/// An array literal, or NULL if there are no `items`.
fn format_array(items: impl Iterator<Item = String>) -> Option<String> {
    let quote = |item: String| format!("\"{}\"", item.replace('\\', r"\\").replace('"', "\\\""));
    let items = Vec::from_iter(items.map(quote));
    (!items.is_empty()).then(|| format!("{{{}}}", items.join(",")))
}

fn to_text_value(value: impl ToString) -> Option<String> {
    Some(value.to_string())
}
