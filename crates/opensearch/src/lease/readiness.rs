//! Whether this follower could deliver, determined without reading the store.

use std::time::{Duration, Instant};

use outrigger_pg::position::Lsn;

use crate::delivery_context::DeliveryContext;

#[derive(Clone, Copy)]
pub struct Readiness {
    /// The follower streams, and each table with a search index has a loaded, recently fresh view.
    pub is_ready: bool,
    /// The position of the oldest of those views. `None` if a table has none.
    oldest_view_position: Option<Lsn>,
    /// When the follower was last ready, or catching up.
    pub last_healthy_time: Instant,
}

impl Readiness {
    pub fn new() -> Readiness {
        Readiness { is_ready: false, oldest_view_position: None, last_healthy_time: Instant::now() }
    }

    pub fn update_from_views(&mut self, context: &DeliveryContext, max_staleness: Duration) {
        let (position, is_fresh) = context.view_registry.read_views(|views| {
            let mut position = views.get_reconciled_view().map(|view| view.get_position());
            let (metadata, mut is_fresh) = (views.get_metadata(), views.is_connected());
            let unblocked_indexes = metadata
                .schema
                .declared_indexes
                .iter()
                .filter(|it| it.blocking_diagnostic.is_none());
            for declared in
                unblocked_indexes.filter(|it| context.get_search_options(&it.definition).is_some())
            {
                let table = &declared.definition.table;
                let served = (views.get_served_view(table))
                    .filter(|(view, _)| view.get_metadata().get_loaded_table(table).is_some());
                position = position.min(served.map(|(view, _)| view.get_position()));
                is_fresh &=
                    served.and_then(|it| it.1).is_some_and(|at| at.elapsed() <= max_staleness);
            }
            (position, is_fresh)
        });
        self.is_ready = is_fresh && position.is_some();
        if self.is_ready || position > self.oldest_view_position {
            self.last_healthy_time = Instant::now();
        }
        self.oldest_view_position = position;
    }
}
