//! Edge values are returned exactly and in Postgres's order, whether loaded or streamed.

use crate::support::*;

/// Each type, with the contents of its SQL string literals.
const TYPES: &[(&str, &[&str])] = &[
    ("int2", &["-32768", "-1", "0", "32767"]),
    ("int4", &["-2147483648", "0", "2147483647"]),
    (
        "int8",
        &["-9223372036854775808", "9007199254740992", "9007199254740993", "9223372036854775807"],
    ),
    ("float4", &["NaN", "-Infinity", "Infinity", "-0", "0", "1e-45", "0.1", "3.4028235e38"]),
    (
        "float8",
        &[
            "NaN",
            "-Infinity",
            "Infinity",
            "-0",
            "0",
            "5e-324",
            "0.30000000000000004",
            "1e15",
            "-1e308",
        ],
    ),
    (
        "numeric",
        &[
            "NaN",
            "Infinity",
            "-Infinity",
            "1e200",
            "-1e200",
            "1e-200",
            "1",
            "1.0",
            "1.00",
            "0",
            "0.000",
            "-0.5",
        ],
    ),
    ("bool", &["true", "false"]),
    (
        r#"text COLLATE "C""#,
        &["", " ", "a", "a ", "B", "é", "😀", "\t\n\r", r"\", r"\N", r"\.", "''", "NULL", "\u{1}"],
    ),
    (r#"varchar(3) COLLATE "C""#, &["", "a", "a ", "ééé"]),
    (
        "uuid",
        &[
            "00000000-0000-0000-0000-000000000000",
            "80000000-0000-0000-0000-000000000001",
            "ffffffff-ffff-ffff-ffff-ffffffffffff",
        ],
    ),
    ("bytea", &[r"\x", r"\x00", r"\x0000", r"\x0001", r"\x00ff", r"\x5c", r"\xff", r"\xff00"]),
    (
        "date",
        &[
            "-infinity",
            "4713-01-01 BC",
            "0001-12-31 BC",
            "0001-01-01",
            "1999-12-31",
            "2000-01-01",
            "20000-02-29",
            "5874897-12-31",
            "infinity",
        ],
    ),
    ("time", &["00:00", "00:00:00.000001", "23:59:59.999999", "24:00"]),
    (
        "timestamp",
        &[
            "-infinity",
            "0044-03-15 12:00 BC",
            "1999-12-31 23:59:59.999999",
            "20000-01-01 00:00:00.5",
            "294276-12-31 23:59:59.999999",
            "infinity",
        ],
    ),
    (
        "timestamptz",
        &[
            "-infinity",
            "0044-03-15 12:00+01 BC",
            "1883-11-18 12:00-07:52:58",
            "2026-01-01 00:00+05:45",
            "20000-01-01 00:00Z",
            "infinity",
        ],
    ),
];

/// A statement that adds each value and a NULL, with ids from `first_id`.
fn format_insert(table_index: usize, values: &[&str], first_id: usize) -> String {
    let literals = values.iter().map(|value| format!("'{value}'")).chain(["NULL".to_owned()]);
    let rows: Vec<_> = (first_id..).zip(literals).map(|(id, v)| format!("({id}, {v})")).collect();
    format!("INSERT INTO t{table_index} VALUES {};", rows.join(", "))
}

async fn assert_all_match(fixture: &FollowerFixture, copy_count: usize) {
    let (source, outrigger) =
        (fixture.postgres.connect_admin().await, fixture.outrigger.connect_strong_client().await);
    for (table_index, (_, values)) in TYPES.iter().enumerate() {
        let assert_clause_matches = async |clause: &str| {
            assert_same_result(
                &source,
                &outrigger,
                &format!("SELECT id, v FROM t{table_index} {clause}"),
            )
            .await
        };
        for order in ["v, id", "v DESC, id DESC", "v DESC NULLS LAST, id", "v NULLS FIRST, id DESC"]
        {
            assert_eq!(
                assert_clause_matches(&format!("ORDER BY {order}")).await.len(),
                (values.len() + 1) * copy_count
            );
        }
        for value in *values {
            assert!(
                assert_clause_matches(&format!("WHERE v = '{value}'")).await.len() >= copy_count
            );
            assert_clause_matches(&format!("WHERE v > '{value}' ORDER BY v, id")).await;
            assert_clause_matches(&format!("WHERE v <= '{value}' ORDER BY v DESC NULLS LAST, id"))
                .await;
        }
    }
}

#[tokio::test]
async fn edge_values_match_when_loaded_and_when_streamed() {
    let (mut schema, mut indexes, mut insert_statements, mut delete_statements) =
        <(String, String, String, String)>::default();
    for (table_index, (type_name, values)) in TYPES.iter().enumerate() {
        schema += &format!("CREATE TABLE t{table_index} (id int PRIMARY KEY, v {type_name});");
        schema += &format_insert(table_index, values, 0);
        indexes += &format!("CREATE INDEX up{table_index} ON t{table_index} (v, id);\n");
        indexes +=
            &format!("CREATE INDEX down{table_index} ON t{table_index} (v DESC NULLS LAST, id);\n");
        insert_statements += &format_insert(table_index, values, 100);
        delete_statements += &format!("DELETE FROM t{table_index} WHERE id < 100;");
    }
    let fixture = FollowerFixture::start(&schema, &indexes).await;
    assert_all_match(&fixture, 1).await;
    fixture.run(&insert_statements).await;
    assert_all_match(&fixture, 2).await;
    fixture.run(&delete_statements).await;
    assert_all_match(&fixture, 1).await;
}

/// The old and the new values have equal keys, and differ only in their text.
#[tokio::test]
async fn an_update_to_an_equal_value_changes_its_text() {
    let schema = "CREATE TABLE t (id numeric PRIMARY KEY, n numeric, f float8);
                  INSERT INTO t VALUES (1.0, 1.0, 0);";
    let fixture = FollowerFixture::start(schema, "CREATE INDEX t_n_f ON t (n, f);").await;
    fixture.run("UPDATE t SET id = 1.000, n = 1.00, f = '-0'").await;
    for lookup in
        ["SELECT id, n, f FROM t WHERE n = 1 AND f = 0", "SELECT id, n, f FROM t WHERE id = 1"]
    {
        assert_eq!(fixture.assert_matches(lookup).await, create_rows(&[&["1.000", "1.00", "-0"]]));
    }
}
