//! Determines which indexes can move out of the source, and ranks them by the savings.
//!
//! An index has three costs: size, entries written and HOT updates lost, each taken as a fraction
//! of the total over all indexes. Its score is their mean, times `writes / (writes + scans)`. So
//! the score is high for an expensive index that is rarely scanned.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use outrigger_index::definition::BoundIndex;
use outrigger_pg::names::TableName;
use outrigger_source::{ForeignKey, IndexUsage};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Advice {
    pub name: String,
    pub table: String,
    pub definition: String,
    /// Why the index must stay on the source, or `None` if it can move.
    pub stays: Option<MoveBlocker>,
    /// Whether a key is text under a collation that only Postgres implements, so that the index
    /// serves no range or ORDER BY.
    pub equality_only: bool,
    /// From 0 to 100.
    pub score: f64,
    pub bytes: u64,
    pub scans: u64,
    /// Entries written, estimated for a partial index.
    pub writes: u64,
    /// An upper bound, since Postgres does not count which columns an update changed.
    pub hot_updates_lost: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct MoveBlocker {
    pub kind: MoveBlockerKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveBlockerKind {
    Unique,
    ReplicaIdentity,
    Exclusion,
    ForeignKey,
    Unsupported,
}

/// Returns advice for `indexes`: movable indexes first, by descending score. `bind_index` binds an
/// index as Outrigger would, or returns the reason why it is unsupported.
pub fn rank_indexes(
    indexes: &[IndexUsage],
    foreign_keys: &[ForeignKey],
    bind_index: impl Fn(&IndexUsage) -> Result<BoundIndex, String>,
) -> Vec<Advice> {
    let mut tables = BTreeMap::<&TableName, Vec<Candidate>>::new();
    for index in indexes {
        let (move_blocker, keys) = match get_constraint_blocker(index)
            .ok_or_else(|| bind_index(index))
        {
            Ok(blocker) => (Some(blocker), Vec::new()),
            Err(Err(reason)) => {
                (Some(MoveBlocker { kind: MoveBlockerKind::Unsupported, reason }), Vec::new())
            }
            Err(Ok(bound_index)) => {
                (None, bound_index.kind.as_btree().map_or(Vec::new(), |btree| btree.keys.clone()))
            }
        };
        let mut types = keys.iter().map(|key| key.expr.get_result_type());
        let is_equality_only = types.any(|ty| ty.get_kind().is_string() && !ty.has_key_order());
        tables.entry(&index.table).or_default().push(Candidate {
            index,
            move_blocker,
            is_equality_only,
        });
    }
    for key in foreign_keys {
        retain_foreign_key_index(
            key,
            tables.get_mut(&key.table).map_or(&mut [], Vec::as_mut_slice),
        );
    }
    let mut advice: Vec<_> = tables.into_values().flat_map(compute_costs).collect();
    compute_scores(&mut advice);
    advice.sort_by(|a, b| {
        let movable_first = a.stays.is_some().cmp(&b.stays.is_some());
        movable_first.then(b.score.total_cmp(&a.score)).then(b.bytes.cmp(&a.bytes))
    });
    advice
}

struct Candidate<'a> {
    index: &'a IndexUsage,
    move_blocker: Option<MoveBlocker>,
    is_equality_only: bool,
}

fn get_constraint_blocker(index: &IndexUsage) -> Option<MoveBlocker> {
    let (kind, reason) = match index {
        IndexUsage { primary: true, .. } => (MoveBlockerKind::Unique, "it is the primary key"),
        IndexUsage { replica_identity: true, .. } => {
            (MoveBlockerKind::ReplicaIdentity, "it is the replica identity")
        }
        IndexUsage { unique: true, .. } => (MoveBlockerKind::Unique, "it enforces uniqueness"),
        IndexUsage { exclusion: true, .. } => {
            (MoveBlockerKind::Exclusion, "it enforces an exclusion")
        }
        _ => return None,
    };
    Some(MoveBlocker { kind, reason: reason.to_owned() })
}

/// Marks the candidate that best covers the foreign key `key` as unmovable. Deleting a referenced
/// row looks up the referencing rows, which needs one index on the source.
fn retain_foreign_key_index(key: &ForeignKey, candidates: &mut [Candidate]) {
    let count_matching_columns = |index: &IndexUsage| {
        index.searchable_columns.iter().take_while(|column| key.columns.contains(column)).count()
    };
    let best_candidate = (candidates.iter_mut().filter(|it| count_matching_columns(it.index) > 0))
        .max_by_key(|it| {
            (
                count_matching_columns(it.index),
                it.move_blocker.is_some(),
                Reverse(it.index.size_bytes),
            )
        });
    if let Some(Candidate { move_blocker: move_blocker @ None, .. }) = best_candidate {
        let reason = format!("it backs the foreign key {}", key.name);
        *move_blocker = Some(MoveBlocker { kind: MoveBlockerKind::ForeignKey, reason });
    }
}

/// Computes the costs of `candidates`, which must be the indexes of one table.
fn compute_costs(candidates: Vec<Candidate>) -> impl Iterator<Item = Advice> {
    // An update of one of these columns is never HOT, regardless of which indexes move.
    let retained_columns: BTreeSet<i16> =
        (candidates.iter().filter(|it| it.move_blocker.is_some()))
            .flat_map(|it| it.index.columns.iter().copied())
            .collect();
    candidates.into_iter().map(move |Candidate { index, move_blocker, is_equality_only }| {
        let has_unshared_column =
            index.columns.iter().any(|column| !retained_columns.contains(column));
        Advice {
            name: index.name.clone(),
            table: index.table.to_string(),
            definition: index.definition.clone(),
            stays: move_blocker,
            equality_only: is_equality_only,
            score: 0.0,
            bytes: index.size_bytes,
            scans: index.scan_count,
            writes: ((index.insert_count + index.non_hot_update_count) as f64 * index.row_fraction)
                as u64,
            hot_updates_lost: if has_unshared_column { index.non_hot_update_count } else { 0 },
        }
    })
}

fn compute_scores(advice: &mut [Advice]) {
    let get_costs =
        |it: &Advice| [it.bytes, it.writes, it.hot_updates_lost].map(|cost| cost as f64);
    let totals = [0, 1, 2]
        .map(|cost_index| advice.iter().map(|it| get_costs(it)[cost_index]).sum::<f64>().max(1.0));
    for index_advice in advice.iter_mut().filter(|it| it.stays.is_none()) {
        let cost_fraction_sum: f64 =
            get_costs(index_advice).iter().zip(totals).map(|(cost, total)| cost / total).sum();
        let write_fraction = (index_advice.writes + 1) as f64
            / (index_advice.writes + index_advice.scans + 1) as f64;
        index_advice.score = 100.0 * cost_fraction_sum / 3.0 * write_fraction;
    }
}
