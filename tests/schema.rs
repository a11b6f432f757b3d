//! Schema changes, partitions and changes to the indexes file.

use crate::support::*;

mod columns;
mod loads;
mod partitions;
mod publication;
mod publishing;
mod random;
mod reload;
mod reverted_ddl;
mod tables;
mod type_members;
mod visibility;
mod waits;

const VERSIONS: [Version; 2] = [Version::V15, Version::V18];

/// The `ingress_deadline` for strong lookups that must succeed. The default can expire under CPU
/// load.
const INGRESS_DEADLINE: &str = "30s";

async fn start_fixture(version: Version, schema: &str, indexes: &str) -> FollowerFixture {
    let postgres = Postgres::builder().with_version(version).start().await;
    let mut fixture = FollowerFixture::prepare(postgres, schema, indexes).await;
    fixture.outrigger.set_option("ingress_deadline", INGRESS_DEADLINE);
    fixture.outrigger.start_and_wait_until_ready().await;
    fixture
}

/// Whether the follower is running during a migration, or detects the migration after a restart.
#[derive(Clone, Copy, Debug)]
enum FollowerState {
    Running,
    Stopped,
}

const FOLLOWER_STATES: [FollowerState; 2] = [FollowerState::Running, FollowerState::Stopped];

impl FollowerFixture {
    /// Runs each of `statements` in its own transaction, with the follower in `follower_state`.
    async fn run_migration(&mut self, follower_state: FollowerState, statements: &[&str]) {
        if let FollowerState::Stopped = follower_state {
            self.outrigger.terminate().await;
        }
        for statement in statements {
            self.run(statement).await;
        }
        if let FollowerState::Stopped = follower_state {
            self.outrigger.start();
        }
    }

    async fn get_build_count(&self, index: &str) -> u64 {
        self.outrigger.wait_until_ready().await.get_build_count(index)
    }

    async fn get_loaded_row_count(&self) -> u64 {
        self.outrigger.get_status().await["counters"]["loaded_rows"]
            .as_u64()
            .expect("`loaded_rows` is an integer")
    }

    /// Waits until the state of `index` is `blocked`, and returns its `reason`.
    async fn wait_until_blocked(&self, index: &str) -> String {
        let is_blocked = |status: &Status| status.get_index(index)["state"] == "blocked";
        self.outrigger.wait_for_status("a blocked index", is_blocked).await.get_index(index)["reason"]
            .to_string()
    }

    async fn wait_until_load_waits_for_writer(&self) {
        let is_waiting =
            |status: &Status| status["reason"].to_string().contains("waits for transaction");
        self.outrigger.wait_for_status("the load to wait", is_waiting).await;
    }

    async fn assert_verify_succeeds(&self) {
        self.outrigger.wait_until_ready().await;
        let output = self.outrigger.run_cli(&["verify"]).await;
        assert_eq!(output.code, Some(0), "{output:?}");
    }

    async fn list_published_tables(&self) -> Rows {
        self.postgres.query_rows("SELECT tablename FROM pg_publication_tables ORDER BY 1").await
    }
}
