//! A model of Postgres: a table, the log of its commits, timelines and a slot.
//!
//! Like Postgres, it streams a commit before queries see it, changes a row's tuple id on each
//! update, and silently skips WAL that the slot no longer retains. It sends only some changes of a
//! transaction that was open while the table joined the publication, and never sends DDL.

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_apply::resume::{ServerState, SlotState};
use outrigger_apply::source_history::PostmasterStartTime;
use outrigger_pg::position::{
    CommitId, Lsn, PgSnapshot, SourceId, SystemId, Timeline, TimelineHistory, TimelineId, Xid,
};
use rand::RngExt;
use rand::rngs::SmallRng;

use crate::schema::{Heap, ID, Row, TOASTED_COLUMNS};

/// The id ranges are small, so that keys and tuple ids are reused often.
const ROW_ID_COUNT: u8 = 7;
const TUPLE_ID_COUNT: u64 = 16;

/// Close to the maximum, so that transaction ids wrap around in most histories.
const FIRST_XID: u32 = u32::MAX - 8;

#[derive(Clone, Debug)]
pub enum Change {
    Insert(Row),
    Update { old: Option<Row>, new: Row, omitted_columns: Vec<usize> },
    Delete(Row),
    Truncate,
}

pub struct Commit {
    pub id: CommitId,
    pub end_lsn: Lsn,
    /// The changes that the stream sends.
    pub changes: Vec<StreamedChange>,
    pub is_resume_token: bool,
    heap: Heap,
}

pub struct StreamedChange {
    pub lsn: Lsn,
    pub leaf: u32,
    pub change: Change,
    /// The table's contents after this change.
    heap: Heap,
}

pub struct MockSource {
    empty_heap: Heap,
    pub commits: Vec<Commit>,
    /// How many of `commits` are visible to queries.
    visible_count: usize,
    pub end_of_wal: Lsn,
    history: TimelineHistory,
    /// Each position that the slot has had, oldest first. Empty if there is no slot.
    pub slot_positions: Vec<Lsn>,
    postmaster_start_time: PostmasterStartTime,
    postmaster_start_lsn: Lsn,
    /// The LSN of an open transaction's first changes. The next call of `commit` commits it.
    open_writer_lsn: Option<Lsn>,
    /// The LSN at which the table last joined the publication.
    published_lsn: Lsn,
}

impl MockSource {
    pub fn new(rng: &mut SmallRng) -> MockSource {
        let current = Timeline { id: TimelineId(1), start: Lsn(0) };
        let mut source = MockSource {
            empty_heap: Heap { filenodes: vec![0; rng.random_range(1..=2)], ..Heap::default() },
            commits: Vec::new(),
            visible_count: 0,
            end_of_wal: Lsn(1),
            history: TimelineHistory { ancestors: Vec::new(), current },
            slot_positions: Vec::new(),
            postmaster_start_time: PostmasterStartTime(0),
            postmaster_start_lsn: Lsn(0),
            open_writer_lsn: None,
            published_lsn: Lsn(0),
        };
        (0..3).for_each(|_| source.commit(rng));
        source.make_commits_visible();
        source
    }

    pub fn commit(&mut self, rng: &mut SmallRng) {
        let mut heap = self.get_heap_after(self.commits.len()).clone();
        let (mut changes, change_count) = (Vec::new(), rng.random_range(1..=6));
        let (first_lsn, early_change_count) =
            (self.open_writer_lsn.take(), rng.random_range(1..=change_count));
        for index in 0..change_count {
            let leaf = rng.random_range(0..heap.filenodes.len() as u32);
            let change = heap.apply_random_change(leaf, rng);
            let lsn = first_lsn.filter(|_| index < early_change_count).unwrap_or(self.end_of_wal);
            if lsn >= self.published_lsn || rng.random_bool(0.5) {
                changes.push(StreamedChange { lsn, leaf, change, heap: heap.clone() });
            }
        }
        self.append_commit(changes, heap, false, rng);
    }

