use outrigger_pg::Oid;
use outrigger_value::Zone;

use super::{explain_lookup, make_context, make_metadata, plan_in_context, plan_lookup};
use crate::{PlanContext, ScanOutput};

const INDEXES: &str = "
    CREATE INDEX ab ON t (a, b DESC) INCLUDE (top);
    CREATE INDEX names ON t (name);
    CREATE INDEX codes ON t (lower(code) text_pattern_ops);
    CREATE INDEX keyed ON t ((doc ->> 'k'));
    CREATE INDEX glad ON t (at) WHERE mood IN ('ok', 'happy') AND b > 0 AND name IS NOT NULL;";

/// Each case is a query, its parameters, and its plan.
fn assert_plans(cases: &[(&str, &[&str], &str)]) {
    let metadata = make_metadata(INDEXES);
    for (sql, parameters, expected) in cases {
        assert_eq!(explain_lookup(&metadata, sql, parameters).as_deref(), Ok(*expected), "{sql}");
    }
}

#[test]
#[rustfmt::skip]
fn conditions_become_ranges() {
    assert_plans(&[
        ("SELECT top FROM t WHERE a=$1 AND b>=-1", &["7"],
         "Index Only Scan using ab; Index Cond: (a = 7) AND (b >= -1); Ranges: 1"),
        ("SELECT id FROM t WHERE 2.5 > a AND live", &[],
         "Index Scan using ab; Index Cond: a <= 2; Ranges: 1; Filter: live"),
        ("SELECT id FROM t WHERE a = ANY($1) AND b IN (1, 2)", &["{3,1,3,NULL}"],
         "Index Only Scan using ab; Index Cond: a IN (1, 3, NULL); Ranges: 4; Filter: b IN (1, 2)"),
        ("SELECT a FROM t WHERE a = 1 AND id = 2", &[],
         "Row Key Scan; Index Cond: id = 2; Ranges: 1; Filter: a = 1"),
        ("SELECT id FROM t WHERE (a, b) IN ((1, 2), (1, 3))", &[],
         "Index Only Scan using ab; Index Cond: ((a = 1) AND (b = 2)) OR ((a = 1) AND (b = 3)); Ranges: 2"),
        ("SELECT id FROM t WHERE a = 1 AND (b, id) < (5, 9)", &[],
         "Index Only Scan using ab; Index Cond: (a = 1) AND ((b < 5) OR ((b = 5) AND (id < 9))); Ranges: 2"),
        ("SELECT id FROM t WHERE a NOT IN (1, NULL)", &[],
         "Index Only Scan using ab; Index Cond: NOT (a IN (1, NULL)); Ranges: 0"),
        ("SELECT id FROM t WHERE name::text LIKE $1", &["x%"],
         "Index Only Scan using names; Ranges: 1; Filter: name LIKE 'x%'"),
        ("SELECT id FROM t WHERE lower(code) = lower($1 COLLATE \"C\")", &["X"],
         "Index Only Scan using codes; Index Cond: lower(code) = 'x'; Ranges: 1"),
        ("SELECT id FROM t WHERE doc ->> $1 = $2", &["k", "v"],
         "Index Only Scan using keyed; Index Cond: (doc ->> 'k') = 'v'; Ranges: 1"),
        ("SELECT id FROM t WHERE ($1::int IS NULL OR a = $1) AND name ISNULL", &["NULL"],
         "Index Only Scan using names; Index Cond: name IS NULL; Ranges: 1"),
        ("SELECT id FROM t WHERE b IN (NULL) AND (1 != 1)", &[],
         "Row Key Scan; Index Cond: false; Ranges: 0"),
    ]);
}

#[test]
#[rustfmt::skip]
fn index_order_avoids_sort_when_possible() {
    assert_plans(&[
        ("SELECT b FROM t WHERE a = 1 ORDER BY a, 1 DESC, id LIMIT $1 OFFSET 2", &["3"],
         "Limit: 3; Offset: 2; Index Only Scan using ab; Index Cond: a = 1; Ranges: 1"),
        ("SELECT b AS a FROM t WHERE t.a = 1 ORDER BY a, id", &[],
         "Sort; Sort Key: b, id; Presorted Key: b; Index Only Scan Backward using ab; Index Cond: a = 1; Ranges: 1"),
        ("SELECT id FROM t WHERE a = 1 ORDER BY b NULLS FIRST", &[],
         "Sort; Sort Key: b NULLS FIRST; Index Only Scan using ab; Index Cond: a = 1; Ranges: 1"),
        ("SELECT id FROM t WHERE a > 1 ORDER BY a DESC NULLS LAST", &[],
         "Index Only Scan Backward using ab; Index Cond: a > 1; Ranges: 1"),
        ("SELECT id FROM t WHERE live ORDER BY name COLLATE \"C\" FETCH FIRST ROW ONLY", &[],
         "Limit: 1; Index Scan using names; Ranges: 1; Filter: live"),
        ("SELECT id FROM t WHERE id = 1 ORDER BY name", &[],
         "Row Key Scan; Index Cond: id = 1; Ranges: 1"),
    ]);
}

