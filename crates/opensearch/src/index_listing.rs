//! The physical indexes and aliases of one search index, and which of them this follower owns.
//!
//! ```text
//! NAME                           the alias that applications query
//! outrigger-NAME-TOKEN           a physical index, created by one reindex
//! outrigger-NAME-TOKEN-WTOKEN    its write alias
//! ```
//!
//! A versioned delete creates a missing index, whatever the request's options. But an index name
//! cannot have a capital letter, and an alias can. So a write through a removed write alias fails.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::error::{DeliverError, Result};
use crate::progress::{IndexMeta, Owner};

/// An index as the cluster describes it. Another program's index has no `IndexMeta`.
#[derive(Clone, Debug)]
pub struct ClusterIndex<Meta = Option<IndexMeta>> {
    pub name: String,
    pub meta: Meta,
    pub details: IndexDetails,
}

/// An index that this follower owns.
pub type PhysicalIndex = ClusterIndex<IndexMeta>;

#[derive(Clone, Debug, Default)]
pub struct IndexDetails {
    /// By name, with their filters and routing.
    pub aliases: BTreeMap<String, Map<String, Value>>,
    /// `index.uuid` and `index.history.uuid`. A restore from a snapshot changes one of them.
    pub uuid: String,
    pub is_closed: bool,
    /// All of `_meta`, including the user's entries.
    pub raw_meta: Value,
    /// The setting or mapping, if any, under which `_source` is not the body that was sent.
    pub source_rewriter: Option<&'static str>,
}

pub struct IndexListing {
    /// The owned index that the alias points at.
    pub live_index: Option<PhysicalIndex>,
    /// The other owned indexes: unfinished reindexes, and restored copies of replaced indexes.
    pub other_indexes: Vec<PhysicalIndex>,
    /// Why this follower must not move the alias.
    pub ownership_conflict: Option<DeliverError>,
}

impl PhysicalIndex {
    pub fn is_write_alias(&self, alias: &str) -> bool {
        alias.strip_prefix(&self.name).is_some_and(|suffix| suffix.starts_with("-W"))
    }

    pub fn has_alias(&self, alias: &str) -> bool {
        self.details.aliases.contains_key(alias)
    }
}

impl IndexListing {
    pub fn new(indexes: Vec<ClusterIndex>, alias: &str, owner: &Owner) -> IndexListing {
        IndexListing::with_ownership_test(indexes, alias, owner, |meta| {
            owner.can_replace(&meta.owner)
        })
    }

    pub fn with_ownership_test(
        indexes: Vec<ClusterIndex>,
        alias: &str,
        owner: &Owner,
        is_owned: impl Fn(&IndexMeta) -> bool,
    ) -> IndexListing {
        let (mut other_indexes, mut ownership_conflict) = (Vec::new(), None);
        for ClusterIndex { name, meta, details } in indexes {
            // A copy of a physical index has the same `_meta` under another name.
            match meta.filter(|meta| meta.index == alias && meta.progress.physical_index == name) {
                Some(meta) if is_owned(&meta) => {
                    other_indexes.push(PhysicalIndex { name, meta, details })
                }
                meta if name == alias || details.aliases.contains_key(alias) => {
                    ownership_conflict = Some(build_ownership_error(alias, &name, meta, owner));
                }
                _ => {}
            }
        }
        // A restore can add a replaced index to the alias. The latest one is live.
        other_indexes
            .sort_by_key(|index| (index.has_alias(alias), index.meta.progress.build_count));
        let live_index = other_indexes.pop_if(|index| index.has_alias(alias));
        IndexListing { live_index, other_indexes, ownership_conflict }
    }

    /// Fails if the alias's name belongs to an index that this follower does not own.
    pub fn require_ownership(mut self) -> Result<IndexListing> {
        self.ownership_conflict.take().map_or(Ok(self), Err)
    }

    pub fn iter_owned_indexes(&self) -> impl Iterator<Item = &PhysicalIndex> {
        self.live_index.iter().chain(&self.other_indexes)
    }

    pub fn find_index(&self, name: &str) -> Result<&PhysicalIndex> {
        self.iter_owned_indexes().find(|index| index.name == name).ok_or(DeliverError::IndexLost)
    }
}

fn build_ownership_error(
    alias: &str,
    physical_index: &str,
    meta: Option<IndexMeta>,
    owner: &Owner,
) -> DeliverError {
    let (ownership, remedy) = match meta {
        Some(meta) => (
            format!("belongs to {}", meta.owner),
            owner.get_conflict_remedy(&meta.owner, physical_index),
        ),
        None => (
            "Outrigger did not create".to_owned(),
            "give the index another name in the indexes file, or remove that index or alias".into(),
        ),
    };
    DeliverError::new_blocked(
        format!(
            "on the cluster, the name {alias} refers to the index {physical_index}, which {ownership}"
        ),
        remedy,
    )
}
