//! Tests admission control (`max_pending`, `max_pending_per_index`), `ingress_deadline` and
//! `processing_timeout`. A lookup after `SET_UNREACHABLE_MIN_LSN` holds its permit while it waits.

use std::cell::Cell;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::json;

use super::raw_client::{RawClient, encode_message, encode_query};
use super::*;

const MAX_PENDING_PER_INDEX: u32 = 8;

async fn connect_clients(fixture: &FollowerFixture, client_count: u32) -> Vec<Client> {
    join_all((0..client_count).map(|_| fixture.outrigger.connect_client())).await
}

#[tokio::test]
async fn excess_lookups_are_refused_immediately_and_another_index_is_served() {
    let settings =
        [("max_pending_per_index", "8"), ("max_pending", "10"), ("ingress_deadline", "0")];
    let fixture = start_items_fixture(100, &settings).await;
    let clients = connect_clients(&fixture, 10 * MAX_PENDING_PER_INDEX).await;
    let blocking_query = format!("{SET_UNREACHABLE_MIN_LSN}; {SHELF_LOOKUP}");
    let mut burst: FuturesUnordered<_> =
        clients.iter().map(|client| get_sqlstate(client, &blocking_query)).collect();
    // The admitted lookups wait forever for `min_lsn`, so each response is an immediate refusal.
    for _ in MAX_PENDING_PER_INDEX..10 * MAX_PENDING_PER_INDEX {
        assert_eq!(burst.next().await.unwrap(), "53000");
    }
    wait_for_pending(&fixture, "by_shelf", MAX_PENDING_PER_INDEX).await;
    assert_eq!(
        get_http_error(build_query_request(&fixture, json!({"sql": SHELF_LOOKUP}))).await,
        (503, true, "53000".into())
    );
    assert_eq!(
        get_refusal_count(&fixture, "overloaded").await,
        f64::from(9 * MAX_PENDING_PER_INDEX + 1)
    );

    fixture.run("UPDATE items SET price = -1 WHERE id = 7").await;
    assert_eq!(
        fixture.outrigger.query_rows("SELECT id FROM items WHERE price = -1").await,
        create_rows(&[&["7"]])
    );

    let mut other_clients = [
        RawClient::connect_to_follower(&fixture).await,
        RawClient::connect_to_follower(&fixture).await,
    ];
    for other_client in &mut other_clients {
        other_client
            .send(&encode_query(&format!("{SET_UNREACHABLE_MIN_LSN}; {PRICE_LOOKUP}")))
            .await;
    }
    wait_for_pending(&fixture, "by_price", 2).await;
    let error = fixture.outrigger.connect_client().await.expect_error(PRICE_LOOKUP).await;
    assert!(error.hint().unwrap().contains("`max_pending`"), "{error}");
}

#[tokio::test]
async fn burst_of_long_lookups_stays_within_the_pending_and_memory_limits() {
    let settings =
        [("max_pending_per_index", "8"), ("ingress_deadline", "0"), ("processing_timeout", "0")];
    let fixture = start_items_fixture(8_000, &settings).await;
    let (clients, other_client) = (
        connect_clients(&fixture, 10 * MAX_PENDING_PER_INDEX).await,
        fixture.outrigger.connect_strong_client().await,
    );
    let (initial_megabytes, success_count, is_finished) =
        (get_peak_megabytes(&fixture), Cell::new(0), Cell::new(false));
    let repeat_lookup = async |client: &Client| {
        while !is_finished.get() {
            match client
                .try_query_rows(&format!("{ALL_ITEMS} ORDER BY price, id OFFSET 7999"))
                .await
            {
                Ok(rows) => success_count.set(success_count.get() + rows.len()),
                Err(error) => assert_eq!(error.code().unwrap().code(), "53000"),
            }
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        }
    };
    let monitor = async {
        let mut price = 0;
        while success_count.get() < MAX_PENDING_PER_INDEX as usize {
            price -= 1;
            fixture.run(&format!("UPDATE items SET price = {price} WHERE id = 7")).await;
            assert_eq!(
                other_client
                    .query_value(&format!("SELECT id FROM items WHERE price = {price}"))
                    .await,
                "7"
            );
            assert!(
                get_metric(&fixture, "lookups_pending{index=\"by_shelf\"}").await
                    <= MAX_PENDING_PER_INDEX.into()
            );
        }
        is_finished.set(true);
    };
    tokio::join!(join_all(clients.iter().map(repeat_lookup)), monitor);
    assert!(get_refusal_count(&fixture, "overloaded").await >= f64::from(MAX_PENDING_PER_INDEX));
    // Each sort takes 2.5 MB, so without admission control the 80 clients would use 200 MB.
    assert!(
        get_peak_megabytes(&fixture) < initial_megabytes + 60,
        "from {initial_megabytes} to {} MB",
        get_peak_megabytes(&fixture)
    );
}

