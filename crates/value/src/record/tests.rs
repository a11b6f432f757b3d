//! The files in `golden` were written by release 0.1.0, built with Rust 1.95, from the same values.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{v1, v2};
use crate::case::{CaseRule, CodePointRun, SigmaContext};
use crate::*;

const COMPOSITE_METADATA: &str = r#"{
    "oid": 17000, "name": "card", "class": "d",
    "collation": {"name": "C", "locale": "C", "ctype": "C"},
    "base": {
        "oid": 17001, "array_oid": 17002, "name": "pair", "class": "c", "ddl_marker": "1,3",
        "component_types": [
            {"oid": 1043, "typmod": 12},
            {"oid": 17003, "name": "mood", "class": "e", "size": 4, "has_send_function": true,
             "labels": [{"oid": 17004, "label": "ok", "sort_order": 1, "xmin": 731}]}]}}"#;

/// A type in an ICU database whose library lacks one pair of letters of Unicode 17.
fn build_type(metadata: &str) -> Type {
    let case_map = Some(CaseMap {
        sigma_contexts: Some(
            vec![CodePointRun { first: 0xa7ce, last: 0xa7cf, value: SigmaContext::Uncased }].into(),
        ),
        ..CaseMap::from_shifts(CaseRule::Full, [('\u{a7ce}', 0)], [('\u{a7cf}', 0)])
    });
    let collation = CollationMetadata { provider: 'i', case_map, ..Default::default() };
    let database = Arc::new(DatabaseMetadata { encoding: "UTF8".to_owned(), collation });
    Type::from_metadata(&TypeMetadata { database, ..serde_json::from_str(metadata).unwrap() })
}

fn build_values() -> Result<(Type, Expr, Order)> {
    let text = Expr::new_column(0, build_type(r#"{"oid": 25}"#));
    let number = Expr::new_column(1, Type::int4());
    let field = Expr::new_column(2, Type::jsonb())
        .build_json_extraction(JsonStep::FieldText, Expr::new_string("k"))?;
    let predicate = Expr::build_and(vec![
        text.build_ilike(Expr::new_string("É%"), Some('\\'))?,
        number
            .clone()
            .build_in_list(vec![Expr::parse_number("1")?, Expr::new_null()])?
            .build_boolean_test(false)?,
        Expr::build_or(vec![
            Expr::build_comparison(Comparison::GtEq, number, Expr::parse_number("7")?)?,
            field.build_is_null()?.build_not()?,
        ])?,
    ])?;
    Ok((
        build_type(COMPOSITE_METADATA),
        predicate,
        Order { is_descending: true, nulls_first: false },
    ))
}

fn encode_record(record: impl serde::Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(record, bincode::config::standard()).unwrap()
}

fn decode_record<T: DeserializeOwned>(bytes: &[u8]) -> T {
    let (record, length) =
        bincode::serde::decode_from_slice(bytes, bincode::config::standard()).unwrap();
    assert_eq!(length, bytes.len());
    record
}

#[test]
fn format_1_decodes_to_the_values_of_the_same_catalog() {
    let (ty, expr, order): (v1::TypeRecord, v1::ExprRecord, v1::OrderRecord) =
        decode_record(include_bytes!("golden/format_1.bin"));
    assert_eq!((ty.into(), expr.into(), order.into()), build_values().unwrap());
}

#[test]
fn format_2_keeps_every_field() {
    let encode_values = |(ty, expr, order): &(Type, Expr, Order)| {
        let ty = v2::TypeRecord::from(ty);
        encode_record((ty, v2::ExprRecord::from(expr), v2::OrderRecord::from(order)))
    };
    let values = build_values().unwrap();
    let bytes = encode_values(&values);
    let (ty, expr, order): (v2::TypeRecord, v2::ExprRecord, v2::OrderRecord) =
        decode_record(&bytes);
    let decoded: (Type, Expr, Order) = (ty.into(), expr.into(), order.into());
    assert_eq!(decoded, values);
    assert!(decoded.0.get_locale().get_default_case_map().unwrap().sigma_contexts.is_some());
    assert_eq!(encode_values(&decoded), bytes);
}

#[test]
fn unknown_tag_is_an_error() {
    let decoded = bincode::serde::decode_from_slice::<v2::ExprRecord, _>(
        &[200; 40],
        bincode::config::standard(),
    );
    assert!(decoded.unwrap_err().to_string().contains("OpRecord has no tag 200"));
}

#[test]
fn format_1_case_map_drops_runs_that_revert_later_unicode_mappings() {
    let lower = vec![v1::ShiftRecord { first: 0x1df40, last: 0x1df42, shift: 0 }];
    let record = v1::CaseMapRecord { rule: CaseRule::Simple.into(), lower, upper: Vec::new() };
    assert_eq!(CaseMap::from(record), CaseMap::from_shifts(CaseRule::Simple, [], []));
}

#[test]
fn digest_json_matches_format_1() {
    let expected = include_str!("golden/digest.json").trim_end();
    assert_eq!(build_type(COMPOSITE_METADATA).to_digest_json().to_string(), expected);
}
