//! The consistency that a lookup requires, and the errors for when no view provides it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_pg::names::TableName;
use outrigger_pg::position::Lsn;
use outrigger_pg::{ClientError, SqlState};

use super::table_state::ViewSelection;
use super::tracker::FreshnessTracker;
use super::view::{ViewMetadata, ViewSequence};
use super::watermarks::{TrackedView, Watermarks};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadConsistency {
    /// `None` accepts data of any age.
    pub max_staleness: Option<Duration>,
    /// Requires every commit and schema change that had returned to its client by this instant.
    pub strong_since: Option<Instant>,
    pub min_lsn: Option<Lsn>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ViewUnavailable {
    #[error("the indexes on {0} are being built")]
    Building(TableName),
    #[error("the indexes on {0} are being rebuilt")]
    Rebuilding(TableName),
    #[error("a partition of {0} is being loaded")]
    Loading(TableName),
    #[error("the store has not been compared with the source since it was opened")]
    Unconfirmed,
    #[error("the store was last known to be fresh {age:.1?} ago, and the limit is {limit:?}")]
    Stale { age: Duration, limit: Duration },
    #[error("the store has not reached the position that this lookup needs")]
    Behind,
    /// A view that satisfies the lookup exists, but no probe has validated it yet.
    #[error("the source has not yet confirmed the position that this lookup needs")]
    Unvalidated,
    #[error(
        "the source is disconnected; `outrigger.consistency = 'strong'` and `outrigger.min_lsn` \
         require a connection"
    )]
    Disconnected,
}

impl ViewUnavailable {
    pub fn get_hint(&self) -> &'static str {
        match self {
            ViewUnavailable::Building(_) | ViewUnavailable::Loading(_) => {
                "Try again later. `outrigger status` shows the progress."
            }
            ViewUnavailable::Rebuilding(_)
            | ViewUnavailable::Unconfirmed
            | ViewUnavailable::Stale { .. } => {
                "`outrigger status` shows the cause. To read older data meanwhile, \
                 SET outrigger.max_staleness = 'off'."
            }
            ViewUnavailable::Behind
            | ViewUnavailable::Unvalidated
            | ViewUnavailable::Disconnected => {
                "Try again later. `outrigger status` shows how far behind the store is, and why."
            }
        }
    }
}

impl ReadConsistency {
    /// Whether this consistency can be satisfied only after a probe.
    pub fn needs_probe(&self) -> bool {
        self.strong_since.is_some() || self.min_lsn.is_some()
    }

    /// `validated_lsn` is the position up to which no DDL can be undetected.
    fn is_satisfied_by(&self, watermarks: &Watermarks, validated_lsn: Lsn) -> bool {
        // A strong read includes every commit that returned before it, so its `min_lsn` only has to
        // be within the source's WAL.
        let covered_lsn = if self.strong_since.is_some() {
            watermarks.reported_insert_lsn
        } else {
            watermarks.covered_lsn
        };
        watermarks.complete_as_of >= self.strong_since
            && self.min_lsn.is_none_or(|lsn| lsn <= validated_lsn.max(covered_lsn))
    }

    fn check_age(&self, watermarks: &Watermarks, now: Instant) -> Result<(), ViewUnavailable> {
        // `max_staleness` does not apply to a strong read, however long it has waited.
        let Some(limit) = self.max_staleness.filter(|_| self.strong_since.is_none()) else {
            return Ok(());
        };
        let age = now.duration_since(watermarks.fresh_as_of.ok_or(ViewUnavailable::Unconfirmed)?);
        if age <= limit { Ok(()) } else { Err(ViewUnavailable::Stale { age, limit }) }
    }
}