#[tokio::test]
async fn the_two_deadlines_have_their_own_codes_and_counters() {
    let settings =
        [("ingress_deadline", "1s"), ("processing_timeout", "1ms"), ("max_pending", "1")];
    let fixture = start_items_fixture(50_000, &settings).await;
    let client = fixture.outrigger.connect_client().await;
    assert_eq!(
        get_sqlstate(&client, &format!("{SET_UNREACHABLE_MIN_LSN}; {SHELF_LOOKUP}")).await,
        "53000"
    );
    let expiring_request =
        build_query_request(&fixture, json!({"sql": SHELF_LOOKUP, "min_lsn": "FFFF/0"}));
    assert_eq!(get_http_error(expiring_request).await, (503, true, "53000".into()));

    let long_query = "SELECT count(price) FROM items WHERE shelf >= 0";
    assert_eq!(get_sqlstate(&client, long_query).await, "57014");
    assert_eq!(
        get_http_error(build_query_request(&fixture, json!({"sql": long_query}))).await,
        (504, true, "57014".into())
    );

    assert_eq!(client.query_rows(SHELF_LOOKUP).await.len(), 1, "the one permit is free again");
    for (reason, count) in
        [("ingress_deadline", 2.0), ("processing_timeout", 2.0), ("overloaded", 0.0)]
    {
        assert_eq!(get_refusal_count(&fixture, reason).await, count, "{reason}");
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_permit() {
    let fixture =
        start_items_fixture(20_000, &[("processing_timeout", "2s"), ("max_pending", "1")]).await;
    let sql = format_wide_query(20);
    let wait_for_timeout_count = async |count| {
        wait_until("the timeout", async || {
            get_refusal_count(&fixture, "processing_timeout").await == count
        })
        .await;
        assert_eq!(
            fixture.outrigger.connect_client().await.query_rows(SHELF_LOOKUP).await.len(),
            1
        );
    };
    let mut stalled = RawClient::connect_to_follower(&fixture).await;
    stalled.send(&encode_query(&sql)).await;
    wait_for_timeout_count(1.0).await;
    assert!(stalled.read_reply_tags().await.ends_with("DE(57014)Z"));

    let stalled = build_query_request(&fixture, json!({"sql": sql})).send().await.unwrap();
    wait_for_timeout_count(2.0).await;
    assert!(stalled.bytes().await.is_err(), "part of an answer must not pass for all of it");
}

#[tokio::test]
async fn lookup_past_the_ingress_deadline_is_refused_even_without_a_wait() {
    // Every lookup exceeds an `ingress_deadline` of 1us, even `SHELF_LOOKUP`, which waits for
    // neither a read view nor a scan permit.
    let fixture = start_items_fixture(10, &[("ingress_deadline", "1us")]).await;
    assert_eq!(
        get_sqlstate(&fixture.outrigger.connect_client().await, SHELF_LOOKUP).await,
        "53000"
    );
    let expiring_request = build_query_request(&fixture, json!({"sql": SHELF_LOOKUP}));
    assert_eq!(get_http_error(expiring_request).await, (503, true, "53000".into()));
    assert_eq!(get_refusal_count(&fixture, "ingress_deadline").await, 2.0);
}

#[tokio::test]
async fn wait_of_one_statement_does_not_count_against_the_next_in_the_pipeline() {
    let fixture = start_items_fixture(10, &[("ingress_deadline", "2s")]).await;
    let mut raw_client = RawClient::connect_to_follower(&fixture).await;
    raw_client
        .send(
            &[
                encode_query(&format!("{SET_UNREACHABLE_MIN_LSN}; {SHELF_LOOKUP}")),
                encode_query(SHELF_LOOKUP),
            ]
            .concat(),
        )
        .await;
    assert_eq!(
        [raw_client.read_reply_tags().await, raw_client.read_reply_tags().await],
        ["CE(53000)Z", "TDCZ"]
    );
}

#[tokio::test]
async fn client_that_disconnects_while_waiting_releases_its_permit() {
    let fixture = start_items_fixture(10, &[("ingress_deadline", "0"), ("max_pending", "1")]).await;
    let body = json!({"sql": SHELF_LOOKUP, "min_lsn": "FFFF/0"}).to_string();
    let http_request = format!(
        "POST /v1/query HTTP/1.1\r\nAuthorization: Bearer {}\r\nContent-Length: {}\r\n\r\n{body}",
        Outrigger::PASSWORD,
        body.len()
    );
    let parse = encode_message(b'P', format!("\0{SHELF_LOOKUP}\0\0\0").as_bytes());
    let blocking_requests = [
        encode_query(&format!("{SET_UNREACHABLE_MIN_LSN}; {SHELF_LOOKUP}")),
        encode_query(&format!(
            "{SET_UNREACHABLE_MIN_LSN}; BEGIN ISOLATION LEVEL REPEATABLE READ; {SHELF_LOOKUP}"
        )),
        [encode_query(SET_UNREACHABLE_MIN_LSN), parse].concat(),
        http_request.into_bytes(),
    ];
    let other_client = fixture.outrigger.connect_client().await;
    // With a `repeat_count` of 200, the server must detect the disconnect although unread
    // pipelined requests precede the EOF on the socket.
    for (blocking_request, repeat_count) in blocking_requests
        .iter()
        .flat_map(|blocking_request| [(blocking_request, 1), (blocking_request, 200)])
    {
        let mut raw_client = match blocking_request.starts_with(b"POST") {
            true => RawClient::connect(fixture.outrigger.get_http_port()).await,
            false => RawClient::connect_to_follower(&fixture).await,
        };
        raw_client.send(&blocking_request.repeat(repeat_count)).await;
        tokio::time::sleep(std::time::Duration::from_millis(600)).await;
        assert_eq!(
            get_sqlstate(&other_client, PRICE_LOOKUP).await,
            "53000",
            "it waits for as long as it stays"
        );
        drop(raw_client);
        wait_until("the permit", async || other_client.try_query_rows(PRICE_LOOKUP).await.is_ok())
            .await;
    }
}