    fn append_commit(
        &mut self,
        changes: Vec<StreamedChange>,
        heap: Heap,
        is_resume_token: bool,
        rng: &mut SmallRng,
    ) {
        // A commit record can start exactly where the last one ended.
        let lsn = Lsn(self.end_of_wal.0 + rng.random_range(0..2));
        self.end_of_wal = Lsn(lsn.0 + 2);
        let xid = FIRST_XID.wrapping_add(self.commits.len() as u32);
        let id = CommitId { lsn, time: rng.random(), xid: Xid(xid) };
        self.commits.push(Commit { id, end_lsn: self.end_of_wal, changes, is_resume_token, heap });
    }

    /// Begins a transaction that has written, and stays open until the next `commit`.
    pub fn begin_open_writer(&mut self) {
        self.open_writer_lsn.get_or_insert(self.end_of_wal);
        self.end_of_wal.0 += 1;
    }

    /// Returns once a new snapshot sees every transaction that has written so far.
    pub fn wait_for_writers(&mut self, rng: &mut SmallRng) {
        if self.open_writer_lsn.is_some() {
            self.commit(rng);
        }
        self.make_commits_visible();
    }

    /// Removes the table from the publication, writes to it, and adds it again.
    pub fn republish_table(&mut self, rng: &mut SmallRng) {
        let mut heap = self.get_heap_after(self.commits.len()).clone();
        (0..rng.random_range(0..3)).for_each(|_| _ = heap.apply_random_change(0, rng));
        heap.membership_count += 1;
        self.append_commit(Vec::new(), heap, false, rng);
        self.published_lsn = self.end_of_wal;
    }

    /// Commits a resume token, and returns the LSN after that commit.
    pub fn write_resume_token(&mut self, rng: &mut SmallRng) -> Lsn {
        let heap = self.get_heap_after(self.commits.len()).clone();
        self.append_commit(Vec::new(), heap, true, rng);
        self.end_of_wal
    }

    /// Lets queries see every commit so far.
    pub fn make_commits_visible(&mut self) {
        self.visible_count = self.commits.len();
    }

    /// Returns the rows that a query sees, and its snapshot.
    pub fn take_snapshot(&self) -> (&Heap, PgSnapshot) {
        let snapshot = PgSnapshot {
            xmax: Xid(FIRST_XID.wrapping_add(self.commits.len() as u32)),
            xip: self.commits[self.visible_count..].iter().map(|commit| commit.id.xid).collect(),
        };
        (self.get_heap_after(self.visible_count), snapshot)
    }

    /// The expected contents of the table in a store at `checkpoint`.
    pub fn get_heap_at(&self, checkpoint: &Checkpoint) -> &Heap {
        let complete_count = self.count_commits_before(checkpoint.lsn);
        match checkpoint.partial_transaction {
            Some(partial) => {
                &self.commits[complete_count].changes[partial.change_count as usize - 1].heap
            }
            None => self.get_heap_after(complete_count),
        }
    }

    pub fn count_commits_before(&self, lsn: Lsn) -> usize {
        self.commits.partition_point(|commit| commit.id.lsn < lsn)
    }

    fn get_heap_after(&self, commit_count: usize) -> &Heap {
        self.commits[..commit_count].last().map_or(&self.empty_heap, |commit| &commit.heap)
    }

    pub fn get_server_state(&self) -> ServerState {
        ServerState {
            source_id: SourceId { system_id: SystemId(1), database: "app".into() },
            history: self.history.clone(),
            end_of_wal: self.end_of_wal,
            slot: (self.slot_positions.last())
                .map_or(SlotState::Missing, |&confirmed_lsn| SlotState::Usable { confirmed_lsn }),
            postmaster_start_time: self.postmaster_start_time,
            postmaster_start_lsn: Some(self.postmaster_start_lsn),
        }
    }

    pub fn create_slot(&mut self) {
        self.slot_positions = vec![self.end_of_wal];
    }

    /// Restarts the server. The slot loses its last acknowledgements.
    pub fn crash(&mut self) {
        self.slot_positions.truncate(self.slot_positions.len().saturating_sub(2).max(1));
        self.start_postmaster();
    }

    fn start_postmaster(&mut self) {
        self.postmaster_start_time.0 += 1;
        self.postmaster_start_lsn = self.end_of_wal;
        (self.open_writer_lsn, self.published_lsn) = (None, Lsn(0));
    }

