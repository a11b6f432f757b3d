//! A statement that is corrected as its hint says no longer fails with that error.

use super::{explain_lookup, make_columns, make_metadata};
use crate::parse_indexes;

const INDEX: &str = "CREATE INDEX by_a ON t (a);";

fn get_error_text(sql: &str) -> String {
    let error = explain_lookup(&make_metadata(INDEX), sql, &[]).expect_err(sql);
    format!("{} {}", error.message, error.hint.unwrap_or_default())
}

#[test]
fn a_suggested_index_serves_the_lookup() {
    for condition in [
        "b = 1",
        "b::text = '1'",
        "name::varchar(3) = 'abc'",
        "name::char(3) = 'abc'",
        "lower(name COLLATE \"C\") = 'abc'",
        "doc #>> '{a,b}' = 'x'",
        "doc -> 'it''s' ->> 0 = 'x'",
        "coalesce(b, -1) = 1",
    ] {
        let sql = format!("SELECT id FROM t WHERE {condition}");
        let error_text = get_error_text(&sql);
        let (_, rest) = error_text.split_once("Add CREATE").expect(&error_text);
        let indexes = format!("{INDEX} CREATE{}", rest.split_once(';').expect(&error_text).0);
        explain_lookup(&make_metadata(&indexes), &sql, &[])
            .unwrap_or_else(|error| panic!("{indexes}: {error}"));
    }
}

#[test]
fn an_index_that_cannot_be_declared_is_not_suggested() {
    for sql in [
        "SELECT id FROM t WHERE coalesce(top, 'NaN') = 1",
        "SELECT oid FROM pg_class",
        "SELECT oid FROM pg_catalog.pg_class",
        "SELECT 1 FROM information_schema.tables",
    ] {
        let error_text = get_error_text(sql);
        assert!(
            error_text.contains("to Postgres") && !error_text.contains("CREATE"),
            "{error_text}"
        );
    }
}

#[test]
fn error_hint_names_the_likely_cause() {
    for (sql, expected) in [
        ("SELECT id FROM \"T\"", "Did you mean public.t?"),
        ("SELECT id FROM other.t", "Did you mean public.t?"),
        ("SELECT id FROM \"order\"", "CREATE INDEX ON public.\"order\""),
        ("SELECT top::numeric(4, 2) FROM t WHERE a = 1", "from numeric to numeric(4,2)"),
    ] {
        assert!(get_error_text(sql).contains(expected), "{}", get_error_text(sql));
    }
}

#[test]
fn only_search_index_rejects_time_zone_name() {
    let bind = |method, suffix| {
        let text =
            format!("CREATE INDEX i ON t USING {method} (a) WHERE at > '2030-01-01 {suffix}'");
        parse_indexes(&text).unwrap()[0].bind(&make_columns())
    };
    assert_eq!(bind("btree", "Asia/Tokyo").unwrap(), bind("btree", "00:00+09").unwrap());
    assert_eq!(bind("opensearch", "UTC").unwrap(), bind("opensearch", "00:00+00").unwrap());
    assert!(bind("opensearch", "Asia/Tokyo").unwrap_err().remedy.contains("numeric offset"));
}
