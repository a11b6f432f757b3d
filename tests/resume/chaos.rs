//! A short run of scripts/chaos, with each kind of fault once.

use super::*;

#[tokio::test]
async fn lookups_are_correct_under_every_fault_kind() {
    let round = Fault::list_all();
    let chaos =
        Chaos { version: Version::V18, fault_count: round.len(), seed: 1, round_faults: round };
    let report = chaos.run(BINARY.as_ref(), |_| {}).await;
    assert!(report.has_passed(), "{report}");
}
