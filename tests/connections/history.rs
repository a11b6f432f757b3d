//! A source on a timeline whose history file is missing.

use super::*;
use crate::support::{FollowerFixture, INDEX, TABLE};

#[tokio::test]
async fn missing_history_file_causes_one_rebuild_and_then_resumes() {
    let primary = Postgres::start().await;
    let promoted_standby = primary.start_standby(SlotSync::Off).await;
    promoted_standby.promote().await;
    promoted_standby.connect_admin().await.run("CHECKPOINT").await;
    let mut fixture = FollowerFixture::start_on(promoted_standby, TABLE, INDEX).await;
    fixture.outrigger.terminate().await;
    fs::remove_file(fixture.postgres.get_data_dir().join("pg_wal/00000002.history")).unwrap();

    // The first start cannot prove that the source's timeline 2 is the stored timeline 2, so it
    // rebuilds. The second start can, so it resumes.
    for id in 1..=2 {
        fixture.run(&format!("INSERT INTO t VALUES ({id}, 'a')")).await;
        fixture.outrigger.start_and_wait_until_ready().await;
        assert_eq!(
            fixture.assert_matches("SELECT id FROM t WHERE v = 'a' ORDER BY id").await.len(),
            id
        );
        fixture.assert_build_count(2).await;
        fixture.outrigger.terminate().await;
    }
}
