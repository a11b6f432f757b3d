//! A template with its values gets the same plan as the original text, or fails.

use outrigger_index::metadata::Metadata;
use outrigger_value::Zone;
use proptest::prelude::*;
use proptest::sample::select;

use super::{make_context, make_metadata, make_proptest_config, plan_lookup};
use crate::{ParameterizedQuery, Plan, PlanContext};

const INDEXES: [&str; 3] = [
    "CREATE INDEX ab ON t (a, b DESC); CREATE INDEX ON t (b, at); CREATE INDEX ON t (code);
     CREATE INDEX ON t (lower(code)); CREATE INDEX ON t ((doc ->> 'k')); CREATE INDEX ON t (top)",
    "CREATE INDEX ON t (a); CREATE INDEX ON t (b) WHERE a = 1; CREATE INDEX ON t (at) WHERE b > 1;
     CREATE INDEX ON t (code) WHERE mood = 'ok'; CREATE INDEX ON t (name) WHERE name IS NOT NULL",
    "CREATE INDEX ON t ((a > 1), b); CREATE INDEX ON t (coalesce(b, 1)); CREATE INDEX ON t (at, a)",
];

/// Everything about a plan that a client can observe.
fn describe_plan(plan: &Plan, values: &[Vec<u8>]) -> Option<String> {
    let (values, zone) =
        (Vec::from_iter(values.iter().map(|value| Some(&value[..]))), Zone::new_utc());
    let (lines, scan) = (plan.explain(&values, &zone).ok()?, plan.bind(&values, &zone).ok()?);
    Some(format!("{:?} {lines:?} {:?}", plan.columns, scan.ranges))
}

fn describe_template_plan(metadata: &Metadata, sql: &str) -> Option<String> {
    let query = ParameterizedQuery::new(sql)?;
    let context = PlanContext { parameter_types: &query.types, ..make_context(metadata) };
    let plan = query.parse()?.build_plan(&context).ok()?;
    let decoded_values = query.values.iter().zip(&plan.parameters).map(|(text, ty)| {
        let mut value = Vec::new();
        ty.read_input(text.as_bytes(), &Zone::new_utc(), &mut value).ok().map(|()| value)
    });
    describe_plan(&plan, &decoded_values.collect::<Option<Vec<_>>>()?)
}

/// Returns whether `sql` has a template that could be planned and bound.
pub fn assert_template_plan_matches(metadata: &Metadata, sql: &str) -> bool {
    let Some(template_plan) = describe_template_plan(metadata, sql) else { return false };
    assert_eq!(
        Some(template_plan),
        plan_lookup(metadata, sql).ok().and_then(|it| describe_plan(&it, &[])),
        "{sql}"
    );
    true
}

#[test]
#[rustfmt::skip]
fn common_literal_syntax_uses_the_template_plan() {
    let metadata = make_metadata(INDEXES[0]);
    for (where_clause, values) in [
        ("a = 7 ORDER BY 1 LIMIT 10 OFFSET 20;\n", "7|10|20"),
        ("a=-2147483648 AND b<-1 AND top >= -0.50", "-2147483648|-1|-0.50"),
        ("(\"t\".\"a\" IN (1,  -2, 99999999999999999999) AND 1=1) /* id='5' */ -- '", "1|-2|99999999999999999999"),
        ("b BETWEEN 1 AND 2 AND at > '2024-01-01T00:00:00'::timestamptz", "1|2|2024-01-01T00:00:00"),
        ("code = 'it''s -- $1; \\' AND mood <> 'ok'", "it's -- $1; \\|ok"),
        ("a = ANY(ARRAY[1,2]) AND b <> ALL ('{3,4}') AND top = 1::numeric(4, 2)", "1|2|{3,4}|1"),
        ("doc ->> 'k' = '' AND coalesce(b, 0) > -1::int", ""),
        ("lower(code) = LOWER('É' COLLATE \"C\") AND name LIKE '%' || 'x' ESCAPE '!'", "É|%|x"),
        ("code LIKE 'x%' AND NOT (b = 1 AND b IS NOT NULL)", "x%|1"),
        ("a = 1 AND (b, id) < (5, 9) AND at < date '2024-01-01'", "1|5|9"),
    ] {
        let sql = format!("SELECT id, b = 3, 'c' FROM t WHERE {where_clause}");
        assert_eq!(ParameterizedQuery::new(&sql).unwrap().values.join("|"), values, "{sql}");
        assert!(assert_template_plan_matches(&metadata, &sql), "{sql}");
    }
    let get_template = |sql| ParameterizedQuery::new(sql).unwrap().template;
    assert_eq!(get_template("select a from t where b='x'/*1*/"), get_template("select a from t where b=''/**/"));
}

