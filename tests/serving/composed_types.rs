//! Ranges, multiranges and composites in binary format, which asyncpg and tokio-postgres request.

use tokio_postgres::types::{FromSql, Type};

use super::*;

const SCHEMA: &str = r#"
    CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN code AS int;
    CREATE TYPE text_range AS RANGE (subtype = text, collation = "C");
    CREATE TYPE visit AS (note text, felt mood, code code, days daterange, tags text[], data bytea);
    CREATE TABLE t (id int PRIMARY KEY, during tstzrange, words text_range, amounts nummultirange,
                    spans int4range[], visit visit, visits visit[], corner point);
    INSERT INTO t VALUES
        (1, '[2030-01-01 12:00+09,infinity]', text_range('', E'a"\\,) ', '(]'), '{(,1.50],[2,3),(4,)}',
         '[0:2]={"[1,2]",NULL,empty}', (E'"(,\\', 'ok', 7, '(,)', '{"a b",NULL}', '\x00'), '{}', NULL),
        (2, 'empty', '(,)', '{}', NULL, ('', NULL, NULL, NULL, NULL, NULL), NULL, '(1,2)');
    UPDATE t SET visits = ARRAY[visit, NULL] WHERE id = 1"#;

#[derive(Debug, PartialEq)]
struct BinaryValue(Vec<u8>);

impl FromSql<'_> for BinaryValue {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(BinaryValue(bytes.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

#[tokio::test]
async fn binary_format_of_ranges_and_composites_matches_postgres() {
    let indexes =
        "CREATE INDEX ON t (id) INCLUDE (during, words, amounts, spans, visit, visits, corner)";
    let fixture = FollowerFixture::start(SCHEMA, indexes).await;
    let (source, follower) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_client().await);
    assert_same_result(&source, &follower, "SET TimeZone = 'Asia/Tokyo'").await;
    for column in ["during", "words", "amounts", "spans", "visit", "visits"] {
        let read_values = async |client: &Client| {
            let rows = client.query(&format!("SELECT {column} FROM t ORDER BY id"), &[]).await;
            Vec::from_iter(rows.unwrap().iter().map(|row| row.get::<_, Option<BinaryValue>>(0)))
        };
        assert_eq!(read_values(&follower).await, read_values(&source).await, "{column}");
    }

    let error = follower.query("SELECT corner FROM t", &[]).await.unwrap_err();
    let hint = error.as_db_error().and_then(|error| error.hint()).unwrap();
    assert!(hint.contains("corner::text"), "{hint}");
    assert_same_result(&source, &follower, "SELECT corner::text FROM t").await;
}
