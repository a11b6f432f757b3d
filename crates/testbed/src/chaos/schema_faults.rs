//! Faults in which DDL or a publication change happens during a writing transaction.

use std::time::Duration;

use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::counters::format_indexes;
use super::fault::OBSERVATION_DELAY;
use crate::wait::wait_until_ok;

/// The follower may postpone a change of the publication until the writer has ended.
const PUBLICATION_TIMEOUT: Duration = Duration::from_millis(500);

impl Cluster<'_> {
    pub async fn redeclare_index_during_transaction(&self, duration: Duration) {
        self.commit_and_read_mark().await;
        let writer = self.primary.connect_client().await;
        let increment = "UPDATE counters SET value = value + 1 WHERE id = 1";
        writer.run(&format!("BEGIN; {increment}; INSERT INTO counters VALUES (100, 0)")).await;
        self.reload_indexes(false).await;
        self.wait_for_publication(false).await;
        writer.run(&format!("{increment}; DELETE FROM counters WHERE id = 100")).await;
        let commit = async {
            self.wait_for_publication(true).await;
            self.primary.run("UPDATE counters SET value = value + 1 WHERE id = 2").await;
            sleep(duration).await;
            writer.run("COMMIT").await;
        };
        tokio::join!(self.reload_indexes(true), commit);
    }

    async fn reload_indexes(&self, has_counters: bool) {
        wait_until_ok("the reload", async || {
            let output = self.outrigger.reload_indexes(&format_indexes(has_counters)).await;
            if output.code == Some(0) { Ok(()) } else { Err(output.stderr) }
        })
        .await;
    }

    async fn wait_for_publication(&self, has_counters: bool) {
        let condition = format!(
            "SELECT (count(*) > 0) = {has_counters} FROM pg_publication_tables
             WHERE tablename = 'counters'"
        );
        let _ = timeout(PUBLICATION_TIMEOUT, self.primary.wait_until_true(&condition)).await;
    }

    /// Commits one transaction that changes rows of `marks` and then runs DDL on it. Applying the
    /// rows without the DDL gives a state that is not a valid version.
    pub async fn commit_rows_and_ddl(&self, rng: &mut SmallRng) {
        // The WAL sender has the table cached after this, and sends no Relation message.
        self.commit_and_read_mark().await;
        let version = self.oracle.allocate_version();
        let migration = if rng.random_bool(0.5) {
            format!(
                "UPDATE marks SET version = -1 WHERE id = 1;
                 ALTER TABLE marks ALTER version TYPE int USING {version}"
            )
        } else {
            format!(
                "CREATE TABLE replacement (LIKE marks INCLUDING ALL);
                 WITH moved AS (DELETE FROM marks RETURNING id)
                 INSERT INTO replacement SELECT id, {version} FROM moved;
                 DROP TABLE marks;
                 ALTER TABLE replacement RENAME TO marks"
            )
        };
        self.primary.run(&migration).await;
        self.oracle.set_committed_version(version);
        sleep(OBSERVATION_DELAY).await;
    }
}
