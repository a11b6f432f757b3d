//! Reading leaves by tuple id and by key.

use std::time::Duration;

use outrigger_index::catalog::{Column, SourceTable};
use outrigger_index::row;
use outrigger_source::{Chunk, LeafReadRequest, ReadError, Selection, SqlConnection};
use outrigger_testbed::Rows;
use outrigger_value::TextStyle;

use super::{SLOT_AND_PUBLICATION_NAME, SourceFixture, read_table};

on_15_and_18!(SourceFixture =>
    leaf_is_read_by_tid_range_and_by_key,
    read_fails_on_exceeded_limits_and_lock_conflicts,
    read_detects_ddl_on_the_leaf,
    leaf_is_read_through_its_parent_without_a_grant,
    reads_in_a_transaction_share_one_snapshot,
    read_never_waits_for_a_second_lock
);

const THOUSAND_ROWS: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text);
    INSERT INTO t SELECT n, 'row ' || n FROM generate_series(1, 1000) n";

fn create_full_read(table: &SourceTable, leaf_index: usize) -> LeafReadRequest<'_> {
    LeafReadRequest {
        table: &table.name,
        leaf: &table.leaves[leaf_index],
        columns: &table.columns,
        selection: Selection::Range(0..u64::MAX),
        max_bytes: usize::MAX,
        timeout: None,
        slot: SLOT_AND_PUBLICATION_NAME,
    }
}

fn split_datums<'a>(chunk: &'a Chunk, columns: &[Column]) -> Vec<Vec<Option<&'a [u8]>>> {
    let datums = row::split_datums(&chunk.rows, chunk.row_count * columns.len()).unwrap();
    datums.chunks(columns.len()).map(<[_]>::to_vec).collect()
}

async fn read_text_rows(connection: &mut SqlConnection, read: &LeafReadRequest<'_>) -> Rows {
    let chunk = connection.read_leaf(read).await.unwrap();
    let format_datum = |(datum, column): (Option<&[u8]>, &Column)| {
        let mut text = Vec::new();
        column.ty.write_text(datum?, &TextStyle::default(), &mut text).unwrap();
        String::from_utf8(text).ok()
    };
    let rows = split_datums(&chunk, read.columns).into_iter();
    rows.map(|row| row.into_iter().zip(read.columns).map(format_datum).collect()).collect()
}

async fn assert_no_locks(fixture: &SourceFixture) {
    let locks = "SELECT count(*) FROM pg_locks WHERE relation >= 16384";
    assert_eq!(fixture.postgres.query_value(locks).await, "0");
}

