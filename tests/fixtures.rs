//! Stores that earlier releases wrote must open in this release with all their data.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

/// The name of the fixture directory for the store format that this release writes.
const CURRENT_FORMAT: &str = "store-v2";

const SCHEMA: &str = "
    CREATE TYPE mood AS ENUM ('low', 'high');
    CREATE TABLE typed (
        id bigint PRIMARY KEY, small smallint, ratio float8, price numeric, flag bool, name text,
        code char(4), token uuid, raw bytea, day date, clock time, at timestamptz, m mood, ip inet,
        doc jsonb, tags text[], spot point);
    INSERT INTO typed
    SELECT i * 1000003, nullif(i - 20, 3), i / 7.0, (i - 20) * 1.50, i % 2 = 0, 'Näme' || i % 9, i % 5,
           md5(i::text)::uuid, int4send(i), date '2020-01-01' + i, time '01:00' * i,
           timestamptz '2020-01-01Z' + i * interval '1 hour', (enum_range(NULL::mood))[1 + i % 2],
           inet '10.0.0.0' + i, jsonb_build_object('k', i % 3), ARRAY['a', i::text], point(i, 1)
    FROM generate_series(1, 40) i;
    CREATE TABLE split (id int, k int, v int, PRIMARY KEY (id, k)) PARTITION BY LIST (k);
    CREATE TABLE split0 PARTITION OF split FOR VALUES IN (0);
    CREATE TABLE split1 PARTITION OF split FOR VALUES IN (1);
    INSERT INTO split SELECT i, i % 2, i % 5 FROM generate_series(1, 20) i";

const CHANGES: &str =
    "UPDATE typed SET price = price + 1 WHERE flag; DELETE FROM split WHERE v = 4";

/// Pairs of an index definition and a lookup that uses it.
const INDEXES: [(&str, &str); 8] = [
    (
        "typed (small DESC NULLS LAST, ratio)",
        "SELECT * FROM typed ORDER BY small DESC NULLS LAST, ratio",
    ),
    (
        "typed (price) INCLUDE (name) WHERE flag",
        "SELECT price, name FROM typed WHERE flag AND price > -99",
    ),
    ("typed (m, day, clock, at)", "SELECT id, m, day, clock, at FROM typed ORDER BY m, day"),
    ("typed (token, raw)", "SELECT token, raw FROM typed ORDER BY token"),
    ("typed (ip)", "SELECT ip FROM typed ORDER BY ip DESC"),
    ("typed (lower(name), code)", "SELECT id, code FROM typed WHERE lower(name) = 'näme1'"),
    ("typed ((doc ->> 'k'))", "SELECT id FROM typed WHERE doc ->> 'k' = '2'"),
    ("split (v)", "SELECT id, k, v FROM split WHERE v >= 0"),
];

fn get_fixtures_directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures")
}

/// Copies a store without RocksDB's log and OPTIONS files, which RocksDB recreates.
fn copy_store(from: &Path, to: &Path) {
    fs::create_dir_all(to).expect("a directory for the store");
    for file in fs::read_dir(from).expect("the store directory is readable").flatten() {
        let name = file.file_name().into_string().expect("a UTF-8 file name");
        if name == "CURRENT" || name.starts_with("MANIFEST") || name.ends_with(".sst") {
            fs::copy(file.path(), to.join(name)).expect("copying the store");
        }
    }
}

async fn prepare_fixture() -> FollowerFixture {
    let indexes: String = INDEXES
        .iter()
        .map(|(index_target, _)| format!("CREATE INDEX ON {index_target};\n"))
        .collect();
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, &indexes).await;
    fixture.outrigger.set_option("all_columns", "typed");
    fixture
}

async fn write_current_format_store() {
    let mut fixture = prepare_fixture().await;
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture.run(CHANGES).await;
    fixture.assert_matches(INDEXES[7].1).await;
    fixture.outrigger.terminate().await;
    copy_store(
        &fixture.outrigger.get_data_dir().join("store"),
        &get_fixtures_directory().join(CURRENT_FORMAT),
    );
}

#[tokio::test]
async fn every_stored_format_opens_and_matches_postgres() {
    if std::env::var_os("WRITE_FIXTURE").is_some() {
        assert!(
            !get_fixtures_directory().join(CURRENT_FORMAT).exists(),
            "the fixture {CURRENT_FORMAT} exists and must not be overwritten"
        );
        write_current_format_store().await;
    }
    assert!(get_fixtures_directory().join(CURRENT_FORMAT).exists());
    let is_store = |entry: &fs::DirEntry| entry.path().join("CURRENT").exists();
    for store_entry in fs::read_dir(get_fixtures_directory())
        .expect("the fixtures directory is readable")
        .flatten()
        .filter(is_store)
    {
        let mut fixture = prepare_fixture().await;
        fixture.run(CHANGES).await;
        copy_store(&store_entry.path(), &fixture.outrigger.get_data_dir().join("store"));
        // The store's original source no longer exists, so `source` is set to a closed port.
        let closed_port = Port::reserve();
        fixture
            .outrigger
            .set_option("source", Postgres::format_url(&[closed_port.get_number()]))
            .start();
        let (source, outrigger_client) =
            (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
        outrigger_client.run("SET outrigger.max_staleness = 'off'; SET TimeZone = 'UTC'").await;
        source.run("SET TimeZone = 'UTC'").await;
        for (_, lookup) in INDEXES {
            assert!(
                !assert_same_result(&source, &outrigger_client, lookup).await.is_empty(),
                "{lookup}"
            );
        }
    }
}
