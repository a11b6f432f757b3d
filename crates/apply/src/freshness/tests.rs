use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_index::catalog::{Fingerprint, Leaf, PublicationMembership};
use outrigger_index::draft::MetadataDraft;
use outrigger_index::ids::{GenerationId, KeyspaceId, TableId};
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::Table;
use outrigger_index::source_state::{LeafGeneration, LoadState, TableState};
use outrigger_pg::Oid;
use outrigger_pg::names::TableName;
use outrigger_pg::position::{Lsn, PgSnapshot, SnapshotPosition, Xid};

use super::*;

mod validation;

struct MockView(Arc<Metadata>, Lsn, Arc<CatalogVersion>);

impl ViewMetadata for MockView {
    fn get_metadata(&self) -> &Arc<Metadata> {
        &self.0
    }

    fn get_position(&self) -> Lsn {
        self.1
    }

    fn get_catalog_version(&self) -> Option<&Arc<CatalogVersion>> {
        Some(&self.2)
    }
}

fn get_table_name() -> TableName {
    TableName::new("public", "t")
}

fn create_metadata(
    is_partitioned: bool,
    row_keyspace: u32,
    load_states: &[LoadState],
) -> Arc<Metadata> {
    let leaf = Leaf {
        oid: Oid(1),
        name: get_table_name(),
        filenode: Oid(1),
        key_index_oid: None,
        attachment_xmins: Vec::new(),
        attributes: Vec::new(),
    };
    let create_generation = |(id, load_state): (u32, &LoadState)| LeafGeneration {
        id: GenerationId(id),
        leaf: leaf.clone(),
        load_state: load_state.clone(),
        start_lsn: Lsn(0),
        has_wide_replica_identity: false,
    };
    let table = Table {
        id: TableId(1),
        name: get_table_name(),
        is_partitioned,
        row_keyspace: KeyspaceId(row_keyspace),
        source_columns: Vec::new(),
        columns: Vec::new(),
        row_key: Vec::new(),
        indexes: Vec::new(),
    };
    let membership = PublicationMembership {
        publication_oid: Oid(2),
        publication_xmin: Xid(3),
        entry_oid: Oid(4),
        is_listed: true,
    };
    let generations = (0..).zip(load_states).map(create_generation).map(Arc::new).collect();
    let mut draft = MetadataDraft::default();
    draft.add_table(table, TableState { generations, ..TableState::new(Oid(1), membership) });
    Arc::new(draft.into())
}

const DONE: LoadState = LoadState::Done { end: 0 };
const CATALOG: u128 = 1;
/// Added to a fingerprint for DDL on another table, and for a change of the session defaults.
const OTHER_TABLE_DDL: u128 = 100;
const SESSION_DDL: u128 = 10_000;

fn create_fingerprint(catalog: u128) -> Fingerprint {
    let tables = Arc::new([(get_table_name(), (catalog % OTHER_TABLE_DDL) as u64)].into());
    Fingerprint { catalog, session: (catalog / SESSION_DDL) as u64, tables }
}

/// A follower of one table, with a clock that advances by one second with each probe.
struct FreshnessFixture {
    views: FreshnessTracker<MockView>,
    metadata: Arc<Metadata>,
    version: Arc<CatalogVersion>,
    has_synchronous_standbys: bool,
    now: Instant,
}

impl FreshnessFixture {
    /// Creates a fixture that serves a fresh view at position 10.
    fn new(is_partitioned: bool) -> FreshnessFixture {
        let metadata = create_metadata(is_partitioned, 1, &[DONE]);
        let (views, now) = (FreshnessTracker::default(), Instant::now());
        let version = Arc::new(CatalogVersion::new(create_fingerprint(CATALOG), now));
        let mut fixture =
            FreshnessFixture { views, metadata, version, has_synchronous_standbys: false, now };
        fixture.views.set_connected(true);
        fixture.publish_view(10, ViewChanges::default());
        assert_eq!(
            fixture.read_position(ReadConsistency::default()),
            Err(ViewUnavailable::Building(get_table_name()))
        );
        fixture.run_probe(10, CATALOG, &[]);
        fixture
    }

