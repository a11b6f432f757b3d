//! Physical standbys, promotion and switchover.

use super::Postgres;
use crate::process::run_command;
use crate::temp_directory::{TempDirectory, as_server_user};
use crate::wait::wait_until;

/// How logical slots are synchronized to a standby. All but `Off` need Postgres 17.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotSync {
    /// The standby has no copy of the slots.
    Off,
    /// The standby copies the slots, but a follower may get ahead of the standby.
    Asynchronous,
    /// The standby copies the slots, and `synchronized_standby_slots` keeps followers behind it.
    On,
}

impl Postgres {
    /// Starts a streaming standby of this server.
    pub async fn start_standby(&self, slot_sync: SlotSync) -> Postgres {
        let mut standby =
            Postgres::create_stopped_server(self.version, TempDirectory::new_for_server("standby"));
        self.create_standby_slot(&standby).await;
        let mut backup = as_server_user(self.version.build_command("pg_basebackup"));
        backup.args([
            "--checkpoint=fast",
            "--no-sync",
            "--no-manifest",
            "-d",
            &self.get_conninfo(),
        ]);
        backup.arg("-D").arg(standby.get_data_dir());
        run_command(backup).await.expect_success();
        standby.start_as_standby(self, slot_sync).await;
        standby
    }

    /// Waits until this standby has replayed all that the primary has flushed.
    pub async fn wait_for_replay(&self, primary: &Postgres) {
        let end_lsn = primary.query_value("SELECT pg_current_wal_flush_lsn()").await;
        self.wait_until_true(&format!("SELECT pg_last_wal_replay_lsn() >= '{end_lsn}'")).await;
    }

    /// Waits until this standby's copy of a logical slot would survive a promotion.
    /// The slot's consumer must be running, since the copy is kept only once the slot has moved.
    pub async fn wait_for_synced_slot(&self, primary: &Postgres, slot: &str) {
        let usable_slot_sql = format!(
            "SELECT FROM pg_replication_slots \
             WHERE slot_name = '{slot}' AND synced AND NOT temporary"
        );
        wait_until("the slot to be synchronised", async || {
            primary.query_rows("SELECT pg_log_standby_snapshot()").await;
            // A reload wakes the slot sync worker, which otherwise sleeps for up to 30 s.
            self.reload_config().await;
            !self.query_rows(&usable_slot_sql).await.is_empty()
        })
        .await;
    }

    /// Disconnects this standby from its primary, so that it receives no later commits.
    pub async fn stop_wal_receiver(&self) {
        self.set_option("primary_conninfo", "").await;
        self.wait_until_true("SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)").await;
    }

    pub async fn promote(&self) {
        assert_eq!(self.query_value("SELECT pg_promote()").await, "t", "the promotion timed out");
    }

    /// Stops this primary cleanly, promotes `standby`, and restarts this server as its standby. To
    /// switch back, call it with the two servers swapped.
    pub async fn switch_over_to(&mut self, standby: &Postgres, slot_sync: SlotSync) {
        self.stop().await;
        standby.promote().await;
        standby.create_standby_slot(self).await;
        // A local slot would block synchronizing the new primary's slot of the same name.
        self.remove_slot_files();
        self.start_as_standby(standby, slot_sync).await;
    }

    async fn start_as_standby(&mut self, primary: &Postgres, slot_sync: SlotSync) {
        self.directory.write_server_file("data/standby.signal", "");
        self.append_settings(&[
            ("primary_conninfo", &primary.get_conninfo()),
            ("primary_slot_name", &self.get_slot_name()),
            ("hot_standby_feedback", "on"),
            ("wal_receiver_status_interval", "1s"),
        ]);
        if slot_sync != SlotSync::Off {
            self.append_settings(&[
                ("sync_replication_slots", "on"),
                ("synchronized_standby_slots", ""),
            ]);
        }
        self.start_process().await;
        self.wait_until_true("SELECT status = 'streaming' FROM pg_stat_wal_receiver").await;
        if slot_sync == SlotSync::On {
            primary.set_option("synchronized_standby_slots", &self.get_slot_name()).await;
        }
    }

    async fn create_standby_slot(&self, standby: &Postgres) {
        let slot = standby.get_slot_name();
        self.query_rows(&format!("SELECT pg_create_physical_replication_slot('{slot}', true)"))
            .await;
    }

    /// The physical slot that this server uses on its primary.
    fn get_slot_name(&self) -> String {
        format!("standby_{}", self.port)
    }

    fn get_conninfo(&self) -> String {
        let host = self.get_socket_dir().display();
        format!("host='{host}' port={} user=postgres dbname=postgres", self.port)
    }
}
