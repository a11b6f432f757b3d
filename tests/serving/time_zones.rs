//! Named time zones follow the source's rules, whatever the local time zone database says.

use serde_json::json;

use super::*;

/// Instants from 1850 to 2500, and in two distant years, at varying times of day.
const SCHEMA: &str = "
    CREATE TABLE t (id int PRIMARY KEY, at timestamptz, day date);
    INSERT INTO t SELECT row_number() OVER (ORDER BY at), at, at FROM (
        SELECT generate_series(timestamptz '1850-01-01Z', '2500-01-01Z', '2011 hours')
        UNION SELECT generate_series(timestamptz '2027-01-01Z', '2028-01-01Z', '7 hours')
        UNION SELECT generate_series(timestamptz '31000-01-01Z', '31001-01-01Z', '23 hours')
        UNION SELECT timestamptz '0044-03-15Z BC') instants (at)";
const INDEXES: &str = "CREATE INDEX ON t (at) INCLUDE (day); CREATE INDEX ON t (day)";
const ALL_INSTANTS: &str = "SELECT at FROM t ORDER BY id";
const ONE_DAY_LOOKUP: &str =
    "SELECT id, at FROM t WHERE at >= '2027-07-05' AND at < '2027-07-06' ORDER BY id";

/// A follower whose local database gives Berlin and Lima the rules of Tokyo.
async fn start_with_wrong_local_rules(server: PostgresBuilder) -> FollowerFixture {
    let mut fixture = FollowerFixture::prepare(server.start().await, SCHEMA, INDEXES).await;
    let tokyo_rules =
        std::fs::read(get_tools_directory().join("postgres-18/share/zoneinfo/Asia/Tokyo")).unwrap();
    let zone_directory = fixture.outrigger.get_directory().join("zoneinfo");
    for (area, city) in [("Europe", "Berlin"), ("America", "Lima")] {
        std::fs::create_dir_all(zone_directory.join(area)).unwrap();
        std::fs::write(zone_directory.join(area).join(city), &tokyo_rules).unwrap();
    }
    fixture
        .outrigger
        .set_env("TZDIR", zone_directory)
        .set_option("log_level", "debug")
        .start_and_wait_until_ready()
        .await;
    fixture
}

#[tokio::test]
async fn every_use_of_a_zone_name_applies_the_rules_of_the_source() {
    let fixture =
        start_with_wrong_local_rules(Postgres::builder().with_setting("timezone", "America/Lima"));
    let fixture = fixture.await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    assert_same_result(&source, &follower, ONE_DAY_LOOKUP).await;

    for condition in [
        "at < '2027-07-05 06:00 Europe/Berlin' AND at > '2027-07-04 00:00america/vancouver'",
        "at = ANY ('{\"2027-01-01 08:00 Europe/Berlin\", NULL, \"2027-01-01 09:00\"}')",
        "at > '2027-12-30 UTC' AND at < date '2028-01-01'",
        "day = timestamptz '2027-07-05 05:00Z'",
    ] {
        let rows =
            assert_same_result(&source, &follower, &format!("SELECT at FROM t WHERE {condition}"))
                .await;
        assert!(!rows.is_empty(), "{condition}");
    }

    for zone in [
        "Europe/Berlin",
        "America/Vancouver",
        "Africa/Casablanca",
        "Asia/Gaza",
        "Australia/Lord_Howe",
        "Europe/Amsterdam",
        "EST",
    ] {
        assert_same_result(&source, &follower, &format!("SET TimeZone = '{zone}'; {ALL_INSTANTS}"))
            .await;
        assert_same_result(&source, &follower, ONE_DAY_LOOKUP).await;
    }

    let sql = "SELECT at FROM t WHERE at = $1";
    for (zone, parameter, expected) in [
        ("Europe/Berlin", "2027-01-01 01:00", "2027-01-01T01:00:00+01:00"),
        ("UTC", "2026-12-31 19:00 America/Lima", "2027-01-01T00:00:00+00:00"),
    ] {
        let body = json!({"sql": sql, "params": [parameter], "timezone": zone});
        let response: Value =
            build_query_request(&fixture, body).send().await.unwrap().json().await.unwrap();
        assert_eq!(response["rows"], json!([{"at": expected}]), "{response}");
    }
}

#[tokio::test]
async fn measured_and_common_zones_work_after_a_restart_without_the_source() {
    let mut fixture = start_with_wrong_local_rules(Postgres::builder()).await;
    let mut expected = Vec::new();
    for zone in ["America/Lima", "Europe/Berlin"] {
        let sql = format!("SET TimeZone = '{zone}'; {ONE_DAY_LOOKUP}");
        expected.push((fixture.postgres.query_rows(&sql).await, sql));
    }
    // No lookup has used Berlin.
    fixture.outrigger.connect_client().await.run(&expected[0].1).await;
    for zone in ["America/Lima", "Europe/Berlin"] {
        fixture.outrigger.wait_for_log(&format!("measured time zone {zone}")).await;
    }
    fixture.outrigger.terminate().await;
    fixture.postgres.stop().await;
    fixture.outrigger.set_option("max_staleness", "off").start();

    let follower = fixture.outrigger.connect_client().await;
    for (rows, sql) in expected {
        assert_eq!(follower.query_rows(&sql).await, rows, "{sql}");
    }
    follower.run("SET TimeZone = 'Pacific/Fiji'").await;
    let error = follower.expect_error(ONE_DAY_LOOKUP).await;
    assert_eq!(error.code().code(), "55000", "{error}");
    assert!(error.message().contains("Pacific/Fiji"), "{error}");
    assert_eq!(
        follower.query_value("SELECT count(*) FROM t WHERE at = '2027-01-01 00:00+00'").await,
        "1"
    );
}

#[tokio::test]
async fn an_abbreviation_that_the_session_zone_redefines_is_refused() {
    let fixture = FollowerFixture::start(SCHEMA, INDEXES).await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    let format_lookup = |suffix| format!("SELECT at FROM t WHERE at = '2027-01-01 00:00 {suffix}'");
    assert_same_result(
        &source,
        &follower,
        &format!("SET TimeZone = 'GMT-05:30'; {}", format_lookup("UTC")),
    )
    .await;
    assert_eq!(get_sqlstate(&follower, &format_lookup("GMT")).await, "0A000");
    assert_same_result(
        &source,
        &follower,
        &format!("SET TimeZone = 'Europe/London'; {}", format_lookup("GMT")),
    )
    .await;
}