#[test]
fn unusual_literal_syntax_is_not_parameterized() {
    for condition in [
        r"code = E'\' OR a = 1 --'",
        "code = $$ a = 1 $$",
        r"code = U&'\0061'",
        "a = $1 AND b = 1",
        "a = 1 /* /* */ AND b = 2 */",
        "a = 1 /* /*/ AND b = 2",
        "a =/**/1",
        "a = 1; SELECT 2",
        "code = 'open",
        "a = 1)",
        "code = 'a\0'",
        "'a' /**/\n'b' = code",
    ] {
        assert!(
            ParameterizedQuery::new(&format!("SELECT a FROM t WHERE {condition}")).is_none(),
            "{condition}"
        );
    }
    for sql in ["EXPLAIN SELECT a FROM t", "SELECT 1", "DELETE FROM t WHERE a = 1", ""] {
        assert!(ParameterizedQuery::new(sql).is_none(), "{sql}");
    }
}

/// A condition whose values may let it be folded, or match an index's predicate or key.
fn generate_condition() -> impl Strategy<Value = String> {
    let select_word = |words: &'static str| select(Vec::from_iter(words.split('|')));
    let generate_comparison = |subjects, values| {
        let forms = select_word(
            "@ = 1|@ = 1|@=1|@ > 1|@<=1|@ <> 1|@!=1|@ IN (1, 2)|@ NOT IN (1, 2)|@ = ANY(ARRAY[1])|\
             @ BETWEEN 1 AND 2|@ NOT BETWEEN 1 AND 2|@ IS NULL|(@ > 1) IS TRUE|@ LIKE 1|1 < @|\
             (@, id) > (1, 5)|@ IS NOT DISTINCT FROM 1|1 = 2",
        );
        (forms, select_word(subjects), select_word(values), select_word(values)).prop_map(
            |(form, subject, a, b)| {
                let substitute_character = |character| match character {
                    '@' => subject.to_owned(),
                    '1' => a.to_owned(),
                    '2' => b.to_owned(),
                    other => other.to_string(),
                };
                form.chars().map(substitute_character).collect::<String>()
            },
        )
    };
    let comparisons = prop_oneof![
        4 => generate_comparison("a|a|b|b|id|top|coalesce(b, 1)", "1|1|1|2|2|-1|'1'|1.5|3000000000|-2147483648::int|NULL"),
        2 => generate_comparison("code|name|lower(code)|doc ->> 'k'", "'a'|'a%'|'%a'|''|'a\\'|lower('A')|'a' COLLATE \"C\""),
        1 => generate_comparison("mood|live", "'ok'|'sad'|'t'|true"),
        1 => generate_comparison("at", "'2024-01-01 00:00+00'|'2025-01-01 00:00Z'::timestamptz|'never'"),
    ];
    comparisons.prop_recursive(2, 4, 2, move |inner| {
        let forms = select_word("(< AND >)|(< AND >)|(< AND >)|(< OR >)|NOT (< AND >)");
        (forms, inner.clone(), inner).prop_map(|(form, a, b)| {
            let (start, end) = form.split_once('>').unwrap();
            format!("{}{b}{end}", start.replace('<', &a))
        })
    })
}

#[test]
fn template_plan_equals_literal_plan_or_is_rejected() {
    let metadata_versions = INDEXES.map(make_metadata);
    let forms = select(&[
        "SELECT id FROM t WHERE @",
        "SELECT a, b FROM t WHERE @ ORDER BY a, 2 DESC LIMIT 3",
        "SELECT id FROM t WHERE @ ORDER BY a NULLS FIRST LIMIT 3 OFFSET 1",
        "SELECT id FROM t WHERE @ ORDER BY name, b",
        "SELECT id FROM t WHERE @ ORDER BY a > 1, b LIMIT 0",
        "SELECT max(b) FROM t WHERE @",
        "SELECT EXISTS (SELECT 1 FROM t WHERE @ LIMIT 1)",
    ]);
    let (valid_count, served_count) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    proptest!(make_proptest_config(), |(form in forms, condition in generate_condition(), at in 0..INDEXES.len())| {
        let (metadata, sql) = (&metadata_versions[at], form.replace('@', &condition));
        valid_count.update(|count| count + u32::from(plan_lookup(metadata, &sql).is_ok()));
        served_count.update(|count| count + u32::from(assert_template_plan_matches(metadata, &sql)));
    });
    assert!(
        served_count.get() > 500 && served_count.get() * 3 > valid_count.get(),
        "{served_count:?} of {valid_count:?}"
    );
}