impl<V: ViewMetadata> FreshnessTracker<V> {
    /// The view that a lookup on `table` may read.
    pub fn get_view(
        &self,
        table: &TableName,
        consistency: &ReadConsistency,
        now: Instant,
    ) -> Result<&Arc<V>, ViewUnavailable> {
        let building_error = || ViewUnavailable::Building(table.clone());
        let table_state = self.tables.get(table).ok_or_else(building_error)?;
        if let ViewSelection::Superseded(view) = &table_state.selection {
            let accepts_any_view = *consistency == ReadConsistency::default();
            return if accepts_any_view {
                Ok(view)
            } else {
                Err(ViewUnavailable::Rebuilding(table.clone()))
            };
        }
        let tracked_view = self.get_tracked_view(table_state).ok_or_else(building_error)?;
        let result = self
            .check_consistency(tracked_view, consistency, now, |tracked_view| {
                tracked_view.watermarks
            })
            .or_else(|_| {
                self.check_consistency(tracked_view, consistency, now, |tracked_view| {
                    self.samples.get_table_watermarks(tracked_view, table)
                })
            });
        result.map_err(|error| {
            if table_state.is_loaded { error } else { ViewUnavailable::Loading(table.clone()) }
        })
    }

    /// The sequence number of the last view whose contents changed, for
    /// [`Self::get_view_of_all_tables`].
    pub fn get_content_sequence(&self) -> u64 {
        self.last_change_sequence
    }

    /// Returns one view that is validated for all of its loaded tables. While the source is
    /// connected, the view is no older than `content_sequence`.
    pub fn get_view_of_all_tables(
        &self,
        content_sequence: ViewSequence,
        consistency: &ReadConsistency,
        now: Instant,
    ) -> Result<&Arc<V>, ViewUnavailable> {
        match &self.validated_view {
            Some(validated_view)
                if validated_view.sequence >= content_sequence || !self.is_connected =>
            {
                self.check_consistency(validated_view, consistency, now, |tracked_view| {
                    tracked_view.watermarks
                })
            }
            _ if self.is_connected && self.latest_view.is_some() => {
                Err(ViewUnavailable::Unvalidated)
            }
            _ => Err(ViewUnavailable::Unconfirmed),
        }
    }

    /// Like [`Self::get_view_of_all_tables`], but also returns the tables that had DDL. Those must
    /// not be read from the view.
    pub fn get_partially_validated_view(
        &self,
        content_sequence: ViewSequence,
        consistency: &ReadConsistency,
        now: Instant,
    ) -> Option<(&Arc<V>, &[TableName])> {
        let (tracked_view, changed_tables) = self
            .partially_validated_view
            .as_ref()
            .filter(|(tracked_view, _)| tracked_view.sequence >= content_sequence)?;
        Some((
            self.check_consistency(tracked_view, consistency, now, |tracked_view| {
                tracked_view.watermarks
            })
            .ok()?,
            changed_tables,
        ))
    }

    fn check_consistency<'a>(
        &self,
        tracked_view: &'a TrackedView<V>,
        consistency: &ReadConsistency,
        now: Instant,
        get_watermarks: impl Fn(&TrackedView<V>) -> Watermarks,
    ) -> Result<&'a Arc<V>, ViewUnavailable> {
        let watermarks = get_watermarks(tracked_view);
        if consistency.is_satisfied_by(
            &watermarks,
            self.validated_position.min(tracked_view.view.get_position()),
        ) {
            return consistency.check_age(&watermarks, now).map(|()| &tracked_view.view);
        }
        Err(match &self.latest_view {
            _ if !self.is_connected => ViewUnavailable::Disconnected,
            Some(latest_view)
                if consistency.is_satisfied_by(
                    &get_watermarks(latest_view),
                    latest_view.view.get_position(),
                ) =>
            {
                ViewUnavailable::Unvalidated
            }
            _ => ViewUnavailable::Behind,
        })
    }
}

impl From<ViewUnavailable> for ClientError {
    fn from(error: ViewUnavailable) -> Self {
        ClientError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, error.to_string())
            .with_hint(error.get_hint())
    }
}
