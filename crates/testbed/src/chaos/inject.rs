//! Dispatches each [`Fault`], and implements those that interrupt a process or a connection.

use std::time::Duration;

use rand::rngs::SmallRng;
use tokio::time::sleep;

use super::cluster::{Cluster, RebuildPolicy, SLOT};
use super::fault::Fault;
use crate::outrigger::DiskFault;

impl Cluster<'_> {
    /// Injects `fault`, and returns once it has ended.
    pub async fn inject_fault(
        &mut self,
        fault: Fault,
        duration: Duration,
        rng: &mut SmallRng,
    ) -> RebuildPolicy {
        use Fault::*;
        match fault {
            KillFollower | RestartFollower | PauseFollower | CrashPostgres | RestartPostgres
            | CutLink | StallLink => self.interrupt_component(fault, duration).await,
            LaggingStandby => self.delay_synchronous_standby(duration, rng).await,
            OpenWriter => self.redeclare_index_during_transaction(duration).await,
            RowsAndDdl => self.commit_rows_and_ddl(rng).await,
            FailWrites => self.fail_disk(DiskFault::FailWrites, duration, rng).await,
            FailSyncs => self.fail_disk(DiskFault::FailSyncs, duration, rng).await,
            FailReads => self.fail_disk(DiskFault::FailReads, duration, rng).await,
            Switchover | Failover | LossyFailover | FormerPrimary => {
                return self.promote_standby(fault, duration).await;
            }
            DropSlot => return self.drop_slot(duration).await,
            RestoreWithSlot | RestoreWithoutSlot => return self.restore_primary(fault, rng).await,
            TruncateLog | LogGap | TruncateManifest | CorruptTableFiles => {
                return self.corrupt_store(fault, rng).await;
            }
        }
        RebuildPolicy::Forbidden
    }

    async fn interrupt_component(&mut self, fault: Fault, duration: Duration) {
        use Fault::*;
        match fault {
            KillFollower => self.outrigger.kill().await,
            RestartFollower => {
                // The follower may not have installed its signal handlers until it listens.
                self.outrigger.connect_client().await;
                self.outrigger.terminate().await;
            }
            PauseFollower => self.outrigger.pause(),
            CrashPostgres => self.primary.crash().await,
            RestartPostgres => self.primary.stop().await,
            CutLink => self.follower_proxy.refuse_connections(),
            _ => self.follower_proxy.stall_traffic(),
        }
        sleep(duration).await;
        match fault {
            KillFollower | RestartFollower => self.outrigger.start(),
            PauseFollower => self.outrigger.resume(),
            CrashPostgres | RestartPostgres => self.primary.start_process().await,
            _ => self.follower_proxy.resume_traffic(),
        }
    }

    async fn drop_slot(&self, duration: Duration) -> RebuildPolicy {
        self.follower_proxy.refuse_connections();
        let slots = format!("FROM pg_replication_slots WHERE slot_name = '{SLOT}'");
        self.primary
            .wait_until_true(&format!("SELECT NOT EXISTS (SELECT {slots} AND active)"))
            .await;
        self.primary
            .query_rows(&format!("SELECT pg_drop_replication_slot(slot_name) {slots}"))
            .await;
        sleep(duration).await;
        self.follower_proxy.resume_traffic();
        RebuildPolicy::Allowed
    }
}
