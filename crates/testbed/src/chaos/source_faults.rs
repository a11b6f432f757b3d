//! Faults in which the source's history changes, or a commit is flushed long before it is visible.

use std::time::{Duration, Instant};

use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::sleep;

use super::cluster::{Cluster, RebuildPolicy, SLOT};
use super::fault::{Fault, OBSERVATION_DELAY};
use super::marks;
use crate::postgres::{Postgres, SlotSync};

impl Cluster<'_> {
    async fn take_standby(&mut self) -> Postgres {
        match self.standby.take() {
            Some(standby) => standby,
            None => self.primary.start_standby(self.slot_sync).await,
        }
    }

    /// Stops `primary` from delaying commits and logical replication for its standby.
    async fn stop_waiting_for_standby(&self, primary: &Postgres) {
        primary.set_option("synchronous_standby_names", "").await;
        if self.slot_sync == SlotSync::On {
            primary.set_option("synchronized_standby_slots", "").await;
        }
    }

    pub async fn promote_standby(&mut self, fault: Fault, duration: Duration) -> RebuildPolicy {
        let standby = self.take_standby().await;
        let keeps_slot = self.slot_sync == SlotSync::On && fault != Fault::LossyFailover;
        if keeps_slot {
            self.outrigger.wait_until_ready().await;
            standby.wait_for_synced_slot(&self.primary, SLOT).await;
        }
        standby.wait_for_replay(&self.primary).await;
        if fault == Fault::LossyFailover {
            self.stop_waiting_for_standby(&self.primary).await;
            standby.stop_wal_receiver().await;
            let last_replicated_version = self.oracle.get_committed_version();
            let lost_version = self.commit_and_read_mark().await;
            self.abandoned_versions.push(lost_version);
            sleep(duration).await;
            self.oracle.set_committed_version(last_replicated_version);
        }
        // Open connections remain with the old primary until it stops.
        self.follower_proxy.set_target_port(standby.get_port());
        self.application_proxy.set_target_port(standby.get_port());
        if fault == Fault::Switchover {
            self.primary.stop().await;
        } else {
            self.primary.crash().await;
        }
        standby.promote().await;
        let former_primary = std::mem::replace(&mut self.primary, standby);
        if fault == Fault::FormerPrimary {
            self.restart_former_primary(former_primary).await;
        }
        if keeps_slot { RebuildPolicy::Forbidden } else { RebuildPolicy::Allowed }
    }

    async fn restart_former_primary(&mut self, mut former_primary: Postgres) {
        // The store is on the new timeline after this.
        self.commit_and_read_mark().await;
        former_primary.start_process().await;
        self.stop_waiting_for_standby(&former_primary).await;
        self.outrigger.terminate().await;
        self.first_host_proxy.set_target_port(former_primary.get_port());
        self.first_host_proxy.resume_traffic();
        self.former_primary = Some(former_primary);
        self.outrigger.start();
    }

    /// Pauses replay on a synchronous standby, so that a commit is flushed and streamed to the
    /// follower but is not yet visible on the primary.
    pub async fn delay_synchronous_standby(&mut self, duration: Duration, rng: &mut SmallRng) {
        let standby = self.take_standby().await;
        self.primary.set_option("synchronous_standby_names", "walreceiver").await;
        // Commits wait only once the checkpointer has read the setting.
        self.primary.query_rows("CHECKPOINT").await;
        self.commit_and_read_mark().await;
        standby.query_rows("SELECT pg_wal_replay_pause()").await;
        standby.wait_until_true("SELECT pg_get_wal_replay_pause_state() = 'paused'").await;

        let (version, writer) =
            (self.oracle.allocate_version(), self.primary.connect_client().await);
        writer.run("SET synchronous_commit = remote_apply").await;
        let update = marks::format_update(version);
        let observe = async {
            sleep(OBSERVATION_DELAY + duration).await;
            let checked_at = Instant::now();
            let visible_version =
                marks::parse_version(&self.primary.query_rows(marks::LOOKUP).await);
            assert_ne!(visible_version, Some(version), "the commit did not wait for the standby");
            if self.oracle.was_served_before(version, checked_at) {
                let violation = format!("version {version} was served before it was visible");
                self.report.borrow_mut().record_violation(violation);
            }
            standby.query_rows("SELECT pg_wal_replay_resume()").await;
        };
        tokio::join!(writer.run(&update), observe);
        self.oracle.set_committed_version(version);
        // In half of the cases, the following faults run with a synchronous standby.
        if rng.random_bool(0.5) {
            self.primary.set_option("synchronous_standby_names", "").await;
        }
        self.standby = Some(standby);
    }

    pub async fn restore_primary(&mut self, fault: Fault, rng: &mut SmallRng) -> RebuildPolicy {
        self.remove_standby().await;
        let restored_version = self.commit_and_read_mark().await;
        self.primary.stop().await;
        self.primary.take_disk_snapshot().await;
        self.primary.start_process().await;
        let abandoned_version = self.commit_and_read_mark().await;

        self.follower_proxy.refuse_connections();
        self.application_proxy.refuse_connections();
        let abandoned_lsn = self.primary.get_flush_lsn().await;
        self.primary.crash().await;
        self.oracle.set_committed_version(restored_version);
        self.primary.restore_disk_snapshot();
        if fault == Fault::RestoreWithoutSlot {
            self.primary.remove_slot_files();
        }
        self.primary.start_process().await;
        self.application_proxy.resume_traffic();
        // Write WAL past `abandoned_lsn`, so that the follower cannot detect the restore by the
        // LSN.
        while self.primary.get_flush_lsn().await < abandoned_lsn + (1 << 16) {
            self.primary
                .run("TRUNCATE filler; INSERT INTO filler SELECT generate_series(1, 5000)")
                .await;
        }
        if rng.random_bool(0.5) {
            self.outrigger.kill().await;
            self.outrigger.start();
        }

        // This transaction delays slot creation, so that the readers check what is served before
        // the rebuild.
        let slot_blocker = self.primary.connect_client().await;
        slot_blocker.run("BEGIN; SELECT pg_current_xact_id()").await;
        self.follower_proxy.resume_traffic();
        let is_rebuilding = "SELECT count(*) > 0 FROM pg_stat_activity
            WHERE backend_type = 'walsender' AND wait_event = 'transactionid'";
        self.primary.wait_until_true(is_rebuilding).await;
        self.oracle.forbid_version(abandoned_version);
        sleep(OBSERVATION_DELAY).await;
        RebuildPolicy::Allowed
    }

    async fn remove_standby(&mut self) {
        let Some(mut standby) = self.standby.take() else { return };
        self.stop_waiting_for_standby(&self.primary).await;
        standby.crash().await;
        let slots = "FROM pg_replication_slots WHERE slot_type = 'physical'";
        self.primary
            .wait_until_true(&format!("SELECT NOT EXISTS (SELECT {slots} AND active)"))
            .await;
        self.primary
            .query_rows(&format!("SELECT pg_drop_replication_slot(slot_name) {slots}"))
            .await;
    }
}
