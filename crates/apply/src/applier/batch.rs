//! The batch: the net change of each row since the last commit.

use std::hash::BuildHasher;
use std::ops::Range;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use outrigger_index::ids::KeyspaceId;
use outrigger_index::sort::{Keyed, get_key_prefix, sort_by_key};
use outrigger_index::writes::is_oversized;
use outrigger_pg::position::Xid;

/// A batch with fewer rows fits in the CPU cache, so the order of its arena does not matter.
const MIN_ROWS_TO_REORDER_ARENA: usize = 4096;

/// The state of a row after the batch's changes. `B` holds the encoded row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowState<B> {
    Absent,
    Complete(B),
    /// The cells to merge into the stored row. The stored row is read only when the batch is
    /// staged, so that a large unchanged value takes no memory in the batch.
    Patched(B),
    /// The row's leaf generation is loading, and the row lacks values that the stream omitted or
    /// discarded. Transaction `since_xid` gave the row its current key and these unknown cells.
    Incomplete {
        row: B,
        since_xid: Xid,
    },
}

impl<B> RowState<B> {
    pub fn map<'a, C>(&'a self, convert: impl FnOnce(&'a B) -> C) -> RowState<C> {
        match self {
            RowState::Absent => RowState::Absent,
            RowState::Complete(row) => RowState::Complete(convert(row)),
            RowState::Patched(cells) => RowState::Patched(convert(cells)),
            RowState::Incomplete { row, since_xid } => {
                RowState::Incomplete { row: convert(row), since_xid: *since_xid }
            }
        }
    }

    pub fn into_complete_row(self) -> Option<B> {
        if let RowState::Complete(row) = self { Some(row) } else { None }
    }
}

/// The buffers are reused between batches, because newly allocated memory causes page faults.
#[derive(Default)]
pub struct Batch {
    arena: Vec<u8>,
    /// `sort` copies the rows into this buffer, and then swaps it with `arena`.
    spare_arena: Vec<u8>,
    rows: Vec<BatchRow>,
    row_index_by_key: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// An upper bound on the size of the large stored rows that are patched. The commit rewrites
    /// them.
    pub patched_bytes: usize,
}

#[derive(Clone, Copy)]
struct BatchRow {
    key_prefix: u128,
    key: Span,
    state: RowState<Span>,
    /// The row's first change in this batch was an insert, so no previous row is stored.
    is_insert: bool,
}

/// A byte range of the arena. `u32` suffices: a batch, and the row that is added last, are each
/// under 1 GB.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
pub struct NetChange<'a> {
    pub key: &'a [u8],
    pub state: RowState<&'a [u8]>,
    pub is_insert: bool,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The memory of the rows, including `patched_bytes`.
    pub fn get_size_bytes(&self) -> usize {
        self.arena.len() + self.rows.len() * size_of::<BatchRow>() + self.patched_bytes
    }

    pub fn clear(&mut self) {
        // Clearing the hash table takes time proportional to its capacity. Drop a large one, so
        // that it does not slow down later small batches.
        if self.row_index_by_key.capacity() > 1024.max(self.rows.len() * 16)
            || is_oversized(&self.arena, self.arena.len())
        {
            *self = Batch::default();
        }
        self.arena.clear();
        self.rows.clear();
        self.patched_bytes = 0;
        self.row_index_by_key.clear();
    }

    pub fn get(&self, key: &[u8]) -> Option<RowState<&[u8]>> {
        let has_same_key = |&row: &u32| self.get_row(row as usize).key == key;
        Some(
            self.get_row(
                *self.row_index_by_key.find(self.hasher.hash_one(key), has_same_key)? as usize
            )
            .state,
        )
    }

    pub fn set(&mut self, key: &[u8], state: RowState<&[u8]>, is_insert: bool) {
        let Batch { arena, rows, row_index_by_key, hasher, .. } = self;
        let state = state.map(|row| Span::append(arena, row));
        let get_key = |&row: &u32| rows[row as usize].key.get_bytes(arena);
        let rehash = |row: &u32| hasher.hash_one(get_key(row));
        match row_index_by_key.entry(hasher.hash_one(key), |row| get_key(row) == key, rehash) {
            Entry::Occupied(occupied) => rows[*occupied.get() as usize].state = state,
            Entry::Vacant(vacant) => {
                vacant.insert(rows.len() as u32);
                rows.push(BatchRow {
                    key_prefix: get_key_prefix(key),
                    key: Span::append(arena, key),
                    state,
                    is_insert,
                });
            }
        }
    }

    /// Sorts the rows by key. Afterwards `get` and `set` are invalid until `clear`. A large arena
    /// is reordered too, so that later passes read it sequentially.
    pub fn sort(&mut self) {
        let Batch { arena, spare_arena, rows, .. } = self;
        sort_by_key(rows, arena);
        if rows.len() < MIN_ROWS_TO_REORDER_ARENA {
            return;
        }
        spare_arena.clear();
        spare_arena.reserve(arena.len());
        for row in rows {
            row.key = Span::append(spare_arena, row.key.get_bytes(arena));
            row.state = row.state.map(|bytes| Span::append(spare_arena, bytes.get_bytes(arena)));
        }
        std::mem::swap(arena, spare_arena);
    }

    /// Yields each keyspace with the index range of its rows. The batch must be sorted.
    pub fn iter_keyspaces(&self) -> impl Iterator<Item = (Option<KeyspaceId>, Range<usize>)> {
        let get_keyspace = |row: &BatchRow| KeyspaceId::from_key(&row.key_prefix.to_be_bytes());
        self.rows.chunk_by(move |a, b| get_keyspace(a) == get_keyspace(b)).scan(
            0,
            move |end, rows| {
                *end += rows.len();
                Some((get_keyspace(&rows[0]), *end - rows.len()..*end))
            },
        )
    }

    pub fn get_row(&self, row_index: usize) -> NetChange<'_> {
        let BatchRow { key, state, is_insert, .. } = self.rows[row_index];
        let state = state.map(|bytes| bytes.get_bytes(&self.arena));
        NetChange { key: key.get_bytes(&self.arena), state, is_insert }
    }
}

impl Keyed for BatchRow {
    fn get_key_prefix(&self) -> u128 {
        self.key_prefix
    }

    fn set_key_prefix(&mut self, key_prefix: u128) {
        self.key_prefix = key_prefix;
    }

    fn get_key<'a>(&self, arena: &'a [u8]) -> &'a [u8] {
        self.key.get_bytes(arena)
    }
}

impl Span {
    fn append(arena: &mut Vec<u8>, bytes: &[u8]) -> Span {
        let start = arena.len() as u32;
        arena.extend_from_slice(bytes);
        Span { start, end: arena.len() as u32 }
    }

    fn get_bytes(self, arena: &[u8]) -> &[u8] {
        &arena[self.start as usize..self.end as usize]
    }
}
