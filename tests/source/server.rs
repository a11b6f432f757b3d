//! The server's settings, slots and open transactions.

use outrigger_pg::SqlState;
use outrigger_pg::position::Xid;
use outrigger_source::{ServerRequirements, SqlConnection, WatchedObjects};
use outrigger_testbed::{Postgres, SlotSync, wait_until, wait_until_ok};

use super::{SLOT_AND_PUBLICATION_NAME, SourceFixture, connect_as_role};

on_15_and_18!(SourceFixture =>
    open_write_transactions_are_listed,
    slot_creation_can_be_cancelled,
    invalidated_slot_reports_max_slot_wal_keep_size
);

async fn list_diagnostics(connection: &SqlConnection, allow_unbounded_wal: bool) -> Vec<String> {
    let diagnostics = connection
        .check_server(&ServerRequirements { slot: SLOT_AND_PUBLICATION_NAME, allow_unbounded_wal })
        .await;
    diagnostics.unwrap().iter().map(ToString::to_string).collect()
}

#[tokio::test]
async fn all_diagnostics_are_reported_together() {
    let settings = [
        ("wal_level", "replica"),
        ("max_replication_slots", "0"),
        ("max_wal_senders", "0"),
        ("max_slot_wal_keep_size", "-1"),
        ("synchronous_standby_names", "ANY 1 (a, *)"),
        ("synchronous_commit", "local"),
    ];
    let builder = settings
        .iter()
        .fold(Postgres::builder(), |builder, (name, value)| builder.with_setting(name, value));
    let postgres = builder.start().await;
    let admin = postgres.connect_admin().await;
    admin.run("ALTER ROLE app NOREPLICATION").await;
    admin.run("CREATE DATABASE raw ENCODING SQL_ASCII LOCALE 'C' LOCALE_PROVIDER libc TEMPLATE template0").await;
    let (_, connection) = connect_as_role(&postgres, "app&dbname=raw").await;
    let diagnostics = list_diagnostics(&connection, false).await;
    let causes = settings[..5].iter().map(|(name, _)| *name).chain(["REPLICATION;", "SQL_ASCII"]);
    for cause in causes {
        assert_eq!(
            diagnostics.iter().filter(|diagnostic| diagnostic.contains(cause)).count(),
            1,
            "{cause}"
        );
    }
    assert_eq!((diagnostics.len(), list_diagnostics(&connection, true).await.len()), (7, 6));
    assert!(
        connection
            .probe_freshness(SLOT_AND_PUBLICATION_NAME, &WatchedObjects::default())
            .await
            .unwrap()
            .is_synchronous_standby
    );
}

#[tokio::test]
async fn each_unmet_failover_requirement_is_reported() {
    let primary = Postgres::builder()
        .with_version(outrigger_testbed::Version::V18)
        .with_setting("max_replication_slots", "2")
        .start()
        .await;
    let (server, connection) = connect_as_role(&primary, "app").await;
    let get_failover_reason = async || {
        connection
            .find_failover_blocker(SLOT_AND_PUBLICATION_NAME)
            .await
            .unwrap()
            .unwrap_or_default()
    };
    let mut replication = server.connect_replication().await.unwrap();
    replication.create_slot(SLOT_AND_PUBLICATION_NAME, false).await.unwrap();
    assert!(
        connection.supports_failover_slots()
            && get_failover_reason().await.contains("not a failover slot")
    );
    replication.set_failover(SLOT_AND_PUBLICATION_NAME, true).await.unwrap();
    assert!(get_failover_reason().await.contains("synchronized_standby_slots is empty"));
    connection.drop_slot(SLOT_AND_PUBLICATION_NAME).await.unwrap();

    let mut standby = primary.start_standby(SlotSync::On).await;
    replication.create_slot(SLOT_AND_PUBLICATION_NAME, true).await.unwrap();
    assert!(connection.read_slot(SLOT_AND_PUBLICATION_NAME).await.unwrap().unwrap().failover);
    assert_eq!(list_diagnostics(&connection, false).await, [""; 0]);
    wait_until("the standby to synchronize the slot", async || {
        standby.set_option("hot_standby_feedback", "on").await;
        get_failover_reason().await.is_empty()
    })
    .await;
    standby.stop().await;
    wait_until("the standby to be reported as disconnected", async || {
        get_failover_reason().await.contains("not connected")
    })
    .await;
}

