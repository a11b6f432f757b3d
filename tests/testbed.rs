//! The properties of the testbed that the other tests rely on.

use std::time::Duration;

use crate::support::*;

#[tokio::test]
async fn every_version_has_a_non_superuser_role_and_a_linguistic_collation() {
    for version in Version::ALL {
        let mut postgres = Postgres::builder().with_version(version).start().await;
        postgres.run(TABLE).await;
        postgres.crash().await;
        postgres.start_process().await;
        let properties_query =
            "SELECT current_setting('server_version_num')::int / 10000, 'a' < 'B',
                            current_setting('is_superuser'), count(*) FROM t";
        let expected = create_rows(&[&[&version.to_string(), "t", "off", "0"]]);
        assert_eq!(postgres.connect_client().await.query_rows(properties_query).await, expected);

        let (pid, data_directory) = (postgres.get_pid(), postgres.get_data_dir());
        drop(postgres);
        assert!(!data_directory.exists() && !std::fs::exists(format!("/proc/{pid}")).unwrap());
    }
}

#[tokio::test]
async fn libpq_accepts_the_certificates() {
    let authority = CertificateAuthority::generate();
    let postgres = Postgres::builder()
        .with_tls(&authority)
        .with_hba_line("hostssl all app all cert")
        .start()
        .await;
    let identity = authority.issue_certificate(Postgres::USER);
    let mut psql = postgres.build_command("psql");
    psql.env("PGHOST", "localhost").env("PGSSLMODE", "verify-full");
    psql.env("PGSSLROOTCERT", authority.get_root_certificate_path());
    psql.env("PGSSLCERT", identity.certificate).env("PGSSLKEY", identity.key);
    psql.args(["-XAtc", "SELECT system_user"]);
    assert!(run_command(psql).await.expect_success().starts_with("cert:CN=app"));
}

#[tokio::test]
async fn proxy_stalls_and_closes_connections() {
    let postgres = Postgres::start().await;
    let pooler = Pgbouncer::start(postgres.get_port(), &[]).await;
    let proxy = Proxy::start(pooler.get_port()).await;
    let client =
        Client::connect(&Postgres::format_url(&[proxy.get_port()]).parse().unwrap()).await.unwrap();
    proxy.stall_traffic();
    assert!(tokio::time::timeout(Duration::from_millis(200), client.run("")).await.is_err());
    proxy.resume_traffic();
    assert_eq!(client.query_value("SELECT 1").await, "1");
    proxy.close_connections();
    assert!(client.try_query_rows("SELECT 1").await.is_err());
}

#[tokio::test]
async fn synchronized_slot_survives_two_switchovers() {
    let mut primary = Postgres::builder().with_version(Version::V18).start().await;
    let mut standby = primary.start_standby(SlotSync::On).await;
    primary
        .query_rows("SELECT pg_create_logical_replication_slot('s', 'pgoutput', failover => true)")
        .await;
    for timeline in ["00000002", "00000003"] {
        let advance_slot = async {
            loop {
                primary
                    .query_rows("SELECT pg_replication_slot_advance('s', pg_current_wal_lsn())")
                    .await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            () = standby.wait_for_synced_slot(&primary, "s") => {}
            () = advance_slot => {}
        }
        primary.switch_over_to(&standby, SlotSync::On).await;
        std::mem::swap(&mut primary, &mut standby);
        let timeline_query = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)
                           FROM pg_replication_slots WHERE slot_name = 's'";
        assert_eq!(primary.query_value(timeline_query).await, timeline);
    }
}
