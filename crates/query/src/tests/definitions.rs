use outrigger_pg::names::TableName;

use super::make_columns;
use crate::{IndexMethod, parse_indexes, parse_table_name};

fn normalize_indexes(file: &str) -> Vec<String> {
    parse_indexes(file)
        .unwrap()
        .into_iter()
        .map(|index_statement| index_statement.definition.text)
        .collect()
}

#[test]
fn equivalent_syntax_has_the_same_normalized_text() {
    let normalized_text = "CREATE INDEX i ON public.t (a DESC, lower(code)) INCLUDE (b) WHERE live AND (at IS NOT NULL)";
    for sql in [
        normalized_text,
        "\u{feff}-- note\r\ncreate index concurrently if not exists I on T(A desc nulls first,\r\n\
         LOWER(code) asc) include(b) /* x /* y */ */ where LIVE and at notnull;;",
        "CREATE INDEX \"i\" ON ONLY public.t USING btree (a int4_ops DESC, (pg_catalog.lower(code)) \
         text_pattern_ops) INCLUDE (b) WITH (fillfactor='70') TABLESPACE fast \
         WHERE ((live) AND (t.at IS NOT NULL));",
    ] {
        assert_eq!(normalize_indexes(sql), [normalized_text], "{sql}");
    }
}

#[test]
fn normalized_text_round_trips_and_binds() {
    let file = r#"
        CREATE INDEX ON t (name COLLATE "C" DESC NULLS LAST, top NULLS FIRST) INCLUDE (doc, "Note");
        CREATE INDEX ON t (((doc -> 'a') ->> 'it''s'), (doc #>> '{a,b}'::text[]), COALESCE(a, -1));
        CREATE INDEX ON t (a) WHERE (name)::text = ANY (ARRAY[('x'::character varying)::text]);
        CREATE INDEX ON t (a) WHERE (name)::text <> ALL ((ARRAY['x'::character varying])::text[]);
        CREATE INDEX ON t (a) WHERE mood = 'ok'::public.mood OR NOT live OR b BETWEEN -5 AND 1e3;
        CREATE INDEX ON t (a) WHERE code ~~ 'a%'::text AND code NOT LIKE 'a!_' ESCAPE '!';
        CREATE INDEX ON t (a) WHERE at >= '2020-01-01 00:00:00+00'::timestamp with time zone;
        CREATE INDEX ON t ((a IS NULL)) WHERE top > (0)::numeric(10, 2) AND live IS NOT TRUE;
        CREATE INDEX s ON t USING opensearch (name, doc) WITH (delay = '2s', shards = 1) WHERE live;
    "#;
    for index_statement in parse_indexes(file).unwrap() {
        let [reparsed_statement] = &parse_indexes(&index_statement.definition.text).unwrap()[..]
        else {
            panic!()
        };
        assert_eq!(reparsed_statement.definition, index_statement.definition);
        assert_eq!(
            reparsed_statement.bind(&make_columns()).unwrap(),
            index_statement.bind(&make_columns()).unwrap()
        );
    }
}

#[test]
fn only_citext_operators_can_be_schema_qualified() {
    let format_index = |condition| {
        format!("CREATE INDEX i ON t (a) WHERE (({condition}) AND (b = 'y'::ext.citext))")
    };
    for (dumped_condition, plain_condition) in [
        ("e OPERATOR(ext.!~~) 'x%'::ext.citext", "e NOT LIKE 'x%'::ext.citext"),
        ("e OPERATOR(ext.=) ANY (ARRAY['x'::ext.citext])", "e = ANY (ARRAY['x'::ext.citext])"),
        ("'x'::ext.citext OPERATOR(ext.<>) lower(e)", "'x'::ext.citext <> lower(e)"),
    ] {
        assert_eq!(
            normalize_indexes(&format_index(dumped_condition)),
            normalize_indexes(&format_index(plain_condition))
        );
    }
    for other in ["e OPERATOR(pg_catalog.=) 'x'::ext.citext", "e OPERATOR(ext.=) 'x'"] {
        assert!(parse_indexes(&format_index(other)).is_err(), "{other}");
    }
}

#[test]
fn an_opensearch_index_keeps_its_options_and_includes_its_columns() {
    let file = "CREATE INDEX s ON t USING opensearch (name, doc) WITH (shards = 2, Delay = '2s')";
    let index_statement = parse_indexes(file).unwrap().remove(0);
    let IndexMethod::OpenSearch { options } = &index_statement.method else { panic!() };
    assert_eq!(options.delay.as_secs(), 2);
    assert_eq!(options.settings["index.number_of_shards"], 2);
    let bound_index = index_statement.bind(&make_columns()).unwrap();
    assert_eq!(
        bound_index.kind,
        outrigger_index::definition::IndexKind::Search { columns: vec![3, 8] }
    );
}

#[test]
fn pg_dump_of_partitioned_table_yields_one_index() {
    let dump = "\\restrict 0xAb9\nSET statement_timeout = 0;\nSET default_tablespace = '';\n\
        SELECT pg_catalog.set_config('search_path', '', false);\n\
        CREATE INDEX e_at ON ONLY s.e USING btree (at);\n\
        COMMENT ON INDEX s.e_at IS 'by time';\n\
        CREATE INDEX e1_at_idx ON s.e1 USING btree (at);\n\
        ALTER INDEX s.e_at ATTACH PARTITION s.e1_at_idx;\n\
        ALTER INDEX s.e_pkey ATTACH PARTITION s.e1_pkey;\n\\unrestrict 0xAb9\n";
    assert_eq!(normalize_indexes(dump), ["CREATE INDEX e_at ON s.e (at)"]);
    assert_eq!(parse_indexes(dump).unwrap()[0].line, 5);
}

#[test]
fn unnamed_indexes_are_named_as_in_postgres() {
    let (table, column) = ("t".repeat(70), "é".repeat(20));
    let file = format!(
        "CREATE INDEX ON t (a, b); CREATE INDEX ON t (a) INCLUDE (b); CREATE INDEX t_a_b_idx1 ON t (a);
         CREATE INDEX ON t (lower(a), lower(b), (a ->> 'k'), (b::text)); CREATE INDEX ON {table} ({column})"
    );
    let names: Vec<_> = parse_indexes(&file)
        .unwrap()
        .into_iter()
        .map(|index_statement| index_statement.definition.name)
        .collect();
    let truncated_name = format!("{}_{}_idx", "t".repeat(29), "é".repeat(14));
    assert_eq!(
        names,
        ["t_a_b_idx", "t_a_b_idx2", "t_a_b_idx1", "t_lower_lower1_expr_b_idx", &truncated_name]
    );
}

#[test]
fn unsupported_statements_report_index_name_and_line() {
    for (statement, expected_message) in [
        ("CREATE UNIQUE INDEX i ON t (a)", "line 2, index i: UNIQUE"),
        ("CREATE INDEX i ON t USING gin (doc)", "line 2, index i: the index method gin"),
        ("CREATE INDEX i ON t (name public.gin_trgm_ops)", "operator class gin_trgm_ops"),
        ("CREATE INDEX i ON t (a) WITH (delay = '2s')", "no option delay"),
        ("CREATE INDEX i ON t USING opensearch (a DESC)", "cannot hold a DESC"),
        ("CREATE INDEX i ON t (a + 1)", "its own parentheses"),
        ("CREATE INDEX i ON t ((a + 1))", "the operator +"),
        ("CREATE INDEX i ON t (a)\nCREATE INDEX j ON t (b)", "line 3, index i: syntax error"),
        ("CREATE INDEX i ON t (a) WHERE name = 'x", "line 2: unterminated quoted string"),
        ("CREATE INDEX i ON t (a)\nWHERE name = 'x\ny'\nAND b = 'z\n\n", "line 5: unterminated"),
        ("CREATE INDEX i ON t (a,\nb,\n,\nc)", "line 4, index i: syntax error at or near \",\""),
        ("CREATE INDEX i ON t (a)\nWHERE b = 1x\nAND c", "line 3: trailing junk"),
        ("CREATE INDEX i ON t (a) WHERE", "line 2, index i: syntax error at end of input"),
        ("CREATE INDEX i ON t (a) INCLUDE (b DESC)", "the name of a column in INCLUDE"),
        ("SET SCHEMA 'sales'", "cannot set search_path"),
        ("CREATE INDEX first ON u (b)", "line 2, index first: line 1 already declares"),
        ("DROP INDEX first", "line 2: this statement is not CREATE INDEX"),
        ("SET search_path = sales", "cannot set search_path"),
        ("SET x = 1\nCREATE INDEX i ON t (a)", "line 3: syntax error"),
        ("CREATE INDEX i ON t (note)", "has no column note\n  fix: Write it as \"Note\""),
        ("CREATE INDEX i ON t (a) INCLUDE (made)", "column made is generated"),
        ("CREATE INDEX i ON t (doc)", "line 2, index i: doc cannot be a key"),
        ("CREATE INDEX i ON t (md5(name))", "the function md5()"),
        ("CREATE INDEX i ON t (name COLLATE \"de_DE\")", "de_DE"),
        ("CREATE INDEX i ON t (a) WHERE name > 'm'", "add COLLATE \"C\""),
        ("CREATE INDEX i ON t (a) WHERE at > '2020-01-01'", "time zone"),
        ("CREATE INDEX i ON t (a) WHERE at > now()", "the function now()"),
        ("CREATE INDEX i ON t (a) WHERE b = $1", "a parameter"),
        ("CREATE INDEX i ON t (a) WHERE u.b = 1", "the table u"),
    ] {
        let result = parse_indexes(&format!("CREATE INDEX first ON t (a);\n{statement}"));
        let error = result
            .and_then(|index_statements| index_statements[1].bind(&make_columns()))
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected_message), "{statement}: {error}");
    }
    for empty_file in ["", " ;\n-- nothing\n"] {
        assert_eq!(
            parse_indexes(empty_file).unwrap_err().reason,
            "the indexes file declares no index"
        );
    }
}

