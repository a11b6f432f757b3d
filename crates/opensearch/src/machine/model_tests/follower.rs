//! A follower: a store in memory that a crash can roll back, and the production `DeliveryMachine`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::source_history::SourceHistory;
use outrigger_apply::storage::Result;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::row::CorruptionError;
use outrigger_index::search::queue;
use outrigger_index::writes::Writes;
use outrigger_pg::position::{Lsn, Timeline, TimelineId};
use outrigger_query::SearchOptions;

use super::source::{Change, Rows, Source, Table};
use crate::machine::{Config, Declaration, DeliveryMachine, IndexReport, IndexSpec, Input};
use crate::progress::Owner;
use crate::storage::{
    DocumentSchema, KeyValueRead, KeyVisitor, RowVisitor, Storage, TableView, ValueVisitor,
    ViewInfo,
};

#[derive(Clone, Default)]
struct Contents {
    keys: BTreeMap<Vec<u8>, Vec<u8>>,
    table: Table,
    queue_count: u32,
    is_loading: bool,
}

/// The contents are shared until they are written to.
#[derive(Default)]
pub struct MemoryStore {
    current: RefCell<Arc<Contents>>,
    durable: RefCell<Arc<Contents>>,
}

struct MemoryView {
    contents: Arc<Contents>,
    info: ViewInfo,
}

pub struct Follower {
    pub store: MemoryStore,
    pub machine: DeliveryMachine,
    pub input: Input,
    pub report: Option<IndexReport>,
    pub wake_time: Option<Instant>,
    pub is_paused: bool,
    pub is_stopping: bool,
    config: Config,
    options: Arc<SearchOptions>,
}

impl Follower {
    pub fn new(config: Config, owner: Owner, delay: Duration, now: Instant) -> Follower {
        let input = Input {
            now,
            unix_time: Duration::ZERO,
            declaration: Declaration::Unknown,
            owner: Arc::new(owner),
            checkpoint_lsn: Lsn(0),
            is_connected: true,
            source_history: SourceHistory::default(),
            latest_view: None,
            reconciled_view: None,
            served_view: None,
            term: None,
            is_lease_known: true,
            shared_progress: None,
            memory_bytes: 0,
            request_bytes: 0,
            is_trim_paused: false,
            is_stopping: false,
        };
        Follower {
            store: MemoryStore::default(),
            machine: DeliveryMachine::new(config.clone(), 0),
            input,
            report: None,
            wake_time: None,
            is_paused: false,
            is_stopping: false,
            config,
            options: Arc::new(SearchOptions { delay, ..SearchOptions::default() }),
        }
    }

    pub fn restart_process(&mut self, source: &Source, seed: u64, loses_unsynced_writes: bool) {
        if loses_unsynced_writes {
            self.store.current.replace(Arc::clone(&self.store.durable.borrow()));
        }
        let has_diverged = !source.has_history_of(&self.store.current.borrow().table);
        self.machine = DeliveryMachine::new(self.config.clone(), seed);
        self.input.source_history = SourceHistory {
            postmaster_start_time: source.get_start_time(),
            divergence_count: has_diverged.into(),
        };
        (self.input.term, self.input.shared_progress, self.report) = (None, None, None);
        (self.is_paused, self.is_stopping) = (false, false);
        if has_diverged { self.reload_table(source) } else { self.publish_view() }
    }

    /// Skips to the source's position with no queue entries, as after the loss of the slot.
    pub fn reload_table(&mut self, source: &Source) {
        self.store.update_contents(|contents| {
            (contents.table, contents.is_loading) = (source.table.clone(), true);
            contents.queue_count += 1;
        });
        self.publish_view();
    }

    /// Applies up to `max_count` commits as one batch. Returns whether the view has changed.
    pub fn apply_commits(
        &mut self,
        source: &Source,
        max_count: usize,
        finishes_load: bool,
        unix_time: Duration,
    ) -> bool {
        let old = Arc::clone(&self.store.current.borrow());
        let commits =
            Vec::from_iter(source.commits[old.table.commit_count..].iter().take(max_count));
        if commits.is_empty() && !(old.is_loading && finishes_load) {
            return false;
        }
        self.store.update_contents(|contents| {
            contents.is_loading &= !finishes_load;
            commits.iter().for_each(|commit| contents.table.apply_commit(commit));
            for (_, change) in &commits {
                let Change::Write(id, _) = change else {
                    contents.queue_count += 1;
                    continue;
                };
                let body = contents.table.rows.get(id);
                let header = [
                    &(unix_time.as_millis() as u64).to_be_bytes()[..],
                    &[(body == old.table.rows.get(id)).into()],
                ]
                .concat();
                let key = queue::build_key(contents.get_queue(), contents.table.get_lsn(), &[*id]);
                contents
                    .keys
                    .insert(key, [&header[..], body.map_or(&[][..], String::as_bytes)].concat());
            }
        });
        self.publish_view();
        true
    }

