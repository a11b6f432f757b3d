//! Creating, repairing and trimming the publication.

use super::{SLOT_AND_PUBLICATION_NAME, SourceFixture, parse_table_names};

on_15_and_18!(SourceFixture =>
    publication_is_repaired_to_list_only_followed_tables,
    missing_privilege_returns_a_remedy_for_an_administrator,
    publishing_locks_no_partition
);

const TABLES: &str = r#"
    CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (LIKE a INCLUDING ALL);
    CREATE TABLE keyless_child () INHERITS (b);
    CREATE SCHEMA "Sales-EU";
    CREATE TABLE "Sales-EU"."Order.""Line" (id int PRIMARY KEY) PARTITION BY LIST (id);
    CREATE TABLE leaf PARTITION OF "Sales-EU"."Order.""Line" DEFAULT"#;
const QUOTED_TABLE: &str = "Sales-EU/Order.\"Line";

async fn list_published_tables(fixture: &SourceFixture) -> String {
    let query = "SELECT coalesce(string_agg(tablename, ',' ORDER BY tablename), '')";
    fixture.postgres.query_value(&format!("{query} FROM pg_publication_tables")).await
}

async fn publication_is_repaired_to_list_only_followed_tables(fixture: SourceFixture) {
    fixture.run(TABLES).await;
    assert!(!fixture.connection.has_publication(SLOT_AND_PUBLICATION_NAME).await.unwrap());
    fixture.publish_tables(&["a", "b", QUOTED_TABLE]).await;
    assert_eq!(list_published_tables(&fixture).await, "a,b,leaf");
    let initial_membership = fixture.read_table("a").await.membership.unwrap();
    fixture.publish_tables(&["a", "b", QUOTED_TABLE]).await;
    assert_eq!(fixture.read_table("a").await.membership, Some(initial_membership));

    for (alteration, table) in [
        ("SET (publish = 'insert')", "a"),
        ("SET (publish_via_partition_root = true)", QUOTED_TABLE),
        ("SET TABLE a WHERE (id > 0)", "a"),
        ("SET TABLE a (id)", "a"),
        ("ADD TABLE leaf WHERE (id > 0)", QUOTED_TABLE),
    ] {
        fixture
            .run_as_admin(&format!("ALTER PUBLICATION {SLOT_AND_PUBLICATION_NAME} {alteration}"))
            .await;
        assert_eq!(fixture.read_table(table).await.membership, None, "{alteration}");
        fixture.publish_tables(&["a", QUOTED_TABLE]).await;
        assert!(
            fixture
                .read_table(table)
                .await
                .membership
                .is_some_and(|membership| membership != initial_membership),
            "{alteration}"
        );
    }

    let lock_holder = fixture.postgres.connect_client().await;
    lock_holder.run("BEGIN; LOCK b").await;
    let failures = fixture
        .connection
        .extend_publication(
            SLOT_AND_PUBLICATION_NAME,
            &parse_table_names(&["b"]),
            &parse_table_names(&["a"]),
        )
        .await
        .unwrap();
    assert!(failures[0].1.reason.contains("public.b to the publication waits"), "{failures:?}");
    assert_eq!(list_published_tables(&fixture).await, "a");
    fixture
        .connection
        .publish_tables(SLOT_AND_PUBLICATION_NAME, &[], &parse_table_names(&["a", "b"]))
        .await
        .unwrap();
    assert_eq!(list_published_tables(&fixture).await, "a");

    for _ in ["existing", "already dropped"] {
        fixture.connection.drop_publication(SLOT_AND_PUBLICATION_NAME).await.unwrap();
        assert!(!fixture.connection.has_publication(SLOT_AND_PUBLICATION_NAME).await.unwrap());
    }
}

