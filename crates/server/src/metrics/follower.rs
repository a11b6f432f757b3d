//! The follower's status as metrics. It is read at each scrape, so ages grow while the stream
//! is stalled, and an unknown value is omitted instead of being repeated.

use outrigger_apply::status::{IndexState, IndexStatus, State, Status};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;

use super::families::{CounterFamily, build_gauge, build_gauge_family, build_labels};

const STATES: [(State, &str); 7] = [
    (State::Starting, "starting"),
    (State::Building, "building"),
    (State::CatchingUp, "catching_up"),
    (State::Following, "following"),
    (State::Reconnecting, "reconnecting"),
    (State::Blocked, "blocked"),
    (State::Stopped, "stopped"),
];
const INDEX_STATES: [(IndexState, &str); 3] = [
    (IndexState::Building, "building"),
    (IndexState::Ready, "ready"),
    (IndexState::Blocked, "blocked"),
];

pub fn register_metrics(registry: &mut Registry, status: &Status) {
    let states = STATES
        .map(|(state, name)| (build_labels("state", name), to_gauge_value(state == status.state)));
    registry.register(
        "state",
        "1 for the state that the follower is in",
        build_gauge_family(states),
    );
    register_stream_metrics(registry, status);
    register_counters(registry, status);
    register_index_metrics(registry, &status.indexes);
    super::delivery::register_metrics(registry, status);
}

fn register_stream_metrics(registry: &mut Registry, status: &Status) {
    let to_float = |count: Option<u64>| count.map(|count| count as f64);
    let source = &status.source;
    let metrics = [
        (
            "staleness_seconds",
            "How old an answer from the stalest table may be; +Inf until one is known to be fresh",
            status.staleness_seconds.or(Some(f64::INFINITY)),
        ),
        (
            "progress_age_seconds",
            "Since the applied position last moved, or was found to be the source's",
            status.progress_age_seconds,
        ),
        (
            "lag_bytes",
            "WAL that the source has flushed and that is not applied",
            to_float(status.lag_bytes),
        ),
        (
            "retained_wal_bytes",
            "WAL that the slot keeps on the source",
            to_float(source.retained_wal_bytes),
        ),
        (
            "wal_headroom_bytes",
            "How much more WAL may be written before the slot is lost",
            to_float(source.wal_headroom_bytes),
        ),
        (
            "failover_ready",
            "1 if a failover now would cost no rebuild",
            Some(to_gauge_value(source.failover_ready)),
        ),
    ];
    for (name, help, value) in metrics {
        if let Some(value) = value {
            registry.register(name, help, build_gauge(value));
        }
    }
    let positions = &status.positions;
    let stages = [
        ("source", positions.source),
        ("received", positions.received),
        ("applied", positions.applied),
        ("durable", positions.durable),
        ("acknowledged", positions.acknowledged),
    ];
    let samples = stages.map(|(stage, lsn)| Some((build_labels("stage", stage), lsn?.0 as f64)));
    let help = "The WAL position that each stage has reached";
    registry.register("position_bytes", help, build_gauge_family(samples.into_iter().flatten()));
}

fn register_counters(registry: &mut Registry, status: &Status) {
    let counters = &status.counters;
    for (name, help, count) in [
        ("changes", "Row changes applied from the stream", counters.changes),
        ("batches", "Batches written", counters.batches),
        ("loaded_rows", "Rows read from the source by loads", counters.loaded_rows),
        ("reconnects", "Times that the stream was opened again", counters.reconnects),
    ] {
        registry.register(name, help, ConstCounter::new(count));
    }
}

fn register_index_metrics(registry: &mut Registry, indexes: &[IndexStatus]) {
    let build_index_gauges = |get_value: fn(&IndexStatus) -> Option<f64>| {
        build_gauge_family(
            indexes
                .iter()
                .filter_map(|index| Some((build_labels("index", &index.name), get_value(index)?))),
        )
    };
    let states = indexes.iter().flat_map(|index| {
        INDEX_STATES.map(|(state, name)| {
            let labels = [build_labels("index", &index.name), build_labels("state", name)].concat();
            (labels, to_gauge_value(state == index.state))
        })
    });
    registry.register(
        "index_state",
        "1 for the state that each index is in",
        build_gauge_family(states),
    );
    registry.register(
        "index_size_bytes",
        "Size on disk",
        build_index_gauges(|index| Some(index.bytes as f64)),
    );
    let help = "The share of a build that is done";
    registry.register(
        "index_build_progress_ratio",
        help,
        build_index_gauges(|index| index.progress),
    );
    let build_counters = CounterFamily::default();
    for index in indexes {
        build_counters
            .get_or_create(&build_labels("index", &index.name))
            .inc_by(index.builds.into());
    }
    registry.register("index_builds", "Builds that each index has finished", build_counters);
}

fn to_gauge_value(is_set: bool) -> f64 {
    u8::from(is_set).into()
}
