//! Unsupported tables, indexes and servers are refused with their cause, before any is published.

use super::ALL_BY_V;
use crate::support::*;

/// Asserts that `run` fails, prints all `expected_phrases`, and creates nothing on the source.
pub(super) async fn assert_refused(fixture: &mut FollowerFixture, expected_phrases: &[&str]) {
    let (code, process_output) = fixture.outrigger.run_to_exit().await;
    assert!(matches!(code, Some(1 | 2)), "exit code {code:?}");
    for phrase in expected_phrases {
        assert!(
            process_output.to_lowercase().contains(&phrase.to_lowercase()),
            "{phrase:?} is not in {process_output}"
        );
    }
    assert!(!process_output.contains(Postgres::PASSWORD), "{process_output}");
    fixture.assert_no_slot_or_publication().await;
}

#[tokio::test]
async fn a_table_without_a_usable_key_is_refused_and_stays_writable() {
    let cases = [
        ("CREATE TABLE bad (id int, v text)", "primary key"),
        ("CREATE TABLE bad (id int, v text); ALTER TABLE bad REPLICA IDENTITY FULL", "primary key"),
        ("CREATE TABLE bad (id int PRIMARY KEY DEFERRABLE, v text)", "deferrable"),
        (
            "CREATE TABLE bad (id int PRIMARY KEY, v text); ALTER TABLE bad REPLICA IDENTITY NOTHING",
            "replica identity",
        ),
        (
            "CREATE TABLE bad (id int PRIMARY KEY, v text); CREATE TABLE child () INHERITS (bad)",
            "inherit",
        ),
        ("CREATE UNLOGGED TABLE bad (id int PRIMARY KEY, v text)", "unlogged"),
    ];
    // The valid table comes first, and must not be published either.
    let indexes = format!("{INDEX}\nCREATE INDEX bad_v ON bad (v);");
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, &indexes).await;
    for (schema, cause) in cases {
        fixture.run(&format!("{schema}; INSERT INTO bad VALUES (1, 'a')")).await;
        assert_refused(&mut fixture, &["bad", cause]).await;
        fixture.run("UPDATE bad SET v = 'b'; DELETE FROM bad; DROP TABLE bad CASCADE").await;
    }
}

#[tokio::test]
async fn unsupported_definition_is_refused_with_its_line_number() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text, spot point)";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, schema, "").await;
    for (definition, cause) in [
        ("CREATE UNIQUE INDEX second ON t (v);", "unique"),
        ("CREATE INDEX second ON t USING gin (v);", "gin"),
        ("CREATE INDEX second ON t (spot);", "point"),
        ("CREATE INDEX second ON t (absent);", "absent"),
        ("CREATE INDEX second ON absent (v);", "absent"),
    ] {
        fixture.outrigger.write_indexes(format!("{INDEX}\n\n\n\n\n\n{definition}"));
        assert_refused(&mut fixture, &[cause, "line 7"]).await;
    }
}

#[tokio::test]
async fn server_with_unsafe_or_unsupported_settings_is_refused() {
    for (setting, value) in [
        ("wal_level", "replica"),
        ("max_slot_wal_keep_size", "-1"),
        ("synchronous_standby_names", "*"),
    ] {
        let builder = Postgres::builder()
            .with_setting(setting, value)
            .with_setting("synchronous_commit", "local");
        let mut fixture = FollowerFixture::prepare(builder.start().await, TABLE, INDEX).await;
        assert_refused(&mut fixture, &[setting]).await;
        if setting == "max_slot_wal_keep_size" {
            fixture
                .outrigger
                .set_option("allow_unbounded_wal", "true")
                .start_and_wait_until_ready()
                .await;
        }
    }
}

#[tokio::test]
async fn missing_privilege_is_named_in_the_error() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let admin = fixture.postgres.connect_admin().await;
    admin.run("ALTER ROLE app NOREPLICATION").await;
    assert_refused(&mut fixture, &["ALTER ROLE", "REPLICATION"]).await;
    admin
        .run(
            "ALTER ROLE app REPLICATION; ALTER TABLE t OWNER TO postgres; GRANT SELECT ON t TO app",
        )
        .await;
    assert_refused(&mut fixture, &["own", "publication"]).await;
}

#[tokio::test]
async fn row_security_is_refused_unless_allowed_and_never_hides_rows() {
    let schema = format!(
        "{TABLE} INSERT INTO t VALUES (1, 'shown'), (2, 'hidden');
         CREATE POLICY only_shown ON t USING (v = 'shown'); ALTER TABLE t ENABLE ROW LEVEL SECURITY;"
    );
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, &schema, INDEX).await;
    assert_refused(&mut fixture, &["allow_row_security"]).await;

    // With FORCE, the policy applies to the owner too, so a load would see one row of two.
    fixture.outrigger.set_option("allow_row_security", "t");
    fixture.run("ALTER TABLE t FORCE ROW LEVEL SECURITY").await;
    assert_refused(&mut fixture, &["BYPASSRLS"]).await;

    fixture.postgres.connect_admin().await.run("ALTER ROLE app BYPASSRLS").await;
    fixture.outrigger.start();
    assert_eq!(fixture.assert_matches(ALL_BY_V).await.len(), 2);
}

#[tokio::test]
async fn lookup_before_the_catalog_is_read_fails_with_55000() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let proxy = Proxy::start(fixture.postgres.get_port()).await;
    proxy.stall_traffic();
    fixture.outrigger.set_option("source", Postgres::format_url(&[proxy.get_port()])).start();
    for client in
        [fixture.outrigger.connect_client().await, fixture.outrigger.connect_strong_client().await]
    {
        assert_eq!(client.expect_error(ALL_BY_V).await.code().code(), "55000");
    }
    proxy.resume_traffic();
    fixture.assert_matches(ALL_BY_V).await;
}
