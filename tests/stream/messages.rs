//! Logical messages in the WAL: the follower's resume tokens, and those of other programs.

use crate::support::*;

#[tokio::test]
async fn a_long_logical_message_is_skipped_without_being_buffered() {
    let fixture = FollowerFixture::start(TABLE, INDEX).await;
    let initial_peak_bytes = read_peak_resident_bytes(fixture.outrigger.get_pid());
    fixture
        .run(
            "INSERT INTO t VALUES (1, 'a');
             SELECT pg_logical_emit_message(true, 'outbox', repeat('x', 60000000));
             SELECT pg_logical_emit_message(false, 'outbox', 'short');
             INSERT INTO t VALUES (2, 'a')",
        )
        .await;
    assert_eq!(fixture.assert_matches("SELECT id FROM t WHERE v = 'a'").await.len(), 2);
    assert!(read_peak_resident_bytes(fixture.outrigger.get_pid()) - initial_peak_bytes < 30e6);
}

#[tokio::test]
async fn check_names_the_grant_that_resume_tokens_need() {
    let fixture = FollowerFixture::prepare(
        Postgres::builder().with_version(Version::V18).start().await,
        TABLE,
        INDEX,
    )
    .await;
    let function = "FUNCTION pg_logical_emit_message(boolean,text,text,boolean)";
    fixture
        .postgres
        .connect_admin()
        .await
        .run(&format!("REVOKE EXECUTE ON {function} FROM PUBLIC"))
        .await;
    let report = fixture.outrigger.run_cli(&["check", "--json"]).await.parse_json();
    assert_eq!(report["problems"][0]["remedy"], format!("GRANT EXECUTE ON {function} TO app"));
}
