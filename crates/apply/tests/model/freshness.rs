//! Histories of writes and DDL on two tables, with a synchronous standby that lags. The oracle
//! checks which view each lookup gets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::freshness::{
    CatalogVersion, FreshnessTracker, ProbeSample, ReadConsistency, ViewChanges, ViewMetadata,
};
use outrigger_apply::reconcile::reconcile_schema;
use outrigger_index::catalog::Fingerprint;
use outrigger_index::draft::{MetadataDraft, TableDraft};
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::Table;
use outrigger_index::source_state::LoadState;
use outrigger_pg::names::TableName;
use outrigger_pg::position::{Lsn, PgSnapshot, Xid};
use rand::RngExt;
use rand::rngs::SmallRng;

use crate::for_each_seed;
use crate::schema::{Heap, Indexes};

const TABLE_COUNT: usize = 2;

/// A transaction's index in the log is its xid, and its commit ends at the LSN `index + 1`.
#[derive(Clone, Copy)]
struct Transaction {
    table: usize,
    has_rows: bool,
    has_ddl: bool,
}

struct MockView {
    metadata: Arc<Metadata>,
    transaction_count: usize,
    version: Arc<CatalogVersion>,
}

impl ViewMetadata for MockView {
    fn get_metadata(&self) -> &Arc<Metadata> {
        &self.metadata
    }

    fn get_position(&self) -> Lsn {
        Lsn(self.transaction_count as u64)
    }

    fn get_catalog_version(&self) -> Option<&Arc<CatalogVersion>> {
        Some(&self.version)
    }
}

fn get_table_name(table: usize) -> TableName {
    TableName::new("public", format!("t{table}"))
}

fn count_ddl(log: &[Transaction], table: usize) -> u64 {
    log.iter().filter(|it| it.has_ddl && it.table == table).count() as u64
}

/// A table's digest is the number of DDL statements that it has had.
fn compute_fingerprint(log: &[Transaction]) -> Fingerprint {
    let tables = (0..TABLE_COUNT).map(|table| (get_table_name(table), count_ddl(log, table)));
    let catalog = log.iter().filter(|it| it.has_ddl).count() as u128;
    Fingerprint { catalog, session: 0, tables: Arc::new(tables.collect()) }
}

fn create_metadata(rng: &mut SmallRng) -> Arc<Metadata> {
    let (mut draft, heap) =
        (MetadataDraft::default(), Heap { filenodes: vec![0], ..Heap::default() });
    reconcile_schema(&mut draft, &Indexes::generate_random(rng).to_target_schema(&heap), Lsn(0));
    let TableDraft { table, mut state } = draft.tables.pop_first().unwrap().1.remove(0);
    Arc::make_mut(&mut state.generations[0]).load_state = LoadState::Done { end: 0 };
    for table_index in 0..TABLE_COUNT {
        let (id, name) = (draft.id_allocator.allocate_table(), get_table_name(table_index));
        draft.add_table(Table { id, name, ..table.clone() }, state.clone());
    }
    Arc::new(draft.into())
}

