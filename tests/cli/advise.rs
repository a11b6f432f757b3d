//! The `advise` subcommand: its ranking of the source's indexes, and the indexes file that it
//! writes.

use super::*;

const SCHEMA: &str = r#"
    CREATE TABLE customers (id int PRIMARY KEY, email text UNIQUE, tags jsonb);
    CREATE INDEX customers_by_tag ON customers USING gin (tags);
    CREATE TABLE orders (id int PRIMARY KEY, customer_id int REFERENCES customers, status text,
                         placed date) WITH (autovacuum_enabled = off);
    CREATE INDEX orders_by_customer ON orders (customer_id);
    CREATE INDEX orders_by_customer_and_day ON orders (customer_id, placed);
    CREATE INDEX orders_by_status ON orders (status, placed);
    CREATE INDEX orders_by_day ON orders (placed);
    CREATE TABLE events (id int, day int, kind text, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
    CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
    CREATE INDEX "Events by kind" ON events (lower(kind)) WHERE kind IS NOT NULL;
    CREATE TABLE log (line text);
    CREATE INDEX log_by_line ON log (line);
    CREATE SCHEMA archive;
    CREATE TABLE archive.orders (id int NOT NULL, placed date);
    CREATE UNIQUE INDEX old_id ON archive.orders (id);
    ALTER TABLE archive.orders REPLICA IDENTITY USING INDEX old_id;
    CREATE INDEX orders_by_day ON archive.orders (placed);

    INSERT INTO customers SELECT n FROM generate_series(1, 100) n;
    INSERT INTO orders SELECT n, 1 + n % 100, 'open', date '2026-01-01' + n FROM generate_series(1, 3000) n;
    INSERT INTO events SELECT n, 1 + n % 2, 'a' FROM generate_series(1, 500) n;
    UPDATE orders SET status = 'paid' WHERE id <= 2000;
    DO $$ BEGIN FOR n IN 1..20000 LOOP
        PERFORM FROM orders WHERE placed = date '2026-01-01' + n;
    END LOOP; END $$"#;

#[tokio::test]
async fn advise_ranks_indexes_and_writes_a_valid_indexes_file() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, "").await;
    fixture
        .postgres
        .wait_until_true(
            "SELECT n_tup_upd = 2000 FROM pg_stat_user_tables WHERE relid = 'orders'::regclass",
        )
        .await;
    fixture
        .postgres
        .wait_until_true("SELECT pg_stat_get_numscans('orders_by_day'::regclass) >= 20000")
        .await;

    // A role without privileges gets the same output as the tables' owner.
    fixture.postgres.connect_admin().await.run("CREATE ROLE guest LOGIN PASSWORD 'pw'").await;
    let guest_url = fixture.postgres.get_url().replace("app:app-secret", "guest:pw");
    let text =
        fixture.outrigger.run_cli(&["advise", "--source", &guest_url]).await.expect_success();
    insta::assert_snapshot!("text", text);
    assert_eq!(fixture.outrigger.run_cli(&["advise"]).await.expect_success(), text);
    let json =
        fixture.outrigger.run_cli(&["advise", "--json", "orders", "--top", "1"]).await.parse_json();
    assert_eq!(json["indexes"].as_array().unwrap().len(), 1);
    insta::assert_json_snapshot!("json", to_json_shape(&json));
    assert_output_contains(&fixture.outrigger.run_cli(&["advise", "typo"]).await, 2, "no index");
    assert_output_contains(
        &fixture.outrigger.run_cli(&["advise", "--sql", "log"]).await,
        1,
        "no index can move",
    );
    fixture.assert_no_slot_or_publication().await;

    let file = fixture.outrigger.run_cli(&["advise", "--sql"]).await.expect_success();
    insta::assert_snapshot!("file", file);
    fixture.outrigger.write_indexes(file);
    assert_eq!(fixture.outrigger.start_and_wait_until_ready().await.get_indexes().len(), 5);
    fixture
        .assert_matches("SELECT count(*) FROM events WHERE lower(kind) = 'a' AND kind IS NOT NULL")
        .await;
}

