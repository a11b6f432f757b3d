//! The replication stream, from the socket to parsed messages.

use outrigger_pg::SqlState;
use outrigger_pg::position::Lsn;
use outrigger_source::pgoutput::{self, Field, Message, Tuple};
use outrigger_source::{Frame, SourceError, StreamReader, StreamWriter, WatchedObjects};
use outrigger_testbed::{WAIT_TIMEOUT, wait_until};

use super::{SLOT_AND_PUBLICATION_NAME, SourceFixture};

on_15_and_18!(SourceFixture =>
    changes_arrive_and_are_acknowledged,
    missing_publication_ends_the_stream
);

async fn start_stream(fixture: &SourceFixture, is_binary: bool) -> (StreamReader, StreamWriter) {
    fixture.run("CREATE TABLE t (id int PRIMARY KEY, at timestamptz, v text)").await;
    fixture.publish_tables(&["t"]).await;
    let mut replication = fixture.server.connect_replication().await.unwrap();
    let start_lsn = replication.create_slot(SLOT_AND_PUBLICATION_NAME, false).await.unwrap();
    replication
        .start_replication(
            SLOT_AND_PUBLICATION_NAME,
            SLOT_AND_PUBLICATION_NAME,
            start_lsn,
            is_binary,
        )
        .await
        .unwrap()
        .split()
}

fn format_tuple(tuple: Tuple<'_>) -> String {
    let fields = tuple.iter().map(|field| match field {
        Field::Text(long_text) if long_text.len() > 100 => format!("{} bytes", long_text.len()),
        Field::Text(text) => String::from_utf8_lossy(text).into(),
        other => format!("{other:?}"),
    });
    fields.collect::<Vec<_>>().join("|")
}

/// Returns the formatted changes of the next transaction, and its end LSN.
async fn read_transaction(reader: &mut StreamReader) -> Result<(Vec<String>, Lsn), SourceError> {
    let mut changes = Vec::new();
    loop {
        let frames = tokio::time::timeout(WAIT_TIMEOUT, reader.read_frames()).await.unwrap()?;
        for frame in frames.iter() {
            let Frame::Data { message, .. } = frame? else { continue };
            changes.push(match pgoutput::parse(message)? {
                Message::Insert { new, .. } => format!("insert {}", format_tuple(new)),
                Message::Update { old, new, .. } => {
                    format!("{:?} to {}", old.map(format_tuple), format_tuple(new))
                }
                Message::Delete { old, .. } => format!("delete {}", format_tuple(old)),
                Message::Truncate { relations } => format!("truncate {}", relations.len()),
                Message::Commit { end_lsn } => return Ok((changes, end_lsn)),
                _ => continue,
            });
        }
    }
}