    fn publish_view(&mut self, position: u64, changes: ViewChanges) {
        let view = MockView(Arc::clone(&self.metadata), Lsn(position), Arc::clone(&self.version));
        self.views.publish_view(Arc::new(view), changes);
    }

    fn run_probe(&mut self, position: u64, fingerprint: u128, invisible_xids: &[Xid]) {
        self.now += Duration::from_secs(1);
        let (lsn, fingerprint) = (Lsn(position), create_fingerprint(fingerprint));
        let sample = ProbeSample {
            started_at: self.now,
            ended_at: self.now,
            has_synchronous_standbys: self.has_synchronous_standbys,
            fingerprint,
            flush_lsn: lsn,
            visible_lsn: lsn,
            insert_lsn: lsn,
            reported_insert_lsn: lsn,
        };
        self.views.begin_probe();
        self.views.end_probe(sample, &PgSnapshot { xmax: Xid(99), xip: invisible_xids.to_vec() });
    }

    fn read_position(&self, consistency: ReadConsistency) -> Result<u64, ViewUnavailable> {
        self.views.get_view(&get_table_name(), &consistency, self.now).map(|view| view.1.0)
    }

    fn create_strong_consistency(&self) -> ReadConsistency {
        ReadConsistency {
            strong_since: Some(self.now + Duration::from_millis(1)),
            ..ReadConsistency::default()
        }
    }
}

fn create_staleness_bound(seconds: u64) -> ReadConsistency {
    ReadConsistency {
        max_staleness: Some(Duration::from_secs(seconds)),
        ..ReadConsistency::default()
    }
}

fn create_unsignaled_changes(xid: u32) -> ViewChanges {
    ViewChanges { xids: vec![Xid(xid)], has_unsignaled_ddl_rows: true, ..ViewChanges::default() }
}

#[test]
fn lagging_view_is_fresh_as_of_last_reached_probe() {
    let mut fixture = FreshnessFixture::new(false);
    for position in [20, 30, 40] {
        fixture.run_probe(position, CATALOG, &[]);
    }
    assert!(matches!(
        fixture.read_position(create_staleness_bound(2)),
        Err(ViewUnavailable::Stale { .. })
    ));
    assert_eq!(fixture.read_position(ReadConsistency::default()), Ok(10));
    fixture.publish_view(25, ViewChanges::default());
    assert_eq!(fixture.read_position(create_staleness_bound(2)), Ok(25));
    assert!(matches!(
        fixture.read_position(create_staleness_bound(1)),
        Err(ViewUnavailable::Stale { .. })
    ));
}

#[test]
fn view_becomes_stale_when_catalog_fingerprint_changes() {
    let mut fixture = FreshnessFixture::new(false);
    let strong_consistency = fixture.create_strong_consistency();
    fixture.run_probe(10, CATALOG + 1, &[]);
    assert!(matches!(
        fixture.read_position(create_staleness_bound(0)),
        Err(ViewUnavailable::Stale { .. })
    ));
    assert_eq!(fixture.read_position(strong_consistency), Err(ViewUnavailable::Behind));
}

#[test]
fn rows_after_a_relation_message_wait_for_a_probe() {
    let mut fixture = FreshnessFixture::new(false);
    fixture.publish_view(
        20,
        ViewChanges { unvalidated_tables: vec![get_table_name()], ..ViewChanges::default() },
    );
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(10));
    fixture.run_probe(20, CATALOG + 1, &[]);
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(10));
    fixture.run_probe(20, CATALOG, &[]);
    fixture.publish_view(30, ViewChanges::default());
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(30));
    assert!(!fixture.views.has_pending_validation());
}