#[tokio::test]
async fn advise_handles_1000_indexes_and_times_out_on_ddl_lock() {
    let schema = "DO $$ BEGIN FOR n IN 1..200 LOOP
        EXECUTE format('CREATE TABLE t%1$s (id int PRIMARY KEY, a int, b int, c int, d int);
                        CREATE INDEX ON t%1$s (a); CREATE INDEX ON t%1$s (b);
                        CREATE INDEX ON t%1$s (c); CREATE INDEX ON t%1$s (d)', n);
        END LOOP; END $$";
    let fixture = FollowerFixture::prepare(
        Postgres::builder().with_version(Version::V15).start().await,
        schema,
        "",
    )
    .await;
    let output = fixture.outrigger.run_cli(&["advise"]).await;
    assert_output_contains(&output, 0, "800 of 1,000 indexes can move");
    assert_output_contains(&output, 0, "and 780 more");

    let migration = fixture.postgres.connect_client().await;
    migration.run("BEGIN; REINDEX INDEX t7_a_idx").await;
    assert_output_contains(&fixture.outrigger.run_cli(&["advise"]).await, 1, "lock timeout");
}

#[tokio::test]
async fn advise_reports_equality_only_indexes_and_why_an_index_cannot_move() {
    let schema = r#"CREATE TABLE t (id int PRIMARY KEY, v text COLLATE "en-x-icu");
                    CREATE INDEX plain ON t (v); CREATE INDEX bytewise ON t (v COLLATE "C")"#;
    let fixture = FollowerFixture::prepare(
        Postgres::builder().with_version(Version::V18).start().await,
        schema,
        "",
    )
    .await;
    for (index, is_equality_only) in [("plain", true), ("bytewise", false)] {
        let json = fixture.outrigger.run_cli(&["advise", index, "--json"]).await.parse_json();
        assert_eq!(json["indexes"][0]["equality_only"], is_equality_only);
        for arguments in [&["advise", index][..], &["advise", index, "--sql"]] {
            let text = fixture.outrigger.run_cli(arguments).await.expect_success();
            assert_eq!(text.contains("Equality only"), is_equality_only, "{text}");
        }
    }
    let output = fixture.outrigger.run_cli(&["advise", "--sql", "plain", "t_pkey"]).await;
    assert_output_contains(&output, 0, "t_pkey on public.t: it is the primary key");
}

#[tokio::test]
async fn advise_sql_output_includes_already_declared_indexes() {
    let schema = r#"CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int, "order" text, "time" timestamptz, doc jsonb);
        CREATE INDEX t_a ON t (a); CREATE INDEX t_b ON t (b); CREATE INDEX t_c ON t (c)"#;
    let indexes = r#"CREATE INDEX t_a ON t (a DESC NULLS LAST) INCLUDE (doc);
        CREATE INDEX "By order" ON t (lower("order") COLLATE "C", (doc ->> 'n'))
            WHERE "order" NOT IN ('it''s', 'a\b') AND time > '2030-01-01 00:00+00' AND a <> -1;
        CREATE INDEX ON t ((doc #>> '{a,b}'), (a::bigint)) WHERE b > 1.5::numeric(5, 2);"#;
    let mut fixture = FollowerFixture::start(schema, indexes).await;
    let run_in_shell = async |outrigger: &Outrigger, arguments: &str| {
        let base_command = outrigger.build_command(&[]);
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!("exec \"$0\" {arguments}"), BINARY]);
        shell.envs(base_command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.current_dir(outrigger.get_directory().get_path());
        run_command(shell).await
    };
    for (arguments, expected_code, expected) in [
        ("advise --sql t_a > indexes.sql", 0, "nothing changed"),
        ("advise --sql typo > indexes.sql", 2, "nothing changed"),
        ("advise --sql t_b > indexes.sql", 0, "added t_b"),
        ("advise --sql >> indexes.sql", 0, "added t_c"),
    ] {
        let output = run_in_shell(&fixture.outrigger, arguments).await;
        assert_eq!(output.code, Some(expected_code), "{output:?}");
        let reload_output = fixture.outrigger.run_cli(&["reload"]).await.expect_success();
        assert_eq!(reload_output.trim(), format!("Reloaded: {expected}"), "{arguments}");
    }

    fixture.outrigger.wait_until_ready().await;
    fixture.outrigger.terminate().await;
    fixture.run("DROP INDEX t_a, t_b, t_c").await;
    run_in_shell(&fixture.outrigger, "advise --sql > indexes.sql").await.expect_success();
    assert_eq!(fixture.outrigger.start_and_wait_until_ready().await.get_indexes().len(), 5);
    fixture.assert_build_count(1).await;
}

#[tokio::test]
async fn advise_sql_preserves_line_breaks_in_literals() {
    const PREDICATE: &str = r#"note IN (E'a\r\nb', E'it''s "\\\r\n', E'c\n\\restrict d')"#;
    let schema = format!(
        r"CREATE TABLE t (id int PRIMARY KEY, a int, b int, note text);
          INSERT INTO t VALUES (1, 1, 1, E'a\r\nb'), (2, 1, 1, E'a\nb');
          CREATE INDEX t_b ON t (b) WHERE {PREDICATE}"
    );
    let indexes = format!("CREATE INDEX t_a ON t (a) WHERE {PREDICATE}");
    let fixture = FollowerFixture::start(&schema, &indexes).await;
    let file = fixture.outrigger.run_cli(&["advise", "--sql"]).await.expect_success();
    let reload_output = fixture.outrigger.reload_indexes(&file).await.expect_success();
    assert_eq!(reload_output.trim(), "Reloaded: added t_b", "{file}");
    for column in ["a", "b"] {
        fixture
            .assert_matches(&format!("SELECT id FROM t WHERE {column} = 1 AND {PREDICATE}"))
            .await;
    }
}
