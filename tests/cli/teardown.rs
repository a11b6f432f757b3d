//! The `teardown` subcommand: its confirmation prompt and the objects that it removes.

use std::fs::{self, File};

use super::*;

async fn run_teardown_with_input(outrigger: &Outrigger, input: &str) -> Output {
    let mut command = outrigger.build_command(&["teardown"]);
    command.stdin(File::open(outrigger.get_directory().write_file("answer", input)).unwrap());
    run_command(command).await
}

#[tokio::test]
async fn teardown_prompts_and_removes_only_objects_of_the_follower() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    fixture.outrigger.set_option("name", "reports").start_and_wait_until_ready().await;
    fixture.outrigger.terminate().await;
    let unrelated_file = fixture.outrigger.get_data_dir().join("notes.txt");
    fs::write(&unrelated_file, "someone else's").unwrap();

    // `teardown` reads `name` and `source` from the data directory.
    fixture
        .outrigger
        .unset_option("name")
        .unset_option("source")
        .set_env("PGPASSWORD", Postgres::PASSWORD);
    let declined_output = run_teardown_with_input(&fixture.outrigger, "\n").await;
    assert_output_contains(&declined_output, 1, "- the slot outrigger_reports, which holds");
    assert_output_contains(
        &declined_output,
        1,
        "- the publication outrigger_reports - the indexes in",
    );
    assert_output_contains(&run_teardown_with_input(&fixture.outrigger, "").await, 2, "pass --yes");
    assert_eq!(
        fixture.postgres.query_value("SELECT count(*) FROM pg_replication_slots").await,
        "1"
    );

    assert_output_contains(
        &run_teardown_with_input(&fixture.outrigger, "Y\r\n").await,
        0,
        "Nothing of outrigger_reports is left",
    );
    fixture.assert_no_slot_or_publication().await;
    let remaining_paths =
        fs::read_dir(fixture.outrigger.get_data_dir()).unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(Vec::from_iter(remaining_paths), [unrelated_file]);
}

#[tokio::test]
async fn teardown_works_without_data_directory_but_rejects_active_slot() {
    let mut fixture = FollowerFixture::start(TABLE, INDEX).await;
    let missing_directory_arguments = ["teardown", "--yes", "--data-dir", "gone"];
    assert_output_contains(
        &fixture.outrigger.run_cli(&missing_directory_arguments).await,
        1,
        "is in use by",
    );
    fixture.assert_matches("SELECT id FROM t WHERE v = 'a'").await;

    fixture.outrigger.terminate().await;
    assert_output_contains(
        &fixture.outrigger.run_cli(&missing_directory_arguments).await,
        0,
        "is left",
    );
    fixture.assert_no_slot_or_publication().await;
    assert_output_contains(
        &fixture.outrigger.run_cli(&missing_directory_arguments).await,
        0,
        "Nothing of outrigger_main is on",
    );
    assert!(!fixture.outrigger.get_directory().join("gone").exists());
}

#[tokio::test]
async fn teardown_rejects_source_with_different_database() {
    let mut fixture = FollowerFixture::start(TABLE, INDEX).await;
    fixture.outrigger.terminate().await;
    fixture.postgres.connect_admin().await.run("CREATE DATABASE other").await;
    fixture.outrigger.set_option("source", fixture.postgres.get_url() + "?dbname=other");
    assert_output_contains(
        &fixture.outrigger.run_cli(&["teardown", "-y"]).await,
        1,
        "followed the database app",
    );
    let missing_directory_output =
        fixture.outrigger.run_cli(&["teardown", "-y", "--data-dir", "gone"]).await;
    assert_output_contains(&missing_directory_output, 1, "belongs to the database app");

    fixture
        .outrigger
        .set_option("source", fixture.postgres.get_url())
        .start_and_wait_until_ready()
        .await;
    fixture.assert_build_count(1).await;
}