#[test]
fn table_names_in_settings_follow_sql_quoting() {
    assert_eq!(parse_table_name(" Order "), Ok(TableName::new("public", "order")));
    assert_eq!(parse_table_name(r#""Sales-EU"."a.""b""#), Ok(TableName::new("Sales-EU", "a.\"b")));
    for invalid_name in ["", "a b", "a.b.c", "a;b", "\"a", "a.", "*", "a, b", "a AS b"] {
        assert!(parse_table_name(invalid_name).is_err(), "{invalid_name}");
    }
}

#[test]
fn file_encoding_variants_give_the_same_indexes_and_lines() {
    let file = "-- orders\nCREATE INDEX i ON t (a);\n\nCREATE INDEX ON t (b)\nWHERE name = 'é';\n";
    let expected = parse_indexes(file).unwrap();
    assert_eq!([expected[0].line, expected[1].line], [2, 4]);
    for variant in [
        format!("\u{feff}{file}"),
        file.replace('\n', "\r\n"),
        file.replace('\n', " \t\n"),
        file.replace(' ', "\t"),
        file.replace(";\n", "; /* a ; /* b */ */ -- c\n"),
        file.trim_end_matches([';', '\n']).to_owned(),
    ] {
        assert_eq!(parse_indexes(&variant).unwrap(), expected, "{variant:?}");
    }
}
