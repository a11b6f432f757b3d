//! Expressions whose meaning depends on the session: they match Postgres, or are refused with a
//! hint that works.

use super::*;

/// Asserts that `sql` is refused as unsupported, with `hint_part` in the hint.
async fn assert_refused(client: &Client, sql: &str, hint_part: &str) {
    let error = client.expect_error(sql).await;
    assert_eq!(error.code().code(), "0A000", "{sql}: {error}");
    assert!(error.hint().is_some_and(|hint| hint.contains(hint_part)), "{sql}: {error}");
}

async fn connect_to_source_and_follower(fixture: &FollowerFixture) -> (Client, Client) {
    (fixture.postgres.connect_client().await, fixture.outrigger.connect_strong_client().await)
}

#[tokio::test]
async fn a_cast_to_text_follows_the_output_settings() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, span interval, during tstzrange);
                  INSERT INTO t VALUES (1, '1 day', '[2030-01-01Z,)')";
    let indexes = "CREATE INDEX ON t ((span::text)) INCLUDE (during)";
    let fixture = FollowerFixture::start(schema, indexes).await;
    let (source, follower) = connect_to_source_and_follower(&fixture).await;
    for (setting, remedy, statements) in [
        (
            "IntervalStyle = iso_8601",
            "IntervalStyle = 'postgres'",
            &[
                "SELECT span::text FROM t WHERE id = 1",
                "SELECT id FROM t WHERE span::text = '1 day'",
                "SELECT count(*) FROM t WHERE id = 1 AND span::varchar LIKE '1%'",
                "SELECT id FROM t WHERE id = 1 AND '1 day' = ANY ('{\"1 day\"}'::interval[]::text[])",
                "SELECT '1 day'::interval",
                "SELECT '1 day'::interval::text",
            ][..],
        ),
        (
            "TimeZone = 'Asia/Tokyo'",
            "TimeZone = 'UTC'",
            &["SELECT during::text FROM t WHERE id = 1"],
        ),
    ] {
        for sql in statements {
            follower.run(&format!("SET {setting}; SELECT id FROM t WHERE id = 1")).await;
            let error = follower.expect_error(sql).await;
            assert!(error.to_string().contains(remedy), "{sql}: {error}");
            assert_same_result(&source, &follower, &format!("SET {remedy}; {sql}")).await;
        }
    }
}

#[tokio::test]
async fn an_inherited_setting_applies_to_a_select_with_no_table() {
    let fixture = FollowerFixture::start(TABLE, INDEX).await;
    fixture
        .run("ALTER ROLE app SET DateStyle = German; ALTER ROLE app SET array_nulls = off")
        .await;
    wait_until("the presets to apply", async || {
        fixture
            .outrigger
            .connect_client()
            .await
            .try_query_rows("SELECT id FROM t WHERE id = 1")
            .await
            .is_err()
    })
    .await;
    let (source, follower) = connect_to_source_and_follower(&fixture).await;
    assert_same_result(&source, &follower, "SELECT 1, 'a'::varchar(9), pg_advisory_unlock_all()")
        .await;
    assert_refused(&follower, "SELECT '{NULL}'::text[]", "array_nulls").await;
    for sql in ["SELECT date '2030-01-02'", "SELECT date '2030-01-02'::text", "SET DateStyle = MDY"]
    {
        assert_refused(&follower, sql, "DateStyle").await;
    }
    assert_same_result(
        &source,
        &follower,
        "SET DateStyle = 'ISO, YMD'; SET DateStyle = ISO; SHOW DateStyle",
    )
    .await;
}