#[test]
#[rustfmt::skip]
fn aggregates_scan_only_required_rows() {
    assert_plans(&[
        ("SELECT min(b) FROM t WHERE a = 1", &[],
         "Aggregate: min(b); Limit: 1; Index Only Scan Backward using ab; Index Cond: (a = 1) AND (b IS NOT NULL); Ranges: 1"),
        ("SELECT count(*) FROM (SELECT * FROM t WHERE a = 1 ORDER BY name LIMIT 5) AS x", &[],
         "Aggregate: count(*); Limit: 5; Index Only Scan using ab; Index Cond: a = 1; Ranges: 1"),
        ("SELECT NOT EXISTS (SELECT * FROM t WHERE a = 1)", &[],
         "Aggregate: exists(*); Limit: 1; Index Only Scan using ab; Index Cond: a = 1; Ranges: 1"),
    ]);
    let metadata = make_metadata(INDEXES);
    let bind_scan = |sql| plan_lookup(&metadata, sql).unwrap().bind(&[], &Zone::new_utc()).unwrap();
    assert!(bind_scan("SELECT min(id), max(id) FROM t").access.needs_endpoints_only);
    let empty_scan = bind_scan("SELECT count(*) FROM t OFFSET 1");
    assert!(empty_scan.ranges.is_empty() && matches!(*empty_scan.output, ScanOutput::Rows(_)));
}

#[test]
fn partial_index_requires_implied_predicate() {
    let metadata = make_metadata(
        "CREATE INDEX p ON t (at) WHERE mood IN ('ok', 'happy') AND b > 0 AND code IS NOT NULL",
    );
    for (condition, parameters, is_implied) in [
        ("mood = 'ok' AND b >= 1 AND code = ''", &[][..], true),
        ("mood = ANY('{happy,ok}') AND b BETWEEN 5 AND 6 AND lower(code) LIKE '%x'", &[], true),
        (
            "(mood = 'ok' AND b = 1 OR mood = 'happy' AND b = 2) AND code NOT IN ('a', 'b')",
            &[],
            true,
        ),
        ("mood = $1 AND b > $2 AND code = $3", &["ok", "0", "x"], true),
        ("mood = $1 AND b > $2 AND code = $3", &["ok", "-1", "x"], false),
        ("mood = $1 AND b > $2 AND code = $3", &["sad", "0", "x"], false),
        ("mood = 'ok' AND b >= 0 AND code = ''", &[], false),
        ("mood = 'ok' AND (b > 0) IS NOT FALSE AND code = ''", &[], false),
        ("mood = 'ok' AND b > 0 AND coalesce(code, '') = ''", &[], false),
        ("mood = 'ok' AND b > 0 AND code <> ALL($1)", &["{}"], false),
        ("mood = 'ok' AND b > 0 AND code IS DISTINCT FROM 'x'", &[], false),
        ("mood = 'ok' AND b > 0 AND (code = '' OR live)", &[], false),
    ] {
        let sql = format!("SELECT id FROM t WHERE at > '2020-01-01' AND {condition}");
        match explain_lookup(&metadata, &sql, parameters) {
            Ok(plan) => assert!(is_implied && plan.contains("using p"), "{sql}: {plan}"),
            Err(error) => assert!(!is_implied && error.code.as_str() == "0A000", "{sql}: {error}"),
        }
    }
}

#[test]
fn parameters_and_columns_are_typed_as_in_postgres() {
    let metadata = make_metadata(INDEXES);
    let sql = "SELECT x.a, name::text, 1, lower(code), b::bigint::numeric, '1'::int, mood AS \"M\", a ISNULL \
               FROM public.t x WHERE a = $1 AND name = $2 AND mood = ANY($3) AND id IN ($4, $1) LIMIT $5";
    let plan = plan_in_context(
        &PlanContext { parameter_types: &[Oid(21)], ..make_context(&metadata) },
        sql,
    )
    .unwrap();
    assert_eq!(
        Vec::from_iter(plan.parameters.iter().map(|ty| ty.get_oid().0)),
        [21, 25, 20_001, 20, 20]
    );
    let columns: Vec<_> =
        plan.columns.iter().map(|column| (&*column.name, column.ty.get_oid().0)).collect();
    let names = ["a", "name", "?column?", "lower", "b", "int4", "M", "?column?"];
    assert_eq!(
        columns,
        Vec::from_iter(names.into_iter().zip([23, 25, 23, 25, 1700, 23, 20_000, 16]))
    );
}

#[test]
fn long_lists_on_two_keys_skip_the_range_product() {
    let list = format!("{{{}}}", Vec::from_iter((0..2000).map(|n| n.to_string())).join(","));
    let sql = "SELECT id FROM t WHERE a = ANY($1) AND b = ANY($1)";
    let plan = explain_lookup(&make_metadata(INDEXES), sql, &[&list]).unwrap();
    assert!(plan.contains("Ranges: 2000; Filter: b IN"), "{plan}");
}

#[test]
fn condition_has_same_selectivity_as_key_and_as_predicate() {
    let metadata = make_metadata(
        "CREATE INDEX whole ON t (code, name); CREATE INDEX other ON t (b);
         CREATE INDEX part ON t (a) WHERE code = 'open'",
    );
    for (sql_suffix, expected_index) in [
        ("AND a >= 0 ORDER BY a, id", "part"),
        ("ORDER BY a, id", "part"),
        ("AND a >= 0 AND name = 'ann'", "whole"),
        ("AND a >= 0 AND b = 7", "other"),
    ] {
        let plan = explain_lookup(
            &metadata,
            &format!("SELECT id FROM t WHERE code = 'open' {sql_suffix}"),
            &[],
        );
        assert!(
            plan.as_ref().unwrap().contains(&format!("using {expected_index};")),
            "{sql_suffix}: {plan:?}"
        );
    }
}