async fn open_write_transactions_are_listed(fixture: SourceFixture) {
    fixture.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (id int)").await;
    let mut sessions = Vec::new();
    for statements in [
        "SAVEPOINT s; INSERT INTO t VALUES (1)",
        "INSERT INTO t VALUES (2)",
        "SELECT FROM t FOR UPDATE; INSERT INTO other VALUES (1)",
    ] {
        let client = fixture.postgres.connect_client().await;
        let xid = client.query_value("BEGIN; SELECT xid(pg_current_xact_id())").await;
        client.run(statements).await;
        sessions.push((client, Xid(xid.parse().unwrap())));
    }
    sessions[1].0.run("PREPARE TRANSACTION 'later'").await;
    let mut writers =
        fixture.connection.list_open_writers(&[fixture.read_table("t").await.oid]).await.unwrap();
    writers.sort_by_key(|xid| xid.0);
    assert_eq!(writers, [sessions[0].1, sessions[1].1]);

    sessions[0].0.run("COMMIT").await;
    assert_eq!(fixture.connection.filter_open_transactions(&writers).await.unwrap(), writers[1..]);
    let snapshot = fixture
        .connection
        .probe_freshness(SLOT_AND_PUBLICATION_NAME, &WatchedObjects::default())
        .await
        .unwrap()
        .snapshot_position
        .snapshot;
    assert!(snapshot.is_visible(writers[0]) && !snapshot.is_visible(writers[1]));
}

async fn slot_creation_can_be_cancelled(fixture: SourceFixture) {
    let writer = fixture.postgres.connect_client().await;
    let pid = writer.query_value("SELECT pg_backend_pid()").await;
    writer.run("BEGIN; SELECT pg_current_xact_id()").await;
    for sends_cancel_request in [true, false] {
        let mut replication = fixture.server.connect_replication().await.unwrap();
        let (backend, canceller) = (replication.get_backend_pid(), replication.get_canceller());
        let interrupt = async {
            let blocker = wait_until_ok("a blocker", async || {
                fixture
                    .connection
                    .list_blockers(backend)
                    .await
                    .unwrap()
                    .pop()
                    .ok_or("no blocker is listed")
            });
            assert!(blocker.await.description.starts_with(&format!("backend {pid} (user app")));
            if sends_cancel_request {
                canceller.cancel().await;
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            created = replication.create_slot(SLOT_AND_PUBLICATION_NAME, false) => {
                assert_eq!(created.unwrap_err().get_sqlstate(), Some(SqlState::QUERY_CANCELED));
            }
            () = interrupt => {}
        }
        wait_until("the slot to be dropped", async || {
            fixture.connection.read_slot(SLOT_AND_PUBLICATION_NAME).await.unwrap().is_none()
        })
        .await;
    }
}

async fn invalidated_slot_reports_max_slot_wal_keep_size(fixture: SourceFixture) {
    let mut replication = fixture.server.connect_replication().await.unwrap();
    let start_lsn = replication.create_slot(SLOT_AND_PUBLICATION_NAME, false).await.unwrap();
    let slot = fixture.connection.read_slot(SLOT_AND_PUBLICATION_NAME).await.unwrap().unwrap();
    assert_eq!(
        (slot.confirmed_flush_lsn, &slot.invalidation_reason, &slot.holder),
        (Some(start_lsn), &None, &None)
    );
    assert_eq!((slot.database.as_deref(), slot.plugin.as_deref()), (Some("app"), Some("pgoutput")));
    assert!(slot.retained_bytes.is_some() && slot.headroom_bytes > Some(1 << 30));

    // The synchronous standby does not exist, so `flush_wal` returns only if its commit does not
    // wait for a standby.
    fixture.postgres.set_option("synchronous_standby_names", "absent").await;
    fixture.postgres.set_option("max_slot_wal_keep_size", "0").await;
    let invalidation_reason = wait_until_ok("the slot to be invalidated", async || {
        fixture.connection.flush_wal().await.unwrap();
        fixture.run_as_admin("SELECT pg_switch_wal(); CHECKPOINT").await;
        fixture
            .connection
            .read_slot(SLOT_AND_PUBLICATION_NAME)
            .await
            .unwrap()
            .unwrap()
            .invalidation_reason
            .ok_or("the slot is still valid")
    });
    assert!(invalidation_reason.await.contains("max_slot_wal_keep_size"));
    for _ in ["existing", "already dropped"] {
        fixture.connection.drop_slot(SLOT_AND_PUBLICATION_NAME).await.unwrap();
        assert_eq!(fixture.connection.read_slot(SLOT_AND_PUBLICATION_NAME).await.unwrap(), None);
    }
}