#[tokio::test]
async fn names_are_resolved_through_search_path() {
    let postgres = Postgres::start().await;
    let extension = "CREATE SCHEMA ext AUTHORIZATION app; CREATE EXTENSION citext SCHEMA ext";
    postgres.connect_admin().await.run(extension).await;
    let schema = "
        CREATE TYPE ext.mood AS ENUM ('ok');
        CREATE SCHEMA other; CREATE TYPE other.mood AS ENUM ('ok');
        CREATE TABLE t (id int PRIMARY KEY, email ext.citext COLLATE \"C\", mood ext.mood);
        INSERT INTO t VALUES (1, 'Ann@x', 'ok'), (2, 'ann@x', 'ok'), (3, 'Bo@x', 'ok')";
    let fixture =
        FollowerFixture::start_on(postgres, schema, "CREATE INDEX ON t (email) INCLUDE (mood)")
            .await;
    let (source, follower) = connect_to_source_and_follower(&fixture).await;
    let format_lookup = |condition| format!("SELECT id FROM t WHERE id > 0 AND {condition}");
    for condition in ["email::text = 'ann@x'", "email ILIKE 'a%'", "mood = 'ok'::ext.mood"] {
        assert_same_result(&source, &follower, &format_lookup(condition)).await;
    }
    assert_same_result(&source, &follower, "SELECT email FROM t WHERE id > 0 ORDER BY email, id")
        .await;

    let mut statements = Vec::from(
        [
            "email = 'ann@x'",
            "'ann@x' <> email",
            "email IN ('ann@x', 'bo@x')",
            "email = ANY ('{ann@x}')",
            "email LIKE 'a%'",
            "'ANN' LIKE 'a%'::ext.citext",
            "email IS DISTINCT FROM 'ann@x'",
            "(email, id) > ('ann@x', 0)",
            "mood = 'ok'::mood",
        ]
        .map(format_lookup),
    );
    statements.push("SELECT max(email) FROM t WHERE id > 1".to_owned());
    for sql in &statements {
        follower.run("SET search_path = public").await;
        assert_eq!(get_sqlstate(&follower, sql).await, "0A000", "{sql}");
        assert_same_result(&source, &follower, &format!("SET search_path = public, ext; {sql}"))
            .await;
    }
    follower.run("SET search_path = public, other, ext").await;
    assert_refused(&follower, &format_lookup("mood = 'ok'::mood"), "Qualify the type").await;
}

#[tokio::test]
async fn a_user_defined_function_or_operator_is_not_replaced_by_the_built_in_one() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text, w varchar); CREATE SCHEMA own;
                  INSERT INTO t VALUES (1, 'A', 'A')";
    let fixture = FollowerFixture::start(schema, "CREATE INDEX ON t (v) INCLUDE (w)").await;
    fixture
        .run(
            "CREATE FUNCTION own.lower(text) RETURNS text RETURN 'x';
         CREATE FUNCTION own.upper(varchar) RETURNS text RETURN 'x';
         CREATE FUNCTION own.equals(varchar, varchar) RETURNS bool RETURN true;
         CREATE OPERATOR own.= (leftarg = varchar, rightarg = varchar, function = own.equals)",
        )
        .await;
    let (source, follower) = connect_to_source_and_follower(&fixture).await;
    let overloaded_query = "SET search_path = public, own; SELECT upper(w) FROM t WHERE id = 1";
    wait_until("the overloads to be read", async || {
        follower.try_query_rows(overloaded_query).await.is_err()
    })
    .await;
    let expressions = ["lower(v)", "upper(w)", "w = 'b'", "v = 'b'"];
    for (search_path, expected_errors) in [
        ("public", [false, false, false, false]),
        ("public, own", [false, true, true, false]),
        ("public, own, pg_catalog", [true, true, true, false]),
    ] {
        for (expression, is_refused) in expressions.into_iter().zip(expected_errors) {
            let sql =
                format!("SET search_path = {search_path}; SELECT {expression} FROM t WHERE id = 1");
            if is_refused {
                assert_refused(&follower, &sql, "remove own from search_path").await;
            } else {
                assert_same_result(&source, &follower, &sql).await;
            }
        }
    }
}

#[tokio::test]
async fn a_column_cast_to_text_has_the_default_collation() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, code uuid, total numeric, day date, ok bool,
                                  address inet);
                  INSERT INTO t SELECT i, md5(i::text)::uuid, i / 4.0, date '2030-01-01' + i, i > 9,
                         format('10.0.0.%s/8', i)::inet
                  FROM generate_series(1, 30) i";
    let fixture = FollowerFixture::start(
        schema,
        "CREATE INDEX ON t (code) INCLUDE (total, day, ok, address)",
    )
    .await;
    for condition in [
        "id::text ILIKE '%2%'",
        r#"UPPER("t"."id"::text) LIKE UPPER('%2%')"#,
        "UPPER(code::text) LIKE UPPER('c4%') OR UPPER(total::text) LIKE UPPER('%é')",
        "UPPER(day::text) = UPPER('2030-01-03')",
        "UPPER(HOST(address)) LIKE UPPER('%.2')",
        "UPPER(ok::text) LIKE UPPER('%ru%')",
        "UPPER(((id)::varchar)::text) LIKE UPPER('%2%')",
    ] {
        let rows = fixture
            .assert_matches(&format!("SELECT id FROM t WHERE id > 0 AND ({condition})"))
            .await;
        assert!(!rows.is_empty(), "{condition}");
    }
}
