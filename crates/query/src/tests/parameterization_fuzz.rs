//! Fuzzes [`ParameterizedQuery`] against the parser: the template, with its values substituted for
//! its parameters, must parse to the same tree as the original text.
//!
//! `PARAMETERIZATION_FUZZ_SECONDS` sets a duration in place of the fixed input count, and
//! `PARAMETERIZATION_FUZZ_SEED` another seed.

use std::time::{Duration, Instant};

use outrigger_pg::Oid;
use outrigger_value::Type;
use rand::prelude::*;

use crate::ParameterizedQuery;
use crate::syntax::{self, Node, Relation, Select, SelectItem};

const DEFAULT_INPUT_COUNT: u64 = 5_000;

/// The alternatives of each nonterminal, which is written `{name}`.
#[rustfmt::skip]
const GRAMMAR: &[(&str, &[&str])] = &[
    ("query", &[
        "{select}", "{select}", "{select};", "SELECT EXISTS ( {select} )", "( {select} )",
        "SELECT count ( * ) FROM ( {select} ) x {window}", "SELECT {value} WHERE EXISTS ( {select} )",
    ]),
    ("select", &["SELECT {item} FROM t WHERE {condition} {order} {window}", "select {item} , {item} from t x {order} {window}"]),
    ("item", &["*", "{column}", "{value}", "{condition}", "{value} AS limit", "{column} AS where", "a between"]),
    ("order", &["", "", "ORDER BY 1", "ORDER BY {column} DESC , 2", "order by {condition}"]),
    ("window", &["", "", "LIMIT {value}", "OFFSET {value} LIMIT {value}", "OFFSET {value} ROWS FETCH FIRST {number} ROWS ONLY"]),
    ("condition", &[
        "{column} {operator} {value}", "{column} {operator} {value}", "{value} {operator} {value}",
        "{column} IN ( {value} , {value} )", "{column} NOT BETWEEN {value} AND {value}",
        "{column} = ANY ( ARRAY [ {value} , {value} ] )", "{column} <> ALL ( {string} )",
        "{column} LIKE {value}", "{column} ILIKE {string} ESCAPE '!'", "{column} IS DISTINCT FROM {value}",
        "( {column} , {column} ) {operator} ROW ( {value} , {value} )",
        "{condition} AND {condition}", "( {condition} OR {condition} )", "NOT {condition}",
    ]),
    ("operator", &["=", "=", "<>", "!=", "<", "<=", ">", ">=", "~~"]),
    ("column", &["a", "t.limit", "t . offset", "\"in\"", "\"a\"\"'\"", "doc ->> 'k'", "lower ( code )", "e", "b1"]),
    ("value", &[
        "{number}", "{number}", "{string}", "{string}", "NULL", "( {value} )", "{value} :: {type}",
        "CAST ( {value} AS {type} )", "{type} {string}", "{value} || {value}", "upper ( {value} )",
        "coalesce ( {value} , {value} )", "{string} COLLATE \"C\"", "- {value}",
    ]),
    ("type", &["int", "numeric ( 4 , 2 )", "varchar ( 3 )", "int [ 2 ]", "date", "timestamp ( 0 ) with time zone"]),
    ("number", &["0", "1", "-1", "-0", "007", "2147483648", "-2147483648", "99999999999999999999", "1.50", "-0.5", ".5", "1.", "1e3", "1e-3", "1.5E+2"]),
    ("string", &["''", "'a'", "'it''s'", "'\\'", "'-- /* $1 ;'", "'é\n'", "'a'\n'b'", "E'\\''", "$$'$$", "U&'\\0061'", "'\"'"]),
];

const SEPARATORS: &[&str] =
    &["", "", "  ", "\n", "\r", "\t", "/**/", " /* ' */ ", " -- \"\n", "--\r"];

#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "'", "''", "\"", "-", "--", "/*", "*/", "/", "*", "+", "=", "<", ">", "!", "~", "#", "||", "(", ")",
    "[", "]", ",", ".", ":", "::", ";", "$", "$1", "\\", "\n", "\r", "\u{c}", "\0", " ", "é", "\u{a0}", "0",
    "1", "e", "E", "x", "N", "U&", "_", "L", " AND ", " IN ", " BETWEEN ", " LIMIT ", " WHERE ", " ORDER ",
    " SELECT ", " FROM ", " AS ", " NOT ", " ESCAPE ", " INTERVAL ", " ARRAY ",
];

fn expand_nonterminal(
    nonterminal: &str,
    remaining_depth: usize,
    rng: &mut StdRng,
    text: &mut String,
) {
    let (_, alternatives) = GRAMMAR.iter().find(|(name, _)| *name == nonterminal).unwrap();
    // The first alternative of each nonterminal is not recursive.
    let alternative =
        if remaining_depth == 0 { alternatives[0] } else { alternatives.choose(rng).unwrap() };
    for (index, part) in alternative.split(['{', '}']).enumerate() {
        if index % 2 == 1 {
            expand_nonterminal(part, remaining_depth.saturating_sub(1), rng, text);
            continue;
        }
        for character in part.chars() {
            match character {
                ' ' if rng.random_ratio(1, 20) => text.push_str(SEPARATORS.choose(rng).unwrap()),
                _ => text.push(character),
            }
        }
    }
}

