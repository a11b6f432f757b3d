//! The problems, warnings and remedies that `check` reports.

use super::*;

#[tokio::test]
async fn check_lists_every_problem_with_its_remedy() {
    let postgres = Postgres::builder()
        .with_version(Version::V18)
        .with_setting("wal_level", "replica")
        .with_setting("max_replication_slots", "0")
        .with_setting("max_slot_wal_keep_size", "-1")
        .with_setting("synchronous_standby_names", "*")
        .with_setting("synchronous_commit", "local");
    let schema = "CREATE TABLE keyless (v text); CREATE TABLE t (id int PRIMARY KEY, v text);
                  CREATE TABLE secret (id int PRIMARY KEY, v text);
                  ALTER TABLE secret ENABLE ROW LEVEL SECURITY";
    let indexes = "CREATE INDEX a ON keyless (v);\nCREATE INDEX b ON secret (v);\n\
                   CREATE INDEX c ON t (typo);\nCREATE INDEX d ON absent (v);";
    let mut fixture = FollowerFixture::prepare(postgres.start().await, schema, indexes).await;
    fixture.postgres.connect_admin().await.run("ALTER ROLE app NOREPLICATION").await;
    fixture.outrigger.set_option("indexes", "indexes.sql");

    let output = fixture.outrigger.run_cli(&["check"]).await;
    assert_eq!(output.code, Some(1), "{output:?}");
    insta::assert_snapshot!("text", output.stdout.split("  disk").next().unwrap());
    let json = fixture.outrigger.run_cli(&["check", "--json"]).await.parse_json();
    insta::assert_json_snapshot!("json", to_json_shape(&json));
    assert!(!fixture.outrigger.get_data_dir().exists());

    let (code, log) = fixture.outrigger.run_to_exit().await;
    assert_ne!(code, Some(0));
    // `run` exits after it reports the server's problems, which are the first five.
    for problem in &json["problems"].as_array().unwrap()[..5] {
        assert!(log.contains(problem["reason"].as_str().unwrap()), "{problem}\n{log}");
    }
    fixture.assert_no_slot_or_publication().await;
}

#[tokio::test]
async fn check_prints_publication_sql_when_role_lacks_privileges() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let admin = fixture.postgres.connect_admin().await;
    admin
        .run("CREATE ROLE reader LOGIN REPLICATION PASSWORD 'pw'; GRANT SELECT ON t TO reader")
        .await;
    fixture
        .outrigger
        .set_option("source", fixture.postgres.get_url().replace("app:app-secret", "reader:pw"));

    let output = fixture.outrigger.run_cli(&["check"]).await;
    assert_output_contains(&output, 1, "Not ready: 1 problem");
    let statements = output.stdout.lines().filter(|line| line.contains(" PUBLICATION "));
    admin.run(&statements.collect::<String>()).await;
    assert_output_contains(&fixture.outrigger.run_cli(&["check"]).await, 0, "Ready:");

    fixture.outrigger.start_and_wait_until_ready().await;
    fixture.run("INSERT INTO t VALUES (1, 'a')").await;
    assert_eq!(
        fixture.assert_matches("SELECT id FROM t WHERE v = 'a'").await,
        create_rows(&[&["1"]])
    );
    assert_output_contains(&fixture.outrigger.run_cli(&["check"]).await, 0, "Ready:");
    fixture.outrigger.terminate().await;
    fixture.outrigger.run_cli(&["teardown", "--yes"]).await.expect_success();
    fixture.assert_no_slot_or_publication().await;
}

#[tokio::test]
async fn check_reports_unreachable_source_and_unwritable_data_directory() {
    let closed_port = Port::reserve();
    let outrigger =
        Outrigger::new(BINARY, &Postgres::format_url(&[closed_port.get_number()]), INDEX);
    let output = outrigger.run_cli(&["check", "--data-dir", "indexes.sql/data"]).await;
    assert_output_contains(&output, 1, "1. cannot connect to");
    assert_output_contains(&output, 1, "2. cannot write to indexes.sql: Not a directory");
}

#[tokio::test]
async fn new_data_directory_does_not_reuse_slot_of_another_follower() {
    let schema = format!("{TABLE} CREATE TABLE u (id int PRIMARY KEY, v text)");
    let mut fixture = FollowerFixture::start(&schema, INDEX).await;
    let mut second_follower =
        Outrigger::new(BINARY, &fixture.postgres.get_url(), "CREATE INDEX ON u (v)");
    assert_output_contains(
        &second_follower.run_cli(&["check"]).await,
        1,
        "outrigger_main is in use by",
    );
    fixture.outrigger.terminate().await;
    let slot_inactive_sql = "SELECT NOT active FROM pg_replication_slots";
    fixture.postgres.wait_until_true(slot_inactive_sql).await;

    let remedy = "use another --name, or run `outrigger teardown`";
    assert_output_contains(&second_follower.run_cli(&["check"]).await, 1, remedy);
    let (code, log) = second_follower.run_to_exit().await;
    assert!(code == Some(1) && log.contains(remedy), "{code:?} {log}");
    let wrong_name_output =
        second_follower.run_cli(&["teardown", "--name", "mian", "--data-dir", "gone"]).await;
    assert_output_contains(
        &wrong_name_output,
        0,
        "- the slot outrigger_main (--name main) - the publication",
    );
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture.assert_build_count(1).await;

    fixture.outrigger.terminate().await;
    fixture.postgres.wait_until_true(slot_inactive_sql).await;
    std::fs::remove_dir_all(fixture.outrigger.get_data_dir()).unwrap();
    assert_output_contains(&fixture.outrigger.run_cli(&["check"]).await, 0, "Ready:");
    fixture.outrigger.start_and_wait_until_ready().await;
}

#[tokio::test]
async fn check_reports_all_errors_in_indexes_file_and_settings() {
    let indexes = "CREATE UNIQUE INDEX a ON t (v);\nCREATE INDEX b ON t (typo);\nDROP INDEX c;";
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, indexes).await;
    fixture.outrigger.set_option("all_columns", "t,tt").set_env("OUTRIGGER_MEMROY", "1GB");
    let warnings = ["`all_columns` names public.tt, which", "OUTRIGGER_MEMROY is ignored"];
    let output = fixture.outrigger.run_cli(&["check", "--listen", "0.0.0.0:1"]).await;
    let problems = ["4 problems", "line 1", "line 2", "line 3", "beyond loopback"];
    problems.iter().chain(&warnings).for_each(|text| assert_output_contains(&output, 1, text));

    fixture.outrigger.write_indexes(INDEX);
    let output =
        fixture.outrigger.run_cli(&["check", "--tls-cert", "no.pem", "--tls-key", "no.pem"]).await;
    assert_output_contains(&output, 1, "cannot use no.pem for TLS");
    fixture.outrigger.start_and_wait_until_ready().await;
    let log = fixture.outrigger.read_log();
    assert!(
        warnings.iter().all(|warning| log.contains(warning)) && !log.contains("public.t,"),
        "{log}"
    );

    for command in ["check", "advise"] {
        let output = fixture.outrigger.run_cli(&[command, &fixture.postgres.get_url()]).await;
        assert_output_contains(&output, 2, "pass it with --source");
        assert!(!output.stderr.contains(Postgres::PASSWORD));
    }
}
