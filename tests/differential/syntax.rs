//! Fixed statements: those that ORMs send, and those that another SQL dialect would parse
//! differently.

use super::ComparisonStats;
use super::queries::Query;
use crate::support::*;

const SCHEMA: &str = r#"
    CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TABLE t (id bigint PRIMARY KEY, a int, s varchar(20), live bool, m mood, n numeric(6, 2),
                    "limit" int, interval int, time int, position int, exists int, rows int, "É" int);
    INSERT INTO t
    SELECT i, nullif(i % 7 - 3, 3), (ARRAY['x', 'xy', 'X', E'a\n\\', 'é'])[i % 6], nullif(i % 3, 2) = 1,
           (enum_range(NULL::mood))[i % 3], i / 4.0, i, i + 1, i + 2, i + 3, i + 4, i + 5, i + 6
    FROM generate_series(1, 60) i"#;

const INDEXES: &str = "CREATE INDEX ON t (a, n DESC); CREATE INDEX ON t (s); CREATE INDEX ON t (m)";

/// One on each line. Each is either answered by both servers or rejected by both.
const STATEMENTS: &str = r#"
    SELECT "t"."id", "t"."s" FROM "t" WHERE ("t"."a" = 1 AND NOT "t"."live") ORDER BY 1 DESC, 2 ASC LIMIT 21
    SELECT 1 AS "a" FROM "t" WHERE "t"."s"::text LIKE 'x%' LIMIT 1
    SELECT COUNT(*) AS "__count" FROM "t" WHERE "t"."a" IN (1, 2)
    SELECT count(*) AS count_1 FROM (SELECT t.id AS t_id, t.s AS t_s FROM t WHERE t.a = 1::BIGINT) AS anon_1
    SELECT COUNT(count_column) FROM (SELECT 1 AS count_column FROM "t" WHERE "t"."a" = 1 LIMIT 3) subquery_for_count
    SELECT MAX("n") FROM (SELECT "public"."t"."n" FROM "public"."t" WHERE "a" = 1 ORDER BY "n" LIMIT 2 OFFSET 1) AS "sub"
    SELECT EXISTS (SELECT 1 FROM t WHERE t.a = 9) AS anon_1
    SELECT NOT EXISTS (SELECT FROM t WHERE a = 1 OFFSET 99)
    SELECT id FROM t WHERE a IN (NULL) AND (1 != 1)
    SELECT id FROM t WHERE 1=1 AND a = ANY(ARRAY[1, -2]) AND s <> ALL('{}') AND m = 'ok'::public.mood
    SELECT NULL FROM public.t WHERE ((a = 1)) AND ((s ~~ 'x%'::text)) LIMIT 2::bigint
    select t1_0.id from app.public.t t1_0 where t1_0.a=1 order by t1_0.id offset 1 rows fetch first 2 rows only
    SELECT t.*, id FROM t WHERE ROW(a, n) > ROW(1, 5) ORDER BY a, n, id
    (SELECT ALL id FROM t WHERE a = 1 ORDER BY (1) DESC OFFSET 2 LIMIT ALL)
    SELECT count(*) FROM t LIMIT 0
    SELECT count(1), min(m), max(m), max(s COLLATE "C"), min(n) FROM t WHERE a = 1 LIMIT 1
    SELECT id FROM t WHERE a>-2 AND a<=-1 AND a<>-3 AND n>=-1::int
    SELECT id FROM t WHERE a=-1/* ; /* */ */--1
    SELECT id FROM t WHERE id > 0 AND NOT a = 1 IS NULL
    SELECT id FROM t WHERE a = 1 OR a = 2 AND live OR NOT live AND a = 0
    SELECT id FROM t WHERE a BETWEEN 0 AND 1 AND live IS NOT DISTINCT FROM n > 5
    SELECT id FROM t WHERE a = 1 AND live = a IN (1) AND live = s LIKE 'x%'
    SELECT id FROM t WHERE a = 1 AND live = a BETWEEN 0 AND 1 IS NOT FALSE
    SELECT id, live ISNULL, live NOTNULL, a isnull, a AS isnull, a first, a AS order FROM t WHERE a = 1
    SELECT t.limit, interval, time, position, exists, rows, É FROM t WHERE id < 3 ORDER BY rows DESC, time
    SELECT id FROM t WHERE id < 9 AND interval > 2 AND time <> 5 AND exists IN (7, 8, 9) AND position IS NOT NULL
    SELECT id AS a FROM t WHERE a = 1 ORDER BY a DESC
    SELECT id, a AS n FROM t WHERE a > 0 ORDER BY n::float8 DESC, id
    SELECT id FROM t WHERE s IN (E'a\n\\', $q$x$q$, U&'\00e9', e'\x58')
    SELECT id FROM t WHERE s LIKE 'x!%' ESCAPE '!' OR s LIKE 'a_\' ESCAPE '' OR s LIKE 'xy'
    SELECT s::char, s::char(2), s::bpchar, char 'abc', n::numeric, a::float8, a::double precision FROM t WHERE id = 2
    SELECT 1, -1, 3000000000, 1.50, .5e1, 'x', NULL, true, date '2024-02-29', '1'::int8, CAST('t' AS boolean)
    SELECT '2024-01-01'::timestamp(0) without time zone, timestamp with time zone '2024-01-01 00:00+01', '{1}'::int[]
    SELECT ARRAY[1, 2], 'x' COLLATE "C", coalesce(NULL, 1)::text, current_database(), current_schema, 'a'::"text"
    SELECT id FROM t WHERE a = 1 ORDER BY id OFFSET (2::int2) ROWS
    SELECT id FROM t WHERE a = 1 ORDER BY id OFFSET CAST(2 AS int2) ROW
    SELECT id FROM t WHERE a = 1 AND s BETWEEN ('a' COLLATE "C") AND 'y' COLLATE "C"
    SELECT id FROM t WHERE a = 1 ORDER BY id OFFSET 2::int2 ROWS
    SELECT id FROM t WHERE a = 1 ORDER BY id OFFSET -(-2) ROWS
    SELECT id FROM t WHERE a = 1 AND s BETWEEN 'a' COLLATE "C" AND 'y' COLLATE "C"
    SELECT id FROM t WHERE a = 1 AND s NOT BETWEEN 'a' || 'b' COLLATE "C" AND 'y' COLLATE "C"
    SELECT id FROM t WHERE s IN (E'\xc3\xa9', U&'!0078' UESCAPE '!', N'xy')
    (SELECT id FROM t WHERE a = 1 LIMIT 2) ORDER BY id DESC
    SELECT 1_000, 0x1F, -0o17, 0b11, 0xFFFFFFFFF, 007, -(-2), - 0, -2147483648, 1_0.5
    SELECT '1'::float(10), '1'::dec(3, 1), nchar 'ab', '{1}'::int ARRAY
    SELECT a, id FROM t WHERE a = 1 ORDER BY 0b1, 0x2 DESC
    SELECT id, NOT live, U&"\0061" FROM t * WHERE a BETWEEN ASYMMETRIC 1 AND 2
    SELECT id FROM t WHERE a = 1 AND live = s ~~ 'x%'
    SELECT id FROM t WHERE a IS DISTINCT FROM 1 IS NULL
    SELECT id FROM t WHERE a = 1 = true
    SELECT id FROM t WHERE a == 1
    SELECT id FROM t WHERE a IN ()
    SELECT id, FROM t
    SELECT id 'x' FROM t
    SELECT id FROM 't'
    SELECT TOP 1 id FROM t
    SELECT id FROM t LIMIT 1, 2
    SELECT id FROM t WHERE live XOR true AND id = 1
    SELECT id FROM t WHERE id = 1 ORDER BY ALL
    SELECT limit FROM t
"#;

#[tokio::test]
async fn each_syntax_variant_matches_postgres() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, SCHEMA, INDEXES).await;
    fixture.outrigger.set_option("all_columns", "t").start_and_wait_until_ready().await;
    let (source, outrigger) =
        (fixture.postgres.connect_client().await, fixture.outrigger.connect_strong_client().await);
    let mut stats = ComparisonStats::default();
    for sql in STATEMENTS.trim().lines() {
        let is_ordered = sql.to_uppercase().contains("ORDER BY");
        let query = Query { sql: sql.to_owned(), parameters: Vec::new(), is_ordered };
        stats.compare_results(&source, &outrigger, &query).await;
    }
    assert!(stats.differences.is_empty(), "{}", stats.differences.join("\n"));
    assert_eq!((stats.valid_count, stats.match_count), (44, 44), "{:#?}", stats.refusal_counts);
}
