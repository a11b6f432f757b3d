//! Comparisons across types, casts and functions give Postgres's results, or are refused.

use outrigger_value::{Comparison, Expr, JsonStep, Kind, Type};

use super::oracle::{Oracle, Table, quote_literal};
use super::samples::{DOCUMENTS, SAMPLES};
use super::term::Term;

const NUMBERS: &[&str] = &[
    "NULL",
    "2",
    "2.5",
    "-2.5",
    "0.1",
    "'2",
    "'0.1",
    "'2::int2",
    "16777217",
    "3000000000",
    "9007199254740993",
    "1e30",
    "-1e30",
    "'0.1::float4",
    "'0.1::float8",
    "'2::float8",
    "'-1e300::float8",
    "'NaN::float8",
    "'9007199254740992::float8",
    "'NaN::numeric",
    "'-inf::numeric",
];
const STRINGS: &[&str] = &[
    "NULL",
    "'a",
    "'a ",
    "'É",
    "'a::text",
    "'a ::text",
    "'A::varchar",
    "'a ::varchar",
    "'a::char(3)",
    "'a::name",
    "12",
];
const DATETIMES: &[&str] = &[
    "'2024-03-10",
    "'2024-03-10::date",
    "'infinity::date",
    "'-infinity::timestamptz",
    "'2024-11-03::timestamp",
    "'2024-11-03 01:30::timestamp",
    "'2024-03-10 02:30::timestamp",
    "'2024-03-10::timestamptz",
    "'2024-03-10 06:59:59Z::timestamptz",
    "'2024-03-10 07:30Z::timestamptz",
    "'2024-03-10 08:00Z::timestamptz",
    "'2024-11-03 05:00Z::timestamptz",
    "'2024-11-03 05:30Z::timestamptz",
    "'2024-11-03 06:30Z::timestamptz",
    "'2011-12-30 10:00Z::timestamptz",
    "'2011-12-30 11:00Z::timestamptz",
    "'2018-11-04 03:00Z::timestamptz",
];

#[derive(Default)]
struct SupportCounts {
    supported_count: usize,
    unsupported_expressions: Vec<String>,
}

impl SupportCounts {
    async fn check_terms(
        &mut self,
        oracle: &Oracle,
        table: &Table,
        terms: impl IntoIterator<Item = Term>,
    ) {
        for Term(sql, expression) in terms {
            match oracle.check_expression(table, &sql, expression).await {
                true => self.supported_count += 1,
                false => self.unsupported_expressions.push(format!("{sql} on {:?}", table.ty)),
            }
        }
    }

    #[track_caller]
    fn assert_max_unsupported_percent(&self, max_percent: usize) {
        let (supported_count, unsupported_expressions) =
            (self.supported_count, &self.unsupported_expressions);
        assert!(
            unsupported_expressions.len() * 100
                <= max_percent * (supported_count + unsupported_expressions.len()),
            "{supported_count} supported; unsupported: {unsupported_expressions:#?}"
        );
    }
}

fn build_comparison_terms(table: &Table, constants: &[Term]) -> Vec<Term> {
    let (v, mut terms) = (Term::from_column(table), Vec::new());
    for (constant, next_constant) in constants.iter().zip(constants.iter().cycle().skip(1)) {
        terms.extend([
            v.compare_with(Comparison::Eq, constant),
            v.compare_with(Comparison::NotEq, constant),
            v.apply_infix("IS NOT DISTINCT FROM", constant, Expr::build_not_distinct),
            v.apply_with_operands("# NOT IN (@)", &[constant, next_constant], |v, list| {
                v.build_in_list(list)?.build_not()
            }),
            v.apply_with_operands("# = ANY (ARRAY[@])", &[constant, next_constant], |v, list| {
                v.build_any(Expr::build_array(list)?)
            }),
            v.apply_with_operands("coalesce(#, @)", &[constant], |v, other_arguments| {
                Expr::build_coalesce([vec![v], other_arguments].concat())
            }),
        ]);
        if table.ty.has_key_order() {
            terms.extend([
                v.compare_with(Comparison::Lt, constant),
                constant.compare_with(Comparison::Lt, &v),
            ]);
        }
    }
    terms.push(v.apply_infix(
        "= ANY",
        &Term("('{}')".into(), Ok(Expr::new_string("{}"))),
        Expr::build_any,
    ));
    terms
}

