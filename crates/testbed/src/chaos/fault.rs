//! The kinds of fault, and how often each occurs.

use std::time::Duration;

use clap::ValueEnum;

/// How long a fault maintains a state that could be served incorrectly, so that each reader queries
/// it several times.
pub const OBSERVATION_DELAY: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    KillFollower,
    RestartFollower,
    PauseFollower,
    CrashPostgres,
    RestartPostgres,
    CutLink,
    StallLink,
    DropSlot,
    Switchover,
    /// The primary crashes, and the standby is promoted
    Failover,
    /// A failover while the follower has commits that the standby lacks
    LossyFailover,
    /// After a failover the old primary starts again, listed first, and the follower restarts
    FormerPrimary,
    /// A commit waits for a synchronous standby
    LaggingStandby,
    /// The primary is restored from a disk snapshot, with no new timeline
    RestoreWithSlot,
    /// The primary is restored from a disk snapshot that has no slot
    RestoreWithoutSlot,
    /// An index is removed and declared again while a transaction writes to its table
    OpenWriter,
    /// One transaction writes rows and then runs DDL on their table
    RowsAndDdl,
    /// RocksDB's newest write-ahead log is truncated
    TruncateLog,
    /// An older write-ahead log is truncated, and a newer one is kept
    LogGap,
    TruncateManifest,
    CorruptTableFiles,
    /// The store's writes fail with EIO, intermittently
    FailWrites,
    FailSyncs,
    FailReads,
}

impl Fault {
    pub fn list_all() -> Vec<Fault> {
        Fault::value_variants().to_vec()
    }

    /// Returns every kind, repeated by its weight, so that slow faults are rare.
    pub fn list_weighted() -> Vec<Fault> {
        Fault::list_all().into_iter().flat_map(|fault| vec![fault; fault.get_weight()]).collect()
    }

    fn get_weight(self) -> usize {
        use Fault::*;
        match self {
            KillFollower => 10,
            CutLink | StallLink | PauseFollower | RowsAndDdl => 6,
            RestartFollower | OpenWriter => 4,
            LaggingStandby | FailWrites | FailSyncs => 3,
            CrashPostgres | RestartPostgres | DropSlot => 2,
            TruncateLog | LogGap | TruncateManifest | FailReads => 2,
            Switchover | Failover | LossyFailover | FormerPrimary => 1,
            RestoreWithSlot | RestoreWithoutSlot | CorruptTableFiles => 1,
        }
    }

    /// Returns whether the next fault may begin before the follower has recovered from this one.
    /// The other faults are checked by their recovery, or can make the follower restart by itself.
    pub(super) fn can_overlap(self) -> bool {
        self <= Fault::LossyFailover
    }
}
