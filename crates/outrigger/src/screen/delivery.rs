//! The lines of a status that are about search indexes.

use outrigger_apply::status::{DeliveryStatus, LeaseStatus};

use super::units::format_plural;
use super::wrap_with_label;

pub fn format_lease(lease: &LeaseStatus) -> String {
    let role = match (&lease.holder, lease.epoch) {
        (_, Some(epoch)) if lease.held => format!("held by this follower, epoch {epoch}"),
        (Some(holder), Some(epoch)) if lease.reason.is_none() => {
            format!("held by {holder}, epoch {epoch}; this follower stands by")
        }
        _ => "not known to be held".to_owned(),
    };
    let error_suffix = lease.reason.as_ref().map(|reason| format!(": {reason}"));
    format!("{}, {role}{}", lease.group, error_suffix.unwrap_or_default())
}

pub fn format_queue(delivery: &DeliveryStatus) -> String {
    let parts = [
        Some(format_plural(delivery.queue_depth, "entry", "entries")),
        delivery.delivered.map(|position| format!("delivered to {position}")),
        (delivery.takeover_ready == Some(false)).then(|| "a takeover now would refill".to_owned()),
    ];
    wrap_with_label("  queue: ", &Vec::from_iter(parts.into_iter().flatten()).join(", "))
}
