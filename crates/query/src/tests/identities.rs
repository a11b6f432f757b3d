//! An index is identified by its normalized text, which includes its name. A change to that text
//! rebuilds users' indexes, so no expected line in `identities.txt` may ever change.

use crate::{IndexStatement, format_declaration, parse_indexes};

/// Pairs of lines: a statement, and `=> ` with its normalized text.
const GOLDEN_PAIRS: &str = include_str!("identities.txt");

#[test]
fn normalized_definitions_never_change() {
    let lines = Vec::from_iter(GOLDEN_PAIRS.lines());
    let (pairs @ [_, ..], []) = lines.as_chunks() else { panic!("an odd number of lines") };
    for [statement, expected] in pairs {
        let expected = expected.strip_prefix("=> ").expect(expected);
        let index_statements =
            parse_indexes(statement).unwrap_or_else(|error| panic!("{statement}: {error}"));
        let definition = &index_statements[0].definition;
        assert_eq!(definition.text, expected, "{statement}");
        let stored_statement = IndexStatement::from_definition(definition).expect(expected);
        assert_eq!(stored_statement.definition, *definition);
        assert_eq!(
            parse_indexes(&format_declaration(definition)).unwrap()[0].definition,
            *definition
        );
    }
}

#[test]
fn declaration_keeps_the_identity_wherever_between_starts_a_run() {
    let conditions = [
        "b BETWEEN -1 AND 2::int8 AND c",
        "b || ')' BETWEEN ' >= ' AND ('é' COLLATE \"C\") AND c BETWEEN 1 AND 2 AND d",
        "(a, b) BETWEEN (1, 2) AND (3, 4) AND c",
        "c BETWEEN (a BETWEEN 1 AND 2 AND d) AND (b BETWEEN 3 AND 4 AND e) AND f",
        "(a >= 1 AND b <= 2) AND c",
        "coalesce(a >= 1 AND b <= 2) AND c",
        "c AND (a >= 1 AND b <= 2) AND d",
    ];
    let contexts = ["?", "NOT (?)", "e OR ?", "e AND (?)", "coalesce(?, ?)", "e = ANY(ARRAY[?])"];
    for (condition, context) in conditions.iter().flat_map(|it| contexts.map(|text| (it, text))) {
        let expression = context.replace('?', condition);
        let statement = format!("CREATE INDEX i ON t (({expression})) WHERE {expression}");
        let definition = &parse_indexes(&statement).unwrap()[0].definition;
        let declaration = format_declaration(definition);
        assert_eq!(parse_indexes(&declaration).unwrap()[0].definition, *definition, "{statement}");
    }
}