async fn changes_arrive_and_are_acknowledged(mut fixture: SourceFixture) {
    let (mut reader, mut writer) = start_stream(&fixture, false).await;
    fixture.run(
        "INSERT INTO t VALUES (1, '2020-02-01 09:00', repeat('é', 3000000)); UPDATE t SET id = 2;
         DELETE FROM t; TRUNCATE t; INSERT INTO t (id, v) SELECT n, 'é' FROM generate_series(1, 20000) n",
    )
    .await;
    let (changes, commit_lsn) = read_transaction(&mut reader).await.unwrap();
    let expected = [
        "insert 1|2020-02-01 00:00:00+00|6000000 bytes",
        "Some(\"1|Null|Null\") to 2|2020-02-01 00:00:00+00|Unchanged",
        "delete 2|Null|Null",
        "truncate 1",
    ];
    assert_eq!(changes[..4], expected);
    assert!(changes[4..].iter().cloned().eq((1..=20000).map(|n| format!("insert {n}|Null|é"))));

    // After `flush_wal`, the stream reaches the WAL that an open transaction left unflushed.
    let other_client = fixture.postgres.connect_client().await;
    other_client.run("BEGIN; CREATE TABLE unflushed ()").await;
    let probe = fixture
        .connection
        .probe_freshness(SLOT_AND_PUBLICATION_NAME, &WatchedObjects::default())
        .await
        .unwrap();
    fixture.connection.flush_wal().await.unwrap();
    wait_until("a keepalive past the insert position", async || {
        writer.send_status_update(commit_lsn, commit_lsn, true).await.unwrap();
        reader.read_frames().await.unwrap().iter().any(|frame| {
            matches!(frame, Ok(Frame::Keepalive { wal_end, .. }) if wal_end >= probe.snapshot_position.insert_lsn)
        })
    })
    .await;
    fixture
        .postgres
        .wait_until_true(&format!(
            "SELECT confirmed_flush_lsn = '{commit_lsn}' FROM pg_replication_slots"
        ))
        .await;

    let holder = fixture
        .connection
        .read_slot(SLOT_AND_PUBLICATION_NAME)
        .await
        .unwrap()
        .unwrap()
        .holder
        .unwrap();
    assert!(Some(holder.pid) == probe.slot_active_pid && holder.description.contains("outrigger"));
    let second_stream = fixture
        .server
        .connect_replication()
        .await
        .unwrap()
        .start_replication(SLOT_AND_PUBLICATION_NAME, SLOT_AND_PUBLICATION_NAME, commit_lsn, false)
        .await;
    assert!(second_stream.is_err_and(|error| error.get_sqlstate()
        == Some(SqlState::OBJECT_IN_USE)
        && error.is_transient()));

    let read_until_closed = async {
        while let Ok(frames) =
            reader.read_frames().await.inspect_err(|error| assert!(error.is_transient()))
        {
            if let Some(Ok(Frame::Keepalive { wal_end, .. })) = frames.iter().last() {
                _ = writer.send_status_update(wal_end, wal_end, false).await;
            }
        }
    };
    tokio::join!(fixture.postgres.stop(), read_until_closed);
}

async fn missing_publication_ends_the_stream(fixture: SourceFixture) {
    let (mut reader, _writer) = start_stream(&fixture, true).await;
    fixture.run("INSERT INTO t VALUES (1)").await;
    let (changes, _) = read_transaction(&mut reader).await.unwrap();
    assert_eq!(changes, ["insert Binary([0, 0, 0, 1])|Null|Null"]);
    fixture.connection.drop_publication(SLOT_AND_PUBLICATION_NAME).await.unwrap();
    fixture.run("INSERT INTO t VALUES (2)").await;
    fixture.publish_tables(&["t"]).await;
    fixture.run("INSERT INTO t VALUES (3)").await;
    for _ in ["first read", "repeated read"] {
        assert_eq!(
            read_transaction(&mut reader).await.unwrap_err().get_sqlstate(),
            Some(SqlState::UNDEFINED_OBJECT)
        );
    }
}

/// Fails to compile if one of these futures is not `Send`, as a spawned task requires.
#[expect(dead_code)]
fn assert_futures_are_send(
    source: &outrigger_source::Source,
    read: &outrigger_source::LeafReadRequest<'_>,
    (mut reader, mut writer): (StreamReader, StreamWriter),
) -> impl Send {
    async move {
        let (server, mut connection) = source.connect_to_primary().await?;
        server.connect_replication().await?.create_slot(SLOT_AND_PUBLICATION_NAME, false).await?;
        _ = (
            connection.read_catalog(SLOT_AND_PUBLICATION_NAME, &[]).await,
            connection.probe_freshness(SLOT_AND_PUBLICATION_NAME, &WatchedObjects::default()).await,
            connection.read_slot(SLOT_AND_PUBLICATION_NAME).await,
        );
        _ = (
            connection.publish_tables(SLOT_AND_PUBLICATION_NAME, &[], &[]).await,
            connection.find_failover_blocker(SLOT_AND_PUBLICATION_NAME).await,
        );
        _ = (
            connection.begin_snapshot().await,
            connection.read_leaf_ends(&[]).await,
            connection.list_blockers(0).await,
        );
        _ = (reader.read_frames().await, writer.send_status_update(Lsn(0), Lsn(0), false).await);
        connection.read_leaf(read).await.map(drop)
    }
}
