//! Input literals are either parsed as Postgres parses them, or rejected as unsupported.

use outrigger_value::{DatabaseMetadata, Type, TypeMetadata};
use rand::prelude::*;

use super::oracle::{Oracle, quote_literal};

const DATETIMES: &[&str] = &[
    "2024-01-02",
    "2024-1-2 3:04",
    " 2024-01-02T03:04:05.678Z ",
    "2024-01-02t03:04:05+0530",
    "2024-01-02 03:04:05.1234565 -08",
    "2024-01-02 03:04:05.9999995-08:00:30",
    "2024-01-02 24:00:00",
    "2016-12-31 23:59:60 UTC",
    "2024-03-10 02:30",
    "2024-11-03 01:30",
    "2024-01-02 +00",
    "2024-07-02 12:00 europe/berlin",
    "0044-03-15 BC +00",
    "0044-03-15 12:00:00+01 BC",
    "20000-07-01 12:00",
    "Infinity",
    "-infinity",
    "epoch",
];
const FLOATS: &[&str] =
    &["1", "-.5", "+5.", " 1.5E-3 ", "1e38", "1e-40", "nan", "-inf", "+Infinity", "0e999"];
const NETWORKS: &[&str] =
    &["10.0.0.0", "224.0.0.0", "10.0.0.0/8", "FF00::/8", "::ffff:1.2.3.4", "1::2:3/128"];

/// For each type, literals that must be accepted.
const ACCEPTED_LITERALS: &[(&str, &[&str])] = &[
    ("bool", &["t", "TRUE", " yes ", "n", "on", "of", "off", "1", "0"]),
    ("int2", &["+7", " -32768 ", "032767"]),
    ("int8", &["-9223372036854775808", "9223372036854775807", "-0"]),
    ("oid", &["0", "4294967295"]),
    ("float4", FLOATS),
    ("float8", FLOATS),
    (
        "numeric",
        &["1", "-.50", "+5.", " 1.5E-3 ", "12345.678e7", "-0.0", "nan", "-inf", "+Infinity", "0e9"],
    ),
    ("name", &["ééééééééééééééééééééééééééééééééé"]),
    ("bytea", &["\\x", "\\xDE ad", "a\\\\b\\001é"]),
    ("uuid", &["A0EEBC999C0B4EF8BB6D6BB9BD380A11", "{a0ee-bc99-9c0b4ef8-bb6d6bb9-bd38-0a11}"]),
    ("date", DATETIMES),
    ("timestamp", DATETIMES),
    ("timestamptz", DATETIMES),
    ("time", &["3:04", "03:04:05.6789995", "24:00", "23:59:60", "03:04:05+02"]),
    ("timetz", &["03:04:05+02", "03:04 -0530", "03:04Z"]),
    ("interval", &["1 day", "-1 years -2 mons +3 days -04:05:06.5"]),
    ("inet", NETWORKS),
    ("cidr", NETWORKS),
    ("int4[]", &["{ }", r#"{"1","2"}"#, " { 1 , null } ", "{{1,2},{3,4}}", "[0:1]={1,2}"]),
    ("text[]", &[r#"{a b, "NULL",NULL,"\"\\",""}"#, r#"{{"a"},{b}}"#]),
];

fn create_utf8_type(type_name: &str) -> Type {
    let database =
        DatabaseMetadata { encoding: "UTF8".into(), collation: Default::default() }.into();
    let ty = Type::from_sql_name(type_name).unwrap();
    Type::from_metadata(&TypeMetadata {
        oid: ty.get_oid(),
        typmod: ty.get_typmod(),
        database,
        ..Default::default()
    })
}

/// Parses `text` as `type_name`, and compares the result with Postgres's unless the input is
/// unsupported. Returns whether `text` was accepted.
async fn check_input(oracle: &Oracle, type_name: &str, text: &str) -> bool {
    let mut actual = Vec::new();
    let parse_result =
        create_utf8_type(type_name).read_input(text.as_bytes(), &oracle.zone, &mut actual);
    if parse_result.as_ref().is_err_and(|error| error.get_sqlstate().as_str() == "0A000") {
        return false;
    }
    let expected =
        oracle.try_query_values(&format!("SELECT {}::{type_name}", quote_literal(text))).await;
    let context = format!("{text:?}::{type_name} on {}: {parse_result:?}", oracle.version);
    assert_eq!(parse_result.is_ok().then(|| vec![Some(actual)]), expected.ok(), "{context}");
    parse_result.is_ok()
}

fn mutate_text(text: &str, rng: &mut StdRng) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..rng.random_range(1..=2) {
        let offset = rng.random_range(0..=characters.len());
        let removed_range = offset..(offset + rng.random_range(0..=1)).min(characters.len());
        let inserted_character =
            "000123456999 -+:.,/_{}\"\\eTZx".chars().choose(rng).filter(|_| rng.random_bool(0.7));
        characters.splice(removed_range, inserted_character);
    }
    characters.into_iter().collect()
}

#[tokio::test]
async fn common_literals_are_parsed_and_mutations_match_postgres_or_are_refused() {
    let mut rng = StdRng::seed_from_u64(1);
    for mut oracle in Oracle::start_both_versions().await {
        oracle.set_zone("America/New_York").await;
        for (type_name, literals) in ACCEPTED_LITERALS {
            for text in *literals {
                assert!(check_input(&oracle, type_name, text).await, "{text:?}::{type_name}");
                for _ in 0..40 {
                    check_input(&oracle, type_name, &mutate_text(text, &mut rng)).await;
                }
            }
        }
        for text in ["now", "today", "01/02/2024", "24-01-02", "2024-01-02 03:04 EST"] {
            assert!(!check_input(&oracle, "timestamptz", text).await, "{text}");
        }
    }
}