#[tokio::test]
async fn columns_compare_with_constants_of_other_types() {
    for mut oracle in Oracle::start_both_versions().await {
        let mut counts = SupportCounts::default();
        for sample in SAMPLES {
            let table = oracle.create_table(sample.ty, sample.edge_values, &[]).await;
            let parse =
                |specs: &[&str]| specs.iter().map(|spec| Term::parse_constant(spec)).collect();
            let (constants, zones): (Vec<Term>, &[&str]) = match table.ty.get_kind() {
                _ if !table.ty.is_indexable() => continue,
                kind if kind.is_number() => (parse(NUMBERS), &["UTC"]),
                kind if kind.is_string() => (parse(STRINGS), &["UTC"]),
                Kind::Date => {
                    (parse(DATETIMES), &["America/New_York", "Pacific/Apia", "America/Sao_Paulo"])
                }
                Kind::Timestamp | Kind::TimestampTz => (parse(DATETIMES), &["America/New_York"]),
                _ => (
                    sample
                        .edge_values
                        .iter()
                        .map(|text| Term(quote_literal(text), Ok(Expr::new_string(text))))
                        .collect(),
                    &["UTC"],
                ),
            };
            for zone in zones {
                oracle.set_zone(zone).await;
                counts
                    .check_terms(&oracle, &table, build_comparison_terms(&table, &constants))
                    .await;
            }
        }
        counts.assert_max_unsupported_percent(5);
    }
}

#[tokio::test]
async fn casts_give_postgres_results() {
    const NUMBER_TYPES: &[&str] = &[
        "int2",
        "INTEGER",
        "bigint",
        "real",
        "double precision",
        "numeric",
        "numeric(3)",
        "decimal(4, 2)",
        "text",
    ];
    const STRING_TYPES: &[&str] =
        &["text", "varchar", "character varying(2)", "char", "char(4)", "bpchar"];
    const DATETIME_TYPES: &[&str] =
        &["date", "timestamp", "timestamp(1) with time zone", "pg_catalog.timestamptz"];
    let rounding_cases = ["99.995", "-0.5", "'3.5::float8", "'1999-12-31 23:59:59.25::timestamp"];
    for mut oracle in Oracle::start_both_versions().await {
        oracle.set_zone("America/New_York").await;
        let mut counts = SupportCounts::default();
        let table = oracle.create_table("int4", &[], &[]).await;
        for (specs, types) in
            [(NUMBERS, NUMBER_TYPES), (STRINGS, STRING_TYPES), (DATETIMES, DATETIME_TYPES)]
        {
            for constant in
                specs.iter().chain(&rounding_cases).map(|spec| Term::parse_constant(spec))
            {
                let list = constant.apply_unary("ARRAY[#]", |item| Expr::build_array(vec![item]));
                let casts = types
                    .iter()
                    .flat_map(|ty| [constant.cast_to(ty), list.cast_to(&format!("{ty}[]"))]);
                counts.check_terms(&oracle, &table, casts).await;
            }
        }
        counts.assert_max_unsupported_percent(8);
        let mut counts = SupportCounts::default();
        for sample in SAMPLES {
            let table = oracle.create_table(sample.ty, sample.edge_values, &[]).await;
            let v = Term::from_column(&table);
            counts.check_terms(&oracle, &table, STRING_TYPES.iter().map(|ty| v.cast_to(ty))).await;
        }
        counts.assert_max_unsupported_percent(20);
    }
}

