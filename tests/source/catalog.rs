//! The table metadata in a catalog snapshot, and the statements that change its fingerprint.

use outrigger_source::{CatalogReadInfo, WatchedObjects};
use outrigger_value::Kind;

use super::{SLOT_AND_PUBLICATION_NAME, SourceFixture, parse_table_names, read_table};

on_15_and_18!(SourceFixture =>
    catalog_reports_the_row_key_or_a_diagnostic,
    catalog_lists_leaves_and_their_attachments,
    catalog_reports_column_types_and_session_defaults,
    fingerprint_changes_only_after_relevant_ddl
);

async fn catalog_reports_the_row_key_or_a_diagnostic(fixture: SourceFixture) {
    fixture
        .run_as_admin(
            "CREATE FOREIGN DATA WRAPPER nowhere; CREATE SERVER far FOREIGN DATA WRAPPER nowhere;
         GRANT USAGE ON FOREIGN SERVER far TO app",
        )
        .await;
    // In the statements, `@` is replaced with the name of each case's table.
    let create_keyed_table = "CREATE TABLE @ (a int, b text NOT NULL, PRIMARY KEY (b, a));";
    let create_unique_index =
        "CREATE TABLE @ (a int PRIMARY KEY, b text NOT NULL); CREATE UNIQUE INDEX @_b ON @";
    let set_index_identity = "; ALTER TABLE @ REPLICA IDENTITY USING INDEX @_b;";
    let create_partitioned_table =
        "CREATE TABLE @ (a int NOT NULL, b int NOT NULL) PARTITION BY LIST (a);
                  CREATE TABLE @_1 PARTITION OF @ (PRIMARY KEY (a, b)) FOR VALUES IN (1);";
    let set_full_identity = "ALTER TABLE @ REPLICA IDENTITY FULL;";
    let mut cases: Vec<(Vec<&str>, Result<&str, &str>)> = vec![
        (vec![create_keyed_table], Ok("b,a")),
        (vec![create_keyed_table, set_full_identity], Ok("b,a")),
        (vec![create_unique_index, "(b) INCLUDE (a)", set_index_identity], Ok("b")),
        (
            vec![create_unique_index, "(b)", set_index_identity, "DROP INDEX @_b"],
            Err("REPLICA IDENTITY DEFAULT"),
        ),
        (vec![create_unique_index, "(b COLLATE \"C\")", set_index_identity], Err("collations")),
        (vec![create_unique_index, "(b text_pattern_ops)", set_index_identity], Err("operators")),
        (vec![create_keyed_table, "ALTER TABLE @ REPLICA IDENTITY NOTHING"], Err("NOTHING")),
        (vec!["CREATE TABLE @ (a int);", set_full_identity], Err("ADD PRIMARY KEY")),
        (vec!["CREATE TABLE @ (a int PRIMARY KEY DEFERRABLE)"], Err("deferrable")),
        (vec![create_keyed_table, "CREATE TABLE @_child () INHERITS (@)"], Err("inheritance")),
        (vec![create_keyed_table, "ALTER TABLE @ SET UNLOGGED"], Err("SET LOGGED")),
        (vec!["CREATE VIEW @ AS SELECT 1 a"], Err("a view")),
        (vec!["CREATE SEQUENCE @"], Err("not a table")),
        (
            vec!["CREATE TABLE @ (a int, b int GENERATED ALWAYS AS (a) STORED PRIMARY KEY)"],
            Err("generated"),
        ),
        (vec![create_keyed_table, "ALTER TABLE @ ENABLE ROW LEVEL SECURITY"], Ok("b,a")),
        (
            vec![
                create_keyed_table,
                "ALTER TABLE @ ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            ],
            Err("BYPASSRLS"),
        ),
        (
            vec![
                create_partitioned_table,
                "CREATE TABLE @_2 PARTITION OF @ (PRIMARY KEY (b, a)) DEFAULT",
            ],
            Ok("a,b"),
        ),
        (
            vec![
                create_partitioned_table,
                "CREATE TABLE @_2 PARTITION OF @ (PRIMARY KEY (b)) DEFAULT",
            ],
            Err("by (b)"),
        ),
        (
            vec![create_partitioned_table, "CREATE TABLE @_2 PARTITION OF @ DEFAULT"],
            Err("_2 has no primary key"),
        ),
        (
            vec![
                create_partitioned_table,
                "CREATE FOREIGN TABLE @_2 PARTITION OF @ DEFAULT SERVER far",
            ],
            Err("foreign"),
        ),
        (vec![create_partitioned_table, "DROP TABLE @_1"], Err("no primary key")),
        (vec!["CREATE TABLE @ (a int PRIMARY KEY) PARTITION BY LIST (a)"], Ok("a")),
    ];
    if fixture.is_version_18() {
        let add_generated_column = "ALTER TABLE @ ADD c int GENERATED ALWAYS AS (a)";
        cases.push((
            vec![create_keyed_table, set_full_identity, add_generated_column, " STORED"],
            Ok("b,a"),
        ));
        cases.push((
            vec![create_keyed_table, set_full_identity, add_generated_column, " VIRTUAL"],
            Err("unpublished generated column c"),
        ));
    }
    for (case_index, (statements, expected)) in cases.into_iter().enumerate() {
        let name = format!("t{case_index}");
        let statements = statements.concat().replace('@', &name);
        fixture.run(&statements).await;
        match (fixture.read_table(&name).await.row_key, expected) {
            (Ok(key), Ok(expected)) => assert_eq!(key.join(","), expected, "{statements}"),
            (Err(diagnostic), Err(expected_text))
                if diagnostic.to_string().contains(expected_text) => {}
            (actual, _) => panic!("{statements}\n{actual:?} instead of {expected:?}"),
        }
    }

    let reader = fixture.connect_as_reader().await;
    let remedy = read_table(&reader, "t0").await.row_key.unwrap_err().remedy;
    fixture.run(&remedy).await;
    assert!(read_table(&reader, "t0").await.row_key.is_ok(), "{remedy}");
    assert!(fixture.read_table("pg_catalog/pg_class").await.row_key.is_err());
}

async fn catalog_lists_leaves_and_their_attachments(fixture: SourceFixture) {
    fixture
        .run(
            "CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
         CREATE TABLE low (gone int, v text, id int NOT NULL); ALTER TABLE low DROP gone;
         ALTER TABLE p ATTACH PARTITION low FOR VALUES FROM (0) TO (10);
         CREATE TABLE mid PARTITION OF p FOR VALUES FROM (10) TO (20) PARTITION BY HASH (id);
         CREATE TABLE deep PARTITION OF mid FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        )
        .await;
    let lock_holder = fixture.postgres.connect_client().await;
    lock_holder.run("BEGIN; LOCK p").await;
    let (catalog, _) = fixture
        .connection
        .read_catalog(SLOT_AND_PUBLICATION_NAME, &parse_table_names(&["absent", "p", "low"]))
        .await
        .unwrap();
    lock_holder.run("ROLLBACK").await;
    let [p, low] = &catalog.tables[..] else { panic!("{catalog:?}") };
    assert!(p.is_partitioned && !low.is_partitioned && low.leaves[0].attachment_xmins.is_empty());
    let leaf_summaries = p.leaves.iter().map(|leaf| {
        let attribute_numbers: Vec<_> =
            leaf.attributes.iter().map(|attribute| attribute.number).collect();
        (leaf.name.name.as_str(), leaf.attachment_xmins.len(), attribute_numbers)
    });
    assert_eq!(Vec::from_iter(leaf_summaries), [("low", 1, vec![3, 2]), ("deep", 2, vec![1, 2])]);

    // DETACH CONCURRENTLY stays pending while another transaction holds a lock on `p`.
    lock_holder.run("BEGIN; SELECT FROM p").await;
    let detach_client = fixture.postgres.connect_client().await;
    let detach = detach_client.run("ALTER TABLE p DETACH PARTITION low CONCURRENTLY");
    tokio::join!(detach, async {
        fixture.postgres.wait_until_true("SELECT bool_or(inhdetachpending) FROM pg_inherits").await;
        assert_eq!(fixture.read_table("p").await.leaves, p.leaves[1..]);
        lock_holder.run("ROLLBACK").await;
    });
}

async fn catalog_reports_column_types_and_session_defaults(fixture: SourceFixture) {
    fixture
        .run(
            "CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad', 'fine');
         CREATE DOMAIN short AS varchar(5); CREATE TYPE pair AS (m mood, r int4multirange);
         CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
         CREATE TABLE t (id int PRIMARY KEY, m mood, d short, c citext, a mood[], p pair,
             plain text, bytes text COLLATE \"C\", loose text COLLATE loose,
             g int GENERATED ALWAYS AS (id) STORED)",
        )
        .await;
    let columns = fixture.read_table("t").await.columns;
    let kinds: Vec<_> = columns.iter().map(|column| column.ty.get_kind()).take(6).collect();
    assert_eq!(
        kinds,
        [Kind::Int4, Kind::Enum, Kind::Varchar, Kind::Citext, Kind::Array, Kind::Opaque]
    );
    assert_eq!((columns[2].ty.get_name(), columns[2].ty.get_typmod()), ("short", 5 + 4));
    assert!(columns[3].ty.is_indexable() && columns[5].ty.has_labels());
    let text_properties = columns[6..9].iter().map(|c| (c.ty.is_indexable(), c.ty.has_key_order()));
    assert_eq!(Vec::from_iter(text_properties), [(true, false), (true, true), (false, false)]);
    assert!(columns[0].not_null && !columns[1].not_null);
    assert_eq!(columns[9].is_streamed, fixture.is_version_18());
    if fixture.is_version_18() {
        fixture
            .run("CREATE PUBLICATION outrigger_test; ALTER TABLE t ADD NOT NULL m NOT VALID")
            .await;
        let columns = fixture.read_table("t").await.columns;
        assert!(!columns[9].is_streamed && !columns[1].not_null);
    }

    let read_defaults = async || {
        fixture.connection.read_catalog(SLOT_AND_PUBLICATION_NAME, &[]).await.unwrap().0.defaults
    };
    let server_settings = read_defaults().await.server_settings;
    assert_eq!(
        [&server_settings["timezone"], &server_settings["search_path"]],
        ["Asia/Tokyo", "\"$user\", public"]
    );
    assert!(!server_settings.contains_key("datestyle"), "the role's DateStyle hides the server's");
    fixture.run("ALTER DATABASE app SET timezone = 'Europe/Paris'").await;
    let first_default = read_defaults().await.setting_overrides.remove(0);
    assert_eq!(
        (first_default.role, &*first_default.name, &*first_default.value),
        (None, "timezone", "Europe/Paris")
    );
}

const FINGERPRINT_PRESERVING_STATEMENTS: &[&str] = &[
    "INSERT INTO t (id) VALUES (1); INSERT INTO p VALUES (1)",
    "ANALYZE",
    "VACUUM FREEZE",
    "VACUUM FULL pg_class, pg_attribute",
    "CREATE TABLE other (m mood); CREATE TYPE unused AS ENUM ('a'); CREATE PUBLICATION theirs",
    "CREATE INDEX ON t (v)",
];

const FINGERPRINT_CHANGING_STATEMENTS: &[&str] = &[
    "CREATE TABLE later (id int)",
    "CREATE TABLE child () INHERITS (later)",
    "DROP TABLE child",
    "CREATE SCHEMA far; CREATE TABLE far.moved (id int)",
    "ALTER SCHEMA far RENAME TO near",
    "ALTER TABLE near.moved SET SCHEMA public",
    "CREATE TABLE mid PARTITION OF p FOR VALUES IN (7, 8) PARTITION BY LIST (id)",
    "CREATE TABLE deep PARTITION OF mid DEFAULT",
    "ALTER TABLE deep SET SCHEMA near",
    "ALTER SCHEMA near RENAME TO far",
    "ALTER TABLE t ALTER v TYPE text USING v || ''",
    "ALTER TABLE t ADD w text COLLATE mine",
    "ALTER COLLATION mine RENAME TO ours",
    "ALTER TABLE t DROP w",
    "VACUUM FULL t",
    "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
    "ALTER TABLE t FORCE ROW LEVEL SECURITY",
    "ALTER ROLE follower BYPASSRLS",
    "ALTER TYPE mood ADD VALUE 'happy'",
    "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'",
    "ALTER TYPE wrapped ADD ATTRIBUTE more int",
    "ALTER TYPE wrapped ADD ATTRIBUTE latest unused",
    "ALTER TYPE unused ADD VALUE 'b'",
    "CREATE SCHEMA kinds; ALTER TYPE unused SET SCHEMA kinds",
    "ALTER SCHEMA kinds RENAME TO sorts",
    "ALTER TABLE t REPLICA IDENTITY FULL",
    "ALTER TABLE t DROP CONSTRAINT t_pkey",
    "CREATE PUBLICATION outrigger_test FOR TABLE t, p",
    "ALTER PUBLICATION outrigger_test DROP TABLE t; ALTER PUBLICATION outrigger_test ADD TABLE t",
    "ALTER PUBLICATION outrigger_test SET (publish = 'insert')",
    "ALTER PUBLICATION outrigger_test ADD TABLES IN SCHEMA public",
    "DROP PUBLICATION outrigger_test; CREATE PUBLICATION outrigger_test",
    "ALTER TABLE p DETACH PARTITION leaf; ALTER TABLE p ATTACH PARTITION leaf DEFAULT",
    "ALTER TABLE leaf SET UNLOGGED",
    "ALTER TABLE leaf ALTER id SET STATISTICS 5",
    "DROP TABLE leaf",
    "ALTER DATABASE app SET timezone = 'Europe/Paris'",
    "REVOKE app FROM follower",
    "ALTER TABLE t RENAME TO old; ALTER TABLE other RENAME TO t",
    "ALTER SCHEMA public RENAME TO private",
];

async fn fingerprint_changes_only_after_relevant_ddl(fixture: SourceFixture) {
    fixture
        .run(
            "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE wrapped AS (moods mood[]);
         CREATE COLLATION mine FROM \"C\"; CREATE TABLE t (id int PRIMARY KEY, v text, x wrapped);
         CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF p DEFAULT",
        )
        .await;
    let (tables, probe_connection) = (
        parse_table_names(&["t", "p", "leaf", "later", "moved"]),
        fixture.server.connect_sql().await.unwrap(),
    );
    let probe_fingerprint = async |watched_objects: &WatchedObjects| {
        probe_connection
            .probe_freshness(SLOT_AND_PUBLICATION_NAME, watched_objects)
            .await
            .unwrap()
            .fingerprint
    };
    let read_fingerprint = async || {
        let (catalog, CatalogReadInfo { watched_objects, .. }) =
            fixture.connection.read_catalog(SLOT_AND_PUBLICATION_NAME, &tables).await.unwrap();
        for _ in ["computed", "reused"] {
            assert_eq!(probe_fingerprint(&watched_objects).await, catalog.fingerprint);
        }
        (catalog.fingerprint.clone(), watched_objects)
    };
    let mut previous_state = read_fingerprint().await;
    assert_ne!(probe_fingerprint(&WatchedObjects::default()).await, previous_state.0);
    for statement in FINGERPRINT_PRESERVING_STATEMENTS.iter().chain(FINGERPRINT_CHANGING_STATEMENTS)
    {
        fixture.run_as_admin(statement).await;
        // A probe must detect the change with only the `WatchedObjects` of the previous catalog
        // read.
        let is_unchanged = probe_fingerprint(&previous_state.1).await == previous_state.0;
        let current_state = read_fingerprint().await;
        assert_eq!(
            [is_unchanged, current_state == previous_state],
            [FINGERPRINT_PRESERVING_STATEMENTS.contains(statement); 2],
            "{statement}"
        );
        previous_state = current_state;
    }
}