    /// Restores a disk snapshot that lacks the last `lost_count` commits, and has a slot with the
    /// follower's name. Returns the LSN at which the histories diverge.
    pub fn roll_back(&mut self, lost_count: usize) -> Lsn {
        let kept_count = self.commits.len().saturating_sub(lost_count);
        let kept_count = kept_count.max(self.count_commits_before(self.history.current.start));
        let fork_lsn = self
            .commits
            .get(kept_count)
            .map_or(self.end_of_wal, |first_lost_commit| first_lost_commit.id.lsn);
        self.commits.truncate(kept_count);
        self.restore_to(fork_lsn)
    }

    /// Restores a disk snapshot that lacks only the WAL since the last commit.
    pub fn roll_back_idle_wal(&mut self) -> Lsn {
        let last_end = self.commits.last().map_or(Lsn(1), |commit| commit.end_lsn);
        self.restore_to(last_end.max(self.history.current.start))
    }

    fn restore_to(&mut self, fork_lsn: Lsn) -> Lsn {
        self.make_commits_visible();
        self.end_of_wal = fork_lsn;
        let had_slot = !self.slot_positions.is_empty();
        self.slot_positions.retain(|&confirmed_lsn| confirmed_lsn <= fork_lsn);
        if had_slot && self.slot_positions.is_empty() {
            self.create_slot();
        }
        self.start_postmaster();
        fork_lsn
    }

    /// Promotes a standby that lacks the last `lost_count` commits, and has a copy of the slot.
    pub fn fail_over(&mut self, lost_count: usize) -> Lsn {
        let start = self.roll_back(lost_count);
        self.history.ancestors.push(self.history.current);
        self.history.current = Timeline { id: TimelineId(self.history.current.id.0 + 1), start };
        start
    }
}

impl Heap {
    fn apply_random_change(&mut self, leaf: u32, rng: &mut SmallRng) -> Change {
        if rng.random_ratio(1, 50) {
            self.rows.retain(|&(row_leaf, _), _| row_leaf != leaf);
            // No filenode is used twice, on any timeline.
            self.filenodes[leaf as usize] = rng.random();
            return Change::Truncate;
        }
        let id = rng.random_range(0..ROW_ID_COUNT);
        let mut new: Row = std::array::from_fn(|_| rng.random_range(0..4u8).checked_sub(1));
        new[ID] = Some(id);
        let Some((_, old)) = self.rows.remove(&(leaf, id)) else {
            self.insert_row(leaf, new, rng);
            return Change::Insert(new);
        };
        if rng.random_ratio(1, 5) {
            return Change::Delete(old);
        }
        let other_id = rng.random_range(0..ROW_ID_COUNT);
        if !self.rows.contains_key(&(leaf, other_id)) && rng.random_bool(0.6) {
            new[ID] = Some(other_id);
        }
        let unchanged_columns = TOASTED_COLUMNS
            .into_iter()
            .filter(|&column| old[column].is_some() && rng.random_bool(0.7));
        let omitted_columns: Vec<usize> = unchanged_columns.collect();
        omitted_columns.iter().for_each(|&column| new[column] = old[column]);
        self.insert_row(leaf, new, rng);
        // Under REPLICA IDENTITY FULL the old row is sent even if its key is unchanged.
        let old = (old[ID] != new[ID] || rng.random_ratio(1, 5)).then_some(old);
        Change::Update { old, new, omitted_columns }
    }

    fn insert_row(&mut self, leaf: u32, row: Row, rng: &mut SmallRng) {
        let is_free = |tuple_id: &u64| {
            self.iter_leaf(leaf).all(|(used_tuple_id, _)| used_tuple_id != tuple_id)
        };
        let free_tuple_id =
            std::iter::repeat_with(|| rng.random_range(0..TUPLE_ID_COUNT)).find(is_free);
        self.rows.insert((leaf, row[ID].unwrap()), (free_tuple_id.unwrap(), row));
    }

    pub fn iter_leaf(&self, leaf: u32) -> impl Iterator<Item = &(u64, Row)> {
        self.rows.range((leaf, 0)..(leaf + 1, 0)).map(|(_, tuple)| tuple)
    }
}