#[tokio::test]
async fn patterns_json_and_logic_give_postgres_results() {
    for oracle in Oracle::start_both_versions().await {
        let mut counts = SupportCounts::default();
        for sample in SAMPLES.iter().filter(|sample| sample.edge_values.contains(&"a%b")) {
            let table = oracle.create_table(sample.ty, sample.edge_values, &[]).await;
            let v = Term::from_column(&table);
            for pattern in [
                "", "%", "_", "a", "a%", "A_", "%b", "%_%_", "a\\%b", "a\\\\%", "a!_b", "é%",
                "%a%b%", "% ", "ας",
            ] {
                let pattern = Term::parse_constant(&format!("'{pattern}"));
                let terms = [
                    v.apply_infix("LIKE", &pattern, |v, pattern| v.build_like(pattern, Some('\\'))),
                    v.apply_infix("ILIKE", &pattern, |v, pattern| {
                        v.build_ilike(pattern, Some('\\'))
                    }),
                    v.apply_with_operands("# LIKE @ ESCAPE '!'", &[&pattern], |v, mut list| {
                        v.build_like(list.remove(0), Some('!'))
                    }),
                ];
                counts.check_terms(&oracle, &table, terms).await;
            }
            let c_collated_constant = Term::parse_constant("'a")
                .apply_unary("# COLLATE \"C\"", |text| text.build_collate("C"));
            let terms = [
                v.compare_with(Comparison::GtEq, &c_collated_constant),
                v.apply_unary("lower(#)", Expr::build_lower),
            ];
            counts.check_terms(&oracle, &table, terms).await;
        }

        let table = oracle.create_table("jsonb", DOCUMENTS, &[]).await;
        let v = Term::from_column(&table);
        let keys = ["'a", "'b", "'q\"", "'0", "'", "NULL", "0", "1", "3", "-1", "-4", "-5"];
        let paths = [
            "'{}",
            "'{a}",
            "'{b,a,2,c}",
            "'{b,a,1}",
            "'{b,\"\"}",
            "'{0}",
            "'{0,\" -1\"}",
            "'{1,a}",
            "'{0,x}",
            "'{b,NULL}",
        ];
        for (operator, step, specs) in [
            ("->", JsonStep::Field, &keys[..]),
            ("->>", JsonStep::FieldText, &keys),
            ("#>", JsonStep::Path, &paths),
            ("#>>", JsonStep::PathText, &paths),
        ] {
            let extract = |spec: &&str| {
                v.apply_infix(operator, &Term::parse_constant(spec), |v, key| {
                    v.build_json_extraction(step, key)
                })
            };
            counts.check_terms(&oracle, &table, specs.iter().map(extract)).await;
        }

        let table = oracle.create_table("bool", &["t", "f"], &[]).await;
        let v = Term::from_column(&table);
        for other in ["NULL", "'t", "'f"].map(Term::parse_constant) {
            let conjunction = v.apply_infix("AND", &other, |a, b| Expr::build_and(vec![a, b]));
            let disjunction = v.apply_infix("OR", &other, |a, b| Expr::build_or(vec![a, b]));
            for term in [conjunction, disjunction] {
                let terms = [
                    term.apply_unary("NOT #", Expr::build_not),
                    term.apply_unary("# IS TRUE", |term| term.build_boolean_test(true)),
                    term.apply_unary("# IS FALSE", |term| term.build_boolean_test(false)),
                    term.apply_unary("# IS NULL", Expr::build_is_null),
                ];
                counts.check_terms(&oracle, &table, terms).await;
            }
        }
        counts.assert_max_unsupported_percent(0);
    }
}

#[tokio::test]
async fn parameters_get_the_types_that_postgres_infers() {
    for oracle in Oracle::start_both_versions().await {
        for sample in SAMPLES {
            let table = oracle.create_table(sample.ty, &[], &[]).await;
            if !table.ty.is_indexable() {
                continue;
            }
            let v = Term::from_column(&table);
            let [first, second] = [0, 1].map(|index| {
                Term(format!("(${})", index + 1), Ok(Expr::new_parameter(index, Type::unknown())))
            });
            for Term(sql, expression) in [
                v.compare_with(Comparison::Eq, &first),
                v.apply_infix("= ANY", &first, Expr::build_any),
                v.apply_with_operands("# IN (@)", &[&first, &second], Expr::build_in_list),
            ] {
                let statement =
                    oracle.client.prepare(&format!("SELECT {sql} FROM t")).await.unwrap();
                let expected_oids: Vec<u32> =
                    statement.params().iter().map(|ty| ty.oid()).collect();
                let actual_oids: Vec<u32> = expression
                    .unwrap()
                    .list_parameters()
                    .iter()
                    .map(|(_, ty)| ty.get_oid().0)
                    .collect();
                assert_eq!(actual_oids, expected_oids, "{sql} on {}", sample.ty);
            }
        }
    }
}