/// A statement of the grammar, with up to three insertions, deletions or replacements.
fn generate_input(rng: &mut StdRng) -> String {
    let mut text = String::new();
    expand_nonterminal("query", rng.random_range(2..=6), rng, &mut text);
    for _ in 0..*[0, 0, 1, 1, 2, 3].choose(rng).unwrap() {
        let start = text.floor_char_boundary(rng.random_range(0..=text.len()));
        let end = text.floor_char_boundary(start + [0, 0, 1, 2, 6].choose(rng).unwrap());
        let fragment = if rng.random_ratio(1, 5) { "" } else { FRAGMENTS.choose(rng).unwrap() };
        text.replace_range(start..end, fragment);
    }
    text
}

fn parse_select(text: &str) -> Option<Select> {
    let tokens = syntax::scan_tokens(text).ok()?;
    let [tokens] = Vec::from_iter(syntax::split_statements(&tokens)).try_into().ok()?;
    syntax::parse_statement(tokens, &|_| Ok(()), |tree, input| {
        syntax::convert_select(tree, input, 0)
    })
    .ok()
}

fn substitute_select(select: &mut Select, values: &[Node]) {
    let Select { items, from, filter, order, offset, limit } = select;
    if let Some(Relation::Subquery(subquery)) = from.as_mut().map(|from| &mut from.relation) {
        substitute_select(subquery, values);
    }
    let results = items.iter_mut().filter_map(|item| match item {
        SelectItem::Value { node, .. } => Some(node),
        SelectItem::Wildcard { .. } => None,
    });
    let keys = order.iter_mut().map(|key| &mut key.node);
    for node in results.chain(filter).chain(keys).chain(offset).chain(limit) {
        substitute_node(node, values);
    }
}

fn substitute_node(node: &mut Node, values: &[Node]) {
    use Node::*;
    let children: Vec<&mut Node> = match node {
        Parameter(index) => return *node = values[*index].clone(),
        Exists(select) => return substitute_select(select, values),
        Column { .. } | Null | Boolean(_) | Number(_) | String(_) | CountRows => return,
        Cast(inner, _) | Collate(inner, _) | IsNull(inner) | Is(inner, _) | Not(inner) => {
            vec![inner]
        }
        Json(left, _, right)
        | Concat(left, right)
        | Compare(left, _, right)
        | Any(left, right)
        | IsDistinct(left, right)
        | Like { text: left, pattern: right, .. } => vec![left, right],
        In(value, items) => items.iter_mut().chain([&mut **value]).collect(),
        Call(_, items) | Array(items) | Row(items) | And(items) | Or(items) => {
            items.iter_mut().collect()
        }
    };
    children.into_iter().for_each(|child| substitute_node(child, values));
}

/// Returns whether `text` has a template with at least one parameter.
fn check_input(text: &str) -> Result<bool, String> {
    // Without a template that parses, the server parses the original text.
    let Some(query) = ParameterizedQuery::new(text).filter(|query| query.parse().is_some()) else {
        return Ok(false);
    };
    let mut values = Vec::new();
    for (value, &oid) in query.values.iter().zip(&query.types) {
        values.push(match oid {
            Oid(0) => Node::String(value.to_string()),
            _ if oid == Type::from_number_literal(value).get_oid() => {
                Node::Number(value.to_string())
            }
            _ => return Err(format!("{value} has the type {oid}")),
        });
    }
    let mut actual = parse_select(&query.template).ok_or("the template is not one SELECT")?;
    substitute_select(&mut actual, &values);
    match parse_select(text) {
        Some(expected) if expected == actual => Ok(!values.is_empty()),
        Some(_) => Err(format!("the trees differ for the template {:?}", query.template)),
        None => Err(format!("only the template parses: {:?}", query.template)),
    }
}

#[test]
fn a_template_with_its_values_parses_like_the_original_text() {
    let read_variable =
        |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let seed = read_variable("PARAMETERIZATION_FUZZ_SEED").unwrap_or(1);
    let duration = read_variable("PARAMETERIZATION_FUZZ_SECONDS").map(Duration::from_secs);
    let (rng, start) = (&mut StdRng::seed_from_u64(seed), Instant::now());
    let (mut input_count, mut parameterized_count, mut failures) = (0, 0, Vec::new());
    while duration.map_or(input_count < DEFAULT_INPUT_COUNT, |limit| start.elapsed() < limit) {
        let text = generate_input(rng);
        input_count += 1;
        match std::panic::catch_unwind(|| check_input(&text)).unwrap_or(Err("a panic".into())) {
            Ok(is_parameterized) => parameterized_count += u64::from(is_parameterized),
            Err(failure) => failures.push(format!("{text:?}\n  {failure}")),
        }
    }
    let summary =
        format!("seed {seed}: {input_count} inputs, {parameterized_count} with parameters");
    println!("{summary}");
    failures.sort_by_key(String::len);
    let shortest_failures = failures[..failures.len().min(20)].join("\n");
    assert!(failures.is_empty(), "{summary}, {} failures:\n{shortest_failures}", failures.len());
    assert!(parameterized_count * 10 > input_count, "{summary}");
}