async fn missing_privilege_returns_a_remedy_for_an_administrator(fixture: SourceFixture) {
    fixture.run(TABLES).await;
    let (reader, tables) =
        (fixture.connect_as_reader().await, parse_table_names(&["a", QUOTED_TABLE]));
    assert_eq!(
        fixture
            .connection
            .check_publish_privileges(SLOT_AND_PUBLICATION_NAME, &tables, &[])
            .await
            .unwrap(),
        None
    );
    let error = reader.publish_tables(SLOT_AND_PUBLICATION_NAME, &tables, &[]).await.unwrap_err();
    assert!(!error.is_transient());
    let remedy = error.to_diagnostic().remedy;
    let script = remedy.strip_prefix("have an administrator run:").unwrap();
    assert_eq!(
        reader.check_publish_privileges(SLOT_AND_PUBLICATION_NAME, &tables, &[]).await.unwrap(),
        Some(error.to_diagnostic())
    );
    fixture.run_as_admin(script).await;
    reader.publish_tables(SLOT_AND_PUBLICATION_NAME, &tables, &[]).await.unwrap();
    reader.publish_tables(SLOT_AND_PUBLICATION_NAME, &[], &tables[..1]).await.unwrap();
    assert_eq!(
        list_published_tables(&fixture).await,
        "a,leaf",
        "table a must stay published, because the role could not publish it again"
    );
    let followed_oids = [fixture.read_table(QUOTED_TABLE).await.oid].into();
    let error = reader
        .trim_publication(SLOT_AND_PUBLICATION_NAME, &tables[..1], &followed_oids)
        .await
        .unwrap_err();
    assert!(error.to_diagnostic().remedy.contains("DROP TABLE"), "{error}");
    fixture.run(r#"GRANT USAGE ON SCHEMA "Sales-EU" TO reader"#).await;
    reader.trim_publication(SLOT_AND_PUBLICATION_NAME, &tables[..1], &followed_oids).await.unwrap();
    assert_eq!(list_published_tables(&fixture).await, "a");

    for scope in ["ALL TABLES", "TABLES IN SCHEMA public"] {
        fixture.run_as_admin(&format!(
            "DROP PUBLICATION {SLOT_AND_PUBLICATION_NAME}; CREATE PUBLICATION {SLOT_AND_PUBLICATION_NAME} FOR {scope}"
        ))
        .await;
        assert!(fixture.read_table("a").await.membership.is_some(), "{scope}");
        reader.publish_tables(SLOT_AND_PUBLICATION_NAME, &tables[..1], &[]).await.unwrap();
    }
    assert!(
        reader
            .drop_publication(SLOT_AND_PUBLICATION_NAME)
            .await
            .unwrap_err()
            .to_diagnostic()
            .remedy
            .contains("DROP")
    );

    let previous_membership = fixture.read_table("a").await.membership;
    fixture
        .run(r#"ALTER TABLE a SET SCHEMA "Sales-EU"; ALTER TABLE "Sales-EU".a SET SCHEMA public"#)
        .await;
    assert_ne!(fixture.read_table("a").await.membership, previous_membership);

    fixture
        .run_as_admin(&format!(
            "ALTER PUBLICATION {SLOT_AND_PUBLICATION_NAME} SET (publish = 'insert')"
        ))
        .await;
    let error = fixture
        .connection
        .publish_tables(SLOT_AND_PUBLICATION_NAME, &tables[..1], &[])
        .await
        .unwrap_err();
    assert!(error.to_string().contains("UPDATE fail"), "{error}");
}

async fn publishing_locks_no_partition(fixture: SourceFixture) {
    fixture.run(TABLES).await;
    let lock_holder = fixture.postgres.connect_client().await;
    lock_holder.run("BEGIN; LOCK leaf").await;
    fixture.publish_tables(&[QUOTED_TABLE]).await;
    assert_eq!(
        fixture.connection.list_publication_tables(SLOT_AND_PUBLICATION_NAME).await.unwrap(),
        parse_table_names(&[QUOTED_TABLE])
    );
    fixture.publish_tables(&[]).await;
    assert_eq!(
        fixture.connection.list_publication_tables(SLOT_AND_PUBLICATION_NAME).await.unwrap(),
        []
    );
}
