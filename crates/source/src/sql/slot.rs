//! The follower's replication slot, as `pg_replication_slots` shows it.

use outrigger_pg::position::Lsn;
use serde::Deserialize;

use super::check::split_names;
use super::{SqlConnection, from_json};
use crate::error::SourceError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    /// `None` for a physical slot, as is `plugin`.
    pub database: Option<String>,
    pub plugin: Option<String>,
    /// `None` while the slot is being created.
    pub confirmed_flush_lsn: Option<Lsn>,
    /// Why the server invalidated it.
    pub invalidation_reason: Option<String>,
    pub holder: Option<SlotHolder>,
    pub failover: bool,
    pub retained_bytes: Option<u64>,
    /// How much more WAL may be written before the slot is lost.
    pub headroom_bytes: Option<u64>,
}

impl Slot {
    pub fn is_held_by(&self, pid: i32) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.pid == pid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotHolder {
    pub pid: i32,
    pub description: String,
}

/// The view's columns differ between versions, so it is read as JSON.
#[derive(Deserialize)]
struct SlotRow {
    database: Option<String>,
    plugin: Option<String>,
    confirmed_flush_lsn: Option<Lsn>,
    restart_lsn: Option<Lsn>,
    catalog_xmin: Option<String>,
    active_pid: Option<i32>,
    wal_status: Option<String>,
    safe_wal_size: Option<i64>,
    invalidation_reason: Option<String>,
    #[serde(default)]
    failover: bool,
    end_of_wal: Lsn,
}

const SLOT_QUERY: &str = "
    SELECT to_json(slot)::text FROM (
        SELECT *, pg_current_wal_lsn() AS end_of_wal FROM pg_replication_slots
        WHERE slot_name::text = $1) slot";

const DROP_SLOT_QUERY: &str = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name::text = $1";

const SYNCHRONIZED_STANDBYS_QUERY: &str =
    "SELECT coalesce(current_setting('synchronized_standby_slots', true), '')";

impl SqlConnection {
    pub async fn read_slot(&self, name: &str) -> Result<Option<Slot>, SourceError> {
        let Some(row) = self.read_slot_row(name).await? else { return Ok(None) };
        let holder = match row.active_pid {
            Some(pid) => Some(SlotHolder { pid, description: self.describe_backend(pid).await? }),
            None => None,
        };
        Ok(Some(Slot {
            invalidation_reason: row.describe_invalidation(),
            database: row.database,
            plugin: row.plugin,
            confirmed_flush_lsn: row.confirmed_flush_lsn,
            holder,
            failover: row.failover,
            retained_bytes: row
                .restart_lsn
                .map(|restart_lsn| row.end_of_wal.get_bytes_since(restart_lsn)),
            headroom_bytes: row.safe_wal_size.map(|bytes| bytes.max(0) as u64),
        }))
    }

    /// Does nothing if there is no such slot, and fails with 55006 while it is held.
    pub async fn drop_slot(&self, name: &str) -> Result<(), SourceError> {
        self.query_rows(DROP_SLOT_QUERY, &[&name]).await.map(drop)
    }

    pub fn supports_failover_slots(&self) -> bool {
        self.session_info.server_version >= 170000
    }

    /// The reason why a failover now would cause a rebuild, from what the primary reports.
    pub async fn find_failover_blocker(&self, slot: &str) -> Result<Option<String>, SourceError> {
        if !self.supports_failover_slots() {
            return Ok(Some("slots survive a failover only on Postgres 17 and later".to_owned()));
        }
        if !self.read_slot_row(slot).await?.is_some_and(|row| row.failover) {
            return Ok(Some(format!("{slot} is not a failover slot")));
        }
        let standbys = self.list_synchronized_standbys().await?;
        if standbys.is_empty() {
            let reason = "synchronized_standby_slots is empty, so the follower can be ahead of every standby";
            return Ok(Some(reason.to_owned()));
        }
        let mut reasons = Vec::new();
        for name in &standbys {
            reasons.push(match self.read_slot_row(name).await? {
                None => format!("synchronized_standby_slots names {name}, which does not exist"),
                Some(SlotRow { active_pid: None, .. }) => {
                    format!("the standby on slot {name} is not connected")
                }
                // A standby reports a catalog horizon only while it has a logical slot.
                Some(SlotRow { catalog_xmin: None, .. }) => format!(
                    "the standby on slot {name} has no copy of {slot}; it needs \
                     sync_replication_slots, hot_standby_feedback and a dbname in primary_conninfo"
                ),
                Some(_) => continue,
            });
        }
        Ok((!reasons.is_empty()).then(|| reasons.join("; ")))
    }

    /// Whether `synchronized_standby_slots` delays the stream until standbys have the WAL.
    pub async fn has_synchronized_standbys(&self) -> Result<bool, SourceError> {
        Ok(!self.list_synchronized_standbys().await?.is_empty())
    }

    async fn list_synchronized_standbys(&self) -> Result<Vec<String>, SourceError> {
        Ok(split_names(self.query_row(SYNCHRONIZED_STANDBYS_QUERY, &[]).await?.try_get(0)?))
    }

    async fn read_slot_row(&self, name: &str) -> Result<Option<SlotRow>, SourceError> {
        self.query_rows(SLOT_QUERY, &[&name])
            .await?
            .first()
            .map(|row| from_json(row.try_get(0)?))
            .transpose()
    }
}

impl SlotRow {
    fn describe_invalidation(&self) -> Option<String> {
        let status_reason = (self.wal_status.as_deref() == Some("lost")).then_some("wal_removed");
        Some(match self.invalidation_reason.as_deref().or(status_reason)? {
            "wal_removed" => "it fell behind by more than max_slot_wal_keep_size".to_owned(),
            "idle_timeout" => "it was unused for longer than idle_replication_slot_timeout".into(),
            "rows_removed" => {
                "catalog rows that it needs were removed; see hot_standby_feedback".into()
            }
            "wal_level_insufficient" => "wal_level was lowered from logical".into(),
            other => format!("the server invalidated it ({other})"),
        })
    }
}
