//! A table is refused if its stored key would not identify a row, or if its changes are not streamed.

use super::refusals::assert_refused;
use crate::support::*;

const V_INDEX: &str = "CREATE INDEX t_v ON t (v);";
const ALL_ROWS: &str = "SELECT k, v FROM t WHERE v >= 0";

/// A type that prints as `regclass` does, which only its output function's volatility shows.
const RELATION_TYPE: &str = "
    CREATE TYPE relation;
    CREATE FUNCTION relation_in(cstring) RETURNS relation LANGUAGE internal STABLE AS 'regclassin';
    CREATE FUNCTION relation_out(relation) RETURNS cstring LANGUAGE internal STABLE AS 'regclassout';
    CREATE TYPE relation (INPUT = relation_in, OUTPUT = relation_out, LIKE = oid);
    CREATE CAST (relation AS oid) WITHOUT FUNCTION AS IMPLICIT";

#[tokio::test]
async fn key_whose_text_does_not_identify_a_row_is_refused() {
    let types = "CREATE DOMAIN owner AS regrole; CREATE TYPE usage AS (n int, types regtype[]);
                 CREATE TYPE functions AS RANGE (subtype = regproc)";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, types, V_INDEX).await;
    fixture
        .postgres
        .connect_admin()
        .await
        .run(&format!("CREATE EXTENSION seg; {RELATION_TYPE}"))
        .await;
    for (key_type, cause) in [
        ("regclass", "names of database objects"),
        ("owner[]", "names of database objects"),
        ("usage", "names of database objects"),
        ("functions_multirange", "names of database objects"),
        ("relation", "IMMUTABLE"),
        ("tsquery", "same text"),
        ("seg", "same text"),
    ] {
        fixture
            .run(&format!(
                "DROP TABLE IF EXISTS t;
             CREATE TABLE t (k {key_type} PRIMARY KEY, v int NOT NULL CONSTRAINT by_v UNIQUE)"
            ))
            .await;
        assert_refused(&mut fixture, &[cause, "other than k"]).await;
    }
    fixture
        .run("ALTER TABLE t REPLICA IDENTITY USING INDEX by_v; INSERT INTO t VALUES ('1..2', 1)")
        .await;
    fixture.outrigger.start();
    assert_eq!(fixture.assert_matches("SELECT v FROM t WHERE v = 1").await.len(), 1);
}

#[tokio::test]
async fn key_that_changes_to_an_equal_value_with_other_text_is_followed() {
    let cases = [
        ("interval", "1 day", "24:00:00"),
        ("numeric[]", "{1.0}", "{1.00}"),
        ("jsonb", "[1.0]", "[1]"),
        ("numrange", "[1.0,2)", "[1,2)"),
        ("float8[]", "{0}", "{-0}"),
        ("\"char\"", "\\351", "\\351"),
    ];
    let (mut schema, mut indexes) = (String::new(), String::new());
    for (index, (key_type, old_key, _)) in cases.iter().enumerate() {
        schema += &format!(
            "CREATE TABLE t{index} (k {key_type} PRIMARY KEY, v int);
             INSERT INTO t{index} VALUES ('{old_key}', 1);"
        );
        indexes += &format!("CREATE INDEX i{index} ON t{index} (v);");
    }
    let fixture = FollowerFixture::start(&schema, &indexes).await;
    for (index, (_, _, new_key)) in cases.iter().enumerate() {
        fixture.run(&format!("UPDATE t{index} SET k = '{new_key}', v = 2")).await;
        let lookup = format!("SELECT k, v FROM t{index} WHERE v >= 0");
        assert_eq!(fixture.assert_matches(&lookup).await, create_rows(&[&[new_key, "2"]]));
    }
}

#[tokio::test]
async fn identity_that_may_be_null_is_refused_until_it_is_validated() {
    let schema = "CREATE TABLE t (k int, v int) PARTITION BY RANGE (v);
        CREATE TABLE leaf PARTITION OF t DEFAULT; CREATE UNIQUE INDEX by_k ON leaf (k);
        INSERT INTO t VALUES (NULL, 1), (NULL, 2); ALTER TABLE leaf ADD NOT NULL k NOT VALID;
        ALTER TABLE leaf REPLICA IDENTITY USING INDEX by_k";
    let mut fixture = FollowerFixture::prepare(
        Postgres::builder().with_version(Version::V18).start().await,
        schema,
        V_INDEX,
    )
    .await;
    assert_refused(&mut fixture, &["NOT VALID", "ALTER k SET NOT NULL"]).await;
    fixture.run("UPDATE t SET k = v; ALTER TABLE leaf ALTER k SET NOT NULL").await;
    fixture.outrigger.start();
    assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 2);
}

