//! What a session inherits from the source, and what it keeps from earlier statements.

use serde_json::json;
use tokio_postgres::Config;

use super::*;

const SCHEMA: &str = r"
    CREATE TABLE t (id int PRIMARY KEY, at timestamptz, b bytea, f float8);
    INSERT INTO t VALUES (1, '2026-06-01 00:30Z', 'a\000', 1 / 3.0);
    CREATE SCHEMA shop";
const INDEXES: &str = "CREATE INDEX ON t (at) INCLUDE (b, f)";
const ROW_LOOKUP: &str = "SELECT at, b, f FROM t WHERE id = 1";

/// Changes the source, and waits until new sessions see the change.
async fn alter_source(fixture: &FollowerFixture, statements: &[&str]) {
    let admin = fixture.postgres.connect_admin().await;
    for statement in statements {
        admin.run(statement).await;
    }
    let client = fixture.outrigger.connect_strong_client().await;
    client.run("SET TIME ZONE UTC; SET DateStyle = ISO").await;
    let sql = "SELECT id FROM public.t WHERE id = 1";
    wait_until("the change to be seen", async || client.try_query_rows(sql).await.is_ok()).await;
}

async fn assert_new_sessions_match(fixture: &FollowerFixture) -> Rows {
    assert_same_result(
        &fixture.postgres.connect_client().await,
        &fixture.outrigger.connect_client().await,
        ROW_LOOKUP,
    )
    .await
}

#[tokio::test]
async fn a_session_starts_with_the_defaults_of_its_login() {
    let schema = format!("{SCHEMA}; ALTER DATABASE app SET timezone = 'America/Lima'");
    let fixture = FollowerFixture::start(&schema, INDEXES).await;
    let mut previous_rows = assert_new_sessions_match(&fixture).await;
    for change in [
        // The follower's connections were opened under this setting, which hides the server's.
        "ALTER DATABASE app RESET timezone",
        "ALTER ROLE ALL SET extra_float_digits = -2",
        "ALTER DATABASE app SET extra_float_digits = -4",
        "ALTER ROLE app SET extra_float_digits = -6",
        "ALTER ROLE app IN DATABASE app SET extra_float_digits = -8",
        "ALTER DATABASE app SET bytea_output = escape",
    ] {
        alter_source(&fixture, &[change]).await;
        let rows = assert_new_sessions_match(&fixture).await;
        assert_ne!(std::mem::replace(&mut previous_rows, rows), previous_rows, "{change}");
    }

    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    alter_source(&fixture, &["ALTER SYSTEM SET timezone = 'Asia/Tokyo'"]).await;
    fixture.postgres.connect_admin().await.run("SELECT pg_reload_conf()").await;
    for client in [&source, &follower] {
        wait_until("the reload", async || {
            client.query_value("SHOW timezone").await == "Asia/Tokyo"
        })
        .await;
    }
    assert_same_result(&source, &follower, ROW_LOOKUP).await;

    alter_source(
        &fixture,
        &["ALTER ROLE app SET timezone = 'Europe/Paris'", "ALTER ROLE app SET DateStyle = German"],
    )
    .await;
    assert_same_result(&source, &follower, ROW_LOOKUP).await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    assert_eq!(
        follower.expect_error(ROW_LOOKUP).await.hint(),
        Some("SET DateStyle = 'ISO, MDY' for this session.")
    );
    assert_same_result(&source, &follower, &format!("SET DateStyle = 'ISO, MDY'; {ROW_LOOKUP}"))
        .await;
    assert_eq!(get_sqlstate(&follower, &format!("RESET DateStyle; {ROW_LOOKUP}")).await, "0A000");

    // The server's zone and DateStyle are now hidden from the follower, whose role is `app`.
    let mut config: Config =
        fixture.outrigger.get_url().replacen("app:", "other:", 1).parse().unwrap();
    assert_eq!(get_sqlstate(&Client::connect(&config).await.unwrap(), ROW_LOOKUP).await, "0A000");
    let other_role_client =
        Client::connect(config.options("-c timezone=UTC -c datestyle=ISO")).await.unwrap();
    assert_eq!(
        other_role_client.query_value("SELECT f FROM t WHERE id = 1").await,
        "0.33333333333"
    );
}

