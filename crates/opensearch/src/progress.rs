//! The JSON records of a physical index: its `_meta`, and its progress in the lease.

use std::collections::BTreeMap;
use std::fmt;

use outrigger_apply::instance::Instance;
use outrigger_apply::source_history::PostmasterStartTime;
use outrigger_pg::position::{Lsn, SourceId, Timeline};
use serde::{Deserialize, Serialize};

use crate::options::Options;

/// With more quarantined documents than this, a takeover reindexes to find them again.
pub const MAX_SHARED_REJECTED_IDS: u64 = 64;

/// By index name. The holder writes it to the lease, and the standbys read it.
pub type SharedProgress = BTreeMap<String, Progress>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    #[serde(rename = "physical")]
    pub physical_index: String,
    /// `IndexDetails::uuid`, when the index was last opened. The first release wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index_uuid: Option<String>,
    /// The `DeliveryState::writer_id` of the queue that last fed the index.
    #[serde(rename = "writer")]
    pub writer_id: String,
    /// The index has no change from a later timeline.
    pub timeline: Timeline,
    /// That postmaster's history contains all that the index was sent. It is recorded in `_meta`
    /// before any change from another postmaster is sent. The first release wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub postmaster_start_time: Option<PostmasterStartTime>,
    /// The `DocumentSchema::catalog_digest` of its documents. Empty once the index is retired.
    #[serde(rename = "catalog")]
    pub catalog_digest: String,
    #[serde(rename = "delivered")]
    pub delivered_lsn: Lsn,
    #[serde(rename = "builds")]
    pub build_count: u32,
    #[serde(rename = "quarantined")]
    pub quarantined_count: u64,
    /// The quarantined ids. Empty if there are more than `MAX_SHARED_REJECTED_IDS`.
    #[serde(rename = "rejected")]
    pub rejected_ids: Vec<String>,
}

impl Progress {
    /// Makes every follower, of any release, reindex rather than continue the index.
    /// `unique_id` must be the writer id of no queue.
    pub fn mark_retired(&mut self, unique_id: &str) {
        (self.writer_id, self.catalog_digest) = (unique_id.to_owned(), String::new());
    }

    pub fn has_same_writer(&self, other: &Progress) -> bool {
        self.physical_index == other.physical_index && self.writer_id == other.writer_id
    }

    pub fn is_retired(&self) -> bool {
        self.catalog_digest.is_empty()
    }

    /// Whether the source may have been restored or replaced since the index was last fed.
    pub fn is_from_other_postmaster(&self, current: Option<PostmasterStartTime>) -> bool {
        self.postmaster_start_time.is_some() && self.postmaster_start_time != current
    }
}

/// A physical index's `_meta.outrigger`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexMeta {
    pub index: String,
    pub definition: String,
    pub owner: Owner,
    pub epoch: u64,
    /// See `DocumentSchema::id_format`. The first release wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id_format: Option<String>,
    #[serde(flatten)]
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// A string, because JSON readers round numbers of this size.
    pub system_id: String,
    pub database: String,
    pub group: Option<String>,
    pub follower: String,
    /// The follower's data directory. The first release wrote none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Instance>,
}

impl Owner {
    pub fn new(source_id: &SourceId, options: &Options) -> Owner {
        Owner {
            system_id: source_id.system_id.0.to_string(),
            database: source_id.database.clone(),
            group: options.get_lease_group().map(str::to_owned),
            follower: options.follower_name.clone(),
            instance: Some(options.instance.clone()),
        }
    }

    pub fn can_replace(&self, other: &Owner) -> bool {
        let mut instances = self.instance.iter().zip(&other.instance);
        (self.has_same_name_as(other) && instances.all(|(own, other)| own.is_same_follower(other)))
            || (self.has_same_source_as(other) && self.has_same_lease_group_as(other))
    }

    /// Whether `other` is another follower of the same lease group.
    pub fn is_lease_peer_of(&self, other: &Owner) -> bool {
        self.follower != other.follower && self.has_same_lease_group_as(other)
    }

    /// Whether both name the same slot, or the same slot of two copies of one cluster.
    pub fn has_same_name_as(&self, other: &Owner) -> bool {
        self.has_same_source_as(other) && self.follower == other.follower
    }

    /// What the operator can do about the index `physical`, which belongs to `other`.
    pub fn get_conflict_remedy(&self, other: &Owner, physical: &str) -> String {
        let sharing = match self.has_same_source_as(other) && self.follower != other.follower {
            true => ", or give both followers the same `lease_group`",
            false => "",
        };
        format!(
            "if that follower is still in use, give this index another name in the indexes \
             file{sharing}; if it has been removed, or has lost its data directory, send \
             DELETE /{physical} to the cluster"
        )
    }

    fn has_same_source_as(&self, other: &Owner) -> bool {
        (&self.system_id, &self.database) == (&other.system_id, &other.database)
    }

    fn has_same_lease_group_as(&self, other: &Owner) -> bool {
        self.group.is_some() && self.group == other.group
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Owner { system_id, database, group, follower, instance } = self;
        write!(f, "the follower {follower} of the database {database} on system {system_id}")?;
        instance
            .iter()
            .try_for_each(|it| write!(f, ", with the data directory {}", it.location))?;
        group.iter().try_for_each(|group| write!(f, ", in the lease group {group}"))
    }
}
