//! The state that links the stored tables to the source: oids, leaf generations and build progress.
//!
//! A load changes this state with every chunk. Each table and each leaf is behind an `Arc`, so a
//! change copies only that leaf, and the store finds what to write by comparing pointers.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use outrigger_pg::Oid;
use outrigger_pg::position::Lsn;

use crate::catalog::{Leaf, PublicationMembership};
use crate::ids::{GenerationId, KeyspaceId, TableId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceState {
    /// The state of each table of the schema.
    pub tables: BTreeMap<TableId, Arc<TableState>>,
    /// Keyed by the name of a declared index. A missing entry means the default value.
    pub build_histories: Arc<BTreeMap<Arc<str>, BuildHistory>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BuildHistory {
    /// How many builds of the index have finished.
    pub build_count: u32,
    /// Whether a finished build of its present definition is stored.
    pub is_built: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableState {
    pub oid: Oid,
    pub membership: PublicationMembership,
    /// While a generation is loading: the keyspace of the rows that the stream has changed.
    pub dirty_row_keyspace: Option<KeyspaceId>,
    /// Sorted by id.
    pub generations: Vec<Arc<LeafGeneration>>,
    /// For the keyspace of each index whose backfill has begun: the id of the next row to read.
    pub backfill_cursors: BTreeMap<KeyspaceId, Vec<u8>>,
    /// While keys of dropped generations remain: the key at which the purge continues.
    pub purge_cursor: Option<Vec<u8>>,
}

/// The rows of a plain table or a leaf partition, until it is truncated or loaded again.
#[derive(Clone, Debug, PartialEq)]
pub struct LeafGeneration {
    pub id: GenerationId,
    /// The leaf as last read from the catalog, with one attribute for each stored column.
    pub leaf: Leaf,
    pub load_state: LoadState,
    /// Changes below this WAL position are skipped, and the load reads their result. pgoutput may
    /// send only some of them, if their transaction was open while the table joined the
    /// publication.
    pub start_lsn: Lsn,
    /// Whether rows were streamed under a replica identity wider than the row key, such as FULL.
    /// The stream then does not show whether the row key stayed unique.
    pub has_wide_replica_identity: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoadState {
    /// Nothing is read yet, and transactions that wrote to the leaf may still be open.
    Unmeasured,
    /// The ranges of tuple ids (block number × 2¹⁶ + offset) that are unread, out of `0..end`.
    Reading { remaining_ranges: Vec<Range<u64>>, end: u64 },
    /// `end` weights this leaf in the progress of its table.
    Done { end: u64 },
}

impl LoadState {
    pub fn is_done(&self) -> bool {
        matches!(self, LoadState::Done { .. })
    }

    /// The total number of tuple ids that the load reads, or 0 until that is measured.
    pub fn get_tuple_id_count(&self) -> u64 {
        match self {
            LoadState::Unmeasured => 0,
            LoadState::Reading { end, .. } | LoadState::Done { end } => *end,
        }
    }

    pub fn get_unread_count(&self) -> u64 {
        let LoadState::Reading { remaining_ranges, .. } = self else { return 0 };
        remaining_ranges.iter().map(|range| range.end - range.start).sum()
    }
}

impl SourceState {
    pub fn get_build_history(&self, index_name: &str) -> BuildHistory {
        self.build_histories.get(index_name).copied().unwrap_or_default()
    }
}

impl TableState {
    /// The state of a table that has no leaf generation yet.
    pub fn new(oid: Oid, membership: PublicationMembership) -> Self {
        TableState {
            oid,
            membership,
            dirty_row_keyspace: None,
            generations: Vec::new(),
            backfill_cursors: BTreeMap::new(),
            purge_cursor: None,
        }
    }

    /// Whether every row of the source's table is stored.
    pub fn is_loaded(&self) -> bool {
        self.generations.iter().all(|generation| generation.load_state.is_done())
    }

    pub fn get_generation(&self, id: GenerationId) -> Option<&LeafGeneration> {
        Some(&self.generations[self.find_generation_index(id)?])
    }

    pub fn get_generation_mut(&mut self, id: GenerationId) -> Option<&mut LeafGeneration> {
        let generation_index = self.find_generation_index(id)?;
        Some(Arc::make_mut(&mut self.generations[generation_index]))
    }

    fn find_generation_index(&self, id: GenerationId) -> Option<usize> {
        self.generations.binary_search_by_key(&id, |generation| generation.id).ok()
    }

    /// False for the key of a row or an index entry of a dropped generation, which readers skip.
    #[inline]
    pub fn is_live_key(&self, key: &[u8]) -> bool {
        self.purge_cursor.is_none()
            || GenerationId::from_key(key).is_some_and(|id| self.get_generation(id).is_some())
    }

    /// The id of the next row that the backfill of an index reads. Empty before its first step.
    pub fn get_backfill_cursor(&self, index_keyspace: KeyspaceId) -> &[u8] {
        self.backfill_cursors.get(&index_keyspace).map_or(&[], Vec::as_slice)
    }
}
