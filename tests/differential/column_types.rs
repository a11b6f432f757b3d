//! The column types of the random tables. Each has few values, so that conditions match rows.

pub struct ColumnType {
    pub declared_type: &'static str,
    /// The type that constants are cast to.
    pub cast_type: &'static str,
    /// The column's values as text, separated by `|`.
    values: &'static str,
    /// Constants of other types, or outside the column's range, as SQL. Separated by `|`.
    mixed_type_constants: &'static str,
    pub properties: &'static [TypeProperty],
}

/// A column, or an expression over one.
#[derive(Clone)]
pub struct Value {
    pub sql: String,
    pub column_type: &'static ColumnType,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TypeProperty {
    Text,
    /// The order is not byte order, unless the query has `COLLATE "C"`.
    Collated,
    /// Equal values can be printed differently, so the order of ties is visible.
    Lossy,
    /// Postgres has no `min` or `max` for the type.
    NoMinMax,
}

use TypeProperty::*;

impl ColumnType {
    pub fn list_values(&self) -> Vec<&'static str> {
        self.values.split('|').collect()
    }

    pub fn list_mixed_type_constants(&self) -> Vec<&'static str> {
        self.mixed_type_constants.split_terminator('|').collect()
    }

    pub fn has_property(&self, property: TypeProperty) -> bool {
        self.properties.contains(&property)
    }
}

pub const SCHEMA: &str = "
    CREATE EXTENSION citext;
    CREATE TYPE mood AS ENUM ('sad', 'ok', 'happy', 'Elated');
    CREATE DOMAIN amount AS numeric(8, 2);";

const TEXT_VALUES: &str = "|a|A|a |ab|abc|aB|a%|a_c|b|B|z|é|É|ß|it's|a\\b|\u{1}|日本|😀";
const NUMBER_CONSTANTS: &str =
    "2.5|-0.5|1e30|3000000000|-40000|2::float8|'NaN'::numeric|1::int2|-1::int8";
const DATETIME_CONSTANTS: &str =
    "DATE '2024-03-31'|TIMESTAMP '2024-03-31 00:00:01'|'2024-03-30 23:00+00'::timestamptz";

const fn define_type(
    declared_type: &'static str,
    cast_type: &'static str,
    values: &'static str,
    mixed_type_constants: &'static str,
    properties: &'static [TypeProperty],
) -> ColumnType {
    ColumnType { declared_type, cast_type, values, mixed_type_constants, properties }
}

pub const INTEGER: ColumnType = define_type(
    "integer",
    "int",
    "-2147483648|-1|0|1|2|3|236|237|255|256|2147483647",
    NUMBER_CONSTANTS,
    &[],
);
pub const TEXT: ColumnType =
    define_type("text", "text", TEXT_VALUES, "'a'::varchar|'ab'::name", &[Text, Collated]);
pub const BYTE_TEXT: ColumnType =
    define_type("text COLLATE \"C\"", "text", TEXT_VALUES, "'a '::char(3)", &[Text]);

#[rustfmt::skip]
pub const COLUMN_TYPES: &[ColumnType] = &[
    INTEGER,
    INTEGER,
    TEXT,
    BYTE_TEXT,
    define_type("smallint", "int2", "-32768|-1|0|1|2|32767", NUMBER_CONSTANTS, &[]),
    define_type("bigint", "bigint", "-9223372036854775808|-1|0|1|2|65535|9007199254740993|9223372036854775807", NUMBER_CONSTANTS, &[]),
    define_type("numeric", "numeric", "-Infinity|-10000|-1.5|0|0.00|1|1.0|2.5|1e30|Infinity|NaN", "2|-1", &[Lossy]),
    define_type("amount", "numeric", "-1.5|0|0.01|1|2.5|2.505|10000|NaN", "2|-1|2.5::float8", &[]),
    define_type("double precision", "float8", "-Infinity|-1.5|-0|0|0.1|2|1e300|Infinity|NaN", "2|0.1|0.1::real", &[Lossy]),
    define_type("real", "real", "-1.5|0|0.1|2|16777216|Infinity|NaN", "2|0.1|16777217", &[]),
    define_type("boolean", "bool", "true|false", "true|false", &[NoMinMax]),
    define_type("varchar(9)", "varchar", TEXT_VALUES, "'a'::text", &[Text, Collated]),
    define_type("char(4) COLLATE \"C\"", "bpchar", TEXT_VALUES, "'a'::text|'a '::varchar", &[Text]),
    define_type("citext", "citext", TEXT_VALUES, "'a'::text", &[Text, Collated, Lossy]),
    define_type("bytea", "bytea", "|\\x00|\\x0000|\\x0001|\\x01|abc|\\xfe|\\xff|\\xffff", "", &[NoMinMax]),
    define_type("uuid", "uuid", "00000000000000000000000000000000|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380aff|ffffffffffffffffffffffffffffffff", "", &[NoMinMax]),
    define_type("date", "date", "-infinity|0044-03-15 BC|1999-12-31|2000-01-01|2024-03-31|2024-04-01|infinity", DATETIME_CONSTANTS, &[]),
    define_type("time", "time", "00:00|00:00:00.000001|12:00|23:59:59|24:00", "", &[]),
    define_type("timestamp", "timestamp", "-infinity|1970-01-01|2024-03-31|2024-03-31 12:00:00.5|infinity", DATETIME_CONSTANTS, &[]),
    define_type("timestamptz", "timestamptz", "-infinity|1970-01-01 00:00+00|2024-03-31 00:00+01|2024-03-31 01:00Z|2024-10-27 00:30+00|infinity", DATETIME_CONSTANTS, &[]),
    define_type("mood", "mood", "sad|ok|happy|Elated", "", &[]),
    define_type("inet", "inet", "10.0.0.0/8|10.0.0.1/8|10.0.0.1|255.255.255.255|::1|::/0", "'10.0.0.0/8'::cidr", &[]),
];
