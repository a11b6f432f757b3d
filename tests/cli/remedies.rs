//! The remedies that `check` prints. Their SQL must fix the problem when it is run verbatim.

use super::*;

/// Runs `check` once, and returns the SQL statements in its remedies, in order.
async fn list_remedy_statements(outrigger: &Outrigger) -> Vec<String> {
    let json = outrigger.run_cli(&["check", "--json"]).await.parse_json();
    let problems = json["problems"].as_array().unwrap().iter();
    let lines = problems.flat_map(|problem| problem["remedy"].as_str().unwrap().lines());
    lines.filter(|line| line.ends_with(';')).map(str::to_owned).collect()
}

#[tokio::test]
async fn single_check_lists_all_required_administrator_sql() {
    let schema = r#"
        CREATE SCHEMA "order";
        CREATE TABLE "order"."table" (id int PRIMARY KEY, v int);
        CREATE TABLE secret (id int PRIMARY KEY, v int); ALTER TABLE secret ENABLE ROW LEVEL SECURITY;
        CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY, v int);
        ALTER TABLE scratch REPLICA IDENTITY NOTHING;
        CREATE TABLE p (id int PRIMARY KEY, v int) PARTITION BY LIST (id);
        CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1); ALTER TABLE p1 REPLICA IDENTITY NOTHING;
        CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); ALTER TABLE p2 REPLICA IDENTITY NOTHING;
        INSERT INTO secret VALUES (1, 1)"#;
    let indexes = r#"CREATE INDEX ON "order"."table" (v); CREATE INDEX ON secret (v);
        CREATE INDEX ON scratch (v); CREATE INDEX ON p (v);"#;
    for version in [Version::V15, Version::V18] {
        let postgres = Postgres::builder().with_version(version).start().await;
        let mut fixture =
            FollowerFixture::prepare(postgres, schema, &format!("{indexes} CREATE INDX;")).await;
        let admin = fixture.postgres.connect_admin().await;
        admin.run(r#"CREATE ROLE "user" LOGIN PASSWORD 'pw'"#).await;
        fixture
            .outrigger
            .set_option("source", fixture.postgres.get_url().replace("app:app-secret", "user:pw"));
        fixture.outrigger.set_option("allow_row_security", "secret");

        for statement in list_remedy_statements(&fixture.outrigger).await {
            admin.run(&statement).await;
        }
        fixture.outrigger.write_indexes(indexes);
        assert_output_contains(&fixture.outrigger.run_cli(&["check"]).await, 0, "Ready:");
        fixture.outrigger.start();
        assert_eq!(fixture.assert_matches("SELECT id FROM secret WHERE v = 1").await.len(), 1);
    }
}

#[tokio::test]
async fn non_superuser_administrator_can_transfer_publication_ownership() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let setup = "CREATE ROLE reader LOGIN REPLICATION PASSWORD 'pw' ROLE app;
        GRANT SELECT ON t TO reader";
    fixture.postgres.connect_admin().await.run(setup).await;
    fixture
        .outrigger
        .set_option("source", fixture.postgres.get_url().replace("app:app-secret", "reader:pw"));
    for statement in list_remedy_statements(&fixture.outrigger).await {
        fixture.run(&statement).await;
    }
    assert_output_contains(&fixture.outrigger.run_cli(&["check"]).await, 0, "Ready:");
    let create_privilege_sql =
        "SELECT has_database_privilege('reader', current_database(), 'CREATE')";
    assert_eq!(fixture.postgres.query_value(create_privilege_sql).await, "f");
}

#[tokio::test]
async fn alter_system_is_not_advised_where_it_is_disabled() {
    let builder =
        Postgres::builder().with_version(Version::V18).with_setting("allow_alter_system", "off");
    let builder =
        builder.with_setting("wal_level", "replica").with_setting("max_slot_wal_keep_size", "-1");
    let fixture = FollowerFixture::prepare(builder.start().await, TABLE, INDEX).await;
    let output = fixture.outrigger.run_cli(&["check"]).await;
    assert_output_contains(&output, 1, "set wal_level = logical in the server's configuration");
    assert!(!output.stdout.contains("ALTER"), "{output:?}");
}

#[tokio::test]
async fn check_suggests_qualified_table_name_and_rejects_unpublishable_relations() {
    let schema = "CREATE SCHEMA sales; CREATE TABLE sales.t (id int PRIMARY KEY, v int);
        CREATE VIEW recent AS TABLE sales.t";
    let indexes = "CREATE INDEX ON t (v); CREATE INDEX ON recent (v);
        CREATE INDEX ON pg_catalog.pg_class (relpages); CREATE INDEX ON information_schema.sql_parts (comments);";
    let fixture = FollowerFixture::prepare(Postgres::start().await, schema, indexes).await;
    let output = fixture.outrigger.run_cli(&["check"]).await;
    assert_output_contains(&output, 1, "write sales.t in the indexes file");
    assert_output_contains(&output, 1, "4 problems");
}

#[tokio::test]
async fn identifiers_are_quoted_as_by_quote_ident() {
    let keywords_sql = "SELECT word, quote_ident(word) FROM (SELECT word FROM pg_get_keywords()
        UNION ALL VALUES ('Mixed'), ('a b'), ('a\"b'), ('1a'), ('a1'), ('_a'), ('a$'), ('é')) words";
    for row in
        Postgres::builder().with_version(Version::V18).start().await.query_rows(keywords_sql).await
    {
        let quoted_identifier = row[0].as_deref().map(outrigger_pg::names::display_identifier);
        assert_eq!(quoted_identifier, row[1]);
    }
}
