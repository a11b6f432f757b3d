use super::*;

fn create_changes(xid: u32) -> ViewChanges {
    ViewChanges { xids: vec![Xid(xid)], ..ViewChanges::default() }
}

#[test]
fn rows_of_a_transaction_with_ddl_wait_for_a_probe() {
    let mut fixture = FreshnessFixture::new(false);
    fixture.publish_view(20, ViewChanges { may_have_ddl: true, ..create_changes(5) });
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(10));
    fixture.run_probe(20, CATALOG, &[]);
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(20));
}

#[test]
fn a_commit_that_waits_for_a_synchronous_standby_is_not_served() {
    let mut fixture = FreshnessFixture::new(false);
    fixture.publish_view(20, create_changes(5));
    fixture.has_synchronous_standbys = true;
    fixture.run_probe(20, CATALOG, &[Xid(5)]);
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(10));
    fixture.run_probe(20, CATALOG, &[]);
    fixture.publish_view(30, create_changes(6));
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(20));
    fixture.run_probe(30, CATALOG, &[]);
    assert_eq!(fixture.read_position(create_staleness_bound(30)), Ok(30));
}

#[test]
fn ddl_on_another_table_delays_no_lookup() {
    let mut fixture = FreshnessFixture::new(true);
    fixture.publish_view(20, create_unsignaled_changes(5));
    let strong_consistency = fixture.create_strong_consistency();
    fixture.run_probe(20, CATALOG + OTHER_TABLE_DDL, &[]);
    assert_eq!(fixture.read_position(strong_consistency), Ok(20));
}

#[test]
fn catalog_read_after_probe_includes_probed_ddl() {
    let mut fixture = FreshnessFixture::new(false);
    let strong_consistency = fixture.create_strong_consistency();
    fixture.run_probe(20, CATALOG + SESSION_DDL, &[]);
    fixture.publish_view(20, ViewChanges::default());
    assert_eq!(fixture.read_position(strong_consistency), Err(ViewUnavailable::Behind));
    let later_fingerprint = create_fingerprint(CATALOG + 2 * SESSION_DDL);
    fixture.version = Arc::new(CatalogVersion::new(later_fingerprint, fixture.now));
    fixture.publish_view(20, ViewChanges::default());
    assert_eq!(fixture.read_position(strong_consistency), Ok(20));
}

#[test]
fn min_lsn_is_not_met_by_a_probe_that_did_not_see_the_commit() {
    let mut fixture = FreshnessFixture::new(false);
    // The commit record ends at 20. The snapshot is still that of the probe at 10.
    let sample = ProbeSample {
        started_at: fixture.now,
        ended_at: fixture.now,
        fingerprint: create_fingerprint(CATALOG),
        flush_lsn: Lsn(20),
        visible_lsn: Lsn(10),
        insert_lsn: Lsn(20),
        reported_insert_lsn: Lsn(20),
        has_synchronous_standbys: false,
    };
    fixture.views.begin_probe();
    fixture.views.end_probe(sample, &PgSnapshot { xmax: Xid(5), xip: Vec::new() });
    let consistency = ReadConsistency { min_lsn: Some(Lsn(20)), ..ReadConsistency::default() };
    assert_eq!(fixture.read_position(consistency), Err(ViewUnavailable::Behind));
}
