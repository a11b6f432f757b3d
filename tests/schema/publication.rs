//! Changes that pgoutput omits because their transaction is open when the table is published.

use crate::resume::wait_for_reason;
use crate::support::*;

on_15_and_18!(
    transaction_open_while_its_table_is_republished_is_loaded_completely,
    a_partitioned_table_that_moves_into_a_published_schema_is_followed,
);

const LOOKUP: &str = "SELECT id, v FROM u WHERE v >= 0 ORDER BY v, id";
const U_TABLE: &str =
    "CREATE TABLE u (id int PRIMARY KEY, v int); INSERT INTO u VALUES (1, 0), (3, 0);";
const U_INDEX: &str = "CREATE INDEX u_v ON u (v, id);";

async fn transaction_open_while_its_table_is_republished_is_loaded_completely(version: Version) {
    let postgres = Postgres::builder().with_version(version).start().await;
    let all_indexes = format!("{INDEX} {U_INDEX}");
    let fixture =
        FollowerFixture::start_on(postgres, &format!("{TABLE} {U_TABLE}"), &all_indexes).await;
    let writer = fixture.postgres.connect_client().await;
    writer.run("BEGIN; UPDATE u SET v = 1 WHERE id = 1; INSERT INTO u VALUES (100, 100)").await;
    fixture.outrigger.reload_indexes(INDEX).await.expect_success();
    let is_unpublished = "SELECT count(*) = 0 FROM pg_publication_tables WHERE tablename = 'u'";
    fixture.postgres.wait_until_true(is_unpublished).await;
    writer.run("UPDATE u SET v = 2 WHERE id = 1; DELETE FROM u WHERE id = 100").await;
    fixture.outrigger.reload_indexes(&all_indexes).await.expect_success();
    wait_for_reason(&fixture.outrigger, "transaction").await;
    fixture.run("UPDATE u SET v = 7 WHERE id = 3").await;
    writer.run("COMMIT").await;
    assert_eq!(fixture.assert_matches(LOOKUP).await, create_rows(&[&["1", "2"], &["3", "7"]]));
}

async fn a_partitioned_table_that_moves_into_a_published_schema_is_followed(version: Version) {
    let postgres = Postgres::builder().with_version(version).start().await;
    let publication = "CREATE PUBLICATION outrigger_main FOR TABLES IN SCHEMA public";
    postgres.connect_admin().await.run(publication).await;
    let fixture = FollowerFixture::start_on(postgres, U_TABLE, U_INDEX).await;
    fixture
        .run(
            "CREATE SCHEMA staging;
             CREATE TABLE staging.u (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
             CREATE TABLE staging.u_default PARTITION OF staging.u DEFAULT;
             INSERT INTO staging.u SELECT * FROM u",
        )
        .await;
    let writer = fixture.postgres.connect_client().await;
    // A session's first write to a partition locks the parent too, which would block the move.
    writer.run("UPDATE staging.u_default SET v = 1").await;
    writer.run("BEGIN; INSERT INTO staging.u_default VALUES (4, 4)").await;
    fixture.run("DROP TABLE u; ALTER TABLE staging.u SET SCHEMA public").await;
    let is_building = |status: &Status| status.get_index("u_v")["state"] == "building";
    fixture.outrigger.wait_for_status("the load", is_building).await;
    writer.run("COMMIT").await;
    fixture.assert_matches(LOOKUP).await;
    fixture.run("INSERT INTO u VALUES (2, 2); DELETE FROM u WHERE id = 1").await;
    assert_eq!(fixture.assert_matches(LOOKUP).await.len(), 3);
}