    fn publish_view(&mut self) {
        let contents = Arc::clone(&self.store.current.borrow());
        let (queue, lsn, is_blocked) =
            (contents.get_queue(), contents.table.get_lsn(), contents.table.is_blocked);
        let spec = IndexSpec {
            definition_text: contents.table.definition_count.to_string(),
            queue,
            options: Arc::clone(&self.options),
        };
        let info = ViewInfo {
            queue,
            timeline: Timeline { id: TimelineId(1), start: Lsn(0) },
            checkpoint_lsn: lsn,
            position: lsn,
            is_loaded: !contents.is_loading,
            has_loaded_copy: !contents.is_loading,
            newest_generation_id: GenerationId(1),
            schema_token: Arc::new(()),
        };
        let view =
            (!is_blocked).then(|| Arc::new(MemoryView { contents, info }) as Arc<dyn TableView>);
        let input = &mut self.input;
        input.declaration =
            if is_blocked { Declaration::Blocked } else { Declaration::Active(Arc::new(spec)) };
        (input.latest_view, input.reconciled_view, input.served_view) =
            (view.clone(), view.clone(), view);
        input.checkpoint_lsn = lsn;
    }
}

impl Contents {
    fn get_queue(&self) -> KeyspaceId {
        KeyspaceId(1 + self.queue_count)
    }

    fn get_rows(&self) -> &Rows {
        assert!(!self.is_loading, "the rows of a loading table were read");
        &self.table.rows
    }
}

impl KeyValueRead for Contents {
    fn get_values(&self, keys: &[&[u8]], visit: ValueVisitor<'_>) -> Result<()> {
        keys.iter()
            .enumerate()
            .try_for_each(|(index, key)| visit(index, self.keys.get(*key).map(Vec::as_slice)))
    }

    fn scan_range(&self, keys: Range<&[u8]>, visit: KeyVisitor<'_>) -> Result<()> {
        for (key, value) in self.keys.range(keys.start.to_vec()..keys.end.to_vec()) {
            if visit(key, value)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl KeyValueRead for MemoryView {
    fn get_values(&self, keys: &[&[u8]], visit: ValueVisitor<'_>) -> Result<()> {
        self.contents.get_values(keys, visit)
    }

    fn scan_range(&self, keys: Range<&[u8]>, visit: KeyVisitor<'_>) -> Result<()> {
        self.contents.scan_range(keys, visit)
    }
}

impl TableView for MemoryView {
    fn get_info(&self) -> &ViewInfo {
        &self.info
    }

    fn compute_schema(&self) -> DocumentSchema {
        DocumentSchema {
            catalog_digest: self.contents.table.ddl_count.to_string(),
            ..DocumentSchema::default()
        }
    }

    fn scan_rows(&self, next_key: &mut Vec<u8>, visit: RowVisitor<'_>) -> Result<bool> {
        for (id, body) in self.contents.get_rows().range(next_key.first().unwrap_or(&0)..) {
            *next_key = vec![*id];
            if visit(Default::default(), &[*id], body.as_bytes()).is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn estimate_scanned_fraction(&self, _: &[u8]) -> f64 {
        0.5
    }
}

impl MemoryStore {
    fn update_contents(&self, update: impl FnOnce(&mut Contents)) {
        update(Arc::make_mut(&mut self.current.borrow_mut()));
    }
}

impl KeyValueRead for MemoryStore {
    fn get_values(&self, keys: &[&[u8]], visit: ValueVisitor<'_>) -> Result<()> {
        self.current.borrow().get_values(keys, visit)
    }

    fn scan_range(&self, keys: Range<&[u8]>, visit: KeyVisitor<'_>) -> Result<()> {
        self.current.borrow().scan_range(keys, visit)
    }
}

impl Storage for MemoryStore {
    fn apply_writes(&self, deleted_ranges: &[Range<Vec<u8>>], writes: &Writes) -> Result<()> {
        self.update_contents(|contents| {
            for range in deleted_ranges {
                contents.keys.retain(|key, _| !range.contains(key));
            }
            for (key, value) in writes.iter() {
                match value {
                    Some(value) => contents.keys.insert(key.into(), value.into()),
                    None => contents.keys.remove(key),
                };
            }
        });
        Ok(())
    }

    fn sync_writes(&self) -> Result<()> {
        self.durable.replace(Arc::clone(&self.current.borrow()));
        Ok(())
    }

    fn report_corruption(&self, cause: &CorruptionError) {
        panic!("the store is corrupt: {cause}");
    }
}
