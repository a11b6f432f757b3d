//! Clients cannot take the file descriptors that the store and the source need.

use super::*;

#[tokio::test]
async fn clients_beyond_the_open_file_limit_get_53300_and_builds_continue() {
    let schema = format!("{TABLE} INSERT INTO t SELECT i, i FROM generate_series(1, 1000) i");
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, &schema, INDEX).await;
    let open_file_limit = 256 + 8 * std::thread::available_parallelism().unwrap().get();
    fixture.outrigger.start_with_wrapper(&["prlimit", &format!("--nofile={open_file_limit}")]);
    fixture.outrigger.wait_until_ready().await;

    let mut clients = vec![fixture.outrigger.connect_strong_client().await];
    let error = loop {
        let connect_attempt = tokio::time::timeout(WAIT_TIMEOUT, fixture.outrigger.try_connect());
        match connect_attempt.await.expect("a client is neither served nor refused") {
            Ok(client) => clients.push(client),
            Err(error) => break error,
        }
    };
    let error = error.as_db_error().unwrap();
    assert_eq!(error.code().code(), "53300");
    assert!(error.hint().unwrap().contains("open files"), "{error}");

    fixture.run("CREATE TABLE u (id int PRIMARY KEY, v text); INSERT INTO u SELECT * FROM t").await;
    fixture
        .outrigger
        .reload_indexes(&format!("{INDEX} CREATE INDEX u_v ON u (v);"))
        .await
        .expect_success();
    fixture
        .outrigger
        .wait_for_status("u_v", |status| status.get_index("u_v")["state"] == "ready")
        .await;
    assert_eq!(clients[0].query_value("SELECT id FROM u WHERE v = '7'").await, "7");
}
