//! The built-in types that have a codec, by oid and by name.

use std::sync::{Arc, LazyLock};

use crate::collation::Locale;
use crate::types::TypeDescriptor;
use crate::{Kind, Type};
use outrigger_pg::Oid;

struct Builtin {
    ty: Type,
    catalog_name: &'static str,
    aliases: &'static [&'static str],
}

macro_rules! builtins {
    ($($constructor:ident: $kind:ident, $oid:literal, $array:literal, $size:literal, $names:expr;)*) => {
        static BUILTINS: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
            vec![$(create_builtin(Type::$constructor(), stringify!($constructor), &$names)),*]
        });

        /// The constructors are named after `pg_type.typname`.
        impl Type {
            $(pub fn $constructor() -> Type {
                static TYPE: LazyLock<Type> =
                    LazyLock::new(|| create_scalar_type(Kind::$kind, $oid, $array, $size, $names[0]));
                TYPE.clone()
            })*
        }
    };
}

builtins! {
    bool: Bool, 16, 1000, 1, ["boolean"];
    bytea: Bytea, 17, 1001, -1, ["bytea"];
    int8: Int8, 20, 1016, 8, ["bigint"];
    int2: Int2, 21, 1005, 2, ["smallint"];
    int4: Int4, 23, 1007, 4, ["integer", "int"];
    text: Text, 25, 1009, -1, ["text"];
    json: Json, 114, 199, -1, ["json"];
    cidr: Cidr, 650, 651, -1, ["cidr"];
    float4: Float4, 700, 1021, 4, ["real"];
    float8: Float8, 701, 1022, 8, ["double precision", "float"];
    unknown: Unknown, 705, 0, -2, ["unknown"];
    inet: Inet, 869, 1041, -1, ["inet"];
    bpchar: Char, 1042, 1014, -1, ["character", "char"];
    varchar: Varchar, 1043, 1015, -1, ["character varying", "char varying"];
    date: Date, 1082, 1182, 4, ["date"];
    time: Time, 1083, 1183, 8, ["time without time zone"];
    timestamp: Timestamp, 1114, 1115, 8, ["timestamp without time zone"];
    timestamptz: TimestampTz, 1184, 1185, 8, ["timestamp with time zone"];
    interval: Interval, 1186, 1187, 16, ["interval"];
    timetz: TimeTz, 1266, 1270, 12, ["time with time zone"];
    numeric: Numeric, 1700, 1231, -1, ["numeric", "decimal", "dec"];
    uuid: Uuid, 2950, 2951, 16, ["uuid"];
    jsonb: Jsonb, 3802, 3807, -1, ["jsonb"];
    name_type: Name, 19, 1003, 64, ["name"];
    oid_type: Oid, 26, 1028, 4, ["oid"];
}

fn create_builtin(
    ty: Type,
    constructor: &'static str,
    aliases: &'static [&'static str],
) -> Builtin {
    Builtin { ty, catalog_name: constructor.trim_end_matches("_type"), aliases }
}

fn create_scalar_type(kind: Kind, oid: u32, array_oid: u32, size: i16, name: &str) -> Type {
    Type(Arc::new(TypeDescriptor {
        kind,
        oid: Oid(oid),
        array_oid: Oid(array_oid),
        typmod: -1,
        size,
        name: name.to_owned(),
        domain: None,
        is_composite: false,
        has_send_function: true,
        has_mutable_output: false,
        locale: if kind == Kind::Name { Locale::new_c() } else { Locale::default() },
        component_types: Vec::new(),
        labels: Vec::new(),
        ddl_marker: String::new(),
    }))
}

/// `VARHDRSZ`, which Postgres adds to the modifiers of string types and `numeric`.
pub(crate) const TYPMOD_OFFSET: i32 = 4;

impl Type {
    /// Every built-in type that has a codec, excluding array types.
    pub fn list_builtins() -> impl Iterator<Item = &'static Type> {
        BUILTINS.iter().map(|builtin| &builtin.ty)
    }

    /// `pg_type.typname`, such as `int4`, which a cast also uses as the name of its result column.
    pub fn get_catalog_name(&self) -> &str {
        let builtin = BUILTINS.iter().find(|it| it.ty.get_oid() == self.get_declared_oid());
        builtin.map_or(self.get_name(), |builtin| builtin.catalog_name)
    }

    /// The type of an unquoted number: the first of integer, bigint and numeric that can represent
    /// it.
    pub fn from_number_literal(text: &str) -> Type {
        match text.parse::<i64>().map(i32::try_from) {
            Ok(Ok(_)) => Type::int4(),
            Ok(Err(_)) => Type::int8(),
            Err(_) => Type::numeric(),
        }
    }

    /// A built-in type that has a codec, or an array of one.
    pub fn from_oid(oid: Oid) -> Option<Type> {
        Type::list_builtins().find_map(|ty| match oid {
            _ if oid == ty.get_oid() => Some(ty.clone()),
            _ if oid == ty.0.array_oid => ty.to_array_type().ok(),
            _ => None,
        })
    }

    /// Like [`Type::from_oid`], by a name as a cast spells it, in any letter case: `BIGINT`,
    /// `pg_catalog.int4`, `numeric(10, 2)`, `timestamp(3) with time zone`, `character varying[]`.
    pub fn from_sql_name(name: &str) -> Option<Type> {
        let name = name.trim_ascii().to_ascii_lowercase();
        let scalar_name = name.trim_end_matches("[]");
        let (base_name, modifiers) = match scalar_name.split_once('(') {
            Some((prefix, rest)) => {
                let (modifier_text, suffix) = rest.split_once(')')?;
                let numbers =
                    modifier_text.split(',').map(|number| number.trim_ascii().parse().ok());
                (format!("{prefix} {suffix}"), numbers.collect::<Option<Vec<i32>>>()?)
            }
            None => (scalar_name.to_owned(), Vec::new()),
        };
        let base_name = base_name.split_ascii_whitespace().collect::<Vec<_>>().join(" ");
        let unqualified_name = base_name.strip_prefix("pg_catalog.");
        let builtin = BUILTINS.iter().find(|builtin| {
            builtin.catalog_name == unqualified_name.unwrap_or(&base_name)
                || builtin.aliases.contains(&&*base_name)
        })?;
        let ty = builtin.ty.with_typmod(match (builtin.ty.get_kind(), &modifiers[..]) {
            (Kind::Char, []) if base_name.starts_with("char") => 1 + TYPMOD_OFFSET,
            (_, []) => -1,
            (Kind::Char | Kind::Varchar, &[length @ 1..=10_485_760]) => length + TYPMOD_OFFSET,
            (Kind::Numeric, &[precision @ 1..=1000]) => (precision << 16) + TYPMOD_OFFSET,
            (Kind::Numeric, &[precision @ 1..=1000, scale @ 0..=1000]) => {
                (precision << 16 | scale) + TYPMOD_OFFSET
            }
            (Kind::Time | Kind::Timestamp | Kind::TimestampTz, &[digits @ 0..=6]) => digits,
            _ => return None,
        });
        if scalar_name.len() < name.len() { ty.to_array_type().ok() } else { Some(ty) }
    }
}