#[tokio::test]
async fn server_default_overridden_by_the_follower_role_is_never_assumed() {
    const KEY_LOOKUP: &str = "SELECT id FROM public.t WHERE id = 1";
    let cases = [
        ("search_path", "shop", "public", "SELECT id FROM t WHERE id = 1"),
        ("bytea_output", "escape", "hex", "SELECT b FROM public.t WHERE id = 1"),
        ("extra_float_digits", "-3", "1", "SELECT f FROM public.t WHERE id = 1"),
        ("TimeZone", "Asia/Tokyo", "UTC", "SELECT at FROM public.t WHERE id = 1"),
        ("DateStyle", "ISO, DMY", "ISO, MDY", KEY_LOOKUP),
        ("array_nulls", "on", "on", KEY_LOOKUP),
    ];
    let server = cases
        .iter()
        .fold(Postgres::builder(), |builder, case| builder.with_setting(case.0, case.1));
    let schema = format!(
        "SET search_path = public; {SCHEMA};
         CREATE TABLE shop.t (id int PRIMARY KEY, at timestamptz); INSERT INTO shop.t VALUES (2)"
    );
    let indexes = format!("{INDEXES}; CREATE INDEX shop_at ON shop.t (at)");
    let fixture = FollowerFixture::start_on(server.start().await, &schema, &indexes).await;
    alter_source(&fixture, &["CREATE ROLE other LOGIN IN ROLE app"]).await;
    let config: Config = fixture.outrigger.get_url().replacen("app:", "other:", 1).parse().unwrap();
    let connect_other_role = async || Client::connect(&config).await.unwrap();
    let source = fixture.postgres.connect("other", "app").await;

    for (case_index, (name, server_value, role_value, lookup)) in cases.into_iter().enumerate() {
        alter_source(&fixture, &[&format!("ALTER ROLE app SET {name} = '{role_value}'")]).await;
        assert_same_result(
            &fixture.postgres.connect_client().await,
            &fixture.outrigger.connect_client().await,
            lookup,
        )
        .await;
        let follower = connect_other_role().await;
        let error = follower.expect_error(lookup).await;
        assert_eq!(error.code().code(), "0A000", "{error}");
        assert!(error.hint().unwrap().contains(&format!("RESET {name}")), "{error}");
        assert_eq!(follower.try_query_rows(KEY_LOOKUP).await.is_ok(), case_index < 3, "{name}");

        assert_same_result(&source, &follower, &format!("SET {name} = '{server_value}'; {lookup}"))
            .await;
        assert_eq!(get_sqlstate(&follower, &format!("RESET {name}; {lookup}")).await, "0A000");
        alter_source(&fixture, &[&format!("ALTER ROLE app RESET {name}")]).await;
        assert_same_result(&source, &connect_other_role().await, lookup).await;
    }
}

#[tokio::test]
async fn role_defaults_also_apply_over_http() {
    let role_defaults = [
        "search_path = shop, public",
        "timezone = 'Asia/Tokyo'",
        "statement_timeout = '30s'",
        "extra_float_digits = -5",
    ];
    let role_defaults =
        role_defaults.map(|role_default| format!("ALTER ROLE app SET {role_default}")).join(";");
    let fixture = FollowerFixture::start(&format!("{SCHEMA}; {role_defaults}"), INDEXES).await;
    assert_new_sessions_match(&fixture).await;

    let lookup = "SELECT id, at, f FROM t WHERE id = 1";
    let json_query = format!("SELECT json_agg(r) FROM ({lookup}) r");
    let expected = fixture.postgres.connect_client().await.query_value(&json_query).await;
    let response = build_query_request(&fixture, json!({"sql": lookup})).send().await.unwrap();
    let response_body = response.text().await.unwrap();
    assert!(
        expected.contains("+09:00")
            && expected.contains(":0.3333333333}")
            && response_body.contains(&expected),
        "{response_body} {expected}"
    );
}

#[tokio::test]
async fn table_name_resolves_as_on_the_source() {
    let fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    alter_source(&fixture, &["ALTER DATABASE app SET search_path = shop, public"]).await;
    assert_new_sessions_match(&fixture).await;
    for (change, shadowing_table) in [
        ("CREATE TABLE shop.t (id int)", Some("shop.t")),
        (r#"ALTER ROLE app SET search_path = "$user", public"#, None),
        ("ALTER SCHEMA shop RENAME TO app", Some("app.t")),
        ("DROP TABLE app.t", None),
    ] {
        alter_source(&fixture, &[change]).await;
        if let Some(table) = shadowing_table {
            let error = fixture.outrigger.connect_client().await.expect_error(ROW_LOOKUP).await;
            assert_eq!(error.message(), format!("t means {table}, which is not followed"));
        } else {
            assert_new_sessions_match(&fixture).await;
        }
    }
}

#[tokio::test]
async fn prepared_statement_keeps_its_time_zone_and_snapshot_keeps_its_consistency() {
    let fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    let follower = fixture.outrigger.connect_client().await;
    for client in [&fixture.postgres.connect_client().await, &follower] {
        for (value, expected_count) in [
            ("= '2026-06-01 09:30'", 1),
            ("IN ('2026-06-01 09:30', '2027-01-01')", 1),
            ("= ANY ('{2026-06-01 09:30}')", 1),
            ("= timestamp '2026-06-01 09:30'", 0),
            ("= timestamp '2026-06-01 00:30'", 1),
        ] {
            client.run("SET TIME ZONE 'Asia/Tokyo'").await;
            let sql = format!("SELECT id FROM t WHERE at {value}");
            let statement = client.prepare(&sql).await.unwrap();
            client.run("SET TIME ZONE 'UTC'").await;
            assert_eq!(client.query(&statement, &[]).await.unwrap().len(), expected_count, "{sql}");
        }
    }

    let begin = "ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ";
    for setting in ["consistency = strong", "min_lsn = 'FFFF/0'"] {
        follower.run(&format!("{begin}; SELECT 1; SET outrigger.{setting}")).await;
        assert_eq!(get_sqlstate(&follower, ROW_LOOKUP).await, "25001", "{setting}");
    }
    follower.run(&format!("{begin}; SET outrigger.consistency = strong; {ROW_LOOKUP}")).await;
    assert_eq!(
        follower.query_rows(&format!("SET outrigger.min_lsn = '0/1'; {ROW_LOOKUP}")).await.len(),
        1
    );
}
