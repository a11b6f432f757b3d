//! The queries that drivers send to `pg_type` return the source's rows, or are refused.

use super::*;

const SCHEMA: &str = "
    CREATE SCHEMA shop; CREATE SCHEMA archive;
    CREATE TYPE shop.mood AS ENUM ('ok'); CREATE TYPE archive.mood AS ENUM ('old');
    CREATE TYPE shop.visit AS (felt shop.mood); CREATE DOMAIN shop.code AS text;
    CREATE TYPE unused AS ENUM ();
    CREATE TABLE t (id int PRIMARY KEY, mood shop.mood, visit shop.visit, code shop.code,
                    during tstzrange)";
const BY_NAME: &str = "SELECT oid, typarray FROM pg_type WHERE typname = '@'";
const BY_REGTYPE: &str = "
    SELECT typname AS name, oid, typarray AS array_oid, oid::regtype::text AS regtype,
        typdelim AS delimiter
    FROM pg_type t WHERE t.oid = to_regtype('@') ORDER BY t.oid";
const SCHEMA_BY_OID: &str = "
    SELECT n.nspname = ANY(current_schemas(true)), n.nspname, t.typname FROM pg_catalog.pg_type t
    JOIN pg_catalog.pg_namespace n ON t.typnamespace = n.oid WHERE t.oid = @";

#[tokio::test]
async fn a_recognized_query_returns_the_rows_of_the_source() {
    let fixture =
        FollowerFixture::start(SCHEMA, "CREATE INDEX ON t (mood) INCLUDE (visit, code, during)")
            .await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    for search_path in ["public", "shop", "archive, shop"] {
        assert_same_result(&source, &follower, &format!("SET search_path = {search_path}")).await;
        for name in ["int4", "_int4", "mood", "visit", "code", "tstzrange", "hstore"] {
            for template in [BY_NAME, BY_REGTYPE] {
                assert_same_result(&source, &follower, &template.replace('@', name)).await;
            }
        }
        for name in ["shop.mood", "integer", "character varying[]"] {
            assert_same_result(&source, &follower, &BY_REGTYPE.replace('@', name)).await;
        }
        for name in ["shop.mood", "shop.mood[]", "shop.visit", "tstzrange", "int8"] {
            let oid = source.query_value(&format!("SELECT '{name}'::regtype::oid")).await;
            assert_same_result(&source, &follower, &SCHEMA_BY_OID.replace('@', &oid)).await;
        }
    }

    fixture.postgres.connect_admin().await.run("CREATE EXTENSION hstore SCHEMA shop").await;
    let hstore_query = BY_NAME.replace('@', "hstore");
    wait_until("hstore to be listed", async || {
        !follower.query_rows(&hstore_query).await.is_empty()
    })
    .await;
    assert_same_result(&source, &follower, &hstore_query).await;

    let unused_oid = source.query_value("SELECT 'public.unused'::regtype::oid").await;
    for sql in [
        BY_NAME.replace('@', "int4' OR typname = 'text"),
        BY_NAME.replace('@', "int4' AND typtype = 'e"),
        BY_NAME.replace('@', "unused"),
        BY_NAME.replace('@', "integer"),
        BY_REGTYPE.replace('@', "point"),
        SCHEMA_BY_OID.replace('@', &unused_oid),
        SCHEMA_BY_OID.replace('@', "23").replace("JOIN", "RIGHT JOIN"),
    ] {
        assert_eq!(get_sqlstate(&follower, &sql).await, "0A000", "{sql}");
    }
}

#[tokio::test]
async fn driver_resolves_the_same_types_as_from_the_source() {
    let fixture =
        FollowerFixture::start(SCHEMA, "CREATE INDEX ON t (mood) INCLUDE (visit, code, during)")
            .await;
    let describe_columns = async |client: Client| {
        let statement = client.prepare("SELECT * FROM t WHERE id = 1").await.unwrap();
        Vec::from_iter(statement.columns().iter().map(|column| column.type_().clone()))
    };
    assert_eq!(
        describe_columns(fixture.outrigger.connect_client().await).await,
        describe_columns(fixture.postgres.connect_client().await).await
    );
}