/// Returns how many strong reads were answered.
fn run_history(rng: &mut SmallRng) -> usize {
    let (metadata, has_synchronous_standbys) = (create_metadata(rng), rng.random_bool(0.5));
    let (mut log, mut visible_count, mut applied_count) = (Vec::<Transaction>::new(), 0, 0);
    let mut now = Instant::now();
    let mut version = Arc::new(CatalogVersion::new(compute_fingerprint(&[]), now));
    let mut pending_version = None;
    // Whether the next row of each table is preceded by a Relation message.
    let mut needs_relation_message = [true; TABLE_COUNT];
    let (mut strong_read, mut success_count) = ((now, 0), 0);
    let mut views = FreshnessTracker::default();
    views.set_connected(true);
    for _ in 0..200 {
        now += Duration::from_millis(1);
        let mut changes = ViewChanges::default();
        match rng.random_range(0..10) {
            0 => {
                let (table, has_ddl) = (rng.random_range(0..TABLE_COUNT), rng.random_bool(0.3));
                log.push(Transaction {
                    table,
                    has_ddl,
                    has_rows: !has_ddl || rng.random_bool(0.5),
                });
                visible_count = if has_synchronous_standbys { visible_count } else { log.len() };
            }
            1 => visible_count = rng.random_range(visible_count..=log.len()),
            2..5 if applied_count < log.len() => {
                let Transaction { table, has_rows, has_ddl } = log[applied_count];
                if has_rows {
                    changes.xids.push(Xid(applied_count as u32));
                    changes.may_have_ddl = has_ddl;
                    let has_relation_message = std::mem::take(&mut needs_relation_message[table]);
                    changes
                        .unvalidated_tables
                        .extend(has_relation_message.then(|| get_table_name(table)));
                }
                needs_relation_message[table] |= has_ddl;
                applied_count += 1;
            }
            5 => {
                let fingerprint = compute_fingerprint(&log[..visible_count]);
                pending_version.get_or_insert((log.len(), CatalogVersion::new(fingerprint, now)));
            }
            6..9 => {
                let position = Lsn(log.len() as u64);
                let sample = ProbeSample {
                    started_at: now,
                    ended_at: now,
                    fingerprint: compute_fingerprint(&log[..visible_count]),
                    flush_lsn: position,
                    visible_lsn: position,
                    insert_lsn: position,
                    reported_insert_lsn: position,
                    has_synchronous_standbys,
                };
                let xmax = Xid(visible_count as u32);
                views.begin_probe();
                views.end_probe(sample, &PgSnapshot { xmax, xip: Vec::new() });
            }
            _ => strong_read = (now, visible_count),
        }
        if let Some((_, catalog_version)) =
            pending_version.take_if(|(required_count, _)| *required_count <= applied_count)
        {
            version = Arc::new(catalog_version);
        }
        let (metadata, version) = (Arc::clone(&metadata), Arc::clone(&version));
        views.publish_view(
            Arc::new(MockView { metadata, transaction_count: applied_count, version }),
            changes,
        );

        for table in 0..TABLE_COUNT {
            let name = get_table_name(table);
            let has_rows =
                |transaction: &Transaction| transaction.has_rows && transaction.table == table;
            if let Ok(view) = views.get_view(&name, &ReadConsistency::default(), now) {
                let last_row_commit_count =
                    log[..view.transaction_count].iter().rposition(has_rows);
                let last_row_commit_count = last_row_commit_count.map_or(0, |index| index + 1);
                assert!(last_row_commit_count <= visible_count, "an invisible commit is served");
                let ddl_count = view.version.fingerprint.tables[&name];
                assert!(
                    ddl_count >= count_ddl(&log[..last_row_commit_count], table),
                    "the view has rows that follow DDL which it lacks"
                );
            }
            let (started_at, visible_count_at_start) = strong_read;
            let strong_consistency =
                ReadConsistency { strong_since: Some(started_at), ..ReadConsistency::default() };
            if let Ok(view) = views.get_view(&name, &strong_consistency, now) {
                assert!(
                    view.transaction_count >= visible_count_at_start,
                    "a strong read lacks a commit"
                );
                let ddl_count = view.version.fingerprint.tables[&name];
                assert!(
                    ddl_count >= count_ddl(&log[..visible_count_at_start], table),
                    "a strong read lacks DDL"
                );
                success_count += 1;
            }
        }
    }
    success_count
}

#[test]
fn lookups_get_only_visible_commits_with_their_ddl() {
    let mut success_count = 0;
    let ran_all_seeds = for_each_seed(500, |rng| success_count += run_history(rng));
    assert!(
        !ran_all_seeds || success_count > 50_000,
        "only {success_count} strong reads were answered"
    );
}