#[test]
fn probe_validates_only_visible_transactions_without_starvation() {
    let mut fixture = FreshnessFixture::new(true);
    fixture.publish_view(20, create_unsignaled_changes(5));
    fixture.run_probe(20, CATALOG, &[Xid(5)]);
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(10));
    fixture.publish_view(30, create_unsignaled_changes(6));
    fixture.run_probe(30, CATALOG, &[Xid(6)]);
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(20));
}

#[test]
fn a_strong_read_needs_a_probe_that_began_after_it() {
    let mut fixture = FreshnessFixture::new(true);
    let strong_consistency = fixture.create_strong_consistency();
    assert_eq!(fixture.read_position(strong_consistency), Err(ViewUnavailable::Behind));
    fixture.run_probe(20, CATALOG, &[]);
    assert_eq!(fixture.read_position(strong_consistency), Err(ViewUnavailable::Behind));
    fixture.publish_view(20, create_unsignaled_changes(5));
    assert_eq!(fixture.read_position(strong_consistency), Err(ViewUnavailable::Unvalidated));
    fixture.run_probe(50, CATALOG, &[]);
    assert_eq!(fixture.read_position(strong_consistency), Ok(20));
    fixture.views.set_connected(false);
    assert_eq!(
        fixture.read_position(fixture.create_strong_consistency()),
        Err(ViewUnavailable::Disconnected)
    );
}

#[test]
fn min_lsn_requires_validated_position_on_unpartitioned_table() {
    let mut fixture = FreshnessFixture::new(false);
    let consistency = ReadConsistency { min_lsn: Some(Lsn(20)), ..ReadConsistency::default() };
    fixture.publish_view(20, ViewChanges::default());
    assert_eq!(fixture.read_position(consistency), Err(ViewUnavailable::Unvalidated));
    fixture.run_probe(20, CATALOG, &[]);
    assert_eq!(fixture.read_position(consistency), Ok(20));
}

#[test]
fn previous_view_is_served_during_leaf_load_until_max_staleness() {
    let mut fixture = FreshnessFixture::new(true);
    fixture.metadata = create_metadata(true, 1, &[DONE, LoadState::Unmeasured]);
    fixture.publish_view(20, ViewChanges::default());
    fixture.run_probe(20, CATALOG, &[]);
    assert_eq!(fixture.read_position(create_staleness_bound(1)), Ok(10));
    assert_eq!(
        fixture.read_position(create_staleness_bound(0)),
        Err(ViewUnavailable::Loading(get_table_name()))
    );
}

#[test]
fn superseded_view_requires_unbounded_staleness_and_revoked_view_is_never_served() {
    let mut fixture = FreshnessFixture::new(false);
    fixture.metadata = create_metadata(false, 2, &[LoadState::Unmeasured]);
    fixture.publish_view(20, ViewChanges::default());
    fixture.run_probe(20, CATALOG, &[]);
    assert_eq!(fixture.read_position(ReadConsistency::default()), Ok(10));
    assert_eq!(
        fixture.read_position(create_staleness_bound(30)),
        Err(ViewUnavailable::Rebuilding(get_table_name()))
    );
    fixture.views.revoke_tables(|_| true);
    assert_eq!(
        fixture.read_position(ReadConsistency::default()),
        Err(ViewUnavailable::Building(get_table_name()))
    );
}

#[test]
fn barrier_ignores_wal_after_last_commit() {
    let create_snapshot_position = |xmax, insert_lsn| SnapshotPosition {
        snapshot: PgSnapshot { xmax: Xid(xmax), xip: Vec::new() },
        flush_lsn: Lsn(10),
        insert_lsn: Lsn(insert_lsn),
        reported_insert_lsn: Lsn(insert_lsn),
    };
    let mut barrier = VisibilityBarrier::default();
    let positions = [
        create_snapshot_position(7, 10),
        create_snapshot_position(7, 50),
        create_snapshot_position(8, 60),
    ]
    .map(|snapshot_position| barrier.compute_position(&snapshot_position));
    assert_eq!(positions, [Lsn(10), Lsn(10), Lsn(60)]);
}
