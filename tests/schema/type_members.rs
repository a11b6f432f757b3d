//! Enum labels and composite attributes that are added, renamed or dropped while the follower is
//! stopped.

use super::*;

const INDEXES: &str = "CREATE INDEX t_n ON t (n) INCLUDE (v);";
const ALL_ROWS: &str = "SELECT id, v FROM t WHERE n = 0";
const TYPES: &str = r#"CREATE TYPE mood AS ENUM ('a "b", {c}\', 'NULL', '');
    CREATE TYPE pair AS (x text, y mood); CREATE TYPE nothing AS ();
    CREATE TYPE moods AS RANGE (subtype = mood); CREATE TYPE nested AS (pairs pair[], spans moods[]);"#;

async fn start_with_column(column_type: &str) -> FollowerFixture {
    let table = format!("CREATE TABLE t (id serial PRIMARY KEY, n int DEFAULT 0, v {column_type})");
    FollowerFixture::start(&format!("{TYPES} {table}"), INDEXES).await
}

#[tokio::test]
async fn attribute_that_was_added_and_dropped_is_not_served() {
    for (column_type, changed_type, value) in [
        ("pair", "pair", "ROW('x', '', 1)"),
        ("nested", "pair", "ROW(ARRAY[ROW('x,y', NULL, NULL)::pair], NULL)"),
        ("nothing", "nothing", "ROW(1)"),
    ] {
        let mut fixture = start_with_column(column_type).await;
        let steps = [
            &format!("ALTER TYPE {changed_type} ADD ATTRIBUTE z int"),
            &format!("INSERT INTO t (v) VALUES ({value})"),
            &format!("ALTER TYPE {changed_type} DROP ATTRIBUTE z"),
        ];
        fixture.run_migration(FollowerState::Stopped, &steps.map(String::as_str)).await;
        assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 1);
    }
}

#[tokio::test]
async fn label_that_was_added_and_renamed_inside_another_type_is_not_served() {
    for (column_type, value) in [("pair", "(x,new)"), ("moods_multirange", "{[new,new]}")] {
        let mut fixture = start_with_column(column_type).await;
        let insert = format!("INSERT INTO t (v) VALUES ('{value}')");
        let rename = "ALTER TYPE mood RENAME VALUE 'new' TO 'newer'";
        fixture
            .run_migration(
                FollowerState::Stopped,
                &["ALTER TYPE mood ADD VALUE 'new'", &insert, rename],
            )
            .await;
        assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 1);
    }
}

#[tokio::test]
async fn added_labels_cause_no_rebuild_regardless_of_quoting() {
    let mut fixture = start_with_column("nested").await;
    let insert = r#"INSERT INTO t (v)
        SELECT ROW(array_fill(ROW('(",\', label)::pair, '{2,2}', '{0,-1}'),
                   ARRAY[moods(label, NULL), 'empty', NULL])::nested
        FROM unnest(enum_range(NULL::mood) || NULL::mood) label"#;
    let [add_first_label, add_second_label] =
        ["empty", "[1,2)"].map(|label| format!("ALTER TYPE mood ADD VALUE '{label}'"));
    fixture
        .run_migration(
            FollowerState::Stopped,
            &[&add_first_label, insert, &add_second_label, insert],
        )
        .await;
    assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 11);
    fixture.assert_build_count(1).await;
}

#[tokio::test]
async fn rename_by_an_older_transaction_that_commits_later_is_detected() {
    for version in VERSIONS {
        let schema = "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, v e)";
        let mut fixture = start_fixture(version, schema, INDEX).await;
        fixture.outrigger.terminate().await;
        fixture.run("ALTER TYPE e ADD VALUE 'b'").await;
        let migration = fixture.postgres.connect_client().await;
        migration.run("BEGIN; SELECT pg_current_xact_id()").await;
        fixture.run("INSERT INTO t VALUES (1, 'b')").await;
        migration
            .run("ALTER TYPE e RENAME VALUE 'b' TO 'old'; ALTER TYPE e ADD VALUE 'b'; COMMIT")
            .await;
        fixture.postgres.connect_admin().await.run("VACUUM FULL pg_enum").await;
        fixture.outrigger.start();
        let actual_rows = fixture.assert_matches("SELECT id, v FROM t ORDER BY v").await;
        assert_eq!(actual_rows, create_rows(&[&["1", "old"]]));
    }
}
