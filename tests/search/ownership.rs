//! The ownership of indexes on the cluster, and indexes that the first release created.

use std::fs;

use super::lease_group::wait_for_lease;
use super::*;

impl SearchFixture {
    async fn get_meta(&self) -> Value {
        let mappings =
            self.cluster.send_request("GET", &format!("{}/_mapping", self.name), Value::Null).await;
        mappings[self.get_physical_index().await]["mappings"]["_meta"]["outrigger"].clone()
    }

    /// Removes the fields of `_meta` that the first release did not write.
    async fn downgrade_meta(&self) {
        let mut meta = self.get_meta().await;
        meta["owner"].as_object_mut().unwrap().remove("instance").unwrap();
        for field in ["postmaster_start_time", "id_format"] {
            meta.as_object_mut().unwrap().remove(field).unwrap();
        }
        let body = json!({"_meta": {"outrigger": meta}});
        self.cluster.send_request("PUT", &format!("{}/_mapping", self.name), body).await;
    }
}

#[tokio::test]
async fn follower_of_a_cloned_source_does_not_modify_the_original_index() {
    let fixture = SearchFixture::new("cloned", &format_table_with_rows(3), "(v)").await;
    let (mut first_follower, first_index) =
        (fixture.start_follower().await, fixture.get_physical_index().await);
    first_follower.terminate().await;
    // Servers from one template have the same system id.
    let cloned_fixture = SearchFixture::new("cloned", &format_table_with_rows(1), "(v)").await;
    let mut second_follower = cloned_fixture.create_follower_via(cloned_fixture.cluster.get_port());
    second_follower.start();
    let status = cloned_fixture
        .wait_until_blocked(&second_follower, first_follower.get_data_dir().to_str().unwrap())
        .await;
    assert!(status["remedy"].to_string().contains(&format!("DELETE /{first_index}")), "{status}");
    second_follower.terminate().await;
    second_follower.run_cli(&["teardown", "--yes"]).await.expect_success();
    assert_eq!(fixture.get_physical_index().await, first_index);
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn lost_data_directory_is_replaced_in_place_or_after_teardown() {
    let fixture = SearchFixture::new("lost", &format_table_with_rows(3), "(v)").await;
    let mut first_follower = fixture.start_follower().await;
    first_follower.terminate().await;
    fs::remove_dir_all(first_follower.get_data_dir()).unwrap();
    assert_eq!(first_follower.start_and_wait_until_ready().await.get_build_count(fixture.name), 2);
    first_follower.terminate().await;

    let mut second_follower = fixture.create_follower_via(fixture.cluster.get_port());
    second_follower.run_cli(&["teardown", "--yes"]).await.expect_success();
    assert_eq!(fixture.list_physical_indexes().await, [""; 0]);
    second_follower.start_and_wait_until_ready().await;
    fixture.wait_until_matches(ALL_ROWS).await;
}

#[tokio::test]
async fn standby_continues_the_index_of_a_released_holder() {
    let fixture = SearchFixture::new("released", &format_table_with_rows(3), "(v)").await;
    let (mut holder, mut standby) =
        fixture.start_holder_and_standby(fixture.cluster.get_port()).await;
    let first_index = fixture.get_physical_index().await;
    standby.terminate().await;
    holder.terminate().await;
    fixture.downgrade_meta().await;
    fixture
        .run(
            "UPDATE outrigger.leases SET progress = progress #- '{released,postmaster_start_time}'",
        )
        .await;
    fixture.run("DELETE FROM t WHERE id = 1").await;
    standby.start();
    wait_for_lease(&standby).await;
    fixture.wait_until_matches(ALL_ROWS).await;
    assert_eq!(fixture.get_physical_index().await, first_index);
    assert!(fixture.get_meta().await["owner"]["instance"].is_object());
}

/// A standby of another release must compute the same digest, or its takeover reindexes.
#[tokio::test]
async fn takeover_digest_is_that_of_the_first_release() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, unused int, price numeric(9, 2))";
    let fixture =
        SearchFixture::new("digested", schema, "(price) WITH (delay = '1s') WHERE id > 0").await;
    let _outrigger = fixture.start_follower().await;
    let create_type = |kind, oid, array_oid, typmod, size, name| {
        json!({
            "kind": kind, "oid": oid, "array_oid": array_oid, "typmod": typmod, "size": size,
            "name": name, "domain": null, "composite": false, "has_send_function": true,
            "locale": {"database": null, "collation": null, "explicit": false},
            "parts": [], "labels": [], "trace": "",
        })
    };
    let integer = create_type("Int4", 23, 1007, -1, 4, "integer");
    let numeric = create_type("Numeric", 1700, 1231, 589_830, -1, "numeric");
    let oid: u32 = fixture.postgres.query_value("SELECT 't'::regclass::oid").await.parse().unwrap();
    let definition = "CREATE INDEX digested ON public.t USING opensearch (price) WITH (delay = '1s') WHERE id > 0";
    // The leaf's oid, its filenode, its attachments and its column numbers.
    let leaf = json!([oid, oid, [], [1, 1, 3]]);
    let input = json!([definition, [integer, integer, numeric], [leaf]]);
    let expected =
        fixture.postgres.query_value(&format!("SELECT encode(sha256($${input}$$), 'hex')")).await;
    let meta = fixture.get_meta().await;
    assert_eq!((&meta["definition"], &meta["catalog"]), (&json!(definition), &json!(expected)));
}

#[tokio::test]
async fn indexes_of_other_owners_are_never_modified() {
    let fixture = SearchFixture::new("taken", &format_table_with_rows(3), "(v)").await;
    for index in ["taken", "outrigger-taken-byhand"] {
        fixture.cluster.send_request("PUT", &format!("{index}/_doc/theirs"), json!({})).await;
    }
    let mut outrigger = fixture.create_follower_via(fixture.cluster.get_port());
    let check_output = outrigger.run_cli(&["check", "--json"]).await;
    assert!(
        check_output.code == Some(1) && check_output.stdout.contains("did not create"),
        "{check_output:?}"
    );
    outrigger.start();
    outrigger
        .wait_for_status("a refusal", |status| status.get_index("taken")["state"] == "blocked")
        .await;
    assert_eq!(fixture.cluster.list_documents("taken").await.unwrap().len(), 1);
    fixture.cluster.send_request("DELETE", "taken", Value::Null).await;
    fixture.wait_until_matches(ALL_ROWS).await;

    let mut other_follower = fixture.create_follower_via(fixture.cluster.get_port());
    other_follower.set_option("name", "other").start();
    other_follower.wait_for_log("belongs to the follower main").await;
    other_follower.terminate().await;
    other_follower.run_cli(&["teardown", "--yes"]).await.expect_success();
    assert_eq!(fixture.list_physical_indexes().await.len(), 2);
}
