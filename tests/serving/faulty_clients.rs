//! A client that stalls, sends invalid input or exceeds a limit affects only its own connection.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::raw_client::{RawClient, encode_message, encode_query};
use super::*;

#[tokio::test]
async fn invalid_input_closes_only_its_own_connection() {
    let fixture = start_items_fixture(100, &[]).await;
    let other_client = fixture.outrigger.connect_client().await;
    let sql = "SELECT id FROM items WHERE shelf = ANY($1) AND price > $2 LIMIT 3";
    let valid_messages = [
        encode_query("BEGIN; DECLARE c CURSOR FOR SELECT 1; FETCH 1 FROM c"),
        encode_message(b'P', format!("s\0{sql}\0\0\0").as_bytes()),
        encode_message(
            b'B',
            b"p\0s\0\0\x02\0\0\0\x01\0\x02\0\0\0\x03{1}\0\0\0\x04\0\0\0\x05\0\x01\0\x01",
        ),
        encode_message(b'D', b"Pp\0"),
        encode_message(b'E', b"p\0\0\0\0\x02"),
        encode_message(b'S', b""),
    ]
    .concat();
    let mut rng = StdRng::seed_from_u64(5);
    for round in 0..150 {
        let mut bytes = valid_messages.clone();
        for _ in 0..2 {
            bytes[rng.random_range(0..valid_messages.len())] = rng.random();
        }
        let mut raw_client = match round % 10 {
            0 => RawClient::connect(fixture.outrigger.get_port()).await,
            1 => RawClient::connect(fixture.outrigger.get_http_port()).await,
            _ => RawClient::connect_to_follower(&fixture).await,
        };
        raw_client.send(&bytes).await;
        let _ = raw_client.0.shutdown().await;
        let _ = raw_client.0.read_to_end(&mut Vec::new()).await;
    }
    let mut raw_client = RawClient::connect_to_follower(&fixture).await;
    raw_client.send(b"GET / HTTP/1.1\r\n\r\n").await;
    assert_eq!(raw_client.read_reply_tags().await, "E(08P01)");
    assert_eq!(other_client.query_rows(SHELF_LOOKUP).await.len(), 1);
    assert!(!fixture.outrigger.read_log().contains("panicked"), "{}", fixture.outrigger.read_log());
}

#[tokio::test]
async fn exceeding_each_limit_returns_an_error_and_keeps_the_connection() {
    let fixture =
        start_items_fixture(100, &[("max_connections", "2"), ("ingress_deadline", "0")]).await;
    let client = fixture.outrigger.connect_client().await;
    let nested_query = format!("{SHELF_LOOKUP} OFFSET {}1{}", "(".repeat(5000), ")".repeat(5000));
    let cursors: String =
        (0..65).map(|n| format!("DECLARE c{n} CURSOR FOR {SHELF_LOOKUP};")).collect();
    assert_eq!(get_sqlstate(&client, &nested_query).await, "54001");
    assert_eq!(get_sqlstate(&client, &cursors).await, "54000");
    assert_eq!(get_sqlstate(&client, &format!("SELECT '{}'", "x".repeat(9 << 20))).await, "54000");
    let ids: Vec<i32> = (0..200_000).collect();
    let result = client.query("SELECT id FROM items WHERE id = ANY($1) LIMIT 9", &[&ids]).await;
    assert_eq!(result.unwrap().len(), 9);

    let mut raw_client = RawClient::connect_to_follower(&fixture).await;
    let parse_messages = (0..10_001)
        .flat_map(|n| encode_message(b'P', format!("s{n}\0{SHELF_LOOKUP}\0\0\0").as_bytes()));
    raw_client.send(&parse_messages.chain(encode_message(b'S', b"")).collect::<Vec<_>>()).await;
    assert_eq!(raw_client.read_reply_tags().await, "1".repeat(10_000) + "E(54000)Z");

    let long_query = format!("{SHELF_LOOKUP} -- {}", "x".repeat(100_000));
    raw_client.send(&encode_query("DEALLOCATE ALL")).await;
    raw_client.read_reply_tags().await;
    let parse_messages = (0..30)
        .flat_map(|n| encode_message(b'P', format!("s{n}\0{long_query}{n}\0\0\0").as_bytes()));
    raw_client.send(&parse_messages.chain(encode_message(b'S', b"")).collect::<Vec<_>>()).await;
    assert!(raw_client.read_reply_tags().await.ends_with("11E(54000)Z"));
    client.prepare(&long_query).await.expect("one client leaves memory for the others");

    let error = fixture.outrigger.try_connect().await.err().unwrap();
    assert_eq!(error.code().unwrap().code(), "53300");
    drop(raw_client);
    assert_eq!(fixture.outrigger.connect_client().await.query_rows(SHELF_LOOKUP).await.len(), 1);
}

#[tokio::test]
#[ignore = "waits out the limit of 30 seconds"]
async fn stalled_clients_are_disconnected_with_every_deadline_disabled() {
    let fixture =
        start_items_fixture(20_000, &[("processing_timeout", "0"), ("ingress_deadline", "0")])
            .await;
    let (port, http_port) = (fixture.outrigger.get_port(), fixture.outrigger.get_http_port());
    let idle_client = fixture.outrigger.connect_client().await;
    let (mut partial_message_client, mut non_reading_client) = (
        RawClient::connect_to_follower(&fixture).await,
        RawClient::connect_to_follower(&fixture).await,
    );
    let mut stalled_clients = [RawClient::connect(port).await, RawClient::connect(http_port).await];
    partial_message_client.send(&encode_query(SHELF_LOOKUP)[..9]).await;
    non_reading_client.send(&encode_query(&format_wide_query(20))).await;
    wait_for_pending(&fixture, "by_shelf", 1).await;
    assert_eq!(idle_client.query_rows(SHELF_LOOKUP).await.len(), 1);

    assert_eq!(partial_message_client.read_reply_tags().await, "E(08P01)");
    for raw_client in &mut stalled_clients {
        raw_client.0.read_to_end(&mut Vec::new()).await.unwrap();
    }
    wait_for_pending(&fixture, "by_shelf", 0).await;
    wait_until("one client to be left", async || {
        get_metric(&fixture, "connections{protocol=\"postgres\"}").await == 1.0
    })
    .await;
    assert_eq!(idle_client.query_rows(SHELF_LOOKUP).await.len(), 1);
}

#[tokio::test]
async fn shutdown_notifies_clients_without_waiting_for_them() {
    let mut fixture = start_items_fixture(100, &[("ingress_deadline", "0")]).await;
    let (mut idle_client, mut waiting_client) = (
        RawClient::connect_to_follower(&fixture).await,
        RawClient::connect_to_follower(&fixture).await,
    );
    waiting_client.send(&encode_query(&format!("{SET_UNREACHABLE_MIN_LSN}; {SHELF_LOOKUP}"))).await;
    wait_for_pending(&fixture, "by_shelf", 1).await;
    fixture.outrigger.terminate().await;
    assert_eq!(idle_client.read_reply_tags().await, "E(57P01)");
    assert!(waiting_client.read_reply_tags().await.contains("E("));
}