async fn leaf_is_read_by_tid_range_and_by_key(mut fixture: SourceFixture) {
    fixture.run(
        r#"CREATE EXTENSION citext; CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN feeling AS mood;
         CREATE TYPE pair AS (at timestamptz, x float8, b bytea, i interval);
         CREATE TABLE "T'" ("select" citext, "a""b" feeling, c char(4), at timestamptz, n numeric,
             p pair, r int4range[], PRIMARY KEY ("select", "a""b", c, at));
         INSERT INTO "T'" SELECT 'Ω''\' || n, 'sad', 'c', '0044-03-15 BC', n / 8.0,
             CASE n % 3 WHEN 0 THEN ('2020-02-01', 0.1::float8 + 0.2, 'x', '1 day')::pair
                        WHEN 1 THEN (NULL, NULL, NULL, NULL)::pair END, '{empty}'
         FROM generate_series(1, 5000) n"#,
    )
    .await;
    let expected = fixture.postgres.query_rows(r#"SET timezone = 'UTC'; TABLE "T'""#).await;
    let table = fixture.read_table("T'").await;
    let end = fixture.connection.read_leaf_ends(&table.leaves).await.unwrap()[0].unwrap();
    let mut actual_chunks = Vec::new();
    for range in [0..0, 0..7, 7..(2 << 16 | 3), (2 << 16 | 3)..end, end..u64::MAX] {
        let read =
            LeafReadRequest { selection: Selection::Range(range), ..create_full_read(&table, 0) };
        actual_chunks.push(read_text_rows(&mut fixture.connection, &read).await);
    }
    assert_eq!(
        (actual_chunks[1].len(), actual_chunks[4].len(), actual_chunks.concat()),
        (6, 0, expected.clone())
    );

    let columns = &table.columns[..4];
    let key_chunk = fixture
        .connection
        .read_leaf(&LeafReadRequest { columns, ..create_full_read(&table, 0) })
        .await
        .unwrap();
    let rows = split_datums(&key_chunk, columns);
    let get_key =
        |row: usize| rows[row].iter().map(|datum| datum.unwrap().to_vec()).collect::<Vec<_>>();
    let mut keys = [get_key(3), get_key(400), get_key(3), get_key(9)];
    keys[3][0] = b"absent".to_vec();
    for (keys, rows) in [(&keys[..], vec![3, 400]), (&[], vec![])] {
        let read = LeafReadRequest {
            selection: Selection::Keys { columns, keys },
            ..create_full_read(&table, 0)
        };
        let expected: Rows = rows.into_iter().map(|row| expected[row].clone()).collect();
        assert_eq!(read_text_rows(&mut fixture.connection, &read).await, expected);
    }

    // A backend flushes its statistics when it exits.
    let SourceFixture { postgres, connection, .. } = fixture;
    drop(connection);
    postgres.wait_until_true("SELECT idx_tup_fetch BETWEEN 2 AND 5 FROM pg_stat_user_tables").await;
}

async fn read_fails_on_exceeded_limits_and_lock_conflicts(mut fixture: SourceFixture) {
    fixture.run(THOUSAND_ROWS).await;
    fixture
        .run(
            "CREATE TABLE wide (id int PRIMARY KEY, v text COMPRESSION lz4);
         INSERT INTO wide SELECT 0, repeat('x', 4000000);
         INSERT INTO wide SELECT n, v FROM wide, generate_series(1, 500) n",
        )
        .await;
    let (t, wide_table) = (fixture.read_table("t").await, fixture.read_table("wide").await);
    let lock_holder = fixture.postgres.connect_client().await;
    for in_snapshot in [false, true] {
        if in_snapshot {
            fixture.connection.begin_snapshot().await.unwrap();
        }
        let short_timeout = Some(Duration::from_millis(5));
        for read in [
            LeafReadRequest { max_bytes: 100, ..create_full_read(&t, 0) },
            LeafReadRequest { max_bytes: 100, ..create_full_read(&wide_table, 0) },
            LeafReadRequest { timeout: short_timeout, ..create_full_read(&wide_table, 0) },
        ] {
            assert!(matches!(
                fixture.connection.read_leaf(&read).await,
                Err(ReadError::LimitExceeded)
            ));
            assert_no_locks(&fixture).await;
        }
        let single_row_read = LeafReadRequest {
            max_bytes: 100,
            selection: Selection::Range(0..2),
            ..create_full_read(&wide_table, 0)
        };
        assert_eq!(fixture.connection.read_leaf(&single_row_read).await.unwrap().row_count, 1);

        lock_holder.run("BEGIN; LOCK t").await;
        assert!(matches!(
            fixture.connection.read_leaf(&create_full_read(&t, 0)).await,
            Err(ReadError::LockNotAvailable)
        ));
        let ends = fixture
            .connection
            .read_leaf_ends(&[t.leaves[0].clone(), wide_table.leaves[0].clone()])
            .await
            .unwrap();
        assert!(ends[0].is_none() && ends[1].is_some());
        lock_holder.run("ROLLBACK").await;
        assert_eq!(
            fixture.connection.read_leaf(&create_full_read(&t, 0)).await.unwrap().row_count,
            1000
        );
    }
}

async fn read_detects_ddl_on_the_leaf(mut fixture: SourceFixture) {
    for (case_index, change) in [
        "TRUNCATE @",
        "VACUUM FULL @",
        "DROP TABLE @",
        "ALTER TABLE @ RENAME TO @_old; CREATE TABLE @ (LIKE @_old)",
        "ALTER TABLE @ DROP m",
        "ALTER TABLE @ DROP m, ADD m int",
        "ALTER TYPE @_mood RENAME VALUE 'sad' TO 'blue'",
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("t{case_index}");
        let create = "CREATE TYPE @_mood AS ENUM ('sad');
            CREATE TABLE @ (id int PRIMARY KEY, m @_mood); INSERT INTO @ VALUES (1, 'sad')";
        fixture.run(&create.replace('@', &name)).await;
        let table = fixture.read_table(&name).await;
        assert_eq!(
            fixture.connection.read_leaf(&create_full_read(&table, 0)).await.unwrap().row_count,
            1
        );
        fixture.run(&change.replace('@', &name)).await;
        let outcome = fixture.connection.read_leaf(&create_full_read(&table, 0)).await;
        assert!(matches!(outcome, Err(ReadError::SchemaChanged)), "{change}: {outcome:?}");
        assert_eq!(
            fixture.connection.read_leaf_ends(&table.leaves).await.unwrap()[0].is_none(),
            case_index < 3
        );
    }
}

async fn leaf_is_read_through_its_parent_without_a_grant(fixture: SourceFixture) {
    fixture.run(
        "CREATE SCHEMA closed; CREATE TABLE p (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
         CREATE TABLE closed.low (v text, id int NOT NULL);
         ALTER TABLE p ATTACH PARTITION closed.low FOR VALUES FROM (0) TO (10);
         CREATE TABLE mid PARTITION OF p FOR VALUES FROM (10) TO (50) PARTITION BY HASH (id);
         CREATE TABLE even PARTITION OF mid FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE odd PARTITION OF mid FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE TABLE rest PARTITION OF p DEFAULT;
         INSERT INTO p SELECT n, 'row ' || n FROM generate_series(1, 60) n;
         GRANT SELECT ON p, odd TO reader",
    )
    .await;
    let mut reader = fixture.connect_as_reader().await;
    let p = read_table(&reader, "p").await;
    assert!(p.row_key.is_ok() && p.leaves.len() == 4);
    for (index, leaf) in p.leaves.iter().enumerate() {
        let expected =
            fixture.postgres.query_rows(&format!("SELECT id, v FROM {}", leaf.name)).await;
        assert_eq!(read_text_rows(&mut reader, &create_full_read(&p, index)).await, expected);
    }
    let keys = [5, 55].map(|id: i32| vec![id.to_be_bytes().to_vec()]);
    let selection = Selection::Keys { columns: &p.columns[..1], keys: &keys };
    assert_eq!(
        reader
            .read_leaf(&LeafReadRequest { selection, ..create_full_read(&p, 0) })
            .await
            .unwrap()
            .row_count,
        1
    );

    let lock_holder = fixture.postgres.connect_client().await;
    lock_holder.run("BEGIN; LOCK rest").await;
    assert_eq!(reader.read_leaf(&create_full_read(&p, 0)).await.unwrap().row_count, 9);
    assert!(matches!(
        reader.read_leaf(&create_full_read(&p, 3)).await,
        Err(ReadError::LockNotAvailable)
    ));
    lock_holder.run("ROLLBACK; ALTER TABLE p DETACH PARTITION closed.low").await;
    assert!(matches!(
        reader.read_leaf(&create_full_read(&p, 0)).await,
        Err(ReadError::SchemaChanged)
    ));
}

async fn reads_in_a_transaction_share_one_snapshot(mut fixture: SourceFixture) {
    fixture.run(THOUSAND_ROWS).await;
    let t = fixture.read_table("t").await;
    let snapshot_position = fixture.connection.begin_snapshot().await.unwrap();
    fixture.run("DELETE FROM t WHERE id > 10").await;
    let chunk = fixture.connection.read_leaf(&create_full_read(&t, 0)).await.unwrap();
    assert_eq!(
        (chunk.row_count, chunk.snapshot_position.snapshot),
        (1000, snapshot_position.snapshot)
    );
    assert_no_locks(&fixture).await;

    fixture.run("ALTER TABLE t ALTER v TYPE text USING v || '!'").await;
    let rewritten_table = super::read_table(&fixture.connect_as_reader().await, "t").await;
    for table in [&t, &rewritten_table] {
        assert!(matches!(
            fixture.connection.read_leaf(&create_full_read(table, 0)).await,
            Err(ReadError::SchemaChanged)
        ));
    }
    fixture.connection.end_snapshot().await.unwrap();
    assert_eq!(
        fixture
            .connection
            .read_leaf(&create_full_read(&rewritten_table, 0))
            .await
            .unwrap()
            .row_count,
        10
    );
}

async fn read_never_waits_for_a_second_lock(fixture: SourceFixture) {
    fixture
        .run(
            "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id);
         CREATE TABLE leaf PARTITION OF p FOR VALUES IN (1); GRANT SELECT ON p TO reader",
        )
        .await;
    // The server logs each lock wait that exceeds `deadlock_timeout`.
    fixture.run_as_admin("ALTER ROLE reader SET deadlock_timeout = '50ms'").await;
    fixture.run_as_admin("ALTER ROLE reader SET log_lock_waits = on").await;
    let lock_holder = fixture.postgres.connect_client().await;
    for statement in ["LOCK ONLY p", "REINDEX INDEX leaf_pkey"] {
        let mut reader = fixture.connect_as_reader().await;
        let p = read_table(&reader, "p").await;
        lock_holder.run(&format!("BEGIN; {statement}")).await;
        assert!(matches!(
            reader.read_leaf(&create_full_read(&p, 0)).await,
            Err(ReadError::LockNotAvailable)
        ));
        lock_holder.run("ROLLBACK").await;
        assert!(!fixture.postgres.read_log().contains("still waiting for"), "{statement}");
    }
}
