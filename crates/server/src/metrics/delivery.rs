//! The metrics of search indexes and of the lease. A follower with neither has none.

use outrigger_apply::status::{DeliveryStatus, Status};
use prometheus_client::registry::Registry;

use super::families::{CounterFamily, build_gauge, build_gauge_family, build_labels};

pub fn register_metrics(registry: &mut Registry, status: &Status) {
    if let Some(lease) = &status.lease {
        let help = "1 while this follower holds the lease to deliver";
        registry.register("lease_held", help, build_gauge(u8::from(lease.held).into()));
    }
    let indexes = status.indexes.iter();
    let indexes = Vec::from_iter(indexes.filter_map(|it| Some((&it.name, it.delivery.as_ref()?))));
    if indexes.is_empty() {
        return;
    }
    let mut register_index_gauge = |name, help, get_value: fn(&DeliveryStatus) -> Option<u64>| {
        let samples = indexes
            .iter()
            .filter_map(|it| Some((build_labels("index", it.0), get_value(it.1)? as f64)));
        registry.register(name, help, build_gauge_family(samples));
    };
    register_index_gauge("queue_entries", "Entries that wait for delivery", |it| {
        Some(it.queue_depth)
    });
    register_index_gauge(
        "queue_size_bytes",
        "The size of the queue, which max_queue limits",
        |it| Some(it.queue_bytes),
    );
    register_index_gauge("quarantined_documents", "Documents that the cluster rejects", |it| {
        Some(it.quarantined)
    });
    register_index_gauge("delivered_position_bytes", "The WAL position that is delivered", |it| {
        Some(it.delivered?.0)
    });
    let sent_counters = CounterFamily::default();
    for (name, delivery) in indexes {
        sent_counters.get_or_create(&build_labels("index", name)).inc_by(delivery.sent);
    }
    registry.register(
        "delivered_documents",
        "Documents and deletes that the cluster accepted",
        sent_counters,
    );
}
