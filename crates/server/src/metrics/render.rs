//! Renders `/metrics`. Each scrape builds a new registry from the current values.

use outrigger_apply::status::Status;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use super::families::{build_gauge, build_gauge_family, build_labels};
use super::follower;
use crate::state::ServerState;

pub fn render_metrics(
    server_state: &ServerState,
    status: &Status,
) -> Result<String, std::fmt::Error> {
    let mut registry = Registry::with_prefix("outrigger");
    let version = [(build_labels("version", env!("CARGO_PKG_VERSION")), 1.0)];
    registry.register("build_info", "The version that is running", build_gauge_family(version));
    follower::register_metrics(&mut registry, status);
    register_server_metrics(&mut registry, server_state);
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry)?;
    Ok(text)
}

fn register_server_metrics(registry: &mut Registry, server_state: &ServerState) {
    let (admission, counters) = (&server_state.executor.admission, &server_state.counters);
    let help = "From the arrival of a lookup that was answered to its last row";
    registry.register("lookup_duration_seconds", help, admission.latencies.clone());
    let pending_counts = (admission.list_limiters().into_iter()).map(|limiter| {
        (build_labels("index", &limiter.name), limiter.pending_quota.get_used_amount() as f64)
    });
    registry.register(
        "lookups_pending",
        "Lookups that are waiting or running",
        build_gauge_family(pending_counts),
    );
    registry.register("refusals", "Statements that ended in an error", counters.refusals.clone());
    registry.register("failed_logins", "Wrong passwords", counters.failed_logins.clone());
    let connections = [
        ("postgres", &server_state.postgres_connection_quota),
        ("http", &server_state.http_connection_quota),
    ]
    .map(|(protocol, quota)| (build_labels("protocol", protocol), quota.get_used_amount() as f64));
    registry.register("connections", "Clients that are connected", build_gauge_family(connections));
    let help = "Memory that is reserved for connections and their statements";
    registry.register(
        "client_memory_bytes",
        help,
        build_gauge(server_state.memory_quota.get_used_amount() as f64),
    );
}
