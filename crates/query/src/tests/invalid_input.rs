//! No text makes the parser, the planner or a plan panic.

use outrigger_value::Zone;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::parameterization::assert_template_plan_matches;
use super::{make_columns, make_context, make_metadata, make_proptest_config};
use crate::{Statement, parse, parse_indexes};

const SEED_STATEMENTS: &[&str] = &[
    "SELECT id , lower ( code ) AS x FROM t WHERE a = $1 AND b IN ( 1 , $2 ) ORDER BY 2 DESC LIMIT 5",
    "SELECT count ( * ) FROM ( SELECT a FROM t WHERE ( a , b ) > ( 1 , 2 ) OFFSET $1 ) x",
    "SELECT min ( b ) , max ( b ) FROM t WHERE a = ANY ( ARRAY [ 1 ] ) AND NOT live IS TRUE",
    "SELECT EXISTS ( SELECT 1 FROM t WHERE code LIKE 'a%' OR doc ->> 'k' :: text IS NULL )",
    "SELECT a FROM t WHERE a = - 1 AND b BETWEEN 1 AND 2 AND code IN ( 'a' , 'b' ) LIMIT 1 ;",
    "SELECT set_config ( 'a' , $1 , false ) ; SET x TO 1 ; FETCH 1 FROM c",
    "CREATE INDEX i ON t ( a DESC , ( doc ->> 'k' ) ) INCLUDE ( b ) WHERE at BETWEEN NULL AND 'epoch'",
];

const MUTATION_TOKENS: &str = "( ) [ ] , ; . * - :: = < >= <> ->> #>> ' \" $ $1 $3 $0 0 1 1.5 1e999 99999999999999999999 \
    '' 'ok' '{}' '%' E'\\ U&'\\ é \0 /* -- NULL true NOT AND OR IN IS ANY ARRAY ROW CAST AS COLLATE \"C\" \
    LIKE ESCAPE SELECT FROM WHERE ORDER BY LIMIT id a name code at live mood doc top t int numeric(1,0) \
    char interval coalesce upper count";

/// A statement with some words replaced, added or dropped.
fn generate_mutated_statement() -> impl Strategy<Value = String> {
    let edit = (any::<Index>(), 0..3, select(Vec::from_iter(MUTATION_TOKENS.split(' '))));
    (select(SEED_STATEMENTS), prop::collection::vec(edit, 0..4)).prop_map(|(seed, edits)| {
        let mut words = Vec::from_iter(seed.split(' '));
        for (index, kind, word) in edits {
            let index = index.index(words.len());
            match kind {
                0 => words[index] = word,
                1 => words.insert(index, word),
                _ => drop(words.remove(index)),
            }
        }
        words.join(" ")
    })
}

#[test]
fn mutated_statements_never_panic() {
    let metadata =
        make_metadata("CREATE INDEX ON t (a, b DESC); CREATE INDEX ON t (code) WHERE b > 0");
    let (context, columns, zone) = (make_context(&metadata), make_columns(), Zone::new_utc());
    proptest!(make_proptest_config(), |(text in generate_mutated_statement())| {
        assert_template_plan_matches(&metadata, &text);
        for index in parse_indexes(&text).unwrap_or_default() {
            let reparsed = parse_indexes(&index.definition.text);
            if let Ok(bound_index) = index.bind(&columns) {
                prop_assert_eq!(reparsed.and_then(|indexes| indexes[0].bind(&columns)), Ok(bound_index));
            }
        }
        for statement in parse(&text).unwrap_or_default() {
            let create_nulls = |count| vec![None; count];
            let _ = match statement {
                Statement::Lookup(lookup) => (lookup.build_plan(&context))
                    .and_then(|plan| plan.explain(&create_nulls(plan.parameters.len()), &zone).map(drop)),
                Statement::TablelessSelect(select) => (select.build_plan(&context))
                    .and_then(|plan| plan.bind(&create_nulls(plan.parameters.len()), &zone).map(drop)),
                _ => Ok(()),
            };
        }
    });
}