#[tokio::test]
async fn text_key_is_refused_where_two_codes_convert_to_one_character() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, "", V_INDEX).await;
    let admin = fixture.postgres.connect_admin().await;
    for (encoding, is_refused) in
        [("EUC_JP", true), ("EUC_TW", true), ("EUC_JIS_2004", true), ("EUC_KR", false)]
    {
        admin
            .run(&format!(
                "CREATE DATABASE \"{encoding}\" TEMPLATE template0 OWNER app
                 LOCALE_PROVIDER libc LOCALE 'C' ENCODING '{encoding}'"
            ))
            .await;
        let client = fixture.postgres.connect(Postgres::USER, encoding).await;
        client
            .run("CREATE TABLE t (k text PRIMARY KEY, v int); INSERT INTO t VALUES ('日', 1)")
            .await;
        fixture
            .outrigger
            .set_option("source", format!("{}?dbname={encoding}", fixture.postgres.get_url()));
        if is_refused {
            assert_refused(&mut fixture, &[encoding, "other than k"]).await;
        }
    }
    fixture.outrigger.start();
    assert_eq!(fixture.outrigger.query_rows(ALL_ROWS).await, create_rows(&[&["日", "1"]]));
}

/// The empty name is the one locale besides C that every machine has.
#[tokio::test]
async fn money_follows_lc_monetary_or_is_refused() {
    let schema = "CREATE TABLE t (k money PRIMARY KEY, v int); INSERT INTO t VALUES (1234.5, 1)";
    let fixture = FollowerFixture::start(schema, V_INDEX).await;
    let admin = fixture.postgres.connect_admin().await;
    admin.run("CREATE ROLE reader; ALTER ROLE reader SET lc_monetary = ''").await;
    fixture.assert_matches("SELECT v FROM t WHERE v = 1").await;
    let error = fixture.outrigger.connect_strong_client().await.expect_error(ALL_ROWS).await;
    assert!(error.message().contains("lc_monetary"), "{error}");
    fixture.assert_build_count(1).await;

    admin.run("ALTER DATABASE app SET lc_monetary = ''").await;
    fixture
        .outrigger
        .wait_for_status("a second build", |status| status.get_build_count("t_v") == 2)
        .await;
    fixture.run("UPDATE t SET v = 2").await;
    assert_eq!(fixture.assert_matches(ALL_ROWS).await.len(), 1);
}

/// Rows inserted into the catalog simulate Citus and Postgres 19.
#[tokio::test]
async fn table_whose_changes_are_not_streamed_is_refused() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let admin = fixture.postgres.connect_admin().await;
    admin
        .run(
            "CREATE ACCESS METHOD columns TYPE TABLE HANDLER heap_tableam_handler;
             ALTER TABLE t SET ACCESS METHOD columns",
        )
        .await;
    assert_refused(&mut fixture, &["access method columns", "SET ACCESS METHOD heap"]).await;

    admin
        .run(
            "ALTER TABLE t SET ACCESS METHOD heap; SET allow_system_table_mods = on;
             CREATE TABLE pg_catalog.pg_dist_partition AS SELECT 't'::regclass AS logicalrelid;
             GRANT SELECT ON pg_dist_partition TO PUBLIC",
        )
        .await;
    assert_refused(&mut fixture, &["Citus", "undistribute_table"]).await;

    admin
        .run(
            "DELETE FROM pg_dist_partition; CREATE PUBLICATION outrigger_main FOR TABLE t;
             UPDATE pg_publication SET puballtables = true",
        )
        .await;
    let (_, process_output) = fixture.outrigger.run_to_exit().await;
    assert!(process_output.contains("EXCEPT"), "{process_output}");
    admin.run("DROP PUBLICATION outrigger_main").await;
    fixture.outrigger.start_and_wait_until_ready().await;

    admin
        .run(
            "INSERT INTO pg_dist_partition VALUES ('t');
             INSERT INTO pg_depend SELECT 'pg_class'::regclass, 't'::regclass, 0, tableoid, oid, 0, 'n'
             FROM pg_extension",
        )
        .await;
    fixture
        .outrigger
        .wait_for_status("a blocked index", |status| status.get_state() == "blocked")
        .await;
}

#[tokio::test]
async fn remedy_depends_on_the_relation_kind() {
    let postgres = Postgres::builder().with_version(Version::V15).start().await;
    let schema = "CREATE UNLOGGED TABLE parent (v int PRIMARY KEY) PARTITION BY RANGE (v);
                  CREATE TABLE keyless (v int); ALTER TABLE keyless REPLICA IDENTITY NOTHING";
    let mut fixture = FollowerFixture::prepare(postgres, schema, "").await;
    for (target, remedy) in [
        ("pg_catalog.pg_tables (tablename)", "query the catalog on the source"),
        ("parent (v)", "without UNLOGGED"),
        ("keyless (v)", "ADD PRIMARY KEY (…), REPLICA IDENTITY DEFAULT"),
    ] {
        fixture.outrigger.write_indexes(format!("CREATE INDEX i ON {target};"));
        assert_refused(&mut fixture, &[remedy]).await;
    }
}
