//! The schema that holds the lease.

use super::lease_group::wait_for_lease;
use super::*;

const MIGRATION_FILES: [&str; 2] = [
    include_str!("../../migrations/0001_history.sql"),
    include_str!("../../migrations/0002_leases.sql"),
];
const MIGRATION_HISTORY_QUERY: &str =
    "SELECT version, length(checksum) FROM outrigger.migrations ORDER BY 1";

#[tokio::test]
async fn followers_that_start_together_migrate_once_and_only_in_a_group() {
    let fixture = SearchFixture::new("migrated", TABLE, "(v)").await;
    let mut standalone_follower = fixture.start_follower().await;
    assert_eq!(
        fixture.postgres.query_value("SELECT to_regnamespace('outrigger') IS NULL").await,
        "t"
    );
    standalone_follower.terminate().await;
    standalone_follower.run_cli(&["teardown", "--yes"]).await.expect_success();

    let mut members =
        ["a", "b", "c"].map(|name| fixture.create_group_member(name, fixture.cluster.get_port()));
    members.iter_mut().for_each(|member| member.set_option("lease_timeout", "1min").start());
    for member in &members {
        assert_eq!(member.wait_until_ready().await["lease"]["epoch"], 1);
        assert!(!member.read_log().contains("lease cannot"), "{}", member.read_log());
    }
    assert_eq!(
        fixture.postgres.query_rows(MIGRATION_HISTORY_QUERY).await,
        create_rows(&[&["1", "64"], &["2", "64"]])
    );
}

#[tokio::test]
async fn manually_applied_schema_is_accepted_and_unknown_schema_is_refused() {
    let fixture = SearchFixture::new("adopted", TABLE, "(v)").await;
    let (admin, mut outrigger) = (
        fixture.postgres.connect_admin().await,
        fixture.create_group_member("a", fixture.cluster.get_port()),
    );
    admin.run(&MIGRATION_FILES.concat()).await;
    let check_output = outrigger.run_cli(&["check", "--json"]).await;
    assert!(
        check_output.code == Some(1) && check_output.stdout.contains("GRANT USAGE"),
        "{check_output:?}"
    );
    admin
        .run(
            "GRANT USAGE ON SCHEMA outrigger TO app;
             GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA outrigger TO app",
        )
        .await;
    outrigger.run_cli(&["check"]).await.expect_success();
    outrigger.start();
    wait_for_lease(&outrigger).await;
    assert_eq!(
        fixture.postgres.query_rows(MIGRATION_HISTORY_QUERY).await,
        create_rows(&[&["1", "64"], &["2", "64"]])
    );
    outrigger.terminate().await;

    for (change, expected) in [
        ("UPDATE outrigger.migrations SET checksum = 'edited' WHERE version = 2", "checksum"),
        ("INSERT INTO outrigger.migrations (version) VALUES (3)", "has version 3"),
    ] {
        admin.run(change).await;
        let (code, log) = outrigger.run_to_exit().await;
        assert!(code == Some(1) && log.contains(expected), "{log}");
    }
}

#[tokio::test]
async fn statements_of_the_privilege_remedy_work_in_each_state_of_the_schema() {
    let fixture = SearchFixture::new("granted", TABLE, "(v)").await;
    let (admin, mut outrigger) = (
        fixture.postgres.connect_admin().await,
        fixture.create_group_member("a", fixture.cluster.get_port()),
    );
    let database = Postgres::DATABASE;
    // The publication needs CREATE on the database too, so it is created first.
    outrigger.start_and_wait_until_ready().await;
    outrigger.terminate().await;
    admin.run(&format!("REVOKE CREATE ON DATABASE {database} FROM app")).await;
    for setup in
        ["SELECT", "CREATE SCHEMA outrigger", MIGRATION_FILES[0], &MIGRATION_FILES.concat()]
    {
        admin.run(&format!("DROP SCHEMA outrigger CASCADE; {setup}")).await;
        let report = outrigger.run_cli(&["check", "--json"]).await.parse_json();
        let mut remedies =
            report["problems"].as_array().unwrap().iter().map(|value| &value["remedy"]);
        let statements =
            remedies.find_map(|value| value.as_str()?.strip_prefix("as an administrator: "));
        admin.run(statements.unwrap_or_else(|| panic!("{setup}: {report}"))).await;
        outrigger.start();
        wait_for_lease(&outrigger).await;
        outrigger.terminate().await;
    }
}
